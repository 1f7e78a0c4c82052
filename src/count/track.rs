//! Fruit tracks in row coordinates, with a spatial hash for region queries.

use std::ops::Index;

use detector::Detection;
use nalgebra::Vector2;
use rustc_hash::FxHashMap;

/// A position, a size or a displacement, in pixels.
pub(super) type PixelVector = Vector2<f32>;

/// A track with this many detections is confirmed.
const CONFIRMATION_DETECTION_COUNT: usize = 5;
/// The minimum fraction of the frames with its position in view in which a track must be detected.
const MIN_CONFIRMED_DETECTION_RATE: f32 = 0.2;
const MIN_UNCONFIRMED_DETECTION_RATE: f32 = 0.5;
/// Two tracks that never occur in one frame are duplicates if they end within this many track sizes.
const DUPLICATE_RADIUS_SIZES: f32 = 1.5;
/// The weight of a new detection in the exponential moving average of a track's size.
const SIZE_SMOOTHING_WEIGHT: f32 = 0.2;
const GRID_CELL_PX: f32 = 1024.0;

pub(super) fn get_center(detection: &Detection) -> PixelVector {
    let (x, y) = detection.rect.centre();
    PixelVector::new(x, y)
}

/// Returns the longer side of the bounding box.
pub(super) fn get_size_px(detection: &Detection) -> f32 {
    detection.rect.width().max(detection.rect.height())
}

fn to_grid_cell(position: PixelVector) -> [i32; 2] {
    position.map(|coordinate_px| (coordinate_px / GRID_CELL_PX).floor() as i32).into()
}

pub(super) struct Track {
    /// The centre of the last detection. Parallax differs between fruit, so positions are not averaged.
    pub position: PixelVector,
    pub size_px: f32,
    pub last_frame_index: usize,
    pub detection_count: usize,
    /// The number of frames that had `position` in view.
    in_view_count: usize,
    /// The sum of the detection scores, by class index.
    class_scores: Vec<f32>,
    /// The indices of the tracks that were detected in one frame with this one.
    cooccurring_tracks: Vec<usize>,
    /// Is assigned on confirmation, starting at 1.
    fruit_number: Option<usize>,
}

impl Track {
    fn is_confirmed(&self) -> bool {
        self.detection_count >= CONFIRMATION_DETECTION_COUNT
    }

    /// Whether the detection rate is too high for a false positive.
    fn is_valid(&self) -> bool {
        let min_rate = if self.is_confirmed() {
            MIN_CONFIRMED_DETECTION_RATE
        } else {
            MIN_UNCONFIRMED_DETECTION_RATE
        };
        self.detection_count as f32 / self.in_view_count as f32 >= min_rate
    }

    /// Returns the index of the class with the highest summed score.
    pub fn find_majority_class(&self) -> Option<usize> {
        let scores = self.class_scores.iter().enumerate();
        scores.max_by(|(_, first), (_, second)| first.total_cmp(second)).map(|(index, _)| index)
    }
}

/// All tracks. A track's index never changes.
pub(super) struct TrackSet {
    class_count: usize,
    tracks: Vec<Track>,
    /// The track indices in each grid cell.
    grid: FxHashMap<[i32; 2], Vec<usize>>,
    confirmed_count: usize,
}

impl Index<usize> for TrackSet {
    type Output = Track;

    fn index(&self, track_index: usize) -> &Track {
        &self.tracks[track_index]
    }
}

impl TrackSet {
    pub fn new(class_count: usize) -> Self {
        Self { class_count, tracks: Vec::new(), grid: FxHashMap::default(), confirmed_count: 0 }
    }

    pub fn count_confirmed(&self) -> usize {
        self.confirmed_count
    }

