//! The model file: JSON, format 1.

use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::illuminant::{FILTER_LENGTH, IlluminantFilter};
use crate::network::{HIDDEN_COUNT, ROW_COUNT, SkinNetwork};
use crate::{ModelFileError, RipenessModel};

const FORMAT: u32 = 1;
/// Fitted values are far smaller. The limit excludes overflow during inference.
const VALUE_RANGE: RangeInclusive<f32> = -1e4..=1e4;
pub const MIN_YELLOW_RED_RANGE: RangeInclusive<f32> = -0.2..=0.0;

#[derive(Deserialize)]
struct Header {
    format: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelFileV1 {
    format: u32,
    min_yellow_red: f32,
    skin_network: Vec<f32>,
    illuminant_filter: Vec<f32>,
}

impl ModelFileV1 {
    fn validate_fields(&self) -> Result<(), String> {
        validate_field("min_yellow_red", &[self.min_yellow_red], 1, MIN_YELLOW_RED_RANGE)?;
        validate_field("skin_network", &self.skin_network, ROW_COUNT * HIDDEN_COUNT, VALUE_RANGE)?;
        validate_field("illuminant_filter", &self.illuminant_filter, FILTER_LENGTH, VALUE_RANGE)
    }
}

fn validate_field(
    name: &str,
    values: &[f32],
    expected_count: usize,
    range: RangeInclusive<f32>,
) -> Result<(), String> {
    if values.len() != expected_count {
        return Err(format!("`{name}` has {} values, expected {expected_count}", values.len()));
    }
    match values.iter().find(|value| !range.contains(value)) {
        Some(value) => {
            Err(format!("`{name}` holds {value}, outside {} to {}", range.start(), range.end()))
        }
        None => Ok(()),
    }
}

/// `path` only names the file in errors.
pub fn parse_model(bytes: &[u8], path: &Path) -> Result<RipenessModel, ModelFileError> {
    let invalid = |cause: String| ModelFileError::Invalid { path: path.to_owned(), cause };
    let Header { format } =
        serde_json::from_slice(bytes).map_err(|error| invalid(error.to_string()))?;
    if format != FORMAT {
        let path = path.to_owned();
        return Err(ModelFileError::UnsupportedFormat { path, format, supported: FORMAT });
    }
    let file: ModelFileV1 =
        serde_json::from_slice(bytes).map_err(|error| invalid(error.to_string()))?;
    file.validate_fields().map_err(invalid)?;
    let rows = file.skin_network.as_chunks::<HIDDEN_COUNT>().0;
    Ok(RipenessModel {
        network: SkinNetwork { weights: std::array::from_fn(|row| rows[row]) },
        illuminant_filter: IlluminantFilter { taps: file.illuminant_filter },
        min_yellow_red: file.min_yellow_red,
    })
}

pub fn read_model(path: &Path) -> Result<RipenessModel, ModelFileError> {
    let bytes =
        std::fs::read(path).map_err(|cause| ModelFileError::Io { path: path.to_owned(), cause })?;
    parse_model(&bytes, path)
}

pub fn write_model(model: &RipenessModel, path: &Path) -> Result<(), ModelFileError> {
    let file = ModelFileV1 {
        format: FORMAT,
        min_yellow_red: model.min_yellow_red,
        skin_network: model.network.weights.as_flattened().to_vec(),
        illuminant_filter: model.illuminant_filter.taps.clone(),
    };
    let text = serde_json::to_string(&file).expect("the fields are numbers")
        + "
";
    files::write_atomically(path, text.as_bytes(), files::WORLD_READABLE_MODE)
        .map_err(|cause| ModelFileError::Io { path: path.to_owned(), cause })
}
