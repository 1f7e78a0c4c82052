//! Passes joint angles, force samples and metrics from the control loop to the HTTP server.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use geometry::Joints;

use super::metrics::Metrics;
use crate::runtime::{LoopIteration, LoopObserver};

const SAMPLE_PERIOD: Duration = Duration::from_millis(50);
/// Spans 15 s. `FORCE_SAMPLE_COUNT` in `page/draw.js` must equal this.
const FORCE_SAMPLE_COUNT: usize = 300;

#[derive(Clone, Default)]
pub(super) struct TelemetrySample {
    /// The controller time of the sample. It stops advancing if the control loop hangs.
    pub timestamp: Duration,
    pub joints: Option<Joints>,
    /// The force of largest magnitude in each sample period, oldest first.
    pub force_history_n: VecDeque<f32>,
}

/// The state that the control loop writes and the HTTP handlers read. Clones share it.
#[derive(Clone)]
pub struct Telemetry {
    sample: Arc<Mutex<TelemetrySample>>,
    pub(super) metrics: Arc<Metrics>,
}

impl Telemetry {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { sample: Arc::default(), metrics: Arc::new(Metrics::new()?) })
    }

    /// Returns the observer through which the control loop updates this telemetry.
    pub fn create_observer(&self) -> impl LoopObserver + use<> {
        TelemetrySampler { telemetry: self.clone(), sampled_at: Duration::ZERO, peak_force_n: 0.0 }
    }

    pub(super) fn latest_sample(&self) -> TelemetrySample {
        self.sample.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

struct TelemetrySampler {
    telemetry: Telemetry,
    /// The nominal time of the last sample.
    sampled_at: Duration,
    /// The force of largest magnitude since the last sample.
    peak_force_n: f64,
}

impl LoopObserver for TelemetrySampler {
    fn on_iteration(&mut self, iteration: &LoopIteration) {
        let force_n = iteration.robot_state().force_n();
        if force_n.abs() > self.peak_force_n.abs() {
            self.peak_force_n = force_n;
        }
        let now = iteration.timestamp;
        // The control loop must not block, so a contended lock postpones the sample.
        if now - self.sampled_at >= SAMPLE_PERIOD
            && let Ok(mut sample) = self.telemetry.sample.try_lock()
        {
            self.sampled_at = (self.sampled_at + SAMPLE_PERIOD).max(now - SAMPLE_PERIOD);
            sample.timestamp = now;
            sample.joints = iteration.get_joints();
            if sample.force_history_n.len() == FORCE_SAMPLE_COUNT {
                sample.force_history_n.pop_front();
            }
            sample.force_history_n.push_back(std::mem::take(&mut self.peak_force_n) as f32);
        }
        self.telemetry.metrics.record_iteration(iteration);
    }
}
