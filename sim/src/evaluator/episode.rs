//! Debounces a condition that is sampled once per time step into episodes.

use std::time::Duration;

/// Occurrences that are at most this far apart belong to one episode.
pub const MAX_EPISODE_GAP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default)]
pub struct EpisodeCounter {
    pub episode_count: usize,
    last_occurred_at: Option<Duration>,
}

impl EpisodeCounter {
    /// Records an occurrence at `now`. Returns whether it starts a new episode.
    pub fn record_occurrence(&mut self, now: Duration) -> bool {
        let previous = self.last_occurred_at.replace(now);
        let is_new_episode = previous.is_none_or(|occurred_at| now - occurred_at > MAX_EPISODE_GAP);
        self.episode_count += usize::from(is_new_episode);
        is_new_episode
    }
}
