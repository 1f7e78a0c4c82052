//! Tracks the one plan request that may be outstanding, so that a late response is discarded.

use planning::task_planner::NextAction;

use crate::event::RequestId;

#[derive(Default)]
enum PlanRequestState {
    #[default]
    Idle,
    /// The request with the latest ID has no response yet.
    Pending,
    Ready(NextAction),
}

#[derive(Default)]
pub struct PlanRequestTracker {
    last_id: RequestId,
    state: PlanRequestState,
}

impl PlanRequestTracker {
    /// The first request gets the ID after `last_id`.
    pub fn with_last_id(last_id: RequestId) -> Self {
        Self { last_id, state: PlanRequestState::Idle }
    }

    pub fn last_id(&self) -> RequestId {
        self.last_id
    }

    /// Whether no request is pending, and no action is ready.
    pub fn is_idle(&self) -> bool {
        matches!(self.state, PlanRequestState::Idle)
    }

    pub fn is_pending(&self, id: RequestId) -> bool {
        matches!(self.state, PlanRequestState::Pending) && id == self.last_id
    }

    /// Returns the ID of a new request, which supersedes any earlier request.
    pub fn begin_request(&mut self) -> RequestId {
        self.last_id = self.last_id.successor();
        self.state = PlanRequestState::Pending;
        self.last_id
    }

    pub fn complete_request(&mut self, action: NextAction) {
        self.state = PlanRequestState::Ready(action);
    }

    /// Discards the pending request, or the action that is ready.
    pub fn cancel_request(&mut self) {
        self.state = PlanRequestState::Idle;
    }

    /// The action, if one is ready. A pending request stays pending.
    pub fn take_action(&mut self) -> Option<NextAction> {
        match std::mem::take(&mut self.state) {
            PlanRequestState::Ready(action) => Some(action),
            state => {
                self.state = state;
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn superseded_or_cancelled_request_is_not_pending() {
        let mut tracker = PlanRequestTracker::default();
        let first_id = tracker.begin_request();
        let second_id = tracker.begin_request();
        assert!(!tracker.is_pending(first_id));
        assert!(tracker.is_pending(second_id));
        tracker.cancel_request();
        assert!(!tracker.is_pending(second_id));
    }
}
