//! `pickctl eval`

mod report;

use std::convert::Infallible;
use std::path::PathBuf;

use detector::{Detector, Device};
use detector_train::dataset::{ClassMapping, Dataset, Split, apply_class_map};
use detector_train::eval::{Evaluation, Grouping};
use pickd::overwrite::OverwritePolicy;

use self::report::{Report, Scores, SubsetReport, SweepPoint, print_report};
use crate::output;

const CURVES_FILE: &str = "curves.svg";
const MISTAKES_FILE: &str = "mistakes.jpg";

#[derive(clap::Args)]
pub struct Args {
    /// Labelled images: a directory, a data.yaml or a COCO .json file
    dataset: PathBuf,
    /// A JSON Lines file that adds the keypoints `base` and `tip` to labelled boxes
    #[arg(long, value_name = "FILE")]
    keypoints: Option<PathBuf>,
    /// Rename a class of the labels, or drop it with an empty TO; repeatable
    #[arg(long, value_name = "FROM=TO")]
    class_map: Vec<ClassMapping>,
    /// train, val or test [default: the last of them that the dataset has]
    #[arg(long, value_name = "NAME", value_parser = parse_split)]
    split: Option<Split>,
    /// Model file, .safetensors or .onnx [default: the embedded model]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The confidence for precision and recall [default: the model's]
    #[arg(long, value_name = "C", value_parser = output::parse_fraction)]
    conf: Option<f32>,
    /// Minimum IoU of a true positive, for precision and recall
    #[arg(long, default_value_t = 0.5, value_parser = output::parse_fraction)]
    iou: f32,
    /// Also score groups of images: by `directory`, name `prefix` or measured `light`, or as a file of
    /// `image,group` rows lists them
    #[arg(long, value_name = "BY", value_parser = parse_grouping)]
    groups: Option<Grouping>,
    /// Also score the images blurred by Gaussian kernels this wide, such as 11,31,51
    #[arg(long, value_name = "PX", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(3..=999))]
    blur: Vec<u32>,
    /// Save curves.svg and mistakes.jpg here
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// cpu, in single precision; cuda; or auto, as pickd chooses
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_split(text: &str) -> Result<Split, &'static str> {
    text.parse().map_err(|_| "expected train, val or test")
}

fn parse_grouping(text: &str) -> Result<Grouping, Infallible> {
    Ok(match text {
        "directory" | "folder" => Grouping::Directory,
        "prefix" => Grouping::Prefix,
        "light" => Grouping::Light,
        file => Grouping::Listed(file.into()),
    })
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    if let Some(directory) = &args.draw {
        args.overwrite
            .check_files([CURVES_FILE, MISTAKES_FILE].map(|name| directory.join(name)))?;
    }
    let detector = Detector::open(args.model.as_deref(), args.conf)?;
    let mut dataset = Dataset::open(&args.dataset)?;
    if let Some(file) = &args.keypoints {
        dataset.add_keypoints(file)?;
    }
    apply_class_map(std::slice::from_mut(&mut dataset), &args.class_map)?;
    let default_split = [Split::Test, Split::Val].into_iter().find(|split| dataset.has(*split));
    let split = args.split.or(default_split).unwrap_or(Split::Train);
    let classes = detector.classes();
    dataset
        .describe_splits()
        .chain(dataset.notices().to_vec())
        .for_each(|line| eprintln!("{line}"));
    let samples = dataset.list_samples(split, classes)?;
    if args.split.or(default_split).is_none() {
        eprintln!(
            "there is no `val` or `test` split; if the model was trained on these images, its scores are too high"
        );
    }
    if !dataset.has_labels(split) {
        eprintln!(
            "no image in `{split}` has a label, so only the count of false boxes is meaningful"
        );
    }

    let confidence = detector.confidence();
    let summarize = |name: String, evaluation: &Evaluation| {
        let score_class = |class: Option<usize>| {
            let (map50, map50_95) = evaluation.compute_average_precisions(class).unzip();
            let detection_counts = evaluation.count_matches(class, confidence, args.iou).into();
            Scores {
                class: class.map(|class| classes[class].clone()),
                detection_counts,
                map50,
                map50_95,
            }
        };
        let classes = (0..classes.len()).map(Some).map(score_class).collect();
        let keypoints = evaluation.score_keypoints(confidence, args.iou);
        SubsetReport {
            name,
            images: evaluation.image_count(),
            all: score_class(None),
            classes,
            keypoints,
        }
    };
    let progress_bar = output::create_progress_bar(samples.len() * (1 + args.blur.len()), "images");
    let evaluate = |blur_px| {
        Evaluation::run(&detector, args.device, &samples, blur_px, || progress_bar.inc(1))
    };
    let evaluation = evaluate(None)?;
    let groups = args
        .groups
        .as_ref()
        .map(|grouping| evaluation.split_by_group(&samples, grouping))
        .transpose()?;
    let blur =
        args.blur.iter().map(|px| Ok(summarize(format!("blur {px} px"), &evaluate(Some(*px))?)));
    let sweep = evaluation.sweep_confidence(args.iou).into_iter();
    let mut report = Report {
        split,
        confidence,
        overall: summarize(split.to_string(), &evaluation),
        groups: groups.into_iter().flatten().map(|(name, group)| summarize(name, &group)).collect(),
        blur: blur.collect::<anyhow::Result<_>>()?,
        sweep: sweep
            .map(|(confidence, counts)| SweepPoint { confidence, detection_counts: counts.into() })
            .collect(),
        recommended_confidence: evaluation.recommend_confidence(),
    };
    // The whole split's figures are always numbers.
    report.overall.all.map50.get_or_insert_default();
    report.overall.all.map50_95.get_or_insert_default();
    progress_bar.finish_and_clear();
    if let Some(directory) = &args.draw {
        files::create_directory(directory)?;
        evaluation.save_curves(classes, args.iou, &directory.join(CURVES_FILE))?;
        evaluation.save_errors(
            &samples,
            classes,
            confidence,
            args.iou,
            &directory.join(MISTAKES_FILE),
        )?;
    }
    if args.json { output::print_json(&report) } else { print_report(&report, args.iou) }
}
