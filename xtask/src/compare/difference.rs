//! Finds the differences between two programs' outputs. Each difference is one line of text.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

/// The JSON keys whose strings are messages for people. Their number is compared, but not their text.
const MESSAGE_KEYS: [&str; 5] = ["faults", "reason", "breaches", "cause", "lacks"];

/// Compares two files of JSON values. Numbers must be exactly equal.
pub fn compare_json_files(old_path: &Path, new_path: &Path) -> anyhow::Result<Vec<String>> {
    let mut differences = Vec::new();
    compare_json("", &read_json_values(old_path)?, &read_json_values(new_path)?, &mut differences);
    Ok(differences)
}

fn read_json_values(path: &Path) -> anyhow::Result<Value> {
    let bytes = read_file(path)?;
    let values: Vec<Value> = serde_json::Deserializer::from_slice(&bytes)
        .into_iter()
        .collect::<Result<_, _>>()
        .with_context(|| format!("{} is not JSON", path.display()))?;
    ensure!(!values.is_empty(), "{} is empty", path.display());
    Ok(values.into())
}

/// Compares recursively. `pointer` is the JSON pointer (RFC 6901) of both values.
fn compare_json(pointer: &str, old: &Value, new: &Value, differences: &mut Vec<String>) {
    let innermost_key = pointer.rsplit('/').find(|token| token.parse::<usize>().is_err());
    let is_message = innermost_key.is_some_and(|key| MESSAGE_KEYS.contains(&key));
    match (old, new) {
        (Value::String(_), Value::String(_)) if is_message => {}
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare_json(&format!("{pointer}/{index}"), old, new, differences);
            }
        }
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let pointer = format!("{pointer}/{key}");
                match (old.get(key), new.get(key)) {
                    (Some(old), Some(new)) => compare_json(&pointer, old, new, differences),
                    (Some(_), None) => differences.push(format!("{pointer}: key removed")),
                    (None, _) => differences.push(format!("{pointer}: key added")),
                }
            }
        }
        _ if old == new => {}
        _ => differences.push(format!("{pointer}: {old} became {new}")),
    }
}

/// Compares two files, or two directories recursively, byte for byte.
pub fn compare_bytes(old_path: &Path, new_path: &Path) -> anyhow::Result<Vec<String>> {
    if old_path.is_dir() {
        let mut differences = Vec::new();
        for name in list_file_names(old_path)?.union(&list_file_names(new_path)?) {
            differences.extend(compare_bytes(&old_path.join(name), &new_path.join(name))?);
        }
        Ok(differences)
    } else if read_file(old_path)? == read_file(new_path)? {
        Ok(Vec::new())
    } else {
        Ok(vec![format!("{} differs from {}", new_path.display(), old_path.display())])
    }
}

/// Compares the names, types, shapes and data of the tensors in two safetensors files.
pub fn compare_tensors(old_path: &Path, new_path: &Path) -> anyhow::Result<Vec<String>> {
    let old_tensors = read_tensors(old_path)?;
    let new_tensors = read_tensors(new_path)?;
    let names: BTreeSet<&String> = old_tensors.keys().chain(new_tensors.keys()).collect();
    let changed = names.into_iter().filter(|name| old_tensors.get(*name) != new_tensors.get(*name));
    Ok(changed.map(|name| format!("tensor {name} differs")).collect())
}

#[derive(PartialEq)]
struct Tensor {
    dtype: Value,
    shape: Value,
    data: Vec<u8>,
}

/// Parses a safetensors file: a 64-bit header length, a JSON header, and the data.
fn read_tensors(path: &Path) -> anyhow::Result<BTreeMap<String, Tensor>> {
    let describe_truncation = || format!("{} is truncated", path.display());
    let bytes = read_file(path)?;
    let (header_length, rest) = bytes.split_first_chunk().with_context(describe_truncation)?;
    let header_length = u64::from_le_bytes(*header_length) as usize;
    let (header, data) = rest.split_at_checked(header_length).with_context(describe_truncation)?;
    let mut entries: BTreeMap<String, Value> = serde_json::from_slice(header)?;
    entries.remove("__metadata__");
    let mut tensors = BTreeMap::new();
    for (name, mut entry) in entries {
        let [start, end]: [usize; 2] = serde_json::from_value(entry["data_offsets"].take())?;
        let data = data.get(start..end).with_context(describe_truncation)?.to_vec();
        let tensor = Tensor { dtype: entry["dtype"].take(), shape: entry["shape"].take(), data };
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

/// The sorted names of the entries of `directory`.
pub fn list_file_names(directory: &Path) -> anyhow::Result<BTreeSet<OsString>> {
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    entries.map(|entry| Ok(entry?.file_name())).collect()
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn list_differences(old: &Value, new: &Value) -> Vec<String> {
        let mut differences = Vec::new();
        compare_json("", old, new, &mut differences);
        differences
    }

    #[test]
    fn reworded_message_is_ignored() {
        let old = json!({"faults": ["a"], "left": [{"reason": "b"}]});
        let new = json!({"faults": ["c"], "left": [{"reason": "d"}]});
        assert!(list_differences(&old, &new).is_empty());
    }

    #[test]
    fn changed_code_number_key_and_message_count_are_each_reported() {
        let old = json!({"faults": [], "picked": 1, "reason_code": "a", "ripe": null});
        let new = json!({"faults": ["x"], "picked": 2, "reason_code": "b"});
        let expected = [
            r#"/faults: [] became ["x"]"#,
            "/picked: 1 became 2",
            r#"/reason_code: "a" became "b""#,
            "/ripe: key removed",
        ];
        assert_eq!(list_differences(&old, &new), expected);
    }
}
