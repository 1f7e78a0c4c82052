//! LabelMe's and Supervisely's labels: a JSON file of shapes for each image.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use detector::error::PathContext;
use detector::{Error, Rect, Result, image_io};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::files::{DatasetFiles, LineIndex, read_text};
use super::sample::{RawLabel, Units};
use super::{Dataset, Sample};

/// The keys of both formats. Shapes are kept as raw text, so that errors can give a line number.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LabelFile<'a> {
    /// LabelMe's shapes and image.
    #[serde(borrow)]
    shapes: Option<Vec<&'a RawValue>>,
    image_path: Option<String>,
    image_width: Option<f32>,
    image_height: Option<f32>,
    /// Supervisely's objects and image size.
    #[serde(borrow)]
    objects: Option<Vec<&'a RawValue>>,
    size: Option<ImageSize>,
}

#[derive(Deserialize)]
struct ImageSize {
    width: f32,
    height: f32,
}

#[derive(Deserialize)]
struct LabelMeShape {
    label: String,
    points: Vec<(f32, f32)>,
    shape_type: Option<String>,
    flags: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SuperviselyObject {
    class_title: String,
    geometry_type: Option<String>,
    points: Option<SuperviselyPoints>,
    #[serde(default)]
    tags: Vec<Value>,
}

#[derive(Deserialize)]
struct SuperviselyPoints {
    exterior: Vec<(f32, f32)>,
}

/// One shape of either format.
struct LabeledShape {
    class: String,
    kind: String,
    /// `None` for a point or a line.
    extent: Option<Rect>,
    attributes: Vec<String>,
}

type ShapeParser = fn(&str) -> std::result::Result<LabeledShape, String>;

fn parse_labelme_shape(json: &str) -> std::result::Result<LabeledShape, String> {
    let shape: LabelMeShape = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let kind = shape.shape_type.unwrap_or_else(|| "polygon".into());
    let extent = match (kind.as_str(), &shape.points[..]) {
        ("point" | "points" | "line" | "linestrip", _) => None,
        ("circle", &[(centre_x, centre_y), (x, y)]) => {
            let diameter = 2.0 * (x - centre_x).hypot(y - centre_y);
            Some(Rect::from_centre(centre_x, centre_y, diameter, diameter))
        }
        (_, points) => Some(Rect::bounding(points.iter().copied())),
    };
    let set_flags = shape.flags.into_iter().flatten().filter(|(_, value)| *value != false);
    Ok(LabeledShape {
        class: shape.label,
        kind,
        extent,
        attributes: set_flags.map(|(name, _)| name).collect(),
    })
}

fn parse_supervisely_object(json: &str) -> std::result::Result<LabeledShape, String> {
    let object: SuperviselyObject =
        serde_json::from_str(json).map_err(|error| error.to_string())?;
    let kind = object.geometry_type.unwrap_or_else(|| "polygon".into());
    let extent = match (kind.as_str(), object.points) {
        ("point" | "line" | "graph", _) => None,
        // The coordinates are pixel indices, and the last row and column belong to the shape.
        ("rectangle" | "polygon", Some(points)) => {
            let indices = Rect::bounding(points.exterior);
            Some(Rect::new(indices.left, indices.top, indices.right + 1.0, indices.bottom + 1.0))
        }
        _ => {
            return Err(format!(
                "the geometry `{kind}` is not read; convert it to rectangles or polygons"
            ));
        }
    };
    let tag_names = object
        .tags
        .iter()
        .map(|tag| tag.get("name").unwrap_or(tag).as_str().unwrap_or("tag").into());
    Ok(LabeledShape { class: object.class_title, kind, extent, attributes: tag_names.collect() })
}

/// Reads a directory, if it holds such labels.
pub fn read_dataset(files: &DatasetFiles) -> Result<Option<Dataset>> {
    let mut dataset = Dataset::default();
    let mut samples = Vec::new();
    let mut image_paths = Vec::new();
    for path in files.with_extension("json") {
        if let Some((sample, stated_image)) = read_sample(path, &mut dataset)? {
            image_paths.push(locate_image(path, stated_image, files));
            samples.push(sample);
        }
    }
    if samples.is_empty() {
        return Ok(None);
    }
    let mut labeled = BTreeMap::new();
    let mut orphans = Vec::new();
    for (sample, image) in samples.into_iter().zip(files.pair_with_images(&image_paths, None)) {
        let Some(image) = image else {
            orphans.push(sample.label_file);
            continue;
        };
        if let Some(other) = labeled.insert(image, Sample { image: image.into(), ..sample }) {
            let cause = format!("another file also labels {}; remove one", image.display());
            return Err(Error::file(&other.label_file, cause));
        }
    }
    dataset.report_orphans(&orphans);
    dataset.with_images(files, labeled).map(Some)
}

/// The path by which to pair `label_file` with its image. A stated path is stale after files are renamed,
/// so the file's own name takes precedence.
fn locate_image(label_file: &Path, stated_image: Option<String>, files: &DatasetFiles) -> PathBuf {
    // Supervisely appends `.json` to the image's whole name.
    let without_extension = label_file.with_extension("");
    if image_io::is_image(&without_extension) {
        return without_extension;
    }
    match stated_image.as_deref().and_then(|path| path.rsplit(['/', '\\']).next()) {
        Some(name) if files.find_paired_image(label_file).is_none() => {
            label_file.with_file_name(name)
        }
        _ => label_file.to_owned(),
    }
}

/// Returns the labels of `path` and the image path that it states, or `None` for another kind of file.
fn read_sample(path: &Path, dataset: &mut Dataset) -> Result<Option<(Sample, Option<String>)>> {
    let text = read_text(path)?;
    let has_keys = |keys: [&str; 2]| keys.iter().all(|key| text.contains(key));
    if !has_keys(["\"shapes\"", "\"imagePath\""]) && !has_keys(["\"objects\"", "\"size\""]) {
        return Ok(None);
    }
    let file: LabelFile = serde_json::from_str(&text).with_path(path)?;
    let (shapes, parse_shape): (_, ShapeParser) = match (file.shapes, file.objects) {
        (Some(shapes), _) => (shapes, parse_labelme_shape),
        (None, Some(objects)) => (objects, parse_supervisely_object),
        (None, None) => return Ok(None),
    };
    let lines = LineIndex::new(&text);
    let mut raw_labels = Vec::new();
    for (raw, number) in shapes.iter().zip(1..) {
        let line = lines.find_line_number(raw.get().as_ptr().addr() - text.as_ptr().addr());
        let create_error =
            |cause: String| Error::at_line(path, line, format!("shape {number}: {cause}"));
        let shape = parse_shape(raw.get()).map_err(create_error)?;
        let Some(rect) = shape.extent else {
            dataset.count_skipped(format!("the shape `{}`, which has no area", shape.kind), path);
            continue;
        };
        for name in &shape.attributes {
            dataset.count_skipped(format!("the attribute `{name}`"), path);
        }
        let label =
            dataset.create_label(&shape.class, rect).map_err(|cause| create_error(cause.into()))?;
        raw_labels.push(RawLabel { label, line });
    }
    let size = match file.size {
        Some(size) => [size.width, size.height],
        None => [file.image_width, file.image_height].map(Option::unwrap_or_default),
    };
    Ok(Some((
        Sample { units: Units::Pixels(size), raw_labels, ..Sample::empty(path) },
        file.image_path,
    )))
}
