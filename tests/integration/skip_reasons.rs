//! Every detection is picked, or skipped with a reason code and the values behind it.

use std::path::Path;

use image::{ImageBuffer, Luma, RgbImage};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const WIDTH: u32 = 640;
const HEIGHT: u32 = 360;
const FOCAL_PX: f64 = 350.0;
const RED: [u8; 3] = [200, 30, 60];
const GREEN: [u8; 3] = [80, 140, 50];
const BACKGROUND_COLOR: [u8; 3] = [120; 3];
const BACKGROUND_MM: f64 = 3000.0;

/// A sphere, by its centre in the image and along the optical axis.
#[derive(Clone, Copy)]
struct Sphere {
    center_px: [f64; 2],
    depth_mm: f64,
    width_mm: f64,
    color: [u8; 3],
    has_depth: bool,
}

impl Sphere {
    fn new(x_px: f64, depth_mm: f64) -> Self {
        Self { center_px: [x_px, 170.0], depth_mm, width_mm: 80.0, color: RED, has_depth: true }
    }

    fn compute_radius_px(&self) -> f64 {
        self.width_mm / 2.0 * FOCAL_PX / self.depth_mm
    }

    /// The depth of the surface at a pixel, in orthographic approximation.
    fn compute_surface_depth_mm(&self, x: u32, y: u32) -> Option<f64> {
        let offset = (f64::from(x) - self.center_px[0]).hypot(f64::from(y) - self.center_px[1])
            / self.compute_radius_px();
        (offset < 1.0).then(|| self.depth_mm - self.width_mm / 2.0 * (1.0 - offset * offset).sqrt())
    }

    fn to_label(self) -> String {
        let [x, y] = self.center_px;
        let side_px = 2.0 * self.compute_radius_px();
        let [width, height] = [WIDTH, HEIGHT].map(f64::from);
        format!("0 {} {} {} {}\n", x / width, y / height, side_px / width, side_px / height)
    }
}

/// Writes a recorded camera with two frames of `spheres`. Depth is stored in millimetres, whatever
/// `declared_unit_mm` says.
fn record_spheres(spheres: &[Sphere], declared_unit_mm: f64) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let find_surface = |x, y| {
        let surfaces = spheres
            .iter()
            .filter_map(|sphere| Some((sphere.compute_surface_depth_mm(x, y)?, sphere)));
        surfaces.min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let color = RgbImage::from_fn(WIDTH, HEIGHT, |x, y| {
        find_surface(x, y).map_or(BACKGROUND_COLOR, |(_, sphere)| sphere.color).into()
    });
    let depth = ImageBuffer::from_fn(WIDTH, HEIGHT, |x, y| {
        Luma([match find_surface(x, y) {
            Some((depth_mm, sphere)) if sphere.has_depth => depth_mm.round() as u16,
            Some(_) => 0,
            None => BACKGROUND_MM as u16,
        }])
    });
    let labels: String = spheres.iter().copied().map(Sphere::to_label).collect();
    let create_path = |name: String| {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    };
    for stem in ["0", "1"] {
        color.save(create_path(format!("colour/{stem}.bmp"))).unwrap();
        depth.save(create_path(format!("depth/{stem}.png"))).unwrap();
        std::fs::write(create_path(format!("labels/{stem}.txt")), &labels).unwrap();
    }
    let camera = serde_json::json!({
        "format": 1,
        "intrinsics": {
            "width": WIDTH, "height": HEIGHT, "focal_px": [FOCAL_PX, FOCAL_PX],
            "centre_px": [WIDTH / 2, HEIGHT / 2], "baseline_mm": 63
        },
        "depth_unit_mm": declared_unit_mm
    });
    std::fs::write(create_path("camera.json".into()), camera.to_string()).unwrap();
    std::fs::write(
        create_path("round.toml".into()),
        "crop.elongation.mean = 1\ncrop.outline_ratio = { mean = 1, sigma = 0.05 }",
    )
    .unwrap();
    directory
}

/// Runs a dry run, and returns the skipped fruit from left to right. These scenes have no branches, so nothing is picked.
fn list_skipped_fruit(directory: &Path) -> Vec<Value> {
    let plan = run_pickctl_json(&[
        &"dry-run",
        &directory,
        &"--labels",
        &"--config",
        &directory.join("round.toml"),
    ]);
    assert_eq!(plan["picks"], serde_json::json!([]));
    let mut skipped = plan["left"].as_array().unwrap().clone();
    skipped.sort_by_key(|fruit| fruit["box"][0].as_f64().unwrap() as i64);
    skipped
}

fn list_values<'a>(skipped: &'a [Value], key: &str) -> Vec<&'a Value> {
    skipped.iter().map(|fruit| &fruit[key]).collect()
}

fn assert_width(fruit: &Value, expected_mm: f64) {
    assert!((get_f64(fruit, "width_mm") - expected_mm).abs() < 0.1 * expected_mm, "{fruit}");
}

