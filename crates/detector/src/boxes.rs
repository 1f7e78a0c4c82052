//! Bounding boxes, detections and labels.

use crate::Keypoints;

/// An axis-aligned rectangle, in pixels from the image's top left corner.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the four edges")]
pub struct Rect {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl Rect {
    /// Creates a rectangle from its edges.
    pub fn new(left: f32, top: f32, right: f32, bottom: f32) -> Self {
        Self { left, top, right, bottom }
    }

    /// The box of this size about a centre.
    pub fn from_centre(x: f32, y: f32, width: f32, height: f32) -> Self {
        Self::new(-0.5, -0.5, 0.5, 0.5).scaled(width, height).shifted(x, y)
    }

    /// The bounding rectangle of `points`.
    pub fn bounding(points: impl IntoIterator<Item = (f32, f32)>) -> Self {
        let empty = Self::new(f32::MAX, f32::MAX, f32::MIN, f32::MIN);
        points.into_iter().fold(empty, |rect, (x, y)| rect.expanded_to(x, y))
    }

    /// The rectangle expanded to contain the point (`x`, `y`).
    pub fn expanded_to(&self, x: f32, y: f32) -> Self {
        Self::new(self.left.min(x), self.top.min(y), self.right.max(x), self.bottom.max(y))
    }

    /// Left, top, right and bottom.
    pub fn edges(&self) -> [f32; 4] {
        [self.left, self.top, self.right, self.bottom]
    }

    /// The width; zero when empty.
    pub fn width(&self) -> f32 {
        (self.right - self.left).max(0.0)
    }

    /// The height; zero when empty.
    pub fn height(&self) -> f32 {
        (self.bottom - self.top).max(0.0)
    }

    /// The area; zero when empty.
    pub fn area(&self) -> f32 {
        self.width() * self.height()
    }

    /// The centre, as x and y.
    pub fn centre(&self) -> (f32, f32) {
        ((self.left + self.right) / 2.0, (self.top + self.bottom) / 2.0)
    }

    /// Whether the point lies strictly inside.
    pub fn contains(&self, x: f32, y: f32) -> bool {
        self.left < x && x < self.right && self.top < y && y < self.bottom
    }

    /// The intersection with `other`, which may be empty.
    pub fn intersection(&self, other: &Self) -> Self {
        Self {
            left: self.left.max(other.left),
            top: self.top.max(other.top),
            right: self.right.min(other.right),
            bottom: self.bottom.min(other.bottom),
        }
    }

    /// Intersection over union.
    pub fn iou(&self, other: &Self) -> f32 {
        let intersection_area = self.intersection(other).area();
        intersection_area / (self.area() + other.area() - intersection_area).max(f32::MIN_POSITIVE)
    }

    /// Scaled by `x` and `y` about the origin.
    pub fn scaled(&self, x: f32, y: f32) -> Self {
        Self::new(self.left * x, self.top * y, self.right * x, self.bottom * y)
    }

    /// Flipped horizontally within an image of this `width`.
    pub fn mirrored(&self, width: f32) -> Self {
        Self::new(width - self.right, self.top, width - self.left, self.bottom)
    }

    /// With the x and y axes swapped.
    pub fn transposed(&self) -> Self {
        Self::new(self.top, self.left, self.bottom, self.right)
    }

    /// Translated by `x` and `y`.
    pub fn shifted(&self, x: f32, y: f32) -> Self {
        Self::new(self.left + x, self.top + y, self.right + x, self.bottom + y)
    }
}

/// An object that a model detected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// An index into the model's classes.
    pub class: usize,
    /// Confidence, from 0 to 1.
    pub score: f32,
    /// The bounding box.
    pub rect: Rect,
    /// `None` if the model predicts boxes alone.
    pub keypoints: Option<Keypoints>,
}

/// A ground-truth object of a dataset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    /// An index into the dataset's classes.
    pub class: usize,
    /// The bounding box.
    pub rect: Rect,
    /// `None` unless both keypoints are labelled.
    pub keypoints: Option<Keypoints>,
}

impl Label {
    /// Creates a label without keypoints.
    pub fn new(class: usize, rect: Rect) -> Self {
        Self { class, rect, keypoints: None }
    }

    /// The same label with `transform` applied to its bounding box and its keypoints. `transform`
    /// may scale, shift, mirror or transpose, but must not clip.
    pub fn map(self, transform: impl Fn(Rect) -> Rect) -> Self {
        let keypoints = self.keypoints.map(|keypoints| keypoints.map_as_rects(&transform));
        Self { rect: transform(self.rect), keypoints, ..self }
    }
}
