//! Resolves the paths in a `data.yaml`, which may have been written on another machine.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use super::files::{DatasetFiles, iter_non_blank_lines, read_text, strip_quotes};
use detector::{Error, Result, image_io, normalize_name};

pub fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let listing = Path::new(".").join(directory).read_dir().into_iter().flatten().flatten();
    listing.map(move |entry| directory.join(entry.file_name()))
}

#[derive(Default)]
pub struct PathResolver {
    /// Cached directory listings, keyed by normalised file name.
    listings: HashMap<PathBuf, HashMap<String, PathBuf>>,
}

impl PathResolver {
    /// Resolves `entry` under one of `roots`. Roboflow writes `../train/images` for a directory
    /// beside the file, so that interpretation is tried first. A path from another machine is
    /// matched by its suffix.
    pub fn resolve_entry(&mut self, roots: &[PathBuf], entry: &str) -> Option<PathBuf> {
        let entry = strip_quotes(entry).replace('\\', "/");
        let suffixes = entry.match_indices('/').map(|(index, _)| &entry[index + 1..]);
        let suffixes =
            suffixes.filter(|suffix| !["", "images"].contains(&suffix.trim_end_matches('/')));
        let mut candidates = [entry.trim_start_matches("../"), &entry].into_iter().chain(suffixes);
        candidates.find_map(|entry| {
            roots.iter().find_map(|root| self.resolve_ignoring_case(&root.join(entry)))
        })
    }

    fn resolve_ignoring_case(&mut self, path: &Path) -> Option<PathBuf> {
        if path.as_os_str().is_empty() || path.symlink_metadata().is_ok() {
            return Some(path.into());
        }
        let directory = self.resolve_ignoring_case(path.parent()?)?;
        let name = path.file_name()?;
        let listing = self.listings.entry(directory).or_insert_with_key(|directory| {
            let named = |entry: PathBuf| {
                Some((normalize_name(&entry.file_name()?.to_string_lossy()), entry))
            };
            list_directory(directory).filter_map(named).collect()
        });
        listing.get(&normalize_name(&name.to_string_lossy())).cloned()
    }

    /// The images that a directory holds or a text file lists, and the label files that go with them.
    pub fn collect_files(&mut self, path: &Path, roots: &[PathBuf]) -> Result<DatasetFiles> {
        if path.is_dir() {
            let mut files = image_io::list_files(path)?;
            if let Some(labels) =
                to_labels_path(path).and_then(|labels| self.resolve_ignoring_case(&labels))
            {
                let all = image_io::list_files(&labels)?;
                files.extend(all.into_iter().filter(|file| !image_io::is_image(file)));
            }
            return Ok(DatasetFiles::new(path, files));
        }
        let roots: Vec<_> =
            path.parent().map(PathBuf::from).into_iter().chain(roots.iter().cloned()).collect();
        let mut files = Vec::new();
        for (row, line) in iter_non_blank_lines(&read_text(path)?) {
            let image = self
                .resolve_entry(&roots, row)
                .ok_or_else(|| Error::at_line(path, line, format!("{row} was not found")))?;
            let sibling = image.with_extension("txt");
            let mut labels = to_labels_path(&sibling).into_iter().chain([sibling]);
            files.extend(labels.find_map(|file| self.resolve_ignoring_case(&file)));
            files.push(image);
        }
        Ok(DatasetFiles::new(path, files))
    }
}

/// `path` with its last `images` component replaced by `labels`.
fn to_labels_path(path: &Path) -> Option<PathBuf> {
    let mut parts: Vec<_> = path.components().collect();
    *parts.iter_mut().rev().find(|part| part.as_os_str().eq_ignore_ascii_case("images"))? =
        Component::Normal("labels".as_ref());
    Some(parts.into_iter().collect())
}
