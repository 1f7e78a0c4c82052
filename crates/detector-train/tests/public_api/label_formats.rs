//! CVAT, LabelMe and Supervisely labels, text encodings, and class mapping.

use std::fs;

use detector::{Rect, image_io};
use pickd_detector_train::dataset::{Dataset, Split, apply_class_map};

use crate::datasets::{create_directory, read_split};

const EXPECTED: Rect = Rect { left: 40.0, top: 0.0, right: 80.0, bottom: 20.0 };

fn create_cvat_xml(shapes: &str) -> String {
    format!(
        "<annotations>\n<image name=\"a.png\" width=\"80\" height=\"40\">\n{shapes}</image></annotations>"
    )
}

fn create_labelme_json(shapes: &str) -> String {
    format!(
        r#"{{"shapes": [{shapes}], "imagePath": "..\\old.png", "imageWidth": 80, "imageHeight": 40}}"#
    )
}

fn create_voc_xml(class: &str) -> String {
    format!(
        "<annotation><object><name>{class}</name><bndbox><xmin>40</xmin><ymin>0</ymin>\
         <xmax>80</xmax><ymax>20</ymax></bndbox></object></annotation>"
    )
}

#[track_caller]
fn assert_one_unripe_box(files: &[(&str, &str)], expected: Rect) {
    let samples = read_split(create_directory(files).path(), Split::Train).unwrap();
    let [(_, labels)] = &samples[..] else { panic!("expected one image, got {}", samples.len()) };
    let [label] = labels[..] else { panic!("expected one label, got {labels:?}") };
    assert_eq!(label.class, 1);
    assert!(label.rect.iou(&expected) > 0.999, "{:?}", label.rect);
}

fn open_error(files: &[(&str, &str)]) -> String {
    Dataset::open(create_directory(files).path()).unwrap_err().to_string()
}

#[test]
fn each_cvat_shape_gives_its_extent() {
    for shape in [
        r#"<box label="unripe" xtl="40" ytl="0" xbr="80" ybr="20"/>"#,
        r#"<box label="unripe" xtl="50" ytl="-10" xbr="70" ybr="30" rotation="90"/>"#,
        r#"<ellipse label="unripe" cx="60" cy="10" rx="10" ry="20" rotation="270"/>"#,
        r#"<polygon label="unripe" points="40,10;60,0;80,20"/>"#,
        r#"<mask label="unripe" rle="0, 800" left="40" top="0" width="40" height="20"/>"#,
    ] {
        assert_one_unripe_box(
            &[("images/a.png", ""), ("annotations.xml", &create_cvat_xml(shape))],
            EXPECTED,
        );
    }
}

#[test]
fn invalid_cvat_number_is_refused_with_its_line() {
    let xml = create_cvat_xml(r#"<box label="ripe" xtl="4,5" ytl="0" xbr="80" ybr="20"/>"#);
    let error = open_error(&[("a.png", ""), ("annotations.xml", &xml)]);
    assert!(error.contains("annotations.xml: line 3: `xtl` is `4,5`"), "{error}");
}

#[test]
fn skipped_shapes_and_attributes_are_reported() {
    let xml = create_cvat_xml(
        r#"<points label="tip" points="1,2"/>
        <box label="fruit" xtl="40" ytl="0" xbr="80" ybr="20"><attribute name="ripeness">ripe</attribute></box>"#,
    );
    let directory = create_directory(&[("a.png", ""), ("annotations.xml", &xml)]);
    let notices = Dataset::open(directory.path()).unwrap().notices().join("\n");
    assert!(notices.contains("<points>"), "{notices}");
    assert!(notices.contains("`ripeness`"), "{notices}");
}

#[test]
fn each_labelme_shape_gives_its_extent() {
    for (shape, expected) in [
        (
            r#"{"label": "unripe", "points": [[80, 20], [40, 0]], "shape_type": "rectangle"}"#,
            EXPECTED,
        ),
        (r#"{"label": "unripe", "points": [[40, 10], [60, 0], [80, 20]], "flags": {}}"#, EXPECTED),
        (
            r#"{"label": "unripe", "points": [[60, 10], [66, 18]], "shape_type": "circle"}"#,
            Rect::new(50.0, 0.0, 70.0, 20.0),
        ),
    ] {
        assert_one_unripe_box(&[("a.png", ""), ("a.json", &create_labelme_json(shape))], expected);
    }
}

#[test]
fn supervisely_rectangle_includes_its_last_pixel() {
    let json = r#"{"size": {"height": 40, "width": 80}, "objects": [{"classTitle": "unripe",
        "geometryType": "rectangle", "points": {"exterior": [[40, 0], [79, 19]], "interior": []}}]}"#;
    let files =
        [("meta.json", r#"{"classes": []}"#), ("ds/img/a.png", ""), ("ds/ann/a.png.json", json)];
    assert_one_unripe_box(&files, EXPECTED);
}

#[test]
fn supervisely_bitmap_is_refused() {
    let json = r#"{"size": {"height": 40, "width": 80}, "objects": [{"classTitle": "a", "geometryType": "bitmap"}]}"#;
    let error = open_error(&[("img/a.png", ""), ("ann/a.png.json", json)]);
    assert!(error.contains("`bitmap` is not read"), "{error}");
}

#[test]
fn coco_rotation_gives_the_rotated_extent() {
    let json = r#"{"categories": [{"id": 1, "name": "unripe"}], "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [50, -10, 20, 40],
        "attributes": {"occluded": false, "rotation": 90.0}}]}"#;
    assert_one_unripe_box(&[("a.png", ""), ("labels.json", json)], EXPECTED);
}

