//! `pickctl train`

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use detector::{Device, Family, Model};
use detector_train::dataset::ClassMapping;
use detector_train::eval::Counts;
use detector_train::train::{
    Hyperparameters, Initialization, Recipe, Scores, Trainer, TrainingResult, ValidationRecord,
    ValidationSummary,
};
use pickd::overwrite::OverwritePolicy;

use crate::{network_args, output};

const CHECKPOINT_PERIOD: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Labelled images: directories, data.yaml files or COCO .json files
    #[arg(required = true, value_name = "DATASET")]
    datasets: Vec<PathBuf>,
    /// The model to write. FILE.samples.jpg, FILE.curves.svg and FILE.checkpoint go beside it
    #[arg(long = "out", value_name = "FILE")]
    output_path: PathBuf,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// Continue from this model [default: the embedded one]
    #[arg(long = "from", value_name = "MODEL", conflicts_with_all = ["backbone", "network", "width", "switch"])]
    initial_model_path: Option<PathBuf>,
    /// Start a new mobile-pyramid on timm's mobilenetv4_conv_small weights
    #[arg(long, value_name = "FILE")]
    backbone: Option<PathBuf>,
    #[command(flatten)]
    new_network: network_args::NetworkArgs,
    /// Resume a stopped run; give the same options again
    #[arg(long)]
    resume: bool,
    /// The recipe [default: the network's own]
    #[arg(long, value_name = "NAME", value_parser = network_args::create_family_parser())]
    preset: Option<Family>,
    /// Change one key of the recipe, such as mosaic=0.5 or box_loss=siou
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The length of the run [default: by the number of images]
    #[arg(long)]
    steps: Option<u32>,
    /// Peak learning rate [default: the recipe's]
    #[arg(long = "rate", value_name = "RATE")]
    learning_rate: Option<f64>,
    /// Side of the square training images, in pixels [default: the recipe's]
    #[arg(long = "side", value_name = "PX")]
    side_px: Option<u32>,
    /// The longer side that the model scales images to [default: the network's]
    #[arg(long, value_name = "PX")]
    input: Option<usize>,
    /// The model's confidence [default: chosen on val]
    #[arg(long, value_name = "C", value_parser = output::parse_fraction)]
    conf: Option<f32>,
    /// Sampling weight of each dataset, such as 8,1,1 [default: by size]
    #[arg(long = "shares", value_name = "SHARES", value_delimiter = ',')]
    sampling_weights: Vec<f64>,
    /// A JSON Lines file that adds the keypoints `base` and `tip` to labelled boxes
    #[arg(long, value_name = "FILE")]
    keypoints: Option<PathBuf>,
    /// Rename a class of the labels, or drop it with an empty TO; repeatable
    #[arg(long, value_name = "FROM=TO")]
    class_map: Vec<ClassMapping>,
    /// A directory of fruit with alpha, to paste in as the first class
    #[arg(long, value_name = "DIR")]
    cutouts: Option<PathBuf>,
    /// A directory of other objects with alpha, to paste in with no label
    #[arg(long, value_name = "DIR")]
    decoys: Option<PathBuf>,
    /// Recolour some of the first dataset's first class from yellow to red
    #[arg(long)]
    redden: bool,
    /// Seeds new weights and the order of the images
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// cpu or cuda; auto trains on the CPU
    #[arg(long, default_value = "auto")]
    device: Device,
}

impl Args {
    /// The initial weights, and the family of their network.
    fn select_initialization(&self) -> anyhow::Result<(Initialization, Family)> {
        let backbone_family = self.backbone.as_ref().map(|_| Family::MobilePyramid);
        let Some(architecture) = self.new_network.build_architecture(backbone_family)? else {
            let family = Model::open_or_embedded(self.initial_model_path.as_deref())?
                .architecture()
                .family();
            return Ok((Initialization::Model(self.initial_model_path.clone()), family));
        };
        let family = architecture.family();
        let initialization = match &self.backbone {
            Some(file) => {
                ensure!(Some(family) == backbone_family, "--backbone suits only mobile-pyramid");
                Initialization::Backbone(architecture, file.clone())
            }
            None => Initialization::Random(architecture),
        };
        Ok((initialization, family))
    }

    fn into_recipe(self) -> anyhow::Result<Recipe> {
        let (initialization, family) = self.select_initialization()?;
        let mut overrides = self.set;
        if let Some(step_count) = self.steps {
            overrides
                .extend([format!("least_steps={step_count}"), format!("most_steps={step_count}")]);
        }
        overrides.extend(self.learning_rate.map(|rate| format!("rate={rate:?}")));
        overrides.extend(self.side_px.map(|side_px| format!("side_px={side_px}")));
        Ok(Recipe {
            datasets: self.datasets,
            sampling_weights: self.sampling_weights,
            keypoint_file: self.keypoints,
            class_map: self.class_map,
            cutouts: self.cutouts,
            decoys: self.decoys,
            recolor_to_red: self.redden,
            initialization,
            input_px: self.input,
            confidence: self.conf,
            seed: self.seed,
            hyperparameters: Hyperparameters::preset(self.preset.unwrap_or(family), &overrides)?,
        })
    }
}

/// candle's thread pool competes with the kernels' own, and the allocator releases memory that the next step
/// needs. Only environment variables prevent both, and a running process cannot safely set them.
fn reexec_with_tuned_environment() -> anyhow::Result<()> {
    const VARIABLE: &str = "CANDLE_NUM_THREADS";
    if env::var_os(VARIABLE).is_some() {
        return Ok(());
    }
    Err(Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .envs([(VARIABLE, "1"), ("MIMALLOC_PURGE_DELAY", "30000")])
        .exec()
        .into())
}

