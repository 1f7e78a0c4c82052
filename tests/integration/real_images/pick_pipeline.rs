//! The dry run on photographs with a synthetic depth, and on real stereo depth.
//! `PICKD_MODEL` and `PICKD_RIPENESS_MODEL` replace the embedded models on the photographs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use detector::{Detection, Rect};
use detector_train::dataset::{Dataset, Sample, Split};
use geometry::Frame;
use perception::{BalancedFrame, FrameProcessor};
use pickd::dry_run::DryRun;
use pickd::sim_harness::scenario_runner::run_in_parallel;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use settings::Settings;

use super::synthetic_depth::{STALK_MM, SyntheticFrame, synthesize_frame};
use crate::support::*;

/// A fruit with a shorter box side would be enlarged over fourfold, which no camera's frame resembles.
const MIN_LABEL_SIDE_PX: f32 = 40.0;
/// The gains of the red and blue channels. The first leaves the photograph unchanged.
const WHITE_BALANCES: [[f32; 2]; 5] =
    [[1.0, 1.0], [1.15, 0.85], [0.85, 1.15], [1.15, 1.15], [0.85, 0.85]];
/// Outside the full sweep, one image in this many is used.
const SUBSET_STRIDE: usize = 6;
/// Outside the full sweep, only this many of `WHITE_BALANCES` are used.
const SUBSET_WHITE_BALANCE_COUNT: usize = 3;
/// The deviation that the subset tolerates, in standard deviations: the one-sided 99th percentile.
const SUBSET_SIGMAS: f64 = 2.33;
const MIN_MATCH_IOU: f32 = 0.4;
/// The targets of `docs/ripeness.md`, under the original white balance.
const MIN_RIPE_RECALL: f64 = 0.9;
const MIN_PLANNED_FRACTION: f64 = 0.75;
const MAX_FALSE_RIPE_FRACTION: f64 = 0.02;
/// Each target is relaxed by this under a shifted white balance.
const WHITE_BALANCE_MARGIN: f64 = 0.05;

/// The dry run's result for one labelled fruit.
#[derive(Clone, Debug, Default)]
struct FruitOutcome {
    is_classified_ripe: bool,
    is_planned: bool,
    reason_code: String,
}

/// The source of a dry run's bounding boxes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum BoxSource {
    /// The label, as a class to pick, so that the colour alone decides.
    Label,
    Detector,
}

/// One dry run on one labelled fruit.
struct Trial {
    is_ripe: bool,
    source: BoxSource,
    gains: [f32; 2],
    outcome: FruitOutcome,
}

fn apply_white_balance(frame: &Frame, [red_gain, blue_gain]: [f32; 2]) -> Frame {
    let mut frame = frame.clone();
    for [red, _, blue] in frame.rgb.as_chunks_mut().0 {
        *red = (f32::from(*red) * red_gain).round() as u8;
        *blue = (f32::from(*blue) * blue_gain).round() as u8;
    }
    frame
}

/// Runs a dry run on `frame`, and returns the outcome of the fruit that best matches `label`.
fn plan_labelled_fruit(
    settings: &Settings,
    frame_processor: &FrameProcessor,
    frame: BalancedFrame,
    detections: &[Detection],
    label: &Rect,
) -> Option<FruitOutcome> {
    let mut dry_run = DryRun::new(settings);
    dry_run.add_frame(frame_processor.process_frame(frame, detections), settings.survey_pose());
    let plan = dry_run.plan_picks();
    let planned = plan.picks.iter().map(|pick| {
        (
            pick.bbox,
            FruitOutcome {
                is_classified_ripe: pick.ripe,
                is_planned: true,
                reason_code: "planned".into(),
            },
        )
    });
    let skipped = plan.skipped.iter().map(|fruit| {
        let outcome = FruitOutcome {
            is_classified_ripe: fruit.ripe == Some(true),
            is_planned: false,
            reason_code: fruit.reason_code.clone(),
        };
        (fruit.bbox.unwrap(), outcome)
    });
    planned
        .chain(skipped)
        .map(|([left, top, right, bottom], outcome)| {
            (label.iou(&Rect::new(left, top, right, bottom)), outcome)
        })
        .filter(|(iou, _)| *iou >= MIN_MATCH_IOU)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, outcome)| outcome)
}

