//! Trains the pose model from its data. `crates/detector/model/README.md` names the sources.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::process::{build_pickctl, get_repository_path, run_command};

const RENDERED_FRAME_COUNT: &str = "1500";
/// The `pickctl train` options of every stage, besides the data and the device.
const COMMON_OPTIONS: &str = "--redden --set patience=0 --set cache_mb=4000 --set zoom=[0.5,1.35] \
    --set white_balance=0.18 --set keypoint_focus=0.35 --set keypoint_weight=3 \
    --set background_tint=0.2 --set small_cutouts=0.25 --set turn=0.25 --set tilt=0.1";
/// The options of the stage that starts from the backbone.
const PRETRAINING_OPTIONS: &str = "--side 384 --steps 7800 --set insets=1";
/// The options of each later stage. Only the larger crops hold a whole close-up.
const FINE_TUNING_OPTIONS: [&str; 2] = [
    "--side 256 --steps 3300 --set mosaic=0.3 --set halves=0.7 --set insets=3 --seed 2",
    "--side 384 --steps 1900 --rate 0.001 --set mosaic=0.4 --set halves=0.6 --set insets=4 --seed 3 \
     --conf 0.35",
];
const MODEL_PATH: &str = "crates/detector/model/pose.safetensors";
/// The red gain that gives the green photographs of `ripeness` the warm cast of the ripe ones.
const COOL_TO_WARM_RED_GAIN: f32 = 1.45;
/// The file names of the green photographs of `ripeness` start with this.
const GREEN_PREFIX: char = 'g';
/// The directories of Tux Paint's stamps that serve as decoys.
const STAMP_DIRECTORIES: [&str; 11] = [
    "animals/birds",
    "animals/fish",
    "animals/insects",
    "clothes",
    "food",
    "household",
    "plants",
    "seasonal",
    "sports",
    "town",
    "vehicles",
];

