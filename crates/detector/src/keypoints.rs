//! The two keypoints of a fruit.

use crate::Rect;

/// The ends of a fruit's axis, each as x and y in the same pixels as its bounding box. Either can
/// be occluded, or lie outside the box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Keypoints {
    /// The point where the fruit joins its branch.
    pub base: [f32; 2],
    /// The opposite end of the fruit's body.
    pub tip: [f32; 2],
}

impl Keypoints {
    /// The keypoints with `transform` applied to each.
    pub fn map(self, transform: impl Fn([f32; 2]) -> [f32; 2]) -> Self {
        Self { base: transform(self.base), tip: transform(self.tip) }
    }

    /// Applies a geometric `transform` of rectangles to each keypoint, as a rectangle of size zero.
    pub fn map_as_rects(self, transform: impl Fn(Rect) -> Rect) -> Self {
        self.map(|[x, y]| {
            let transformed = transform(Rect::new(x, y, x, y));
            [transformed.left, transformed.top]
        })
    }

    /// The vector from `base` to `tip`.
    pub fn axis(&self) -> [f32; 2] {
        [self.tip[0] - self.base[0], self.tip[1] - self.base[1]]
    }

    /// The distance from `base` to `tip`.
    pub fn axis_length(&self) -> f32 {
        let [x, y] = self.axis();
        x.hypot(y)
    }

    /// The angle between this axis and that of `other`, from 0 to 180 degrees.
    pub fn compute_angle_deg(&self, other: &Self) -> f32 {
        let [x, y] = self.axis();
        let [other_x, other_y] = other.axis();
        (x * other_y - y * other_x).atan2(x * other_x + y * other_y).abs().to_degrees()
    }
}
