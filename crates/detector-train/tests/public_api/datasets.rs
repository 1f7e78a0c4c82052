//! One image with one label, saved in each supported format and layout.

use std::fs;
use std::path::Path;

use detector::{Label, Rect, Result};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, RgbImage};
use pickd_detector_train::dataset::{Dataset, Split};
use tempfile::TempDir;

const ROW: &str = "1 0.75 0.25 0.5 0.5";

/// 80×40, and bright where its label is: the top right quarter.
fn make_image() -> RgbImage {
    RgbImage::from_fn(80, 40, |x, y| [if x >= 40 && y < 20 { 220 } else { 30 }; 3].into())
}

fn make_voc_xml(
    name: &str,
    [width, height]: [u32; 2],
    [left, top, right, bottom]: [&str; 4],
) -> String {
    format!(
        "<annotation>\n<filename>{name}</filename>\n\
         <size><width>{width}</width><height>{height}</height></size>\n\
         <object><name>Unripe</name>\n<bndbox><xmin>{left}</xmin><ymin>{top}</ymin>\n\
         <xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n</annotation>"
    )
}

fn make_coco_json(file_name: &str, category: u32) -> String {
    format!(
        r#"{{"categories": [{{"id": 0, "name": "fruit", "supercategory": "none"}},
            {{"id": 7, "name": "unripe", "supercategory": "fruit"}}],
        "images": [{{"id": 3, "file_name": "{file_name}", "width": 80, "height": 40}}],
        "annotations": [{{"image_id": 3, "category_id": {category}, "bbox": [40, 0, 40, 20]}}]}}"#
    )
}

/// Creates a directory of `files`. A file with empty text is the test image.
pub fn create_directory(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = directory.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        match *text {
            "" => make_image().save(file).unwrap(),
            text => fs::write(file, text).unwrap(),
        }
    }
    directory
}

pub fn read_split(path: &Path, split: Split) -> Result<Vec<(RgbImage, Vec<Label>)>> {
    let samples = Dataset::open(path)?.list_samples(split, &["ripe".into(), "unripe".into()])?;
    samples.iter().map(|sample| sample.open()).collect()
}

#[track_caller]
fn assert_reads_test_image(path: &Path, split: Split) {
    let (shown, labels) = read_split(path, split).unwrap().remove(0);
    assert_eq!(shown.dimensions(), (80, 40));
    assert!(
        [(60, 10), (20, 30)]
            .iter()
            .all(|position| shown[*position][1].abs_diff(make_image()[*position][1]) < 9)
    );
    assert!(labels.len() == 1, "{labels:?}");
    assert!(labels[0].class == 1, "{labels:?}");
    assert!(labels[0].rect.iou(&Rect::new(40.0, 0.0, 80.0, 20.0)) > 0.99, "{labels:?}");
}

#[test]
fn yolo_datasets_read_alike_in_every_layout() {
    let roboflow = "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['ripe', 'unripe']";
    let mapped =
        "\u{feff}path: C:\\gone\r\nval: images\\val\r\nnames:\r\n  1: unripe\r\n  0: ripe\r\n";
    let listed = "val: val.txt\nnames: [ripe, unripe]";
    let classes = "ripe\r\nunripe\r\n\r\n";
    let colab = "val: /content/set/valid/images\nnames: [ripe, unripe]";
    let polygon = "1 0.5 0 1.0004 0 1 0.5 0.5 0.5";
    for files in [
        &[("data.yaml", roboflow), ("valid/images/a.JPG", ""), ("valid/labels/a.txt", ROW)][..],
        &[("data.yaml", colab), ("valid/images/a.png", ""), ("valid/labels/a.txt", ROW)],
        &[("fruit.yml", mapped), ("images/val/a.png", ""), ("labels/val/a.txt", polygon)],
        &[("data.yaml", listed), ("val.txt", "./a.bmp"), ("a.bmp", ""), ("a.txt", ROW)],
        &[("data.yaml", listed), ("val.txt", "\"A.BMP\""), ("a.bmp", ""), ("a.TXT", ROW)],
        &[("val/classes.txt", classes), ("val/A.b.png", ""), ("val/a.B.TXT", ROW)],
        &[("labels/classes.txt", classes), ("images/valid/a.png", ""), ("labels/valid/a.txt", ROW)],
    ] {
        assert_reads_test_image(create_directory(files).path(), Split::Val);
    }
}

#[test]
fn voc_sets_survive_stale_names_and_sizes() {
    let whole = ["40", "0", "80.0", "20"];
    for (file, text) in [
        ("a.xml", make_voc_xml("a.jpg", [80, 40], whole)),
        ("Annotations/a.xml", make_voc_xml("IMG_0001.jpg", [0, 0], whole)),
        ("renamed.xml", make_voc_xml("a.jpeg", [160, 80], ["80", "0", "160", "40"])),
    ] {
        assert_reads_test_image(
            create_directory(&[("a.jpg", ""), (file, &text)]).path(),
            Split::Train,
        );
    }
}

