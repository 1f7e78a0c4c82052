//! Fruit numbers that are stable for a whole station, although the tracker is reset after each interruption.

use geometry::Point;
use perception::TrackPosition;

#[derive(Clone, Copy)]
struct NumberedFruit {
    number: usize,
    centre: Point,
}

/// Maps track IDs to the numbers that the status shows, by nearest-neighbor matching of centres.
#[derive(Default)]
pub struct FruitNumbers {
    /// The fruit of the current tracker, each with its track ID.
    tracked: Vec<(usize, NumberedFruit)>,
    /// The fruit of earlier trackers that no current track matches.
    untracked: Vec<NumberedFruit>,
}

impl FruitNumbers {
    /// Matches `tracks`, which holds every current track.
    pub fn match_tracks(&mut self, tracks: impl Iterator<Item = TrackPosition>) {
        let tracks: Vec<_> = tracks.collect();
        let is_dropped = |(id, _): &mut (usize, _)| tracks.iter().all(|track| track.id != *id);
        let dropped: Vec<_> = self.tracked.extract_if(.., is_dropped).collect();
        let inherited = dropped.into_iter().filter(|(id, fruit)| fruit.number != *id);
        self.untracked.extend(inherited.map(|(_, fruit)| fruit));
        let mut tracked = Vec::new();
        for track @ TrackPosition { id, centre, .. } in tracks {
            let mut number = self.get_number(id);
            // A track's first centre is coarse, so an unmatched track is compared again on each update.
            if number == id {
                number = self.take_nearest_number(&track).unwrap_or(id);
            }
            tracked.push((id, NumberedFruit { number, centre }));
        }
        self.tracked = tracked;
    }

    /// Call when the tracker is reset. A track ID is never reused.
    pub fn detach_tracks(&mut self) {
        self.untracked.extend(self.tracked.drain(..).map(|(_, fruit)| fruit));
    }

    pub fn get_number(&self, track_id: usize) -> usize {
        let entry = self.tracked.iter().find(|(id, _)| *id == track_id);
        entry.map_or(track_id, |(_, fruit)| fruit.number)
    }

    pub fn is_empty(&self) -> bool {
        self.tracked.is_empty() && self.untracked.is_empty()
    }

    /// A fruit of an earlier tracker that would overlap `track` is the same fruit.
    fn take_nearest_number(&mut self, track: &TrackPosition) -> Option<usize> {
        let distances_mm = self.untracked.iter().map(|fruit| (fruit.centre - track.centre).norm());
        let (index, distance_mm) = distances_mm.enumerate().min_by(|a, b| a.1.total_cmp(&b.1))?;
        (distance_mm < track.overlap_distance_mm).then(|| self.untracked.remove(index).number)
    }
}
