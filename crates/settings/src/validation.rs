//! Rejects settings that are out of range, or inconsistent with each other.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::ensure;

use crate::Settings;
use crate::migration::KeySpellings;

const LOW_BAUD: u32 = 9600;
const HIGH_BAUD: u32 = 115_200;
/// At [`LOW_BAUD`], the six packets of the shortest feedback cycle take this long.
const MIN_FEEDBACK_PERIOD_AT_LOW_BAUD_MS: f64 = 60.0;
const MIN_FEEDBACK_PERIOD_MS: f64 = 10.0;
const MAX_STALK_MM: f64 = 60.0;
const MAX_VIEWPOINT_COUNT: f64 = 32.0;
const MAX_KEEP_OUT_COUNT: f64 = 32.0;
/// On the reference rig, a pull of 4 N on an uncut stalk causes no damage, and a pull of 6 N does.
const MAX_UNCUT_PULL_N: f64 = 4.0;
/// A push has the same limit as a pull, since it loads the same stalk.
const MAX_COLLISION_FORCE_N: f64 = 4.0;

impl Settings {
    /// Fails if a force threshold is high enough to damage fruit.
    pub(crate) fn check_force_limits(&self, spellings: &KeySpellings) -> anyhow::Result<()> {
        let check_limit = |key: &str, force_n: f64, max_n: f64, action: &str| {
            ensure!(
                force_n <= max_n,
                "{} is {force_n}, and must be at most {max_n}: with more, the cup can {action} far enough to damage it",
                spellings.restore_spelling(key)
            );
            Ok(())
        };
        check_limit(
            "force.uncut_pull_threshold_n",
            self.force.uncut_pull_threshold_n,
            MAX_UNCUT_PULL_N,
            "pull an uncut fruit",
        )?;
        check_limit(
            "force.collision_threshold_n",
            self.force.collision_threshold_n,
            MAX_COLLISION_FORCE_N,
            "push a fruit",
        )
    }

    /// Checks the range of every value, the paths and the poses.
    pub(crate) fn check_consistency(&self, spellings: &KeySpellings) -> anyhow::Result<()> {
        let validator = Validator { settings: self, spellings };
        validator.check_serial_links()?;
        validator.check_tool()?;
        validator.check_motion()?;
        validator.check_picking()?;
        validator.check_crop()?;
        validator.check_sensors()?;
        validator.check_keep_out()?;
        validator.check_range("recorder.quota_mb", self.recorder.quota_mb, 200.0..=1e6)?;
        check_path("calibration_file", self.calibration_file.as_deref())?;
        check_path("detector.model", self.detector.model.as_deref())?;
        check_path("crop.ripeness_model", self.crop.ripeness_model.as_deref())?;
        self.check_poses()
    }
}

/// Checks the ranges of `settings`, and quotes each key as the user's file spells it.
struct Validator<'a> {
    settings: &'a Settings,
    spellings: &'a KeySpellings,
}

