//! The detection loss.
//!
//! Each term depends on at most four values, so its gradient is computed with dual numbers. candle
//! has no arctangent, and would spend longer on its graph than on these sums.

use std::f32::consts::PI;

use num_dual::{Dual32, DualNum};
use rayon::prelude::*;

use super::assign::assign_priors;
use super::keypoint_loss::{compute_keypoint_loss, encode_target};
use super::recipe::{BoxLoss, Hyperparameters};
use detector::head::{BOX_VALUES, KEYPOINT_VALUES, Prior, sigmoid};
use detector::{Label, Rect};

const BOX_WEIGHT: f32 = 2.5;
/// The exponent of SIoU's shape cost.
const SHAPE_POWER: i32 = 4;
const EPSILON: f32 = 1e-7;

/// A loss, and its gradient with respect to each predicted value.
pub struct Loss {
    pub value: f32,
    pub gradients: Vec<f32>,
}

impl Loss {
    /// Computes the loss of `values`, which hold an equal number of predictions for each entry of
    /// `labels`.
    pub fn compute(
        values: &[f32],
        priors: &[Prior],
        classes: usize,
        labels: &[&[Label]],
        hyperparameters: &Hyperparameters,
    ) -> Self {
        let mut gradients = vec![0.0; values.len()];
        let len = values.len() / labels.len();
        let per_image = (values.par_chunks(len), gradients.par_chunks_mut(len), labels);
        let terms_per_image = per_image.into_par_iter().map(|(values, gradients, labels)| {
            let mut terms = LossTerms { values, gradients, sum: 0.0, hyperparameters };
            let mut weight = 0.0;
            let mut matches = assign_priors(values, priors, labels).into_iter().peekable();
            for (index, prior) in priors.iter().enumerate() {
                let assignment = matches
                    .next_if(|matched| matched.prior == index)
                    .map(|matched| (labels[matched.label], matched.target));
                weight += assignment.map_or(0.0, |(_, target)| target);
                terms.add_prior(prior, classes, assignment);
            }
            (terms.sum, weight)
        });
        let (sums, weights): (Vec<f32>, Vec<f32>) = terms_per_image.unzip();
        let weight = weights.iter().sum::<f32>().max(labels.len() as f32);
        gradients.iter_mut().for_each(|gradient| *gradient /= weight);
        Self { value: sums.iter().sum::<f32>() / weight, gradients }
    }
}

/// One image's terms.
struct LossTerms<'a> {
    values: &'a [f32],
    gradients: &'a mut [f32],
    sum: f32,
    hyperparameters: &'a Hyperparameters,
}

impl LossTerms<'_> {
    /// `assignment` is the label assigned to `prior`, and its target score.
    fn add_prior(&mut self, prior: &Prior, classes: usize, assignment: Option<(Label, f32)>) {
        let target = assignment.map_or(0.0, |(_, target)| target);
        let class_target =
            |class: usize| f32::from(assignment.is_some_and(|(label, _)| label.class == class));
        match prior.anchor {
            None => (0..classes).for_each(|class| {
                self.add_score(prior.classes_offset + class, target * class_target(class), 1.0)
            }),
            Some(anchor) => {
                self.add_score(anchor.objectness_offset, target, 1.0);
                for class in (0..classes).filter(|_| assignment.is_some()) {
                    self.add_score(prior.classes_offset + class, class_target(class), target);
                }
            }
        }
        let Some((label, _)) = assignment else { return };
        for value_index in 0..BOX_VALUES {
            let mut values = prior.get_box_values(self.values).map(Dual32::from_re);
            values[value_index].eps = 1.0;
            let term =
                compute_box_loss(self.hyperparameters.box_loss, prior.edges(values), label.rect)
                    * (BOX_WEIGHT * target);
            self.gradients[prior.box_offset + value_index] = term.eps;
            self.sum += term.re / BOX_VALUES as f32;
        }
        if let Some((offset, expected)) = prior.keypoints_offset.zip(encode_target(label)) {
            self.add_keypoints(
                offset,
                expected,
                self.hyperparameters.keypoint_weight as f32 * target,
            );
        }
    }

    fn add_keypoints(&mut self, offset: usize, expected: [f32; KEYPOINT_VALUES], weight: f32) {
        for value_index in 0..KEYPOINT_VALUES {
            let mut values =
                std::array::from_fn(|index| Dual32::from_re(self.values[offset + index]));
            values[value_index].eps = 1.0;
            let term = compute_keypoint_loss(values, expected) * weight;
            self.gradients[offset + value_index] = term.eps;
            self.sum += term.re / KEYPOINT_VALUES as f32;
        }
    }

    /// Adds a binary cross-entropy term, with the focal modulation if `focal_gamma` is above 0.
    fn add_score(&mut self, index: usize, target: f32, weight: f32) {
        let logit = Dual32::from_re(self.values[index]).derivative();
        // Numerically stable softplus.
        let softplus =
            if logit.re > 0.0 { logit + (-logit).exp().ln_1p() } else { logit.exp().ln_1p() };
        let mut term = (softplus - logit * target) * weight;
        if self.hyperparameters.focal_gamma > 0.0 {
            term *= ((sigmoid(logit) - target).powi(2) + EPSILON)
                .powf(self.hyperparameters.focal_gamma as f32 / 2.0);
        }
        self.gradients[index] = term.eps;
        self.sum += term.re;
    }
}