#[test]
fn distant_depthless_unripe_and_large_fruit_each_have_their_reason() {
    let spheres = [
        Sphere { has_depth: false, ..Sphere::new(150.0, 400.0) },
        Sphere::new(240.0, 1200.0),
        Sphere { color: GREEN, ..Sphere::new(320.0, 400.0) },
        // A fruit of 650 g.
        Sphere { width_mm: 100.0, ..Sphere::new(430.0, 400.0) },
    ];
    let skipped = list_skipped_fruit(record_spheres(&spheres, 1.0).path());
    assert_eq!(
        list_values(&skipped, "reason_code"),
        ["no_depth", "out_of_reach", "not_ripe", "no_branch"]
    );
    assert_eq!(list_values(&skipped, "ripe"), [true, true, false, true]);
    assert_eq!(skipped[0]["at_mm"], Value::Null);
    assert_width(&skipped[1], 80.0);
    assert_eq!(skipped[2]["reason"], "not ripe: ripe colour 0%, minimum 70%");
    assert_width(&skipped[3], 100.0);
}

#[test]
fn touching_fruit_are_each_located_and_sized() {
    let spheres = [Sphere::new(260.0, 400.0), Sphere::new(328.0, 400.0), Sphere::new(385.0, 440.0)];
    let skipped = list_skipped_fruit(record_spheres(&spheres, 1.0).path());
    assert_eq!(skipped.len(), 3, "{skipped:?}");
    for fruit in &skipped {
        assert_width(fruit, 80.0);
    }
}

#[test]
fn wrong_depth_unit_is_reported_for_every_fruit() {
    for declared_unit_mm in [0.1, 10.0] {
        let spheres = [220.0, 320.0, 420.0].map(|x_px| Sphere::new(x_px, 400.0));
        let skipped = list_skipped_fruit(record_spheres(&spheres, declared_unit_mm).path());
        assert_eq!(
            list_values(&skipped, "reason_code"),
            ["implausible_depth_scale"; 3],
            "{declared_unit_mm}"
        );
        assert_contains(skipped[0]["reason"].as_str().unwrap(), "depth_unit_mm");
    }
}

#[test]
fn invalid_label_is_rejected_with_its_file_and_line() {
    let directory = record_spheres(&[Sphere::new(320.0, 400.0)], 1.0);
    let assert_dry_run_fails = |substrings: &[&str]| {
        assert_fails_with(PICKCTL, &[&"dry-run", &directory.path(), &"--labels"], substrings);
    };
    let label_file = directory.path().join("labels/1.txt");
    std::fs::write(&label_file, "\u{feff}0 0.5 0.5 0.1 0.1\r\n\r\n0 320 170 70 70\r\n").unwrap();
    assert_dry_run_fails(&["labels/1.txt, line 3", "fractions of the image"]);
    std::fs::rename(&label_file, label_file.with_file_name("7.txt")).unwrap();
    assert_dry_run_fails(&["labels/7.txt", "no colour image"]);
}

#[test]
fn fruit_whose_depth_is_lost_is_listed_in_the_status() {
    let status = run_harvest(&format!("{TWO_FRUIT}[[fault]]\nkind = 'depth-lost'"), "").status;
    assert_eq!(list_skip_codes(&status), ["no_depth"; 3], "{:?}", status.skipped);
}

#[test]
fn stalks_that_the_blade_cannot_cut_cleanly_are_not_attempted() {
    let scenario = ONE_FRUIT.replace("[orchard]", "[orchard]\nstalk_mm = [1, 4]");
    let result = run_harvest(&scenario, SHORT_SCAN);
    assert_eq!(result.attempt_count, 0);
    let reasons: Vec<&str> =
        result.status.skipped.iter().map(|fruit| fruit.reason.as_str()).collect();
    assert_eq!(
        reasons,
        ["the stalk is too short for the blade: crop.stalk_mm.min is 1 mm, minimum 7 mm"]
    );
}

#[test]
fn flat_zed_export_gives_the_result_of_its_directories() {
    let directory = record_spheres(&[Sphere::new(320.0, 400.0)], 1.0);
    let expected = list_skipped_fruit(directory.path());
    let move_file = |from: String, to: String| {
        std::fs::rename(directory.path().join(from), directory.path().join(to)).unwrap();
    };
    for index in 0..2 {
        move_file(format!("colour/{index}.bmp"), format!("left00000{index}.bmp"));
        move_file(format!("depth/{index}.png"), format!("depth00000{index}.png"));
        move_file(format!("labels/{index}.txt"), format!("labels/left00000{index}.txt"));
    }
    std::fs::remove_dir(directory.path().join("colour")).unwrap();
    assert_eq!(list_skipped_fruit(directory.path()), expected);

    move_file("depth000001.png".into(), "depth000002.png".into());
    assert_fails_with(PICKCTL, &[&"dry-run", &directory.path()], &["left000001 and depth000001"]);
}
