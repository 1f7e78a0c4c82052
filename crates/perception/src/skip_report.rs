//! Accounts for every tracked detection that is not picked, with a reason and the values behind it.

use geometry::Point;

use crate::SkippedFruit;
use crate::bearing_track::BearingTrack;
use crate::config::PerceptionConfig;
use crate::detection::MIN_CORE_DEPTH_FRACTION;
use crate::fruit_estimator::MIN_COVERAGE_TO_PICK;
use crate::point::{WORKSPACE_RADIUS_MM, compute_axis_distance_mm};
use crate::ripeness_verdict::Ripeness;
use crate::track::Track;
use crate::{Fruit, FruitTracker, PosedDepthImage, SkipReason};

/// The depth unit is suspect if this fraction of the located fruit is outside the accepted widths by
/// more than this factor.
const MIN_MISSIZED_FRACTION: f64 = 0.8;
const MISSIZED_FACTOR: f64 = 1.4;

/// A confirmed track has a box in this fraction of the keyframes that show its position.
const MIN_DETECTION_RATE: f64 = 0.3;

/// Which tracks are reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportScope {
    /// Every track, for a dry run.
    AllDetections,
    /// Over the many frames of a harvest, the detector sometimes reports a flower or a stem. Those
    /// tracks are omitted: they have too few detections, or the other frames contradict them.
    ConfirmedTracks,
}

impl FruitTracker {
    /// Lists, by id, the fruit that the planner `rejected` and the fruit that never reached it.
    pub fn list_skipped(
        &self,
        rejected: &[(Fruit, SkipReason)],
        scope: ReportScope,
    ) -> Vec<SkippedFruit> {
        let config = &*self.config;
        let unplanned: Vec<(Fruit, SkipReason)> = self
            .list_unplanned_tracks()
            .map(|(track, reason)| {
                let fruit = track.describe_fruit(config);
                let reason =
                    reason.or(fruit.verdict.err()).unwrap_or(SkipReason::InsufficientCoverage);
                (fruit, reason)
            })
            .collect();
        let is_reported = |ripeness: Ripeness, center: Point, radius_mm: f64| {
            scope == ReportScope::AllDetections
                || self.is_confirmed(ripeness.votes.total_count, center, radius_mm)
        };
        let suspect_width_mm = self.find_implausible_median_width_mm();
        let located = rejected.iter().chain(&unplanned).filter(|(fruit, reason)| fruit.verdict.is_ok() || *reason == SkipReason::Disappeared && fruit.is_fitted || is_reported(fruit.ripeness, fruit.body.centre, fruit.body.radius_mm)).map(|(fruit, reason)| match suspect_width_mm.filter(|_| !self.is_accepted_width(fruit.width_mm())) {
            Some(median_mm) => {
                let values = format!(
                    "the median fruit would be {median_mm:.0} mm wide, expected about {:.0} mm; check depth_unit_mm",
                    config.crop.width_mm.mean
                );
                build_located_fruit_report(fruit, SkipReason::ImplausibleDepthScale, Some(values), config)
            }
            None => build_located_fruit_report(fruit, *reason, describe_values(fruit, *reason, config), config),
        });
        let unlocated = self
            .bearing_tracks
            .iter()
            .filter(|track| {
                is_reported(track.ripeness(), track.bearing.nominal_center, track.bearing.radius_mm)
            })
            .filter(|track| !self.is_located(track))
            .map(|track| report_unlocated(track, config));
        let mut skipped: Vec<SkippedFruit> = located.chain(unlocated).collect();
        skipped.sort_by_key(|fruit| fruit.id);
        skipped
    }

    /// Whether `detection_count` boxes confirm a body of `radius_mm` at `center`.
    fn is_confirmed(&self, detection_count: usize, center: Point, radius_mm: f64) -> bool {
        let shows_body = |depth_image: &&PosedDepthImage| {
            depth_image.is_visible(
                &(center + (depth_image.camera.origin() - center).normalize() * radius_mm),
            )
        };
        let view_count = self.iter_depth_images().filter(shows_body).count();
        detection_count >= self.config.picking.min_detections
            && detection_count as f64 >= MIN_DETECTION_RATE * view_count as f64
    }

