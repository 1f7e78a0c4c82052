//! The keypoint term of the loss.

use num_dual::{Dual32, DualNum};

use detector::Label;
use detector::head::{KEYPOINT_VALUES, encode_keypoints};

/// The smooth L1 loss is quadratic below about this error, in mean box sides.
const SMOOTHING: f32 = 0.03;
/// Bounds the direction term's gradient for a predicted axis shorter than this, in mean box sides.
const MIN_AXIS_LENGTH: f32 = 0.15;
/// A fruit whose box is smaller shows too little detail to locate its keypoints.
const MIN_SIDE_PX: f32 = 16.0;
/// Keypoints further than this from the box's centre, in mean sides, belong to a fruit that is
/// mostly cropped or occluded.
const MAX_OFFSET: f32 = 1.2;

/// The target values of `label`, or `None` if its keypoints are masked in the loss.
pub fn encode_target(label: Label) -> Option<[f32; KEYPOINT_VALUES]> {
    let target = encode_keypoints(label.keypoints?, label.rect);
    let is_large = label.rect.width().max(label.rect.height()) >= MIN_SIDE_PX;
    (is_large && target.iter().all(|value| value.abs() <= MAX_OFFSET)).then_some(target)
}

/// The mean smooth L1 distance of the two keypoints, plus the cosine distance of the axis times the
/// target axis's length. Without the second term, an uncertain axis shrinks to zero length.
pub fn compute_keypoint_loss(
    predicted: [Dual32; KEYPOINT_VALUES],
    target: [f32; KEYPOINT_VALUES],
) -> Dual32 {
    let smooth_norm = |x: Dual32, y: Dual32, floor: f32| (x * x + y * y + floor * floor).sqrt();
    let distance = |x: usize, y: usize| {
        smooth_norm(predicted[x] - target[x], predicted[y] - target[y], SMOOTHING) - SMOOTHING
    };
    let axis_x = predicted[2] - predicted[0];
    let axis_y = predicted[3] - predicted[1];
    let target_x = target[2] - target[0];
    let target_y = target[3] - target[1];
    let projection =
        (axis_x * target_x + axis_y * target_y) / smooth_norm(axis_x, axis_y, MIN_AXIS_LENGTH);
    (distance(0, 1) + distance(2, 3) - projection + target_x.hypot(target_y)) * 0.5
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::{Hyperparameters, Loss};
    use detector::head::{BOX_VALUES, Head};
    use detector::kernels::Shape;
    use detector::{Family, Keypoints, Rect};

    const HEAD: Head = Head { classes: 1, anchors: None, has_keypoints: true };
    const KEYPOINTS: Keypoints = Keypoints { base: [4.0, 10.0], tip: [28.0, 20.0] };

    /// Runs gradient descent on the values of one 32 px cell, and returns its decoded keypoints.
    fn fit_keypoints(keypoints: Keypoints) -> Keypoints {
        let map = Shape { batch: 1, height: 1, width: 1, channels: HEAD.channels() };
        let priors = HEAD.list_priors([map].into_iter(), 32);
        let label =
            Label { class: 0, rect: Rect::new(0.0, 0.0, 32.0, 32.0), keypoints: Some(keypoints) };
        let hyperparameters = Hyperparameters::preset(Family::MobilePyramid, &[]).unwrap();
        let mut values = vec![0.0; HEAD.channels()];
        for _ in 0..1000 {
            let loss = Loss::compute(&values, &priors, 1, &[&[label]], &hyperparameters);
            values
                .iter_mut()
                .zip(loss.gradients)
                .for_each(|(value, gradient)| *value -= 0.01 * gradient);
        }
        priors[0].decode_keypoints(&values, label.rect).unwrap()
    }

    #[test]
    fn minimum_of_the_loss_decodes_to_the_labelled_keypoints() {
        let actual = fit_keypoints(KEYPOINTS);
        for (actual, expected) in [(actual.base, KEYPOINTS.base), (actual.tip, KEYPOINTS.tip)] {
            let error_px = (actual[0] - expected[0]).hypot(actual[1] - expected[1]);
            assert!(error_px < 0.5, "{actual:?}, expected {expected:?}");
        }
    }

    #[test]
    fn label_without_keypoints_gives_them_no_gradient() {
        let mut values = [0.3; BOX_VALUES + KEYPOINT_VALUES + 1];
        values[..BOX_VALUES].fill(-0.7);
        let map = Shape { batch: 1, height: 1, width: 1, channels: HEAD.channels() };
        let priors = HEAD.list_priors([map].into_iter(), 32);
        let label = Label::new(0, Rect::new(0.0, 0.0, 32.0, 32.0));
        let hyperparameters = Hyperparameters::preset(Family::MobilePyramid, &[]).unwrap();
        let loss = Loss::compute(&values, &priors, 1, &[&[label]], &hyperparameters);
        assert_eq!(loss.gradients[BOX_VALUES..][..KEYPOINT_VALUES], [0.0; KEYPOINT_VALUES]);
    }
}
