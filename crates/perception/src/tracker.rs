//! The fruit tracker: the keyframes of one station, and a track for each fruit in them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use geometry::{Point, Robot, Vector};
use rayon::prelude::*;

use crate::association::{Assignment, assign_detections};
use crate::bearing_track::{Bearing, BearingTrack};
use crate::config::PerceptionConfig;
use crate::detection::Detection3d;
use crate::observation::Observation;
use crate::obstacle_hypothesis::filter_by_consensus;
use crate::point::{WORKSPACE_RADIUS_MM, compute_axis_distance_mm};
use crate::track::Track;
use crate::voxel::create_voxel_filter;
use crate::{PosedDepthImage, SkipReason, TargetTracker, joint_direction_check, wire_detector};
use settings::Settings;

/// Beyond this many keyframes, the middle one is dropped.
const MAX_KEYFRAME_COUNT: usize = 48;
pub(crate) const OBSTACLE_VOXEL_MM: f64 = 4.0;
/// A wire is sampled at this many steps each way; a view can detect it if this many samples are visible.
const WIRE_STEP_COUNT: i32 = 12;
const WIRE_STEP_MM: f64 = 40.0;
const MIN_VISIBLE_WIRE_SAMPLES: usize = 6;
/// The limits of tracks inside and outside the workspace. They are separate, so that the next row
/// cannot displace fruit that is in reach. Further detections are tracked by bearing alone.
const MAX_NEAR_TRACK_COUNT: usize = 64;
const MAX_FAR_TRACK_COUNT: usize = 256;
const MAX_BEARING_TRACK_COUNT: usize = 1024;
/// Two bodies cannot have their centres nearer than this fraction of the sum of their radii.
const MIN_CENTER_SEPARATION: f64 = 0.7;

/// The equilibrium position of one track.
#[derive(Clone, Copy, Debug)]
pub struct TrackPosition {
    /// The track ID.
    pub id: usize,
    /// The equilibrium centre.
    pub centre: Point,
    /// No other fruit of the same size can have its centre nearer to `centre`.
    pub overlap_distance_mm: f64,
}

/// A frame whose camera pose is known.
#[derive(Clone, Debug)]
pub enum PosedFrame {
    /// A low-resolution depth frame.
    DepthOnly(Arc<PosedDepthImage>),
    /// A full frame, with its detections and point cloud.
    Processed(Arc<Observation>),
}

impl PosedFrame {
    /// The frame's depth, with its camera pose.
    pub fn depth_image(&self) -> &PosedDepthImage {
        match self {
            Self::DepthOnly(depth_image) => depth_image,
            Self::Processed(observation) => &observation.depth_image,
        }
    }
}

/// The keyframes of one station, and a track for each fruit in them.
#[derive(Clone, Debug)]
pub struct FruitTracker {
    pub(crate) config: Arc<PerceptionConfig>,
    /// Oldest first.
    pub(crate) observations: Vec<Arc<Observation>>,
    pub(crate) tracks: Vec<Arc<Track>>,
    /// Tracks that take no further part in planning, each with the reason.
    pub(crate) retired_tracks: Vec<(Arc<Track>, SkipReason)>,
    pub(crate) bearing_tracks: Vec<BearingTrack>,
    /// The wires and depthless volumes of the keyframes that were dropped.
    pub(crate) retained_obstacles: Vec<Point>,
    /// The highest track ID that has been assigned.
    pub last_id: usize,
}

impl FruitTracker {
    /// An empty tracker.
    pub fn new(settings: &Settings) -> Self {
        Self::with_config(Arc::new(PerceptionConfig::new(settings)), 0)
    }

    fn with_config(config: Arc<PerceptionConfig>, last_id: usize) -> Self {
        Self {
            config,
            observations: Vec::new(),
            tracks: Vec::new(),
            retired_tracks: Vec::new(),
            bearing_tracks: Vec::new(),
            retained_obstacles: Vec::new(),
            last_id,
        }
    }

