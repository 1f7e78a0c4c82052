//! Passes the errors of a writer thread to the daemon's status.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The current error of the recorder or the history, if any. Clones share it, and changes are logged.
#[derive(Clone, Default)]
pub struct StorageHealth {
    problem: Arc<Mutex<Option<String>>>,
}

impl StorageHealth {
    /// Returns the current error message.
    pub fn get_problem(&self) -> Option<String> {
        self.lock_problem().clone()
    }

    /// Sets the error message of `component`, or clears it if `description` is `None`.
    pub(super) fn set_problem(&self, component: &str, description: Option<String>) {
        let problem = description.map(|description| format!("{component}: {description}"));
        let previous_problem = std::mem::replace(&mut *self.lock_problem(), problem.clone());
        if problem == previous_problem {
            return;
        }
        match problem {
            Some(problem) => tracing::warn!("{problem}"),
            None => tracing::info!("{component}: recovered"),
        }
    }

    fn lock_problem(&self) -> MutexGuard<'_, Option<String>> {
        self.problem.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
