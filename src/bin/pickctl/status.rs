//! `pickctl status`: prints the daemon's status.

use std::path::Path;
use std::time::{Duration, Instant};

use control::status::Status;
use pickd::service::RpcRequest;
use pickd::service::client::RpcClient;
use pickd::service::device_health::{describe_health, repeats_fault};

use crate::output;

/// The longest wait for a starting daemon to create its socket.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(3);
const SOCKET_POLL_PERIOD: Duration = Duration::from_millis(30);

#[derive(clap::Args)]
pub struct Args {
    /// Print each status as one line of JSON
    #[arg(long)]
    json: bool,
    /// Keep running, and print each change
    #[arg(long)]
    watch: bool,
}

pub fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    wait_for_socket(socket_path);
    let rpc = RpcRequest { watch: args.watch, ..RpcRequest::default() };
    let mut client = RpcClient::connect(socket_path, rpc)?;
    if args.watch {
        return print_changes(client, args);
    }
    let status = client.receive_status()?;
    if args.json {
        return output::print_json(&status);
    }
    output::print_line(format_summary(&status))?;
    print_details(&status)
}

fn wait_for_socket(socket_path: &Path) {
    let started_at = Instant::now();
    while !socket_path.exists() && started_at.elapsed() < SOCKET_TIMEOUT {
        std::thread::sleep(SOCKET_POLL_PERIOD);
    }
}

/// Prints every status as JSON, or each change of its summary, until the connection ends.
fn print_changes(mut client: RpcClient, args: &Args) -> anyhow::Result<()> {
    let mut last_summary = String::new();
    loop {
        let status = client.receive_status()?;
        if args.json {
            output::print_json(&status)?;
            continue;
        }
        let summary = format_summary(&status);
        if summary != last_summary {
            output::print_line(&summary)?;
            last_summary = summary;
        }
    }
}

fn print_details(status: &Status) -> anyhow::Result<()> {
    for (name, health) in status.devices.list_devices() {
        if repeats_fault(health, status) {
            output::print_line(format_args!("  {name}: see above"))?;
        } else {
            output::print_line(format_args!("  {name}: {}", describe_health(name, health)))?;
        }
    }
    if let Some(position_mm) = status.tool_position_mm {
        output::print_line(format_args!("  tool: at {position_mm:?} mm"))?;
    }
    if let Some(health) = &status.records {
        output::print_line(format_args!("  records: {health}"))?;
    }
    if let Some(directory) = &status.state_directory {
        output::print_line(format_args!("  state directory: {}", directory.display()))?;
    }
    if let Some(url) = &status.dashboard {
        output::print_line(format_args!("  dashboard: {url}"))?;
    }
    Ok(())
}

/// Formats the state and the pick count, followed by a line for each error and each skipped fruit.
pub fn format_summary(status: &Status) -> String {
    let mut summary = status.state.to_string();
    if let Some(step) = status.step {
        summary += &format!(" ({step})");
    }
    summary += &format!(", {} picked", status.picked_count);
    if status.finished {
        summary += &format!(" ({} at this station)", status.station_picked_count);
    }
    if status.holding && status.is_task_complete() {
        summary += ", holding a fruit";
    }
    for message in status.list_error_messages() {
        summary += &format!("\n  {message}");
    }
    if status.is_task_complete() {
        for fruit in &status.skipped {
            summary += &format!("\n  {fruit}");
        }
    }
    summary
}
