//! Labelled images, in the form of YOLO, Pascal VOC, COCO, CVAT, LabelMe or Supervisely.

mod class_map;
mod coco;
mod cvat;
pub(crate) mod files;
mod image_sets;
mod keypoint_file;
mod path_resolver;
mod rotation;
mod sample;
mod shape_json;
mod voc;
mod xml;
mod yaml;
mod yolo;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

pub use self::class_map::{ClassMapping, apply_class_map};
use self::files::{DatasetFiles, check_text_encoding, has_extension};
pub use self::sample::Sample;
use detector::error::PathContext;
use detector::{Error, Label, Rect, Result, normalize_name};

/// A dataset split.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    strum::Display,
    strum::EnumString,
)]
#[strum(ascii_case_insensitive, serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Split {
    /// For training.
    #[strum(to_string = "train", serialize = "training")]
    Train,
    /// For validation and model selection.
    #[strum(to_string = "val", serialize = "valid", serialize = "validation")]
    Val,
    /// For the final evaluation.
    #[strum(to_string = "test", serialize = "testing")]
    Test,
}

/// A dataset on disk. Its labels have been read; its images have not.
#[derive(Debug, Default)]
pub struct Dataset {
    source: PathBuf,
    classes: Vec<String>,
    splits: BTreeMap<Split, Vec<Sample>>,
    /// The error message for each declared split that was not found.
    missing: BTreeMap<Split, String>,
    notices: Vec<String>,
    /// For each kind of shape or attribute that is not used: its count, and the first file that has it.
    skipped: BTreeMap<String, (usize, PathBuf)>,
}

impl Dataset {
    /// Opens a dataset by its directory, its `data.yaml` or a COCO file.
    pub fn open(path: &Path) -> Result<Self> {
        let mut dataset = if path.metadata().with_path(path)?.is_dir() {
            match yaml::find_yaml_file(path)? {
                Some(description) => yaml::read_dataset(&description)?,
                None => Self::discover(&DatasetFiles::list(path)?)?,
            }
        } else if has_extension(path, &["json"]) {
            coco::read_file(path)?
        } else if has_extension(path, &["yaml", "yml"]) {
            yaml::read_dataset(path)?
        } else {
            return Err(Error::file(
                path,
                "a dataset is a directory, a data.yaml or a COCO .json file",
            ));
        };
        if dataset.splits.is_empty() {
            let notices = dataset.missing.values().chain(&dataset.notices);
            let notices = notices.map(|notice| format!("; {notice}"));
            return Err(Error::file(
                path,
                format!("no images were found{}", notices.collect::<String>()),
            ));
        }
        for (kind, (count, file)) in std::mem::take(&mut dataset.skipped) {
            dataset
                .notices
                .push(format!("{}: {kind} is not used; the dataset has {count}", file.display()));
        }
        Ok(Self { source: path.to_owned(), ..dataset })
    }

    /// Reads a directory that has no `data.yaml`, detecting its label format.
    fn discover(files: &DatasetFiles) -> Result<Self> {
        let candidates = [
            voc::read_dataset(files)?,
            shape_json::read_dataset(files)?,
            coco::read_dataset(files)?,
            cvat::read_dataset(files)?,
        ];
        let mut candidates: Vec<Self> = candidates.into_iter().flatten().collect();
        let selected = if !candidates.is_empty() {
            candidates.remove(0)
        } else if let Some(dataset) = yolo::read_dataset(files)? {
            dataset
        } else if let Some(file) = files.find_label_like_files().next() {
            return Err(create_mixed_formats_error(file));
        } else {
            Self::default().with_images(files, BTreeMap::new())?
        };
        // Copies of the labels in a second format are common, and harmless if the selected format
        // covers the same images.
        let covered: HashSet<&Path> =
            selected.iter_labeled_samples().map(|(_, image)| image).collect();
        let read_files: HashSet<&Path> =
            selected.splits.values().flatten().map(|sample| &*sample.label_file).collect();
        let unread =
            files.find_paired_label_like_files().filter(|(file, _)| !read_files.contains(file));
        let mut others = candidates
            .iter()
            .flat_map(Self::iter_labeled_samples)
            .chain(unread)
            .chain(yolo::iter_non_empty_label_files(files));
        if let Some((file, _)) = others.find(|(_, image)| !covered.contains(image)) {
            return Err(create_mixed_formats_error(file));
        }
        drop(others);
        Ok(selected)
    }

