//! The command-line client of the picking daemon, and the tools that run without it.

mod bench;
mod bundle;
mod calibrate;
mod count;
mod describe;
mod detect;
mod doctor;
mod dry_run;
mod emulate;
mod eval;
mod export;
mod failures;
mod fit_ripeness;
mod hil;
mod history;
mod jog;
mod manual;
mod network_args;
mod output;
mod path_args;
mod render;
mod replay;
mod request;
mod sim;
mod status;
mod terminal_prompt;
mod train;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use control::request::Request;
use pickd::service::default_socket_path;

use self::request::Completion;

/// Training allocates and frees large buffers at every step, and mimalloc retains their pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Operates a dragon-fruit picking robot
#[derive(Parser)]
#[command(name = "pickctl", version)]
struct Cli {
    /// Path of the daemon's control socket [default: the same as pickd's]
    #[arg(long = "socket", global = true, value_name = "PATH", env = "PICKD_SOCKET")]
    socket_path: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Pick all pickable fruit at this station, or resume after a pause
    Start {
        /// Return only when this station is complete, and print its result
        #[arg(long)]
        wait: bool,
    },
    /// Decelerate to a halt with the cutter safe; returns once the arm is stationary
    Pause,
    /// Retreat from the plants, deliver a held fruit and move to the survey pose; returns on arrival
    Home,
    /// Trigger the software emergency stop, which latches until a reset
    Stop,
    /// Clear a fault or a stop whose cause has been removed; never moves the arm
    Reset,
    /// Move the arm slowly, by one given step or from the keyboard
    Jog(jog::Args),
    /// Show the daemon's status
    Status(status::Args),
    /// Show totals, rates and failure causes, or list the attempts
    History(history::Args),
    /// Check the settings, devices, model, calibration, disk and clock; never moves the arm
    Doctor(doctor::Args),
    /// Plan picks from a live or recorded camera; never moves the arm
    DryRun(dry_run::Args),
    /// Replay a recording through the controller, and show the first divergence
    Replay(replay::Args),
    /// Export the frames of failed picks from recordings, as a dataset to relabel and train on
    Failures(failures::Args),
    /// Archive the settings, versions, log and last fault's recording, without the token
    Bundle(bundle::Args),
    /// Harvest simulated orchards, without the daemon
    Sim(sim::Args),
    /// Run the commissioning checks on real or simulated devices, without the daemon
    Hil(hil::Args),
    /// Calibrate the arm, the camera, the tool and the force sensor, without the daemon
    Calibrate(calibrate::Args),
    /// Serve the simulated arm, control box and camera to other programs
    Emulate(emulate::Args),
    /// Detect fruit in images
    Detect(detect::Args),
    /// Count the fruit along a row, in a video or an image sequence
    Count(count::Args),
    /// Evaluate a model on a labelled dataset
    Eval(eval::Args),
    /// Train a model
    Train(train::Args),
    /// Fit the ripeness colour model to labelled images
    FitRipeness(fit_ripeness::Args),
    /// Export a model as ONNX
    Export(export::Args),
    /// Show a model's classes, thresholds, blocks, size and cost
    Describe(describe::Args),
    /// Render a labelled training dataset from simulated orchards
    Render(render::Args),
    /// Benchmark the perception pipeline and the simulator
    Bench(bench::Args),
    /// Generate the man pages and shell completions
    Manual(manual::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let socket_path = cli.socket_path.unwrap_or_else(default_socket_path);
    output::report_result(run_command(cli.command, &socket_path))
}

fn run_command(command: Command, socket_path: &Path) -> anyhow::Result<()> {
    use Completion::{OnAccepted, OnFinished};

    match command {
        Command::Start { wait: true } => {
            request::run_subcommand(socket_path, Request::Start, OnFinished)
        }
        Command::Start { wait: false } => {
            request::run_subcommand(socket_path, Request::Start, OnAccepted)
        }
        Command::Pause => request::run_subcommand(socket_path, Request::Pause, OnFinished),
        Command::Home => request::run_subcommand(socket_path, Request::Home, OnFinished),
        Command::Stop => request::run_subcommand(socket_path, Request::Stop, OnAccepted),
        Command::Reset => request::run_subcommand(socket_path, Request::Reset, OnAccepted),
        Command::Jog(args) => jog::run_subcommand(socket_path, &args),
        Command::Status(args) => status::run_subcommand(socket_path, &args),
        Command::History(args) => history::run_subcommand(socket_path, &args),
        Command::Doctor(args) => doctor::run_subcommand(socket_path, &args),
        Command::DryRun(args) => dry_run::run_subcommand(socket_path, &args),
        Command::Replay(args) => replay::run_subcommand(socket_path, &args),
        Command::Failures(args) => failures::run_subcommand(&args),
        Command::Bundle(args) => bundle::run_subcommand(socket_path, &args),
        Command::Sim(args) => sim::run_subcommand(&args),
        Command::Hil(args) => hil::run_subcommand(args),
        Command::Calibrate(args) => calibrate::run_subcommand(socket_path, &args),
        Command::Emulate(args) => emulate::run_subcommand(socket_path, args),
        Command::Detect(args) => detect::run_subcommand(&args),
        Command::Count(args) => count::run_subcommand(&args),
        Command::Eval(args) => eval::run_subcommand(&args),
        Command::Train(args) => train::run_subcommand(args),
        Command::FitRipeness(args) => fit_ripeness::run_subcommand(&args),
        Command::Export(args) => export::run_subcommand(&args),
        Command::Describe(args) => describe::run_subcommand(&args),
        Command::Render(args) => render::run_subcommand(&args),
        Command::Bench(args) => bench::run_subcommand(&args),
        Command::Manual(args) => {
            manual::run_subcommand(&args, [Cli::command(), pickd::service::args::Args::command()])
        }
    }
}
