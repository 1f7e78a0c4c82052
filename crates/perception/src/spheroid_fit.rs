//! Fits a spheroid to a fruit by Levenberg–Marquardt: a robust loss on its surface points, the size
//! of its box, and the crop profile's priors.

use geometry::least_squares::{LevenbergMarquardt, minimize};
use geometry::{Point, Spheroid, Vector};
use nalgebra::{DVector, SVector};
use ripeness::{ColorClass, SkinArea};

use crate::branch_edge::BranchEdge;
use crate::config::PerceptionConfig;
use crate::detection::OutlineMeasurement;
use crate::voxel::subsample;
use crate::voxel_cloud::VoxelCloud;

/// The sigma of the distance at which the fruit's axis passes its branch's edge.
const AXIS_OFFSET_SIGMA_MM: f64 = 2.5;
/// The scales of the Cauchy loss. That outside the body is smaller, since bracts are there.
const OUTSIDE_SCALE_MM: f64 = 1.1;
const INSIDE_SCALE_MM: f64 = 4.0;
/// The first stage of a fit multiplies those scales by this, to converge from a rough start.
const COARSE_SCALE_FACTOR: f64 = 2.5;
/// The errors of neighbouring points are correlated, so each weighs less than one measurement.
const POINT_WEIGHT: f64 = 0.22;
/// A green point is more often on a bract than on the skin.
const GREEN_WEIGHT: f64 = 0.6;
/// A fruit is red-skinned if it has this many red points for each yellow or brown one.
const MIN_RED_TO_YELLOW_RATIO: f64 = 0.25;
const MAX_POINT_COUNT: usize = 400;
/// The yaws from which a fit is restarted: toward the robot, and to each side.
const START_YAWS_RAD: [f64; 3] = [0.0, -0.9, 0.9];
/// The solver stops after this many evaluations for each parameter, or at this relative cost reduction.
const EVALUATIONS_PER_PARAMETER: usize = 3;
const COST_TOLERANCE: f64 = 1e-3;
const FINITE_DIFFERENCE_STEP: f64 = 1e-5;

/// The centre, the axis's yaw and pitch in radians, the half length and the radius.
type SpheroidParameters = SVector<f64, 7>;
const YAW_INDEX: usize = 3;
const PITCH_INDEX: usize = 4;

/// The measurements and priors of one fruit.
pub struct SpheroidFitter<'a> {
    pub config: &'a PerceptionConfig,
    /// Surface points, each with its weight.
    points: Vec<(Point, f64)>,
    /// Depth noise over `OUTSIDE_SCALE_MM`, at least 1. Noisy depth widens the loss and lowers the
    /// points' weight, so that a distant fruit is sized by its box.
    noise_factor: f64,
    outline: Option<OutlineMeasurement>,
}

#[derive(Clone, Copy, Debug)]
pub struct SpheroidFit {
    pub body: Spheroid,
    /// Comparable between fits of the same measurements.
    pub cost: f64,
}

impl<'a> SpheroidFitter<'a> {
    pub fn new(
        config: &'a PerceptionConfig,
        skin: &VoxelCloud<SkinArea>,
        depth_sigma_mm: f64,
        outline: Option<OutlineMeasurement>,
    ) -> Self {
        let sum_color =
            |class| skin.voxels().map(|voxel| voxel.compute_color_fraction(class)).sum::<f64>();
        // On a red fruit, yellow and brown points are its dried flower.
        let is_red = sum_color(ColorClass::Red)
            > MIN_RED_TO_YELLOW_RATIO * sum_color(ColorClass::YellowBrown);
        let points: Vec<_> = skin
            .voxels()
            .filter(|voxel| !is_red || voxel.compute_color_fraction(ColorClass::YellowBrown) < 0.5)
            .map(|voxel| {
                let green_fraction = voxel.compute_color_fraction(ColorClass::Green);
                (voxel.position(), (1.0 - (1.0 - GREEN_WEIGHT) * green_fraction).sqrt())
            })
            .collect();
        Self {
            config,
            points: subsample(&points, MAX_POINT_COUNT).collect(),
            noise_factor: (depth_sigma_mm / OUTSIDE_SCALE_MM).max(1.0),
            outline,
        }
    }

