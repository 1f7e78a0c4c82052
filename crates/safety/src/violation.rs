//! The rules that the safety gate enforces, each with the values that broke it.

/// Why the gate refused a command. A joint number is 1-based.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Violation {
    #[error("motion was not authorized by the operator")]
    UnauthorizedMotion,
    #[error("the control box's restart was acknowledged without the operator's authorization")]
    UnauthorizedAcknowledgement,
    #[error("a blade permit was not authorized by the operator")]
    UnauthorizedPermit,
    #[error("a segment starts {gap_deg:.4} deg from the end of the previous segment")]
    DiscontinuousSegment { gap_deg: f64 },
    #[error("J{joint} target {target_deg:.1} deg is outside the joint's range")]
    JointRange { joint: usize, target_deg: f64 },
    #[error("J{joint} speed {speed_deg_s:.1} deg/s exceeds the limit of {limit_deg_s} deg/s")]
    JointSpeed { joint: usize, speed_deg_s: f64, limit_deg_s: f64 },
    #[error(
        "J{joint} velocity step {step_deg_s:.1} deg/s exceeds the limit of {limit_deg_s} deg/s"
    )]
    VelocityStep { joint: usize, step_deg_s: f64, limit_deg_s: f64 },
    #[error("tool speed {speed_mm_s:.1} mm/s exceeds the limit of {limit_mm_s} mm/s")]
    ToolSpeed { speed_mm_s: f64, limit_mm_s: f64 },
    #[error("a segment ends {progress_mm:.1} mm into a contact zone of length {length_mm:.1} mm")]
    Overtravel { progress_mm: f64, length_mm: f64 },
    #[error("a segment leaves the contact zone during the blade's stroke")]
    MotionWhileCutting,
    #[error("a tare or grip release was requested while the arm is moving")]
    ArmNotAtRest,
    #[error("a blade permit was requested while the blade or the grip is not open")]
    ToolInUse,
    #[error("a blade permit was requested outside the contact zone")]
    PermitOutsideContactZone,
    #[error("a blade permit was requested with no confirmed fruit in the cup")]
    NoFruitInCup,
    #[error("a second blade permit was requested for one approach")]
    RepeatedPermit,
}
