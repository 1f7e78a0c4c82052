//! A hardware-in-the-loop backend, in which each device is either real or simulated.

use std::sync::Arc;

use anyhow::ensure;
use settings::Settings;

use super::simulation::Simulation;
use crate::backend::{self, Supervision};
use crate::commissioning::Device;
use crate::drivers::Port;
use crate::drivers::port_identity::PortIdentifier;
use crate::drivers::state_store::InMemoryStore;
use crate::runtime::DeviceSet;

/// The devices of `pickctl hil`. Each field is `None` if its device is simulated.
pub struct MixedBackend {
    simulation: Simulation,
    real_arm: Option<Port>,
    real_control_box: Option<Port>,
    real_camera_settings: Option<Settings>,
}

impl MixedBackend {
    /// Takes `real_devices` from `settings`, and the other devices from `simulation`.
    pub fn new(
        settings: &Settings,
        port_identifier: &PortIdentifier,
        real_devices: &[Device],
        simulation: Simulation,
    ) -> anyhow::Result<Self> {
        let is_real = |device| real_devices.contains(&device);
        ensure!(
            is_real(Device::ControlBox) || !is_real(Device::Arm),
            "--arm real needs --box real: with a simulated control box, the arm would move with no \
             force or guard input"
        );
        let real_arm = is_real(Device::Arm)
            .then(|| backend::create_arm_port(settings, port_identifier))
            .transpose()?;
        let real_control_box = is_real(Device::ControlBox)
            .then(|| {
                backend::create_control_box_port(settings, port_identifier, Supervision::Attended)
            })
            .transpose()?;
        let real_camera_settings = is_real(Device::Camera).then(|| settings.clone());
        Ok(Self { simulation, real_arm, real_control_box, real_camera_settings })
    }

    /// Creates the drivers for one commissioning session.
    pub fn build_devices(&self) -> DeviceSet {
        let mut devices = self.simulation.build_devices(Arc::new(InMemoryStore::default()));
        if let Some(port) = &self.real_arm {
            devices.arm = port.clone();
        }
        if let Some(port) = &self.real_control_box {
            devices.control_box = port.clone();
        }
        if let Some(settings) = &self.real_camera_settings {
            devices.camera = backend::create_camera(settings, devices.epoch);
        }
        devices
    }
}
