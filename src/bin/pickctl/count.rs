//! `pickctl count`: counts the fruit in a video or an image sequence.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::{Context, ensure};
use detector::{Detection, Detector, draw, image_io};
use files::is_same_file;
use image::{ImageFormat, RgbImage};
use pickd::count::FruitCounter;
use pickd::count::video::{VideoReader, VideoWriter};
use pickd::overwrite::OverwritePolicy;
use rayon::prelude::*;
use serde::Serialize;

use crate::output;

/// The frame rate of the annotated video of an image sequence.
const IMAGE_SEQUENCE_FRAME_RATE: &str = "10";
/// Images are downscaled to the same maximum side as a video's frames.
const MAX_IMAGE_SIDE_PX: u32 = 960;
const BATCH_FRAMES_PER_THREAD: usize = 4;
const TOTAL_CAPTION_SCALE: f32 = 3.0;
const TOTAL_CAPTION_COLOR: [u8; 3] = [255, 255, 255];

#[derive(clap::Args)]
pub struct Args {
    /// A video, or a directory of images, which are read in the natural order of their names
    #[arg(value_name = "PATH")]
    input_path: PathBuf,
    /// Model file, .safetensors or .onnx [default: the embedded model]
    #[arg(long = "model", value_name = "FILE")]
    model_path: Option<PathBuf>,
    /// Minimum confidence of a detection [default: the model's]
    #[arg(long = "conf", value_name = "C", value_parser = output::parse_fraction)]
    min_confidence: Option<f32>,
    /// Write a video with each fruit's bounding box and number, such as counted.mp4
    #[arg(long = "video", value_name = "FILE")]
    video_path: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct CountReport {
    #[serde(rename = "frames")]
    frame_count: usize,
    #[serde(rename = "total")]
    total_count: usize,
    #[serde(rename = "counts")]
    count_by_class: BTreeMap<String, usize>,
}

/// An input frame. An image file is decoded later, on a worker thread.
enum InputFrame {
    Decoded(RgbImage),
    File(PathBuf),
}

type InputFrames = Box<dyn Iterator<Item = anyhow::Result<InputFrame>> + Send>;

struct FrameSource {
    frames: InputFrames,
    /// Zero if unknown.
    frame_count: usize,
    frame_rate: String,
}

impl FrameSource {
    fn open(path: &Path) -> anyhow::Result<Self> {
        path.metadata().with_context(|| path.display().to_string())?;
        // A GIF can be animated, so it is read as a video.
        let is_image = ImageFormat::from_path(path).is_ok_and(|format| format != ImageFormat::Gif);
        if path.is_dir() || is_image { Self::open_images(path) } else { Self::open_video(path) }
    }

    fn open_images(path: &Path) -> anyhow::Result<Self> {
        let image_paths = image_io::list_in_natural_order(path)?;
        ensure!(!image_paths.is_empty(), "{}: the directory contains no images", path.display());
        Ok(Self {
            frame_count: image_paths.len(),
            frame_rate: IMAGE_SEQUENCE_FRAME_RATE.into(),
            frames: Box::new(image_paths.into_iter().map(|path| Ok(InputFrame::File(path)))),
        })
    }

