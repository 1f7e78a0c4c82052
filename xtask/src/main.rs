//! The long checks that CI omits, and packaging. The manual gives the results.

mod baselines;
mod compare;
mod gpu;
mod package;
mod pose_model;
mod process;
mod results;

use std::path::{Path, PathBuf};

use clap::Parser;

use crate::baselines::Device;
use crate::process::{create_cargo_command, run_cargo, run_command};

/// The test modules that have a longer form, or tests that only the sweep runs.
const SWEEP_FILTER: &str = "controller:: faults:: stop_latency:: obstacles:: records:: dashboard:: \
    count:: commissioning_end_to_end:: serial:: unknown_arm:: calibration_routines:: retry_limits::";
/// The number of random event sequences in the controller's property test.
const SWEEP_SEQUENCE_COUNT: &str = "100000";
const FUZZ_TARGETS: [&str; 4] = ["arm_command", "arm_feedback", "box_reply", "box_server"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every fault in every step, random faults and requests, obstacles, 1,000 picks, 50 kills,
    /// 50 replays and 100,000 event sequences. Needs an idle machine
    Sweep {
        /// The first seed. PICKD_LAST_SEED ends the seeded sweeps early
        #[arg(long, env = "PICKD_FIRST_SEED", default_value_t = 1)]
        seed: u64,
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Assert the picking targets on 100 standard and 50 windy orchards, and on the test images
    Acceptance {
        /// The first seed
        #[arg(long, env = "PICKD_FIRST_SEED", default_value_t = 1)]
        seed: u64,
        /// The directory that contains the reference `scenarios/` and `data/`
        #[arg(long = "shared", env = "PICKD_SHARED", value_name = "DIR")]
        shared_directory: PathBuf,
    },
    /// Measure the picking results in 700 simulated harvests
    Results(results::Args),
    /// Check that two builds of pickctl give identical results, apart from message text
    Compare(compare::Args),
    /// Time the detector against YOLO26n and other runtimes, installed with pip. Needs an idle machine
    #[command(name = "peers")]
    Baselines {
        /// Models to time in addition to the embedded one
        models: Vec<PathBuf>,
    },
    /// Check that Ultralytics' ONNX exports give its own predictions in pickctl. Installs it with pip
    Ultralytics,
    /// Check the CUDA path against the CPU, and time it against PyTorch. Needs nvcc and a GPU
    Gpu,
    /// Test the CUDA path and the ZED driver on stubs of their libraries. Needs nvcc and libclang
    #[command(name = "stand-ins")]
    Stubs {
        /// The include directory of the CUDA toolkit
        cuda_headers: PathBuf,
    },
    /// Train the pose model from its data, and write it to crates/detector/model
    Model(pose_model::Args),
    /// Build the Debian packages in target/packages
    Package(package::Args),
    /// Run mutation tests of the safety gate and the interlock. Needs `cargo install --locked cargo-mutants`
    Mutants,
    /// Fuzz each decoder. Needs `cargo install --locked cargo-fuzz`
    Fuzz {
        /// The duration for each target
        #[arg(long, default_value_t = 600)]
        seconds: u32,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Sweep { seed, filter } => run_sweep(seed, filter.as_deref().unwrap_or(SWEEP_FILTER)),
        Task::Acceptance { seed, shared_directory } => run_acceptance(seed, &shared_directory),
        Task::Results(args) => results::measure_results(&args),
        Task::Compare(args) => compare::compare_programs(&args),
        Task::Baselines { models } => baselines::run_benchmark(&models, Device::Cpu),
        Task::Ultralytics => baselines::check_ultralytics_agreement(),
        Task::Gpu => gpu::test_on_gpu(),
        Task::Stubs { cuda_headers } => gpu::test_on_stubs(&cuda_headers),
        Task::Model(args) => pose_model::rebuild_model(&args),
        Task::Package(args) => package::build_packages(&args),
        Task::Mutants => run_mutation_tests(),
        Task::Fuzz { seconds } => run_fuzzers(seconds),
    }
}

fn run_sweep(first_seed: u64, filter: &str) -> anyhow::Result<()> {
    let mut command = create_cargo_command(&format!(
        "test --release --no-fail-fast --lib --test integration \
         -- --include-ignored --nocapture {filter}"
    ));
    command.env("PICKD_FULL_SWEEP", "1");
    command.env("PICKD_FIRST_SEED", first_seed.to_string());
    command.env("PICKD_SEQUENCES", SWEEP_SEQUENCE_COUNT);
    run_command(&mut command)
}

fn run_acceptance(first_seed: u64, shared_directory: &Path) -> anyhow::Result<()> {
    let mut command = create_cargo_command(
        "test --release --test integration -- --ignored --nocapture acceptance:: pick_pipeline::",
    );
    command.env("PICKD_FULL_SWEEP", "1");
    command.env("PICKD_FIRST_SEED", first_seed.to_string());
    command.env("PICKD_SHARED", std::path::absolute(shared_directory)?);
    run_command(&mut command)
}

fn run_mutation_tests() -> anyhow::Result<()> {
    const MUTANTS: &str = "mutants --gitignore true --output target";
    const CONTROL_BOX: &str = "firmware-protocol/src/control_box";
    // The excluded files are the gate's inputs and outputs. The controller's tests cover them.
    run_cargo(&format!(
        "{MUTANTS} --package pickd-safety --exclude crates/safety/src/fault.rs \
         --exclude crates/safety/src/robot_state/*.rs --profile mutants"
    ))?;
    // The gate delegates its keep-out check to this file, so the gate's tests must catch its mutants.
    run_cargo(&format!(
        "{MUTANTS} --package pickd-settings --file crates/settings/src/keep_out.rs \
         --test-package pickd-safety --profile mutants"
    ))?;
    run_cargo(&format!(
        "{MUTANTS} --package pickd-firmware-protocol --file {CONTROL_BOX}/interlock.rs \
         --file {CONTROL_BOX}/force.rs --profile release"
    ))
}

fn run_fuzzers(seconds: u32) -> anyhow::Result<()> {
    for target in FUZZ_TARGETS {
        run_cargo(&format!("fuzz run -s none {target} -- -max_total_time={seconds}"))?;
    }
    Ok(())
}