#[test]
fn labels_in_an_unknown_format_are_refused() {
    let csv = "filename,class,xmin,ymin,xmax,ymax\na.png,ripe,40,0,80,20\n";
    let error = open_error(&[("a.png", ""), ("_annotations.csv", csv)]);
    assert!(error.contains("_annotations.csv: these labels would be lost"), "{error}");
}

#[test]
fn declared_xml_encoding_is_used() {
    let directory = create_directory(&[("a.png", "")]);
    let xml = format!("<?xml version='1.0' encoding='GB2312'?>{}", create_voc_xml("成熟"));
    fs::write(directory.path().join("a.xml"), encoding_rs::GBK.encode(&xml).0).unwrap();
    assert_eq!(Dataset::open(directory.path()).unwrap().classes(), ["成熟"]);
}

#[test]
fn composed_and_decomposed_names_are_equal() {
    let directory = create_directory(&[
        ("qu\u{1ea3}.png", ""),
        ("qua\u{309}.xml", &create_voc_xml("chi\u{301}n")),
        ("z.png", ""),
        ("z.xml", &create_voc_xml("ch\u{ed}n")),
    ]);
    let dataset = Dataset::open(directory.path()).unwrap();
    assert_eq!(dataset.classes().len(), 1);
    let samples = dataset.list_samples(Split::Train, &["CH\u{cd}N".into()]).unwrap();
    assert_eq!(samples.iter().filter(|sample| sample.has_labels()).count(), 2);
}

#[test]
fn class_list_that_contradicts_data_yaml_is_refused() {
    let error = open_error(&[
        ("data.yaml", "train: images\nnames: [ripe, unripe]"),
        ("images/a.png", ""),
        ("labels/a.txt", "1 0.75 0.25 0.5 0.5"),
        ("labels/classes.txt", "unripe\nripe"),
    ]);
    assert!(error.contains("classes.txt"), "{error}");
    assert!(error.contains("data.yaml"), "{error}");
}

/// The classes of the labels after `mappings`, of a dataset with one box each of `red`, `green` and `bud`.
fn map_classes(mappings: &[&str]) -> detector::Result<Vec<usize>> {
    let rows = "0 0.5 0.5 0.2 0.2\n1 0.5 0.5 0.2 0.2\n2 0.5 0.5 0.2 0.2";
    let directory =
        create_directory(&[("a.png", ""), ("a.txt", rows), ("classes.txt", "red\ngreen\nbud")]);
    let mut datasets = [Dataset::open(directory.path())?];
    let mappings: Vec<_> = mappings.iter().map(|text| text.parse().unwrap()).collect();
    apply_class_map(&mut datasets, &mappings)?;
    let samples = datasets[0].list_samples(Split::Train, &["unripe".into(), "ripe".into()])?;
    Ok(samples[0].open()?.1.iter().map(|label| label.class).collect())
}

#[test]
fn class_map_renames_merges_and_drops() {
    assert_eq!(map_classes(&["Red=ripe", "green=unripe", "bud="]).unwrap(), [1, 0]);
    assert_eq!(map_classes(&["red=ripe", "green=unripe", "bud=unripe"]).unwrap(), [1, 0, 0]);
}

#[test]
fn class_map_with_an_unknown_class_is_refused() {
    let error = map_classes(&["rde=ripe"]).unwrap_err().to_string();
    assert!(error.contains("`rde`, but the labels have the classes: red, green, bud"), "{error}");
}

#[test]
fn jpeg_that_lacks_only_its_end_marker_is_read() {
    let directory = create_directory(&[("a.jpg", "")]);
    let path = directory.path().join("a.jpg");
    let expected = image_io::open(&path).unwrap();
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() - 2]).unwrap();
    assert_eq!(image_io::open(&path).unwrap(), expected);
    fs::write(&path, &bytes[..bytes.len() - 12]).unwrap();
    assert!(image_io::open(&path).is_err());
}

#[test]
fn heic_image_is_listed_and_refused_with_a_remedy() {
    let directory = create_directory(&[("a.HEIC", "ftypheic")]);
    let files = image_io::list(directory.path()).unwrap();
    assert_eq!(files.len(), 1);
    let error = image_io::open(&files[0]).unwrap_err().to_string();
    assert!(error.contains("heif-convert"), "{error}");
}
