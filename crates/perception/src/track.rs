//! One fruit through many frames: its identity, its sway, and its points with the sway removed.

use std::time::Duration;

use geometry::{Point, Vector};
use ripeness::{ColorClass, SkinArea};

use crate::branch_association::AttachmentHypothesis;
use crate::config::PerceptionConfig;
use crate::detection::{Detection3d, OutlineMeasurement};
use crate::fruit::Fruit;
use crate::fruit_estimator::TrackMeasurements;
use crate::observation::Observation;
use crate::point::{WORKSPACE_RADIUS_MM, compute_axis_distance_mm};
use crate::posed_depth_image::PosedDepthImage;
use crate::ripeness_verdict::ClassVotes;
use crate::sway_estimator::SwayEstimator;
use crate::target_tracker::TargetTracker;
use crate::template_matching::{MatchResult, Template};
use crate::voxel::subsample;
use crate::voxel_cloud::{NoAttribute, Voxel, VoxelCloud};

const VOXEL_MM: f64 = 3.0;
/// The cylinder about the fruit in which its branch is sought.
const SURROUNDINGS_RADIUS_MM: f64 = 150.0;
const SURROUNDINGS_HALF_HEIGHT_MM: f64 = 170.0;
/// The template has this many points of the skin, and as many of the branch.
const TEMPLATE_POINT_COUNT: usize = 220;
/// The template's search range until the sway is known, and then its margin beyond twice the amplitude.
const MAX_SEARCH_RANGE_MM: f64 = 36.0;
const SEARCH_MARGIN_MM: f64 = 8.0;
const MIN_SWAY_OBSERVATION_S: f64 = 1.2;
/// The association gate is this many radii, plus this margin while the sway is unknown.
const GATE_RADII: f64 = 1.8;
const UNKNOWN_SWAY_MARGIN_MM: f64 = 10.0;
/// A point at the edge of the gate scores this much less than one at its centre.
const GATE_EDGE_PENALTY: f64 = 0.2;
/// With a smaller amplitude, a frame in which the template did not match is fused at the equilibrium.
const MAX_CALM_AMPLITUDE_MM: f64 = 3.0;
/// The displacement in a gust, over the usual amplitude.
const GUST_FACTOR: f64 = 1.3;
/// The fruit is fitted again when its voxel count has grown by this factor.
const REFIT_GROWTH_FACTOR: f64 = 1.06;
/// A track is lost when this many frames since its last match show free space in its place.
const MAX_ABSENCE_COUNT: u8 = 3;
/// Averaging more frames than this does not lower the depth error further, since part of it is bias.
const MAX_INDEPENDENT_FRAMES: usize = 4;

#[derive(Clone, Debug)]
pub struct Track {
    pub id: usize,
    /// All positions of a track are those of its first frame; this gives the offset from there.
    pub sway: SwayEstimator,
    pub coarse_center: Point,
    pub coarse_radius_mm: f64,
    coarse_weight: f64,
    /// Its box in the last frame that had one.
    bbox: [f32; 4],
    /// The exposure time of each frame in which it had a box.
    pub detected_at: Vec<Duration>,
    votes: ClassVotes,
    box_skin: SkinArea,
    /// By increasing size.
    outlines: Vec<OutlineMeasurement>,
    /// The depth sigma of its nearest detection.
    min_depth_sigma_mm: f64,
    skin: VoxelCloud<SkinArea>,
    neighborhood: VoxelCloud,
    template: Template,
    fruit: Option<Fruit>,
    voxel_count_at_fit: usize,
    best_attachment: Option<AttachmentHypothesis>,
    absence_count: u8,
    /// Its offset in each frame in which the template matched.
    offsets: Vec<(Duration, Vector)>,
    pub picked_at: Option<Duration>,
}