/// One minus the IoU, with the penalties of complete IoU (Zheng et al. 2020) or of SIoU (Gevorgyan 2022).
fn compute_box_loss(kind: BoxLoss, predicted: [Dual32; 4], expected: Rect) -> Dual32 {
    let expected = expected.edges().map(Dual32::from_re);
    let ordered = |a: Dual32, b: Dual32| if a.re < b.re { (a, b) } else { (b, a) };
    let each_axis = |measure: &dyn Fn(usize, usize) -> Dual32| [measure(0, 2), measure(1, 3)];
    let sides = each_axis(&|low, high| predicted[high] - predicted[low] + EPSILON);
    let expected_sides = each_axis(&|low, high| expected[high] - expected[low]);
    let center_offset = each_axis(&|low, high| {
        (predicted[low] + predicted[high] - expected[low] - expected[high]) * 0.5
    });
    let enclosing = each_axis(&|low, high| {
        ordered(predicted[high], expected[high]).1 - ordered(predicted[low], expected[low]).0
    });
    let intersection = each_axis(&|low, high| {
        ordered(
            ordered(predicted[high], expected[high]).0 - ordered(predicted[low], expected[low]).1,
            0.0.into(),
        )
        .1
    });
    let area = |[x, y]: [Dual32; 2]| x * y;
    let squared = |[x, y]: [Dual32; 2]| x * x + y * y;
    let iou_loss =
        -(area(intersection) / (area(sides) + area(expected_sides) - area(intersection))) + 1.0;
    match kind {
        BoxLoss::Ciou => {
            let angle = |[width, height]: [Dual32; 2]| width.atan2(height);
            let mismatch = ((angle(sides) - angle(expected_sides)) * (2.0 / PI)).powi(2);
            iou_loss
                + squared(center_offset) / squared(enclosing)
                + mismatch * (mismatch.re / (iou_loss.re + mismatch.re + EPSILON))
        }
        BoxLoss::Siou => {
            // The sine of twice the angle between the line of centres and the nearer axis.
            let skew = ordered(area(center_offset), -area(center_offset)).1 * 2.0
                / (squared(center_offset) + EPSILON);
            let penalties = [0, 1].map(|axis| {
                let (shorter, longer) = ordered(sides[axis], expected_sides[axis]);
                let distance =
                    -((skew - 2.0) * (center_offset[axis] / enclosing[axis]).powi(2)).exp_m1();
                distance + ((shorter - longer) / longer).exp_m1().powi(SHAPE_POWER)
            });
            iou_loss + (penalties[0] + penalties[1]) * 0.5
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate_box_loss(kind: BoxLoss, predicted: [f32; 4], expected: Rect) -> f32 {
        compute_box_loss(kind, predicted.map(Dual32::from_re), expected).re
    }

    #[test]
    fn complete_iou_matches_a_worked_example() {
        let loss = evaluate_box_loss(
            BoxLoss::Ciou,
            [-1.0, -1.0, 1.0, 1.0],
            Rect::new(-1.0, -1.0, 3.0, 1.0),
        );
        // IoU 1/2; centres 1 apart in a 4×2 hull; v = 0.04196, and v² / (1/2 + v) = 0.00325.
        assert!((loss - (0.5 + 1.0 / 20.0 + 0.00325)).abs() < 1e-4, "{loss}");
    }

    #[test]
    fn siou_matches_a_worked_example() {
        let loss =
            evaluate_box_loss(BoxLoss::Siou, [0.0, 0.0, 2.0, 2.0], Rect::new(0.0, 1.0, 4.0, 3.0));
        // IoU 1/5. Centres 1 apart on both axes, so the angle cost is 1, in a 4×3 hull.
        let distance = 2.0 - (-1.0_f32 / 16.0).exp() - (-1.0_f32 / 9.0).exp();
        let shape = (1.0 - (-0.5_f32).exp()).powi(4);
        assert!((loss - (0.8 + (distance + shape) / 2.0)).abs() < 1e-4, "{loss}");
    }
}