pub fn run_subcommand(args: Args) -> anyhow::Result<()> {
    reexec_with_tuned_environment()?;
    let out = args.output_path.clone();
    let resume = args.resume;
    let device = args.device;
    let overwrite = args.overwrite;
    let recipe = args.into_recipe()?;
    if resume && Trainer::has_finished(&recipe, &out) {
        return output::print_line(format_args!(
            "{}: this run has finished already",
            out.display()
        ));
    }
    overwrite.check_file(&out)?;
    // An unfinished run owns its plots, and the trainer refuses its checkpoint without --resume.
    if !resume && !out.with_added_extension("checkpoint").exists() {
        overwrite.check_files(
            ["samples.jpg", "curves.svg"].map(|suffix| out.with_added_extension(suffix)),
        )?;
    }
    let progress_bar = output::create_progress_bar(0, "images read");
    let mut trainer = Trainer::new(recipe, &out, resume, &mut |completed_count, total_count| {
        progress_bar.set_length(total_count as u64);
        progress_bar.set_position(completed_count as u64);
    })?
    .with_device(device)?;
    drop(progress_bar);
    trainer.notices().iter().for_each(|notice| eprintln!("{notice}"));
    run_training_loop(&mut trainer)?;
    print_result(&trainer.finish()?, &out)
}

fn run_training_loop(trainer: &mut Trainer) -> anyhow::Result<()> {
    let (first_step, steps) = trainer.step_counts();
    eprintln!(
        "training from step {first_step} to {steps}, on {}",
        trainer.gpu_name().unwrap_or("the CPU")
    );
    let progress_bar = output::create_progress_bar(steps, "steps").with_position(first_step as u64);
    progress_bar.reset_eta();
    let started_at = Instant::now();
    let mut saved_at = started_at;
    while !trainer.is_done() {
        if let Some(ValidationRecord { step, loss, scores }) = trainer.advance()? {
            let images_per_s = ((step - first_step) * trainer.batch_size()) as f64
                / started_at.elapsed().as_secs_f64();
            let loss = loss.map_or("the start".into(), |loss| {
                format!("loss {loss:.3}, {images_per_s:.0} images/s")
            });
            progress_bar
                .suspend(|| eprintln!("step {step}/{steps}: {loss}{}", format_val_scores(scores)));
            saved_at = Instant::now();
        } else if saved_at.elapsed() > CHECKPOINT_PERIOD {
            trainer.save_checkpoint()?;
            saved_at = Instant::now();
        }
        progress_bar.set_position(trainer.step_counts().0 as u64);
    }
    if trainer.step_counts().0 < steps {
        progress_bar
            .suspend(|| eprintln!("stopping early, since the score on val has stopped rising"));
    }
    Ok(())
}

fn format_val_scores(scores: Option<Scores>) -> String {
    scores.map_or_else(String::new, |val| {
        format!(", val mAP50 {:.3}, mAP50-95 {:.3}", val.map50, val.map50_95)
    })
}

fn print_result(
    TrainingResult { model, validation, initial, trained }: &TrainingResult,
    out: &Path,
) -> anyhow::Result<()> {
    let (step, scores) =
        validation.map_or((0, None), |validation| (validation.step, validation.scores));
    if step == 0 {
        eprintln!("no step scored better than the start, so the model has the start's weights");
    }
    output::print_line(format_args!(
        "wrote {} from step {step}{}, confidence {:.2}, classes {}",
        out.display(),
        format_val_scores(scores),
        model.confidence(),
        model.classes().join(", ")
    ))?;
    let saved = if step == 0 { initial.or(*trained) } else { *trained };
    if let Some(ValidationSummary { counts, .. }) =
        saved.filter(|summary| summary.confidence == model.confidence())
    {
        let Counts { label_count, true_positives, false_positives } = counts;
        let advice = if true_positives == 0 { "; it needs more steps, or more images" } else { "" };
        output::print_line(format_args!(
            "in val it finds {true_positives} of {label_count} fruit, with {false_positives} false boxes{advice}"
        ))?;
    }
    let Some((initial, trained)) = initial.zip(*trained) else { return Ok(()) };
    print_comparison(&initial, &trained)?;
    if step > 0 && trained.counts.compute_f1_score() < initial.counts.compute_f1_score() {
        eprintln!(
            "the new model is worse on val than the old: its F1 score is {:.3}, against {:.3}",
            trained.counts.compute_f1_score(),
            initial.counts.compute_f1_score()
        );
    }
    Ok(())
}

/// Prints the results on `val` of the initial and the trained model, one row for each.
fn print_comparison(
    initial: &ValidationSummary,
    trained: &ValidationSummary,
) -> anyhow::Result<()> {
    output::print_line(format_args!(
        "\non val  confidence  boxes  found  false     F1  mAP50  mAP50-95  axis error"
    ))?;
    for (name, summary) in [("old", initial), ("new", trained)] {
        let ValidationSummary { confidence, counts, scores, keypoints } = summary;
        let Counts { label_count, true_positives, false_positives } = counts;
        let f1_score = counts.compute_f1_score();
        let map50 = scores.map_or(0.0, |scores| scores.map50);
        let map50_95 = scores.map_or(0.0, |scores| scores.map50_95);
        let axis_error = keypoints
            .map_or("-".into(), |scores| format!("{:.1} deg", scores.median_axis_error_deg));
        output::print_line(format_args!(
            "{name:<7} {confidence:>10.2} {label_count:>6} {true_positives:>6} {false_positives:>6} {f1_score:>6.3} {map50:>6.3} {map50_95:>9.3} {axis_error:>11}"
        ))?;
    }
    Ok(())
}
