//! YOLO labels: a text file for each image, with a row for each box, polygon or pose.

use std::collections::BTreeMap;
use std::path::Path;

use super::files::{DatasetFiles, check_text_encoding, get_stem, iter_non_blank_lines, read_text};
use super::sample::{EDGE_TOLERANCE, RawLabel, Units};
use super::{Dataset, Sample};
use detector::{Error, Keypoints, Label, Rect, Result, normalize_name};

/// The number of values in `class x y width height`.
const BOX_ROW_LEN: usize = 5;

/// What follows the class in a row. A pose is indistinguishable from a polygon, so only `kpt_shape`
/// in `data.yaml` selects it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFormat {
    BoxOrPolygon,
    /// A box, then x and y of `base` and of `tip`.
    Pose,
    /// As `Pose`, with a visibility flag after each keypoint.
    PoseWithVisibility,
}

/// Reads a directory that has no `data.yaml`, if it holds such labels.
pub fn read_dataset(files: &DatasetFiles) -> Result<Option<Dataset>> {
    let Some((first, _)) = iter_non_empty_label_files(files).next() else { return Ok(None) };
    let classes = read_class_list(files)?.ok_or_else(|| {
        Error::file(first, "its classes have no names; list them in classes.txt, one on each line")
    })?;
    let mut dataset = Dataset { classes, ..Dataset::default() };
    let labeled = collect_labeled_samples(&mut dataset, files, RowFormat::BoxOrPolygon)?;
    Ok(Some(dataset.with_images(files, labeled)?))
}

/// Each non-empty label file, with its image.
pub fn iter_non_empty_label_files(files: &DatasetFiles) -> impl Iterator<Item = (&Path, &Path)> {
    let is_non_empty = |file: &Path| read_text(file).map_or(true, |text| !text.trim().is_empty());
    iter_label_files(files)
        .filter_map(move |(file, image)| Some((file, image.filter(|_| is_non_empty(file))?)))
}

fn is_class_list(file: &Path) -> bool {
    get_stem(file) == "classes"
}

fn iter_label_files(files: &DatasetFiles) -> impl Iterator<Item = (&Path, Option<&Path>)> {
    let all: Vec<_> = files.with_extension("txt").filter(|file| !is_class_list(file)).collect();
    let images = files.pair_with_images(&all, None);
    all.into_iter().zip(images)
}

/// LabelImg's `classes.txt` files, and Darknet's `.names` files.
fn find_class_lists(files: &DatasetFiles) -> impl Iterator<Item = &Path> {
    files
        .with_extension("txt")
        .filter(|file| is_class_list(file))
        .chain(files.with_extension("names"))
}

fn read_class_names(file: &Path) -> Result<Vec<String>> {
    let check_name = |(name, line)| {
        check_text_encoding(name)
            .map(String::from)
            .map_err(|cause| Error::at_line(file, line, cause))
    };
    iter_non_blank_lines(&read_text(file)?).map(check_name).collect()
}

/// Fails if a class list among `files` gives a class another number than `yaml_file` does. A list that only
/// has other names is reported as unused.
pub fn check_class_lists(
    dataset: &mut Dataset,
    files: &DatasetFiles,
    yaml_file: &Path,
) -> Result<()> {
    for file in find_class_lists(files) {
        let text = read_text(file)?;
        for (index, (name, line)) in iter_non_blank_lines(&text).enumerate() {
            match super::find_class_index(&dataset.classes, name) {
                Some(yaml_index) if yaml_index != index => {
                    let cause = format!(
                        "`{name}` is class {index} here, but class {yaml_index} in {}; correct one, or delete this file",
                        yaml_file.display()
                    );
                    return Err(Error::at_line(file, line, cause));
                }
                Some(_) => {}
                None => dataset.count_skipped(
                    format!("the class name `{name}`, which the .yaml file lacks,"),
                    file,
                ),
            }
        }
    }
    Ok(())
}

/// The names in the class lists among `files`, which must agree.
pub fn read_class_list(files: &DatasetFiles) -> Result<Option<Vec<String>>> {
    let mut longest: Option<Vec<String>> = None;
    for file in find_class_lists(files) {
        let names = read_class_names(file)?;
        let known = longest.get_or_insert_default();
        if known
            .iter()
            .zip(&names)
            .any(|(known, name)| normalize_name(known) != normalize_name(name))
        {
            return Err(Error::file(
                file,
                format!("another list has the classes {}", known.join(", ")),
            ));
        }
        known.extend(names.into_iter().skip(known.len()));
    }
    Ok(longest)
}

/// The sample of each image that has a label file.
pub fn collect_labeled_samples<'a>(
    dataset: &mut Dataset,
    files: &'a DatasetFiles,
    format: RowFormat,
) -> Result<BTreeMap<&'a Path, Sample>> {
    let mut samples = BTreeMap::new();
    let mut orphans = Vec::new();
    for (file, image) in iter_label_files(files) {
        match (image, read_raw_labels(file, dataset.classes.len(), format)) {
            (Some(image), raw_labels) => {
                let sample = Sample {
                    image: image.into(),
                    label_file: file.into(),
                    units: Units::Normalized,
                    raw_labels: raw_labels?,
                    keypoint_records: Vec::new(),
                };
                samples.insert(image, sample);
            }
            (None, Ok(raw_labels)) if !raw_labels.is_empty() => orphans.push(file),
            // Any other text, such as a README.
            (None, _) => {}
        }
    }
    dataset.report_orphans(&orphans);
    Ok(samples)
}

