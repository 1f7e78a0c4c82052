//! Presents a device's health in the log, `pickctl status`, `pickctl doctor` and the metrics.

use control::status::{DeviceHealth, Status};

/// Whether `health` needs no action. A closed arm port is normal until motion is requested.
pub(super) fn is_nominal(health: &DeviceHealth) -> bool {
    matches!(health, DeviceHealth::Ok | DeviceHealth::Closed)
}

/// Lists the name and the health of each device, followed by the records if `status` has them.
pub(super) fn list_components(status: &Status) -> impl Iterator<Item = (&str, &DeviceHealth)> {
    let records = status.records.as_ref().map(|health| ("records", health));
    status.devices.list_devices().into_iter().chain(records)
}

/// Formats `health` for a line that already starts with `device_name`.
pub fn describe_health(device_name: &str, health: &DeviceHealth) -> String {
    health.to_string().trim_start_matches(&format!("{device_name}: ")).to_owned()
}

/// Whether printing `health` would duplicate the fault message of `status`.
pub fn repeats_fault(health: &DeviceHealth, status: &Status) -> bool {
    matches!(health, DeviceHealth::Failed(message) if status.fault.as_ref() == Some(message))
}
