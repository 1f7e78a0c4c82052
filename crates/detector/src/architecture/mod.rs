//! The networks that a model file can name.

mod blocks;
mod mobile;
mod yolov5;
mod yolov7;

use serde::{Deserialize, Serialize};

use crate::graph::{Graph, INPUT_MAP, MapId};
use crate::head::Head;
use crate::kernels::Shape;
use crate::{Error, Result, overrides};

/// An image's sides must be multiples of the coarsest stride.
pub const COARSEST_STRIDE: usize = 32;

/// The name prefix of the pretrained backbone's layers.
pub const BACKBONE: &str = "backbone.";
/// The name prefix of the layers that depend on the classes. At each level, they run in the order
/// of the head's channels.
pub const PREDICTION: &str = "prediction.";

/// The three networks. Each has a training preset of the same name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Family {
    /// The default network.
    MobilePyramid,
    /// Zhang et al. 2022.
    ImprovedYolov5s,
    /// RDE-YOLOv7, a published dragon-fruit detector.
    RdeYolov7,
}

/// A network, with its width and switches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "family", rename_all = "kebab-case", deny_unknown_fields)]
#[allow(missing_docs, reason = "see `Family`")]
pub enum Architecture {
    /// `width` is the pyramid's, in channels.
    MobilePyramid {
        width: u16,
    },
    ImprovedYolov5s(yolov5::Switches),
    RdeYolov7(yolov7::Switches),
}

impl Architecture {
    /// The network as published, with `switches` applied, each of the form `key=value`.
    pub fn new(family: Family, switches: &[String]) -> Result<Self> {
        let published = match family {
            Family::MobilePyramid => Self::MobilePyramid { width: 96 },
            Family::ImprovedYolov5s => Self::ImprovedYolov5s(yolov5::PAPER),
            Family::RdeYolov7 => Self::RdeYolov7(yolov7::PAPER),
        };
        let architecture: Self = overrides::apply_overrides(&published, switches)?;
        architecture.validate().map_err(Error::InvalidInput)?;
        Ok(architecture)
    }

    pub fn validate(&self) -> std::result::Result<(), String> {
        match *self {
            Self::MobilePyramid { width: 8..=1024 } => Ok(()),
            Self::MobilePyramid { width } => {
                Err(format!("width is {width}, not from 8 to 1024 channels"))
            }
            Self::ImprovedYolov5s(yolov5::Switches { width, .. })
            | Self::RdeYolov7(yolov7::Switches { width, .. }) => (0.05..=2.0)
                .contains(&width)
                .then_some(())
                .ok_or_else(|| format!("width is {width}, not from 0.05 to 2 times the paper's")),
        }
    }

    /// The network's family.
    pub fn family(&self) -> Family {
        match self {
            Self::MobilePyramid { .. } => Family::MobilePyramid,
            Self::ImprovedYolov5s(_) => Family::ImprovedYolov5s,
            Self::RdeYolov7(_) => Family::RdeYolov7,
        }
    }

    pub fn has_anchors(&self) -> bool {
        self.family() != Family::MobilePyramid
    }

    /// The longer side of a new model's input. At 448, a 16:9 frame needs almost no padding.
    pub fn input_px(&self) -> usize {
        if self.has_anchors() { 640 } else { 448 }
    }

    pub fn build_graph(&self, head: Head) -> Graph {
        match *self {
            Self::MobilePyramid { width } => mobile::build_graph(width.into(), head),
            Self::ImprovedYolov5s(switches) => yolov5::build_graph(switches, head),
            Self::RdeYolov7(switches) => yolov7::build_graph(switches, head),
        }
    }

    /// The last map of the layers that are frozen in training.
    pub fn frozen_through(&self) -> MapId {
        if self.family() == Family::MobilePyramid { mobile::FROZEN_THROUGH } else { INPUT_MAP }
    }
}

/// The padded input shape for an image of this size.
pub fn compute_input_shape(width: u32, height: u32) -> Shape {
    let padded = |side: u32| (side as usize).next_multiple_of(COARSEST_STRIDE);
    Shape { batch: 1, height: padded(height), width: padded(width), channels: 3 }
}
