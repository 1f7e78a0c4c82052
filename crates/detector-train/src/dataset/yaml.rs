//! A YOLO dataset's `data.yaml`, which names its classes and the images of each split.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_norway::{Mapping, Value};

use super::files::{DatasetFiles, check_text_encoding, get_stem, has_extension, read_text};
use super::path_resolver::{PathResolver, list_directory};
use super::yolo::RowFormat;
use super::{Dataset, Split, collect_samples, create_mixed_formats_error, yolo};
use detector::error::PathContext;
use detector::{Error, Result};

/// Finds the dataset's YAML file in `directory`, if it has one.
pub fn find_yaml_file(directory: &Path) -> Result<Option<PathBuf>> {
    let is_description =
        |file: &PathBuf| has_extension(file, &["yaml", "yml"]) && !get_stem(file).starts_with('.');
    let all: Vec<_> = list_directory(directory).filter(is_description).collect();
    match all.iter().find(|file| get_stem(file) == "data" || all.len() == 1) {
        None if !all.is_empty() => Err(Error::file(
            directory,
            "it contains several .yaml files; give the path of the dataset's",
        )),
        file => Ok(file.cloned()),
    }
}

pub fn read_dataset(file: &Path) -> Result<Dataset> {
    // Parsing as a `Mapping` rejects duplicate keys.
    let fields: Mapping = serde_norway::from_str(&read_text(file)?).with_path(file)?;
    let fields: BTreeMap<String, Value> =
        fields.into_iter().filter_map(|(key, value)| Some((to_text(&key)?, value))).collect();
    let field = |name: &str| {
        fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let row_format = field("kpt_shape").map_or(Ok(RowFormat::BoxOrPolygon), parse_keypoint_shape);
    let row_format = row_format.with_path(file)?;
    let directory = file.parent().unwrap_or(file);
    // `path` is often that of the machine on which the set was made.
    let roots: Vec<_> = field("path")
        .and_then(to_text)
        .map(|root| directory.join(root))
        .into_iter()
        .chain([directory.into()])
        .collect();

    let mut dataset = Dataset::default();
    let mut splits = Vec::new();
    let mut resolver = PathResolver::default();
    for (key, value) in &fields {
        let Ok(split) = key.parse::<Split>() else { continue };
        let entries = value.as_sequence().map_or(std::slice::from_ref(value), Vec::as_slice);
        for entry in entries.iter().filter_map(to_text).filter(|entry| !entry.is_empty()) {
            let cause = format!("`{key}` names {entry}, which was not found");
            match resolver.resolve_entry(&roots, &entry) {
                Some(path) => splits.push((split, resolver.collect_files(&path, &roots)?)),
                // Roboflow declares a test split even when there is none.
                None if split == Split::Test => {
                    dataset.notices.push(Error::file(file, cause).to_string())
                }
                None => drop(dataset.missing.insert(split, cause + "; correct that, or delete it")),
            }
        }
    }
    dataset.classes = match field("names") {
        Some(names) => parse_class_names(names).ok_or_else(|| {
            Error::file(file, "`names` must list the classes, or number them from 0")
        })?,
        None => yolo::read_class_list(&DatasetFiles::list(&Path::new(".").join(directory))?)?
            .ok_or_else(|| Error::file(file, "it has no `names`, and there is no classes.txt"))?,
    };
    dataset
        .classes
        .iter()
        .try_for_each(|name| check_text_encoding(name).map(drop))
        .with_path(file)?;
    yolo::check_class_lists(
        &mut dataset,
        &DatasetFiles::new(directory, list_directory(directory).collect()),
        file,
    )?;
    for (split, files) in &splits {
        let labeled = yolo::collect_labeled_samples(&mut dataset, files, row_format)?;
        yolo::check_class_lists(&mut dataset, files, file)?;
        if let Some((unread, _)) =
            files.find_paired_label_like_files().find(|(_, image)| !labeled.contains_key(image))
        {
            return Err(create_mixed_formats_error(unread));
        }
        for sample in collect_samples(files, labeled)? {
            dataset.splits.entry(*split).or_default().push(sample);
        }
    }
    Ok(dataset)
}

fn parse_keypoint_shape(shape: &Value) -> std::result::Result<RowFormat, String> {
    let shape: Vec<_> =
        shape.as_sequence().into_iter().flatten().filter_map(Value::as_u64).collect();
    match shape[..] {
        [2, 2] => Ok(RowFormat::Pose),
        [2, 3] => Ok(RowFormat::PoseWithVisibility),
        _ => Err(format!(
            "`kpt_shape` is {shape:?}, not [2, 2] or [2, 3]; label the keypoints `base` and `tip`, or export the set for object detection"
        )),
    }
}

fn to_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn parse_class_names(names: &Value) -> Option<Vec<String>> {
    if let Some(listed) = names.as_sequence() {
        return listed.iter().map(to_text).collect();
    }
    let numbered = names
        .as_mapping()?
        .iter()
        .map(|(number, name)| to_text(number)?.parse().ok().zip(to_text(name)));
    let numbered: BTreeMap<usize, String> = numbered.collect::<Option<_>>()?;
    numbered.keys().copied().eq(0..numbered.len()).then(|| numbered.into_values().collect())
}
