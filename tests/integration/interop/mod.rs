//! Interoperability with third-party programs. `.ci/run` installs them, and runs these with `--ignored`.

mod browser;
mod external_tools;
mod hand_eye;
mod modbus;
mod onnx_models;
mod wall_clock;