impl Track {
    pub fn new(id: usize, observation: &Observation, detection: &Detection3d) -> Self {
        let mut track = Self {
            id,
            sway: SwayEstimator::default(),
            coarse_center: detection.coarse_center,
            coarse_radius_mm: 0.0,
            coarse_weight: 0.0,
            bbox: detection.image.bbox,
            detected_at: Vec::new(),
            votes: ClassVotes::default(),
            box_skin: SkinArea::default(),
            outlines: Vec::new(),
            min_depth_sigma_mm: f64::INFINITY,
            skin: VoxelCloud::new(VOXEL_MM),
            neighborhood: VoxelCloud::new(VOXEL_MM),
            template: Template::default(),
            fruit: None,
            voxel_count_at_fit: 0,
            best_attachment: None,
            absence_count: 0,
            offsets: Vec::new(),
            picked_at: None,
        };
        track.sway.add_sample(observation.depth_image.exposed_at, Vector::zeros(), 1.0);
        track.integrate(observation, Some(detection), Some(Vector::zeros()));
        track
    }

    /// A fruit outside the workspace is located and sized, but its sway is not measured.
    pub fn is_in_workspace(&self) -> bool {
        compute_axis_distance_mm(&self.coarse_center) < WORKSPACE_RADIUS_MM
    }

    /// Whether its boxes and depth give a size that no fruit has.
    pub fn has_implausible_size(&self, config: &PerceptionConfig) -> bool {
        !config.compute_plausible_outline_width_mm().contains(&(2.0 * self.coarse_radius_mm))
    }

    /// Whether it has been fitted, and enough of it was observed for the planning scene.
    pub fn is_confirmed(&self) -> bool {
        self.fruit.as_ref().is_some_and(|fruit| fruit.is_confirmed)
    }

    /// The number of frames that had a box for this track and another for `other`.
    pub fn count_shared_frames(&self, other: &Self) -> usize {
        self.detected_at.iter().filter(|time| other.detected_at.contains(time)).count()
    }

    fn is_sway_known(&self) -> bool {
        self.sway.compute_observed_s() > MIN_SWAY_OBSERVATION_S
    }

    /// Measures its offset in `depth_image` by template matching.
    pub fn measure_offset(&mut self, depth_image: &PosedDepthImage) -> Option<Vector> {
        if !self.is_in_workspace() {
            return None;
        }
        let range_mm = if self.is_sway_known() {
            MAX_SEARCH_RANGE_MM.min(2.0 * self.sway.compute_amplitude_mm() + SEARCH_MARGIN_MM)
        } else {
            MAX_SEARCH_RANGE_MM
        };
        match self.template.find_match(depth_image, &self.sway.equilibrium(), range_mm) {
            MatchResult::Matched { offset, weight, shows_skin } => {
                self.sway.add_sample(depth_image.exposed_at, offset, weight);
                if shows_skin {
                    self.absence_count = 0;
                }
                return Some(offset);
            }
            MatchResult::Absent => self.absence_count = self.absence_count.saturating_add(1),
            MatchResult::Occluded => {}
        }
        None
    }

    /// The weighted fraction of `detection`'s points that are in this track's gate, at its measured `offset`.
    pub fn score_association(
        &self,
        detection: &Detection3d,
        offset: Option<Vector>,
        min_radius_mm: f64,
    ) -> f64 {
        let margin_mm = match offset {
            Some(_) => 0.0,
            None if self.is_sway_known() => self.sway.compute_amplitude_mm(),
            None => UNKNOWN_SWAY_MARGIN_MM + self.min_depth_sigma_mm,
        };
        let center = self.center() + offset.unwrap_or_else(|| self.sway.equilibrium());
        let gate_mm = GATE_RADII * self.coarse_radius_mm.max(min_radius_mm) + margin_mm;
        let distances_mm =
            detection.points.iter().map(|sample| (sample.point.position - center).norm());
        let scores = distances_mm
            .filter(|distance_mm| *distance_mm < gate_mm)
            .map(|distance_mm| 1.0 - GATE_EDGE_PENALTY * distance_mm / gate_mm);
        scores.sum::<f64>() / detection.points.len() as f64
    }

