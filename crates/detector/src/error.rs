//! The crate's error type.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// An error of the detector, its files or its training.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or directory is unreadable or invalid.
    #[error("{}: {cause}", path.display())]
    File {
        /// The path of the file or directory.
        path: PathBuf,
        /// The cause, with a line number where one applies.
        cause: String,
    },
    /// An option is invalid, or the data cannot satisfy the request.
    #[error("{0}")]
    InvalidInput(String),
    /// The GPU cannot be used.
    #[error("GPU: {0}")]
    Gpu(String),
    /// A tensor operation failed.
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}

impl Error {
    /// An error in the file or directory at `path`.
    pub fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }

    /// An error at a 1-based `line` of the file at `path`.
    pub fn at_line(path: &Path, line: usize, cause: impl Display) -> Self {
        Self::file(path, format!("line {line}: {cause}"))
    }
}

/// Adds a file path to an error.
pub trait PathContext<T> {
    /// Converts the error to [`Error::File`].
    fn with_path(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Display> PathContext<T> for Result<T, E> {
    fn with_path(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::file(path, cause))
    }
}
