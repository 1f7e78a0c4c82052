//! Parses and serialises settings: migration first, then the layers of defaults, then validation.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::migration::{self, KeySpellings, SETTINGS_FORMAT};
use crate::{Settings, required};

const DEFAULTS: &str = include_str!("../../../config/pickd.toml");

impl Settings {
    /// Loads the settings in `file`, or returns the defaults if `file` is `None`.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        file.map_or_else(|| Ok(Self::default()), |file| Self::read_file(file, ""))
    }

    /// These settings, overridden by the keys in `file`.
    pub fn with_overrides(&self, file: &Path) -> anyhow::Result<Self> {
        Self::read_file(file, &self.to_toml()?)
    }

    /// The defaults, overridden by the keys in `text`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Self::parse_layers(text, "")
    }

    /// Parses the settings `text` of a recording, without the current force limits. The version that
    /// wrote `text` applied its own limits, and a replay moves nothing.
    pub fn parse_recorded(text: &str) -> anyhow::Result<Self> {
        let (settings, spellings) = Self::deserialize_layers(text, "")?;
        settings.check_consistency(&spellings)?;
        Ok(settings)
    }

    /// Serialises every key in the current format, except the tool dimensions that were not stated.
    pub fn to_toml(&self) -> anyhow::Result<String> {
        let mut table = toml::Table::try_from(self)?;
        for (section, name) in &self.unstated_tool_keys {
            if let Some(toml::Value::Table(section)) = table.get_mut(*section) {
                section.remove(*name);
            }
        }
        Ok(table.to_string())
    }

    /// Parses `file` over `base_text`, and resolves relative paths against the directory of `file`.
    fn read_file(file: &Path, base_text: &str) -> anyhow::Result<Self> {
        let mut settings = Self::parse_layers(&files::read_text(file)?, base_text)
            .with_context(|| file.display().to_string())?;
        let directory = file.with_file_name("");
        let paths = [
            &mut settings.detector.model,
            &mut settings.calibration_file,
            &mut settings.crop.ripeness_model,
        ];
        for path in paths.into_iter().flatten() {
            *path = directory.join(&*path);
        }
        settings.file = Some(std::path::absolute(file)?);
        Ok(settings)
    }

    fn parse_layers(text: &str, base_text: &str) -> anyhow::Result<Self> {
        let (settings, spellings) = Self::deserialize_layers(text, base_text)?;
        settings.check_consistency(&spellings)?;
        settings.check_force_limits(&spellings)?;
        Ok(settings)
    }

    /// Takes each key from `text`, else from `base_text`, else from the defaults. Only `text` may
    /// have an older format.
    fn deserialize_layers(text: &str, base_text: &str) -> anyhow::Result<(Self, KeySpellings)> {
        let mut table = DeTable::parse(text)?;
        let spellings = migration::migrate_table(table.get_mut(), text)?;
        insert_missing_keys(table.get_mut(), DeTable::parse(base_text)?.into_inner());
        let unstated_tool_keys = required::find_unstated_tool_keys(table.get_ref());
        insert_missing_keys(table.get_mut(), DeTable::parse(DEFAULTS)?.into_inner());
        let settings = Self::deserialize(Deserializer::from(table)).map_err(|mut error| {
            error.set_input(Some(text));
            error
        })?;
        Ok((Self { format: SETTINGS_FORMAT, unstated_tool_keys, ..settings }, spellings))
    }
}

/// Recursively copies the keys that `table` lacks from `defaults`. The existing keys keep their
/// source spans, which give the line numbers of error messages.
fn insert_missing_keys<'a>(table: &mut DeTable<'a>, defaults: DeTable<'a>) {
    for (key, default) in defaults {
        let Some(existing) = table.get_mut(&key) else {
            table.insert(key, default);
            continue;
        };
        if let DeValue::Table(subtable) = existing.get_mut()
            && let DeValue::Table(subtable_defaults) = default.into_inner()
        {
            insert_missing_keys(subtable, subtable_defaults);
        }
    }
}
