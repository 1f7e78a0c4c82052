//! Fails the build if `zed-sdk-sys` differs from the SDK's headers in a layout or a constant that this crate uses.

use std::mem::offset_of;

#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
mod headers {
    include!(concat!(env!("OUT_DIR"), "/headers.rs"));
}

const fn get_field_size<T, Field>(_: fn(&T) -> &Field) -> usize {
    size_of::<Field>()
}

macro_rules! assert_same_layout {
    ($name:ident: $($field:ident),*) => {
        const _: () = {
            type Binding = zed_sdk_sys::$name;
            type Header = headers::$name;
            assert!(size_of::<Binding>() == size_of::<Header>());
            assert!(align_of::<Binding>() == align_of::<Header>());
            $(
                assert!(offset_of!(Binding, $field) == offset_of!(Header, $field));
                assert!(get_field_size(|value: &Binding| &value.$field) == get_field_size(|value: &Header| &value.$field));
            )*
        };
    };
}

macro_rules! assert_same_values {
    ($name:ident: $($value:ident),*) => {
        const _: () = {
            assert!(size_of::<zed_sdk_sys::$name>() == size_of::<headers::$name>());
            $(assert!(zed_sdk_sys::$name::$value as i64 == headers::$value as i64);)*
        };
    };
}

assert_same_layout!(SL_InitParameters: input_type, resolution, camera_fps, camera_device_id, camera_image_flip,
    camera_disable_self_calib, enable_right_side_measure, svo_real_time_mode, depth_mode, depth_stabilization,
    depth_minimum_distance, depth_maximum_distance, coordinate_unit, coordinate_system, sdk_gpu_id, sdk_verbose,
    sensors_required, enable_image_enhancement, open_timeout_sec, async_grab_camera_recovery,
    grab_compute_capping_fps, enable_image_validity_check, maximum_working_resolution);
assert_same_layout!(SL_RuntimeParameters: reference_frame, enable_depth, enable_fill_mode, confidence_threshold,
    texture_confidence_threshold, remove_saturated_areas);
assert_same_layout!(SL_CalibrationParameters: left_cam, translation);
assert_same_layout!(SL_CameraParameters: fx, fy, cx, cy, image_size);
assert_same_layout!(SL_Resolution: width, height);
assert_same_layout!(SL_Vector3: x);

assert_same_values!(SL_INPUT_TYPE: SL_INPUT_TYPE_USB, SL_INPUT_TYPE_SVO);
assert_same_values!(SL_RESOLUTION: SL_RESOLUTION_HD720);
assert_same_values!(SL_FLIP_MODE: SL_FLIP_MODE_OFF);
assert_same_values!(SL_DEPTH_MODE: SL_DEPTH_MODE_NEURAL_LIGHT, SL_DEPTH_MODE_NEURAL, SL_DEPTH_MODE_NEURAL_PLUS);
assert_same_values!(SL_UNIT: SL_UNIT_MILLIMETER);
assert_same_values!(SL_COORDINATE_SYSTEM: SL_COORDINATE_SYSTEM_IMAGE);
assert_same_values!(SL_REFERENCE_FRAME: SL_REFERENCE_FRAME_CAMERA);
assert_same_values!(SL_MEASURE: SL_MEASURE_DEPTH, SL_MEASURE_CONFIDENCE);
assert_same_values!(SL_VIEW: SL_VIEW_LEFT);
assert_same_values!(SL_MEM: SL_MEM_CPU);
assert_same_values!(SL_ERROR_CODE: SL_ERROR_CODE_CORRUPTED_FRAME, SL_ERROR_CODE_CAMERA_REBOOTING,
    SL_ERROR_CODE_POTENTIAL_CALIBRATION_ISSUE, SL_ERROR_CODE_CONFIGURATION_FALLBACK, SL_ERROR_CODE_SUCCESS,
    SL_ERROR_CODE_NO_GPU_COMPATIBLE, SL_ERROR_CODE_NOT_ENOUGH_GPU_MEMORY, SL_ERROR_CODE_CAMERA_NOT_DETECTED,
    SL_ERROR_CODE_LOW_USB_BANDWIDTH, SL_ERROR_CODE_CALIBRATION_FILE_NOT_AVAILABLE, SL_ERROR_CODE_INVALID_SVO_FILE,
    SL_ERROR_CODE_END_OF_SVOFILE_REACHED, SL_ERROR_CODE_CORRUPTED_SDK_INSTALLATION,
    SL_ERROR_CODE_CAMERA_FAILED_TO_SETUP, SL_ERROR_CODE_CAMERA_DETECTION_ISSUE,
    SL_ERROR_CODE_CANNOT_START_CAMERA_STREAM, SL_ERROR_CODE_NO_GPU_DETECTED);
