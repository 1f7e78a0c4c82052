//! `pickctl manual`: generates the man pages and shell completions.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap_complete::Shell;
use pickd::overwrite::OverwritePolicy;

const SHELLS: [Shell; 3] = [Shell::Bash, Shell::Zsh, Shell::Fish];

#[derive(clap::Args)]
pub struct Args {
    /// Output directory, which receives the subdirectories `man` and `completions`
    #[arg(value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    overwrite: OverwritePolicy,
}

pub fn run_subcommand(args: &Args, commands: [clap::Command; 2]) -> anyhow::Result<()> {
    let man_directory = args.output_directory.join("man");
    let completions_directory = args.output_directory.join("completions");
    for command in &commands {
        // zsh's completion file starts with an underscore.
        let is_output = |name: &str| name.trim_start_matches('_').starts_with(command.get_name());
        args.overwrite.check_matching_files(&man_directory, is_output)?;
        args.overwrite.check_matching_files(&completions_directory, is_output)?;
    }
    for command in commands {
        generate_files(command, &man_directory, &completions_directory)
            .with_context(|| args.output_directory.display().to_string())?;
    }
    Ok(())
}

fn generate_files(
    mut command: clap::Command,
    man_directory: &Path,
    completions_directory: &Path,
) -> io::Result<()> {
    std::fs::create_dir_all(man_directory)?;
    std::fs::create_dir_all(completions_directory)?;
    clap_mangen::generate_to(command.clone(), man_directory)?;
    let program_name = command.get_name().to_owned();
    for shell in SHELLS {
        clap_complete::generate_to(shell, &mut command, &program_name, completions_directory)?;
    }
    Ok(())
}
