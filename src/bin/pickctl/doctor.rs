//! `pickctl doctor`: diagnoses a rig without moving it.

use std::path::Path;

use anyhow::ensure;
use pickd::doctor::{self, CheckRecord, CheckStatus};

use crate::output;
use crate::path_args::{RigArgs, query_daemon_status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rig: RigArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    let daemon_status = query_daemon_status(socket_path);
    let daemon_status = daemon_status.as_ref();
    let settings_file = args.rig.resolve_settings_file(daemon_status);
    let state_directory = args.rig.state.resolve_directory(daemon_status);
    let mut records = Vec::new();
    let on_record = |record: CheckRecord| {
        if !args.json {
            let CheckRecord { name, status, detail } = &record;
            _ = output::print_line(format_args!("{status:8}{name:14}{detail}"));
        }
        records.push(record);
    };
    doctor::run_checks(settings_file.as_deref(), &state_directory, daemon_status, on_record).await;
    let has_passed = records.iter().all(|record| record.status != CheckStatus::Failed);
    if args.json {
        output::print_json(&serde_json::json!({ "ok": has_passed, "checks": records }))?;
    }
    ensure!(has_passed, output::AlreadyReported);
    Ok(())
}
