//! Joint estimation of the camera offset and of the detection-to-track association.
//!
//! Each pair of a track and a detection gives one offset hypothesis. A hypothesis is scored by a
//! greedy nearest-neighbour association, minus a penalty for its distance from the prediction.

use detector::Detection;

use super::track::{PixelVector, TrackSet, get_center, get_size_px};

/// A track that was detected within this many frames is recent.
const MAX_RECENT_AGE_FRAMES: usize = 3;
/// The association gate of a recent track, as a fraction of its size.
const RECENT_GATE_SIZES: f32 = 0.5;
/// The association gate of any other track, whose position is more uncertain.
const STALE_GATE_SIZES: f32 = 1.0;
/// A track with fewer detections is tentative: it may be a false positive.
const MIN_ESTABLISHED_DETECTION_COUNT: usize = 3;
/// Scales a tentative track's match score, so that an established track takes precedence.
const TENTATIVE_SCORE_WEIGHT: f32 = 0.7;
/// A deviation from the predicted offset by this fraction of the image width costs one exact match.
const UNIT_PENALTY_WIDTH_FRACTION: f32 = 0.12;
const MAX_OFFSET_PENALTY: f32 = 3.0;
/// Only this many hypotheses, those nearest to the prediction, are scored.
const MAX_HYPOTHESIS_COUNT: usize = 128;
/// With fewer matches, the prediction is included in the median, which damps bounding-box jitter.
const MIN_UNREGULARIZED_MATCH_COUNT: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct TrackMatch {
    pub detection_index: usize,
    pub track_index: usize,
    /// 1 for coincident centres, falling linearly with their distance.
    score: f32,
}

struct OffsetHypothesis {
    camera_offset: PixelVector,
    matches: Vec<TrackMatch>,
    score: f32,
}

/// The inputs of the association for one frame.
pub(super) struct Associator<'a> {
    pub tracks: &'a TrackSet,
    /// The indices of the tracks that may be in view.
    pub candidates: &'a [usize],
    pub detections: &'a [Detection],
    pub frame_index: usize,
}

impl Associator<'_> {
    /// Returns the camera offset in row coordinates, and the matches of the best hypothesis.
    pub fn estimate_camera_offset(
        &self,
        predicted_offset: PixelVector,
        image_width_px: f32,
    ) -> (PixelVector, Vec<TrackMatch>) {
        let compute_penalty = |offset: &PixelVector| {
            (offset - predicted_offset).norm() / (UNIT_PENALTY_WIDTH_FRACTION * image_width_px)
        };
        let mut offsets: Vec<PixelVector> = self
            .candidates
            .iter()
            .flat_map(|&track_index| {
                let position = self.tracks[track_index].position;
                self.detections.iter().map(move |detection| position - get_center(detection))
            })
            .filter(|offset| compute_penalty(offset) < MAX_OFFSET_PENALTY)
            .collect();
        if offsets.len() > MAX_HYPOTHESIS_COUNT {
            offsets.sort_by(|first, second| {
                compute_penalty(first).total_cmp(&compute_penalty(second))
            });
            offsets.truncate(MAX_HYPOTHESIS_COUNT);
        }
        offsets.push(predicted_offset);

        let hypotheses = offsets.into_iter().map(|camera_offset| {
            let matches = self.associate_detections(camera_offset);
            let match_score: f32 = matches.iter().map(|pair| pair.score).sum();
            let score = match_score - compute_penalty(&camera_offset);
            OffsetHypothesis { camera_offset, matches, score }
        });
        let best = hypotheses
            .max_by(|first, second| first.score.total_cmp(&second.score))
            .expect("the prediction is always a hypothesis");
        if best.matches.is_empty() {
            return (best.camera_offset, best.matches);
        }
        (self.compute_median_offset(&best.matches, predicted_offset), best.matches)
    }

    /// Returns the component-wise median of the offsets that `matches` imply.
    fn compute_median_offset(
        &self,
        matches: &[TrackMatch],
        predicted_offset: PixelVector,
    ) -> PixelVector {
        let mut offsets: Vec<PixelVector> = matches
            .iter()
            .map(|pair| {
                self.tracks[pair.track_index].position
                    - get_center(&self.detections[pair.detection_index])
            })
            .collect();
        if offsets.len() < MIN_UNREGULARIZED_MATCH_COUNT {
            offsets.push(predicted_offset);
        }
        PixelVector::from_fn(|axis, _| {
            let mut values: Vec<f32> = offsets.iter().map(|offset| offset[axis]).collect();
            values.sort_by(f32::total_cmp);
            values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
        })
    }

    /// Matches detections to tracks one to one, greedily by descending score.
    fn associate_detections(&self, camera_offset: PixelVector) -> Vec<TrackMatch> {
        let mut gated_pairs = Vec::new();
        for detection_index in 0..self.detections.len() {
            for &track_index in self.candidates {
                gated_pairs.extend(self.score_pair(camera_offset, detection_index, track_index));
            }
        }
        gated_pairs.sort_by(|first, second| second.score.total_cmp(&first.score));
        let mut matches: Vec<TrackMatch> = Vec::new();
        for pair in gated_pairs {
            let is_unassigned = matches.iter().all(|accepted| {
                accepted.detection_index != pair.detection_index
                    && accepted.track_index != pair.track_index
            });
            if is_unassigned {
                matches.push(pair);
            }
        }
        matches
    }

    /// Returns `None` if the detection lies outside the track's gate.
    fn score_pair(
        &self,
        camera_offset: PixelVector,
        detection_index: usize,
        track_index: usize,
    ) -> Option<TrackMatch> {
        let detection = &self.detections[detection_index];
        let track = &self.tracks[track_index];
        let size_px = track.size_px.max(get_size_px(detection));
        let distance_px = (camera_offset + get_center(detection) - track.position).norm();
        let is_recent = self.frame_index - track.last_frame_index <= MAX_RECENT_AGE_FRAMES;
        let gate_sizes = if is_recent { RECENT_GATE_SIZES } else { STALE_GATE_SIZES };
        let mut score = 1.0 - distance_px / size_px / STALE_GATE_SIZES;
        if track.detection_count < MIN_ESTABLISHED_DETECTION_COUNT {
            score *= TENTATIVE_SCORE_WEIGHT;
        }
        let is_in_gate = distance_px < gate_sizes * size_px;
        is_in_gate.then_some(TrackMatch { detection_index, track_index, score })
    }
}
