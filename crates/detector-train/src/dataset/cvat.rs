//! CVAT's "CVAT for images" export: one XML file for many images.

use std::collections::BTreeMap;
use std::path::Path;

use detector::{Error, Rect, Result};
use roxmltree::Node;

use super::files::DatasetFiles;
use super::sample::{RawLabel, Units};
use super::xml::{XmlFile, iter_named_children};
use super::{Dataset, Sample, Split, rotation};

/// Reads a directory, if it holds such labels.
pub fn read_dataset(files: &DatasetFiles) -> Result<Option<Dataset>> {
    let mut dataset = Dataset::default();
    let mut labeled = BTreeMap::new();
    let mut subsets = BTreeMap::new();
    let mut is_found = false;
    for path in files.with_extension("xml") {
        let file = XmlFile::read(path)?;
        let document = file.parse()?;
        let root = document.root_element();
        if let Some(track) = iter_named_children(root, "track").next() {
            return Err(file
                .create_error(track, "video tracks are not read; export as \"CVAT for images\""));
        }
        let elements: Vec<Node> = iter_named_children(root, "image")
            .filter(|image| image.has_attribute("name"))
            .collect();
        is_found |= !elements.is_empty();
        let listed_paths: Vec<_> = elements
            .iter()
            .map(|element| {
                path.with_file_name(
                    element.attribute("name").unwrap_or_default().replace('\\', "/"),
                )
            })
            .collect();
        let mut orphans = Vec::new();
        let images = files.pair_with_images(&listed_paths, None);
        for ((element, listed_path), image) in elements.iter().zip(&listed_paths).zip(images) {
            let Some(image) = image else {
                orphans.push(listed_path);
                continue;
            };
            let sample = read_sample(&file, *element, image, &mut dataset)?;
            if labeled.insert(image, sample).is_some() {
                let cause = format!("{} is listed a second time; remove one", image.display());
                return Err(file.create_error(*element, cause));
            }
            if let Some(split) =
                element.attribute("subset").and_then(|name| name.parse::<Split>().ok())
            {
                subsets.insert(image, split);
            }
        }
        dataset.report_orphans(&orphans);
    }
    if !is_found {
        return Ok(None);
    }
    dataset.report_unlisted(
        files.images().filter(|image| !labeled.contains_key(image)).count(),
        "CVAT",
    );
    for (image, sample) in labeled {
        let split = subsets.get(image).copied().or(files.find_split(image)).unwrap_or(Split::Train);
        dataset.splits.entry(split).or_default().push(sample);
    }
    Ok(Some(dataset))
}

fn read_sample(
    file: &XmlFile,
    element: Node,
    image: &Path,
    dataset: &mut Dataset,
) -> Result<Sample> {
    let mut raw_labels = Vec::new();
    for shape in element.children().filter(Node::is_element) {
        let Some(rect) = read_extent(file, shape)? else {
            dataset.count_skipped(
                format!("CVAT's <{}>, which has no area", shape.tag_name().name()),
                file.path,
            );
            continue;
        };
        for attribute in iter_named_children(shape, "attribute") {
            let name = attribute.attribute("name").unwrap_or_default();
            dataset.count_skipped(format!("the attribute `{name}`"), file.path);
        }
        let line = file.find_line(shape);
        let label = dataset
            .create_label(read_attribute(file, shape, "label")?, rect)
            .map_err(|cause| Error::at_line(file.path, line, cause))?;
        raw_labels.push(RawLabel { label, line });
    }
    let size = [read_number(file, element, "width")?, read_number(file, element, "height")?];
    Ok(Sample {
        label_file: file.path.into(),
        units: Units::Pixels(size),
        raw_labels,
        ..Sample::empty(image)
    })
}

/// The axis-aligned extent of `shape`, or `None` for a kind of shape that has no area.
fn read_extent(file: &XmlFile, shape: Node) -> Result<Option<Rect>> {
    let read_value = |name| read_number(file, shape, name);
    let rotation_deg = if shape.has_attribute("rotation") { read_value("rotation")? } else { 0.0 };
    let rect = match shape.tag_name().name() {
        "box" => {
            let upright = Rect::bounding([
                (read_value("xtl")?, read_value("ytl")?),
                (read_value("xbr")?, read_value("ybr")?),
            ]);
            rotation::bound_rotated_box(upright, rotation_deg)
        }
        "ellipse" => {
            let upright = Rect::from_centre(
                read_value("cx")?,
                read_value("cy")?,
                2.0 * read_value("rx")?,
                2.0 * read_value("ry")?,
            );
            rotation::bound_rotated_ellipse(upright, rotation_deg)
        }
        "mask" => Rect::new(0.0, 0.0, read_value("width")?, read_value("height")?)
            .shifted(read_value("left")?, read_value("top")?),
        "polygon" => {
            let text = read_attribute(file, shape, "points")?;
            let points = text.split(';').map(|point| {
                let (x, y) = point.split_once(',')?;
                parse_finite(x).zip(parse_finite(y))
            });
            let points: Option<Vec<_>> = points.collect();
            Rect::bounding(
                points
                    .ok_or_else(|| file.create_error(shape, "`points` is not a list of x,y;x,y"))?,
            )
        }
        _ => return Ok(None),
    };
    Ok(Some(rect))
}

fn read_attribute<'a>(file: &XmlFile, node: Node<'a, '_>, name: &str) -> Result<&'a str> {
    node.attribute(name).ok_or_else(|| {
        file.create_error(node, format!("<{}> has no `{name}`", node.tag_name().name()))
    })
}

fn read_number(file: &XmlFile, node: Node, name: &str) -> Result<f32> {
    let text = read_attribute(file, node, name)?;
    parse_finite(text)
        .ok_or_else(|| file.create_error(node, format!("`{name}` is `{text}`, not a number")))
}

fn parse_finite(text: &str) -> Option<f32> {
    text.trim().parse().ok().filter(|number: &f32| number.is_finite())
}
