//! `pickctl count`, on simulated passes along a row.

use std::path::Path;
use std::time::{Duration, Instant};

use image::RgbImage;
use pickd::count::video::VideoWriter;
use pickd::overlay::to_rgb_image;
use sim::{Row, Scenario};

use crate::support::*;

const CAMERA_SPEED_MM_S: f64 = 500.0;
/// The camera starts and ends this far beyond the row's first and last stations.
const OVERRUN_MM: f64 = 700.0;
/// The camera's height is a sine of its position, as on uneven ground.
const BOUNCE_AMPLITUDE_MM: f64 = 12.0;
const BOUNCE_MM_PER_RADIAN: f64 = 130.0;

#[derive(Clone, Copy, Debug)]
enum CameraMotion {
    Forward,
    /// Repeats 4.5 m forward, a stop of 1 s, and 1.5 m backward.
    Reversing,
}

impl CameraMotion {
    fn get_velocity_mm_s(self, timestamp: Duration) -> f64 {
        const CYCLE_S: f64 = 13.0;
        match (self, timestamp.as_secs_f64() % CYCLE_S) {
            (Self::Reversing, 9.0..10.0) => 0.0,
            (Self::Reversing, 10.0..) => -CAMERA_SPEED_MM_S,
            _ => CAMERA_SPEED_MM_S,
        }
    }
}

/// Renders the images of one pass along `row`, at `frame_rate` per second.
fn render_pass(row: &Row, frame_rate: u32, motion: CameraMotion) -> impl Iterator<Item = RgbImage> {
    let mut position_mm = -OVERRUN_MM;
    (0..).map_while(move |frame_index| {
        let timestamp = Duration::from_secs(frame_index) / frame_rate;
        let velocity_mm_s = motion.get_velocity_mm_s(timestamp);
        position_mm += velocity_mm_s / f64::from(frame_rate);
        if position_mm >= row.length_mm() + OVERRUN_MM {
            return None;
        }
        let bounce_mm = BOUNCE_AMPLITUDE_MM * (position_mm / BOUNCE_MM_PER_RADIAN).sin();
        let exposure = row.capture_scene(timestamp, [position_mm, bounce_mm], velocity_mm_s);
        Some(to_rgb_image(&exposure.render_frame()))
    })
}

fn write_pass_video(path: &Path, row: &Row, frame_rate: u32, motion: CameraMotion) {
    let mut writer = VideoWriter::create(path, &frame_rate.to_string()).unwrap();
    for image in render_pass(row, frame_rate, motion) {
        writer.write_frame(&image).unwrap();
    }
    writer.finish().unwrap();
}

#[test]
fn image_sequence_with_reversals_counts_each_fruit_once() {
    let directory = SerialTestDirectory::acquire();
    let row = Row::generate(&Scenario::default(), 7001, 6).unwrap();
    for (index, image) in render_pass(&row, 4, CameraMotion::Reversing).enumerate() {
        image.save(directory.join(&format!("frame{index}.bmp"))).unwrap();
    }
    let report = run_pickctl_json(&[&"count", &directory.path()]);
    let [ripe_count, _] = row.count_fruit();
    assert!((get_f64(&report, "total") - 30.0).abs() <= 2.0, "{report}");
    assert!((get_f64(&report["counts"], "ripe") - ripe_count as f64).abs() <= 3.0, "{report}");
    assert_fails_with(PICKCTL, &[&"count", &directory.join("none.mp4")], &["none.mp4"]);
}

#[test]
#[ignore = "needs ffmpeg, and takes minutes: run by `cargo xtask sweep`"]
fn videos_of_rows_of_100_fruit_are_counted_within_5_percent() {
    const STATION_COUNT: u64 = 20;
    let directory = SerialTestDirectory::acquire();
    let frame_rate = if is_full_sweep() { 30 } else { 10 };
    let case_count = if is_full_sweep() { 4 } else { 1 };
    let cases = [
        ("front", CameraMotion::Reversing),
        ("cloudy", CameraMotion::Forward),
        ("night", CameraMotion::Reversing),
        ("back", CameraMotion::Forward),
    ];
    // Each station of a row uses one seed.
    let seeds = (7000 + 100 * get_first_seed()..).step_by(STATION_COUNT as usize);
    let mut count_errors = Vec::new();
    for (seed, (light, motion)) in seeds.zip(cases).take(case_count) {
        let scenario = Scenario::parse(&format!("light = '{light}'")).unwrap();
        let row = Row::generate(&scenario, seed, STATION_COUNT).unwrap();
        let video_path = directory.join(&format!("{seed}.mp4"));
        write_pass_video(&video_path, &row, frame_rate, motion);
        let started_at = Instant::now();
        let report = run_pickctl_json(&[&"count", &video_path]);
        let frames_per_s = get_f64(&report, "frames") / started_at.elapsed().as_secs_f64();
        println!(
            "seed {seed}, {light}, {motion:?}: {report} of {:?}, at {frames_per_s:.0} frames/s",
            row.count_fruit()
        );
        count_errors.push((get_f64(&report, "total") - 100.0).abs());
    }
    assert!(count_errors.iter().all(|error| *error <= 5.0), "{count_errors:?}");
}

#[test]
#[ignore = "needs ffmpeg"]
fn annotated_video_has_every_frame_and_an_invalid_video_is_rejected() {
    let directory = SerialTestDirectory::acquire();
    let row = Row::generate(&Scenario::default(), 7001, 1).unwrap();
    // ffmpeg must not parse this name as an option or a protocol.
    let video_path = directory.join("-a: pass.mp4");
    let annotated_path = directory.join("annotated.mp4");
    write_pass_video(&video_path, &row, 5, CameraMotion::Forward);
    let report = run_pickctl_json(&[&"count", &video_path, &"--video", &annotated_path]);
    assert!(get_f64(&report, "frames") >= 13.0, "{report}");
    assert_eq!(run_pickctl_json(&[&"count", &annotated_path])["frames"], report["frames"]);
    assert_fails_with(
        PICKCTL,
        &[&"count", &video_path, &"--video", &video_path],
        &["already exists"],
    );
    let text_path = directory.write_file("text.mp4", "no video");
    assert_fails_with(PICKCTL, &[&"count", &text_path], &["text.mp4", "ffmpeg failed"]);
}

/// Saves views of one row from two positions, side by side in one image.
fn save_view_pair(directory: &SerialTestDirectory, separation_mm: f64) {
    let row = Row::generate(&Scenario::default(), 7001, 3).unwrap();
    // The row's axis points to the left in the image.
    let [left, right] = [separation_mm, 0.0].map(|position_mm| {
        to_rgb_image(&row.capture_scene(Duration::ZERO, [position_mm, 0.0], 0.0).render_frame())
    });
    let mut pair = RgbImage::new(2 * left.width(), left.height());
    image::imageops::replace(&mut pair, &left, 0, 0);
    image::imageops::replace(&mut pair, &right, left.width().into(), 0);
    pair.save(directory.join("pair.bmp")).unwrap();
}

#[test]
fn side_by_side_stereo_frame_is_refused() {
    let directory = SerialTestDirectory::acquire();
    save_view_pair(&directory, 63.0);
    assert_fails_with(PICKCTL, &[&"count", &directory.path()], &["side-by-side stereo"]);
}

#[test]
fn panorama_is_counted() {
    let directory = SerialTestDirectory::acquire();
    save_view_pair(&directory, 1200.0);
    assert!(get_f64(&run_pickctl_json(&[&"count", &directory.path()]), "total") > 0.0);
}