    /// Returns the indices of the tracks in an axis-aligned region, including its boundary.
    pub fn find_in_region(&self, min_corner: PixelVector, max_corner: PixelVector) -> Vec<usize> {
        let [left, top] = to_grid_cell(min_corner);
        let [right, bottom] = to_grid_cell(max_corner);
        let is_in_region = |index: &usize| {
            let position = self.tracks[*index].position;
            position >= min_corner && position <= max_corner
        };
        let cells = (left..=right).flat_map(|x| (top..=bottom).map(move |y| [x, y]));
        let indices = cells.filter_map(|cell| self.grid.get(&cell)).flatten().copied();
        indices.filter(is_in_region).collect()
    }

    /// Returns the new track's index. [`Self::update_track`] must then add `detection` to it.
    pub fn create_track(
        &mut self,
        detection: &Detection,
        position: PixelVector,
        frame_index: usize,
    ) -> usize {
        let track_index = self.tracks.len();
        self.grid.entry(to_grid_cell(position)).or_default().push(track_index);
        self.tracks.push(Track {
            position,
            size_px: get_size_px(detection),
            last_frame_index: frame_index,
            detection_count: 0,
            in_view_count: 1,
            class_scores: vec![0.0; self.class_count],
            cooccurring_tracks: Vec::new(),
            fruit_number: None,
        });
        track_index
    }

    /// Adds `detection` to a track, and returns the track's fruit number if it is confirmed.
    pub fn update_track(
        &mut self,
        track_index: usize,
        detection: &Detection,
        position: PixelVector,
        frame_index: usize,
    ) -> Option<usize> {
        let track = &mut self.tracks[track_index];
        let old_cell = to_grid_cell(track.position);
        let new_cell = to_grid_cell(position);
        if new_cell != old_cell {
            self.grid.entry(old_cell).or_default().retain(|index| *index != track_index);
            self.grid.entry(new_cell).or_default().push(track_index);
        }
        track.position = position;
        track.last_frame_index = frame_index;
        track.detection_count += 1;
        track.size_px += SIZE_SMOOTHING_WEIGHT * (get_size_px(detection) - track.size_px);
        track.class_scores[detection.class] += detection.score;
        if track.fruit_number.is_none() && track.is_confirmed() {
            self.confirmed_count += 1;
            track.fruit_number = Some(self.confirmed_count);
        }
        track.fruit_number
    }

    /// Records that `track_indices` were detected in one frame, and are therefore distinct fruit.
    pub fn record_cooccurrence(&mut self, track_indices: &[usize]) {
        for &track_index in track_indices {
            let cooccurring_tracks = &mut self.tracks[track_index].cooccurring_tracks;
            for other_index in track_indices {
                if !cooccurring_tracks.contains(other_index) {
                    cooccurring_tracks.push(*other_index);
                }
            }
        }
    }

    /// Counts this frame for each of `track_indices` that lies in the image at `camera_offset`.
    pub fn record_visibility(
        &mut self,
        track_indices: &[usize],
        camera_offset: PixelVector,
        image_size: PixelVector,
    ) {
        for &track_index in track_indices {
            let track = &mut self.tracks[track_index];
            let image_position = track.position - camera_offset;
            if image_position >= PixelVector::zeros() && image_position <= image_size {
                track.in_view_count += 1;
            }
        }
    }

    /// Iterates over the valid tracks that are not duplicates.
    pub fn iter_distinct_fruit(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter().filter(|track| track.is_valid() && !self.is_duplicate_track(track))
    }

    /// Whether a nearby valid track with more detections could be the same fruit. Such a pair results
    /// from a failed association.
    fn is_duplicate_track(&self, track: &Track) -> bool {
        let radius = PixelVector::repeat(DUPLICATE_RADIUS_SIZES * track.size_px);
        let neighbors = self.find_in_region(track.position - radius, track.position + radius);
        neighbors.iter().any(|index| {
            let neighbor = &self.tracks[*index];
            neighbor.detection_count > track.detection_count
                && neighbor.is_valid()
                && !track.cooccurring_tracks.contains(index)
        })
    }
}
