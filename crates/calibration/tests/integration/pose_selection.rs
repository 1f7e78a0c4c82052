//! The selected calibration poses stay inside the workspace.

use geometry::{Mount, Point};
use pickd_calibration::CalibrationError;
use pickd_calibration::pose_selection::Workspace;

use crate::support::{CLEAR_RADIUS_MM, INTRINSICS, SyntheticRig};

fn select_tcp_positions(workspace: &Workspace) -> Vec<Point> {
    let poses = workspace.select_poses(&INTRINSICS).unwrap();
    poses.iter().map(|pose| workspace.robot.tcp_position(pose)).collect()
}

#[test]
fn selected_poses_avoid_a_forbidden_volume_and_stay_in_the_clear_radius() {
    let mut workspace = SyntheticRig::new(Mount::Wrist, 1).workspace;
    assert!(select_tcp_positions(&workspace).iter().any(|tcp| tcp.y > 100.0));
    workspace.is_forbidden = &|model, _| model.tcp_position().y > 100.0;
    for tcp in select_tcp_positions(&workspace) {
        assert!(tcp.y <= 100.0, "{tcp}");
        assert!(tcp.xy().coords.norm() <= CLEAR_RADIUS_MM, "{tcp}");
    }
}

#[test]
fn workspace_without_a_viewpoint_is_rejected() {
    let mut workspace = SyntheticRig::new(Mount::Wrist, 1).workspace;
    workspace.clear_radius_mm = 150.0;
    let result = workspace.select_poses(&INTRINSICS);
    assert!(matches!(result, Err(CalibrationError::InsufficientWorkspace(_))));
}
