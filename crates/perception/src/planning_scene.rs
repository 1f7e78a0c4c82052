//! Builds the planning scene from the tracker: the fruit at equilibrium, and obstacle points by class.

use std::sync::Arc;

use geometry::{Point, to_voxel_key};
use ripeness::ColorClass;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::observation::Observation;
use crate::point::ColoredPoint;
use crate::track::Track;
use crate::tracker::OBSTACLE_VOXEL_MM;
use crate::voxel::create_voxel_filter;
use crate::{Fruit, FruitTracker, OccupancyGrid, SkipReason};

const SURFACE_VOXEL_MM: f64 = 4.0;
/// A point is classified by the colour histogram of its voxel of this size.
const CLASSIFICATION_VOXEL_MM: f64 = 20.0;
/// A voxel with this many red points holds more than the tip of a bract.
const MIN_RED_POINT_COUNT: usize = 18;
/// A voxel with this fraction of green points holds a plant.
const MIN_GREEN_FRACTION: f64 = 0.3;
/// The camera measures only front surfaces, so each point is extruded along its ray by one of these.
const SOLID_THICKNESS_MM: f64 = 12.0;
const RIB_THICKNESS_MM: f64 = 4.0;
/// A track contributes to the wind estimate once it has been observed for this long.
const MIN_SWAY_OBSERVATION_S: f64 = 0.7;
/// A pick within this distance of a fruit may have displaced it.
const DISTURBANCE_RADIUS_MM: f64 = 80.0;
const FRUIT_SAMPLE_COUNT: usize = 200;

/// Everything that the planner knows of one station.
#[derive(Clone, Debug)]
pub struct PlanningScene {
    /// The confirmed fruit that has not been picked.
    pub fruit: Vec<Fruit>,
    /// Points on green surfaces, which are compliant. In wind they cover each observed position.
    pub plants: Vec<Point>,
    /// Points on unclassified surfaces.
    pub solids: Vec<Point>,
    /// Points that are certainly not on a branch: wires, red objects, and detections with no depth.
    pub foreign_objects: Vec<Point>,
    /// The median sway amplitude of the tracks.
    pub ambient_sway_mm: f64,
    /// The observed space and the dynamic obstacles.
    pub occupancy_grid: Arc<OccupancyGrid>,
}

impl PlanningScene {
    /// The scene for the current state of `tracker`.
    pub fn new(tracker: &FruitTracker, occupancy_grid: Arc<OccupancyGrid>) -> Self {
        let ambient_sway_mm = estimate_ambient_sway_mm(tracker);
        let fruit = tracker
            .tracks
            .iter()
            .filter(|track| track.picked_at.is_none())
            .filter_map(|track| describe_tracked_fruit(tracker, track, ambient_sway_mm))
            .filter(|fruit| fruit.is_confirmed);
        let mut scene = Self {
            fruit: fruit.collect(),
            plants: Vec::new(),
            solids: Vec::new(),
            foreign_objects: collect_confirmed_hypotheses(tracker),
            ambient_sway_mm,
            occupancy_grid,
        };
        let classified_voxels = scene.add_colored_surfaces(tracker);
        scene.add_depth_only_surfaces(tracker, &classified_voxels);
        scene
    }

    /// Adds the keyframes' points, newest first, apart from those on fitted fruit. Returns the keys of the
    /// classification voxels that the keyframes cover.
    fn add_colored_surfaces(&mut self, tracker: &FruitTracker) -> FxHashSet<u64> {
        let get_key = |point: &ColoredPoint| to_voxel_key(&point.position, CLASSIFICATION_VOXEL_MM);
        let mut is_new_voxel = create_voxel_filter(SURFACE_VOXEL_MM);
        let mut classified_voxels = FxHashSet::default();
        let mut points: Vec<(&ColoredPoint, &Observation)> = Vec::new();
        for observation in tracker.observations.iter().rev() {
            let exposed_at = observation.depth_image.exposed_at;
            let fruit: Vec<_> = tracker
                .tracks
                .iter()
                .filter(|track| track.is_unpicked_at(exposed_at))
                .filter_map(|track| track.locate_fruit(Some(exposed_at)))
                .collect();
            for point in observation.cloud.iter().filter(|point| is_new_voxel(&point.position)) {
                classified_voxels.insert(get_key(point));
                if !is_on_fitted_fruit(&fruit, &point.position, point.color_class) {
                    points.push((point, observation));
                }
            }
        }

        let mut histograms = FxHashMap::<u64, [usize; ColorClass::ALL.len()]>::default();
        for (point, _) in &points {
            histograms.entry(get_key(point)).or_default()[point.color_class as usize] += 1;
        }
        for (point, observation) in points {
            let histogram = histograms[&get_key(point)];
            let green_count = histogram[ColorClass::Green as usize] as f64;
            let total_count = histogram.iter().sum::<usize>() as f64;
            let (class_points, thickness_mm) =
                if histogram[ColorClass::Red as usize] >= MIN_RED_POINT_COUNT {
                    (&mut self.foreign_objects, SOLID_THICKNESS_MM)
                } else if green_count >= MIN_GREEN_FRACTION * total_count {
                    (&mut self.plants, RIB_THICKNESS_MM)
                } else {
                    (&mut self.solids, SOLID_THICKNESS_MM)
                };
            let ray = (point.position - observation.depth_image.camera.origin()).normalize();
            class_points.extend([point.position, point.position + ray * thickness_mm]);
        }
        classified_voxels
    }

