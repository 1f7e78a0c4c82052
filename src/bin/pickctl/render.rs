//! `pickctl render`

use std::path::PathBuf;

use pickd::overwrite::OverwritePolicy;
use pickd::sim_harness::synthetic_dataset::{self, LabelFormat};
use rayon::prelude::*;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty directory for the dataset
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// The number of frames
    #[arg(long, default_value_t = 2000)]
    count: u32,
    /// Write YOLO pose labels, with the keypoints `base` and `tip`
    #[arg(long)]
    keypoints: bool,
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    args.overwrite.check_empty_directory(&args.out)?;
    let format = if args.keypoints { LabelFormat::Pose } else { LabelFormat::Detection };
    synthetic_dataset::create_dataset(&args.out, format)?;
    let progress_bar = output::create_progress_bar(args.count as usize, "frames");
    (0..args.count).into_par_iter().try_for_each(|index| {
        synthetic_dataset::add_sample(&args.out, index, format).map(|()| progress_bar.inc(1))
    })?;
    drop(progress_bar);
    output::print_line(format_args!("wrote {} frames to {}", args.count, args.out.display()))
}
