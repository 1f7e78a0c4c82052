//! Safetensors files with a versioned JSON header: models and checkpoints.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use candle_core::{DType, Device, Tensor, Var};
use safetensors::SafeTensors;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::PathContext;
use crate::{Error, Result};

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// A versioned file format.
pub struct Format {
    /// The metadata key that holds the header.
    pub key: &'static str,
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    header: T,
}

impl Format {
    pub fn write(&self, path: &Path, header: &impl Serialize, tensors: &Tensors) -> Result<()> {
        let header = Versioned { format: self.version, header };
        let header = serde_json::to_string(&header).with_path(path)?;
        let metadata = HashMap::from([(self.key.to_owned(), header)]);
        let bytes = safetensors::serialize(tensors, Some(metadata)).with_path(path)?;
        write_atomically(path, &bytes)
    }

    /// Parses the header and the tensors, which are converted to `f32`. `path` only names the
    /// source in errors.
    pub fn parse<T: DeserializeOwned>(&self, bytes: &[u8], path: &Path) -> Result<(T, Tensors)> {
        let wrong_format =
            |cause: String| Error::file(path, format!("not a {} file: {cause}", self.key));
        let (_, metadata) =
            SafeTensors::read_metadata(bytes).map_err(|error| wrong_format(error.to_string()))?;
        let header = metadata.metadata().as_ref().and_then(|entries| entries.get(self.key));
        let header = header.ok_or_else(|| wrong_format("it has tensors but no header".into()))?;
        let Versioned::<serde_json::Value> { format, header } =
            serde_json::from_str(header).with_path(path)?;
        if format != self.version {
            let cause = format!(
                "format version {format} is unsupported, expected {}; upgrade pickd",
                self.version
            );
            return Err(Error::file(path, cause));
        }
        let tensors = candle_core::safetensors::load_buffer(bytes, &Device::Cpu).with_path(path)?;
        let tensors = tensors.into_iter().map(|(name, t)| Ok((name, t.to_dtype(DType::F32)?)));
        Ok((serde_json::from_value(header).with_path(path)?, tensors.collect::<Result<_>>()?))
    }
}

/// Writes `path` atomically and durably: a crash or a power loss leaves either the old file or the
/// new one.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    files::write_atomically(path, bytes, files::WORLD_READABLE_MODE).with_path(path)
}

/// Copies a tensor's values into a flat vector.
pub fn to_vec(tensor: &Tensor) -> candle_core::Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

/// A copy of `tensors` in which those named in `trainable` are autograd variables.
pub fn with_variables(
    tensors: &Tensors,
    trainable: impl Iterator<Item = String>,
) -> Result<Tensors> {
    let mut tensors = tensors.clone();
    for name in trainable {
        let variable = Var::from_tensor(&tensors[&name])?.into_inner();
        tensors.insert(name, variable);
    }
    Ok(tensors)
}
