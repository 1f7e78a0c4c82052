//! The accuracy that a model must reach on the test splits, at its default confidence. `PICKD_MODEL`
//! names the model, in place of the embedded one.
//!
//! No model in this repository reaches every target; the model card gives the figures. Run them with
//! `cargo test --release --test integration -- --ignored --nocapture model_targets::`.

use detector::image_io::RgbView;
use detector::{Detector, Device, Label, Model, Rect};
use detector_train::dataset::{Dataset, Split};
use detector_train::eval::Evaluation;
use image::{Rgb, RgbImage, imageops};

use crate::support::{get_model_override, get_shared_path};

const RIPE: usize = 0;
const UNRIPE: usize = 1;
const MIN_IOU: f32 = 0.5;
/// The RGB gains that take the mean background of the green photographs of `ripeness` train to that
/// of the ripe ones, relative to the green channel.
const COOL_TO_WARM_GAINS: [f32; 3] = [1.315, 1.0, 0.928];

type LabeledImage = (RgbImage, Vec<Label>);

fn open_model() -> Model {
    Model::open_or_embedded(get_model_override().as_deref()).unwrap()
}

fn load_test_images(name: &str) -> Vec<LabeledImage> {
    let dataset = Dataset::open(&get_shared_path("data").join(name)).unwrap();
    let samples = dataset.list_samples(Split::Test, &["ripe".into(), "unripe".into()]).unwrap();
    samples.iter().map(|sample| sample.open().unwrap()).collect()
}

fn evaluate_test_splits(names: &[&str], device: Device) -> Evaluation {
    let model = open_model();
    let samples = names.iter().flat_map(|name| {
        let mut dataset = Dataset::open(&get_shared_path("data").join(name)).unwrap();
        dataset.add_keypoints(&get_shared_path("data/keypoints.jsonl")).unwrap();
        dataset.list_samples(Split::Test, model.classes()).unwrap()
    });
    let detector = Detector::new(&model, None).unwrap();
    Evaluation::run(&detector, device, &samples.collect::<Vec<_>>(), None, || {}).unwrap()
}

fn detect_ripe_boxes(images: &[LabeledImage]) -> Vec<Vec<Rect>> {
    let mut detector = Detector::new(&open_model(), None).unwrap();
    let detect = |(image, _): &LabeledImage| {
        let detections = detector.detect(image.into()).unwrap().into_iter();
        detections
            .filter(|detection| detection.class == RIPE)
            .map(|detection| detection.rect)
            .collect()
    };
    images.iter().map(detect).collect()
}

/// For each class, the fraction of its labels that a ripe box matches.
fn measure_ripe_fractions(images: &[LabeledImage]) -> [f64; 2] {
    let boxes = detect_ripe_boxes(images);
    [RIPE, UNRIPE].map(|class| {
        let mut label_count = 0_u32;
        let mut matched_count = 0_u32;
        for ((_, labels), boxes) in images.iter().zip(&boxes) {
            for label in labels.iter().filter(|label| label.class == class) {
                label_count += 1;
                matched_count +=
                    u32::from(boxes.iter().any(|rect| rect.iou(&label.rect) >= MIN_IOU));
            }
        }
        println!("class {class}: a ripe box on {matched_count} of {label_count}");
        f64::from(matched_count) / f64::from(label_count)
    })
}

fn apply_gains(image: &mut RgbImage, gains: [f32; 3]) {
    for Rgb(pixel) in image.pixels_mut() {
        *pixel = std::array::from_fn(|channel| {
            (f32::from(pixel[channel]) * gains[channel]).round() as u8
        });
    }
}

fn scale_image((image, labels): &LabeledImage, factor: f32) -> LabeledImage {
    let [width, height] =
        [image.width(), image.height()].map(|side| (side as f32 * factor).round() as u32);
    let labels = labels.iter().map(|label| label.map(|rect| rect.scaled(factor, factor)));
    (RgbView::from(image).resized((width, height)), labels.collect())
}

/// Centres `source` in a grey 1280×720 frame, scaled so that its first ripe fruit is `width_px`
/// wide. Keeps the labels of the ripe fruit that is then 25 to 50 px wide.
fn shrink_into_frame(source: &LabeledImage, width_px: f32) -> Option<LabeledImage> {
    let fruit = source.1.iter().find(|label| label.class == RIPE)?;
    let (image, labels) = scale_image(source, width_px / fruit.rect.width());
    let mut frame = RgbImage::from_pixel(1280, 720, Rgb([114; 3]));
    let left = frame.width().checked_sub(image.width())? / 2;
    let top = frame.height().checked_sub(image.height())? / 2;
    imageops::replace(&mut frame, &image, left.into(), top.into());
    let labels = labels
        .iter()
        .filter(|label| label.class == RIPE && (25.0..=50.0).contains(&label.rect.width()))
        .map(|label| label.map(|rect| rect.shifted(left as f32, top as f32)));
    Some((frame, labels.collect()))
}

