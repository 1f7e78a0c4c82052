//! Estimates one fruit from the measurements of its track, and decides whether it may be picked.

use std::f64::consts::PI;
use std::sync::Arc;

use geometry::{Point, Spheroid, Vector};
use ripeness::{Bracts, ColorClass, SkinArea};

use crate::branch_association::{AttachmentHypotheses, AttachmentHypothesis};
use crate::branch_edge::BranchEdge;
use crate::config::PerceptionConfig;
use crate::detection::OutlineMeasurement;
use crate::fruit::{Fruit, PickTarget, SoftParts};
use crate::point::{WORKSPACE_RADIUS_MM, compute_axis_distance_mm};
use crate::posed_depth_image::PosedDepthImage;
use crate::ripeness_verdict::{ClassVotes, Ripeness};
use crate::skip_reason::SkipReason;
use crate::spheroid_fit::SpheroidFitter;
use crate::voxel::create_voxel_filter;
use crate::voxel_cloud::{Voxel, VoxelCloud};

/// A point is on the skin within this distance of the fitted body, or within the depth's sigma.
const SKIN_TOLERANCE_MM: f64 = 2.5;
/// Coverage is counted in voxels of this size. A rough surface intersects this many times the voxels
/// that would tile it.
const COVERAGE_VOXEL_MM: f64 = 6.0;
const VOXELS_PER_TILE: f64 = 1.5;
/// The coverage that is needed to count as a fruit, to trust its pose, and to need no further view.
const MIN_COVERAGE_TO_COUNT: f64 = 0.12;
pub const MIN_COVERAGE_TO_PICK: f64 = 0.3;
const SUFFICIENT_COVERAGE: f64 = 0.6;
/// A further view is also needed if the edge's uncertainty at the stalk exceeds this.
const MAX_EDGE_UNCERTAINTY_MM: f64 = 8.0;
/// The depth resolves the bracts if this fraction of a fruit's samples stands this far off its body.
const MIN_BRACT_FRACTION: f64 = 0.02;
const MIN_BRACT_STANDOFF_MM: f64 = 4.0;
/// The least gap between the blade's face and the fitted body.
const MIN_SKIN_GAP_MM: f64 = 2.0;

/// What one track has measured.
pub struct TrackMeasurements<'a> {
    pub config: &'a PerceptionConfig,
    pub id: usize,
    pub bbox: [f32; 4],
    pub skin: &'a VoxelCloud<SkinArea>,
    pub neighborhood: &'a VoxelCloud,
    pub votes: ClassVotes,
    /// The skin in its whole boxes.
    pub box_skin: SkinArea,
    pub coarse_center: Point,
    pub coarse_radius_mm: f64,
    pub outline: Option<OutlineMeasurement>,
    /// The sigma of `skin`'s voxels.
    pub depth_sigma_mm: f64,
}

