//! Labelled synthetic frames for training and benchmarking a detector.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use geometry::{ArmSize, CollisionModel, Frame, Mount, Point, Vector, look_along};
use rand::prelude::*;

use crate::calibration_errors::CalibrationErrors;
use crate::orchard::{Obstacle, Orchard};
use crate::reference::{FRAME_PERIOD, SURVEY_JOINTS, build_nominal_robot, build_survey_model};
use crate::render::{RenderScene, SceneSnapshot};
use crate::rng::RngStream;
use crate::scenario::{Light, ObstacleKind, OcclusionMode, OrchardConfig, Scenario, SkinColor};
use crate::world::World;

/// The seed of sample 0. The offset keeps training orchards disjoint from evaluation orchards.
const FIRST_SEED: u64 = 1 << 62;
/// A fruit with fewer visible pixels is not labelled.
const MIN_LABEL_PIXEL_COUNT: usize = 900;
const DEFAULT_FRUIT_COUNT: usize = 5;

const FRONT_FRUIT_COUNT_RANGE: Range<usize> = 0..3;
const SIDE_FRUIT_COUNT_RANGE: Range<usize> = 0..3;
const UNRIPE_FRUIT_COUNT_RANGE: Range<usize> = 1..4;
const TANGLED_PROBABILITY: f64 = 0.2;

const DISTRACTOR_COUNT_RANGE: Range<i32> = 0..4;
/// The other distractors are gloves.
const BALL_PROBABILITY: f64 = 0.6;
const DISTRACTOR_X_RANGE_MM: Range<f64> = 500.0..620.0;
const DISTRACTOR_Y_RANGE_MM: Range<f64> = -280.0..280.0;
const DISTRACTOR_Z_RANGE_MM: Range<f64> = 350.0..600.0;
// A recoloured distractor is red to yellow, in linear RGB.
const DISTRACTOR_RED_RANGE: Range<f32> = 0.4..0.8;
const MAX_DISTRACTOR_GREEN: f32 = 0.6;
const DISTRACTOR_BLUE_RANGE: Range<f32> = 0.02..0.15;

const TCP_X_RANGE_MM: Range<f64> = 290.0..400.0;
const TCP_Y_RANGE_MM: Range<f64> = -200.0..200.0;
const TCP_Z_RANGE_MM: Range<f64> = 330.0..530.0;
// The tool axis, scaled so that its x component is 1.
const TOOL_AXIS_Y_RANGE: Range<f64> = -0.45..0.45;
const TOOL_AXIS_Z_RANGE: Range<f64> = -0.2..0.3;

/// The ground-truth label of one fruit in a frame.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    /// Whether the fruit is ripe.
    pub is_ripe: bool,
    /// The bounding box of the fruit's visible pixels: left, top, right, bottom.
    pub bbox_px: [f32; 4],
    /// The projection of the body's stalk end, visible or not; `None` behind the camera.
    pub base_px: Option<[f32; 2]>,
    /// The projection of the body's opposite end.
    pub tip_px: Option<[f32; 2]>,
}

/// Captures consecutive frames of default orchard number `index` from the survey pose. Returns
/// `None` unless each of its five fruit has twice the visible pixels that a label requires.
pub fn capture_five_fruit_sequence(index: u32) -> Option<impl Iterator<Item = SceneSnapshot>> {
    let seed = FIRST_SEED + u64::from(index);
    let scenario = Scenario::default();
    let orchard = Orchard::generate(&scenario, seed).ok()?;
    let model = build_survey_model();
    let errors = CalibrationErrors::default();
    let scene = Arc::new(RenderScene::new(&orchard, &model, &scenario, errors, seed));
    let world = World::without_wind(Arc::new(orchard), seed);
    let capture_scene = move |frame_index: u32| {
        SceneSnapshot::new(&scene, &world, &model, model.camera, frame_index * FRAME_PERIOD)
    };
    let (_, regions) = capture_scene(0).render_with_fruit_regions();
    let visible_count =
        regions.iter().filter(|region| region.pixel_count >= 2 * MIN_LABEL_PIXEL_COUNT).count();
    (visible_count == DEFAULT_FRUIT_COUNT).then(|| (0..).map(capture_scene))
}