impl Validator<'_> {
    /// Fails if `value` is outside `range`, or is NaN. `label` names the key.
    fn check_range(
        &self,
        label: &str,
        value: impl Into<f64>,
        range: RangeInclusive<f64>,
    ) -> anyhow::Result<()> {
        let value = value.into();
        ensure!(
            range.contains(&value),
            "{} is {value}, and must be from {} to {}",
            self.spellings.restore_spelling(label),
            range.start(),
            range.end()
        );
        Ok(())
    }

    /// Runs [`Self::check_range`] on each of `values`, which are the elements of `key`.
    fn check_elements(
        &self,
        key: &str,
        values: &[f64],
        range: RangeInclusive<f64>,
    ) -> anyhow::Result<()> {
        let label = format!("an element of {key}");
        values.iter().try_for_each(|value| self.check_range(&label, *value, range.clone()))
    }

    fn check_serial_links(&self) -> anyhow::Result<()> {
        let Settings { arm, control_box, .. } = self.settings;
        ensure!(
            arm.port != control_box.port,
            "arm.port and control_box.port are the same, {}; give each device its own port",
            arm.port.display()
        );
        ensure!(
            matches!(arm.baud, LOW_BAUD | HIGH_BAUD),
            "arm.baud is {}, and must be {LOW_BAUD} or {HIGH_BAUD}",
            arm.baud
        );
        let min_period_ms = if arm.baud == LOW_BAUD {
            MIN_FEEDBACK_PERIOD_AT_LOW_BAUD_MS
        } else {
            MIN_FEEDBACK_PERIOD_MS
        };
        self.check_range("arm.feedback_period_ms", arm.feedback_period_ms, min_period_ms..=1000.0)?;
        self.check_range(
            "arm.segment_ms",
            arm.segment_ms,
            arm.compute_min_segment_ms().into()..=300.0,
        )?;
        self.check_range("arm.dwell_ms", arm.dwell_ms, 0.0..=500.0)
    }

    fn check_tool(&self) -> anyhow::Result<()> {
        let Settings { cup, blade, .. } = self.settings;
        self.check_range("cup.length_mm", cup.length_mm, 50.0..=400.0)?;
        self.check_range("cup.depth_mm", cup.depth_mm, 30.0..=cup.length_mm)?;
        self.check_range("cup.inner_diameter_mm", cup.inner_diameter_mm, 40.0..=300.0)?;
        let outer_range_mm = cup.inner_diameter_mm + 1.0..=350.0;
        self.check_range("cup.outer_diameter_mm", cup.outer_diameter_mm, outer_range_mm)?;
        self.check_range("blade.thickness_mm", blade.thickness_mm, 0.1..=20.0)
    }

    fn check_motion(&self) -> anyhow::Result<()> {
        let Settings { arm, motion, poses, .. } = self.settings;
        self.check_elements(
            "arm.link_length_offsets_mm",
            &arm.link_length_offsets_mm,
            -50.0..=50.0,
        )?;
        self.check_range("motion.joint_speed_deg_s", motion.joint_speed_deg_s, 1.0..=49.5)?;
        self.check_range(
            "motion.joint_acceleration_deg_s2",
            motion.joint_acceleration_deg_s2,
            10.0..=150.0,
        )?;
        self.check_range("motion.tool_speed_mm_s", motion.tool_speed_mm_s, 5.0..=163.0)?;
        self.check_range(
            "the number of poses.scan",
            poses.scan.len() as f64,
            0.0..=MAX_VIEWPOINT_COUNT,
        )?;
        self.check_range(
            "poses.max_extra_viewpoints",
            poses.max_extra_viewpoints as f64,
            0.0..=MAX_VIEWPOINT_COUNT,
        )?;
        self.check_range("poses.release_radius_mm", poses.release_radius_mm, 0.0..=150.0)?;
        self.check_range("poses.clear_radius_mm", poses.clear_radius_mm, 100.0..=900.0)
    }

    fn check_picking(&self) -> anyhow::Result<()> {
        let Settings { detector, picking, force, .. } = self.settings;
        if let Some(confidence) = detector.confidence {
            self.check_range("detector.confidence", confidence, 0.0..=1.0)?;
        }
        self.check_range("picking.min_detections", picking.min_detections as f64, 2.0..=30.0)?;
        self.check_range("picking.min_width_mm", picking.min_width_mm, 10.0..=300.0)?;
        self.check_range(
            "picking.max_width_mm",
            picking.max_width_mm,
            picking.min_width_mm..=300.0,
        )?;
        self.check_range(
            "picking.min_ripe_color_fraction",
            picking.min_ripe_color_fraction,
            0.0..=1.0,
        )?;
        self.check_range(
            "picking.max_facing_angle_deg",
            picking.max_facing_angle_deg,
            0.0..=180.0,
        )?;
        self.check_range("picking.max_sway_mm", picking.max_sway_mm, 0.0..=30.0)?;
        self.check_range("force.cut_trigger_n", force.cut_trigger_n, 2.0..=10.0)?;
        self.check_range("force.collision_threshold_n", force.collision_threshold_n, 1.0..=10.0)?;
        self.check_range("force.uncut_pull_threshold_n", force.uncut_pull_threshold_n, 1.0..=10.0)
    }

    fn check_crop(&self) -> anyhow::Result<()> {
        let crop = &self.settings.crop;
        if let Some(stalk_mm) = crop.stalk_mm {
            self.check_range("crop.stalk_mm.min", stalk_mm.min, 0.0..=MAX_STALK_MM)?;
            self.check_range("crop.stalk_mm.max", stalk_mm.max, stalk_mm.min..=MAX_STALK_MM)?;
        }
        self.check_range("crop.width_mm.mean", crop.width_mm.mean, 10.0..=300.0)?;
        self.check_range("crop.width_mm.sigma", crop.width_mm.sigma, 1.0..=100.0)?;
        self.check_range("crop.elongation.mean", crop.elongation.mean, 0.5..=3.0)?;
        self.check_range("crop.elongation.sigma", crop.elongation.sigma, 0.01..=1.0)?;
        self.check_range("crop.outline_ratio.mean", crop.outline_ratio.mean, 0.8..=3.0)?;
        self.check_range("crop.outline_ratio.sigma", crop.outline_ratio.sigma, 0.01..=1.0)?;
        self.check_range("crop.yaw_deg.mean", crop.yaw_deg.mean, -90.0..=90.0)?;
        self.check_range("crop.yaw_deg.sigma", crop.yaw_deg.sigma, 1.0..=180.0)?;
        self.check_range("crop.pitch_deg.mean", crop.pitch_deg.mean, -90.0..=90.0)?;
        self.check_range("crop.pitch_deg.sigma", crop.pitch_deg.sigma, 1.0..=180.0)?;
        self.check_range("crop.max_bract_spread", crop.max_bract_spread, 1.0..=2.0)?;
        self.check_range("crop.flower_length_mm", crop.flower_length_mm, 0.0..=200.0)?;
        self.check_range("crop.max_branch_width_mm", crop.max_branch_width_mm, 5.0..=120.0)?;
        self.check_range("crop.max_branch_lean_deg", crop.max_branch_lean_deg, 1.0..=45.0)?;
        self.check_range("crop.branch_bow_mm", crop.branch_bow_mm, 0.1..=30.0)
    }

    fn check_sensors(&self) -> anyhow::Result<()> {
        let Settings { sensor, camera, .. } = self.settings;
        for (section, extrinsics) in
            [("camera.wrist", camera.wrist), ("camera.fixed", camera.fixed)]
        {
            let position_key = format!("{section}.position_mm");
            self.check_elements(&position_key, &extrinsics.position_mm, -2000.0..=2000.0)?;
            let orientation_key = format!("{section}.roll_pitch_yaw_deg");
            self.check_elements(&orientation_key, &extrinsics.roll_pitch_yaw_deg, -180.0..=180.0)?;
        }
        self.check_range("sensor.disparity_sigma_px", sensor.disparity_sigma_px, 0.01..=2.0)?;
        self.check_range("sensor.pose_sigma_mm", sensor.pose_sigma_mm, 0.05..=10.0)?;
        self.check_range("sensor.min_range_mm", sensor.min_range_mm, 10.0..=1000.0)?;
        self.check_range(
            "camera.zed.confidence_threshold",
            camera.zed.confidence_threshold,
            1.0..=100.0,
        )
    }

    fn check_keep_out(&self) -> anyhow::Result<()> {
        let volumes = &self.settings.keep_out;
        self.check_range(
            "the number of keep_out volumes",
            volumes.len() as f64,
            0.0..=MAX_KEEP_OUT_COUNT,
        )?;
        let range_mm = -10_000.0..=10_000.0;
        for volume in volumes {
            self.check_elements("keep_out.min_corner_mm", &volume.min_corner_mm, range_mm.clone())?;
            self.check_elements("keep_out.max_corner_mm", &volume.max_corner_mm, range_mm.clone())?;
        }
        Ok(())
    }
}

/// Fails if `path`, the value of `key`, starts with `~`, or has a backslash or a control character.
fn check_path(key: &str, path: Option<&Path>) -> anyhow::Result<()> {
    let path = path.map(Path::to_string_lossy).unwrap_or_default();
    let is_invalid_character = |character: char| character == '\\' || character.is_control();
    ensure!(
        !path.starts_with('~') && !path.contains(is_invalid_character),
        "{key} is {path:?}; separate directories with `/`, and write the home directory in full"
    );
    Ok(())
}
