//! The homography from the target's plane to the image.

use geometry::{Intrinsics, Point, Pose};
use nalgebra::{Matrix3, SMatrix, SVector, Vector2};

use crate::park_martin::project_to_rotation;
use crate::target::Dot;

/// Millimetres and pixels are divided by this factor, to condition the normal equations.
const NORMALIZATION_SCALE: f64 = 100.0;

/// Maps homogeneous target coordinates, in millimetres, to homogeneous pixel coordinates.
#[derive(Clone, Copy, Debug)]
pub struct Homography(Matrix3<f64>);

impl Homography {
    /// The affine transform that maps three `points` to three `pixels`. `None` if it is a reflection.
    pub fn fit_affine(points: [Point; 3], pixels: [Vector2<f64>; 3]) -> Option<Self> {
        let source = Matrix3::from_columns(&points.map(|point| point.xy().to_homogeneous()));
        let destination = Matrix3::from_columns(&pixels.map(|pixel| pixel.push(1.0)));
        let matrix = destination * source.try_inverse()?;
        (matrix.determinant() > 0.0).then_some(Self(matrix))
    }

    /// The least-squares fit to `correspondences`, by the direct linear transform with h₃₃ = 1.
    pub fn fit(correspondences: impl Iterator<Item = (Point, Vector2<f64>)>) -> Option<Self> {
        let mut normal_matrix = SMatrix::<f64, 8, 8>::zeros();
        let mut normal_vector = SVector::<f64, 8>::zeros();
        for (point, pixel) in correspondences {
            let [x, y, u, v] =
                [point.x, point.y, pixel.x, pixel.y].map(|value| value / NORMALIZATION_SCALE);
            let u_row = SVector::from([x, y, 1.0, 0.0, 0.0, 0.0, -u * x, -u * y]);
            let v_row = SVector::from([0.0, 0.0, 0.0, x, y, 1.0, -v * x, -v * y]);
            normal_matrix += u_row * u_row.transpose() + v_row * v_row.transpose();
            normal_vector += u_row * u + v_row * v;
        }
        let [h11, h12, h13, h21, h22, h23, h31, h32] =
            normal_matrix.cholesky()?.solve(&normal_vector).into();
        Some(Self(Matrix3::from_rows(&[
            [h11, h12, h13 * NORMALIZATION_SCALE].into(),
            [h21, h22, h23 * NORMALIZATION_SCALE].into(),
            [h31 / NORMALIZATION_SCALE, h32 / NORMALIZATION_SCALE, 1.0].into(),
        ])))
    }

    /// The pixel coordinates of `point`, which is in the target's plane.
    pub fn project(&self, point: &Point) -> Vector2<f64> {
        let homogeneous = self.0 * point.xy().to_homogeneous();
        homogeneous.xy() / homogeneous.z
    }

    /// The Jacobian determinant at `point`, in square pixels per square millimetre.
    pub fn compute_area_scale(&self, point: &Point) -> f64 {
        self.0.determinant() / (self.0 * point.xy().to_homogeneous()).z.powi(3)
    }

    /// The offset from the projected centre of `dot` to the centroid of its image. Perspective
    /// causes this bias by enlarging the dot's nearer half.
    pub fn compute_centroid_bias_px(&self, dot: &Dot) -> Vector2<f64> {
        let centre = self.0 * dot.centre.xy().to_homogeneous();
        let plane_axes = self.0.fixed_columns::<2>(0);
        let squared_radius_mm2 = dot.radius_mm.hypot(dot.hole_radius_mm).powi(2);
        // An ellipse's centre is the last column of its dual conic.
        let centroid =
            centre * centre.z - plane_axes * plane_axes.row(2).transpose() * squared_radius_mm2;
        centroid.xy() / centroid.z - self.project(&dot.centre)
    }

    /// The target's pose in the optical frame, from the decomposition K⁻¹H = λ [r₁ r₂ t].
    pub fn to_pose(self, intrinsics: &Intrinsics) -> Pose {
        let [fx, fy] = intrinsics.focal_px;
        let [cx, cy] = intrinsics.centre_px;
        let inverse_camera_matrix =
            Matrix3::new(1.0 / fx, 0.0, -cx / fx, 0.0, 1.0 / fy, -cy / fy, 0.0, 0.0, 1.0);
        let normalized = inverse_camera_matrix * self.0;
        let scale = (normalized.column(0).norm() * normalized.column(1).norm()).sqrt();
        let [x_axis, y_axis, origin] = [0, 1, 2].map(|column| normalized.column(column) / scale);
        let axes = Matrix3::from_columns(&[x_axis, y_axis, x_axis.cross(&y_axis)]);
        Pose::from_parts(origin.into(), project_to_rotation(axes))
    }
}
