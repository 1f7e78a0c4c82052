//! The force signal: its median filter, its tare, and the detection of a failed sensor.

use super::OVERLOAD_CN;

/// Five sample periods at 500 Hz.
const SAMPLE_TIMEOUT_MS: u32 = 10;
/// The noise of a working sensor never repeats a value this many times.
const FROZEN_REPEAT_COUNT: u8 = 25;
/// A larger offset from the calibrated zero is a load, not drift.
const MAX_TARE_CN: i16 = 500;
/// The time constant of the exponential moving average, in samples.
const AVERAGE_WINDOW: i32 = 16;

/// The filter state of the force sensor.
#[derive(Clone, Debug, Default)]
#[cfg_attr(test, derive(PartialEq, Eq, Hash))]
pub struct ForceFilter {
    /// The last three samples, newest first, relative to the calibrated zero.
    pub samples_cn: [i16; 3],
    /// The exponential moving average of the median, multiplied by [`AVERAGE_WINDOW`].
    pub scaled_average: i32,
    pub tare_cn: i16,
    /// The number of consecutive samples that equal their predecessor.
    pub repeat_count: u8,
    /// The timestamp of the last sample. `None` before the first sample and after a timeout.
    pub last_sample_ms: Option<u32>,
}

impl ForceFilter {
    /// Checks the timeout at `now_ms`, and adds `sample_cn` if there is one.
    pub fn update(&mut self, now_ms: u32, sample_cn: Option<i16>) {
        // Clearing the timestamp latches the timeout across a wraparound of the clock.
        self.last_sample_ms.take_if(|last_ms| now_ms.wrapping_sub(*last_ms) > SAMPLE_TIMEOUT_MS);
        let Some(sample_cn) = sample_cn else { return };
        let [previous_cn, older_cn, _] = self.samples_cn;
        self.repeat_count =
            if sample_cn == previous_cn { self.repeat_count.saturating_add(1) } else { 0 };
        self.samples_cn = [sample_cn, previous_cn, older_cn];
        self.scaled_average +=
            i32::from(self.compute_median_cn()) - self.scaled_average / AVERAGE_WINDOW;
        self.last_sample_ms = Some(now_ms);
    }

    /// The median of the last three samples, which rejects a single outlier.
    fn compute_median_cn(&self) -> i16 {
        let mut sorted = self.samples_cn;
        sorted.sort_unstable();
        sorted[1]
    }

    /// The filtered force minus the tare.
    pub fn compute_net_force_cn(&self) -> i16 {
        self.compute_median_cn().saturating_sub(self.tare_cn)
    }

    /// Sets the tare to the moving average, clamped to ±[`MAX_TARE_CN`].
    pub fn tare(&mut self) {
        let average_cn = (self.scaled_average / AVERAGE_WINDOW) as i16;
        self.tare_cn = average_cn.clamp(-MAX_TARE_CN, MAX_TARE_CN);
    }

    pub fn is_overloaded(&self) -> bool {
        self.compute_median_cn().saturating_abs() > OVERLOAD_CN
    }

    /// Whether the signal is frozen or has timed out.
    pub fn has_failed(&self) -> bool {
        self.repeat_count >= FROZEN_REPEAT_COUNT || self.last_sample_ms.is_none()
    }
}
