//! The ripeness verdict: the detector's class and the skin's colour must both say ripe.

/// The scores of the classes to pick must exceed the others' by this factor.
const VOTE_MAJORITY: f32 = 2.0;
/// The standard deviation of a ripe-colour fraction, since the camera sees only one side of a fruit.
const COLOR_FRACTION_SIGMA: f64 = 0.06;
/// The factor in place of `VOTE_MAJORITY` for a fraction within one such deviation of its minimum.
const MARGINAL_VOTE_MAJORITY: f32 = 9.0;

/// The detector's scores of one fruit, summed over frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClassVotes {
    /// The number of frames in which the class was one to pick, and the number of all frames.
    pub pick_count: usize,
    pub total_count: usize,
    pick_score: f32,
    other_score: f32,
}

impl ClassVotes {
    /// `vote` is a score, negative for a class that is not to be picked.
    pub fn add(&mut self, vote: f32) {
        self.total_count += 1;
        if vote > 0.0 {
            self.pick_count += 1;
            self.pick_score += vote;
        } else {
            self.other_score -= vote;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.pick_count += other.pick_count;
        self.total_count += other.total_count;
        self.pick_score += other.pick_score;
        self.other_score += other.other_score;
    }

    pub fn is_pick_class(&self) -> bool {
        self.has_majority(VOTE_MAJORITY)
    }

    fn has_majority(&self, factor: f32) -> bool {
        self.pick_score >= factor * self.other_score
    }
}

/// The two independent measurements of one fruit's ripeness.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ripeness {
    pub votes: ClassVotes,
    pub color_fraction: Option<f64>,
}

impl Ripeness {
    /// `None` if the class is one to pick and no skin colour was measured.
    pub fn is_ripe(&self, min_color_fraction: f64) -> Option<bool> {
        if !self.votes.is_pick_class() {
            return Some(false);
        }
        let has_color = self.color_fraction? >= min_color_fraction;
        let is_undisputed = self.votes.has_majority(MARGINAL_VOTE_MAJORITY);
        Some(self.has_color_margin(min_color_fraction) || (has_color && is_undisputed))
    }

    /// Whether the colour exceeds `min_color_fraction` by the standard deviation of its measurement.
    pub fn has_color_margin(&self, min_color_fraction: f64) -> bool {
        self.color_fraction
            .is_some_and(|fraction| fraction >= min_color_fraction + COLOR_FRACTION_SIGMA)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIN_COLOR_FRACTION: f64 = 0.7;

    /// The verdict when `pick_count` of 12 frames have a class to pick.
    fn decide_ripeness(color_fraction: f64, pick_count: usize) -> Option<bool> {
        let mut votes = ClassVotes::default();
        for index in 0..12 {
            votes.add(if index < pick_count { 0.7 } else { -0.7 });
        }
        Ripeness { votes, color_fraction: Some(color_fraction) }.is_ripe(MIN_COLOR_FRACTION)
    }

    #[test]
    fn marginal_color_needs_a_nearly_unanimous_class() {
        assert_eq!(decide_ripeness(0.72, 11), Some(true));
        assert_eq!(decide_ripeness(0.72, 10), Some(false));
    }

    #[test]
    fn color_with_a_margin_needs_a_two_thirds_majority() {
        assert_eq!(decide_ripeness(0.77, 9), Some(true));
        assert_eq!(decide_ripeness(0.77, 7), Some(false));
    }

    #[test]
    fn unanimous_class_does_not_override_insufficient_color() {
        assert_eq!(decide_ripeness(0.69, 12), Some(false));
    }
}
