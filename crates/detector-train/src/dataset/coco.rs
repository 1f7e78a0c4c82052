//! COCO labels: one JSON file for many images.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::files::{DatasetFiles, LineIndex, check_text_encoding, parse_split_name, read_text};
use super::rotation::bound_rotated_box;
use super::sample::{RawLabel, Units};
use super::{Dataset, Sample, Split, find_class_index, register_class};
use detector::error::PathContext;
use detector::{Error, Keypoints, Label, Rect, Result};

#[derive(Deserialize)]
struct Coco<'a> {
    images: Vec<Image>,
    /// Kept as raw text, so that errors can give a line number.
    #[serde(borrow, default)]
    annotations: Vec<&'a RawValue>,
    categories: Vec<Category>,
}

/// Ids are numbers in the standard, and strings in some tools.
#[derive(Deserialize)]
struct Image {
    id: Value,
    file_name: String,
    width: Option<f32>,
    height: Option<f32>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Value,
    category_id: Value,
    bbox: [f32; 4],
    #[serde(default)]
    iscrowd: Value,
    /// x, y and visibility of each keypoint that its category names.
    keypoints: Option<Vec<f32>>,
    attributes: Option<CvatAttributes>,
}

/// CVAT's extension.
#[derive(Default, Deserialize)]
struct CvatAttributes {
    /// In degrees, about the centre of `bbox`.
    #[serde(default)]
    rotation: f32,
    #[serde(flatten)]
    others: HashMap<String, Value>,
}

#[derive(Deserialize)]
struct Category {
    id: Value,
    name: String,
    supercategory: Option<String>,
    keypoints: Option<Vec<String>>,
}

impl Category {
    fn get_keypoint_names(&self) -> &[String] {
        self.keypoints.as_deref().unwrap_or_default()
    }

    /// The indices of the keypoints named `base` and `tip`.
    fn find_keypoint_indices(&self) -> Option<[usize; 2]> {
        let names = self.get_keypoint_names();
        Some([find_class_index(names, "base")?, find_class_index(names, "tip")?])
    }

    /// Selects `base` and `tip` from an annotation's `values`; `None` unless both are labelled.
    fn select_keypoints(&self, values: &[f32]) -> std::result::Result<Option<Keypoints>, String> {
        let Some(indices) = self.find_keypoint_indices().filter(|_| !values.is_empty()) else {
            return Ok(None);
        };
        let expected_len = 3 * self.get_keypoint_names().len();
        if values.len() != expected_len {
            return Err(format!(
                "`keypoints` has {} values, expected {expected_len}",
                values.len()
            ));
        }
        let [base, tip] = indices.map(|index| {
            let [x, y, visibility] = values.as_chunks().0[index];
            (visibility > 0.0).then_some([x, y])
        });
        Ok(base.zip(tip).map(|(base, tip)| Keypoints { base, tip }))
    }
}

/// Reads a directory, if it holds such labels.
pub fn read_dataset(files: &DatasetFiles) -> Result<Option<Dataset>> {
    let mut dataset: Option<Dataset> = None;
    for file in files.with_extension("json") {
        let text = read_text(file)?;
        // Other JSON files are skipped, but a malformed one is reported, since it may be the
        // labels.
        let is_coco = ["\"file_name\"", "\"category_id\""].iter().any(|key| text.contains(key));
        if is_coco && text.trim_start().starts_with('{')
            || serde_json::from_str::<IgnoredAny>(&text).is_err()
        {
            add_file(dataset.get_or_insert_default(), file, &text, files)?;
        }
    }
    let Some(mut dataset) = dataset else { return Ok(None) };
    let mut listed = HashMap::new();
    for Sample { image, label_file, .. } in dataset.splits.values().flatten() {
        if let Some(other) =
            listed.insert(image.as_path(), label_file).filter(|other| *other != label_file)
        {
            let image = image.display();
            let other = other.display();
            return Err(Error::file(
                label_file,
                format!("{other} also lists {image}; name one of the two as the dataset"),
            ));
        }
    }
    let unlisted_count = files.images().filter(|image| !listed.contains_key(image)).count();
    dataset.report_unlisted(unlisted_count, "COCO");
    Ok(Some(dataset))
}

/// Reads one COCO file. Its images are under its directory, or under the parent if that is
/// `annotations`.
pub fn read_file(file: &Path) -> Result<Dataset> {
    let file = &std::path::absolute(file).with_path(file)?;
    let is_annotations_directory = |directory: &&Path| {
        directory.file_name().is_some_and(|name| name.eq_ignore_ascii_case("annotations"))
    };
    let root = file
        .ancestors()
        .skip(1)
        .find(|directory| !is_annotations_directory(directory))
        .unwrap_or(file);
    let mut dataset = Dataset::default();
    add_file(&mut dataset, file, &read_text(file)?, &DatasetFiles::list(root)?)?;
    Ok(dataset)
}

/// The canonical form of an id, equal for 1, 1.0 and "1".
fn canonicalize_id(value: &Value) -> String {
    let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    written.strip_suffix(".0").map_or(written.clone(), str::to_owned)
}

