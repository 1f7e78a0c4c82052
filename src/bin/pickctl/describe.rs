//! `pickctl describe`

use std::path::PathBuf;

use detector::{Block, Model, ModelSummary};

use crate::{network_args, output};

#[derive(clap::Args)]
pub struct Args {
    /// Model file [default: the embedded model]
    #[arg(long, value_name = "FILE", conflicts_with = "network")]
    model: Option<PathBuf>,
    #[command(flatten)]
    new_network: network_args::NetworkArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print every layer instead, as JSON
    #[arg(long)]
    layers: bool,
}

pub fn run_subcommand(args: &Args) -> anyhow::Result<()> {
    let model = Model::open_or_embedded(args.model.as_deref())?;
    let summary = match args.new_network.build_architecture(None)? {
        Some(architecture) => ModelSummary::from_architecture(architecture, model.classes().into()),
        None => ModelSummary::from_model(&model),
    };
    if args.layers {
        return output::print_json(&summary.layers_to_json());
    } else if args.json {
        return output::print_json(&summary);
    }
    for (number, Block { kind, output: [channels, height, width] }) in
        summary.blocks.iter().enumerate()
    {
        output::print_line(format_args!(
            "{number:>3} {kind:<16} {channels:>5} × {height} × {width}"
        ))?;
    }
    let fields = serde_json::to_value(&summary)?;
    let mut fields = fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !["blocks", "run"].contains(&key.as_str()));
    fields.try_for_each(|(key, value)| match value.as_f64().filter(|_| value.is_f64()) {
        Some(number) => output::print_line(format_args!("{key}: {number:.2}")),
        None => output::print_line(format_args!("{key}: {value}")),
    })
}
