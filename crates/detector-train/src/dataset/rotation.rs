//! The axis-aligned extents of rotated shapes.

use detector::Rect;

/// The extent of `rect` after a rotation by `angle_deg` about its centre.
pub fn bound_rotated_box(rect: Rect, angle_deg: f32) -> Rect {
    bound_rotated(rect, angle_deg, |first, second| first.abs() + second.abs())
}

/// As [`bound_rotated_box`], for the ellipse that is inscribed in `rect`.
pub fn bound_rotated_ellipse(rect: Rect, angle_deg: f32) -> Rect {
    bound_rotated(rect, angle_deg, f32::hypot)
}

/// `norm` combines the projections of the shape's two axes onto one image axis.
fn bound_rotated(rect: Rect, angle_deg: f32, norm: fn(f32, f32) -> f32) -> Rect {
    if angle_deg == 0.0 {
        return rect;
    }
    let (sin, cos) = angle_deg.to_radians().sin_cos();
    let (centre_x, centre_y) = rect.centre();
    let width = norm(rect.width() * cos, rect.height() * sin);
    let height = norm(rect.width() * sin, rect.height() * cos);
    Rect::from_centre(centre_x, centre_y, width, height)
}
