//! Detects a wrist joint that turns in the opposite direction to the model's, by comparing two depth images.
//! The arm's feedback cannot show this for J6, which changes no position that it reports.

use geometry::{Joints, Robot};
use settings::excites_wrist_joints;

use crate::posed_depth_image::PosedDepthImage;

const SAMPLE_STRIDE_PX: usize = 4;
const MAX_DEPTH_MM: f32 = 1500.0;
/// Two images agree on a point if its depths differ by less than this fraction.
const DEPTH_TOLERANCE: f64 = 0.04;
/// Fractions are taken of at least this many points.
const MIN_POINT_COUNT: usize = 100;
/// A reversal must explain this much more of the points than the model does.
const MIN_AGREEMENT_GAIN: f64 = 0.3;
/// The model must also put this fraction of the points in the reference image's free space.
const MIN_CONTRADICTION_FRACTION: f64 = 0.12;
/// The hypotheses, as sets of 1-based joint numbers.
const REVERSALS: [&[usize]; 3] = [&[4], &[6], &[4, 6]];

/// The fractions of points that a reference image confirms and contradicts. It occludes the others.
struct DepthConsistency {
    agreement: f64,
    contradiction: f64,
}

/// Returns the reversed joints, if the first of `candidates` that turns both J4 and J6 enough is much more
/// consistent with `reference` under that reversal. `reference` has both joints at zero.
pub fn detect_reversed_wrist<'a>(
    robot: &Robot,
    reference: &PosedDepthImage,
    mut candidates: impl Iterator<Item = (&'a PosedDepthImage, Joints)>,
) -> Option<&'static [usize]> {
    let (depth_image, joints) = candidates.find(|(_, joints)| excites_wrist_joints(joints))?;
    let measure_consistency = |reversed_joints: &[usize]| {
        let mut assumed = joints;
        for joint in reversed_joints {
            assumed.0[joint - 1] = -assumed.0[joint - 1];
        }
        let residuals: Vec<f64> = depth_image
            .sample_points(
                robot.build_collision_model(&assumed).camera,
                SAMPLE_STRIDE_PX,
                MAX_DEPTH_MM,
            )
            .filter(|sample| sample.is_on_surface)
            .filter_map(|sample| {
                let range_mm = (sample.position - reference.camera.origin()).norm();
                Some(reference.measure_free_distance_mm(&sample.position)? / range_mm)
            })
            .collect();
        let measure_fraction = |predicate: fn(&&f64) -> bool| {
            residuals.iter().filter(predicate).count() as f64
                / residuals.len().max(MIN_POINT_COUNT) as f64
        };
        DepthConsistency {
            agreement: measure_fraction(|residual| residual.abs() < DEPTH_TOLERANCE),
            contradiction: measure_fraction(|residual| **residual >= DEPTH_TOLERANCE),
        }
    };
    let (reversed_joints, best_agreement) = REVERSALS
        .into_iter()
        .map(|reversed_joints| (reversed_joints, measure_consistency(reversed_joints).agreement))
        .max_by(|(_, first), (_, second)| first.total_cmp(second))?;
    let nominal = measure_consistency(&[]);
    let is_reversed = best_agreement > nominal.agreement + MIN_AGREEMENT_GAIN
        && nominal.contradiction > MIN_CONTRADICTION_FRACTION;
    is_reversed.then_some(reversed_joints)
}