/// `ripeness` test as it is, at half and at double size, and with the classes' white balances
/// exchanged.
fn load_ripeness_variants() -> [Vec<LabeledImage>; 4] {
    let images = load_test_images("ripeness");
    let scale_all = |factor| images.iter().map(|image| scale_image(image, factor)).collect();
    let mut exchanged = images.clone();
    for (image, labels) in &mut exchanged {
        let main_fruit = labels.iter().max_by(|a, b| a.rect.area().total_cmp(&b.rect.area()));
        let exponent = if main_fruit.unwrap().class == RIPE { -1 } else { 1 };
        apply_gains(image, COOL_TO_WARM_GAINS.map(|gain| gain.powi(exponent)));
    }
    [images.clone(), scale_all(0.5), scale_all(2.0), exchanged]
}

fn count_images_with_a_ripe_box(name: &str) -> usize {
    detect_ripe_boxes(&load_test_images(name)).iter().filter(|boxes| !boxes.is_empty()).count()
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn green_fruit_is_not_classified_ripe_at_any_size_or_white_balance() {
    for (index, images) in load_ripeness_variants().iter().enumerate() {
        let fraction = measure_ripe_fractions(images)[UNRIPE];
        assert!(fraction <= 0.02, "variant {index}: {fraction}");
    }
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn hands_and_flowers_get_no_ripe_box() {
    assert_eq!(count_images_with_a_ripe_box("hands"), 0);
    assert_eq!(count_images_with_a_ripe_box("flowers"), 0);
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn orchard_map50_reaches_its_target() {
    let evaluation = evaluate_test_splits(&["orchard"], Device::Cpu);
    let (map50, _) = evaluation.compute_average_precisions(None).unwrap();
    assert!(map50 >= 0.89, "{map50}");
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn ripe_fruit_is_found_at_any_size_or_white_balance() {
    for (index, images) in load_ripeness_variants().iter().enumerate() {
        let recall = measure_ripe_fractions(images)[RIPE];
        assert!(recall >= 0.95, "variant {index}: {recall}");
    }
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn at_most_one_image_of_other_objects_gets_a_ripe_box() {
    let count = count_images_with_a_ripe_box("no-fruit");
    assert!(count <= 1, "{count}");
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn orchard_map50_95_reaches_its_target() {
    let evaluation = evaluate_test_splits(&["orchard"], Device::Cpu);
    let (_, map50_95) = evaluation.compute_average_precisions(None).unwrap();
    assert!(map50_95 >= 0.58, "{map50_95}");
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn red_fruit_of_other_farms_is_found() {
    // These labels are accurate to 10–20% of the box.
    const RED_CHECK_IOU: f32 = 0.4;
    let confidence = open_model().confidence();
    let evaluation = evaluate_test_splits(&["red-check"], Device::Cpu);
    let ripe = evaluation.count_matches(Some(RIPE), confidence, RED_CHECK_IOU);
    assert!(ripe.true_positives >= 29, "{ripe:?}");
    let all = evaluation.count_matches(None, confidence, RED_CHECK_IOU);
    assert!(all.false_positives <= 2, "{all:?}");
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn ripe_fruit_of_25_to_50_px_is_found_in_a_full_frame() {
    let images = ["ripeness", "orchard", "red-check"].map(load_test_images).concat();
    let frames = [27.0, 37.0, 47.0].into_iter().flat_map(|width_px| {
        images.iter().filter_map(move |image| shrink_into_frame(image, width_px))
    });
    let recall = measure_ripe_fractions(&frames.collect::<Vec<_>>())[RIPE];
    assert!(recall >= 0.85, "{recall}");
}

#[test]
#[ignore = "needs PICKD_SHARED and a retrained model"]
fn axis_from_base_to_tip_agrees_with_the_labels() {
    let confidence = open_model().confidence();
    let evaluation = evaluate_test_splits(&["ripeness", "orchard", "red-check"], Device::Cpu);
    let scores = evaluation.score_keypoints(confidence, MIN_IOU).unwrap();
    println!("{scores:?}");
    assert!(scores.median_axis_error_deg <= 15.0);
    // An undetected fruit counts as a miss.
    let within_count = scores.within_30_deg_fraction * scores.detected_count as f32;
    assert!(within_count >= 0.8 * scores.label_count as f32);
}