fn evaluate_image(
    settings: &Settings,
    mut frame_processor: FrameProcessor,
    sample: &Sample,
    seed: u64,
) -> Vec<Trial> {
    let (image, labels) = sample.open().unwrap();
    let camera =
        settings.build_calibrated_robot().build_collision_model(&settings.survey_pose()).camera;
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut trials = Vec::new();
    for label in labels
        .iter()
        .filter(|label| label.rect.width().min(label.rect.height()) >= MIN_LABEL_SIDE_PX)
    {
        let SyntheticFrame { frame, bbox } =
            synthesize_frame(&image, &label.rect, &camera, &mut rng);
        for &gains in list_white_balances() {
            let frame = apply_white_balance(&frame, gains);
            let frame = frame_processor.balance_frame(&frame);
            let label_detections =
                [Detection { class: 0, score: 1.0, rect: bbox, keypoints: None }];
            let label_outcome =
                plan_labelled_fruit(settings, &frame_processor, frame, &label_detections, &bbox)
                    .expect("each detection is either planned or skipped");
            let detections = frame_processor.detect(frame).unwrap();
            let detector_outcome =
                plan_labelled_fruit(settings, &frame_processor, frame, &detections, &bbox)
                    .unwrap_or(FruitOutcome {
                        reason_code: "undetected".into(),
                        ..FruitOutcome::default()
                    });
            for (source, outcome) in
                [(BoxSource::Label, label_outcome), (BoxSource::Detector, detector_outcome)]
            {
                trials.push(Trial { is_ripe: label.class == 0, source, gains, outcome });
            }
        }
    }
    trials
}

fn list_white_balances() -> &'static [[f32; 2]] {
    if is_full_sweep() { &WHITE_BALANCES } else { &WHITE_BALANCES[..SUBSET_WHITE_BALANCE_COUNT] }
}

/// The full sweep measures the `test` split. The subset is of `val`, which may be used for tuning.
fn evaluate_dataset(name: &str) -> Vec<Trial> {
    let split = if is_full_sweep() { Split::Test } else { Split::Val };
    let stride = if is_full_sweep() { 1 } else { SUBSET_STRIDE };
    let [min_mm, max_mm] = STALK_MM;
    let mut settings =
        Settings::parse(&format!("crop.stalk_mm = {{ min = {min_mm}, max = {max_mm} }}")).unwrap();
    settings.detector.model = get_model_override();
    settings.crop.ripeness_model = std::env::var_os("PICKD_RIPENESS_MODEL").map(Into::into);
    let frame_processor = FrameProcessor::new(&settings).unwrap();
    let samples = Dataset::open(&get_shared_path(name))
        .unwrap()
        .list_samples(split, frame_processor.classes())
        .unwrap();
    let cases: Vec<(&Sample, u64)> = samples.iter().zip(1..).step_by(stride).collect();
    let trials = run_in_parallel(&cases, |(sample, seed)| {
        Ok(evaluate_image(&settings, frame_processor.clone(), sample, *seed))
    });
    trials.unwrap().into_iter().flatten().collect()
}

/// Prints how many of `trials` satisfy `predicate`, and describes a fraction outside `target`. The subset
/// is too small to measure a fraction, so there only a statistically significant deviation counts.
fn check_fraction<'a>(
    name: &str,
    trials: impl Iterator<Item = &'a Trial>,
    predicate: fn(&FruitOutcome) -> bool,
    target: RangeInclusive<f64>,
) -> Option<String> {
    let outcomes: Vec<&FruitOutcome> = trials.map(|trial| &trial.outcome).collect();
    let count = outcomes.iter().filter(|outcome| predicate(outcome)).count();
    let mut reason_counts = BTreeMap::<&str, usize>::new();
    for outcome in &outcomes {
        *reason_counts.entry(&outcome.reason_code).or_default() += 1;
    }
    let summary = format!("{name}: {count} of {}", outcomes.len());
    println!("{summary}; {reason_counts:?}");
    let total = outcomes.len() as f64;
    let fraction = count as f64 / total;
    let bound = fraction.clamp(*target.start(), *target.end());
    let tolerance =
        if is_full_sweep() { 0.0 } else { SUBSET_SIGMAS * (bound * (1.0 - bound) / total).sqrt() };
    let is_met = (fraction - bound).abs() <= tolerance;
    (!is_met).then(|| format!("{summary}, target {target:.2?}"))
}