    pub fn is_unpicked_at(&self, time: Duration) -> bool {
        self.picked_at.is_none_or(|picked_at| time < picked_at)
    }

    pub fn is_lost(&self) -> bool {
        self.picked_at.is_none() && self.absence_count >= MAX_ABSENCE_COUNT
    }

    /// Fuses a frame in which it has a `detection`, a measured `offset`, or both.
    pub fn integrate(
        &mut self,
        observation: &Observation,
        detection: Option<&Detection3d>,
        offset: Option<Vector>,
    ) {
        if let Some(detection) = detection {
            self.record_box(observation, detection);
        }
        self.offsets.extend(offset.map(|offset| (observation.depth_image.exposed_at, offset)));
        let is_calm =
            self.is_sway_known() && self.sway.compute_amplitude_mm() < MAX_CALM_AMPLITUDE_MM;
        let has_template = self.skin.len() >= TEMPLATE_POINT_COUNT && self.is_in_workspace();
        let Some(offset) = offset.or((is_calm || !has_template).then(|| self.sway.equilibrium()))
        else {
            return;
        };
        let noise = observation.depth_image.noise;
        if let Some(detection) = detection {
            detection
                .points
                .iter()
                .for_each(|sample| self.skin.insert(&sample.point, sample.skin, &offset, noise));
            // A box around a small part of the fruit gives a biased centre, so it weighs little.
            let weight = (detection.coarse_radius_mm * detection.points.len() as f64).powi(2);
            self.coarse_weight += weight;
            let gain = weight / self.coarse_weight;
            self.coarse_center = self.coarse_center.lerp(&(detection.coarse_center - offset), gain);
            self.coarse_radius_mm += gain * (detection.coarse_radius_mm - self.coarse_radius_mm);
            self.template = self.build_template();
        }
        if !self.is_in_workspace() {
            return;
        }
        let center = self.coarse_center + offset;
        let nearby = observation.cloud.iter().filter(|point| {
            let relative = point.position - center;
            relative.z.abs() < SURROUNDINGS_HALF_HEIGHT_MM
                && relative.xy().norm_squared() < SURROUNDINGS_RADIUS_MM.powi(2)
        });
        nearby.for_each(|point| self.neighborhood.insert(point, NoAttribute, &offset, noise));
    }

    /// Records the measurements of `detection` that do not depend on the sway.
    fn record_box(&mut self, observation: &Observation, detection: &Detection3d) {
        self.bbox = detection.image.bbox;
        self.detected_at.push(observation.depth_image.exposed_at);
        self.votes.add(detection.image.vote);
        self.box_skin += detection.image.skin;
        let median_depth_mm = detection.points[detection.points.len() / 2].point.depth_mm;
        self.min_depth_sigma_mm =
            self.min_depth_sigma_mm.min(observation.depth_image.noise.sigma_mm(median_depth_mm));
        if let Some(size_mm) = detection.outline_mm {
            let view_direction =
                (detection.coarse_center - observation.depth_image.camera.origin()).normalize();
            let index = self.outlines.partition_point(|outline| outline.size_mm < size_mm);
            self.outlines.insert(index, OutlineMeasurement { size_mm, view_direction });
        }
    }

    /// Points of its skin, and of its branch once that is known.
    fn build_template(&self) -> Template {
        let is_on_fruit = |point: &Point| {
            self.fruit
                .as_ref()
                .is_none_or(|fruit| fruit.contains_point(point, ColorClass::Green, 0.0))
        };
        let skin: Vec<Point> =
            self.skin.voxels().map(Voxel::position).filter(is_on_fruit).collect();
        let branch = self.fruit.as_ref().map_or(&[][..], |fruit| &fruit.branch);
        Template {
            skin: subsample(&skin, TEMPLATE_POINT_COUNT).collect(),
            branch: subsample(branch, TEMPLATE_POINT_COUNT).collect(),
        }
    }