fn check_unique_ids<'a>(
    ids: impl Iterator<Item = &'a Value>,
    kind: &str,
) -> std::result::Result<(), String> {
    let mut seen_ids = HashSet::new();
    let duplicate = ids.map(canonicalize_id).find(|id| !seen_ids.insert(id.clone()));
    duplicate.map_or(Ok(()), |id| {
        Err(format!("two {kind} have the id {id}, as after a merge; renumber one"))
    })
}

fn add_file(dataset: &mut Dataset, file: &Path, text: &str, files: &DatasetFiles) -> Result<()> {
    let coco: Coco = serde_json::from_str(text)
        .map_err(|error| Error::file(file, format!("not valid COCO JSON: {error}")))?;
    let lines = LineIndex::new(text);
    let line_of =
        |raw: &RawValue| lines.find_line_number(raw.get().as_ptr().addr() - text.as_ptr().addr());
    check_unique_ids(coco.images.iter().map(|image| &image.id), "images").with_path(file)?;
    check_unique_ids(coco.categories.iter().map(|category| &category.id), "categories")
        .with_path(file)?;
    if coco.annotations.is_empty() {
        dataset.notices.push(Error::file(file, "it has no `annotations`").to_string());
    }
    // Roboflow lists the project's name as a category, which is only the others' parent.
    let is_parent = |parent: &Category| {
        coco.categories.iter().any(|other| {
            other.id != parent.id && other.supercategory.as_ref() == Some(&parent.name)
        })
    };
    for category in coco.categories.iter().filter(|category| !is_parent(category)) {
        register_class(
            &mut dataset.classes,
            check_text_encoding(category.name.trim()).with_path(file)?,
        );
    }

    for category in &coco.categories {
        let names = category.get_keypoint_names();
        if !names.is_empty() && category.find_keypoint_indices().is_none() {
            let cause = format!(
                "the keypoints {names:?} of `{}` are skipped; name two of them `base` and `tip`",
                category.name
            );
            dataset.notices.push(Error::file(file, cause).to_string());
        }
    }

    let categories: HashMap<_, _> =
        coco.categories.iter().map(|category| (canonicalize_id(&category.id), category)).collect();
    let mut raw_labels: HashMap<String, Vec<RawLabel>> =
        coco.images.iter().map(|image| (canonicalize_id(&image.id), Vec::new())).collect();
    for (raw, number) in coco.annotations.iter().zip(1..) {
        let line = line_of(raw);
        let annotation_error =
            |cause: String| Error::at_line(file, line, format!("annotation {number}: {cause}"));
        let parsed = serde_json::from_str(raw.get()).and_then(serde_json::from_value);
        let Annotation {
            image_id,
            category_id,
            bbox: [x, y, width, height],
            iscrowd,
            keypoints,
            attributes,
        } = parsed.map_err(|error| annotation_error(error.to_string()))?;
        let category = categories
            .get(&canonicalize_id(&category_id))
            .ok_or_else(|| annotation_error(format!("no category has the id {category_id}")))?;
        let raw_labels = raw_labels
            .get_mut(&canonicalize_id(&image_id))
            .ok_or_else(|| annotation_error(format!("no image has the id {image_id}")))?;
        if iscrowd == 1 || iscrowd == true {
            dataset.count_skipped(
                "an `iscrowd` annotation, which covers several objects,".into(),
                file,
            );
            continue;
        }
        let attributes = attributes.unwrap_or_default();
        for (name, _) in attributes.others.iter().filter(|(_, value)| **value != false) {
            dataset.count_skipped(format!("the attribute `{name}`"), file);
        }
        let rect = bound_rotated_box(Rect::new(x, y, x + width, y + height), attributes.rotation);
        let class = register_class(&mut dataset.classes, category.name.trim());
        let keypoints =
            category.select_keypoints(&keypoints.unwrap_or_default()).map_err(annotation_error)?;
        raw_labels.push(RawLabel { label: Label { class, rect, keypoints }, line });
    }

    let file_split = file.file_stem().and_then(parse_split_name).or(files.find_split(file));
    let label_file: Arc<Path> = file.into();
    let mut orphans = Vec::new();
    let listed_path: Vec<_> = coco
        .images
        .iter()
        .map(|image| file.with_file_name(image.file_name.replace('\\', "/")))
        .collect();
    for ((image, listed_path), image_file) in
        coco.images.iter().zip(&listed_path).zip(files.pair_with_images(&listed_path, file_split))
    {
        let Some(image_file) = image_file else {
            orphans.push(listed_path);
            continue;
        };
        let split = file_split.or(files.find_split(image_file)).unwrap_or(Split::Train);
        dataset.splits.entry(split).or_default().push(Sample {
            image: image_file.into(),
            label_file: label_file.clone(),
            units: Units::Pixels([image.width, image.height].map(Option::unwrap_or_default)),
            raw_labels: raw_labels.remove(&canonicalize_id(&image.id)).unwrap_or_default(),
            keypoint_records: Vec::new(),
        });
    }
    dataset.report_orphans(&orphans);
    Ok(())
}
