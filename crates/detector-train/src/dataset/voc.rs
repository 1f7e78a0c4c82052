//! Pascal VOC labels, as LabelImg saves them: an XML file for each image.

use std::collections::BTreeMap;

use roxmltree::Node;

use super::files::DatasetFiles;
use super::sample::{RawLabel, Units};
use super::xml::{XmlFile, iter_named_children};
use super::{Dataset, Sample, image_sets};
use detector::{Error, Rect, Result};

/// Reads a directory, if it holds such labels.
pub fn read_dataset(files: &DatasetFiles) -> Result<Option<Dataset>> {
    let mut dataset = Dataset::default();
    let mut labeled = BTreeMap::new();
    let mut renamed = Vec::new();
    let all: Vec<_> = files.with_extension("xml").collect();
    for (&file, image) in all.iter().zip(files.pair_with_images(&all, None)) {
        let xml = XmlFile::read(file)?;
        let document = xml.parse()?;
        let mut annotations = iter_named_descendants(document.root(), "annotation");
        let (Some(root), None) = (annotations.next(), annotations.next()) else {
            if iter_named_descendants(document.root(), "bndbox").next().is_some() {
                return Err(Error::file(file, "its boxes must be in one <annotation>"));
            }
            continue;
        };
        let sample = read_sample(&xml, root, &mut dataset)?;
        // <filename> is stale after files are renamed, so the XML file's own name takes precedence.
        match image {
            Some(image) => drop(labeled.insert(image, Sample { image: image.into(), ..sample })),
            None => {
                let named =
                    get_child_text(root, "filename").rsplit(['/', '\\']).next().unwrap_or_default();
                renamed.push((file, file.with_file_name(named), sample))
            }
        }
    }
    if labeled.is_empty() && renamed.is_empty() {
        return Ok(None);
    }
    let mut orphans = Vec::new();
    let images = files
        .pair_with_images(&renamed.iter().map(|(_, named, _)| named).collect::<Vec<_>>(), None);
    for ((file, _, sample), image) in renamed.into_iter().zip(images) {
        match image.filter(|image| !labeled.contains_key(image)) {
            Some(image) => drop(labeled.insert(image, Sample { image: image.into(), ..sample })),
            None => orphans.push(file),
        }
    }
    dataset.report_orphans(&orphans);
    image_sets::apply_image_sets(dataset.with_images(files, labeled)?, files).map(Some)
}

fn iter_named_descendants<'a, 'text>(
    node: Node<'a, 'text>,
    name: &str,
) -> impl Iterator<Item = Node<'a, 'text>> {
    node.descendants()
        .filter(move |descendant| descendant.tag_name().name().eq_ignore_ascii_case(name))
}

fn get_child_text<'a>(node: Node<'a, '_>, name: &str) -> &'a str {
    iter_named_children(node, name).next().and_then(|child| child.text()).unwrap_or_default().trim()
}

fn find_child<'a, 'text>(
    file: &XmlFile,
    node: Node<'a, 'text>,
    name: &str,
) -> Result<Node<'a, 'text>> {
    iter_named_children(node, name).find(|child| child.has_children()).ok_or_else(|| {
        file.create_error(node, format!("<{}> has no <{name}>", node.tag_name().name()))
    })
}

fn read_number(file: &XmlFile, node: Node, name: &str) -> Result<f32> {
    let child = find_child(file, node, name)?;
    let text = get_child_text(node, name);
    let number = text.parse().ok().filter(|number: &f32| number.is_finite());
    number.ok_or_else(|| file.create_error(child, format!("<{name}> is `{text}`, not a number")))
}

fn read_sample(file: &XmlFile, root: Node, dataset: &mut Dataset) -> Result<Sample> {
    let read_side = |name| match iter_named_children(root, "size")
        .find(|size| !get_child_text(*size, name).is_empty())
    {
        Some(size) => read_number(file, size, name).map(|px| px.max(0.0)),
        None => Ok(0.0),
    };
    let size = [read_side("width")?, read_side("height")?];
    let mut raw_labels = Vec::new();
    for object in iter_named_descendants(root, "object") {
        let name = find_child(file, object, "name")?;
        let bounds = find_child(file, object, "bndbox")?;
        let read_value = |name| read_number(file, bounds, name);
        let mut rect = Rect::bounding([
            (read_value("xmin")?, read_value("ymin")?),
            (read_value("xmax")?, read_value("ymax")?),
        ]);
        // CVAT writes a box's rotation and its other attributes in this list.
        for attribute in iter_named_children(object, "attributes")
            .flat_map(|list| iter_named_children(list, "attribute"))
        {
            match get_child_text(attribute, "name") {
                "rotation" => {
                    rect = super::rotation::bound_rotated_box(
                        rect,
                        read_number(file, attribute, "value")?,
                    )
                }
                other => dataset.count_skipped(format!("the attribute `{other}`"), file.path),
            }
        }
        let label = dataset
            .create_label(get_child_text(object, "name"), rect)
            .map_err(|cause| file.create_error(name, cause))?;
        raw_labels.push(RawLabel { label, line: file.find_line(bounds) });
    }
    Ok(Sample { units: Units::Pixels(size), raw_labels, ..Sample::empty(file.path) })
}
