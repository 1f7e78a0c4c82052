//! The ZED driver. The SDK runs in a child process, which is killed and respawned on each reopening.

mod child_process;
pub mod protocol;

use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use geometry::{DepthFrame, Frame};
use tokio::time::{Instant, timeout};

use self::child_process::{PROGRAM, ZedProcess};
use self::protocol::{CaptureRequest, CaptureResponse, ZedConfig, read_monotonic_clock};
use super::camera::{OPEN_TIMEOUT, into_depth_frame};
use super::{BlockingExecutor, Camera, CameraError};

/// A child that is still opening the camera is not killed within this time. On its first start on a
/// machine, the SDK downloads and optimises its depth model.
const FIRST_STARTUP_TIMEOUT: Duration = Duration::from_secs(45 * 60);
/// Replaces [`FIRST_STARTUP_TIMEOUT`] once the camera has opened.
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);
/// `open` returns this long before the caller's [`OPEN_TIMEOUT`], so that its own message is shown.
const OPEN_TIMEOUT_MARGIN: Duration = Duration::from_secs(2);
const STILL_STARTING_MESSAGE: &str = "the ZED is still starting; the first start on a machine \
    downloads and optimises its depth model, which needs a network and can take half an hour";

/// A live ZED camera, or an SVO file.
pub struct ZedCamera {
    config: ZedConfig,
    svo_path: Option<PathBuf>,
    epoch: Instant,
    process: Option<ZedProcess>,
    has_opened: bool,
}

impl ZedCamera {
    /// Plays `svo_path` if it is given. Frame timestamps are relative to `epoch`.
    pub fn new(config: ZedConfig, svo_path: Option<PathBuf>, epoch: Instant) -> Self {
        Self { config, svo_path, epoch, process: None, has_opened: false }
    }

    /// Replaces the child process unless it is still starting, and waits for it to open the camera.
    async fn restart_process(&mut self) -> Result<(), CameraError> {
        if !self.is_starting()
            && let Some(old_process) = self.process.take()
        {
            old_process.kill().await;
        }
        let process = match &mut self.process {
            Some(process) => process,
            empty_slot @ None => {
                let process = empty_slot.insert(ZedProcess::spawn().await?);
                let request =
                    CaptureRequest::Open { zed: self.config, recording: self.svo_path.clone() };
                process.send_request(&request).await?;
                process
            }
        };
        let response = timeout(OPEN_TIMEOUT - OPEN_TIMEOUT_MARGIN, process.receive_response())
            .await
            .map_err(|_| CameraError::Failed(STILL_STARTING_MESSAGE.into()))?;
        process.opening_since = None;
        response?;
        self.has_opened = true;
        Ok(())
    }

    /// The frame's `rgb` is empty unless `request` is [`CaptureRequest::Frame`].
    async fn request_frame(&mut self, request: CaptureRequest) -> Result<Frame, CameraError> {
        let Some(process) = &mut self.process else {
            return Err(CameraError::Failed("the camera is not open".into()));
        };
        process.send_request(&request).await?;
        let response = process.receive_response().await?;
        let CaptureResponse::Captured { captured_at, intrinsics } = response else {
            return Err(CameraError::Failed(format!(
                "{PROGRAM} sent no frame in response to a capture request; restart pickd"
            )));
        };
        let now = self.epoch.elapsed();
        let exposed_at = now.saturating_sub(read_monotonic_clock().saturating_sub(captured_at));
        let pixel_count = intrinsics.width * intrinsics.height;
        let has_color = matches!(request, CaptureRequest::Frame);
        let to_camera_error = |error: io::Error| {
            CameraError::Failed(format!("the shared memory of {PROGRAM} cannot be read: {error}"))
        };
        let shared_memory = process.shared_memory.try_clone().map_err(to_camera_error)?;
        // The copy takes a few milliseconds, which is too long for the control loop that polls this.
        let copy_frame = move || {
            let mut depth_mm = vec![0.0_f32; pixel_count];
            let mut rgb = vec![0; if has_color { 3 * pixel_count } else { 0 }];
            let rgb_offset = size_of_val(depth_mm.as_slice()) as u64;
            shared_memory.read_exact_at(bytemuck::cast_slice_mut(&mut depth_mm), 0)?;
            shared_memory.read_exact_at(&mut rgb, rgb_offset)?;
            Ok(Frame { exposed_at, intrinsics, rgb, depth_mm })
        };
        BlockingExecutor::default().run(copy_frame).await.map_err(to_camera_error)
    }
}

impl Camera for ZedCamera {
    fn open(&mut self) -> BoxFuture<'_, Result<(), CameraError>> {
        self.restart_process().boxed()
    }

    fn is_starting(&self) -> bool {
        let startup_timeout = if self.has_opened { RESTART_TIMEOUT } else { FIRST_STARTUP_TIMEOUT };
        let opening_since = self.process.as_ref().and_then(|process| process.opening_since);
        opening_since.is_some_and(|started_at| started_at.elapsed() < startup_timeout)
    }

    fn capture_frame(&mut self) -> BoxFuture<'_, Result<Frame, CameraError>> {
        self.request_frame(CaptureRequest::Frame).boxed()
    }

    fn capture_depth_frame(&mut self) -> BoxFuture<'_, Result<DepthFrame, CameraError>> {
        async { self.request_frame(CaptureRequest::DepthFrame).await.map(into_depth_frame) }.boxed()
    }
}
