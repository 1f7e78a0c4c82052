//! Data augmentation.

mod color;
mod copy_paste;
mod degrade;
mod inset;
mod mosaic;
mod tilt;

pub use self::mosaic::{LabeledImage, Mosaic};