    /// The local optimum from `start`, attached to `edge` if that is known.
    pub fn refine_fit(&self, start: &Spheroid, edge: Option<&BranchEdge>) -> SpheroidFit {
        let Spheroid { centre, axis, half_length_mm, radius_mm } = *start;
        let yaw = axis.y.atan2(-axis.x);
        let pitch = axis.z.asin();
        let parameters =
            [centre.x, centre.y, centre.z, yaw, pitch, half_length_mm, radius_mm].into();
        let solver = LevenbergMarquardt::new()
            .with_patience(EVALUATIONS_PER_PARAMETER)
            .with_ftol(COST_TOLERANCE);
        let solve = |initial: SpheroidParameters, scale_factor: f64| {
            minimize(solver, FINITE_DIFFERENCE_STEP, initial, |parameters: &SpheroidParameters| {
                self.compute_residuals(parameters, edge, scale_factor)
            })
        };
        let coarse = solve(parameters, COARSE_SCALE_FACTOR);
        let fine = solve(coarse.parameters, 1.0);
        SpheroidFit { body: to_spheroid(&fine.parameters), cost: fine.cost }
    }

    /// The best of several fits, with no branch, that start near `centre` and `radius_mm`.
    pub fn fit_multistart(&self, centre: Point, radius_mm: f64) -> SpheroidFit {
        let half_length_mm = self.config.crop.elongation.mean * radius_mm;
        let guess = Spheroid { centre, axis: -Vector::x(), half_length_mm, radius_mm };
        // A flower before the fruit biases the rough centre toward the camera.
        let further = Spheroid { centre: centre + Vector::x() * radius_mm, ..guess };
        let fits = vary_yaw(&guess).map(|start| self.refine_fit(&start, None));
        fits.into_iter().fold(self.refine_fit(&further, None), |best, fit| {
            if fit.cost < best.cost { fit } else { best }
        })
    }

    /// The z-score of the box's size over the mean extent of `body` across the line of sight.
    fn compute_outline_residual(&self, body: &Spheroid) -> f64 {
        self.outline.map_or(0.0, |OutlineMeasurement { size_mm, view_direction }| {
            let sin_squared = 1.0 - body.axis.dot(&view_direction).powi(2);
            let excess_squared = body.half_length_mm.powi(2) - body.radius_mm.powi(2);
            let projected_half_length_mm =
                (body.radius_mm.powi(2) + excess_squared * sin_squared).sqrt();
            self.config
                .crop
                .outline_ratio
                .compute_z_score(size_mm / (body.radius_mm + projected_half_length_mm))
        })
    }
}

/// `body` with a horizontal axis at each of `START_YAWS_RAD`.
pub fn vary_yaw(body: &Spheroid) -> [Spheroid; 3] {
    START_YAWS_RAD.map(|yaw| Spheroid { axis: Vector::new(-yaw.cos(), yaw.sin(), 0.0), ..*body })
}

fn to_spheroid(parameters: &SpheroidParameters) -> Spheroid {
    let [x, y, z, yaw, pitch, half_length_mm, radius_mm] = parameters.data.0[0];
    Spheroid {
        centre: Point::new(x, y, z),
        axis: Vector::new(-yaw.cos() * pitch.cos(), yaw.sin() * pitch.cos(), pitch.sin()),
        half_length_mm: half_length_mm.max(1.0),
        radius_mm: radius_mm.max(1.0),
    }
}

