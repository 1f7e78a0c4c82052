//! The colour classes of scene segmentation, as sectors of the white-balanced log-chroma plane.

use serde::{Deserialize, Serialize};

use crate::white_balance::Chroma;

/// A colour within this log ratio of neutral is [`ColorClass::Other`]. The margin covers the error
/// of the illuminant estimate, so that a grey obstacle is not classified as a plant.
const NEUTRAL_MARGIN: f32 = 0.08;
/// Above this ln(R/G) a warm colour is red; for pink, which has as much blue as green, above the second.
const MIN_RED: f32 = 0.5;
const MIN_PINK: f32 = 0.3;
/// Yellow skin has an ln(B/G) below this. Paler colours of the same hue are stems.
pub(crate) const MAX_YELLOW_BLUE: f32 = -0.7;

/// The class of one white-balanced colour. Recordings store it by variant index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColorClass {
    /// Red or pink.
    Red,
    /// Yellow skin, or the brown of a dried flower.
    YellowBrown,
    /// Stem, bract or unripe skin.
    Green,
    /// Grey, blue or dark.
    Other,
}

impl ColorClass {
    /// The classes, in the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Red, Self::YellowBrown, Self::Green, Self::Other];

    /// `min_yellow_red` is the fitted ln(R/G) that separates yellow from green.
    #[inline]
    pub(crate) fn from_chroma(Chroma { red, blue }: Chroma, min_yellow_red: f32) -> Self {
        if red < 0.0 {
            if red > min_yellow_red && blue < MAX_YELLOW_BLUE {
                Self::YellowBrown
            } else if blue < -NEUTRAL_MARGIN && red + blue < -3.0 * NEUTRAL_MARGIN {
                Self::Green
            } else {
                Self::Other
            }
        } else if red - blue < NEUTRAL_MARGIN {
            Self::Other
        } else if red > MIN_RED || (red > MIN_PINK && blue > 0.0) {
            Self::Red
        } else {
            Self::YellowBrown
        }
    }
}