    fn collect_measurements<'a>(&'a self, config: &'a PerceptionConfig) -> TrackMeasurements<'a> {
        let frame_count = self.detected_at.len().min(MAX_INDEPENDENT_FRAMES);
        TrackMeasurements {
            config,
            id: self.id,
            bbox: self.bbox,
            skin: &self.skin,
            neighborhood: &self.neighborhood,
            votes: self.votes,
            box_skin: self.box_skin,
            coarse_center: self.coarse_center,
            coarse_radius_mm: self.coarse_radius_mm,
            outline: self.outlines.get(self.outlines.len() / 2).copied(),
            depth_sigma_mm: self.min_depth_sigma_mm / (frame_count as f64).sqrt(),
        }
    }

    /// Updates the estimate. The geometry is fitted again only if the clouds have grown.
    pub fn update_estimate(
        &mut self,
        depth_images: &[&PosedDepthImage],
        config: &PerceptionConfig,
    ) {
        self.sway.fit();
        let voxel_count = self.skin.len() + self.neighborhood.len() / 4;
        let has_grown = voxel_count as f64 >= REFIT_GROWTH_FACTOR * self.voxel_count_at_fit as f64;
        let previous = self.fruit.take();
        let mut best_attachment = self.best_attachment;
        let measurements = self.collect_measurements(config);
        self.fruit = Some(match previous {
            Some(fruit) if !has_grown => measurements.reclassify_fruit(fruit),
            previous => measurements.estimate_fruit(previous, &mut best_attachment, depth_images),
        });
        if has_grown {
            self.voxel_count_at_fit = voxel_count;
        }
        self.best_attachment = best_attachment;
        self.template = self.build_template();
    }

    /// The last estimate, at its equilibrium position.
    pub fn estimate_fruit_at_equilibrium(&self) -> Option<Fruit> {
        self.fruit.as_ref().map(|fruit| fruit.translated(self.sway.equilibrium()))
    }

    /// The same, or an estimate from its boxes if it has not been fitted.
    pub fn describe_fruit(&self, config: &PerceptionConfig) -> Fruit {
        self.estimate_fruit_at_equilibrium()
            .unwrap_or_else(|| self.collect_measurements(config).estimate_from_boxes())
    }

    /// The fruit where it was in the frame exposed at `time`, or in any frame, and a bound on that position's error.
    pub fn locate_fruit(&self, time: Option<Duration>) -> Option<(Fruit, f64)> {
        let fruit = self.fruit.as_ref()?;
        Some(match self.offsets.iter().find(|(exposed_at, _)| Some(*exposed_at) == time) {
            Some((_, offset)) => (fruit.translated(*offset), 0.0),
            None => (
                fruit.translated(self.sway.equilibrium()),
                GUST_FACTOR * self.sway.compute_amplitude_mm(),
            ),
        })
    }

    /// The fitted centre if it is reliable, or else the rough one.
    pub fn center(&self) -> Point {
        let fitted = self.fruit.as_ref().filter(|fruit| fruit.is_fitted);
        fitted.map_or(self.coarse_center, |fruit| fruit.body.centre)
    }

    pub fn equilibrium_center(&self) -> Point {
        self.center() + self.sway.equilibrium()
    }

    pub fn count_skin_voxels(&self) -> usize {
        self.skin.len()
    }

    /// The tracker for an attempt that is planned for a sway amplitude of `sway_amplitude_mm`.
    pub fn create_target_tracker(&self, sway_amplitude_mm: f64) -> TargetTracker {
        TargetTracker {
            centre: self.center(),
            template: self.build_template(),
            equilibrium: self.sway.equilibrium(),
            sway: self.sway.clone(),
            sway_amplitude_mm,
            mismatch_count: 0,
            absence_count: 0,
            body: self.fruit.as_ref().map(|fruit| fruit.body),
            fruit_seen_at: None,
            confirmed_at: self.sway.last_observed_at(),
        }
    }
}