    /// The unpicked tracks that are not in the planning scene, each with its reason if it was retired.
    fn list_unplanned_tracks(&self) -> impl Iterator<Item = (&Track, Option<SkipReason>)> {
        let barely_observed = self
            .tracks
            .iter()
            .filter(|track| track.picked_at.is_none() && !track.is_confirmed())
            .map(|track| (&**track, None));
        let is_tracked_again = |lost: &Track| {
            self.tracks.iter().any(|track| {
                self.are_overlapping(track, lost) && track.count_shared_frames(lost) == 0
            })
        };
        let retired = self
            .retired_tracks
            .iter()
            .filter(move |(track, _)| !is_tracked_again(track))
            .map(|(track, reason)| (&**track, Some(*reason)));
        barely_observed.chain(retired)
    }

    /// Whether a located track that had no box of its own in that frame explains the last box of `unlocated`.
    fn is_located(&self, unlocated: &BearingTrack) -> bool {
        let bearing = &unlocated.bearing;
        self.tracks.iter().chain(self.retired_tracks.iter().map(|(track, _)| track)).any(|track| {
            !track.detected_at.contains(&bearing.exposed_at)
                && bearing.measure_separation(&track.equilibrium_center(), track.coarse_radius_mm)
                    < 1.0
        })
    }

    fn is_accepted_width(&self, width_mm: f64) -> bool {
        let picking = &self.config.picking;
        (picking.min_width_mm..=picking.max_width_mm).contains(&width_mm)
    }

    /// The median width of the located fruit, if a wrong depth unit explains it better than the fruit do.
    fn find_implausible_median_width_mm(&self) -> Option<f64> {
        let picking = &self.config.picking;
        let mut widths_mm: Vec<f64> =
            self.tracks.iter().map(|track| 2.0 * track.coarse_radius_mm).collect();
        widths_mm.sort_by(f64::total_cmp);
        // One odd fruit is more likely a bud or a false detection than a wrong unit, unless it is far off.
        let plausible_mm = if widths_mm.len() > 1 {
            picking.min_width_mm / MISSIZED_FACTOR..picking.max_width_mm * MISSIZED_FACTOR
        } else {
            self.config.compute_plausible_outline_width_mm()
        };
        let missized_count =
            widths_mm.iter().filter(|width_mm| !plausible_mm.contains(width_mm)).count();
        let is_suspect = missized_count as f64 >= MIN_MISSIZED_FRACTION * widths_mm.len() as f64;
        widths_mm.get(widths_mm.len() / 2).copied().filter(|_| is_suspect)
    }
}

fn to_percent(fraction: f64) -> u32 {
    (100.0 * fraction).round() as u32
}

fn build_located_fruit_report(
    fruit: &Fruit,
    reason: SkipReason,
    values: Option<String>,
    config: &PerceptionConfig,
) -> SkippedFruit {
    SkippedFruit {
        position_mm: Some(crate::round_position(fruit.body.centre)),
        width_mm: Some(fruit.width_mm().round() as u32),
        ..build_report(fruit.id, fruit.bbox, fruit.ripeness, reason, values, config)
    }
}

fn report_unlocated(track: &BearingTrack, config: &PerceptionConfig) -> SkippedFruit {
    let values = (track.reason == SkipReason::NoDepth).then(|| {
        if track.core_depth_fraction < MIN_CORE_DEPTH_FRACTION {
            format!(
                "measured on {}% of it, minimum {}%",
                to_percent(track.core_depth_fraction),
                to_percent(MIN_CORE_DEPTH_FRACTION)
            )
        } else {
            format!(
                "measured on {}% of it, but on no continuous surface",
                to_percent(track.core_depth_fraction)
            )
        }
    });
    build_report(track.id, track.bbox, track.ripeness(), track.reason, values, config)
}

