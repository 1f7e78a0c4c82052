//! Commissioning fixtures: a push rod, a test mass and a calibration target on a board.

use std::sync::Arc;

use geometry::{CollisionModel, Point, Pose};

use crate::reference::TIME_STEP_S;
use crate::render::{Mesh, build_target_mesh};

/// The cutter test presses the cup with a rod, whose force ramps up to this value.
const MAX_ROD_FORCE_N: f64 = 8.0;
const ROD_FORCE_RATE_N_S: f64 = 10.0;
const GRAVITY_N_KG: f64 = 9.81;
/// The series stiffness of the board and the arm.
const BOARD_STIFFNESS_N_MM: f64 = 10.0;
/// A rim point further than this past the front face is behind the board, and not in contact.
const BOARD_THICKNESS_MM: f64 = 10.0;

/// A calibration target of black dots on white paper. The origin of its frame is at its centre,
/// and z points into the board.
#[derive(Clone, Debug)]
pub struct TargetBoard {
    /// The extent along x and y.
    pub size_mm: [f64; 2],
    /// The centre of each dot, with its inner and outer radius in millimetres.
    pub dots: Vec<(Point, [f64; 2])>,
    /// The pose in the tool frame if `is_wrist_mounted`, and otherwise in the base frame.
    pub pose: Pose,
    /// Whether the board moves with the wrist.
    pub is_wrist_mounted: bool,
}

impl TargetBoard {
    /// Returns the maximum depth to which the cup's rim penetrates the board.
    fn compute_penetration_mm(&self, robot: &CollisionModel) -> f64 {
        let is_in_board = |point: &Point| {
            point.z < BOARD_THICKNESS_MM
                && (0..2).all(|axis| 2.0 * point[axis].abs() <= self.size_mm[axis])
        };
        robot
            .sample_circle(0.0, robot.cup.mean_radius_mm())
            .map(|point| self.pose.inverse_transform_point(&point))
            .filter(is_in_board)
            .map(|point| point.z)
            .fold(0.0, f64::max)
    }
}

#[derive(Default)]
pub struct Fixtures {
    /// `None` while the rod does not press the cup.
    pub rod_force_n: Option<f64>,
    pub test_mass_g: f64,
    target: Option<(TargetBoard, Arc<Mesh>)>,
}

impl Fixtures {
    pub fn set_target_board(&mut self, board: Option<TargetBoard>) {
        self.target = board.map(|board| {
            let mesh = Arc::new(build_target_mesh(&board));
            (board, mesh)
        });
    }

    /// Returns the target board's mesh and its pose in the base frame.
    pub fn get_target_mesh(&self, robot: &CollisionModel) -> Option<(Arc<Mesh>, Pose)> {
        let (board, mesh) = self.target.as_ref()?;
        let pose = if board.is_wrist_mounted { robot.tool_pose * board.pose } else { board.pose };
        Some((mesh.clone(), pose))
    }

    /// Advances by one time step. Returns the fixtures' total force along the cup's axis, in newtons.
    pub fn step(&mut self, robot: &CollisionModel) -> f64 {
        if let Some(force_n) = &mut self.rod_force_n {
            *force_n = MAX_ROD_FORCE_N.min(*force_n + ROD_FORCE_RATE_N_S * TIME_STEP_S);
        }
        let weight_n = self.test_mass_g / 1e3 * GRAVITY_N_KG * robot.tool_axis().z.max(0.0);
        let penetration_mm = match &self.target {
            Some((board, _)) if !board.is_wrist_mounted => board.compute_penetration_mm(robot),
            _ => 0.0,
        };
        self.rod_force_n.unwrap_or(0.0) + weight_n + penetration_mm * BOARD_STIFFNESS_N_MM
    }
}
