//! Decides whether a fruit is attempted again after failed attempts.

use geometry::{Point, Spheroid, Vector};
use perception::SkipReason;

/// A fruit is skipped after this many failures that are attributed to it.
const MAX_ATTEMPT_COUNT: usize = 2;
/// This many failures with an external cause are tolerated in addition.
const MAX_EXTERNAL_FAILURE_COUNT: usize = 2;

/// A failed attempt. It is matched to a fruit by position, so it outlasts a reset of the tracker.
#[derive(Clone, Copy, Debug)]
pub struct FailedAttempt {
    /// The fruit's centre at equilibrium.
    pub centre: Point,
    /// The direction of the insertion.
    pub direction: Vector,
    /// Why the attempt ended.
    pub reason: SkipReason,
}

impl FailedAttempt {
    /// Whether the failure is attributed to the fruit, rather than to a link, an obstacle or the camera.
    fn counts_as_retry(&self) -> bool {
        !matches!(
            self.reason,
            SkipReason::NotFired | SkipReason::DynamicObstacle | SkipReason::TargetLost
        )
    }
}

/// The failed attempts at one fruit, oldest first.
pub(super) struct RetryHistory(Vec<FailedAttempt>);

impl RetryHistory {
    /// Selects the `attempts` whose centre is inside `body`.
    pub fn for_body(attempts: &[FailedAttempt], body: &Spheroid) -> Self {
        let matching =
            attempts.iter().filter(|attempt| body.signed_distance(&attempt.centre) < 0.0);
        Self(matching.copied().collect())
    }

    /// Fails with the last attempt's reason if the fruit must not be attempted again.
    pub fn check_retry_allowed(&self) -> Result<(), SkipReason> {
        let Some(last) = self.0.last() else { return Ok(()) };
        let retry_count = self.0.iter().filter(|attempt| attempt.counts_as_retry()).count();
        let external_count = self.0.len() - retry_count;
        let is_exhausted =
            retry_count >= MAX_ATTEMPT_COUNT || external_count > MAX_EXTERNAL_FAILURE_COUNT;
        // After an empty grip the fruit may be gone, and a second stroke would only hit the branch.
        if is_exhausted || last.reason == SkipReason::GripEmpty {
            return Err(last.reason);
        }
        Ok(())
    }

    /// The last failure that is attributed to the fruit.
    pub fn find_last_counted_failure(&self) -> Option<&FailedAttempt> {
        self.0.iter().rfind(|attempt| attempt.counts_as_retry())
    }

    pub fn has_early_contact(&self) -> bool {
        self.0.iter().any(|attempt| attempt.reason == SkipReason::EarlyContact)
    }
}