    /// A label of the class `name`, which is added to the classes if it is new.
    fn create_label(&mut self, name: &str, rect: Rect) -> std::result::Result<Label, &'static str> {
        Ok(Label::new(register_class(&mut self.classes, check_text_encoding(name.trim())?), rect))
    }

    /// Counts a shape or an attribute of `file` that is not used, for a notice.
    fn count_skipped(&mut self, kind: String, file: &Path) {
        self.skipped.entry(kind).or_insert_with(|| (0, file.to_owned())).0 += 1;
    }

    /// Adds a notice about `count` images that no label file of `format` lists.
    fn report_unlisted(&mut self, count: usize, format: &str) {
        if count > 0 {
            self.notices.push(format!("{count} images that no {format} file lists are skipped"));
        }
    }

    /// Adds every image, under its directory's split.
    fn with_images(
        mut self,
        files: &DatasetFiles,
        labeled: BTreeMap<&Path, Sample>,
    ) -> Result<Self> {
        for sample in collect_samples(files, labeled)? {
            let split = files.find_split(&sample.image).unwrap_or(Split::Train);
            self.splits.entry(split).or_default().push(sample);
        }
        Ok(self)
    }

    /// The label file and the image of each sample that has labels.
    fn iter_labeled_samples(&self) -> impl Iterator<Item = (&Path, &Path)> {
        let labeled = self.splits.values().flatten().filter(|sample| sample.has_labels());
        labeled.map(|sample| (&*sample.label_file, sample.image.as_path()))
    }

    /// Adds a notice about labels whose image is missing.
    fn report_orphans(&mut self, orphans: &[impl AsRef<Path>]) {
        if let Some(first) = orphans.first() {
            let count = orphans.len();
            let first = first.as_ref().display();
            self.notices.push(format!(
                "labels for {count} images that were not found are skipped, such as {first}"
            ));
        }
    }

    /// The names of its classes.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Messages about files that were skipped.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// A line for each split, with its counts of images and boxes.
    pub fn describe_splits(&self) -> impl Iterator<Item = String> {
        self.splits.iter().map(|(split, samples)| {
            let raw_labels = || samples.iter().flat_map(|sample| &sample.raw_labels);
            let boxes = self.classes.iter().enumerate().map(|(class, name)| {
                format!(
                    "; {} {name}",
                    raw_labels().filter(|raw_label| raw_label.label.class == class).count()
                )
            });
            let unlabeled_count = samples.iter().filter(|sample| !sample.has_labels()).count();
            let source = self.source.display();
            let images = samples.len();
            let boxes = boxes.collect::<String>();
            let keypoints = match samples.iter().map(Sample::count_keypoint_labels).sum() {
                0_usize => String::new(),
                count => format!("; {count} with keypoints"),
            };
            format!(
                "{source}, {split}: {images} images, {unlabeled_count} of them with no fruit{boxes}{keypoints}"
            )
        })
    }

    /// Whether any image in `split` has a label.
    pub fn has_labels(&self, split: Split) -> bool {
        self.splits.get(&split).is_some_and(|samples| samples.iter().any(Sample::has_labels))
    }

    /// Whether any label in `split` has keypoints.
    pub fn has_keypoints(&self, split: Split) -> bool {
        let mut samples = self.splits.get(&split).into_iter().flatten();
        samples.any(|sample| sample.count_keypoint_labels() > 0)
    }

    /// Whether it has images in `split`, or declares that split.
    pub fn has(&self, split: Split) -> bool {
        self.splits.contains_key(&split) || self.missing.contains_key(&split)
    }

    /// A split's samples, with their class indices remapped by name to `classes`.
    pub fn list_samples(&self, split: Split, classes: &[String]) -> Result<Vec<Sample>> {
        if let Some(cause) = self.missing.get(&split) {
            return Err(Error::file(&self.source, cause));
        }
        let samples = self.splits.get(&split).ok_or_else(|| {
            let known: Vec<String> = self.splits.keys().map(Split::to_string).collect();
            Error::file(
                &self.source,
                format!("there is no split `{split}`; it has: {}", known.join(", ")),
            )
        })?;
        let numbers: Vec<_> =
            self.classes.iter().map(|name| find_class_index(classes, name)).collect();
        let number = |class: usize| {
            numbers[class].ok_or_else(|| {
                let name = &self.classes[class];
                let known = classes.join(", ");
                format!(
                    "class `{name}` is not one of the model's classes: {known}; map it with --class-map {name}=CLASS"
                )
            })
        };
        samples.iter().map(|sample| sample.remap_classes(number)).collect()
    }
}

/// A sample for every image. Those not in `labeled` have no fruit.
fn collect_samples(
    files: &DatasetFiles,
    mut labeled: BTreeMap<&Path, Sample>,
) -> Result<Vec<Sample>> {
    for image in files.images() {
        let same_stem = files.find_paired_image(image).filter(|same_stem| *same_stem != image);
        if let Some(sample) = same_stem.and_then(|same_stem| labeled.get(same_stem)) {
            let [one, other] = [image, &sample.image].map(Path::display);
            let cause = format!("it could be for {one} or for {other}; rename or remove one");
            return Err(Error::file(&sample.label_file, cause));
        }
    }
    let sample = |image| labeled.remove(image).unwrap_or_else(|| Sample::empty(image));
    Ok(files.images().map(sample).collect())
}

fn create_mixed_formats_error(file: &Path) -> Error {
    Error::file(
        file,
        "these labels would be lost; save all in one format: YOLO, Pascal VOC, COCO, CVAT XML, LabelMe or Supervisely",
    )
}

/// The index of `name` in `classes`, ignoring letter case and Unicode normalisation.
pub(crate) fn find_class_index(classes: &[String], name: &str) -> Option<usize> {
    classes.iter().position(|class| class == name || normalize_name(class) == normalize_name(name))
}

/// As [`find_class_index`], adding the class if it is new.
pub(crate) fn register_class(classes: &mut Vec<String>, name: &str) -> usize {
    find_class_index(classes, name).unwrap_or_else(|| {
        classes.push(name.to_owned());
        classes.len() - 1
    })
}
