//! The directory of recordings: file names, the disk quota, and recovery of an unfinished file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::recovery::{Recovery, get_backup_path, recover_recording};
use crate::record::MIN_FREE_BYTES;

/// A hard link to the recording of the last fault, which keeps that recording from being deleted.
pub const LAST_FAULT_FILE: &str = "last-fault.mcap";
const FILE_PREFIX: &str = "pickd-";
const FILE_SUFFIX: &str = ".mcap";
/// The quota divided by these gives the target size and the maximum size of a file.
const TARGET_FILES_PER_QUOTA: u64 = 64;
const MIN_FILES_PER_QUOTA: u64 = 8;

/// Returns the directory of the recordings in `state_directory`.
pub fn get_recording_directory(state_directory: &Path) -> PathBuf {
    state_directory.join("recordings")
}

/// Lists the files `pickd-N.mcap` in `directory` with their sequence numbers, oldest first.
pub fn list_recordings(directory: &Path) -> Vec<(u64, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut recordings: Vec<_> = entries
        .filter_map(|entry| {
            Some((parse_sequence_number(entry.file_name().to_str()?)?, entry.path()))
        })
        .collect();
    recordings.sort();
    recordings
}

fn parse_sequence_number(file_name: &str) -> Option<u64> {
    file_name.strip_prefix(FILE_PREFIX)?.strip_suffix(FILE_SUFFIX)?.parse().ok()
}

pub(super) struct RecordingDirectory {
    path: PathBuf,
    quota_bytes: u64,
}

impl RecordingDirectory {
    pub fn new(path: &Path, quota_bytes: u64) -> Self {
        Self { path: path.to_owned(), quota_bytes }
    }

    /// A larger file is rotated at the controller's next snapshot.
    pub fn target_file_bytes(&self) -> u64 {
        self.quota_bytes / TARGET_FILES_PER_QUOTA
    }

    /// A larger file is rotated immediately.
    pub fn max_file_bytes(&self) -> u64 {
        self.quota_bytes / MIN_FILES_PER_QUOTA
    }

    fn read_free_bytes(&self) -> anyhow::Result<u64> {
        let filesystem =
            rustix::fs::statvfs(&self.path).with_context(|| self.path.display().to_string())?;
        Ok(filesystem.f_bavail * filesystem.f_frsize)
    }

    pub fn check_free_space(&self) -> anyhow::Result<()> {
        ensure!(
            self.read_free_bytes()? >= MIN_FREE_BYTES,
            "the disk of {} is nearly full (under {} MiB free)",
            self.path.display(),
            MIN_FREE_BYTES >> 20
        );
        Ok(())
    }

    /// Deletes old recordings to make space for a new one, and returns the new one's path.
    pub fn allocate_next_path(&self) -> anyhow::Result<PathBuf> {
        files::create_directory(&self.path)?;
        let recordings = list_recordings(&self.path);
        self.enforce_quota(&recordings)?;
        self.enforce_free_space(&recordings)?;
        self.check_free_space()?;
        let sequence_number = recordings.last().map_or(1, |(number, _)| number + 1);
        Ok(self.path.join(format!("{FILE_PREFIX}{sequence_number:06}{FILE_SUFFIX}")))
    }

    /// Keeps the newest of `recordings` that fit within the quota, and deletes the others.
    fn enforce_quota(&self, recordings: &[(u64, PathBuf)]) -> anyhow::Result<()> {
        // The new file exceeds its maximum size by its last message, so twice that size is reserved.
        let reserved_bytes = 2 * self.max_file_bytes();
        let last_fault = self.path.join(LAST_FAULT_FILE).metadata().ok();
        let last_fault_inode = last_fault.as_ref().map(MetadataExt::ino);
        let mut used_bytes = reserved_bytes + last_fault.as_ref().map_or(0, MetadataExt::size);
        for (_, path) in recordings.iter().rev() {
            if let Ok(metadata) = path.metadata()
                && Some(metadata.ino()) != last_fault_inode
            {
                used_bytes += metadata.size();
            }
            let backup_path = get_backup_path(path);
            used_bytes += backup_path.metadata().map_or(0, |metadata| metadata.size());
            if used_bytes > self.quota_bytes {
                _ = fs::remove_file(backup_path);
                fs::remove_file(path).with_context(|| path.display().to_string())?;
            }
        }
        Ok(())
    }

    /// Deletes the oldest of `recordings`, but never the newest, while the disk is nearly full.
    fn enforce_free_space(&self, recordings: &[(u64, PathBuf)]) -> anyhow::Result<()> {
        let Some((_newest, older_recordings)) = recordings.split_last() else { return Ok(()) };
        for (_, path) in older_recordings {
            if self.read_free_bytes()? < MIN_FREE_BYTES + self.target_file_bytes() {
                _ = fs::remove_file(get_backup_path(path));
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    /// Atomically points [`LAST_FAULT_FILE`] at `file_name`, if the filesystem supports hard links.
    pub fn link_last_fault(&self, file_name: &str) {
        let link_path = self.path.join(LAST_FAULT_FILE);
        let temporary_path = link_path.with_extension("new");
        _ = fs::remove_file(&temporary_path);
        _ = fs::hard_link(self.path.join(file_name), &temporary_path)
            .and_then(|()| fs::rename(&temporary_path, link_path));
        // `rename` leaves both names if they already link to the same file.
        _ = fs::remove_file(&temporary_path);
    }

    /// Makes the newest recording readable by any MCAP reader, if it is unfinished.
    pub fn recover_newest(&self) {
        let Some((_, path)) = list_recordings(&self.path).pop() else { return };
        let is_last_fault = files::is_same_file(&path, &self.path.join(LAST_FAULT_FILE));
        let max_copy_bytes = self.read_free_bytes().unwrap_or(0).saturating_sub(MIN_FREE_BYTES);
        match recover_recording(&path, max_copy_bytes) {
            Ok(Recovery::Unchanged | Recovery::FooterAppended) => {}
            Ok(Recovery::Rebuilt) => {
                tracing::warn!(
                    "{} was truncated or corrupt, and now holds its readable part; the original is {}",
                    path.display(),
                    get_backup_path(&path).display()
                );
                if is_last_fault {
                    self.link_last_fault(&path.file_name().unwrap_or_default().to_string_lossy());
                }
            }
            // This recurs at each retry while the disk is full, which the status already reports.
            Err(error) => tracing::debug!("{} is left unfinished: {error}", path.display()),
        }
    }
}
