//! The arm's feedback, in a form that is independent of its wire protocol.

use geometry::{Arm, ArmSize, Joints, Point, Vector};

use crate::fault::{Fault, GeometryMismatchCause};

/// The recorded poses of a real arm differ from its published geometry by up to 10 mm.
const MAX_POSITION_ERROR_MM: f64 = 12.0;
/// J4. A reversed J4 shows in the flange's position, whereas a reversed J6 does not.
const FOREARM_ROLL_JOINT: usize = 4;
/// J4 counts as reversed if reversing it in the model divides the position error by this factor.
const MIN_ERROR_REDUCTION_FACTOR: f64 = 4.0;

/// One feedback message, as the arm's driver decodes it. A message may update only some values; the
/// others repeat those of earlier messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JointState {
    /// The latest angle of each joint.
    pub joints: Joints,
    /// The joints that were measured since the previous message.
    pub updated_joints: [bool; 6],
    /// The flange's position, by the kinematics of the arm's own firmware.
    pub flange_position: Point,
    /// The origin that the firmware uses for Cartesian coordinates.
    pub origin_mm: Vector,
    /// The flange's orientation in the firmware's convention. Recorded for diagnosis only.
    pub wrist_angles_deg: [f64; 2],
    /// Every value has been updated since the last message with this flag.
    pub is_cycle_complete: bool,
}

/// The arm's state after outlier rejection.
#[derive(Clone, Copy, Debug)]
pub struct ArmState {
    /// The latest accepted angle of each joint.
    pub joints: Joints,
    /// The joints that the latest message updated.
    pub updated_joints: [bool; 6],
    /// See [`JointState::flange_position`].
    pub flange_position: Point,
    /// See [`JointState::origin_mm`].
    pub origin_mm: Vector,
    /// The last two feedback cycles agree.
    pub is_stationary: bool,
}

impl ArmState {
    /// Compares the reported flange position with the forward kinematics of `model`, and diagnoses a
    /// mismatch. The arm must be stationary, since position and joints are sampled at different times.
    pub fn check_geometry(&self, model: &Arm) -> Result<(), Fault> {
        let error = self.compute_position_error(model);
        let error_mm = error.norm();
        if error_mm <= MAX_POSITION_ERROR_MM {
            return Ok(());
        }
        let matches_size =
            |size| self.compute_position_error(&Arm::nominal(size)).norm() <= MAX_POSITION_ERROR_MM;
        let reversed_model = model.clone().with_reversed_joint(FOREARM_ROLL_JOINT);
        let reversed_error_mm = self.compute_position_error(&reversed_model).norm();
        let cause = if (error - self.origin_mm).norm() <= MAX_POSITION_ERROR_MM {
            GeometryMismatchCause::NonzeroOrigin
        } else if matches_size(ArmSize::Long) || matches_size(ArmSize::Short) {
            GeometryMismatchCause::WrongArmSize
        } else if reversed_error_mm < error_mm / MIN_ERROR_REDUCTION_FACTOR {
            return Err(Fault::JointReversed { joints: &[FOREARM_ROLL_JOINT] });
        } else {
            GeometryMismatchCause::Unknown
        };
        Err(Fault::GeometryMismatch { error_mm, limit_mm: MAX_POSITION_ERROR_MM, cause })
    }

    fn compute_position_error(&self, model: &Arm) -> Vector {
        model.forward_kinematics(&self.joints).translation.vector - self.flange_position.coords
    }
}