#[test]
fn coco_sets_open_by_their_directory_and_by_their_file() {
    for (file, image) in [
        ("valid/_annotations.coco.json", "valid/a.jpg"),
        ("annotations/instances_val2017.json", "val2017/a.jpg"),
    ] {
        let directory = create_directory(&[(file, &make_coco_json("a.jpg", 7)), (image, "")]);
        assert_reads_test_image(directory.path(), Split::Val);
        let split = if file.starts_with("valid") { Split::Train } else { Split::Val };
        assert_reads_test_image(&directory.path().join(file), split);
    }
}

#[test]
fn grayscale_16_bit_rgba_and_cmyk_images_decode_alike() {
    let labels = [("classes.txt", "ripe\nunripe"), ("a.txt", ROW)];
    let plain = DynamicImage::from(make_image());
    let forms: [DynamicImage; 4] = [
        plain.to_luma8().into(),
        plain.to_luma16().into(),
        plain.to_rgb16().into(),
        plain.to_rgba8().into(),
    ];
    for (form, name) in forms.iter().flat_map(|form| [(form, "a.png"), (form, "a.tif")]) {
        let directory = create_directory(&labels);
        form.save(directory.path().join(name)).unwrap();
        assert_reads_test_image(directory.path(), Split::Train);
    }
    let directory = create_directory(&labels);
    fs::write(directory.path().join("a.jpg"), include_bytes!("../fixtures/cmyk.jpg")).unwrap();
    assert_reads_test_image(directory.path(), Split::Train);
}

#[test]
fn labels_follow_the_exif_orientation() {
    let shown = make_voc_xml("a.jpg", [80, 40], ["40", "0", "80", "20"]);
    let stored = make_voc_xml("a.jpg", [40, 80], ["0", "0", "20", "40"]);
    for text in [shown, stored] {
        let directory = create_directory(&[("a.xml", &text)]);
        let mut encoder =
            JpegEncoder::new(fs::File::create(directory.path().join("a.jpg")).unwrap());
        // An EXIF block with one entry: orientation 6, "turn a quarter clockwise".
        let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
        encoder.set_exif_metadata(exif.into()).unwrap();
        image::imageops::rotate270(&make_image()).write_with_encoder(encoder).unwrap();
        assert_reads_test_image(directory.path(), Split::Train);
    }
}

#[test]
fn image_with_no_label_has_no_fruit_and_a_label_with_no_image_is_reported() {
    let files = [
        ("classes.txt", "ripe\nunripe"),
        ("a.png", ""),
        ("a.txt", ROW),
        ("b.png", ""),
        ("c.txt", ROW),
    ];
    let directory = create_directory(&files);
    assert_eq!(read_split(directory.path(), Split::Train).unwrap()[1].1, []);
    assert!(Dataset::open(directory.path()).unwrap().notices()[0].ends_with("c.txt"));
}

#[test]
fn orphaned_labels_are_not_paired_with_an_image_of_the_same_name() {
    let whole = ["40", "0", "80", "20"];
    let matching = make_voc_xml("a.png", [80, 40], whole);
    let orphaned = make_voc_xml("a.png", [80, 40], ["0", "0", "9", "9"]);
    for labels in [
        [("1/a.txt", ROW), ("2/a.txt", "0 .1 .1 .1 .1")],
        [("1/a.xml", &matching), ("2/a.xml", &orphaned)],
    ] {
        let directory = create_directory(&[
            ("classes.txt", "ripe\nunripe"),
            ("1/a.png", ""),
            labels[0],
            labels[1],
        ]);
        assert_reads_test_image(directory.path(), Split::Train);
        assert!(Dataset::open(directory.path()).unwrap().notices()[0].ends_with(labels[1].0));
    }
}

#[test]
fn masks_contact_sheets_and_converted_labels_are_skipped() {
    let labels = make_voc_xml("a.png", [80, 40], ["40", "0", "80", "20"]);
    let directory = create_directory(&[
        ("test plot/a.png", ""),
        ("test plot/a.xml", &labels),
        ("test plot/a.txt", ROW),
        ("SegmentationClass/b.png", ""),
        ("model.samples.jpg", ""),
        ("report/mistakes.jpg", ""),
    ]);
    assert_eq!(read_split(directory.path(), Split::Train).unwrap().len(), 1);
    assert_reads_test_image(directory.path(), Split::Train);
}

