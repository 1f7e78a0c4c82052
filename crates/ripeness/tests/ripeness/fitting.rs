//! Fits to synthetic images.

use pickd_ripeness::fit::{RIPE_THRESHOLD, TrainingSet, fit_model};
use pickd_ripeness::{Bracts, FitError, RipenessModel};

use crate::synthetic::*;

/// A variety that the embedded model does not call ripe.
const BLUE_GREEN_SKIN: [u8; 3] = [70, 130, 150];

fn build_training_set(ripe_count: u64, unripe_count: u64) -> TrainingSet {
    let mut set = TrainingSet::default();
    for seed in 0..ripe_count {
        set.add_image(&draw_labeled_image(seed, BLUE_GREEN_SKIN, true));
    }
    for seed in 0..unripe_count {
        set.add_image(&draw_labeled_image(seed, GREEN_SKIN, false));
    }
    set
}

#[test]
fn fit_learns_a_new_skin_color() {
    let model = fit_model(&build_training_set(20, 20), 150).unwrap();
    let ripe = draw_scene(100, |_, _| BLUE_GREEN_SKIN);
    assert!(measure_fraction(&RipenessModel::embedded(), &ripe, Bracts::Included) < RIPE_THRESHOLD);
    assert!(measure_fraction(&model, &ripe, Bracts::Included) >= RIPE_THRESHOLD);
    assert!(
        measure_fraction(&model, &draw_scene(100, |_, _| GREEN_SKIN), Bracts::Included)
            < RIPE_THRESHOLD
    );
}

#[test]
fn fit_is_deterministic() {
    let fit_once = || fit_model(&build_training_set(20, 20), 10).unwrap();
    assert!(fit_once() == fit_once());
}

#[test]
fn fit_refuses_too_few_fruit_of_either_label() {
    for (ripe_count, unripe_count) in [(40, 0), (0, 40), (19, 20)] {
        let error = fit_model(&build_training_set(ripe_count, unripe_count), 10).err();
        let expected = FitError::TooFewFruit {
            ripe_count: ripe_count as usize,
            unripe_count: unripe_count as usize,
            min_count: 20,
            min_side_px: 24,
        };
        assert_eq!(error, Some(expected));
    }
}
