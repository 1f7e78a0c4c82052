//! `pickctl detect`

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use detector::{Detector, draw, image_io};
use pickd::overwrite::OverwritePolicy;
use rayon::prelude::*;
use serde::Serialize;

use crate::output;

/// Images are processed in batches of this many for each core, so that results are printed in order.
const BATCH_SIZE_PER_CORE: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Images, or directories of images
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Model file, .safetensors or .onnx [default: the embedded model]
    #[arg(long = "model", value_name = "FILE")]
    model_path: Option<PathBuf>,
    /// Minimum score to report [default: the model's]
    #[arg(long = "conf", value_name = "C", value_parser = output::parse_fraction)]
    min_confidence: Option<f32>,
    /// Print one line of JSON for each image
    #[arg(long)]
    json: bool,
    /// Save a copy of each image in this directory, with its boxes drawn
    #[arg(long = "draw", value_name = "DIR")]
    output_directory: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
}

#[derive(Serialize)]
struct DetectionReport {
    class: String,
    score: f32,
    #[serde(rename = "box")]
    bbox: [f32; 4],
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<[f32; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tip: Option<[f32; 2]>,
}

#[derive(Serialize)]
struct ImageReport {
    image: String,
    width: u32,
    height: u32,
    detections: Vec<DetectionReport>,
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    let detector = Detector::open(args.model_path.as_deref(), args.min_confidence)?;
    let mut error_count = 0;
    let mut report_error = |error: anyhow::Error| {
        eprintln!("pickctl: {error:#}");
        error_count += 1;
    };
    let mut image_paths = Vec::new();
    for path in &args.paths {
        match list_images(path) {
            Ok(paths) => image_paths.extend(paths),
            Err(error) => report_error(error),
        }
    }
    let output_paths = match &args.output_directory {
        Some(directory) => create_output_paths(directory, &image_paths)?,
        None => Vec::new(),
    };
    args.overwrite.check_files(&output_paths)?;
    let jobs: Vec<_> = image_paths
        .iter()
        .enumerate()
        .map(|(index, path)| (path, output_paths.get(index)))
        .collect();

    let progress_bar = output::create_progress_bar(jobs.len(), "images");
    for batch in jobs.chunks(BATCH_SIZE_PER_CORE * rayon::current_num_threads()) {
        let results =
            batch.par_iter().map_with(detector.clone(), |detector, (path, output_path)| {
                process_image(detector, path, output_path.map(PathBuf::as_path))
            });
        for result in results.collect::<Vec<_>>() {
            progress_bar.suspend(|| match result {
                Ok(report) if args.json => output::print_json(&report),
                Ok(report) => print_report(&report),
                Err(error) => {
                    report_error(error);
                    Ok(())
                }
            })?;
        }
        progress_bar.inc(batch.len() as u64);
    }
    ensure!(error_count == 0, output::AlreadyReported);
    Ok(())
}

fn list_images(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let paths = if path.is_dir() { image_io::list(path)? } else { vec![path.to_owned()] };
    ensure!(!paths.is_empty(), "{}: the directory contains no images", path.display());
    Ok(paths)
}

/// Creates `directory`, and returns a unique path in it for each image. Fails if it contains an input image.
fn create_output_paths(directory: &Path, image_paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    files::create_directory(directory)?;
    let canonical = directory.canonicalize().with_context(|| directory.display().to_string())?;
    let is_in_directory =
        |path: &&PathBuf| path.canonicalize().is_ok_and(|path| path.parent() == Some(&canonical));
    if let Some(path) = image_paths.iter().find(is_in_directory) {
        bail!(
            "{}: drawing into its directory would overwrite it; give --draw another",
            path.display()
        );
    }
    let mut used_names = HashSet::new();
    let output_paths = image_paths.iter().map(|path| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let is_png =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png"));
        let extension = if is_png { "png" } else { "jpg" };
        let mut name = format!("{stem}.{extension}");
        let mut suffix = used_names.len();
        while !used_names.insert(name.clone()) {
            suffix += 1;
            name = format!("{stem}-{suffix}.{extension}");
        }
        directory.join(name)
    });
    Ok(output_paths.collect())
}

/// Runs `detector` on the image at `path`, and saves an annotated copy at `output_path`.
fn process_image(
    detector: &mut Detector,
    path: &Path,
    output_path: Option<&Path>,
) -> anyhow::Result<ImageReport> {
    let mut image = image_io::open(path)?;
    let detections = detector.detect((&image).into())?;
    let (width, height) = image.dimensions();
    if let Some(output_path) = output_path {
        draw::draw_detections(&mut image, &detections, detector.classes());
        image_io::save(&image.into(), output_path)?;
    }
    let detections = detections.iter().map(|detection| DetectionReport {
        class: detector.classes()[detection.class].clone(),
        score: (detection.score * 1e4).round() / 1e4,
        bbox: detection.rect.edges().map(round_to_tenth),
        base: detection.keypoints.map(|keypoints| keypoints.base.map(round_to_tenth)),
        tip: detection.keypoints.map(|keypoints| keypoints.tip.map(round_to_tenth)),
    });
    Ok(ImageReport {
        image: path.display().to_string(),
        width,
        height,
        detections: detections.collect(),
    })
}

fn round_to_tenth(value_px: f32) -> f32 {
    (value_px * 10.0).round() / 10.0
}

fn print_report(report: &ImageReport) -> anyhow::Result<()> {
    let descriptions: Vec<String> = report
        .detections
        .iter()
        .map(|DetectionReport { class, score, bbox: [left, top, right, bottom], .. }| {
            format!("{class} {score:.2} [{left:.0} {top:.0} {right:.0} {bottom:.0}]")
        })
        .collect();
    let summary = if descriptions.is_empty() { "no fruit".into() } else { descriptions.join(", ") };
    output::print_line(format_args!("{}: {summary}", report.image))
}
