//! Strict deserialisation of fixed-length arrays.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Deserialises a list of exactly `N` numbers.
///
/// The `toml` crate ignores surplus elements of a fixed-length array, so a decimal comma would
/// silently shift every later coordinate.
pub fn deserialize_exact_array<'de, D: Deserializer<'de>, const N: usize>(
    deserializer: D,
) -> Result<[f64; N], D::Error> {
    let numbers = Vec::<f64>::deserialize(deserializer)?;
    let count = numbers.len();
    numbers.try_into().map_err(|_| D::Error::custom(format!("expected {N} numbers, found {count}")))
}
