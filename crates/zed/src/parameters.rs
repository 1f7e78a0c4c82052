//! The parameters with which the camera is opened and each frame is grabbed.

use zed_sdk_sys::*;

use crate::DepthMode;

/// The parameters of `sl_open_camera`, for an SVO file if `is_recording`, and else for a live camera.
pub fn build_init_parameters(depth_mode: DepthMode, is_recording: bool) -> SL_InitParameters {
    SL_InitParameters {
        input_type: if is_recording {
            SL_INPUT_TYPE::SL_INPUT_TYPE_SVO
        } else {
            SL_INPUT_TYPE::SL_INPUT_TYPE_USB
        },
        resolution: SL_RESOLUTION::SL_RESOLUTION_HD720,
        camera_fps: 30,
        camera_device_id: 0,
        // The wrist rolls the camera. Flipping or self-calibration would invalidate the hand-eye calibration.
        camera_image_flip: SL_FLIP_MODE::SL_FLIP_MODE_OFF,
        camera_disable_self_calib: true,
        enable_right_side_measure: false,
        svo_real_time_mode: false,
        depth_mode: match depth_mode {
            DepthMode::NeuralLight => SL_DEPTH_MODE::SL_DEPTH_MODE_NEURAL_LIGHT,
            DepthMode::Neural => SL_DEPTH_MODE::SL_DEPTH_MODE_NEURAL,
            DepthMode::NeuralPlus => SL_DEPTH_MODE::SL_DEPTH_MODE_NEURAL_PLUS,
        },
        // Temporal smoothing would delay the detection of a new obstacle.
        depth_stabilization: 0,
        depth_minimum_distance: 100.0,
        depth_maximum_distance: -1.0,
        coordinate_unit: SL_UNIT::SL_UNIT_MILLIMETER,
        coordinate_system: SL_COORDINATE_SYSTEM::SL_COORDINATE_SYSTEM_IMAGE,
        sdk_gpu_id: -1,
        sdk_verbose: 1,
        sensors_required: false,
        enable_image_enhancement: true,
        open_timeout_sec: 5.0,
        // Asynchronous recovery has been reported to crash. The process is restarted instead.
        async_grab_camera_recovery: false,
        grab_compute_capping_fps: 0.0,
        enable_image_validity_check: true,
        maximum_working_resolution: SL_Resolution { width: 0, height: 0 },
    }
}

/// The parameters of `sl_grab`. The confidence filters are off, since the caller applies its own.
pub fn build_runtime_parameters(enable_depth: bool) -> SL_RuntimeParameters {
    SL_RuntimeParameters {
        reference_frame: SL_REFERENCE_FRAME::SL_REFERENCE_FRAME_CAMERA,
        enable_depth,
        // Interpolated depth would mark unobserved space as free.
        enable_fill_mode: false,
        confidence_threshold: 100,
        texture_confidence_threshold: 100,
        remove_saturated_areas: true,
    }
}
