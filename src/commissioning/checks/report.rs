//! The results of the checks, as text and as proposed settings.

use std::fmt;

use settings::Settings;

use super::CheckId;
use crate::commissioning::{CheckRecord, CheckStatus, Device, OperatorPrompt};

/// What implemented a device during the checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum DeviceBackend {
    Real,
    /// Served by `pickctl emulate`, in another process.
    Emulated,
    /// Simulated in this process.
    Simulated,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct DeviceBackends {
    arm: DeviceBackend,
    control_box: DeviceBackend,
    camera: DeviceBackend,
}

impl DeviceBackends {
    pub fn new(operator: &dyn OperatorPrompt, settings: &Settings) -> Self {
        let classify_device = |device, has_emulator| {
            if operator.is_simulated(device) {
                DeviceBackend::Simulated
            } else if has_emulator {
                DeviceBackend::Emulated
            } else {
                DeviceBackend::Real
            }
        };
        let [arm_emulator, control_box_emulator, camera_emulator] =
            settings.find_emulator_directories();
        Self {
            arm: classify_device(Device::Arm, arm_emulator.is_some()),
            control_box: classify_device(Device::ControlBox, control_box_emulator.is_some()),
            camera: classify_device(Device::Camera, camera_emulator.is_some()),
        }
    }

    pub fn get_backend(self, device: Device) -> DeviceBackend {
        match device {
            Device::Arm => self.arm,
            Device::ControlBox => self.control_box,
            Device::Camera => self.camera,
        }
    }

    fn is_simulated(self, device: Device) -> bool {
        self.get_backend(device) == DeviceBackend::Simulated
    }
}

impl fmt::Display for DeviceBackends {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { arm, control_box, camera } = self;
        write!(
            formatter,
            "The arm was {arm}, the control box {control_box} and the camera {camera}."
        )
    }
}

/// The results of one run of the checks.
#[derive(Clone, Debug)]
pub struct Report {
    /// Every check, in execution order.
    pub checks: Vec<CheckRecord>,
    /// The measured values, in the syntax of a settings file.
    pub proposed_settings: String,
    pub(super) backends: DeviceBackends,
    passed_checks: Vec<CheckId>,
}

impl Report {
    pub(super) fn new(
        checks: Vec<CheckRecord>,
        passed_checks: Vec<CheckId>,
        backends: DeviceBackends,
        measured_settings: &Settings,
    ) -> Self {
        let proposed_settings = propose_settings(measured_settings, &passed_checks, backends);
        Self { checks, proposed_settings, backends, passed_checks }
    }

    /// Whether every check ran and passed.
    pub fn has_passed(&self) -> bool {
        self.count_checks(CheckStatus::Passed) == self.checks.len()
    }

    /// Whether the check `id` ran and passed.
    pub fn has_check_passed(&self, id: CheckId) -> bool {
        self.passed_checks.contains(&id)
    }

    fn count_checks(&self, status: CheckStatus) -> usize {
        self.checks.iter().filter(|check| check.status == status).count()
    }

    /// Formats the counts and the device backends as one line.
    pub fn format_summary(&self) -> String {
        format!(
            "{} passed, {} failed, {} skipped. {}",
            self.count_checks(CheckStatus::Passed),
            self.count_checks(CheckStatus::Failed),
            self.count_checks(CheckStatus::Skipped),
            self.backends
        )
    }

    /// Formats the summary, each check and the proposed settings.
    pub fn format_text(&self) -> String {
        let check_lines: String = self.checks.iter().map(|check| format!("{check}\n")).collect();
        format!("{}\n\n{check_lines}\n{}", self.format_summary(), self.proposed_settings)
    }
}

/// Returns the check that measures the settings key `key`, and the device that it measures.
fn find_measuring_check(key: &str) -> Option<(CheckId, Device)> {
    match key {
        "arm.feedback_format" | "arm.baud" | "arm.feedback_period_ms" | "arm.segment_ms" => {
            Some((CheckId::ArmLink, Device::Arm))
        }
        "arm.open_at_startup" => Some((CheckId::PortOpening, Device::Arm)),
        "arm.dwell_ms" => Some((CheckId::Blending, Device::Arm)),
        "motion.joint_speed_deg_s" => Some((CheckId::JointSpeed, Device::Arm)),
        "force.collision_threshold_n" => Some((CheckId::ForceSensor, Device::ControlBox)),
        _ => None,
    }
}

/// Lists each measured value whose check passed. A simulated device contributes values only if all
/// devices are simulated, so that they never reach the settings of a real rig.
fn propose_settings(
    measured_settings: &Settings,
    passed_checks: &[CheckId],
    backends: DeviceBackends,
) -> String {
    let is_fully_simulated = Device::ALL.into_iter().all(|device| backends.is_simulated(device));
    let mut text = format!(
        "# Measured by `pickctl hil`. {backends}\n\
         # Copy these lines above any [table] in your settings, in place of the same keys.\n"
    );
    for (key, value) in measured_settings.list_measured_keys() {
        if let Some((check, device)) = find_measuring_check(key)
            && passed_checks.contains(&check)
            && (is_fully_simulated || !backends.is_simulated(device))
        {
            text += &format!("{key} = {value}\n");
        }
    }
    text
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A real control box beside a simulated arm and camera.
    pub const REAL_CONTROL_BOX: DeviceBackends = DeviceBackends {
        arm: DeviceBackend::Simulated,
        control_box: DeviceBackend::Real,
        camera: DeviceBackend::Simulated,
    };

    #[test]
    fn every_measured_key_has_a_measuring_check() {
        for (key, _) in Settings::default().list_measured_keys() {
            assert!(find_measuring_check(key).is_some(), "{key}");
        }
    }

    #[test]
    fn simulated_arm_proposes_no_values_beside_a_real_control_box() {
        let passed_checks = [CheckId::ArmLink, CheckId::ForceSensor];
        let text = propose_settings(&Settings::default(), &passed_checks, REAL_CONTROL_BOX);
        let keys: Vec<_> = text.lines().filter_map(|line| line.split_once(" = ")).collect();
        assert_eq!(keys, [("force.collision_threshold_n", "2.0")]);
    }
}
