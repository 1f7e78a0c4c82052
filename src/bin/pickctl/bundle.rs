//! `pickctl bundle`: archives the files that a bug report needs.

use std::path::{Path, PathBuf};

use pickd::overwrite::OverwritePolicy;
use pickd::record::{bundle, get_unix_time};

use crate::output;
use crate::path_args::{RigArgs, query_daemon_status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rig: RigArgs,
    /// Output archive [default: pickd-bundle-TIME.tar.gz]
    #[arg(long = "out", value_name = "FILE")]
    output_path: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
}

pub fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    let default_path = || format!("pickd-bundle-{}.tar.gz", get_unix_time().as_secs()).into();
    let output_path = args.output_path.clone().unwrap_or_else(default_path);
    let daemon_status = query_daemon_status(socket_path);
    args.overwrite.remove_existing_file(&output_path)?;
    let settings_file = args.rig.resolve_settings_file(daemon_status.as_ref());
    let state_directory = args.rig.state.resolve_directory(daemon_status.as_ref());
    let entry_names = output::with_spinner("archiving", || {
        bundle::write_bundle(
            &output_path,
            settings_file.as_deref(),
            &state_directory,
            daemon_status,
        )
    })?;
    output::print_line(format_args!("wrote {}: {}", output_path.display(), entry_names.join(", ")))
}
