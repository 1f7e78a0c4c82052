//! Why a fruit is skipped or an attempt ends. `docs/crop.md` lists the codes.

/// `Display` gives the cause without measured values.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantArray,
)]
#[expect(missing_docs, reason = "each message documents its variant")]
#[strum(serialize_all = "snake_case")]
pub enum SkipReason {
    #[error("not ripe")]
    NotRipe,
    #[error("too little of it was seen")]
    InsufficientCoverage,
    #[error("it does not face the robot")]
    OrientationOutOfRange,
    #[error("not the size of a fruit")]
    SizeOutOfRange,
    #[error("larger than the cup")]
    LargerThanCup,
    #[error("the stalk is too short for the blade")]
    StalkTooShort,
    #[error("no depth")]
    NoDepth,
    #[error("the depth unit is probably wrong")]
    ImplausibleDepthScale,
    #[error("it cannot be separated from a neighbouring fruit")]
    OverlapsNeighbor,
    #[error("it is no longer where it was detected")]
    Disappeared,
    #[error("too many fruit in view")]
    TrackLimit,
    #[error("its branch was not found")]
    NoBranch,
    #[error("the plants sway too much")]
    ExcessiveSway,
    #[error("no room for the cup")]
    NoClearance,
    #[error("out of the arm's reach")]
    OutOfReach,
    /// Unlike `OutOfReach`, no further view can change this.
    #[error("out of the arm's reach")]
    #[strum(serialize = "out_of_reach")]
    OutsideWorkspace,
    #[error("the way to it was not seen")]
    PathUnobserved,
    #[error("the camera did not find it where the plan had it")]
    TargetLost,
    #[error("the cup met something before the branch")]
    EarlyContact,
    #[error("the cup met no branch")]
    NoContact,
    #[error("the box did not fire")]
    NotFired,
    #[error("something came into the way")]
    DynamicObstacle,
    #[error("the stalk held")]
    StalkHeld,
    #[error("the grip was empty")]
    GripEmpty,
    #[error("it is no longer on its branch")]
    FruitMissing,
    #[error("the camera did not see it during the approach")]
    FruitUnconfirmed,
}

impl SkipReason {
    /// The stable identifier, for programs.
    pub fn code(self) -> &'static str {
        self.into()
    }

    /// Returns the first reason whose [`Self::code`] is `code`.
    pub fn from_code(code: &str) -> Option<Self> {
        <Self as strum::VariantArray>::VARIANTS.iter().copied().find(|reason| reason.code() == code)
    }
}
