//! `pickctl fit-ripeness`: fits the ripeness colour model, and compares it with the embedded one.

use std::path::PathBuf;

use anyhow::ensure;
use detector_train::dataset::{Dataset, Sample, Split};
use pickd::overwrite::OverwritePolicy;
use ripeness::RipenessModel;
use ripeness::fit::{self, Accuracy, LabeledFruit, LabeledImage, TrainingSet};

use crate::output;

/// A dataset without a `val` split holds out this fraction of its images, from the end of its
/// list: consecutive images often show the same fruit.
const HOLDOUT_FRACTION: f64 = 0.2;

#[derive(clap::Args)]
pub struct Args {
    /// Labelled datasets, in any format that `train` reads
    #[arg(required = true, value_name = "DATASET")]
    datasets: Vec<PathBuf>,
    /// Output model file, for the setting `crop.ripeness_model`
    #[arg(long = "out", value_name = "FILE")]
    output_path: PathBuf,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// A class of ripe fruit; repeatable. Every other class is unripe
    #[arg(long = "ripe-class", value_name = "NAME", default_value = "ripe")]
    ripe_classes: Vec<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// The training and the held-out images of one dataset.
struct DatasetPartition {
    /// Whether each class, by index, is a ripe class.
    is_ripe: Vec<bool>,
    training: Vec<Sample>,
    held_out: Vec<Sample>,
}

impl DatasetPartition {
    fn new(dataset: &Dataset, ripe_classes: &[String]) -> anyhow::Result<Self> {
        let mut training = dataset.list_samples(Split::Train, dataset.classes())?;
        let held_out = if dataset.has(Split::Val) {
            dataset.list_samples(Split::Val, dataset.classes())?
        } else {
            let held_out_count = (training.len() as f64 * HOLDOUT_FRACTION) as usize;
            training.split_off(training.len() - held_out_count)
        };
        let is_ripe = dataset.classes().iter().map(|name| contains_class(ripe_classes, name));
        Ok(Self { is_ripe: is_ripe.collect(), training, held_out })
    }

    fn load_image(&self, sample: &Sample) -> anyhow::Result<LabeledImage> {
        let (image, labels) = sample.open()?;
        let fruit = labels.iter().map(|label| LabeledFruit {
            edges_px: label.rect.edges(),
            is_ripe: self.is_ripe[label.class],
        });
        Ok(LabeledImage {
            fruit: fruit.collect(),
            width: image.width() as usize,
            height: image.height() as usize,
            rgb: image.into_raw(),
        })
    }
}

/// Accuracy on the held-out images of one dataset.
#[derive(serde::Serialize)]
struct ModelComparison {
    dataset: String,
    fitted: Accuracy,
    embedded: Accuracy,
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    args.overwrite.check_file(&args.output_path)?;
    let output_path = args.output_path.display().to_string();
    ensure!(!args.output_path.is_dir(), "{output_path} is a directory; name an output file");
    let partitions = open_partitions(args)?;
    let mut training_set = TrainingSet::default();
    for partition in &partitions {
        let progress_bar = output::create_progress_bar(partition.training.len(), "images");
        for sample in &partition.training {
            training_set.add_image(&partition.load_image(sample)?);
            progress_bar.inc(1);
        }
    }
    let model =
        output::with_spinner("fitting", || fit::fit_model(&training_set, fit::DEFAULT_STEP_COUNT))?;
    let comparisons = compare_models(args, &partitions, &model)?;
    model.save(&args.output_path)?;

    let counts = training_set.fruit_counts();
    if args.json {
        return output::print_json(&serde_json::json!({
            "model": output_path,
            "training": counts,
            "threshold": fit::RIPE_THRESHOLD,
            "held_out": comparisons,
        }));
    }
    output::print_line(format_args!(
        "wrote {output_path}, fitted to {} ripe and {} unripe fruit",
        counts.ripe, counts.unripe
    ))?;
    for ModelComparison { dataset, fitted, embedded } in &comparisons {
        output::print_line(format_args!("{dataset}: held-out fruit classified as ripe"))?;
        output::print_line(format_args!("  fitted model    {}", format_accuracy(fitted)))?;
        output::print_line(format_args!("  embedded model  {}", format_accuracy(embedded)))?;
    }
    Ok(())
}

fn open_partitions(args: &Args) -> anyhow::Result<Vec<DatasetPartition>> {
    let mut partitions = Vec::new();
    for path in &args.datasets {
        let dataset = Dataset::open(path)?;
        for notice in dataset.notices() {
            eprintln!("{}: {notice}", path.display());
        }
        // Otherwise ripe fruit under another class name would be fitted as unripe.
        let classes = dataset.classes();
        ensure!(
            classes.is_empty()
                || classes.iter().any(|name| contains_class(&args.ripe_classes, name)),
            "{}: none of its classes ({}) is a ripe class ({}); name one with --ripe-class",
            path.display(),
            classes.join(", "),
            args.ripe_classes.join(", ")
        );
        partitions.push(DatasetPartition::new(&dataset, &args.ripe_classes)?);
    }
    Ok(partitions)
}

fn contains_class(classes: &[String], name: &str) -> bool {
    classes.iter().any(|class| class.to_lowercase() == name.to_lowercase())
}

fn compare_models(
    args: &Args,
    partitions: &[DatasetPartition],
    fitted_model: &RipenessModel,
) -> anyhow::Result<Vec<ModelComparison>> {
    let embedded_model = RipenessModel::embedded();
    let mut comparisons = Vec::new();
    for (path, partition) in args.datasets.iter().zip(partitions) {
        let mut fitted = Accuracy::default();
        let mut embedded = Accuracy::default();
        for sample in &partition.held_out {
            let image = partition.load_image(sample)?;
            fitted.add_image(fitted_model, &image);
            embedded.add_image(&embedded_model, &image);
        }
        comparisons.push(ModelComparison { dataset: path.display().to_string(), fitted, embedded });
    }
    Ok(comparisons)
}

fn format_accuracy(Accuracy { total, called_ripe }: &Accuracy) -> String {
    format!(
        "{} of {} ripe, {} of {} unripe",
        called_ripe.ripe, total.ripe, called_ripe.unripe, total.unripe
    )
}
