//! The Prometheus metrics.

use control::status::{State, Status, Step};
use prometheus::core::Collector;
use prometheus::{
    CounterVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use strum::VariantArray;

use crate::runtime::LoopIteration;
use crate::service::device_health::{is_nominal, list_components};

const METRIC_PREFIX: &str = "pickd";
const DELAY_BUCKETS_MS: [f64; 14] =
    [0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 7.0, 10.0, 20.0, 50.0];
const OUTCOME_LABELS: [&str; 3] = ["picked", "failed", "interrupted"];

pub(super) struct Metrics {
    registry: Registry,
    state: IntGaugeVec,
    device_ok: IntGaugeVec,
    attempt_count: IntCounter,
    picked_count: IntCounter,
    station_count: IntCounter,
    fault_count: IntCounter,
    outcome_counts: IntCounterVec,
    step_durations_s: CounterVec,
    control_delay_s: Histogram,
}

fn register_metric<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some(METRIC_PREFIX.into()), None)?;
        let register_counter =
            |name, help| register_metric(&registry, IntCounter::new(name, help)?);
        let register_gauges = |name, help, label| {
            register_metric(&registry, IntGaugeVec::new(Opts::new(name, help), &[label])?)
        };
        let build_info = register_gauges("build_info", "Always 1.", "version")?;
        build_info.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);

        let options = Opts::new("outcomes_total", "Completed attempts, by outcome.");
        let outcome_counts = IntCounterVec::new(options, &["outcome"])?;
        let options = Opts::new("step_seconds_total", "Time per step, up to the last delivery.");
        let step_durations_s = CounterVec::new(options, &["step"])?;
        // Creating every series at zero lets `rate()` include its first increment.
        for outcome in OUTCOME_LABELS {
            outcome_counts.with_label_values(&[outcome]);
        }
        for step in Step::VARIANTS {
            step_durations_s.with_label_values(&[step.to_string()]);
        }
        let options = HistogramOpts::new(
            "control_delay_seconds",
            "Time from the scheduled start of a control loop iteration to its completion.",
        );
        let buckets_s = DELAY_BUCKETS_MS.map(|bound_ms| bound_ms / 1e3);
        let control_delay_s = Histogram::with_opts(options.buckets(buckets_s.into()))?;

        Ok(Self {
            state: register_gauges("state", "1 for the controller's current state.", "state")?,
            device_ok: register_gauges(
                "device_ok",
                "0 if the device or the records have an error.",
                "device",
            )?,
            attempt_count: register_counter("attempts_total", "Pick attempts started.")?,
            picked_count: register_counter("picked_total", "Fruit delivered.")?,
            station_count: register_counter("stops_total", "Stations completed.")?,
            fault_count: register_counter("faults_total", "Faults and emergency stops.")?,
            outcome_counts: register_metric(&registry, outcome_counts)?,
            step_durations_s: register_metric(&registry, step_durations_s)?,
            control_delay_s: register_metric(&registry, control_delay_s)?,
            registry,
        })
    }

    /// Updates the counters. Runs in the control loop, since other readers can miss a status.
    pub fn record_iteration(&self, iteration: &LoopIteration) {
        if let Some(previous) = iteration.previous_status {
            self.record_status_change(previous, iteration.status);
        }
        if let Some(scheduled_at) = iteration.scheduled_at {
            self.control_delay_s.observe(scheduled_at.elapsed().as_secs_f64());
        }
    }

    fn record_status_change(&self, previous: &Status, current: &Status) {
        advance_counter(&self.attempt_count, current.attempt_count);
        advance_counter(&self.picked_count, current.picked_count);
        advance_counter(&self.station_count, current.station_count);
        if current.fault.is_some() && current.fault != previous.fault {
            self.fault_count.inc();
        }
        if current.attempt != previous.attempt
            && let Some(attempt) = &current.attempt
            && let Some(outcome) = &attempt.outcome
        {
            self.outcome_counts.with_label_values(&[<&str>::from(outcome)]).inc();
        }
        if current.step_durations_s != previous.step_durations_s {
            for (step, duration_s) in &current.step_durations_s {
                let counter = self.step_durations_s.with_label_values(&[step.to_string()]);
                counter.inc_by((duration_s - counter.get()).max(0.0));
            }
        }
    }

    /// Updates the gauges from `status`, and encodes all metrics in the text exposition format.
    pub fn encode_text(&self, status: &Status) -> prometheus::Result<String> {
        for state in State::VARIANTS {
            let is_current = *state == status.state;
            self.state.with_label_values(&[state.to_string()]).set(is_current.into());
        }
        for (name, health) in list_components(status) {
            let label = name.replace(' ', "_");
            self.device_ok.with_label_values(&[label]).set(is_nominal(health).into());
        }
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

/// Raises `counter` to `total`, which must not decrease between calls.
fn advance_counter(counter: &IntCounter, total: usize) {
    counter.inc_by(total as u64 - counter.get());
}
