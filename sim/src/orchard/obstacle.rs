//! Rigid obstacles, each modelled as a union of capsules. Any contact with one is a collision.

use geometry::{Point, Vector, compute_segment_distance};

use super::GROUND_Z_MM;
use crate::scenario::{CycleStep, ObstacleKind};

const BALL_RADIUS_MM: f64 = 38.0;
const WIRE_RADIUS_MM: f64 = 1.5;
const WIRE_HALF_LENGTH_MM: f64 = 2000.0;
const POST_RADIUS_MM: f64 = 50.0;
const POST_TOP_Z_MM: f64 = 1000.0;

// Albedos in linear RGB. The ball and the glove are red, to resemble ripe fruit.
const BALL_COLOR: [f32; 3] = [0.6, 0.02, 0.04];
const GLOVE_COLOR: [f32; 3] = [0.55, 0.03, 0.05];
const WIRE_COLOR: [f32; 3] = [0.3; 3];
const POST_COLOR: [f32; 3] = [0.36, 0.34, 0.3];

/// The points within `radius_mm` of a line segment.
#[derive(Clone, Copy, Debug)]
pub struct Capsule {
    pub ends: [Point; 2],
    pub radius_mm: f64,
}

impl Capsule {
    fn new(start_mm: [f64; 3], end_mm: [f64; 3], radius_mm: f64) -> Self {
        Self { ends: [start_mm.into(), end_mm.into()], radius_mm }
    }

    fn translated(self, translation: Vector) -> Self {
        Self { ends: self.ends.map(|end| end + translation), ..self }
    }

    pub fn signed_distance(&self, point: &Point) -> f64 {
        compute_segment_distance(point, &self.ends[0], &self.ends[1]) - self.radius_mm
    }
}

#[derive(Clone, Debug)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    pub capsules: Vec<Capsule>,
    /// The albedo in linear RGB.
    pub color: [f32; 3],
    /// The step in which the obstacle appears. With `None` it is present from the start.
    pub trigger_step: Option<CycleStep>,
}

impl Obstacle {
    /// A wire runs along y through `position`, and a post stands on the ground below it.
    pub fn new(kind: ObstacleKind, position: Point) -> Self {
        let (local_capsules, color) = match kind {
            ObstacleKind::Ball => {
                (vec![Capsule::new([0.0; 3], [0.0; 3], BALL_RADIUS_MM)], BALL_COLOR)
            }
            ObstacleKind::Wire => {
                let start_mm = [0.0, -WIRE_HALF_LENGTH_MM, 0.0];
                let end_mm = [0.0, WIRE_HALF_LENGTH_MM, 0.0];
                (vec![Capsule::new(start_mm, end_mm, WIRE_RADIUS_MM)], WIRE_COLOR)
            }
            ObstacleKind::Post => {
                let bottom_mm = [0.0, 0.0, GROUND_Z_MM - position.z];
                let top_mm = [0.0, 0.0, POST_TOP_Z_MM - position.z];
                (vec![Capsule::new(bottom_mm, top_mm, POST_RADIUS_MM)], POST_COLOR)
            }
            ObstacleKind::Glove => (build_glove(), GLOVE_COLOR),
        };
        let capsules =
            local_capsules.into_iter().map(|capsule| capsule.translated(position.coords)).collect();
        Self { kind, capsules, color, trigger_step: None }
    }

    pub fn is_present_at_start(&self) -> bool {
        self.trigger_step.is_none()
    }

    pub fn signed_distance(&self, point: &Point) -> f64 {
        let distances = self.capsules.iter().map(|capsule| capsule.signed_distance(point));
        distances.fold(f64::INFINITY, f64::min)
    }
}

/// Builds an upright gloved hand, with its origin in the palm and its palm facing −x.
fn build_glove() -> Vec<Capsule> {
    const WRIST_TAPER: f64 = 0.7;
    const FINGER_SPREAD: f64 = 1.35;
    let build_palm_segment =
        |y_mm: f64| Capsule::new([0.0, y_mm * WRIST_TAPER, -45.0], [0.0, y_mm, 10.0], 17.0);
    let build_finger = |y_mm: f64, tip_z_mm: f64| {
        Capsule::new([0.0, y_mm, 15.0], [-12.0, y_mm * FINGER_SPREAD, tip_z_mm], 9.5)
    };
    let thumb = Capsule::new([0.0, 25.0, -35.0], [-10.0, 66.0, 8.0], 11.0);
    let cuff = Capsule::new([5.0, 0.0, -55.0], [10.0, 0.0, -85.0], 27.0);
    vec![
        build_palm_segment(-24.0),
        build_palm_segment(0.0),
        build_palm_segment(24.0),
        build_finger(-31.0, 62.0),
        build_finger(-11.0, 80.0),
        build_finger(10.0, 86.0),
        build_finger(30.0, 76.0),
        thumb,
        cuff,
    ]
}
