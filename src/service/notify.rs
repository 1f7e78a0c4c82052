//! Sends systemd the readiness and watchdog notifications.

use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use sd_notify::NotifyState;

use crate::runtime::{LoopIteration, LoopObserver};

const QUEUE_CAPACITY: usize = 2;
const NOTIFICATIONS_PER_WATCHDOG_TIMEOUT: u32 = 4;

/// Notifies from the control loop, so that the watchdog expires if that loop hangs.
/// A separate thread does the sending, which can block.
pub(super) struct SystemdNotifier {
    sender: SyncSender<NotifyState<'static>>,
    /// `None` if the watchdog is disabled.
    watchdog_period: Option<Duration>,
    last_notified_at: Option<Duration>,
}

impl SystemdNotifier {
    /// Starts the sender thread. Without `NOTIFY_SOCKET`, notifications have no effect.
    pub fn start() -> Self {
        let (sender, receiver) = mpsc::sync_channel(QUEUE_CAPACITY);
        std::thread::spawn(move || {
            for notification in receiver {
                if let Err(error) = sd_notify::notify(&[notification]) {
                    tracing::warn!("cannot notify systemd: {error}");
                }
            }
        });
        let watchdog_period = sd_notify::watchdog_enabled()
            .map(|timeout| timeout / NOTIFICATIONS_PER_WATCHDOG_TIMEOUT);
        Self { sender, watchdog_period, last_notified_at: None }
    }
}

impl LoopObserver for SystemdNotifier {
    fn on_iteration(&mut self, iteration: &LoopIteration) {
        let now = iteration.timestamp;
        let notification = match (self.last_notified_at, self.watchdog_period) {
            (None, _) => NotifyState::Ready,
            (Some(notified_at), Some(period)) if now - notified_at >= period => {
                NotifyState::Watchdog
            }
            _ => return,
        };
        self.last_notified_at = Some(now);
        _ = self.sender.try_send(notification);
    }
}