impl SpheroidFitter<'_> {
    /// The surface residuals, with the loss's scales multiplied by `scale_factor`, then those of the priors.
    fn compute_residuals(
        &self,
        parameters: &SpheroidParameters,
        edge: Option<&BranchEdge>,
        scale_factor: f64,
    ) -> DVector<f64> {
        let Self { config, points, noise_factor, .. } = self;
        let body = to_spheroid(parameters);
        let outside_scale_mm = scale_factor * OUTSIDE_SCALE_MM * noise_factor;
        let inside_scale_mm = outside_scale_mm.max(scale_factor * INSIDE_SCALE_MM);
        let surface = points.iter().map(|(point, weight)| {
            let distance_mm = body.signed_distance(point);
            let scale_mm = if distance_mm > 0.0 { outside_scale_mm } else { inside_scale_mm };
            // The signed square root of the Cauchy loss.
            let loss_mm = scale_mm * (distance_mm / scale_mm).powi(2).ln_1p().sqrt();
            POINT_WEIGHT * weight / noise_factor * loss_mm.copysign(distance_mm)
        });
        let crop = &config.crop;
        let priors = [
            crop.elongation.compute_z_score(body.half_length_mm / body.radius_mm),
            crop.width_mm.compute_z_score(2.0 * body.radius_mm),
            crop.yaw_deg.compute_z_score(parameters[YAW_INDEX].to_degrees()),
            crop.pitch_deg.compute_z_score(parameters[PITCH_INDEX].to_degrees()),
            self.compute_outline_residual(&body),
            edge.map_or(0.0, |edge| {
                config.build_stalk_prior_mm().compute_z_score(edge.compute_gap_mm(&body))
            }),
            edge.map_or(0.0, |edge| {
                edge.compute_attachment_residual_mm(&body) / AXIS_OFFSET_SIGMA_MM
            }),
        ];
        DVector::from_vec(surface.chain(priors).collect())
    }
}

#[cfg(test)]
mod tests {
    use geometry::Intrinsics;
    use settings::Settings;

    use super::*;
    use crate::point::ColoredPoint;

    fn create_fruit(yaw_rad: f64) -> Spheroid {
        let axis = Vector::new(-yaw_rad.cos(), yaw_rad.sin(), 0.0);
        Spheroid {
            centre: Point::new(560.0, 20.0, 480.0),
            axis,
            half_length_mm: 50.0,
            radius_mm: 37.0,
        }
    }

    /// Fits the half of `fruit` that faces the robot, with every `bract_period`-th point 12 mm off the skin.
    fn fit_visible_half(fruit: &Spheroid, bract_period: usize) -> Spheroid {
        let settings = Settings::default();
        let intrinsics = Intrinsics {
            width: 1280,
            height: 720,
            focal_px: [700.0; 2],
            centre_px: [640.0, 360.0],
            baseline_mm: 63.0,
        };
        let noise = settings.sensor.compute_depth_noise(&intrinsics);
        let mut skin = VoxelCloud::new(3.0);
        let visible =
            fruit.sample_surface(600).into_iter().filter(|point| point.x < fruit.centre.x);
        for (index, point) in (1..).zip(visible) {
            let standoff_mm = if index % bract_period == 0 { 12.0 } else { 0.0 };
            let position = point + (point - fruit.centre).normalize() * standoff_mm;
            let point = ColoredPoint { position, color_class: ColorClass::Red, depth_mm: 300.0 };
            skin.insert(&point, SkinArea::default(), &Vector::zeros(), noise);
        }
        let config = PerceptionConfig::new(&settings);
        let fitter = SpheroidFitter::new(&config, &skin, 0.5, None);
        fitter.fit_multistart(fruit.centre + Vector::new(-8.0, 5.0, -4.0), 30.0).body
    }

    #[test]
    fn visible_half_gives_the_centre_the_radius_and_the_axis() {
        let expected = create_fruit(0.8);
        let fitted = fit_visible_half(&expected, usize::MAX);
        assert!((fitted.centre - expected.centre).norm() < 1.5, "{fitted:?}");
        assert!((fitted.radius_mm - expected.radius_mm).abs() < 1.0, "{fitted:?}");
        assert!(fitted.axis.angle(&expected.axis).to_degrees() < 4.0, "{fitted:?}");
    }

    #[test]
    fn bract_points_do_not_enlarge_the_body() {
        let expected = create_fruit(0.8);
        let fitted = fit_visible_half(&expected, 4);
        assert!((fitted.radius_mm - expected.radius_mm).abs() < 1.0, "{fitted:?}");
    }
}
