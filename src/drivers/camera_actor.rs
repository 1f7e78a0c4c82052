//! The camera actor: captures frames on command, rejects frozen and stale ones, and runs the detector.

use std::convert::Infallible;
use std::hash::Hasher;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calibration::Calibration;
use control::event::{CameraCommand, Event};
use detector::Detection;
use geometry::{DepthFrame, Frame};
use perception::{BalancedFrame, FrameProcessor};
use rustc_hash::FxHasher;
use safety::robot_state::Device;
use tokio::time::{Instant, sleep, timeout};

use super::camera::OPEN_TIMEOUT;
use super::supervisor::{Actor, Mailbox};
use super::{BlockingExecutor, Camera, CameraError};

const CAPTURE_TIMEOUT: Duration = Duration::from_secs(1);
const DETECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// A frame that is older than this on arrival no longer shows the arm's surroundings.
const MAX_FRAME_AGE: Duration = Duration::from_millis(350);
/// While the dashboard has viewers, a preview frame is captured after this time without a command.
const PREVIEW_PERIOD: Duration = Duration::from_millis(350);
/// The frozen-frame check hashes every n-th depth pixel.
const HASH_STRIDE_PX: usize = 7;

/// Receives each frame with its detections. A frame is skipped if the previous call has not returned.
pub type FrameCallback = Arc<Mutex<dyn FnMut(&Arc<Frame>, &[Detection]) + Send>>;

/// Returns whether preview frames are requested. It must not block.
pub type HasViewers = Arc<dyn Fn() -> bool + Send + Sync>;

/// Rejects the frozen and stale frames of one stream.
struct FrameValidator {
    epoch: Instant,
    /// Survives a restart of the actor, because a frozen camera may stay frozen.
    previous_hash: Option<u64>,
}

impl FrameValidator {
    fn new(epoch: Instant) -> Self {
        Self { epoch, previous_hash: None }
    }

    /// Sensor noise makes every live depth image unique, so a repeated hash means a frozen camera.
    fn validate(&mut self, exposed_at: Duration, depth_mm: &[f32]) -> Result<(), CameraError> {
        let mut hasher = FxHasher::default();
        for pixel_depth_mm in depth_mm.iter().step_by(HASH_STRIDE_PX) {
            hasher.write_u32(pixel_depth_mm.to_bits());
        }
        let hash = hasher.finish();
        if self.previous_hash.replace(hash) == Some(hash) {
            return Err(CameraError::Failed(
                "the depth image does not change; check its cable, and that the lens is not covered"
                    .into(),
            ));
        }
        // The message omits the measured age, so that repeated failures give the same status.
        if self.epoch.elapsed().saturating_sub(exposed_at) > MAX_FRAME_AGE {
            return Err(CameraError::Failed(format!(
                "frames are over {} ms old on arrival; check its cable and the CPU load",
                MAX_FRAME_AGE.as_millis()
            )));
        }
        Ok(())
    }
}

/// The optional consumers of frames, other than the controller.
pub struct PreviewHooks {
    pub frame_callback: Option<FrameCallback>,
    pub has_viewers: Option<HasViewers>,
}

pub struct CameraActor {
    camera: Box<dyn Camera>,
    /// Is cloned when `cached_processor` is empty.
    frame_processor: FrameProcessor,
    /// A clone with allocated buffers. A detection job takes it, and keeps it if the job is cancelled.
    cached_processor: Option<FrameProcessor>,
    calibration: Calibration,
    executor: BlockingExecutor,
    hooks: PreviewHooks,
    frame_validator: FrameValidator,
    depth_frame_validator: FrameValidator,
}

impl Actor for CameraActor {
    type Command = CameraCommand;
    const DEVICE: Device = Device::Camera;

    async fn run(&mut self, mailbox: &mut Mailbox<CameraCommand>) -> String {
        let Err(error) = self.serve_commands(mailbox).await;
        error.to_string()
    }
}

impl CameraActor {
    /// The timestamps of `camera` must be relative to `epoch`.
    pub fn new(
        camera: Box<dyn Camera>,
        frame_processor: FrameProcessor,
        calibration: Calibration,
        executor: BlockingExecutor,
        hooks: PreviewHooks,
        epoch: Instant,
    ) -> Self {
        Self {
            camera,
            frame_processor,
            cached_processor: None,
            calibration,
            executor,
            hooks,
            frame_validator: FrameValidator::new(epoch),
            depth_frame_validator: FrameValidator::new(epoch),
        }
    }

