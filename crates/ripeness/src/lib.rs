//! White balance, colour classes and the ripe-coloured fraction of a fruit's skin.
//!
//! `docs/ripeness.md` gives the method and its accuracy. The detector's class is not an input.
//!
//! ```
//! use pickd_ripeness::{Bracts, ColorClass, RipenessModel};
//!
//! let model = RipenessModel::embedded();
//! let rgb = [200, 30, 60].repeat(64 * 64);
//! let classifier = model.for_image(&rgb, 64, 64);
//! assert_eq!(classifier.classify([200, 30, 60]), ColorClass::Red);
//! let skin = classifier.measure_box([0.0, 0.0, 64.0, 64.0]).sum_area();
//! assert!(skin.compute_ripe_fraction(Bracts::Included) > Some(0.7));
//! ```

mod classifier;
mod color;
mod error;
mod features;
pub mod fit;
mod illuminant;
mod image;
mod model;
mod model_file;
mod network;
mod skin;
mod white_balance;

pub use classifier::Classifier;
pub use color::ColorClass;
pub use error::{FitError, ModelFileError};
pub use model::RipenessModel;
pub use skin::{Bracts, SkinArea, SkinMap};
pub use white_balance::WhiteBalance;
