//! A camera in another process, connected through a Unix socket.
//!
//! The client sends one byte: `F` for an RGB-D frame, or `G` for a depth frame. The response is one
//! line of JSON, then the depth as little-endian `f32`, then the RGB bytes of an RGB-D frame.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use geometry::{DepthFrame, Frame, Intrinsics};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::Instant;

use super::camera::into_depth_frame;
use super::intrinsics_format::{IntrinsicsV1, check_image_size};
use super::{Camera, CameraError};

const FRAME_REQUEST: u8 = b'F';
const DEPTH_FRAME_REQUEST: u8 = b'G';
const MAX_HEADER_BYTES: u64 = 4096;

/// The first line of a response. `docs/camera.md` documents its keys.
#[derive(Serialize, Deserialize)]
enum ResponseHeader {
    #[serde(rename = "picture")]
    Frame {
        /// The time since the exposure. The two processes need not share a clock.
        age_ms: u32,
        intrinsics: IntrinsicsV1,
    },
    #[serde(rename = "error")]
    Error(String),
}

/// The client of a camera socket.
pub struct RemoteCamera {
    socket_path: PathBuf,
    epoch: Instant,
    /// Each request takes the stream and returns it on success, so a cancelled request closes the
    /// connection and leaves no partly read response.
    stream: Option<BufReader<UnixStream>>,
}

impl RemoteCamera {
    /// Frame timestamps are relative to `epoch`.
    pub fn new(socket_path: PathBuf, epoch: Instant) -> Self {
        Self { socket_path, epoch, stream: None }
    }

    fn to_camera_error(&self, error: &io::Error) -> CameraError {
        CameraError::Failed(format!(
            "{}: {error}; check camera.socket and the program that serves it",
            self.socket_path.display()
        ))
    }

    async fn connect(&self) -> io::Result<BufReader<UnixStream>> {
        UnixStream::connect(&self.socket_path).await.map(BufReader::new)
    }

    /// The frame's `rgb` is empty unless `request` is [`FRAME_REQUEST`].
    async fn request_frame(&mut self, request: u8) -> io::Result<Frame> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.connect().await?,
        };
        stream.write_u8(request).await?;
        let mut header_line = String::new();
        (&mut stream).take(MAX_HEADER_BYTES).read_line(&mut header_line).await?;
        let (age_ms, intrinsics) = match serde_json::from_str(&header_line)? {
            ResponseHeader::Frame { age_ms, intrinsics } => (age_ms, Intrinsics::from(intrinsics)),
            ResponseHeader::Error(message) => return Err(io::Error::other(message)),
        };
        let exposed_at = self.epoch.elapsed().saturating_sub(Duration::from_millis(age_ms.into()));
        check_image_size(&intrinsics).map_err(io::Error::other)?;
        let pixel_count = intrinsics.width * intrinsics.height;
        let mut depth_mm = vec![0.0; pixel_count];
        let mut rgb = vec![0; if request == FRAME_REQUEST { 3 * pixel_count } else { 0 }];
        stream.read_exact(bytemuck::cast_slice_mut(&mut depth_mm)).await?;
        stream.read_exact(&mut rgb).await?;
        self.stream = Some(stream);
        Ok(Frame { exposed_at, intrinsics, rgb, depth_mm })
    }
}

impl Camera for RemoteCamera {
    fn open(&mut self) -> BoxFuture<'_, Result<(), CameraError>> {
        async {
            self.stream = None;
            self.stream = Some(self.connect().await.map_err(|error| self.to_camera_error(&error))?);
            Ok(())
        }
        .boxed()
    }

    fn capture_frame(&mut self) -> BoxFuture<'_, Result<Frame, CameraError>> {
        async {
            let result = self.request_frame(FRAME_REQUEST).await;
            result.map_err(|error| self.to_camera_error(&error))
        }
        .boxed()
    }

    fn capture_depth_frame(&mut self) -> BoxFuture<'_, Result<DepthFrame, CameraError>> {
        async {
            let result = self.request_frame(DEPTH_FRAME_REQUEST).await;
            result.map(into_depth_frame).map_err(|error| self.to_camera_error(&error))
        }
        .boxed()
    }
}

/// Serves one client until it disconnects. The timestamps of `camera` must be relative to `epoch`.
pub async fn serve_client(
    mut stream: UnixStream,
    mut camera: impl Camera,
    epoch: Instant,
) -> io::Result<()> {
    loop {
        let request = stream.read_u8().await?;
        let (header, body) = match capture_requested_frame(&mut camera, request).await {
            Ok(Frame { exposed_at, intrinsics, rgb, depth_mm }) => {
                let body = [bytemuck::cast_slice(&depth_mm), rgb.as_slice()].concat();
                let age_ms = epoch.elapsed().saturating_sub(exposed_at).as_millis() as u32;
                (ResponseHeader::Frame { age_ms, intrinsics: intrinsics.into() }, body)
            }
            Err(error) => (ResponseHeader::Error(error.to_string()), Vec::new()),
        };
        stream.write_all((serde_json::to_string(&header)? + "\n").as_bytes()).await?;
        stream.write_all(&body).await?;
    }
}

async fn capture_requested_frame(
    camera: &mut impl Camera,
    request: u8,
) -> Result<Frame, CameraError> {
    match request {
        FRAME_REQUEST => camera.capture_frame().await,
        DEPTH_FRAME_REQUEST => {
            let DepthFrame { exposed_at, intrinsics, depth_mm } =
                camera.capture_depth_frame().await?;
            Ok(Frame { exposed_at, intrinsics, rgb: Vec::new(), depth_mm })
        }
        _ => Err(CameraError::Failed(format!("invalid request {request:#04x}; expected F or G"))),
    }
}