    /// An empty tracker that does not reuse any id.
    pub fn reset(&self) -> Self {
        Self::with_config(self.config.clone(), self.last_id)
    }

    /// Lowers the number of detections that a pick needs to `frame_count`, for a source with so few frames.
    pub fn limit_required_detections(&mut self, frame_count: usize) {
        let required = &mut Arc::make_mut(&mut self.config).picking.min_detections;
        *required = frame_count.min(*required);
    }

    /// The first keyframe.
    pub fn first_depth_image(&self) -> Option<&PosedDepthImage> {
        self.iter_depth_images().next()
    }

    /// The keyframes' depth images, oldest first.
    pub fn iter_depth_images(&self) -> impl Iterator<Item = &PosedDepthImage> {
        self.observations.iter().map(|observation| &observation.depth_image)
    }

    fn unpicked_tracks_mut(&mut self, time: Duration) -> impl ParallelIterator<Item = &mut Track> {
        self.tracks
            .par_iter_mut()
            .filter(move |track| track.is_unpicked_at(time))
            .map(Arc::make_mut)
    }

    /// Integrates `frames`, oldest first, and updates the estimate of each fruit.
    pub fn integrate(&mut self, frames: &[PosedFrame]) {
        frames.iter().for_each(|frame| self.update_tracks(frame));
        let lost_tracks: Vec<_> = self.tracks.extract_if(.., |track| track.is_lost()).collect();
        lost_tracks.into_iter().for_each(|track| self.retire_track(track, SkipReason::Disappeared));
        let observations = self.observations.clone();
        let config = self.config.clone();
        let depth_images: Vec<&PosedDepthImage> =
            observations.iter().map(|observation| &observation.depth_image).collect();
        self.unpicked_tracks_mut(Duration::MAX)
            .for_each(|track| track.update_estimate(&depth_images, &config));
        self.remove_overlapping_tracks();
    }

    /// Updates the tracks with `frame`, and begins one for each new detection. It fits nothing.
    pub fn update_tracks(&mut self, frame: &PosedFrame) {
        match frame {
            PosedFrame::DepthOnly(depth_image) => self
                .unpicked_tracks_mut(depth_image.exposed_at)
                .for_each(|track| _ = track.measure_offset(depth_image)),
            PosedFrame::Processed(observation) => {
                self.track_located_detections(observation);
                self.track_depthless_detections(observation);
                self.add_keyframe(observation);
            }
        }
    }

    fn track_located_detections(&mut self, observation: &Observation) {
        let min_radius_mm = self.config.compute_min_track_radius_mm();
        let mut tracks: Vec<(Option<Vector>, &mut Track)> = self
            .unpicked_tracks_mut(observation.depth_image.exposed_at)
            .map(|track| (track.measure_offset(&observation.depth_image), track))
            .collect();
        let Assignment { matches, unmatched } =
            assign_detections(&observation.detections, tracks.len(), |index, detection| {
                let (offset, track) = &tracks[index];
                track.score_association(detection, *offset, min_radius_mm)
            });
        tracks.par_iter_mut().zip(matches).for_each(|((offset, track), detection)| {
            if detection.is_some() || offset.is_some() {
                track.integrate(observation, detection, *offset);
            }
        });

        let near_count = self.tracks.iter().filter(|track| track.is_in_workspace()).count();
        let mut free_near_count = MAX_NEAR_TRACK_COUNT.saturating_sub(near_count);
        let mut free_far_count = MAX_FAR_TRACK_COUNT.saturating_sub(self.tracks.len() - near_count);
        let mut accepted: Vec<(usize, &Detection3d)> = Vec::new();
        for detection in unmatched {
            let is_near = compute_axis_distance_mm(&detection.coarse_center) < WORKSPACE_RADIUS_MM;
            let free_count = if is_near { &mut free_near_count } else { &mut free_far_count };
            if *free_count > 0 {
                *free_count -= 1;
                self.last_id += 1;
                accepted.push((self.last_id, detection));
            } else {
                let bearing = measure_bearing(
                    observation,
                    detection.coarse_center,
                    detection.coarse_radius_mm,
                );
                self.add_bearing(BearingTrack::new(
                    &detection.image,
                    bearing,
                    1.0,
                    SkipReason::TrackLimit,
                ));
            }
        }
        self.tracks.par_extend(
            accepted
                .into_par_iter()
                .map(|(id, detection)| Arc::new(Track::new(id, observation, detection))),
        );
    }

