//! Differential test of two builds of `pickctl`, to show that a refactoring changed no behaviour.
//!
//! Both builds must run on one machine, since floating-point results depend on its SIMD instructions.

mod cases;
mod difference;
mod program;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, ensure};

use self::cases::{Case, Comparison, list_cases};
use self::difference::{compare_bytes, compare_json_files, compare_tensors};
use self::program::{Program, STDOUT_FILE};
use crate::process::{build_pickctl, get_repository_path};

const MAX_PRINTED_DIFFERENCES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// The pickctl from before the change
    old_pickctl: PathBuf,
    /// The pickctl from after the change [default: a release build of this checkout]
    new_pickctl: Option<PathBuf>,
    /// Run only the cases whose names contain one of these, such as `fault-arm,rig-,train`
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    filter: Vec<String>,
    /// The old program's config/paper.toml, if it cannot read this checkout's
    #[arg(long, value_name = "FILE")]
    old_paper: Option<PathBuf>,
    /// The directory of both programs' outputs. The old program's are reused [default: target/compare]
    #[arg(long = "cache", value_name = "DIR")]
    cache_directory: Option<PathBuf>,
    /// The number of cases to run in parallel
    #[arg(long = "jobs", value_name = "N", default_value = "2")]
    job_count: NonZeroUsize,
}

/// One case for each program. They differ only in the settings of the `paper` case.
struct CasePair {
    old: Case,
    new: Case,
}

/// Prints the result of each case as it ends. Fails if any case differs or cannot be run.
pub fn compare_programs(args: &Args) -> anyhow::Result<()> {
    let cases = select_cases(args)?;
    let new_pickctl = args.new_pickctl.clone().map_or_else(|| build_pickctl(""), Ok)?;
    let cache_directory =
        args.cache_directory.clone().unwrap_or_else(|| get_repository_path("target/compare"));
    let old = Program::with_cached_outputs(&args.old_pickctl, &cache_directory)?;
    let new = Program::with_fresh_outputs(&new_pickctl, &cache_directory, &old)?;
    for input in cases.iter().filter_map(|pair| pair.old.input) {
        old.generate_input(input)?;
    }

    let queue = Mutex::new(cases.iter());
    let failed_names = Mutex::new(Vec::new());
    let take_next_case = || queue.lock().expect("no job panics under this lock").next();
    std::thread::scope(|scope| {
        for _ in 0..args.job_count.get() {
            scope.spawn(|| {
                while let Some(pair) = take_next_case() {
                    let name = pair.new.name.as_str();
                    let differences = compare_case(pair, &old, &new)
                        .unwrap_or_else(|error| vec![format!("error: {error:#}")]);
                    print_result(name, &differences);
                    if !differences.is_empty() {
                        failed_names.lock().expect("no job panics under this lock").push(name);
                    }
                }
            });
        }
    });

    let failed_names = failed_names.into_inner().expect("no job panics under this lock");
    println!("{} of {} cases are identical", cases.len() - failed_names.len(), cases.len());
    ensure!(failed_names.is_empty(), "repeat the others with --filter {}", failed_names.join(","));
    Ok(())
}

fn select_cases(args: &Args) -> anyhow::Result<Vec<CasePair>> {
    let list_with_paper_settings = |path: &Path| {
        let settings = fs::read_to_string(path);
        settings
            .map(|settings| list_cases(&settings))
            .with_context(|| format!("cannot read {}", path.display()))
    };
    let paper_path = get_repository_path("config/paper.toml");
    let old_cases = list_with_paper_settings(args.old_paper.as_ref().unwrap_or(&paper_path))?;
    let new_cases = list_with_paper_settings(&paper_path)?;
    let mut pairs: Vec<CasePair> =
        old_cases.into_iter().zip(new_cases).map(|(old, new)| CasePair { old, new }).collect();
    if !args.filter.is_empty() {
        pairs.retain(|pair| args.filter.iter().any(|text| pair.new.name.contains(text)));
    }
    ensure!(!pairs.is_empty(), "no case matches --filter {}", args.filter.join(","));
    Ok(pairs)
}

/// Runs both programs, and returns the differences between their outputs.
fn compare_case(pair: &CasePair, old: &Program, new: &Program) -> anyhow::Result<Vec<String>> {
    let old_directory = old.run_case(&pair.old)?;
    let new_directory = new.run_case(&pair.new)?;
    let compare_stdout =
        || compare_json_files(&old_directory.join(STDOUT_FILE), &new_directory.join(STDOUT_FILE));
    match pair.new.comparison {
        Comparison::Json => compare_stdout(),
        Comparison::JsonAndReplay => {
            let differences = [new.replay_recordings(&old_directory)?, compare_stdout()?].concat();
            if differences.is_empty() {
                // A recording takes about 30 MB, and is of use only for examining a difference.
                fs::remove_dir_all(new_directory.join("recordings"))?;
            }
            Ok(differences)
        }
        Comparison::Bytes(path) => {
            compare_bytes(&old_directory.join(path), &new_directory.join(path))
        }
        Comparison::Tensors(path) => {
            compare_tensors(&old_directory.join(path), &new_directory.join(path))
        }
    }
}

/// Prints with one call, so that the lines of parallel jobs do not interleave.
fn print_result(case_name: &str, differences: &[String]) {
    let status = if differences.is_empty() { "identical" } else { "DIFFERENT" };
    let mut text = format!("{status}  {case_name}");
    for difference in differences.iter().take(MAX_PRINTED_DIFFERENCES) {
        text += &format!("\n    {difference}");
    }
    if differences.len() > MAX_PRINTED_DIFFERENCES {
        text += &format!("\n    and {} more", differences.len() - MAX_PRINTED_DIFFERENCES);
    }
    println!("{text}");
}
