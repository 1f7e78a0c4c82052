//! The interface that every camera driver implements.

use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use geometry::{DepthFrame, Frame};
use tokio::time::timeout;

pub(crate) const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout of [`capture_next_frame`], which no moving arm depends on.
const OFFLINE_CAPTURE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a camera did not open or deliver a frame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CameraError {
    /// A recorded source has no more frames.
    #[error("the recording has ended")]
    EndOfStream,
    /// Any other failure. The message gives the cause and the remedy.
    #[error("{0}")]
    Failed(String),
}

impl CameraError {
    pub(crate) fn from_open_timeout() -> Self {
        let timeout_s = OPEN_TIMEOUT.as_secs();
        Self::Failed(format!("opening timed out after {timeout_s} s; check its cable"))
    }

    pub(super) fn from_capture_timeout(duration: Duration) -> Self {
        Self::Failed(format!("no frame within {} ms; check its cable", duration.as_millis()))
    }
}

/// A source of RGB-D frames. Every future must be cancel-safe.
pub trait Camera: Send + 'static {
    /// Opens the camera, or reopens it if it is open.
    fn open(&mut self) -> BoxFuture<'_, Result<(), CameraError>>;

    /// Whether the last [`Self::open`] failed only because initialisation is still in progress.
    fn is_starting(&self) -> bool {
        false
    }

    /// Returns the first frame that is exposed after the call.
    fn capture_frame(&mut self) -> BoxFuture<'_, Result<Frame, CameraError>>;

    /// Returns the first frame that is exposed after the call, as low-resolution depth only.
    fn capture_depth_frame(&mut self) -> BoxFuture<'_, Result<DepthFrame, CameraError>> {
        self.capture_frame().map(|frame| Ok(frame?.to_depth_frame())).boxed()
    }
}

/// Converts a frame that was transferred without colour. Unlike [`Frame::to_depth_frame`], this does
/// not downsample.
pub(super) fn into_depth_frame(frame: Frame) -> DepthFrame {
    let Frame { exposed_at, intrinsics, depth_mm, .. } = frame;
    DepthFrame { exposed_at, intrinsics, depth_mm }
}

/// Captures one frame from an open camera. Returns `None` at the end of a recorded source.
pub async fn capture_next_frame(camera: &mut dyn Camera) -> anyhow::Result<Option<Frame>> {
    let result = timeout(OFFLINE_CAPTURE_TIMEOUT, camera.capture_frame())
        .await
        .ok()
        .context(CameraError::from_capture_timeout(OFFLINE_CAPTURE_TIMEOUT))?;
    match result {
        Ok(frame) => Ok(Some(frame)),
        Err(CameraError::EndOfStream) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct FailingCamera(CameraError);

    impl Camera for FailingCamera {
        fn open(&mut self) -> BoxFuture<'_, Result<(), CameraError>> {
            std::future::ready(Ok(())).boxed()
        }

        fn capture_frame(&mut self) -> BoxFuture<'_, Result<Frame, CameraError>> {
            std::future::ready(Err(self.0.clone())).boxed()
        }
    }

    #[tokio::test]
    async fn end_of_stream_is_not_an_error() {
        let result = capture_next_frame(&mut FailingCamera(CameraError::EndOfStream)).await;
        assert!(result.unwrap().is_none());
    }

    #[tokio::test]
    async fn failure_with_the_end_of_stream_message_is_an_error() {
        let error = CameraError::Failed(CameraError::EndOfStream.to_string());
        assert!(capture_next_frame(&mut FailingCamera(error)).await.is_err());
    }
}