impl TrackMeasurements<'_> {
    /// Fits the body and its branch jointly, and updates `best_attachment`, the cheapest so far.
    pub fn estimate_fruit(
        &self,
        previous: Option<Fruit>,
        best_attachment: &mut Option<AttachmentHypothesis>,
        depth_images: &[&PosedDepthImage],
    ) -> Fruit {
        if !self
            .config
            .compute_plausible_outline_width_mm()
            .contains(&(2.0 * self.coarse_radius_mm))
        {
            // The priors would pull a fit toward a plausible size, and so hide the error.
            return self.classify_fruit(self.estimate_rough_sphere(), None);
        }
        let fitter = SpheroidFitter::new(self.config, self.skin, self.depth_sigma_mm, self.outline);
        let unattached_fit = fitter.fit_multistart(self.coarse_center, self.start_radius_mm());
        let unattached = self.classify_fruit(unattached_fit.body, None);
        let neighborhood = self.select_branch_candidates(&unattached);
        let previous_body = previous.filter(|fruit| fruit.is_fitted).map(|fruit| fruit.body);
        let hypotheses = AttachmentHypotheses::generate(
            &fitter,
            unattached_fit,
            previous_body,
            &neighborhood,
            depth_images,
        );
        let selected = hypotheses
            .select_unambiguous(best_attachment.as_ref())
            .filter(|_| unattached.is_confirmed);
        let is_improvement = |best: &AttachmentHypothesis| {
            best_attachment.is_none_or(|previous| best.cost_increase < previous.cost_increase)
                && self.classify_fruit(best.body, Some(best.edge)).is_fitted
        };
        *best_attachment = hypotheses.get_best().filter(is_improvement).or(*best_attachment);
        let Some(AttachmentHypothesis { body, edge, .. }) = selected else { return unattached };
        let branch =
            neighborhood.into_iter().filter(|point| edge.contains_point(point, &body.centre, 0.0));
        Fruit { branch: branch.collect(), ..self.classify_fruit(body, Some(edge)) }
    }

    /// The same geometry, with the latest votes and colours.
    pub fn reclassify_fruit(&self, fruit: Fruit) -> Fruit {
        Fruit { branch: fruit.branch, ..self.classify_fruit(fruit.body, fruit.edge) }
    }

    /// The estimate from the boxes alone, without a fit.
    pub fn estimate_from_boxes(&self) -> Fruit {
        self.classify_fruit(self.estimate_rough_sphere(), None)
    }

    fn estimate_rough_sphere(&self) -> Spheroid {
        let radius_mm = self.coarse_radius_mm;
        Spheroid {
            centre: self.coarse_center,
            axis: -Vector::x(),
            half_length_mm: radius_mm,
            radius_mm,
        }
    }

    /// A box around part of a fruit understates its radius.
    fn start_radius_mm(&self) -> f64 {
        self.coarse_radius_mm.max(self.config.compute_min_track_radius_mm())
    }

    /// The surrounding points that are neither red nor part of `fruit`.
    fn select_branch_candidates(&self, fruit: &Fruit) -> Vec<Point> {
        let is_candidate = |voxel: &&Voxel<_>| {
            let is_yellow = voxel.compute_color_fraction(ColorClass::YellowBrown) > 0.5;
            let color_class = if is_yellow { ColorClass::YellowBrown } else { ColorClass::Green };
            voxel.compute_color_fraction(ColorClass::Red) < 0.5
                && !fruit.contains_point(&voxel.position(), color_class, 0.0)
        };
        self.neighborhood.voxels().filter(is_candidate).map(Voxel::position).collect()
    }

    /// Whether the depth resolves the bracts, so that the points on `body` are skin alone. A smooth depth
    /// lays them on the body, where only their appearance separates them from green skin.
    fn detect_bracts(&self, body: &Spheroid) -> Bracts {
        let standoff_mm = MIN_BRACT_STANDOFF_MM.max(2.0 * self.depth_sigma_mm);
        let mut sample_count = 0;
        let mut bract_sample_count = 0;
        for voxel in self.skin.voxels() {
            sample_count += voxel.attribute.sample_count();
            if body.signed_distance(&voxel.position()) > standoff_mm {
                bract_sample_count += voxel.attribute.sample_count();
            }
        }
        let fraction = bract_sample_count as f64 / sample_count as f64;
        if fraction < MIN_BRACT_FRACTION { Bracts::Included } else { Bracts::Removed }
    }

    fn classify_fruit(&self, body: Spheroid, edge: Option<BranchEdge>) -> Fruit {
        let tolerance_mm = SKIN_TOLERANCE_MM.max(self.depth_sigma_mm);
        let skin: Vec<&Voxel<SkinArea>> = self
            .skin
            .voxels()
            .filter(|voxel| body.signed_distance(&voxel.position()).abs() < tolerance_mm)
            .collect();
        let mut is_new_voxel = create_voxel_filter(COVERAGE_VOXEL_MM);
        let voxel_count = skin.iter().filter(|voxel| is_new_voxel(&voxel.position())).count();
        let skin_area_mm2 = voxel_count as f64 * COVERAGE_VOXEL_MM.powi(2) / VOXELS_PER_TILE;
        let coverage = skin_area_mm2 / (PI * body.radius_mm * body.half_length_mm);
        let is_confirmed = coverage >= MIN_COVERAGE_TO_COUNT;
        let bracts = self.detect_bracts(&body);
        let areas = skin.iter().map(|voxel| match bracts {
            // The network was fitted to sums over pixels.
            Bracts::Included => voxel.attribute,
            // Each voxel counts once, so that the side that most frames show does not dominate.
            Bracts::Removed => voxel.attribute.normalized(),
        });
        let body_skin: SkinArea = areas.sum();
        let color_fraction = body_skin
            .compute_ripe_fraction(bracts)
            .filter(|_| is_confirmed)
            .or_else(|| self.box_skin.compute_ripe_fraction(Bracts::Included));
        let crop = &self.config.crop;
        let fruit = Fruit {
            id: self.id,
            bbox: self.bbox,
            body,
            soft_parts: SoftParts {
                bracts_mm: (crop.max_bract_spread - 1.0) * body.radius_mm,
                flower_mm: crop.flower_length_mm,
            },
            coverage,
            is_confirmed,
            is_fitted: edge.is_some()
                && coverage >= MIN_COVERAGE_TO_PICK
                && 2.0 * body.radius_mm <= self.config.picking.max_width_mm,
            ripeness: Ripeness { votes: self.votes, color_fraction },
            edge,
            branch: Arc::default(),
            sway_amplitude_mm: 0.0,
            observed_s: 0.0,
            verdict: Err(SkipReason::InsufficientCoverage),
        };
        Fruit { verdict: decide_verdict(&fruit, self.config), ..fruit }
    }
}

