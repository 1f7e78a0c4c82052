//! Compares a fine-tuned model with the initial one, so that a run does not end with a worse model.

use crate::eval::{Counts, Evaluation, KeypointScores, MIN_RECOMMENDED_CONFIDENCE};

use super::Scores;

/// The IoU at which a detection matches a label.
const MATCH_IOU: f32 = 0.5;

/// A model's results on `val`.
#[derive(Clone, Copy, Debug)]
pub struct ValidationSummary {
    /// The threshold of `counts` and `keypoints`.
    pub confidence: f32,
    /// The detection counts over all classes.
    pub counts: Counts,
    /// The mean average precision.
    pub scores: Option<Scores>,
    /// `None` unless both the model and `val` have keypoints.
    pub keypoints: Option<KeypointScores>,
}

impl ValidationSummary {
    pub(super) fn new(evaluation: &Evaluation, confidence: f32) -> Self {
        let scores = evaluation.compute_average_precisions(None);
        Self {
            confidence,
            counts: evaluation.count_matches(None, confidence, MATCH_IOU),
            scores: scores.map(|(map50, map50_95)| Scores { map50, map50_95 }),
            keypoints: evaluation.score_keypoints(confidence, MATCH_IOU),
        }
    }
}

/// Selects a fine-tuned model's confidence: the nearest to the recommended one at which its F1
/// score is at least that of `initial`, preferring those at which it also finds as many fruit.
/// `None` if its F1 score is lower at every confidence.
pub(super) fn select_confidence(
    evaluation: &Evaluation,
    initial: &ValidationSummary,
) -> Option<f32> {
    let mut candidates = evaluation.sweep_confidence(MATCH_IOU);
    candidates.retain(|(confidence, _)| *confidence >= MIN_RECOMMENDED_CONFIDENCE);
    candidates
        .push((initial.confidence, evaluation.count_matches(None, initial.confidence, MATCH_IOU)));
    let recommended = evaluation.recommend_confidence().unwrap_or(initial.confidence);
    select_candidate(candidates, recommended, initial.counts)
}

fn select_candidate(
    mut candidates: Vec<(f32, Counts)>,
    recommended: f32,
    initial: Counts,
) -> Option<f32> {
    candidates.retain(|(_, counts)| counts.compute_f1_score() >= initial.compute_f1_score());
    candidates.sort_by(|a, b| (a.0 - recommended).abs().total_cmp(&(b.0 - recommended).abs()));
    let with_recall =
        candidates.iter().find(|(_, counts)| counts.true_positives >= initial.true_positives);
    with_recall.or(candidates.first()).map(|(confidence, _)| *confidence)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_counts(true_positives: usize, false_positives: usize) -> Counts {
        Counts { label_count: 131, true_positives, false_positives }
    }

    #[test]
    fn confidence_that_keeps_the_recall_is_preferred_to_the_recommended_one() {
        let candidates = vec![
            (0.25, make_counts(115, 20)),
            (0.3, make_counts(112, 12)),
            (0.45, make_counts(104, 2)),
        ];
        assert_eq!(select_candidate(candidates, 0.45, make_counts(112, 18)), Some(0.3));
    }

    #[test]
    fn lower_recall_is_accepted_with_a_higher_f1_score() {
        let candidates = vec![(0.25, make_counts(110, 4))];
        assert_eq!(select_candidate(candidates, 0.25, make_counts(112, 60)), Some(0.25));
    }

    #[test]
    fn model_with_a_lower_f1_score_at_every_confidence_is_rejected() {
        let candidates = vec![(0.25, make_counts(113, 40)), (0.45, make_counts(101, 8))];
        assert_eq!(select_candidate(candidates, 0.45, make_counts(112, 18)), None);
    }
}
