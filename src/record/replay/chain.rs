//! Finds the files that the replay of a recording needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::record::flight::RecordingReader;
use crate::record::format::HeaderV1;

/// The quota holds fewer files than this, so a longer chain contains a cycle.
const MAX_CHAIN_LENGTH: usize = 100;

/// Consecutive recordings, of which the first starts with a controller snapshot.
pub struct RecordingChain {
    /// The header of the first file.
    pub header: HeaderV1,
    /// Oldest first.
    pub paths: Vec<PathBuf>,
}

/// Follows the headers back from `last_path` to a file that has a snapshot.
pub fn resolve_chain(last_path: &Path) -> anyhow::Result<RecordingChain> {
    let mut paths = vec![last_path.to_owned()];
    while paths.len() < MAX_CHAIN_LENGTH {
        let first_path = paths[0].display();
        let (header, _) =
            RecordingReader::open(&paths[0]).with_context(|| first_path.to_string())?;
        if header.snapshot.is_some() {
            return Ok(RecordingChain { header, paths });
        }
        let previous_file = header.previous_file.with_context(|| {
            format!(
                "{first_path} starts after a gap in the recording, so it can be viewed but not replayed"
            )
        })?;
        let previous_path =
            last_path.with_file_name(Path::new(&previous_file).file_name().unwrap_or_default());
        ensure!(
            previous_path.exists(),
            "{first_path} starts during a harvest, and needs the preceding file {}",
            previous_path.display()
        );
        paths.insert(0, previous_path);
    }
    bail!("{}: the headers of its preceding files form a cycle", last_path.display())
}
