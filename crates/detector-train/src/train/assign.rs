//! Assigns priors to labels by task-aligned assignment (Feng et al. 2021, "TOOD").

use detector::head::Prior;
use detector::{Label, Rect};

const PRIORS_PER_LABEL: usize = 10;
/// The maximum ratio between a label's side and its anchor's, in either direction.
const MAX_RATIO: f32 = 4.0;

/// A prior that is assigned to a label.
#[derive(Clone, Copy)]
pub struct PriorMatch {
    pub prior: usize,
    pub label: usize,
    iou: f32,
    /// The target score of the prior.
    pub target: f32,
}

/// Whether `prior` can decode to `rect` for some box values.
fn can_reach(prior: &Prior, rect: &Rect) -> bool {
    let Some(anchor) = prior.anchor else { return rect.contains(prior.x, prior.y) };
    let is_in_ratio = |side: f32, anchor_side: f32| {
        side < MAX_RATIO * anchor_side && anchor_side < MAX_RATIO * side
    };
    let (x, y) = rect.centre();
    (x - prior.x).abs().max((y - prior.y).abs()) < prior.stride
        && is_in_ratio(rect.width(), anchor.size[0])
        && is_in_ratio(rect.height(), anchor.size[1])
}

/// Assigns to each label the priors with the highest alignment of score and IoU. The result is
/// sorted by prior.
pub fn assign_priors(values: &[f32], priors: &[Prior], labels: &[Label]) -> Vec<PriorMatch> {
    let mut matches = Vec::new();
    for (label, Label { class, rect, .. }) in labels.iter().enumerate() {
        let reachable = priors.iter().enumerate().filter(|(_, prior)| can_reach(prior, rect));
        let mut candidates: Vec<PriorMatch> = reachable
            .map(|(index, prior)| {
                let iou = prior.decode_rect(values).iou(rect);
                PriorMatch {
                    prior: index,
                    label,
                    iou,
                    target: prior.decode_score(values, *class).sqrt() * iou.powi(6),
                }
            })
            .collect();
        candidates.sort_by(|a, b| b.target.total_cmp(&a.target));
        matches.extend(candidates.into_iter().take(PRIORS_PER_LABEL));
    }
    // A prior that two labels claim goes to the one with the higher IoU.
    matches.sort_by(|a, b| a.prior.cmp(&b.prior).then(b.iou.total_cmp(&a.iou)));
    matches.dedup_by_key(|matched| matched.prior);
    // Normalise the targets, so that each label's best prior has that label's highest IoU as its
    // target.
    let mut best = vec![(f32::MIN_POSITIVE, 0.0_f32); labels.len()];
    for matched in &matches {
        let (target, iou) = &mut best[matched.label];
        *target = target.max(matched.target);
        *iou = iou.max(matched.iou);
    }
    for matched in &mut matches {
        matched.target = matched.target / best[matched.label].0 * best[matched.label].1;
    }
    matches
}
