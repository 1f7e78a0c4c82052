//! Counts the fruit along a row by multi-object tracking, so that each fruit counts once.
//!
//! Tracks have positions in row coordinates: the pixel grid of the first frame, extended along the
//! row. The camera's offset in that grid is predicted from the global image shift, and corrected
//! from the detections that match existing tracks.

mod association;
mod image_shift;
pub mod stereo;
mod track;
pub mod video;

use std::collections::BTreeMap;

use detector::Detection;
use image::RgbImage;

use self::association::{Associator, TrackMatch};
use self::image_shift::ShiftEstimator;
use self::track::{PixelVector, TrackSet, get_center};

/// Tracks within this fraction of the image size outside the predicted view are match candidates.
const SEARCH_MARGIN_FRACTION: f32 = 0.5;
/// An unmatched detection creates no track if it overlaps a tracked one by more than this fraction
/// of the smaller box.
const MAX_OVERLAP_FRACTION: f32 = 0.6;
const MIN_PARALLAX_GAIN: f32 = 0.8;
const MAX_PARALLAX_GAIN: f32 = 3.0;
const PARALLAX_FORGETTING_FACTOR: f32 = 0.98;

/// Estimates the ratio of the fruit's apparent motion to the global image shift, by exponentially
/// weighted least squares. Fruit is nearer than the background, so the ratio usually exceeds 1.
struct ParallaxEstimator {
    cross_sum: f32,
    squared_shift_sum: f32,
}

impl ParallaxEstimator {
    fn new() -> Self {
        Self { cross_sum: 1.0, squared_shift_sum: 1.0 }
    }

    fn add_sample(&mut self, image_shift: PixelVector, fruit_shift: PixelVector) {
        self.cross_sum =
            PARALLAX_FORGETTING_FACTOR * self.cross_sum + fruit_shift.dot(&image_shift);
        self.squared_shift_sum =
            PARALLAX_FORGETTING_FACTOR * self.squared_shift_sum + image_shift.norm_squared();
    }

    fn estimate_gain(&self) -> f32 {
        (self.cross_sum / self.squared_shift_sum).clamp(MIN_PARALLAX_GAIN, MAX_PARALLAX_GAIN)
    }
}

/// Tracks and counts fruit through a sequence of frames.
pub struct FruitCounter {
    frame_count: usize,
    shift_estimator: ShiftEstimator,
    parallax: ParallaxEstimator,
    /// The top-left corner of the last frame, in row coordinates.
    camera_offset: PixelVector,
    tracks: TrackSet,
}

impl FruitCounter {
    /// Creates a counter for a model with `class_count` classes.
    pub fn new(class_count: usize) -> Self {
        Self {
            frame_count: 0,
            shift_estimator: ShiftEstimator::default(),
            parallax: ParallaxEstimator::new(),
            camera_offset: PixelVector::zeros(),
            tracks: TrackSet::new(class_count),
        }
    }

    /// Adds the next frame. Returns each detection's fruit number, if its track is confirmed.
    pub fn add_frame(&mut self, image: &RgbImage, detections: &[Detection]) -> Vec<Option<usize>> {
        let image_size = PixelVector::new(image.width() as f32, image.height() as f32);
        let image_shift = self.shift_estimator.estimate_shift(image);
        let predicted_offset = self.camera_offset + image_shift * self.parallax.estimate_gain();
        let candidates = self.tracks.find_in_region(
            predicted_offset - SEARCH_MARGIN_FRACTION * image_size,
            predicted_offset + (1.0 + SEARCH_MARGIN_FRACTION) * image_size,
        );
        let associator = Associator {
            tracks: &self.tracks,
            candidates: &candidates,
            detections,
            frame_index: self.frame_count,
        };
        let (camera_offset, matches) =
            associator.estimate_camera_offset(predicted_offset, image_size.x);

        let was_in_previous_frame = |pair: &TrackMatch| {
            self.tracks[pair.track_index].last_frame_index + 1 == self.frame_count
        };
        if matches.iter().any(was_in_previous_frame) {
            self.parallax.add_sample(image_shift, camera_offset - self.camera_offset);
        }
        self.camera_offset = camera_offset;

        let assignments = self.assign_tracks(detections, &matches);
        let detected_tracks: Vec<usize> = assignments.iter().flatten().copied().collect();
        self.tracks.record_cooccurrence(&detected_tracks);
        self.tracks.record_visibility(&candidates, camera_offset, image_size);
        let fruit_numbers = detections
            .iter()
            .zip(assignments)
            .map(|(detection, track_index)| {
                let position = camera_offset + get_center(detection);
                self.tracks.update_track(track_index?, detection, position, self.frame_count)
            })
            .collect();
        self.frame_count += 1;
        fruit_numbers
    }

    /// Returns each detection's track index. An unmatched detection gets a new track, unless it is a
    /// second box on a tracked fruit, such as the part that is visible beside a branch.
    fn assign_tracks(
        &mut self,
        detections: &[Detection],
        matches: &[TrackMatch],
    ) -> Vec<Option<usize>> {
        let mut assignments = vec![None; detections.len()];
        for pair in matches {
            assignments[pair.detection_index] = Some(pair.track_index);
        }
        for (index, detection) in detections.iter().enumerate() {
            let is_tracked = assignments[index].is_some()
                || detections.iter().zip(&assignments).any(|(other, track_index)| {
                    track_index.is_some() && is_overlapping(other, detection)
                });
            if !is_tracked {
                let position = self.camera_offset + get_center(detection);
                assignments[index] =
                    Some(self.tracks.create_track(detection, position, self.frame_count));
            }
        }
        assignments
    }

    /// The number of confirmed tracks so far.
    pub fn count_confirmed(&self) -> usize {
        self.tracks.count_confirmed()
    }

    /// The number of frames so far.
    pub fn frame_count(&self) -> usize {
        self.frame_count
    }

    /// Counts the valid tracks by class name, without duplicates.
    pub fn count_by_class(&self, class_names: &[String]) -> BTreeMap<String, usize> {
        let mut counts: BTreeMap<_, _> = class_names.iter().map(|name| (name.clone(), 0)).collect();
        for track in self.tracks.iter_distinct_fruit() {
            if let Some(class_index) = track.find_majority_class() {
                *counts.entry(class_names[class_index].clone()).or_default() += 1;
            }
        }
        counts
    }
}

fn is_overlapping(first: &Detection, second: &Detection) -> bool {
    let intersection_area = first.rect.intersection(&second.rect).area();
    intersection_area > MAX_OVERLAP_FRACTION * first.rect.area().min(second.rect.area())
}
