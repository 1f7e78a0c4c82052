//! The capture process, which isolates the ZED SDK. `pickd` and `pickctl` start it, and kill it if
//! it hangs.
//!
//! Standard input is a socket for requests and responses, one line of JSON each. Standard output is
//! a shared-memory file for the pixel data.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, ensure};
use geometry::{Frame, Intrinsics};
use pickd::drivers::zed::protocol::{CaptureRequest, CaptureResponse, read_monotonic_clock};
use rustix::process::{Signal, getpid, kill_process};
use settings::{DepthMode, ZedConfig};
use zed::Camera;

/// The SDK can return frames that were exposed before the request. At most this many are discarded.
const MAX_STALE_FRAME_COUNT: usize = 3;
/// The SDK puts pixel centres at integer coordinates, and `Intrinsics` at half-integers.
const PIXEL_CENTER_OFFSET_PX: f64 = 0.5;

struct CaptureSession {
    camera: Camera,
    /// The SDK's confidence value rises with the uncertainty. A depth above this is discarded.
    confidence_threshold: f32,
    /// False if the source is an SVO recording.
    is_live: bool,
    /// The last frame. Its buffers are reused.
    frame: Frame,
}

impl CaptureSession {
    fn open(config: ZedConfig, recording: Option<&Path>) -> anyhow::Result<Self> {
        let depth_mode = match config.depth_mode {
            DepthMode::NeuralLight => zed::DepthMode::NeuralLight,
            DepthMode::Neural => zed::DepthMode::Neural,
            DepthMode::NeuralPlus => zed::DepthMode::NeuralPlus,
        };
        let camera = Camera::open(depth_mode, recording)?;
        let zed::Intrinsics { size: [width, height], focal_px, centre_px, baseline_mm } =
            camera.intrinsics();
        let intrinsics = Intrinsics {
            width,
            height,
            focal_px: focal_px.map(f64::from),
            centre_px: centre_px.map(|coordinate| f64::from(coordinate) + PIXEL_CENTER_OFFSET_PX),
            baseline_mm: baseline_mm.into(),
        };
        let frame =
            Frame { exposed_at: Duration::ZERO, intrinsics, rgb: Vec::new(), depth_mm: Vec::new() };
        Ok(Self {
            camera,
            confidence_threshold: config.confidence_threshold.into(),
            is_live: recording.is_none(),
            frame,
        })
    }

    /// Grabs a frame that was exposed after this call. Returns its exposure time on the monotonic clock.
    fn grab_frame(&mut self) -> anyhow::Result<Duration> {
        let requested_at = self.camera.now();
        let previous_warning = self.camera.warning.clone();
        if self.is_live {
            self.camera.skip_frame()?;
        }
        let mut captured_at = self.camera.grab_frame()?;
        for _ in 0..MAX_STALE_FRAME_COUNT {
            if self.is_live && captured_at < requested_at {
                captured_at = self.camera.grab_frame()?;
            }
        }
        if self.camera.warning != previous_warning
            && let Some(warning) = &self.camera.warning
        {
            eprintln!("{warning}");
        }
        if !self.is_live {
            return Ok(read_monotonic_clock());
        }
        // The SDK's timestamps are wall-clock time, so only the frame's age is carried over.
        let age = self.camera.now().checked_sub(captured_at);
        let age = age.context("the wall clock stepped backward during a capture")?;
        Ok(read_monotonic_clock().saturating_sub(age))
    }

    /// Replaces `frame.depth_mm`, with NaN for each depth that exceeds the confidence threshold.
    fn retrieve_depth_image(&mut self) -> anyhow::Result<()> {
        self.frame.depth_mm.clear();
        self.camera.retrieve_depths()?.for_each(|[depth_mm, confidence]| {
            // "Too near" is kept at any confidence, since it marks an obstacle.
            let is_unreliable =
                confidence > self.confidence_threshold && depth_mm != f32::NEG_INFINITY;
            self.frame.depth_mm.push(if is_unreliable { f32::NAN } else { depth_mm });
        });
        Ok(())
    }

    /// Writes a downsampled depth image to `shared_memory`.
    fn capture_depth_frame(&mut self, shared_memory: &File) -> anyhow::Result<CaptureResponse> {
        let captured_at = self.grab_frame()?;
        self.retrieve_depth_image()?;
        let depth_frame = self.frame.to_depth_frame();
        shared_memory.write_all_at(bytemuck::cast_slice(&depth_frame.depth_mm), 0)?;
        Ok(CaptureResponse::Captured { captured_at, intrinsics: depth_frame.intrinsics })
    }

    /// Writes the full depth image to `shared_memory`, followed by the RGB image.
    fn capture_frame(&mut self, shared_memory: &File) -> anyhow::Result<CaptureResponse> {
        let captured_at = self.grab_frame()?;
        self.retrieve_depth_image()?;
        let frame = &mut self.frame;
        frame.rgb.clear();
        self.camera.retrieve_colors()?.for_each(|color| frame.rgb.extend_from_slice(&color));
        let depth_bytes: &[u8] = bytemuck::cast_slice(&frame.depth_mm);
        shared_memory.write_all_at(depth_bytes, 0)?;
        shared_memory.write_all_at(&frame.rgb, depth_bytes.len() as u64)?;
        Ok(CaptureResponse::Captured { captured_at, intrinsics: frame.intrinsics })
    }
}

fn handle_request(
    request: CaptureRequest,
    session: &mut Option<CaptureSession>,
    shared_memory: &File,
) -> anyhow::Result<CaptureResponse> {
    const NOT_OPEN: &str = "the camera is not open";
    match request {
        CaptureRequest::Open { zed: config, recording } => {
            *session = Some(CaptureSession::open(config, recording.as_deref())?);
            Ok(CaptureResponse::Opened)
        }
        CaptureRequest::Frame => session.as_mut().context(NOT_OPEN)?.capture_frame(shared_memory),
        CaptureRequest::DepthFrame => {
            session.as_mut().context(NOT_OPEN)?.capture_depth_frame(shared_memory)
        }
    }
}

fn to_error_response(error: anyhow::Error) -> CaptureResponse {
    match error.downcast_ref() {
        Some(zed::Error::EndOfRecording) => CaptureResponse::EndOfStream,
        _ => CaptureResponse::Failed(format!("{error:#}")),
    }
}

/// Reads request lines on a separate thread, which detects the parent's exit even if the SDK hangs.
fn spawn_request_reader() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        for line in io::stdin().lock().lines().map_while(Result::ok) {
            _ = sender.send(line);
        }
        // A normal exit could hang in the SDK's destructors, and would keep the camera open.
        kill_process(getpid(), Signal::KILL)
    });
    receiver
}

fn main() -> anyhow::Result<()> {
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let shared_memory = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    ensure!(
        socket.metadata()?.file_type().is_socket(),
        "pickd starts this program; to test the camera, run `pickctl doctor`"
    );
    // The SDK's own output must go to the log, and not into the shared memory.
    rustix::stdio::dup2_stdout(io::stderr())?;
    let mut session = None;
    for line in spawn_request_reader() {
        let request = serde_json::from_str(&line)?;
        let response =
            handle_request(request, &mut session, &shared_memory).unwrap_or_else(to_error_response);
        socket.write_all((serde_json::to_string(&response)? + "\n").as_bytes())?;
    }
    Ok(())
}
