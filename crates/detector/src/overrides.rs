//! Applies command-line `key=value` overrides to a serialisable struct.

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::{Error, Result};

/// Returns `defaults` with each of `overrides` applied. A value is parsed as TOML, or else taken as
/// a string.
pub fn apply_overrides<T: Serialize + DeserializeOwned + Clone>(
    defaults: &T,
    overrides: &[String],
) -> Result<T> {
    overrides.iter().try_fold(defaults.clone(), |setting, assignment| {
        let invalid = |cause: &str| {
            Error::InvalidInput(format!("`{assignment}`: {}", cause.trim().replace('\n', " ")))
        };
        let (key, value) =
            assignment.split_once('=').ok_or_else(|| invalid("expected key=value"))?;
        let mut table = Table::try_from(setting).map_err(|error| invalid(&error.to_string()))?;
        let value = value.trim();
        table.insert(
            key.trim().replace('-', "_"),
            value.parse().unwrap_or_else(|_| Value::from(value)),
        );
        table.try_into().map_err(|error| invalid(error.message()))
    })
}