#[derive(clap::Args)]
pub struct Args {
    /// The directory that holds the datasets and keypoints.jsonl
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// model.safetensors of timm/mobilenetv4_conv_small.e2400_r224_in1k
    #[arg(long, value_name = "FILE", required_unless_present = "from")]
    backbone: Option<PathBuf>,
    /// Skip the stage that starts from the backbone, and fine-tune this model
    #[arg(long, value_name = "MODEL", conflicts_with = "backbone")]
    from: Option<PathBuf>,
    /// The stamps of Debian's tuxpaint-stamps-default
    #[arg(long, value_name = "DIR", default_value = "/usr/share/tuxpaint/stamps")]
    stamps: PathBuf,
    /// cuda, which needs nvcc, or cpu
    #[arg(long, default_value = "cpu", value_parser = ["cuda", "cpu"])]
    device: String,
    /// Train with this program, for a GPU host that has no Rust toolchain [default: build it]
    #[arg(long, value_name = "FILE")]
    pickctl: Option<PathBuf>,
    /// The model to write [default: crates/detector/model/pose.safetensors]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// Prepares the derived datasets in `target/pose-model`, trains, and copies the model.
pub fn rebuild_model(args: &Args) -> anyhow::Result<()> {
    let data_directory =
        args.data.canonicalize().with_context(|| format!("--data {}", args.data.display()))?;
    let mut initial_file =
        args.backbone.clone().or(args.from.clone()).context("give --backbone or --from")?;
    ensure!(initial_file.is_file(), "{} is not a file", initial_file.display());
    let work_directory = get_repository_path("target/pose-model");
    if work_directory.exists() {
        fs::remove_dir_all(&work_directory)?;
    }
    let decoy_directory = work_directory.join("decoys");
    for name in STAMP_DIRECTORIES {
        copy_stamps(&args.stamps.join(name), &decoy_directory.join(name))?;
    }
    let keypoint_file = work_directory.join("keypoints.jsonl");
    merge_keypoint_files(&data_directory, &keypoint_file)?;
    let exchanged_directory = work_directory.join("exchanged");
    exchange_white_balance(&data_directory.join("ripeness"), &exchanged_directory)?;
    let pickctl = match &args.pickctl {
        Some(file) => file.clone(),
        None => build_pickctl(if args.device == "cuda" { "cuda" } else { "" })?,
    };
    let rendered_directory = work_directory.join("rendered");
    run_command(
        Command::new(&pickctl)
            .args(["render", "--keypoints", "--count", RENDERED_FRAME_COUNT, "--out"])
            .arg(&rendered_directory),
    )?;

    // `--redden` applies to the first dataset.
    let (datasets, weights): (Vec<PathBuf>, Vec<&str>) = [
        (data_directory.join("orchard"), "34"),
        (data_directory.join("ripeness"), "13"),
        (exchanged_directory, "7"),
        (rendered_directory, "22"),
        (data_directory.join("hands"), "7"),
        (data_directory.join("flowers"), "6"),
        (data_directory.join("no-fruit"), "8"),
        (data_directory.join("red-closeups"), "3"),
    ]
    .into_iter()
    .unzip();
    let pretraining = args.backbone.as_ref().map(|_| ("--backbone", PRETRAINING_OPTIONS));
    let stages = pretraining.into_iter().chain(FINE_TUNING_OPTIONS.map(|stage| ("--from", stage)));
    for (index, (initial_flag, stage_options)) in stages.enumerate() {
        let model_file = work_directory.join(format!("stage-{index}.safetensors"));
        let mut train = Command::new(&pickctl);
        train.arg("train").args(&datasets).args(["--shares", &weights.join(",")]);
        train.arg("--keypoints").arg(&keypoint_file);
        train.arg("--cutouts").arg(data_directory.join("red-cutouts"));
        train.arg("--decoys").arg(&decoy_directory);
        train.arg(initial_flag).arg(initial_file).args(["--device", &args.device]);
        train.args(COMMON_OPTIONS.split_whitespace()).args(stage_options.split_whitespace());
        run_command(train.arg("--out").arg(&model_file))?;
        initial_file = model_file;
    }
    let output_file = args.out.clone().unwrap_or(get_repository_path(MODEL_PATH));
    fs::copy(initial_file, &output_file).with_context(|| output_file.display().to_string())?;
    Ok(())
}

fn list_directory(directory: &Path) -> anyhow::Result<Vec<(String, PathBuf)>> {
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    let describe = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    Ok(entries.map(|entry| entry.map(describe)).collect::<Result<_, _>>()?)
}

/// Copies the PNG files under `source`, except cartoons and mirrored copies.
fn copy_stamps(source: &Path, destination: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(destination)?;
    for (name, path) in list_directory(source)? {
        if name.contains("cartoon") || name.contains("_mirror") {
            continue;
        }
        if path.is_dir() {
            copy_stamps(&path, &destination.join(name))?;
        } else if name.ends_with(".png") {
            fs::copy(&path, destination.join(name))?;
        }
    }
    Ok(())
}

/// Joins the data's keypoints and this repository's, with absolute image paths.
fn merge_keypoint_files(data_directory: &Path, output_file: &Path) -> anyhow::Result<()> {
    let extra_file = get_repository_path("crates/detector/model/extra-keypoints.jsonl");
    let mut merged = String::new();
    for file in [data_directory.join("keypoints.jsonl"), extra_file] {
        let text = fs::read_to_string(&file).with_context(|| file.display().to_string())?;
        for line in text.lines() {
            let mut row: Value = serde_json::from_str(line)?;
            let image =
                row["image"].as_str().with_context(|| format!("`image` is missing in {line}"))?;
            row["image"] = data_directory.join(image).to_string_lossy().into();
            merged += &format!("{row}\n");
        }
    }
    Ok(fs::write(output_file, merged)?)
}

/// Copies `train` and `val` of `ripeness` with each class in the other's colour cast. In the
/// originals the cast alone predicts the class.
fn exchange_white_balance(source: &Path, destination: &Path) -> anyhow::Result<()> {
    for split in ["train", "val"] {
        let image_directory = destination.join("images").join(split);
        let label_directory = destination.join("labels").join(split);
        fs::create_dir_all(&image_directory)?;
        fs::create_dir_all(&label_directory)?;
        for (name, path) in list_directory(&source.join("labels").join(split))? {
            fs::copy(path, label_directory.join(name))?;
        }
        for (name, path) in list_directory(&source.join("images").join(split))? {
            let exponent = if name.starts_with(GREEN_PREFIX) { 1 } else { -1 };
            let red_gain = COOL_TO_WARM_RED_GAIN.powi(exponent);
            let mut image =
                image::open(&path).with_context(|| path.display().to_string())?.into_rgb8();
            for pixel in image.pixels_mut() {
                pixel[0] = (f32::from(pixel[0]) * red_gain).round() as u8;
            }
            image.save(image_directory.join(name).with_extension("png"))?;
        }
    }
    let description = "train: images/train\nval: images/val\nnames: [ripe, unripe]\n";
    Ok(fs::write(destination.join("data.yaml"), description)?)
}