/// The first condition that `fruit` fails, or else its target.
fn decide_verdict(fruit: &Fruit, config: &PerceptionConfig) -> Result<PickTarget, SkipReason> {
    let picking = &config.picking;
    let require =
        |condition: bool, reason: SkipReason| if condition { Ok(()) } else { Err(reason) };
    let is_ripe = fruit.ripeness.is_ripe(picking.min_ripe_color_fraction);
    require(fruit.ripeness.votes.is_pick_class(), SkipReason::NotRipe)?;
    if compute_axis_distance_mm(&fruit.body.centre) >= WORKSPACE_RADIUS_MM {
        return Err(if is_ripe == Some(false) {
            SkipReason::NotRipe
        } else {
            SkipReason::OutsideWorkspace
        });
    }
    require(
        fruit.width_mm() < config.compute_plausible_outline_width_mm().end,
        SkipReason::SizeOutOfRange,
    )?;
    require(fruit.coverage >= MIN_COVERAGE_TO_PICK, SkipReason::InsufficientCoverage)?;
    require(
        fruit.ripeness.votes.pick_count >= picking.min_detections,
        SkipReason::InsufficientCoverage,
    )?;
    require(is_ripe.ok_or(SkipReason::InsufficientCoverage)?, SkipReason::NotRipe)?;
    require(
        (picking.min_width_mm..=picking.max_width_mm).contains(&fruit.width_mm()),
        SkipReason::SizeOutOfRange,
    )?;
    // A stalk is hidden behind its fruit, so the shortest that is stated must be assumed for each.
    require(config.stalk.min >= config.blade.min_stalk_mm(), SkipReason::StalkTooShort)?;
    require(fruit.width_mm() < config.cup.inner_diameter_mm, SkipReason::LargerThanCup)?;
    let edge = fruit.edge.ok_or(SkipReason::NoBranch)?;
    require(
        2.0 * fruit.body.half_length_mm + config.stalk.min < config.cup.depth_mm,
        SkipReason::LargerThanCup,
    )?;
    require(
        fruit.compute_facing_angle_deg() <= picking.max_facing_angle_deg,
        SkipReason::OrientationOutOfRange,
    )?;

    let stalk_overestimate_mm = edge.compute_gap_mm(&fruit.body) - config.stalk.min;
    Ok(PickTarget {
        edge,
        is_well_observed: fruit.coverage >= SUFFICIENT_COVERAGE
            && fruit.ripeness.has_color_margin(picking.min_ripe_color_fraction)
            && edge.compute_uncertainty_mm(fruit.body.centre.z) < MAX_EDGE_UNCERTAINTY_MM,
        min_blade_clearance_mm: config.blade.thickness_mm / 2.0
            + stalk_overestimate_mm.max(MIN_SKIN_GAP_MM),
    })
}
