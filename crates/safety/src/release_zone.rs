//! The region in which the grip may release a fruit while the arm moves.

use geometry::Point;
use settings::Settings;

/// A sphere of tool positions from which a released fruit falls into the basket.
#[derive(Clone, Copy, Debug)]
pub struct ReleaseZone {
    /// The tool position at the survey pose.
    pub centre: Point,
    /// The setting `poses.release_radius_mm`.
    pub radius_mm: f64,
}

impl ReleaseZone {
    /// The zone around the survey pose of `settings`.
    pub fn new(settings: &Settings) -> Self {
        Self {
            centre: settings.build_calibrated_robot().tcp_position(&settings.poses.survey),
            radius_mm: settings.poses.release_radius_mm,
        }
    }

    /// Whether `tcp_position` is inside the sphere.
    pub fn contains(&self, tcp_position: &Point) -> bool {
        (tcp_position - self.centre).norm() <= self.radius_mm
    }
}
