//! Grid search over ground truth for a straight insertion that ends in a valid cut.

use geometry::{
    CollisionModel, Pose, Robot, RobotPart, Vector, look_along, sample_cone_directions,
};

use crate::reference::SURVEY_JOINTS;
use crate::world::{FruitLocation, World};

/// Insertion directions are sampled in a cone about the fruit's axis.
const CONE_HALF_ANGLE_DEG: f64 = 30.0;
const CONE_STEP_DEG: f64 = 5.0;
/// Rolling the tool about its axis can move the camera clear of a plant.
const ROLL_ANGLES_DEG: [f64; 5] = [0.0, 45.0, -45.0, 90.0, -90.0];
/// The required clearance, which is also the step length until the rim is near the branch.
const CLEARANCE_MM: f64 = 3.0;
/// The step length while contact is simulated.
const CREEP_STEP_MM: f64 = 0.25;
/// The insertion starts this far before the fruit's body.
const STANDOFF_MM: f64 = 10.0;
/// The insertion fails this far past the stalk's root.
const MAX_OVERTRAVEL_MM: f64 = 50.0;
/// The axial force at which the rim is seated on the branch and the cut is evaluated.
const SEATED_FORCE_N: f64 = 3.5;

/// Whether an insertion cuts fruit `fruit_index`. The search restores that fruit and runs without
/// wind; other fruit that is detached in `final_world` stays detached.
pub fn is_pickable(robot: &Robot, final_world: &World, fruit_index: usize) -> bool {
    let mut world = World::without_wind(final_world.orchard.clone(), 0);
    for (index, location) in final_world.fruit_locations.iter().enumerate() {
        if index != fruit_index && matches!(location, FruitLocation::Detached) {
            world.fruit_locations[index] = FruitLocation::Detached;
        }
    }
    let nominal_direction = -world.orchard.fruit[fruit_index].body.axis;
    let directions = sample_cone_directions(&nominal_direction, CONE_HALF_ANGLE_DEG, CONE_STEP_DEG);
    ROLL_ANGLES_DEG.into_iter().any(|roll_deg| {
        directions
            .iter()
            .any(|direction| simulate_insertion(robot, &world, fruit_index, direction, roll_deg))
    })
}

/// Moves the tool along `direction` through the fruit's centre. Returns whether the path is
/// reachable and collision-free and ends in a valid cut.
fn simulate_insertion(
    robot: &Robot,
    world: &World,
    fruit_index: usize,
    direction: &Vector,
    roll_deg: f64,
) -> bool {
    let fruit = &world.orchard.fruit[fruit_index];
    let roll = Pose::rotation(Vector::x() * roll_deg.to_radians());
    let max_offset_mm = (fruit.stalk_root - fruit.body.centre).norm() + MAX_OVERTRAVEL_MM;
    let mut joints = SURVEY_JOINTS;
    // Places the tool centre point `offset_mm` past the fruit's centre.
    let mut solve_pose = |offset_mm: f64| {
        if offset_mm >= max_offset_mm {
            return None;
        }
        let tool_pose = look_along(fruit.body.centre + direction * offset_mm, direction) * roll;
        joints = robot.solve_inverse_kinematics(&tool_pose, &joints)?;
        Some(robot.build_collision_model(&joints))
    };

    let mut offset_mm = -fruit.body.compute_extent_along(direction) - STANDOFF_MM;
    loop {
        let Some(model) = solve_pose(offset_mm) else { return false };
        if !is_collision_free(world, &model, fruit.branch_index) {
            return false;
        }
        if world.is_near_branch(fruit.branch_index, &model, &RobotPart::ALL, CLEARANCE_MM) {
            break;
        }
        offset_mm += CLEARANCE_MM;
    }

    let mut world = world.clone();
    while let Some(model) = solve_pose(offset_mm) {
        let forces = world.step(&model, None);
        if forces.axial_force_n >= SEATED_FORCE_N {
            return forces.obstacle_index.is_none()
                && world.is_valid_cut(fruit_index, &model, &forces);
        }
        offset_mm += CREEP_STEP_MM;
    }
    false
}

/// Whether `robot` is [`CLEARANCE_MM`] from everything except the branch `target_branch_index`.
fn is_collision_free(world: &World, robot: &CollisionModel, target_branch_index: usize) -> bool {
    !world.is_near_plants(robot, &RobotPart::ALL, CLEARANCE_MM, Some(target_branch_index))
        && !world.is_near_obstacles(robot, CLEARANCE_MM)
}
