//! The tests of this crate's public interface, as one binary.

mod colors;
mod dataset;
mod fitting;
mod model_file;
mod photographs;
mod rendered;
mod synthetic;
