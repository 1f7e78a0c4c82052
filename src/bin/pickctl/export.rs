//! `pickctl export`

use std::path::PathBuf;

use anyhow::ensure;
use detector::Model;
use detector_train::onnx;
use pickd::overwrite::OverwritePolicy;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Model file [default: the embedded model]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The ONNX file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// The input's size, such as 448x256 [default: a square of the model's input size]
    #[arg(long, value_name = "WxH", value_parser = parse_size)]
    size: Option<(u32, u32)>,
}

fn parse_size(text: &str) -> Result<(u32, u32), &'static str> {
    let sides = text.split_once(['x', 'X', '×']);
    sides
        .and_then(|(width, height)| width.parse().ok().zip(height.parse().ok()))
        .ok_or("expected a size such as 448x256")
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    let model = Model::open_or_embedded(args.model.as_deref())?;
    let out = args.out.display();
    ensure!(
        Model::open_or_embedded(Some(&args.out)).is_err(),
        "{out}: this would overwrite a model; give --out another name"
    );
    args.overwrite.check_file(&args.out)?;
    let (width, height) = onnx::export(&model, args.size, &args.out)?;
    output::print_line(format_args!("wrote {out} for images of {width}×{height}"))
}
