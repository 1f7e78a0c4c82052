//! The embedded model on the simulator's frames, which it was not fitted to.

use pickd_ripeness::fit::RIPE_THRESHOLD;
use pickd_ripeness::{Bracts, RipenessModel};

const FRAME_COUNT: u32 = 60;
/// A box with a shorter side, or one that is more elongated, shows only a part of its fruit.
const MIN_SIDE_PX: f32 = 90.0;
const MAX_ASPECT_RATIO: f32 = 1.5;
/// Without depth, a box also holds flowers and occluding stems, which lower the fraction.
const MIN_RECALL: f64 = 0.75;
/// The product's target. One frame shows one side of a fruit, which can be riper than the whole.
const MAX_FALSE_POSITIVE_RATE: f64 = 0.02;

#[test]
fn rendered_fruit_is_separated_at_the_threshold() {
    let model = RipenessModel::embedded();
    let mut ripe_fractions = Vec::new();
    let mut unripe_fractions = Vec::new();
    for (frame, labels) in (0..FRAME_COUNT).map(sim::samples::render_sample) {
        let classifier =
            model.for_image(&frame.rgb, frame.intrinsics.width, frame.intrinsics.height);
        for label in labels.iter().filter(|label| is_whole(label.bbox_px)) {
            let skin = classifier.measure_box(label.bbox_px).sum_area();
            let fractions = if label.is_ripe { &mut ripe_fractions } else { &mut unripe_fractions };
            fractions.push(skin.compute_ripe_fraction(Bracts::Removed).unwrap());
        }
    }
    let count_ripe = |fractions: &[f64]| fractions.iter().filter(|f| **f >= RIPE_THRESHOLD).count();
    let recall = count_ripe(&ripe_fractions) as f64 / ripe_fractions.len() as f64;
    assert!(recall >= MIN_RECALL, "{ripe_fractions:?}");
    assert!(!unripe_fractions.is_empty());
    let false_positive_rate = count_ripe(&unripe_fractions) as f64 / unripe_fractions.len() as f64;
    assert!(false_positive_rate <= MAX_FALSE_POSITIVE_RATE, "{unripe_fractions:?}");
}

fn is_whole([left, top, right, bottom]: [f32; 4]) -> bool {
    let short_side = (right - left).min(bottom - top);
    let long_side = (right - left).max(bottom - top);
    short_side >= MIN_SIDE_PX && long_side <= MAX_ASPECT_RATIO * short_side
}