/// `docs/ripeness.md` gives the results of the full sweep, which misses some of these targets.
#[test]
#[ignore = "needs PICKD_SHARED"]
fn ripe_fruit_in_photographs_is_classified_ripe_and_planned_under_any_white_balance() {
    let datasets =
        [("yellow", evaluate_dataset("data/orchard")), ("red", evaluate_dataset("data/ripeness"))];
    let is_classified_ripe = |outcome: &FruitOutcome| outcome.is_classified_ripe;
    let is_planned = |outcome: &FruitOutcome| outcome.is_planned;
    let mut failures = Vec::new();
    for source in [BoxSource::Label, BoxSource::Detector] {
        for &gains in list_white_balances() {
            let margin = if gains == WHITE_BALANCES[0] { 0.0 } else { WHITE_BALANCE_MARGIN };
            let is_selected = |trial: &&Trial| trial.source == source && trial.gains == gains;
            let is_ripe = |trial: &&Trial| is_selected(trial) && trial.is_ripe;
            let is_unripe = |trial: &&Trial| is_selected(trial) && !trial.is_ripe;
            let prefix = format!("{source:?}, gains {gains:?}");
            for (skin, trials) in &datasets {
                let name = format!("{prefix}, ripe {skin} classified ripe");
                let target = MIN_RIPE_RECALL - margin..=1.0;
                let ripe_trials = trials.iter().filter(is_ripe);
                failures.extend(check_fraction(&name, ripe_trials, is_classified_ripe, target));
            }

            let name = format!("{prefix}, ripe planned");
            let target = MIN_PLANNED_FRACTION - margin..=1.0;
            let ripe_trials = datasets.iter().flat_map(|(_, trials)| trials).filter(is_ripe);
            failures.extend(check_fraction(&name, ripe_trials, is_planned, target));

            for (skin, trials) in &datasets {
                let name = format!("{prefix}, unripe {skin} classified ripe");
                let target = 0.0..=MAX_FALSE_RIPE_FRACTION + margin;
                let unripe_trials = trials.iter().filter(is_unripe);
                let failure = check_fraction(&name, unripe_trials, is_classified_ripe, target);
                // The classification includes the detector's class, which a label overrides. This target is
                // not met, and the subset has too few unripe fruit to measure it: the full sweep asserts it.
                if source == BoxSource::Detector && is_full_sweep() {
                    failures.extend(failure);
                }
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn parse_box(entry: &Value) -> Rect {
    let [left, top, right, bottom] = serde_json::from_value(entry["box"].clone()).unwrap();
    Rect::new(left, top, right, bottom)
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn apples_in_real_stereo_depth_are_sized_within_4_mm() {
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/config/apple.toml");
    let mut object_count = 0;
    let mut errors_mm = Vec::new();
    for directory in
        get_shared_path("data/apples-rgbd").read_dir().unwrap().map(|entry| entry.unwrap().path())
    {
        let plan = run_pickctl_json(&[&"dry-run", &directory, &"--labels", &"--config", &config]);
        let entries: Vec<&Value> =
            ["picks", "left"].iter().flat_map(|key| plan[key].as_array().unwrap()).collect();
        let ground_truth: Vec<Value> =
            serde_json::from_slice(&std::fs::read(directory.join("truth.json")).unwrap()).unwrap();
        assert_eq!(entries.len(), ground_truth.len(), "{}", directory.display());
        object_count += ground_truth.len();
        for object in &ground_truth {
            let entry = entries
                .iter()
                .find(|entry| parse_box(entry).iou(&parse_box(object)) > 0.9)
                .unwrap();
            errors_mm.extend(
                entry["width_mm"]
                    .as_f64()
                    .map(|width_mm| width_mm - get_f64(object, "diameter_mm")),
            );
        }
    }
    let sized_count = errors_mm.len() as f64;
    let bias_mm = errors_mm.iter().sum::<f64>() / sized_count;
    let rmse_mm =
        (errors_mm.iter().map(|error_mm| error_mm.powi(2)).sum::<f64>() / sized_count).sqrt();
    println!("{sized_count} of {object_count} sized; RMSE {rmse_mm:.2} mm, bias {bias_mm:+.2} mm");
    assert!(sized_count >= 0.97 * object_count as f64);
    assert!(rmse_mm <= 4.0);
}

#[test]
#[ignore = "needs PICKD_SHARED"]
fn ripeness_model_is_fitted_by_one_command_and_used_by_the_dry_run() {
    let directory = tempfile::tempdir().unwrap();
    let model = directory.path().join("grower.json");
    let config = directory.path().join("settings.toml");
    std::fs::write(&config, "crop.ripeness_model = 'grower.json'").unwrap();
    let dry_run: [Argument; 4] =
        [&"dry-run", &get_shared_path("cases/no-depth"), &"--config", &config];
    assert_fails_with(PICKCTL, &dry_run, &["grower.json"]);

    let report =
        run_pickctl_json(&[&"fit-ripeness", &get_shared_path("data/ripeness"), &"--out", &model]);
    let accuracy = &report["held_out"][0]["fitted"];
    let compute_ripe_fraction =
        |label: &str| get_f64(&accuracy["called_ripe"], label) / get_f64(&accuracy["total"], label);
    assert!(compute_ripe_fraction("ripe") >= 0.9, "{report}");
    assert!(compute_ripe_fraction("unripe") <= 0.1, "{report}");
    assert_fails_with(
        PICKCTL,
        &[&"fit-ripeness", &get_shared_path("data/ripeness"), &"--out", &model],
        &["grower.json"],
    );

    let plan = run_pickctl_json(&dry_run);
    let codes: Vec<&Value> =
        plan["left"].as_array().unwrap().iter().map(|fruit| &fruit["reason_code"]).collect();
    assert_eq!(codes, ["no_depth"; 3]);
}
