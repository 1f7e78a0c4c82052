//! A camera that travels along a row of several stations, for fruit counting.

use std::sync::Arc;
use std::time::Duration;

use geometry::{CameraPose, CollisionModel, Pose};

use crate::calibration_errors::CalibrationErrors;
use crate::orchard::Orchard;
use crate::reference::{TIME_STEP_S, build_survey_model};
use crate::render::{RenderScene, SceneSnapshot};
use crate::scenario::{Scenario, ScenarioError};
use crate::world::World;

/// The distance between the centres of adjacent stations.
const STATION_SPACING_MM: f64 = 700.0;
/// The camera is horizontal, about 500 mm from the fruit and at the same height.
const CAMERA_X_MM: f64 = 80.0;
const CAMERA_Z_MM: f64 = 470.0;
/// Stations further than this from the camera along the row are not rendered.
const MAX_VISIBLE_OFFSET_MM: f64 = 1500.0;

struct Station {
    scene: Arc<RenderScene>,
    world: World,
}

/// A line of stations along y, each with an orchard generated from the same scenario.
pub struct Row {
    stations: Vec<Station>,
    collision_model: CollisionModel,
}

impl Row {
    /// Generates `station_count` orchards with consecutive seeds from `first_seed`. All use the
    /// lighting of `first_seed`.
    pub fn generate(
        scenario: &Scenario,
        first_seed: u64,
        station_count: u64,
    ) -> Result<Self, ScenarioError> {
        let collision_model = build_survey_model();
        let errors = CalibrationErrors::default();
        let mut stations = Vec::new();
        for seed in first_seed..first_seed + station_count {
            let mut orchard = Orchard::generate(scenario, seed)?;
            orchard.remove_branches_beyond(STATION_SPACING_MM / 2.0);
            let scene = RenderScene::new(&orchard, &collision_model, scenario, errors, first_seed);
            let world = World::without_wind(Arc::new(orchard), seed);
            stations.push(Station { scene: Arc::new(scene), world });
        }
        Ok(Self { stations, collision_model })
    }

    /// Counts the fruit of all stations: `[ripe, unripe]`.
    pub fn count_fruit(&self) -> [usize; 2] {
        let all_fruit = self.stations.iter().flat_map(|station| &station.world.orchard.fruit);
        let ripe_count = all_fruit.clone().filter(|fruit| fruit.is_ripe()).count();
        [ripe_count, all_fruit.count() - ripe_count]
    }

    /// The distance from the centre of the first station to the centre of the last.
    pub fn length_mm(&self) -> f64 {
        STATION_SPACING_MM * (self.stations.len() - 1) as f64
    }

    /// Captures the scene from `travel_mm` along the row and `height_offset_mm` above the nominal
    /// camera height. `speed_mm_s` determines the motion blur.
    pub fn capture_scene(
        &self,
        exposed_at: Duration,
        [travel_mm, height_offset_mm]: [f64; 2],
        speed_mm_s: f64,
    ) -> SceneSnapshot {
        // The shadow map is fixed near the origin, so the plants are translated and the camera is not.
        let build_camera_pose = |y_mm: f64| {
            let pose = Pose::translation(CAMERA_X_MM, y_mm, CAMERA_Z_MM + height_offset_mm);
            CameraPose::looking_along_x(&pose)
        };
        let camera = build_camera_pose(0.0);
        let previous_camera = build_camera_pose(-speed_mm_s * TIME_STEP_S);
        let ground_offset_mm = self.length_mm() / 2.0 - travel_mm;
        let mut snapshot = SceneSnapshot::from_ground(
            &self.stations[0].scene,
            ground_offset_mm,
            camera,
            previous_camera,
            exposed_at,
        );
        for (index, Station { scene, world }) in self.stations.iter().enumerate() {
            let offset_mm = STATION_SPACING_MM * index as f64 - travel_mm;
            if offset_mm.abs() < MAX_VISIBLE_OFFSET_MM {
                snapshot.add_station(scene, world, &self.collision_model, offset_mm);
            }
        }
        snapshot
    }
}