    fn track_depthless_detections(&mut self, observation: &Observation) {
        let radius_mm = self.config.crop.width_mm.mean / 2.0;
        for detection in &observation.depthless {
            let bearing = measure_bearing(observation, detection.nominal_center, radius_mm);
            self.add_bearing(BearingTrack::new(
                &detection.image,
                bearing,
                detection.core_depth_fraction,
                SkipReason::NoDepth,
            ));
        }
    }

    /// Continues the nearest bearing track that has no detection in this frame yet, or begins one.
    fn add_bearing(&mut self, new: BearingTrack) {
        let nearest = self
            .bearing_tracks
            .iter_mut()
            .filter(|track| track.bearing.exposed_at != new.bearing.exposed_at)
            .map(|track| (new.bearing.measure_separation_from(&track.bearing), track))
            .filter(|(separation, _)| *separation < 1.0)
            .min_by(|a, b| a.0.total_cmp(&b.0));
        if let Some((_, track)) = nearest {
            track.extend(new);
        } else if self.bearing_tracks.len() < MAX_BEARING_TRACK_COUNT {
            self.last_id += 1;
            self.bearing_tracks.push(new.with_id(self.last_id));
        }
    }

    fn add_keyframe(&mut self, observation: &Arc<Observation>) {
        self.observations.push(observation.clone());
        if self.observations.len() > MAX_KEYFRAME_COUNT {
            let obstacle_points =
                Vec::from_iter(self.find_obstacles_in(&self.observations[MAX_KEYFRAME_COUNT / 2]));
            self.retained_obstacles.extend(obstacle_points);
            self.retained_obstacles.retain(create_voxel_filter(OBSTACLE_VOXEL_MM));
            self.observations.remove(MAX_KEYFRAME_COUNT / 2);
        }
    }

