//! The connection to one device, with its latest reading.

use std::time::Duration;

use crate::fault::ConnectionError;

/// The connection to a device whose readings have type `T`.
#[derive(Clone, Debug, Default)]
pub enum ConnectionState<T> {
    /// Neither a reading nor an error has arrived.
    #[default]
    Closed,
    /// The latest event was a reading.
    Connected {
        /// The reading.
        latest: T,
        /// When the reading arrived.
        received_at: Duration,
    },
    /// The latest event was this error from the driver.
    Failed(String),
}

impl<T> ConnectionState<T> {
    /// The latest reading, whatever its age.
    pub fn latest(&self) -> Option<&T> {
        match self {
            Self::Connected { latest, .. } => Some(latest),
            Self::Closed | Self::Failed(_) => None,
        }
    }

    /// The latest reading, unless it is older than `max_age`.
    pub fn get_if_fresh(&self, now: Duration, max_age: Duration) -> Option<&T> {
        match self {
            Self::Connected { latest, received_at } => {
                (now.saturating_sub(*received_at) <= max_age).then_some(latest)
            }
            Self::Closed | Self::Failed(_) => None,
        }
    }

    /// The driver's error, if the connection has failed.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed(message) => Some(message),
            Self::Closed | Self::Connected { .. } => None,
        }
    }

    /// The latest reading, or the reason why none has arrived within `timeout`.
    pub(super) fn require_reading(
        &self,
        now: Duration,
        timeout: Duration,
    ) -> Result<&T, ConnectionError> {
        match self.error() {
            Some(message) => Err(ConnectionError::Driver(message.into())),
            None => self.get_if_fresh(now, timeout).ok_or(ConnectionError::Timeout(timeout)),
        }
    }
}
