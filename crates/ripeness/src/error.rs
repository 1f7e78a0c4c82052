//! The errors of this crate.

use std::io;
use std::path::PathBuf;

/// A model file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum ModelFileError {
    #[error("ripeness model {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "ripeness model {}: format {format} is not supported, only format {supported}; \
         fit it again with `pickctl fit-ripeness`",
        path.display()
    )]
    UnsupportedFormat { path: PathBuf, format: u32, supported: u32 },
    #[error(
        "ripeness model {}: {cause}; name a file that `pickctl fit-ripeness` wrote",
        path.display()
    )]
    Invalid { path: PathBuf, cause: String },
}

/// A model could not be fitted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum FitError {
    #[error(
        "the training images have {ripe_count} ripe and {unripe_count} unripe fruit of at least \
         {min_side_px} px; the minimum is {min_count} of each: label more images"
    )]
    TooFewFruit { ripe_count: usize, unripe_count: usize, min_count: usize, min_side_px: usize },
}
