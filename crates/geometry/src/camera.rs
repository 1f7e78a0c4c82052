//! The pinhole camera model: intrinsics and extrinsics.

use std::ops::RangeInclusive;

use nalgebra::{Matrix3, Rotation3, UnitQuaternion};
use serde::{Deserialize, Serialize};

use crate::{Point, Pose, Vector};

/// A position in the camera's optical frame, in millimetres: x right, y down, z forward.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OpticalPoint(pub(crate) Point);

impl OpticalPoint {
    /// The distance along the optical axis.
    pub fn depth_mm(&self) -> f64 {
        self.0.z
    }
}

/// The link to which the camera is attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mount {
    /// Eye-in-hand: on the arm's flange.
    #[default]
    Wrist,
    /// Eye-to-hand: fixed relative to the arm's base.
    Fixed,
}

/// The extrinsics of the left camera, relative to its parent frame.
///
/// The parent frame of a wrist camera has the tool frame's axes and its origin at the centre of
/// the flange. The parent frame of a fixed camera is the base frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CameraMount {
    /// Selects the parent frame.
    pub kind: Mount,
    /// The optical centre: x forward, y left, z up.
    pub position_mm: [f64; 3],
    /// The orientation. At zero the optical axis is along x, and a positive pitch tilts it down.
    pub roll_pitch_yaw_deg: [f64; 3],
}

impl CameraMount {
    /// The inverse of [`Self::to_transform`].
    pub fn from_transform(kind: Mount, transform: &Pose) -> Self {
        let (roll, pitch, yaw) = transform.rotation.euler_angles();
        Self {
            kind,
            position_mm: transform.translation.vector.into(),
            roll_pitch_yaw_deg: [roll, pitch, yaw].map(f64::to_degrees),
        }
    }

    /// The camera's pose in the parent frame, with x along the optical axis and z up.
    pub fn to_transform(self) -> Pose {
        let [roll, pitch, yaw] = self.roll_pitch_yaw_deg.map(f64::to_radians);
        let rotation = UnitQuaternion::from_euler_angles(roll, pitch, yaw);
        Pose::from_parts(self.position_mm.into(), rotation)
    }

    /// The camera's pose in the base frame, with the tool frame at `tool_pose`.
    pub(crate) fn compute_pose(&self, tool_pose: &Pose, tool_length_mm: f64) -> CameraPose {
        let pose = match self.kind {
            Mount::Wrist => {
                tool_pose * Pose::translation(-tool_length_mm, 0.0, 0.0) * self.to_transform()
            }
            Mount::Fixed => self.to_transform(),
        };
        CameraPose::looking_along_x(&pose)
    }
}

/// The pose of the camera's optical frame in the base frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CameraPose(pub(crate) Pose);

impl CameraPose {
    /// The camera whose optical axis is the x axis of `pose`, and whose up vector is the z axis.
    pub fn looking_along_x(pose: &Pose) -> Self {
        let optical_axes = Matrix3::from_columns(&[-Vector::y(), -Vector::z(), Vector::x()]);
        Self(pose * UnitQuaternion::from(Rotation3::from_matrix_unchecked(optical_axes)))
    }

    /// The optical centre.
    pub fn origin(&self) -> Point {
        self.0 * Point::origin()
    }

    /// The unit vector from the left camera to the right camera.
    pub fn baseline_direction(&self) -> Vector {
        self.0 * Vector::x()
    }

    /// The transform from the optical frame to the base frame.
    pub fn optical_frame(&self) -> &Pose {
        &self.0
    }

    /// Transforms `point` from the optical frame to the base frame.
    #[inline]
    pub fn to_base(&self, point: OpticalPoint) -> Point {
        self.0 * point.0
    }

    /// Transforms `point` from the base frame to the optical frame.
    #[inline]
    pub fn to_optical(&self, point: &Point) -> OpticalPoint {
        OpticalPoint(self.0.inverse_transform_point(point))
    }
}

/// The intrinsics of the left camera of a rectified stereo pair.
///
/// Pixel coordinates start at the image's top left corner, so the centre of the first pixel is
/// (0.5, 0.5).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Intrinsics {
    /// The image width in pixels.
    pub width: usize,
    /// The image height in pixels.
    pub height: usize,
    /// The focal lengths fx and fy.
    pub focal_px: [f64; 2],
    /// The principal point cx and cy.
    pub centre_px: [f64; 2],
    /// The distance from the left camera to the right camera.
    pub baseline_mm: f64,
}

impl Intrinsics {
    /// The accepted width and height of an image from an external source.
    pub const SIZE_RANGE_PX: RangeInclusive<usize> = 16..=4096;

    /// Whether `width` and `height` are both in [`Self::SIZE_RANGE_PX`].
    pub fn has_valid_size(&self) -> bool {
        Self::SIZE_RANGE_PX.contains(&self.width) && Self::SIZE_RANGE_PX.contains(&self.height)
    }

    /// The intrinsics of the image after downsampling by `factor` on each axis.
    pub const fn downsampled(&self, factor: usize) -> Self {
        let [fx, fy] = self.focal_px;
        let [cx, cy] = self.centre_px;
        let divisor = factor as f64;
        Self {
            width: self.width / factor,
            height: self.height / factor,
            focal_px: [fx / divisor, fy / divisor],
            centre_px: [cx / divisor, cy / divisor],
            baseline_mm: self.baseline_mm,
        }
    }

    /// The pixel coordinates of `point`, which may be outside the image. `None` behind the camera.
    #[inline]
    pub fn project(&self, OpticalPoint(point): OpticalPoint) -> Option<[f64; 2]> {
        let project_axis =
            |axis: usize| self.centre_px[axis] + self.focal_px[axis] * point[axis] / point.z;
        (point.z > 0.0).then(|| [project_axis(0), project_axis(1)])
    }

    /// The homogeneous pixel coordinates (u z, v z, z), which are linear in `point`.
    pub fn project_homogeneous(&self, OpticalPoint(point): OpticalPoint) -> Vector {
        let project_axis =
            |axis: usize| self.centre_px[axis] * point.z + self.focal_px[axis] * point[axis];
        Vector::new(project_axis(0), project_axis(1), point.z)
    }

    /// Whether `point` projects inside the image.
    #[inline]
    pub fn is_in_frustum(&self, point: OpticalPoint) -> bool {
        self.project(point).is_some_and(|[x, y]| {
            (0.0..self.width as f64).contains(&x) && (0.0..self.height as f64).contains(&y)
        })
    }

    /// Whether `point` is in the frusta of both cameras, which stereo depth requires. Near points at
    /// the left of the image are outside the right camera's frustum.
    #[inline]
    pub fn is_in_stereo_frustum(&self, point: OpticalPoint) -> bool {
        self.is_in_frustum(point)
            && self.is_in_frustum(OpticalPoint(point.0 - Vector::x() * self.baseline_mm))
    }

    /// The point at `depth_mm` that projects to `pixel`.
    #[inline]
    pub fn back_project(&self, pixel: [f64; 2], depth_mm: f64) -> OpticalPoint {
        let back_project_axis =
            |axis: usize| (pixel[axis] - self.centre_px[axis]) / self.focal_px[axis] * depth_mm;
        OpticalPoint(Point::new(back_project_axis(0), back_project_axis(1), depth_mm))
    }
}