    fn open_video(path: &Path) -> anyhow::Result<Self> {
        let file_name = path.display().to_string();
        let mut reader = VideoReader::open(path).context(file_name.clone())?;
        let frame_count = reader.frame_count.unwrap_or(0);
        let frame_rate = reader.frame_rate.clone();
        let images =
            std::iter::from_fn(move || reader.read_frame().context(file_name.clone()).transpose());
        let frames = Box::new(images.map(|image| image.map(InputFrame::Decoded)));
        Ok(Self { frames, frame_count, frame_rate })
    }
}

struct DetectedFrame {
    image: RgbImage,
    detections: Vec<Detection>,
}

fn detect_fruit(
    detector: &mut Detector,
    frame: anyhow::Result<InputFrame>,
) -> anyhow::Result<DetectedFrame> {
    let image = match frame? {
        InputFrame::Decoded(image) => image,
        InputFrame::File(path) => image_io::open_downscaled(&path, MAX_IMAGE_SIDE_PX)?,
    };
    let detections = detector.detect((&image).into())?;
    Ok(DetectedFrame { image, detections })
}

/// Runs `detector` on parallel batches in the background, and yields the results in input order.
/// One batch is detected while the caller consumes the previous one.
fn spawn_detection_pipeline(
    detector: Detector,
    mut frames: InputFrames,
) -> impl Iterator<Item = anyhow::Result<DetectedFrame>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        let batch_size = BATCH_FRAMES_PER_THREAD * rayon::current_num_threads();
        loop {
            let batch: Vec<_> = frames.by_ref().take(batch_size).collect();
            let results: Vec<_> =
                batch.into_par_iter().map_with(detector.clone(), detect_fruit).collect();
            if results.is_empty() || sender.send(results).is_err() {
                break;
            }
        }
    });
    receiver.into_iter().flatten()
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    let detector = Detector::open(args.model_path.as_deref(), args.min_confidence)?;
    let class_names = detector.classes().to_vec();
    let source = FrameSource::open(&args.input_path)?;
    let mut video_writer = create_video_writer(args, &source.frame_rate)?;
    let describe_video = || args.video_path.clone().unwrap_or_default().display().to_string();

    let mut counter = FruitCounter::new(class_names.len());
    let progress_bar = output::create_progress_bar(source.frame_count, "frames");
    for frame in spawn_detection_pipeline(detector, source.frames) {
        let mut frame = frame?;
        anyhow::ensure!(
            !pickd::count::stereo::is_side_by_side(&frame.image),
            "{}: the frames are side-by-side stereo pairs, so each fruit would count twice; keep the left half, \
             for a video with `ffmpeg -i IN -vf crop=iw/2:ih:0:0 OUT`",
            args.input_path.display()
        );
        let fruit_numbers = counter.add_frame(&frame.image, &frame.detections);
        if let Some(writer) = &mut video_writer {
            annotate_frame(&mut frame, &fruit_numbers, &class_names, counter.count_confirmed());
            writer.write_frame(&frame.image).with_context(describe_video)?;
        }
        progress_bar.inc(1);
    }
    if let Some(writer) = video_writer {
        writer.finish().with_context(describe_video)?;
    }
    drop(progress_bar);

    let count_by_class = counter.count_by_class(&class_names);
    let total_count = count_by_class.values().sum();
    let report = CountReport { frame_count: counter.frame_count(), total_count, count_by_class };
    if args.json { output::print_json(&report) } else { print_report(&report) }
}

fn create_video_writer(args: &Args, frame_rate: &str) -> anyhow::Result<Option<VideoWriter>> {
    let Some(path) = &args.video_path else { return Ok(None) };
    // The input is never removed, so the writer refuses it like any other existing file.
    if !is_same_file(path, &args.input_path) {
        args.overwrite.remove_existing_file(path)?;
    }
    VideoWriter::create(path, frame_rate).map(Some).with_context(|| path.display().to_string())
}

fn annotate_frame(
    DetectedFrame { image, detections }: &mut DetectedFrame,
    fruit_numbers: &[Option<usize>],
    class_names: &[String],
    confirmed_count: usize,
) {
    for (detection, fruit_number) in detections.iter().zip(fruit_numbers) {
        let class_name = &class_names[detection.class];
        let caption = fruit_number.map_or(String::new(), |number| format!("{class_name} {number}"));
        draw::draw_captioned_box(
            image,
            detection.rect,
            &caption,
            draw::get_class_color(detection.class),
        );
    }
    let caption = format!("{confirmed_count} so far");
    draw::draw_caption(image, (0.0, 0.0), TOTAL_CAPTION_SCALE, &caption, TOTAL_CAPTION_COLOR);
}

fn print_report(report: &CountReport) -> anyhow::Result<()> {
    for (class_name, count) in &report.count_by_class {
        output::print_line(format_args!("{count:6} {class_name}"))?;
    }
    output::print_line(format_args!(
        "{:6} in total, from {} frames",
        report.total_count, report.frame_count
    ))
}
