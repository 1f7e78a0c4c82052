//! Renames, merges or drops the classes of datasets.

use std::str::FromStr;

use detector::{Error, Result, normalize_name};
use serde::{Deserialize, Serialize};

use super::{Dataset, find_class_index, register_class};

/// One `--class-map FROM=TO`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassMapping {
    from: String,
    /// Empty to drop the class.
    to: String,
}

impl FromStr for ClassMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text.rsplit_once('=') {
            Some((from, to)) if !from.trim().is_empty() => {
                Ok(Self { from: from.trim().into(), to: to.trim().into() })
            }
            _ => Err("expected FROM=TO, or FROM= to drop the class"),
        }
    }
}

/// Applies all `mappings` at once, so that two of them can exchange classes. Fails if a `FROM` is repeated,
/// or is a class of none of `datasets`.
pub fn apply_class_map(datasets: &mut [Dataset], mappings: &[ClassMapping]) -> Result<()> {
    let sources: Vec<String> = mappings.iter().map(|mapping| mapping.from.clone()).collect();
    let classes: Vec<String> =
        datasets.iter().flat_map(|dataset| dataset.classes.clone()).collect();
    for (index, from) in sources.iter().enumerate() {
        if find_class_index(&sources, from) != Some(index) {
            return Err(Error::InvalidInput(format!("--class-map names `{from}` twice")));
        }
        if find_class_index(&classes, from).is_none() {
            return Err(Error::InvalidInput(format!(
                "--class-map names `{from}`, but the labels have the classes: {}",
                classes.join(", ")
            )));
        }
    }
    if !mappings.is_empty() {
        datasets.iter_mut().for_each(|dataset| dataset.map_classes(mappings));
    }
    Ok(())
}

impl Dataset {
    fn map_classes(&mut self, mappings: &[ClassMapping]) {
        let mut classes = Vec::new();
        let new_indices: Vec<Option<usize>> = self
            .classes
            .iter()
            .map(|name| {
                let mapping = mappings
                    .iter()
                    .find(|mapping| normalize_name(&mapping.from) == normalize_name(name));
                let new_name = mapping.map_or(name, |mapping| &mapping.to);
                (!new_name.is_empty()).then(|| register_class(&mut classes, new_name))
            })
            .collect();
        for sample in self.splits.values_mut().flatten() {
            sample.raw_labels.retain_mut(|raw| {
                new_indices[raw.label.class].inspect(|index| raw.label.class = *index).is_some()
            });
        }
        self.classes = classes;
    }
}
