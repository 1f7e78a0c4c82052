//! The layout and decoding of a prediction map.
//!
//! A cell's channels hold each anchor's four box values, then each anchor's objectness, then each
//! anchor's four keypoint values if the model has keypoints, then each anchor's class logits. An
//! anchor-free cell has one box and no objectness.

use std::ops::Range;

use num_dual::DualNum;

use crate::kernels::Shape;
use crate::{Keypoints, Rect};

pub const BOX_VALUES: usize = 4;
/// x and y of `base`, then of `tip`; see [`encode_keypoints`].
pub const KEYPOINT_VALUES: usize = 4;
/// Upper bound of a log distance, so that an untrained network gives finite boxes.
pub const MAX_LOG_DISTANCE: f32 = 5.0;
pub const ANCHORS_PER_LEVEL: usize = 3;

/// Widths and heights in input pixels, for each level from the finest.
pub type Anchors = [[[f32; 2]; ANCHORS_PER_LEVEL]; 3];

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub classes: usize,
    pub anchors: Option<Anchors>,
    pub has_keypoints: bool,
}

/// What one channel predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelRole {
    Box { anchor: usize, value: usize },
    Object { anchor: usize },
    Keypoint { anchor: usize, value: usize },
    Class { anchor: usize, class: usize },
}

impl Head {
    pub fn boxes_per_cell(&self) -> usize {
        self.anchors.map_or(1, |_| ANCHORS_PER_LEVEL)
    }

    pub fn class_channels(&self) -> usize {
        self.boxes_per_cell() * self.classes
    }

    fn keypoint_channels(&self) -> usize {
        if self.has_keypoints { self.boxes_per_cell() * KEYPOINT_VALUES } else { 0 }
    }

    pub fn channels(&self) -> usize {
        self.boxes_per_cell() * (BOX_VALUES + usize::from(self.anchors.is_some()))
            + self.keypoint_channels()
            + self.class_channels()
    }

    /// The role of each channel, in order.
    pub fn list_roles(&self) -> Vec<ChannelRole> {
        let anchors = 0..self.boxes_per_cell();
        let boxes = anchors.clone().flat_map(|anchor| {
            (0..BOX_VALUES).map(move |value| ChannelRole::Box { anchor, value })
        });
        let objects = anchors
            .clone()
            .filter(|_| self.anchors.is_some())
            .map(|anchor| ChannelRole::Object { anchor });
        let keypoints = anchors.clone().filter(|_| self.has_keypoints).flat_map(|anchor| {
            (0..KEYPOINT_VALUES).map(move |value| ChannelRole::Keypoint { anchor, value })
        });
        let classes = anchors.flat_map(|anchor| {
            (0..self.classes).map(move |class| ChannelRole::Class { anchor, class })
        });
        boxes.chain(objects).chain(keypoints).chain(classes).collect()
    }

    /// The channels of which at least one must reach the logit threshold for a cell to yield a box:
    /// objectness with anchors, class logits without.
    pub fn gate_channels(&self) -> Range<usize> {
        let first = self.boxes_per_cell() * BOX_VALUES;
        match self.anchors {
            Some(_) => first..first + ANCHORS_PER_LEVEL,
            None => first + self.keypoint_channels()..self.channels(),
        }
    }

    /// The priors of one image, whose prediction `maps` are stored consecutively, finest first.
    pub fn list_priors(self, maps: impl Iterator<Item = Shape>, input_width: usize) -> Vec<Prior> {
        let cells = maps.enumerate().flat_map(|(level, map)| {
            (0..map.height * map.width).map(move |cell_index| (level, map, cell_index))
        });
        let priors = cells.enumerate().flat_map(|(index, (level, map, cell_index))| {
            self.iter_cell_priors(level, map, input_width, cell_index, index * map.channels)
        });
        priors.collect()
    }