fn read_raw_labels(file: &Path, classes: usize, format: RowFormat) -> Result<Vec<RawLabel>> {
    let raw_label = |(row, line)| {
        let label =
            parse_row(row, classes, format).map_err(|cause| Error::at_line(file, line, cause))?;
        Ok(RawLabel { label, line })
    };
    iter_non_blank_lines(&read_text(file)?).map(raw_label).collect()
}

fn parse_row(row: &str, classes: usize, format: RowFormat) -> std::result::Result<Label, String> {
    if row.contains(',') && !row.contains('.') {
        return Err("numbers need decimal points, not commas".into());
    }
    let fields = row.split(|character: char| character.is_whitespace() || ",;".contains(character));
    let fields = fields.filter(|field| !field.is_empty());
    if fields.clone().count() == 7 && fields.clone().next_back().is_some_and(|id| !id.contains('.'))
    {
        return Err("it ends like a tracker's row, with a score and an id; remove those".into());
    }
    let values =
        fields.map(|field| field.parse().map_err(|_| format!("`{field}` is not a number")));
    let mut values = values.collect::<std::result::Result<Vec<f32>, _>>()?;
    let keypoints = if format == RowFormat::BoxOrPolygon || values.len() <= BOX_ROW_LEN {
        None
    } else {
        parse_keypoints(&values.split_off(BOX_ROW_LEN), format)?
    };
    let rect = match values[..] {
        [_, x, y, width, height] => Rect::from_centre(x, y, width, height),
        [_, ref points @ ..] if points.len() >= 6 && points.len() % 2 == 0 => {
            Rect::bounding(points.chunks(2).map(|point| (point[0], point[1])))
        }
        _ => {
            let count = values.len();
            return Err(format!(
                "expected `class x y width height` or a class and a polygon, found {count} values"
            ));
        }
    };
    let class = values[0];
    if !(0.0..classes as f32).contains(&class) || class.fract() != 0.0 {
        return Err(format!(
            "class {class} is not one of the {classes} that are named, which count from 0"
        ));
    }
    if !values[1..].iter().all(|value| (-EDGE_TOLERANCE..=1.0 + EDGE_TOLERANCE).contains(value))
        || rect.area() == 0.0
    {
        return Err(
            "x, y, width and height must be fractions of the image size, above 0 and up to 1"
                .into(),
        );
    }
    Ok(Label { class: class as usize, rect, keypoints })
}

/// Parses the values after a pose row's box. A keypoint is unlabelled if its visibility is 0 or, in
/// the format without visibility, if it is at the origin or has a negative coordinate.
fn parse_keypoints(
    values: &[f32],
    format: RowFormat,
) -> std::result::Result<Option<Keypoints>, String> {
    let (base, tip, is_labeled) = match (format, values) {
        (RowFormat::Pose, &[base_x, base_y, tip_x, tip_y]) => {
            let is_unlabeled = |point: &[f32]| {
                point == [0.0; 2] || point.iter().any(|value| *value < -EDGE_TOLERANCE)
            };
            ([base_x, base_y], [tip_x, tip_y], !values.chunks(2).any(is_unlabeled))
        }
        (
            RowFormat::PoseWithVisibility,
            &[base_x, base_y, base_visibility, tip_x, tip_y, tip_visibility],
        ) => ([base_x, base_y], [tip_x, tip_y], base_visibility > 0.0 && tip_visibility > 0.0),
        _ => {
            return Err(format!(
                "{} values follow the box, which does not match `kpt_shape`",
                values.len()
            ));
        }
    };
    let range = -EDGE_TOLERANCE..=1.0 + EDGE_TOLERANCE;
    if is_labeled && !base.iter().chain(&tip).all(|value| range.contains(value)) {
        return Err(format!(
            "the keypoints {base:?} and {tip:?} must be fractions of the image size, from 0 to 1"
        ));
    }
    Ok(is_labeled.then_some(Keypoints { base, tip }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_labels(text: &str) -> Result<Vec<Label>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        Ok(read_raw_labels(file.path(), 2, RowFormat::BoxOrPolygon)?
            .iter()
            .map(|raw_label| raw_label.label)
            .collect())
    }

    #[test]
    fn labels_read_the_same_however_they_were_saved() {
        let expected = [Label::new(1, Rect::new(0.25, 0.375, 0.75, 0.625))];
        for text in [
            "1 0.5 0.5 0.5 0.25",
            "\u{feff}\r\n1\t0.5\t.5\t0.5\t0.25 \r\n\r\n",
            "1.0,0.5,0.5,5e-1,0.25\r",
            "1 0.25 0.5 0.5 0.375 0.75 0.625",
        ] {
            assert_eq!(parse_labels(text).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn invalid_rows_are_rejected_with_their_line_and_cause() {
        for (row, cause) in [
            ("2 0.5 0.5 0.5 0.5", "line 2: class 2"),
            ("0 120 80 30 30", "line 2: x, y, width and height"),
            ("0 0,1 0,1 0,1 0,1", "decimal points"),
            ("0 0.5 0.5 0.5 0.5 0.9", "found 6 values"),
            ("0 0.5 0.5 0.5 0.5 0.9 1", "a score and an id"),
            ("0 nan 0.5 0.5 0.5", "line 2: x, y"),
            ("ripe 0.5 0.5 0.5 0.5", "`ripe` is not a number"),
        ] {
            let error = parse_labels(&format!("\n{row}")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
