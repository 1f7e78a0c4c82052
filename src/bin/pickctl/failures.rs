//! `pickctl failures`: exports the frames of failed picks as a dataset.

use std::path::PathBuf;

use pickd::overwrite::OverwritePolicy;
use pickd::record::export::export_failed_picks;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings
    #[arg(required = true, value_name = "FILE")]
    recordings: Vec<PathBuf>,
    /// Output directory for the dataset
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    overwrite: OverwritePolicy,
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    let image_count = output::with_spinner("reading", || {
        export_failed_picks(&args.recordings, &args.output_directory, args.overwrite)
    })?;
    output::print_line(format_args!(
        "wrote {image_count} images to {}; the labels are the model's predictions, so correct them \
         before training",
        args.output_directory.display()
    ))
}