#[test]
fn labels_that_would_be_lost_or_merged_are_rejected() {
    let labels = make_voc_xml("b.png", [80, 40], ["40", "0", "80", "20"]);
    let listing = make_coco_json("a.png", 7);
    for (first, second, cause) in [
        (("b.xml", labels.as_str()), ("a.txt", ROW), "a.txt: these labels would be lost"),
        (
            ("b.xml", &labels),
            ("a.json", r#"[{"coordinates": {}}]"#),
            "a.json: these labels would be lost",
        ),
        (("new.json", &listing), ("old.json", &listing), "new.json also lists"),
        (("a.txt", ROW), ("classes.txt", "\u{fffd}\n\u{fffd}"), "line 1: a name is not in UTF-8"),
        (("a.txt", ROW), ("data.yaml", "val: .\nval: ."), "duplicate entry"),
        (("b.xml", &labels), ("data.yaml", "val: .\nnames: [x]"), "b.xml: these labels would be"),
        (("b.xml", &labels), ("b.jpg", ""), "b.xml: it could be for"),
        (("b.xml", &labels), ("Main/val.txt", "b  1"), "line 1: no image is named `b  1`"),
        (("b.xml", &labels.replace("annotation", "all")), ("c", "-"), "in one <annotation>"),
        (("a.json", &listing.replace("\"id\": 0", "\"id\": 7.0")), ("c", "-"), "have the id 7"),
        (("a.txt", ROW), ("data.yaml", "kpt_shape: [1, 2]"), "`kpt_shape` is [1, 2]"),
    ] {
        let directory = create_directory(&[("a.png", ""), ("b.png", ""), first, second]);
        let error = Dataset::open(directory.path()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn bad_label_is_named_with_its_file_line_and_cause() {
    let size = [80, 40];
    for (file, text, cause) in [
        ("a.txt", format!("{ROW}\n5 0.5 0.5 0.1 0.1"), "line 2: class 5"),
        ("a.xml", make_voc_xml("", size, ["40", "0", "8O", "20"]), "line 6: <xmax> is `8O`"),
        (
            "a.xml",
            make_voc_xml("", size, ["400", "0", "480", "20"]),
            "line 5: the box is empty, or lies outside",
        ),
        (
            "a.xml",
            make_voc_xml("", [80, 80], ["40", "0", "80", "20"]),
            "line 5: the box was drawn on a 80×80",
        ),
        ("a.xml", make_voc_xml("", size, ["<", "0", "80", "20"]), "line 5: not valid XML"),
        (
            "a.xml",
            make_voc_xml("", size, ["0.5", "0", "1", "0.5"]),
            "line 5: the box is under a pixel",
        ),
        (
            "a.xml",
            make_voc_xml("", size, ["4", "0", "8", "2"]).replace("80", "80px"),
            "line 3: <width> is",
        ),
        (
            "a.xml",
            make_voc_xml("", size, ["4", "0", "8", "2"]).replace("Unripe", "x"),
            "line 5: class `x`",
        ),
        ("a.json", "{\n".into(), "line 2"),
        ("a.json", make_coco_json("a.png", 9), "line 4: annotation 1: no category has the id 9"),
        ("a.json", make_coco_json("a.png", 7).replace("]}]}", "]}"), "line 4"),
    ] {
        let directory =
            create_directory(&[("classes.txt", "ripe\nunripe"), ("a.png", ""), (file, &text)]);
        let error = read_split(directory.path(), Split::Train).unwrap_err().to_string();
        assert!(error.contains(file), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn split_that_is_missing_or_leaks_into_training_is_rejected() {
    let yaml = "train: .\nval: vall\ntest: absent\nnames: [ripe, unripe]";
    let directory = create_directory(&[("data.yaml", yaml), ("a.png", ""), ("a.txt", ROW)]);
    let dataset = Dataset::open(directory.path()).unwrap();
    assert!(dataset.has(Split::Val));
    assert!(!dataset.has(Split::Test));
    assert!(
        read_split(directory.path(), Split::Val)
            .unwrap_err()
            .to_string()
            .contains("`val` names vall")
    );

    let labels = make_voc_xml("a.png", [80, 40], ["40", "0", "80", "20"]);
    let listed_in = |list| {
        create_directory(&[
            ("a.png", ""),
            ("a.xml", &labels),
            ("Main/val.txt", "a.xml"),
            (list, "A"),
        ])
    };
    let scored = listed_in("Main/test.txt");
    [Split::Val, Split::Test]
        .into_iter()
        .for_each(|split| assert_reads_test_image(scored.path(), split));
    let error = Dataset::open(listed_in("Main/train.txt").path()).unwrap_err().to_string();
    assert!(error.contains("both for training and for evaluation"), "{error}");
}