    /// Points on the wires and depthless volumes of `observation` that the other keyframes do not contradict.
    pub(crate) fn find_obstacles_in<'a>(
        &'a self,
        observation: &'a Observation,
    ) -> impl Iterator<Item = Point> {
        let is_visible =
            |observation: &Observation, point: &Point| observation.depth_image.is_visible(point);
        // A wire runs along the row, so a view of any long enough part of it can detect it.
        let can_detect_wire = move |observation: &Observation, point: &Point| {
            let samples = (-WIRE_STEP_COUNT..=WIRE_STEP_COUNT)
                .map(|step| point + Vector::y() * f64::from(step) * WIRE_STEP_MM);
            let visible = samples.filter(|sample| {
                is_visible(observation, sample)
                    && wire_detector::is_in_detection_range(
                        &observation.depth_image.camera,
                        self.config.mount,
                        sample,
                    )
            });
            observation.ridges.is_some() && visible.count() >= MIN_VISIBLE_WIRE_SAMPLES
        };
        let wires = filter_by_consensus(
            observation,
            &self.observations,
            Observation::wires,
            can_detect_wire,
        );
        wires.chain(filter_by_consensus(
            observation,
            &self.observations,
            |observation| &observation.depthless_obstacles,
            is_visible,
        ))
    }

    /// Whether two tracks' bodies would intersect.
    pub(crate) fn are_overlapping(&self, first: &Track, second: &Track) -> bool {
        let distance_mm = (first.equilibrium_center() - second.equilibrium_center()).norm();
        distance_mm < self.compute_overlap_distance_mm(first, second)
    }

    /// The distance between the centres of two tracks below which their bodies would intersect.
    fn compute_overlap_distance_mm(&self, first: &Track, second: &Track) -> f64 {
        let radius_sum_mm = first.coarse_radius_mm + second.coarse_radius_mm;
        // With a depth unit that is too small, a whole frame of fruit lies within one fruit's width.
        let is_missized =
            first.has_implausible_size(&self.config) && second.has_implausible_size(&self.config);
        let min_width_mm = if is_missized { 0.0 } else { self.config.picking.min_width_mm };
        min_width_mm.max(MIN_CENTER_SEPARATION * radius_sum_mm)
    }

    /// Of two overlapping tracks, keeps the better observed. The other is usually begun by a box around
    /// part of the same fruit, and is deleted; if most frames had a box for each, it is reported.
    fn remove_overlapping_tracks(&mut self) {
        let rank = |track: &Track| {
            (track.picked_at.is_some(), track.count_skin_voxels(), Reverse(track.id))
        };
        let tracks = std::mem::take(&mut self.tracks);
        for track in &tracks {
            let better = tracks.iter().find(|other| {
                track.picked_at.is_none()
                    && rank(other) > rank(track)
                    && self.are_overlapping(other, track)
            });
            match better {
                None => self.tracks.push(track.clone()),
                Some(better)
                    if 2 * track.count_shared_frames(better) > better.detected_at.len() =>
                {
                    self.retire_track(track.clone(), SkipReason::OverlapsNeighbor)
                }
                Some(_) => {}
            }
        }
    }

    /// `track` replaces any retired track of the same fruit.
    fn retire_track(&mut self, track: Arc<Track>, reason: SkipReason) {
        let mut retired = std::mem::take(&mut self.retired_tracks);
        retired.retain(|(other, _)| {
            !self.are_overlapping(other, &track) || other.count_shared_frames(&track) > 0
        });
        retired.push((track, reason));
        self.retired_tracks = retired;
    }

    /// The fruit `id` is absent from the frames exposed at `time` or later.
    pub fn mark_picked(&mut self, id: usize, time: Duration) {
        self.unpicked_tracks_mut(time)
            .filter(|track| track.id == id)
            .for_each(|track| track.picked_at = Some(time));
    }

    /// The position of each track whose fruit has not been picked.
    pub fn list_track_positions(&self) -> impl Iterator<Item = TrackPosition> {
        let tracks = self.tracks.iter().filter(|track| track.picked_at.is_none());
        tracks.map(|track| TrackPosition {
            id: track.id,
            centre: track.equilibrium_center(),
            overlap_distance_mm: self.compute_overlap_distance_mm(track, track),
        })
    }

    /// The tracker for an attempt on the fruit `id`, which is planned for `sway_amplitude_mm`.
    pub fn create_target_tracker(
        &self,
        id: usize,
        sway_amplitude_mm: f64,
    ) -> Option<TargetTracker> {
        self.tracks
            .iter()
            .find(|track| track.id == id)
            .map(|track| track.create_target_tracker(sway_amplitude_mm))
    }

    /// The numbers of the reversed wrist joints, if `frames` and the first keyframe show it.
    pub fn detect_reversed_wrist(
        &self,
        frames: &[PosedFrame],
        robot: &Robot,
    ) -> Option<&'static [usize]> {
        let reference = self.first_depth_image()?;
        let frames = frames.iter().filter_map(|frame| match frame {
            PosedFrame::Processed(observation) => Some(observation),
            PosedFrame::DepthOnly(_) => None,
        });
        joint_direction_check::detect_reversed_wrist(
            robot,
            reference,
            frames.map(|observation| (&observation.depth_image, observation.joints)),
        )
    }
}

fn measure_bearing(observation: &Observation, nominal_center: Point, radius_mm: f64) -> Bearing {
    Bearing {
        origin: observation.depth_image.camera.origin(),
        nominal_center,
        radius_mm,
        exposed_at: observation.depth_image.exposed_at,
    }
}
