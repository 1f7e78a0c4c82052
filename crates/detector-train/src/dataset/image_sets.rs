//! The lists in Pascal VOC's `ImageSets/Main`, which put images in their splits.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::files::{DatasetFiles, get_stem, iter_non_blank_lines, parse_listed_stem, read_text};
use super::{Dataset, Split};
use detector::{Error, Result};

/// Moves the images that are listed into their splits.
pub fn apply_image_sets(mut dataset: Dataset, files: &DatasetFiles) -> Result<Dataset> {
    let images: HashSet<String> = files.images().map(get_stem).collect();
    let mut listed = HashMap::<String, BTreeSet<Split>>::new();
    let lists = files.with_extension("txt");
    for file in
        lists.filter(|file| file.parent().is_some_and(|directory| get_stem(directory) == "main"))
    {
        let Ok(split) = get_stem(file).parse::<Split>() else { continue };
        let text = read_text(file)?;
        let (found, unknown): (Vec<_>, Vec<_>) = iter_non_blank_lines(&text)
            .partition(|(row, _)| images.contains(&parse_listed_stem(row)));
        if let Some((row, line)) = unknown.first() {
            let count = unknown.len();
            let all = unknown.len() + found.len();
            let cause = format!("no image is named `{row}`; {count} of {all} rows match no image");
            if found.is_empty() {
                return Err(Error::at_line(file, *line, cause));
            } else {
                dataset.notices.push(Error::at_line(file, *line, cause).to_string());
            }
        }
        for (row, line) in found {
            let splits = listed.entry(parse_listed_stem(row)).or_default();
            if splits.insert(split) && splits.len() > 1 && splits.contains(&Split::Train) {
                let cause = format!("`{row}` is listed both for training and for evaluation");
                return Err(Error::at_line(file, line, cause));
            }
        }
    }
    for (split, samples) in std::mem::take(&mut dataset.splits) {
        for sample in samples {
            for split in listed.get(&get_stem(&sample.image)).unwrap_or(&BTreeSet::from([split])) {
                dataset.splits.entry(*split).or_default().push(sample.clone());
            }
        }
    }
    Ok(dataset)
}
