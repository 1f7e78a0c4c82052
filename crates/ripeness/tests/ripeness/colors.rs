//! The embedded model on synthetic images.

use pickd_ripeness::fit::RIPE_THRESHOLD;
use pickd_ripeness::{Bracts, ColorClass, RipenessModel, SkinArea};

use crate::synthetic::*;

#[test]
fn color_classes_are_invariant_to_channel_gains() {
    let model = RipenessModel::embedded();
    let cases = [
        (RED_SKIN, ColorClass::Red),
        (LEMON_SKIN, ColorClass::YellowBrown),
        ([130, 100, 65], ColorClass::YellowBrown),
        (GREEN_SKIN, ColorClass::Green),
        (STEM, ColorClass::Green),
        ([110, 150, 220], ColorClass::Other),
    ];
    for gains in list_gains() {
        let rgb = apply_gains(&draw_scene(0, |_, _| GREEN_SKIN), gains);
        let classifier = model.for_image(&rgb, SIDE_PX, SIDE_PX);
        let classify_color =
            |color: [u8; 3]| classifier.classify(apply_gains(&color, gains).try_into().unwrap());
        for (color, expected) in cases {
            assert_eq!(classify_color(color), expected, "{color:?} with gains {gains:?}");
        }
        assert_ne!(classify_color(CONCRETE), ColorClass::Green, "gains {gains:?}");
    }
}

#[test]
fn verdict_is_invariant_to_channel_gains() {
    let model = RipenessModel::embedded();
    let dull_pink = [160, 118, 108];
    let cases = [
        (RED_SKIN, true),
        (LEMON_SKIN, true),
        (GREEN_SKIN, false),
        (dull_pink, false),
        (CONCRETE, false),
    ];
    for gains in list_gains() {
        for (skin, expected) in cases {
            let fraction = measure_fraction(
                &model,
                &apply_gains(&draw_scene(0, |_, _| skin), gains),
                Bracts::Included,
            );
            assert_eq!(fraction >= RIPE_THRESHOLD, expected, "{skin:?}, {gains:?}: {fraction}");
        }
    }
}

#[test]
fn fraction_follows_the_area_of_ripe_skin() {
    const PERIOD_PX: usize = 20;
    const TOLERANCE: f64 = 0.15;
    let model = RipenessModel::embedded();
    for skin in [RED_SKIN, LEMON_SKIN] {
        for ripe_width_px in [6, 10, 18] {
            let rgb = draw_scene(0, |x, y| {
                if (x + y / 2) % PERIOD_PX < ripe_width_px { skin } else { GREEN_SKIN }
            });
            let expected = ripe_width_px as f64 / PERIOD_PX as f64;
            let fraction = measure_fraction(&model, &rgb, Bracts::Removed);
            assert!(
                (fraction - expected).abs() < TOLERANCE,
                "{skin:?}: {fraction}, not {expected}"
            );
        }
    }
}

#[test]
fn yellowish_green_patches_of_a_half_ripe_fruit_do_not_count_as_ripe() {
    const PERIOD_PX: usize = 20;
    const RIPE_WIDTH_PX: usize = 12;
    const GOLDEN_SKIN: [u8; 3] = [200, 188, 40];
    const YELLOWISH_GREEN_SKIN: [u8; 3] = [165, 175, 40];
    let rgb = draw_scene(0, |x, y| {
        if (x + y / 2) % PERIOD_PX < RIPE_WIDTH_PX { GOLDEN_SKIN } else { YELLOWISH_GREEN_SKIN }
    });
    let fraction = measure_fraction(&RipenessModel::embedded(), &rgb, Bracts::Removed);
    assert!(fraction < RIPE_THRESHOLD, "{fraction}");
}

#[test]
fn network_can_reject_a_yellow_area_but_not_a_red_area() {
    let measure_rejected_area = |class| {
        let area = SkinArea { ripe_weight: 0.5, ..SkinArea::from_color_class(class) };
        area.compute_ripe_fraction(Bracts::Removed)
    };
    assert_eq!(measure_rejected_area(ColorClass::YellowBrown), Some(0.5));
    assert_eq!(measure_rejected_area(ColorClass::Red), Some(1.0));
}

#[test]
fn samples_sum_to_the_fraction_of_the_box() {
    let model = RipenessModel::embedded();
    let rgb = draw_scene(0, |x, _| if x < SIDE_PX / 2 { RED_SKIN } else { GREEN_SKIN });
    let map = model.for_image(&rgb, SIDE_PX, SIDE_PX).measure_box(FRUIT_BOX);
    let sum_columns = |column_count: usize| {
        let pixels = (0..SIDE_PX).flat_map(|y| (0..column_count).map(move |x| (x, y)));
        pixels
            .map(|(x, y)| map.sample_at(x, y))
            .sum::<SkinArea>()
            .compute_ripe_fraction(Bracts::Included)
            .unwrap()
    };
    assert!(
        (sum_columns(SIDE_PX) - map.sum_area().compute_ripe_fraction(Bracts::Included).unwrap())
            .abs()
            < 1e-3
    );
    assert!(sum_columns(SIDE_PX / 2) > 0.9);
}

#[test]
fn empty_box_has_no_fraction() {
    let model = RipenessModel::embedded();
    let rgb = draw_scene(0, |_, _| RED_SKIN);
    let classifier = model.for_image(&rgb, SIDE_PX, SIDE_PX);
    for edges in [[96.0; 4], [128.0, 64.0, 64.0, 128.0], [f32::NAN; 4]] {
        let map = classifier.measure_box(edges);
        assert_eq!(map.sum_area().compute_ripe_fraction(Bracts::Included), None, "{edges:?}");
        assert_eq!(
            map.sample_at(96, 96).compute_ripe_fraction(Bracts::Included),
            None,
            "{edges:?}"
        );
    }
}
