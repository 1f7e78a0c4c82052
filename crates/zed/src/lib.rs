//! A safe wrapper of the ZED SDK's C API: the left image, the depth map and the confidence map.
//!
//! Any SDK call may hang or crash, so use this crate in a dedicated process.
#![allow(unsafe_code)]

mod error;
mod layout;
mod matrix;
mod parameters;

use std::ffi::{CStr, CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use zed_sdk_sys::SL_MEM::SL_MEM_CPU;
use zed_sdk_sys::*;

pub use self::error::Error;
use self::error::check_status_code;
use self::matrix::Matrix;
use self::parameters::{build_init_parameters, build_runtime_parameters};

/// The SDK version whose headers the bindings are checked against.
pub const SDK_VERSION: &str = "5.2";
const _: () = assert!(
    HAS_NATIVE_ZED_WRAPPER || option_env!("PICKD_ZED_STUB").is_some(),
    "the ZED SDK is installed, but its C wrapper did not build: install cmake and libusb-1.0-0-dev; `cargo build -vv` shows the cause"
);
/// The SDK's ID of the only camera that a process opens.
const CAMERA_ID: c_int = 0;
/// A shorter baseline indicates missing calibration data, or a unit other than millimetres.
const MIN_BASELINE_MM: f32 = 1.0;

/// The SDK's depth modes.
#[derive(Clone, Copy, Debug)]
pub enum DepthMode {
    /// The fastest mode.
    NeuralLight,
    /// The intermediate mode.
    Neural,
    /// The most accurate mode.
    NeuralPlus,
}

/// The intrinsics of the rectified left camera. The centre of the first pixel is (0, 0).
#[derive(Clone, Copy, Debug)]
pub struct Intrinsics {
    /// The image's width and height, in pixels.
    pub size: [usize; 2],
    /// The focal lengths fx and fy.
    pub focal_px: [f32; 2],
    /// The principal point cx and cy.
    pub centre_px: [f32; 2],
    /// The distance to the right camera.
    pub baseline_mm: f32,
}

/// An open camera or SVO file. A process can call [`Camera::open`] only once.
pub struct Camera {
    intrinsics: Intrinsics,
    image: Matrix,
    depth: Matrix,
    confidence: Matrix,
    /// The SDK's warning for the last frame.
    pub warning: Option<Error>,
}

impl Camera {
    /// Opens the SVO file at `recording`, or else the first camera.
    ///
    /// The first call on a machine needs a network connection and takes many minutes, since the SDK
    /// downloads and optimises its depth model.
    pub fn open(depth_mode: DepthMode, recording: Option<&Path>) -> Result<Self, Error> {
        static IS_OPEN: AtomicBool = AtomicBool::new(false);
        assert!(!IS_OPEN.swap(true, Ordering::Relaxed), "a process can open the ZED only once");
        check_sdk_version()?;
        let svo_path = CString::new(recording.map_or(&[][..], |path| path.as_os_str().as_bytes()))
            .unwrap_or_default();
        let mut parameters = build_init_parameters(depth_mode, recording.is_some());
        let empty = c"".as_ptr();
        // SAFETY: `parameters` has this SDK version's layout, and it and the strings outlive the call.
        let warning = check_status_code(unsafe {
            sl_create_camera(CAMERA_ID);
            sl_open_camera(
                CAMERA_ID,
                &raw mut parameters,
                0,
                svo_path.as_ptr(),
                empty,
                0,
                -1,
                empty,
                empty,
                empty,
            )
        })?;
        if let Some(warning) = warning {
            // The C wrapper closes the camera even after a warning.
            return Err(warning);
        }
        Ok(Self {
            intrinsics: read_intrinsics().ok_or(Error::InvalidResponse("no intrinsics"))?,
            image: Matrix::new(),
            depth: Matrix::new(),
            confidence: Matrix::new(),
            warning: None,
        })
    }

    /// The intrinsics of every frame.
    pub fn intrinsics(&self) -> Intrinsics {
        self.intrinsics
    }

    /// The current time of the SDK's clock, which is the wall clock.
    pub fn now(&self) -> Duration {
        // SAFETY: the camera is open.
        Duration::from_nanos(unsafe { sl_get_current_timestamp(CAMERA_ID) })
    }

    /// Grabs a frame and computes its depth. Returns the capture time, on the clock of [`Self::now`].
    pub fn grab_frame(&mut self) -> Result<Duration, Error> {
        self.grab_with(build_runtime_parameters(true))
    }

    /// Discards the buffered frame, without computing its depth.
    pub fn skip_frame(&mut self) -> Result<(), Error> {
        self.grab_with(build_runtime_parameters(false)).map(drop)
    }

    fn grab_with(&mut self, mut parameters: SL_RuntimeParameters) -> Result<Duration, Error> {
        // SAFETY: the camera is open, and `parameters` has this SDK version's layout.
        let status_code = unsafe { sl_grab(CAMERA_ID, &raw mut parameters) };
        // SAFETY: the camera is open.
        let timestamp_ns = unsafe { sl_get_image_timestamp(CAMERA_ID) };
        self.warning = check_status_code(status_code)?;
        Ok(Duration::from_nanos(timestamp_ns))
    }

    /// The RGB pixels of the last frame, in row-major order.
    pub fn retrieve_colors(&mut self) -> Result<impl Iterator<Item = [u8; 3]>, Error> {
        let matrix = self.image.as_mut_ptr();
        // SAFETY: the camera is open, and the matrix is not borrowed.
        check_status_code(unsafe {
            sl_retrieve_image(
                CAMERA_ID,
                matrix,
                SL_VIEW::SL_VIEW_LEFT,
                SL_MEM_CPU,
                0,
                0,
                null_mut(),
            )
        })?;
        let pixels = self.image.iter_rows(self.intrinsics.size)?.flatten();
        Ok(pixels.map(|&[blue, green, red, _]| [red, green, blue]))
    }

    /// For each pixel of the last frame, the depth in millimetres and the confidence value, from
    /// 1 (best) to 100 (worst). The depth is NaN if occluded, −∞ if too near, and +∞ if too far.
    pub fn retrieve_depths(&mut self) -> Result<impl Iterator<Item = [f32; 2]>, Error> {
        for (matrix, measure) in [
            (self.depth.as_mut_ptr(), SL_MEASURE::SL_MEASURE_DEPTH),
            (self.confidence.as_mut_ptr(), SL_MEASURE::SL_MEASURE_CONFIDENCE),
        ] {
            // SAFETY: the camera is open, and the matrix is not borrowed.
            check_status_code(unsafe {
                sl_retrieve_measure(CAMERA_ID, matrix, measure, SL_MEM_CPU, 0, 0, null_mut())
            })?;
        }
        let size = self.intrinsics.size;
        let rows = self.depth.iter_rows(size)?.zip(self.confidence.iter_rows(size)?);
        Ok(rows
            .flat_map(|(depths, confidences)| depths.iter().zip(confidences))
            .map(|(depth, confidence)| [*depth, *confidence].map(f32::from_ne_bytes)))
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        // SAFETY: the camera is open, and is not used again.
        unsafe { sl_close_camera(CAMERA_ID) }
    }
}

/// Fails unless the installed SDK's major and minor version equal [`SDK_VERSION`].
fn check_sdk_version() -> Result<(), Error> {
    // SAFETY: the SDK returns null or a newly allocated C string, which the caller frees.
    let version = unsafe {
        let pointer = sl_get_sdk_version();
        let version =
            (!pointer.is_null()).then(|| CStr::from_ptr(pointer).to_string_lossy().into_owned());
        sl_free(pointer.cast());
        version.unwrap_or_default()
    };
    if version.split('.').take(2).eq(SDK_VERSION.split('.')) {
        Ok(())
    } else {
        Err(Error::VersionMismatch(version))
    }
}

/// The rectified intrinsics of the open camera. `None` if they are missing or implausible.
fn read_intrinsics() -> Option<Intrinsics> {
    // SAFETY: the SDK returns null or a newly allocated structure, for which it has no destructor.
    let calibration = unsafe { sl_get_calibration_parameters(CAMERA_ID, false).as_ref() }?;
    let left = &calibration.left_cam;
    let intrinsics = Intrinsics {
        size: [left.image_size.width, left.image_size.height].map(|side| side.max(0) as usize),
        focal_px: [left.fx, left.fy],
        centre_px: [left.cx, left.cy],
        baseline_mm: calibration.translation.x.abs(),
    };
    (left.fx > 0.0 && intrinsics.baseline_mm > MIN_BASELINE_MM).then_some(intrinsics)
}
