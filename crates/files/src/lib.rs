//! File helpers that the crates share: bounded reading of text, and atomic writes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, ensure};

/// Far above the size of any settings file or scenario.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// The mode of a file that the daemon must read, although it may run as another user than the writer.
pub const WORLD_READABLE_MODE: u32 = 0o644;

/// Reads a hand-written text file of up to 1 MiB. It is decoded as UTF-8, or as UTF-16 if it has that
/// byte order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| path.display().to_string())?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "{}: the file is over 1 MiB", path.display());
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

/// Creates `directory` and its parents, if they do not exist.
pub fn create_directory(directory: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(directory).with_context(|| directory.display().to_string())
}

/// Replaces the file at `path` atomically and durably: writes and syncs a temporary file, renames it,
/// and syncs the directory. The file gets the permissions `mode`, regardless of the umask.
pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let directory = std::path::absolute(path)?.with_file_name("");
    let mut temporary_file = tempfile::NamedTempFile::new_in(&directory)?;
    temporary_file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
    temporary_file.write_all(bytes)?;
    temporary_file.as_file().sync_all()?;
    temporary_file.persist(path)?;
    File::open(directory)?.sync_all()
}

/// Whether both paths exist and resolve to the same inode.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let get_inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    get_inode(first).is_some_and(|inode| Some(inode) == get_inode(second))
}
