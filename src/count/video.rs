//! Decodes and encodes video with an `ffmpeg` subprocess, which exchanges PPM images over a pipe.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, bail, ensure};
use image::RgbImage;

/// Downscales to at most 960 px per side, which no model's input exceeds, with even dimensions.
const SCALE_FILTER: &str =
    "scale='min(960,iw)':'min(960,ih)':force_original_aspect_ratio=decrease:force_divisible_by=2";
/// The value that `ffprobe` reports for an unknown frame rate.
const UNKNOWN_FRAME_RATE: &str = "0/0";
const DEFAULT_FRAME_RATE: &str = "25";
/// The magic number, the dimensions and the maximum value.
const PPM_HEADER_LINE_COUNT: usize = 3;
const MAX_STDERR_BYTES: u64 = 1 << 16;

/// Adds the `file:` protocol, so that ffmpeg never parses `path` as an option or a URL.
fn to_file_url(path: &Path) -> OsString {
    OsString::from_iter(["file:".as_ref(), path.as_os_str()])
}

/// Returns a command that reads `input_path` and pipes its output. Only local files can be opened,
/// also from a playlist.
fn create_input_command(program: &str, input_path: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(["-v", "error", "-protocol_whitelist", "file", "-i"]).arg(to_file_url(input_path));
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

/// A running `ffmpeg` or `ffprobe`. Dropping this kills the process.
struct FfmpegProcess {
    child: Child,
    stderr_file: File,
}

impl FfmpegProcess {
    fn spawn(command: &mut Command) -> anyhow::Result<Self> {
        let stderr_file = tempfile::tempfile()?;
        match command.stderr(stderr_file.try_clone()?).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "a video needs {}; install the package ffmpeg",
                command.get_program().display()
            ),
            child => Ok(Self { child: child?, stderr_file }),
        }
    }

    fn take_stdout(&mut self) -> anyhow::Result<ChildStdout> {
        self.child.stdout.take().context("ffmpeg's standard output is not piped")
    }

    /// Fails on any error output too, since ffmpeg skips undecodable data and still exits with 0.
    fn wait_for_success(&mut self) -> anyhow::Result<()> {
        let exit_status = self.child.wait()?;
        let mut stderr = Vec::new();
        self.stderr_file.rewind()?;
        (&self.stderr_file).take(MAX_STDERR_BYTES).read_to_end(&mut stderr)?;
        ensure!(
            exit_status.success() && stderr.is_empty(),
            "ffmpeg failed: {}",
            String::from_utf8_lossy(&stderr).lines().last().unwrap_or("no error message")
        );
        Ok(())
    }
}

impl Drop for FfmpegProcess {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Returns the frame rate and the frame count of the first video stream in `path`, as JSON.
fn probe_video_stream(path: &Path) -> anyhow::Result<serde_json::Value> {
    let mut command = create_input_command("ffprobe", path);
    command.args(["-select_streams", "v:0", "-of", "json"]);
    command.args(["-show_entries", "stream=avg_frame_rate,nb_frames"]);
    let mut process = FfmpegProcess::spawn(&mut command)?;
    let metadata: serde_json::Value =
        serde_json::from_reader(process.take_stdout()?).unwrap_or_default();
    process.wait_for_success()?;
    Ok(metadata["streams"][0].clone())
}

/// Decodes a video's frames, with its rotation metadata applied.
pub struct VideoReader {
    process: FfmpegProcess,
    stdout: BufReader<ChildStdout>,
    /// Frames per second, as an ffmpeg rational such as `30000/1001`.
    pub frame_rate: String,
    /// The number of frames, if the container states it.
    pub frame_count: Option<usize>,
}

impl VideoReader {
    /// Starts to decode the first video stream in `path`.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let stream = probe_video_stream(path)?;
        let frame_rate = match stream["avg_frame_rate"].as_str() {
            None => bail!("the file has no video stream"),
            Some(UNKNOWN_FRAME_RATE) => DEFAULT_FRAME_RATE,
            Some(frame_rate) => frame_rate,
        };
        let frame_count = stream["nb_frames"].as_str().and_then(|count| count.parse().ok());

        let mut command = create_input_command("ffmpeg", path);
        command.args(["-map", "0:v:0", "-vf", SCALE_FILTER, "-r", frame_rate]);
        command.args(["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"]);
        let mut process = FfmpegProcess::spawn(&mut command)?;
        let stdout = BufReader::new(process.take_stdout()?);
        Ok(Self { process, stdout, frame_rate: frame_rate.to_owned(), frame_count })
    }

    /// Returns the next frame, or `None` at the end of the video.
    pub fn read_frame(&mut self) -> anyhow::Result<Option<RgbImage>> {
        let header_lines: Vec<String> =
            (&mut self.stdout).lines().take(PPM_HEADER_LINE_COUNT).collect::<Result<_, _>>()?;
        let Some((width, height)) = header_lines.get(1).and_then(|line| line.split_once(' '))
        else {
            self.process.wait_for_success()?;
            return Ok(None);
        };
        let mut image = RgbImage::new(width.parse()?, height.parse()?);
        self.stdout.read_exact(&mut image)?;
        Ok(Some(image))
    }
}

/// Encodes frames into a new video file.
pub struct VideoWriter {
    process: FfmpegProcess,
}

impl VideoWriter {
    /// Starts the encoder. The extension of `path` selects the format. Fails if `path` exists.
    pub fn create(path: &Path, frame_rate: &str) -> anyhow::Result<Self> {
        ensure!(!path.exists(), "the file already exists; name another output path");
        let mut command = Command::new("ffmpeg");
        command.args(["-v", "error", "-f", "image2pipe", "-c:v", "ppm"]);
        command.args(["-framerate", frame_rate, "-i", "-", "-n"]);
        command.args(["-vf", SCALE_FILTER, "-pix_fmt", "yuv420p", "-preset", "superfast"]);
        command.arg(to_file_url(path)).stdin(Stdio::piped());
        Ok(Self { process: FfmpegProcess::spawn(&mut command)? })
    }

    /// Appends `image` to the video.
    pub fn write_frame(&mut self, image: &RgbImage) -> anyhow::Result<()> {
        let stdin = self.process.child.stdin.as_mut().context("the encoder has exited")?;
        let header = format!("P6\n{} {}\n255\n", image.width(), image.height());
        let result = stdin.write_all(header.as_bytes()).and_then(|()| stdin.write_all(image));
        if result.is_err() {
            // The encoder's own error explains a broken pipe, so it takes precedence.
            self.process.wait_for_success()?;
        }
        Ok(result?)
    }

    /// Closes the input, and waits until the file is complete.
    pub fn finish(mut self) -> anyhow::Result<()> {
        self.process.wait_for_success()
    }
}