    /// Adds the occupancy grid's surfaces outside `classified_voxels`. They have no colour, so any point
    /// where a dried flower could be is taken to be one.
    fn add_depth_only_surfaces(
        &mut self,
        tracker: &FruitTracker,
        classified_voxels: &FxHashSet<u64>,
    ) {
        let fruit: Vec<_> =
            tracker.tracks.iter().filter_map(|track| track.locate_fruit(None)).collect();
        self.solids.extend(self.occupancy_grid.surfaces.iter().filter(|point| {
            !classified_voxels.contains(&to_voxel_key(point, CLASSIFICATION_VOXEL_MM))
                && !is_on_fitted_fruit(&fruit, point, ColorClass::YellowBrown)
        }));
    }

    /// Points on every obstacle: fitted fruit, plants, solids, foreign objects and dynamic obstacles.
    pub fn sample_obstacle_points(&self) -> impl Iterator<Item = Point> {
        let fitted = self.fruit.iter().filter(|fruit| fruit.is_fitted);
        let others = [
            &self.plants,
            &self.solids,
            &self.foreign_objects,
            &self.occupancy_grid.dynamic_obstacles,
        ];
        fitted
            .flat_map(|fruit| fruit.body.sample_surface(FRUIT_SAMPLE_COUNT))
            .chain(others.into_iter().flatten().copied())
    }
}

fn estimate_ambient_sway_mm(tracker: &FruitTracker) -> f64 {
    let amplitudes_mm: Vec<f64> = tracker
        .tracks
        .iter()
        .filter(|track| track.sway.compute_observed_s() >= MIN_SWAY_OBSERVATION_S)
        .map(|track| track.sway.compute_amplitude_mm())
        .collect();
    if amplitudes_mm.is_empty() {
        0.0
    } else {
        geometry::statistics::compute_median(&amplitudes_mm)
    }
}

/// The fruit of `track` at equilibrium, with a sway amplitude of at least `ambient_sway_mm`.
fn describe_tracked_fruit(
    tracker: &FruitTracker,
    track: &Track,
    ambient_sway_mm: f64,
) -> Option<Fruit> {
    let mut fruit = track.estimate_fruit_at_equilibrium()?;
    fruit.sway_amplitude_mm = track.sway.compute_amplitude_mm().max(ambient_sway_mm);
    fruit.observed_s = track.sway.compute_observed_s();
    // A nearby pick since the last detection may have moved this fruit, or removed it.
    let is_disturbed = tracker.tracks.iter().any(|other| {
        other.picked_at.is_some_and(|picked_at| Some(&picked_at) > track.detected_at.last())
            && (other.center() - track.center()).norm() < DISTURBANCE_RADIUS_MM
    });
    if is_disturbed && fruit.verdict.is_ok() {
        fruit.verdict = Err(SkipReason::InsufficientCoverage);
    }
    Some(fruit)
}

/// Whether `point` is on a fitted one of `fruit`, each of which has a bound on its position error.
fn is_on_fitted_fruit(fruit: &[(Fruit, f64)], point: &Point, color_class: ColorClass) -> bool {
    fruit.iter().any(|(fruit, margin_mm)| {
        fruit.is_fitted && fruit.contains_point(point, color_class, *margin_mm)
    })
}

/// Points on the confirmed wires and depthless detections, one for each voxel.
fn collect_confirmed_hypotheses(tracker: &FruitTracker) -> Vec<Point> {
    let current =
        tracker.observations.iter().flat_map(|observation| tracker.find_obstacles_in(observation));
    current
        .chain(tracker.retained_obstacles.iter().copied())
        .filter(create_voxel_filter(OBSTACLE_VOXEL_MM))
        .collect()
}
