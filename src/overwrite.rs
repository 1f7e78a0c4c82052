//! Protects existing files from commands that write to a path which the user names.

use std::path::Path;

use anyhow::{Context, ensure};

/// The `--overwrite` flag of every command that writes to a path which the user names.
///
/// A command runs its checks before it starts any work.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct OverwritePolicy {
    /// Replace output files that already exist
    #[arg(long)]
    overwrite: bool,
}

impl OverwritePolicy {
    /// Fails if `path` is a regular file, unless `--overwrite` was given.
    pub fn check_file(self, path: impl AsRef<Path>) -> anyhow::Result<()> {
        let path = path.as_ref();
        ensure!(
            self.overwrite || !path.is_file(),
            "{} already exists; name another output path, or add --overwrite to replace it",
            path.display()
        );
        Ok(())
    }

    /// Runs [`Self::check_file`] on each of `paths`.
    pub fn check_files(self, paths: impl IntoIterator<Item: AsRef<Path>>) -> anyhow::Result<()> {
        paths.into_iter().try_for_each(|path| self.check_file(path))
    }

    /// Runs [`Self::check_file`] on each entry of `directory` whose name satisfies `is_output`.
    pub fn check_matching_files(
        self,
        directory: &Path,
        is_output: impl Fn(&str) -> bool,
    ) -> anyhow::Result<()> {
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let outputs = entries.filter(|entry| is_output(&entry.file_name().to_string_lossy()));
        self.check_files(outputs.map(|entry| entry.path()))
    }

    /// Fails if `directory` has any entry, unless `--overwrite` was given.
    pub fn check_empty_directory(self, directory: &Path) -> anyhow::Result<()> {
        let has_entries = directory.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        ensure!(
            self.overwrite || !has_entries,
            "{} is not empty; name another output directory, or add --overwrite to replace files in it",
            directory.display()
        );
        Ok(())
    }

    /// Runs [`Self::check_file`], then removes the file, for a writer that only creates new files.
    pub fn remove_existing_file(self, path: &Path) -> anyhow::Result<()> {
        self.check_file(path)?;
        if path.is_file() {
            std::fs::remove_file(path).with_context(|| path.display().to_string())?;
        }
        Ok(())
    }
}