/// Renders sample number `index`, with random lighting, skin colour, distractors and viewpoint.
pub fn render_sample(index: u32) -> (Frame, Vec<Label>) {
    let seed = FIRST_SEED + u64::from(index);
    let rng = &mut RngStream::Samples.create_rng(seed);
    let (scenario, mut orchard) = sample_orchard(seed, rng);
    add_distractors(&mut orchard, rng);
    let model = sample_robot_pose(rng);
    let errors = CalibrationErrors::default();
    let scene = Arc::new(RenderScene::new(&orchard, &model, &scenario, errors, seed));
    let world = World::without_wind(Arc::new(orchard), seed);
    let snapshot = SceneSnapshot::new(&scene, &world, &model, model.camera, Duration::ZERO);
    let (frame, regions) = snapshot.render_with_fruit_regions();
    let project = |point: Point| {
        let pixel = frame.intrinsics.project(model.camera.to_optical(&point))?;
        Some(pixel.map(|px| px as f32))
    };
    let labels = regions
        .into_iter()
        .zip(&world.orchard.fruit)
        .filter(|(region, _)| region.pixel_count >= MIN_LABEL_PIXEL_COUNT)
        .map(|(region, fruit)| Label {
            is_ripe: fruit.is_ripe(),
            bbox_px: region.bbox_px,
            base_px: project(fruit.body.base()),
            tip_px: project(fruit.body.centre + fruit.body.axis * fruit.body.half_length_mm),
        })
        .collect();
    (frame, labels)
}

/// Samples fruit counts and an occlusion mode until the orchard of `seed` has a valid layout.
fn sample_orchard(seed: u64, rng: &mut impl Rng) -> (Scenario, Orchard) {
    loop {
        let config = OrchardConfig {
            front_count: rng.random_range(FRONT_FRUIT_COUNT_RANGE),
            side_count: rng.random_range(SIDE_FRUIT_COUNT_RANGE),
            unripe_count: rng.random_range(UNRIPE_FRUIT_COUNT_RANGE),
            skin_color: SkinColor::Any,
            occlusion: if rng.random_bool(TANGLED_PROBABILITY) {
                OcclusionMode::Tangled
            } else {
                OcclusionMode::Open
            },
            ..OrchardConfig::default()
        };
        let scenario = Scenario { light: Light::Any, orchard: config, ..Scenario::default() };
        if let Ok(orchard) = Orchard::generate(&scenario, seed) {
            return (scenario, orchard);
        }
    }
}

/// Adds fruit-coloured balls and gloves as hard negatives, except where they would intersect a fruit.
fn add_distractors(orchard: &mut Orchard, rng: &mut impl Rng) {
    for _ in 0..rng.random_range(DISTRACTOR_COUNT_RANGE) {
        let is_ball = rng.random_bool(BALL_PROBABILITY);
        let kind = if is_ball { ObstacleKind::Ball } else { ObstacleKind::Glove };
        let position = Point::new(
            rng.random_range(DISTRACTOR_X_RANGE_MM),
            rng.random_range(DISTRACTOR_Y_RANGE_MM),
            rng.random_range(DISTRACTOR_Z_RANGE_MM),
        );
        let mut distractor = Obstacle::new(kind, position);
        let is_recolored: bool = rng.random();
        if is_recolored {
            distractor.color = [
                rng.random_range(DISTRACTOR_RED_RANGE),
                rng.random::<f32>().powi(2) * MAX_DISTRACTOR_GREEN,
                rng.random_range(DISTRACTOR_BLUE_RANGE),
            ];
        }
        let is_collision_free = orchard.fruit.iter().all(|fruit| {
            distractor.signed_distance(&fruit.body.centre) > fruit.compute_bounding_radius_mm()
        });
        if is_collision_free {
            orchard.obstacles.push(distractor);
        }
    }
}

/// Samples tool poses until one has an inverse kinematics solution.
fn sample_robot_pose(rng: &mut impl Rng) -> CollisionModel {
    let robot = build_nominal_robot(ArmSize::Long, Mount::Wrist);
    loop {
        let tcp_position = Point::new(
            rng.random_range(TCP_X_RANGE_MM),
            rng.random_range(TCP_Y_RANGE_MM),
            rng.random_range(TCP_Z_RANGE_MM),
        );
        let tool_axis = Vector::new(
            1.0,
            rng.random_range(TOOL_AXIS_Y_RANGE),
            rng.random_range(TOOL_AXIS_Z_RANGE),
        );
        let tool_pose = look_along(tcp_position, &tool_axis);
        if let Some(joints) = robot.solve_inverse_kinematics(&tool_pose, &SURVEY_JOINTS) {
            return robot.build_collision_model(&joints);
        }
    }
}