/// A report with no position or width.
fn build_report(
    id: usize,
    bbox: [f32; 4],
    ripeness: Ripeness,
    reason: SkipReason,
    values: Option<String>,
    config: &PerceptionConfig,
) -> SkippedFruit {
    SkippedFruit {
        id,
        bbox: Some(crate::round_bbox(bbox)),
        ripe: ripeness.is_ripe(config.picking.min_ripe_color_fraction),
        position_mm: None,
        width_mm: None,
        ripe_color_percent: ripeness.color_fraction.map(to_percent),
        reason: values.map_or(reason.to_string(), |values| format!("{reason}: {values}")),
        reason_code: reason.code().into(),
    }
}

/// The measurement and the limit behind `reason`, if it has any.
fn describe_values(fruit: &Fruit, reason: SkipReason, config: &PerceptionConfig) -> Option<String> {
    let picking = &config.picking;
    let votes = fruit.ripeness.votes;
    let width_mm = fruit.width_mm();
    let distance_mm = compute_axis_distance_mm(&fruit.body.centre);
    Some(match reason {
        SkipReason::NotRipe => describe_ripeness(fruit.ripeness, picking.min_ripe_color_fraction),
        SkipReason::InsufficientCoverage => format!(
            "skin coverage {}%, minimum {}%; detected in {} frames, minimum {}",
            to_percent(fruit.coverage),
            to_percent(MIN_COVERAGE_TO_PICK),
            votes.pick_count,
            picking.min_detections
        ),
        SkipReason::OrientationOutOfRange => {
            format!(
                "turned {:.0}°, maximum {}°",
                fruit.compute_facing_angle_deg(),
                picking.max_facing_angle_deg
            )
        }
        SkipReason::SizeOutOfRange => {
            format!(
                "{width_mm:.0} mm wide, accepted {} to {} mm",
                picking.min_width_mm, picking.max_width_mm
            )
        }
        SkipReason::LargerThanCup | SkipReason::NoClearance => format!(
            "{width_mm:.0} mm wide and {:.0} mm long with its stalk, cup {} by {} mm inside",
            2.0 * fruit.body.half_length_mm + config.stalk.min,
            config.cup.inner_diameter_mm,
            config.cup.depth_mm
        ),
        SkipReason::StalkTooShort => {
            format!(
                "crop.stalk_mm.min is {} mm, minimum {} mm",
                config.stalk.min,
                config.blade.min_stalk_mm()
            )
        }
        SkipReason::NoBranch => {
            let stalk_mm = config.compute_plausible_stalk_mm();
            format!(
                "expected exactly one {:.0} to {:.0} mm behind it",
                stalk_mm.start.max(0.0),
                stalk_mm.end
            )
        }
        SkipReason::ExcessiveSway => {
            format!(
                "amplitude {:.0} mm, maximum {} mm",
                fruit.sway_amplitude_mm, picking.max_sway_mm
            )
        }
        SkipReason::OutOfReach => {
            format!(
                "{distance_mm:.0} mm from the base's axis, turned {:.0}°",
                fruit.compute_facing_angle_deg()
            )
        }
        SkipReason::OutsideWorkspace => {
            format!("{distance_mm:.0} mm from the base's axis, maximum {WORKSPACE_RADIUS_MM} mm")
        }
        _ => return None,
    })
}

fn describe_ripeness(
    Ripeness { votes, color_fraction }: Ripeness,
    min_color_fraction: f64,
) -> String {
    let color = color_fraction.map(|fraction| {
        format!(
            "ripe colour {}%, minimum {}%",
            to_percent(fraction),
            to_percent(min_color_fraction)
        )
    });
    let has_color = color_fraction.is_some_and(|fraction| fraction >= min_color_fraction);
    let class = (has_color || !votes.is_pick_class()).then(|| {
        format!("classed for picking in {} of {} frames", votes.pick_count, votes.total_count)
    });
    color.into_iter().chain(class).collect::<Vec<_>>().join("; ")
}