    async fn serve_commands(
        &mut self,
        mailbox: &mut Mailbox<CameraCommand>,
    ) -> Result<Infallible, CameraError> {
        timeout(OPEN_TIMEOUT, self.camera.open())
            .await
            .map_err(|_| CameraError::from_open_timeout())??;
        mailbox.send_event(Event::CameraOpened);
        loop {
            let command = tokio::select! {
                biased;
                command = mailbox.recv() => command,
                Err(error) = self.capture_previews() => return Err(error),
            };
            let event = match command {
                CameraCommand::CaptureAndDetect => {
                    let observation =
                        self.capture_and_detect(FrameProcessor::process_frame).await?;
                    Event::FrameProcessed(Box::new(observation))
                }
                CameraCommand::CaptureDepth => Event::DepthFrame(self.capture_depth_frame().await?),
                CameraCommand::CaptureRaw => Event::RawFrame(self.capture_raw_frame().await?),
            };
            mailbox.send_event(event);
        }
    }

    /// Captures frames for the frame callback only. The controller does not receive them.
    async fn capture_previews(&mut self) -> Result<Infallible, CameraError> {
        let Some(has_viewers) = self.hooks.has_viewers.clone() else {
            return std::future::pending().await;
        };
        loop {
            sleep(PREVIEW_PERIOD).await;
            if has_viewers() {
                self.capture_and_detect(|_, _, _| ()).await?;
            }
        }
    }

    async fn capture_depth_frame(&mut self) -> Result<DepthFrame, CameraError> {
        let mut frame = timeout(CAPTURE_TIMEOUT, self.camera.capture_depth_frame())
            .await
            .map_err(|_| CameraError::from_capture_timeout(CAPTURE_TIMEOUT))??;
        self.depth_frame_validator.validate(frame.exposed_at, &frame.depth_mm)?;
        let DepthFrame { intrinsics, depth_mm, exposed_at } = &mut frame;
        self.calibration.correct_frame(intrinsics, depth_mm, exposed_at);
        Ok(frame)
    }

    /// Captures a frame without applying the calibration.
    async fn capture_raw_frame(&mut self) -> Result<Frame, CameraError> {
        let frame = timeout(CAPTURE_TIMEOUT, self.camera.capture_frame())
            .await
            .map_err(|_| CameraError::from_capture_timeout(CAPTURE_TIMEOUT))??;
        self.frame_validator.validate(frame.exposed_at, &frame.depth_mm)?;
        Ok(frame)
    }

    /// Captures a frame, then runs the detector, the frame callback and `postprocess` on the executor.
    async fn capture_and_detect<T: Send + 'static>(
        &mut self,
        postprocess: fn(&FrameProcessor, BalancedFrame, &[Detection]) -> T,
    ) -> Result<T, CameraError> {
        let mut frame = self.capture_raw_frame().await?;
        let Frame { intrinsics, depth_mm, exposed_at, .. } = &mut frame;
        self.calibration.correct_frame(intrinsics, depth_mm, exposed_at);
        let frame = Arc::new(frame);
        let mut processor =
            self.cached_processor.take().unwrap_or_else(|| self.frame_processor.clone());
        let frame_callback = self.hooks.frame_callback.clone();
        let job = self.executor.run(move || {
            let balanced_frame = processor.balance_frame(&frame);
            let detections = processor.detect(balanced_frame)?;
            if let Some(callback) = &frame_callback
                && let Ok(mut callback) = callback.try_lock()
            {
                callback(&frame, &detections);
            }
            detector::Result::Ok((postprocess(&processor, balanced_frame, &detections), processor))
        });
        let result = timeout(DETECTION_TIMEOUT, job).await.map_err(|_| {
            CameraError::Failed(format!(
                "the detector hangs (no result within {} s); restart pickd",
                DETECTION_TIMEOUT.as_secs()
            ))
        })?;
        let (output, processor) =
            result.map_err(|error| CameraError::Failed(format!("the detector failed: {error}")))?;
        self.cached_processor = Some(processor);
        Ok(output)
    }
}