    /// The priors of the cell `cell_index` in the `map` of one `level`, for an input of
    /// `input_width`. `start` is the offset of the cell's values in the slice that the priors will
    /// index.
    pub fn iter_cell_priors(
        self,
        level: usize,
        map: Shape,
        input_width: usize,
        cell_index: usize,
        start: usize,
    ) -> impl Iterator<Item = Prior> {
        let stride = (input_width / map.width) as f32;
        let boxes = self.boxes_per_cell();
        let first_class = self.channels() - self.class_channels();
        let first_keypoint = first_class - self.keypoint_channels();
        (0..boxes).map(move |anchor| Prior {
            x: ((cell_index % map.width) as f32 + 0.5) * stride,
            y: ((cell_index / map.width) as f32 + 0.5) * stride,
            stride,
            anchor: self.anchors.map(|anchors| Anchor {
                size: anchors[level][anchor],
                objectness_offset: start + boxes * BOX_VALUES + anchor,
            }),
            box_offset: start + anchor * BOX_VALUES,
            keypoints_offset: self
                .has_keypoints
                .then_some(start + first_keypoint + anchor * KEYPOINT_VALUES),
            classes_offset: start + first_class + anchor * self.classes,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub size: [f32; 2],
    pub objectness_offset: usize,
}

/// One predicted box: its cell's centre in input pixels, and the offsets of its values.
#[derive(Clone, Copy, Debug)]
pub struct Prior {
    pub x: f32,
    pub y: f32,
    pub stride: f32,
    pub anchor: Option<Anchor>,
    pub box_offset: usize,
    pub keypoints_offset: Option<usize>,
    pub classes_offset: usize,
}

/// A float, or a dual number that carries a derivative.
pub trait Scalar: DualNum<Primitive = f32> + Copy {}
impl<T: DualNum<Primitive = f32> + Copy> Scalar for T {}

pub fn sigmoid<T: Scalar>(logit: T) -> T {
    ((logit * 0.5).tanh() + 1.0) * 0.5
}

/// The unit of keypoint values: the mean of the sides of `rect`.
fn compute_keypoint_unit(rect: Rect) -> f32 {
    (rect.width() + rect.height()) / 2.0
}

/// The keypoints' offsets from the centre of `rect`, in units of its mean side. They depend on
/// neither the fruit's size nor the cell that predicts it.
pub fn encode_keypoints(keypoints: Keypoints, rect: Rect) -> [f32; KEYPOINT_VALUES] {
    let (center_x, center_y) = rect.centre();
    let unit = compute_keypoint_unit(rect);
    let Keypoints { base, tip } =
        keypoints.map(|[x, y]| [(x - center_x) / unit, (y - center_y) / unit]);
    [base[0], base[1], tip[0], tip[1]]
}

/// The inverse of [`encode_keypoints`].
fn decode_keypoints(values: [f32; KEYPOINT_VALUES], rect: Rect) -> Keypoints {
    let [base_x, base_y, tip_x, tip_y] = values;
    let (center_x, center_y) = rect.centre();
    let unit = compute_keypoint_unit(rect);
    Keypoints { base: [base_x, base_y], tip: [tip_x, tip_y] }
        .map(|[x, y]| [center_x + x * unit, center_y + y * unit])
}

impl Prior {
    /// Decodes `values` to left, top, right and bottom. With an anchor, they offset the centre by
    /// up to one stride and scale the anchor by up to 4. Without, they are the log distances to the
    /// edges, in strides.
    pub fn edges<T: Scalar>(&self, values: [T; BOX_VALUES]) -> [T; 4] {
        let Some(Anchor { size, .. }) = self.anchor else {
            let clamped =
                values.map(
                    |value| if value > MAX_LOG_DISTANCE { MAX_LOG_DISTANCE.into() } else { value },
                );
            let [left, top, right, bottom] = clamped.map(|value: T| value.exp() * self.stride);
            return [-left + self.x, -top + self.y, right + self.x, bottom + self.y];
        };
        let [x, y, width, height] = values.map(|value| sigmoid(value) * 2.0);
        let x = (x - 1.0) * self.stride + self.x;
        let y = (y - 1.0) * self.stride + self.y;
        let half_width = width * width * (size[0] / 2.0);
        let half_height = height * height * (size[1] / 2.0);
        [x - half_width, y - half_height, x + half_width, y + half_height]
    }

    pub fn get_box_values(&self, values: &[f32]) -> [f32; BOX_VALUES] {
        std::array::from_fn(|value| values[self.box_offset + value])
    }

    pub fn decode_rect(&self, values: &[f32]) -> Rect {
        let [left, top, right, bottom] = self.edges(self.get_box_values(values));
        Rect::new(left, top, right, bottom)
    }

    /// The keypoints in input pixels. `rect` is this prior's decoded box.
    pub fn decode_keypoints(&self, values: &[f32], rect: Rect) -> Option<Keypoints> {
        let offset = self.keypoints_offset?;
        Some(decode_keypoints(std::array::from_fn(|value| values[offset + value]), rect))
    }

    pub fn decode_score(&self, values: &[f32], class: usize) -> f32 {
        let object = self.anchor.map_or(1.0, |anchor| sigmoid(values[anchor.objectness_offset]));
        object * sigmoid(values[self.classes_offset + class])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priors_read_the_channels_that_have_those_roles() {
        let anchor_choices = [None, Some(Anchors::default())];
        for (anchors, has_keypoints) in
            anchor_choices.into_iter().flat_map(|anchors| [(anchors, false), (anchors, true)])
        {
            let head = Head { classes: 2, anchors, has_keypoints };
            let roles = head.list_roles();
            let map = Shape { batch: 1, height: 1, width: 1, channels: head.channels() };
            assert_eq!(roles.len(), head.channels());
            for (anchor, prior) in head.iter_cell_priors(0, map, 8, 0, 0).enumerate() {
                assert_eq!(roles[prior.box_offset + 3], ChannelRole::Box { anchor, value: 3 });
                assert_eq!(
                    roles[prior.classes_offset + 1],
                    ChannelRole::Class { anchor, class: 1 }
                );
                assert_eq!(
                    prior.keypoints_offset.map(|offset| roles[offset + 3]),
                    has_keypoints.then_some(ChannelRole::Keypoint { anchor, value: 3 })
                );
                let gate = prior
                    .anchor
                    .map_or(prior.classes_offset + 1, |anchor| anchor.objectness_offset);
                assert!(head.gate_channels().contains(&gate));
                assert!(
                    prior.anchor.is_none_or(|prior_anchor| roles[prior_anchor.objectness_offset]
                        == ChannelRole::Object { anchor })
                );
            }
        }
    }
}
