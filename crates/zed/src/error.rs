//! The SDK's status codes, each with its cause and its remedy.

use zed_sdk_sys::SL_ERROR_CODE::{self, *};

/// An error or a warning from the ZED SDK.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The installed SDK has this version. Struct layouts differ between versions, so it is unusable.
    #[error("the ZED SDK is version {0}, and this pickd needs {needed}; install that version", needed = crate::SDK_VERSION)]
    VersionMismatch(String),
    /// The SDK returned this status code.
    #[error("ZED status code {0}: {description}", description = describe_status_code(*.0))]
    Sdk(i32),
    /// The SDK returned inconsistent data.
    #[error("the ZED SDK returned {0}; reinstall the SDK")]
    InvalidResponse(&'static str),
    /// A recording has no more frames.
    #[error("the recording has ended")]
    EndOfRecording,
}

const UNKNOWN_STATUS_DESCRIPTION: &str =
    "see SL_ERROR_CODE in the SDK's manual, and run ZED_Diagnostic";
/// The cause and the remedy for each group of status codes.
const STATUS_DESCRIPTIONS: [(&[SL_ERROR_CODE], &str); 11] = [
    (
        &[SL_ERROR_CODE_CORRUPTED_FRAME],
        "the camera's images are corrupt; check its cable, and that nothing covers its lenses",
    ),
    (&[SL_ERROR_CODE_CAMERA_REBOOTING], "the camera is restarting; check its cable"),
    (
        &[SL_ERROR_CODE_POTENTIAL_CALIBRATION_ISSUE],
        "the SDK reports a potential calibration issue; clean the lenses, and run ZED_Diagnostic",
    ),
    (
        &[SL_ERROR_CODE_CONFIGURATION_FALLBACK],
        "the camera fell back from the requested mode; use a USB 3 port",
    ),
    (
        &[SL_ERROR_CODE_NO_GPU_COMPATIBLE, SL_ERROR_CODE_NO_GPU_DETECTED],
        "no compatible GPU was found; check that this user is in the groups video and render",
    ),
    (
        &[SL_ERROR_CODE_NOT_ENOUGH_GPU_MEMORY],
        "the GPU's memory is full; stop other programs that use the GPU",
    ),
    (
        &[
            SL_ERROR_CODE_CAMERA_NOT_DETECTED,
            SL_ERROR_CODE_CAMERA_DETECTION_ISSUE,
            SL_ERROR_CODE_CAMERA_FAILED_TO_SETUP,
            SL_ERROR_CODE_CANNOT_START_CAMERA_STREAM,
        ],
        "the camera was not detected, or is in use; check its cable, that this user is in the group video, and that no other program has it open",
    ),
    (
        &[SL_ERROR_CODE_LOW_USB_BANDWIDTH],
        "the USB bandwidth is too low; use a dedicated USB 3 port, or flip the USB-C connector",
    ),
    (
        &[SL_ERROR_CODE_CALIBRATION_FILE_NOT_AVAILABLE],
        "the factory calibration file is missing; start the camera once with internet access",
    ),
    (&[SL_ERROR_CODE_INVALID_SVO_FILE], "the file is not a readable SVO file"),
    (
        &[SL_ERROR_CODE_CORRUPTED_SDK_INSTALLATION],
        "the depth model is missing; start the camera once with internet access",
    ),
];

fn describe_status_code(code: i32) -> &'static str {
    STATUS_DESCRIPTIONS
        .iter()
        .find(|(codes, _)| codes.iter().any(|known_code| *known_code as i32 == code))
        .map_or(UNKNOWN_STATUS_DESCRIPTION, |(_, description)| description)
}

/// Classifies a status `code` as success (`Ok(None)`), a warning (`Ok(Some(_))`) or an error.
///
/// Negative codes are warnings, except for the two after which there is no usable frame.
pub fn check_status_code(code: i32) -> Result<Option<Error>, Error> {
    let is_code = |known_code: SL_ERROR_CODE| known_code as i32 == code;
    if is_code(SL_ERROR_CODE_END_OF_SVOFILE_REACHED) {
        Err(Error::EndOfRecording)
    } else if code > 0
        || is_code(SL_ERROR_CODE_CORRUPTED_FRAME)
        || is_code(SL_ERROR_CODE_CAMERA_REBOOTING)
    {
        Err(Error::Sdk(code))
    } else {
        Ok((!is_code(SL_ERROR_CODE_SUCCESS)).then_some(Error::Sdk(code)))
    }
}
