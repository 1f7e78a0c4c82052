//! The kinematic description of the SEED S6H4D: a modified (Craig) Denavit-Hartenberg table for
//! each size. `docs/protocols.md` gives the source of each number.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::JOINT_COUNT;

/// The two variants that are sold as the S6H4D.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ArmSize {
    /// A reach of 702 mm.
    #[default]
    Long,
    /// A reach of 553 mm.
    Short,
}

impl ArmSize {
    pub(crate) fn dh_table(self) -> DhTable {
        match self {
            Self::Long => LONG_ARM,
            Self::Short => SHORT_ARM,
        }
    }
}

/// The parameters of one link and of the joint that drives the link.
#[derive(Clone, Debug)]
pub(crate) struct DhRow {
    /// The link twist α, about the previous frame's x axis.
    pub alpha_deg: f64,
    /// The link length a, along the previous frame's x axis.
    pub a_mm: f64,
    /// The link offset d, along the joint's axis.
    pub d_mm: f64,
    /// θ at a joint angle of zero: θ = `theta_offset_deg + sign * joint_deg`.
    pub theta_offset_deg: f64,
    /// 1 if θ increases with the joint angle, and −1 if θ decreases.
    pub sign: f64,
    /// The permitted joint angles.
    pub limits_deg: RangeInclusive<f64>,
}

/// One row for each of J1 to J6.
pub(crate) type DhTable = [DhRow; JOINT_COUNT];

#[rustfmt::skip]
const LONG_ARM: DhTable = [
    DhRow { alpha_deg:   0.0, a_mm:   0.0, d_mm: 195.0, theta_offset_deg:   0.0, sign:  1.0, limits_deg: -150.0..=150.0 },
    DhRow { alpha_deg: -90.0, a_mm:  53.0, d_mm:   0.0, theta_offset_deg: -90.0, sign:  1.0, limits_deg:  -65.0..=110.0 },
    DhRow { alpha_deg:   0.0, a_mm: 275.0, d_mm:   0.0, theta_offset_deg: 110.0, sign: -1.0, limits_deg:   27.0..=188.0 },
    DhRow { alpha_deg: -90.0, a_mm:  93.8, d_mm: 258.5, theta_offset_deg:   0.0, sign:  1.0, limits_deg: -167.0..=167.0 },
    DhRow { alpha_deg:  90.0, a_mm:   0.0, d_mm:   0.0, theta_offset_deg:  90.0, sign: -1.0, limits_deg:  -34.0..=208.0 },
    DhRow { alpha_deg: -90.0, a_mm:   0.0, d_mm:  99.0, theta_offset_deg:   0.0, sign:  1.0, limits_deg: -180.0..=180.0 },
];

#[rustfmt::skip]
const SHORT_ARM: DhTable = [
    DhRow { alpha_deg:   0.0, a_mm:   0.0, d_mm: 123.0, theta_offset_deg:   0.0, sign:  1.0, limits_deg: -140.0..=180.0 },
    DhRow { alpha_deg: -90.0, a_mm:  40.0, d_mm:   0.0, theta_offset_deg: -90.0, sign:  1.0, limits_deg:  -60.0..=100.0 },
    DhRow { alpha_deg:   0.0, a_mm: 200.0, d_mm:   0.0, theta_offset_deg: -90.0, sign:  1.0, limits_deg:   30.0..=190.0 },
    DhRow { alpha_deg: -90.0, a_mm:  59.0, d_mm: 200.0, theta_offset_deg:   0.0, sign:  1.0, limits_deg: -150.0..=150.0 },
    DhRow { alpha_deg:  90.0, a_mm:   0.0, d_mm:   0.0, theta_offset_deg:   0.0, sign:  1.0, limits_deg:  -30.0..=120.0 },
    DhRow { alpha_deg: -90.0, a_mm:   0.0, d_mm: 104.0, theta_offset_deg:   0.0, sign:  1.0, limits_deg: -180.0..=180.0 },
];
