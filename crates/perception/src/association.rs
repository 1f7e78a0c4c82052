//! Greedy one-to-one assignment of a frame's detections to tracks.

use crate::detection::Detection3d;

/// A detection can continue a track from this association score.
const MIN_SCORE: f64 = 0.4;
/// Two boxes with a higher intersection over union are of one fruit, in two classes.
const MAX_DISTINCT_IOU: f32 = 0.6;

pub struct Assignment<'a> {
    /// Indexed by track.
    pub matches: Vec<Option<&'a Detection3d>>,
    /// These begin new tracks.
    pub unmatched: Vec<&'a Detection3d>,
}

/// Non-maximum suppression across classes. It keeps the order of `detections`.
fn suppress_duplicates(detections: &[Detection3d]) -> Vec<&Detection3d> {
    let is_suppressed = |index: usize, detection: &Detection3d| {
        detections.iter().enumerate().any(|(other_index, other)| {
            (other.image.vote.abs(), index) > (detection.image.vote.abs(), other_index)
                && other.image.rect().iou(&detection.image.rect()) > MAX_DISTINCT_IOU
        })
    };
    let kept = detections
        .iter()
        .enumerate()
        .filter(|(index, detection)| !is_suppressed(*index, detection));
    kept.map(|(_, detection)| detection).collect()
}

/// Matches pairs by decreasing `score`, which takes a track's index and a detection.
pub fn assign_detections<'a>(
    detections: &'a [Detection3d],
    track_count: usize,
    score: impl Fn(usize, &Detection3d) -> f64,
) -> Assignment<'a> {
    let detections = suppress_duplicates(detections);
    let mut pairs = Vec::new();
    for (detection_index, detection) in detections.iter().enumerate() {
        let scores = (0..track_count)
            .map(|track_index| (score(track_index, detection), track_index, detection_index));
        pairs.extend(scores.filter(|(score, ..)| *score >= MIN_SCORE));
    }
    // Of a whole box and a partial one on the same fruit, both score about 1; the vote prefers the whole.
    let priority = |(score, _, detection_index): &(f64, usize, usize)| {
        score * f64::from(detections[*detection_index].image.vote.abs())
    };
    pairs.sort_by(|a, b| priority(b).total_cmp(&priority(a)));

    let mut unmatched: Vec<Option<&Detection3d>> = detections.into_iter().map(Some).collect();
    let mut matches = vec![None; track_count];
    for (_, track_index, detection_index) in pairs {
        if matches[track_index].is_none() {
            matches[track_index] = unmatched[detection_index].take();
        }
    }
    Assignment { matches, unmatched: unmatched.into_iter().flatten().collect() }
}
