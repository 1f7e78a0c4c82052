//! The health of each device, as the status publishes it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::fault::Fault;

/// The health of one device. In JSON it is the string of [`Self::as_str`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum DeviceHealth {
    /// The controller has not published a status yet.
    #[default]
    Unknown,
    /// The device works.
    Ok,
    /// The arm's port stays closed until the operator requests motion.
    Closed,
    /// The device has sent nothing yet.
    AwaitingResponse,
    /// The device has failed. The message gives the cause and the remedy.
    Failed(String),
}

impl DeviceHealth {
    /// The text in the status.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Unknown => "",
            Self::Ok => "ok",
            Self::Closed => "closed until start, home or jog",
            Self::AwaitingResponse => {
                "no data yet; if this persists, check its cable, its power and its port"
            }
            Self::Failed(message) => message,
        }
    }

    /// The message, if the device has failed.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed(message) => Some(message),
            _ => None,
        }
    }

    pub(super) fn from_fault(fault: Option<Fault>) -> Self {
        fault.map_or(Self::Ok, |fault| Self::Failed(fault.to_string()))
    }
}

impl fmt::Display for DeviceHealth {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl From<String> for DeviceHealth {
    fn from(text: String) -> Self {
        [Self::Unknown, Self::Ok, Self::Closed, Self::AwaitingResponse]
            .into_iter()
            .find(|health| health.as_str() == text)
            .unwrap_or(Self::Failed(text))
    }
}

impl From<DeviceHealth> for String {
    fn from(health: DeviceHealth) -> Self {
        health.as_str().into()
    }
}

/// The health of every device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceHealthSummary {
    /// The arm.
    pub arm: DeviceHealth,
    /// The control box.
    pub control_box: DeviceHealth,
    /// The camera.
    pub camera: DeviceHealth,
    /// The state directory, in which the retreat path is saved.
    pub disk: DeviceHealth,
}

impl DeviceHealthSummary {
    /// Each device's display name and health.
    pub fn list_devices(&self) -> [(&'static str, &DeviceHealth); 4] {
        [
            ("arm", &self.arm),
            ("control box", &self.control_box),
            ("camera", &self.camera),
            ("disk", &self.disk),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_variant_survives_a_round_trip_through_text() {
        for health in [
            DeviceHealth::Unknown,
            DeviceHealth::Ok,
            DeviceHealth::Closed,
            DeviceHealth::AwaitingResponse,
            DeviceHealth::from_fault(Some(Fault::GuardOpen)),
        ] {
            assert_eq!(DeviceHealth::from(String::from(health.clone())), health);
        }
    }
}
