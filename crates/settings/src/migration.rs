//! Migrates a parsed settings file from format 1 to format 2, which differs only in key names.
//!
//! The migration precedes the insertion of the defaults, which would otherwise add each new name
//! beside the old name. It does not depend on the key `format`, which is optional, so that a line
//! from `pickctl hil` or from the manual can be added to a file of either format.

use anyhow::{bail, ensure};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The value of the key `format` in the settings that this version writes.
pub const SETTINGS_FORMAT: u32 = 2;

/// A key whose name differs between the two formats.
struct RenamedKey {
    /// The dotted path of the table, or of the array of tables, that contains the key.
    table_path: &'static str,
    old_name: &'static str,
    new_name: &'static str,
}

impl RenamedKey {
    const fn new(table_path: &'static str, old_name: &'static str, new_name: &'static str) -> Self {
        Self { table_path, old_name, new_name }
    }

    fn old_path(&self) -> String {
        format!("{}.{}", self.table_path, self.old_name)
    }

    fn new_path(&self) -> String {
        format!("{}.{}", self.table_path, self.new_name)
    }
}

const RENAMED_KEYS: &[RenamedKey] = &[
    RenamedKey::new("arm", "offsets_mm", "link_length_offsets_mm"),
    RenamedKey::new("arm", "feedback", "feedback_format"),
    RenamedKey::new("arm", "feedback_round_ms", "feedback_period_ms"),
    RenamedKey::new("arm", "halt_ms", "dwell_ms"),
    RenamedKey::new("arm", "opens_still", "open_at_startup"),
    RenamedKey::new("cup", "inside_mm", "inner_diameter_mm"),
    RenamedKey::new("cup", "outside_mm", "outer_diameter_mm"),
    RenamedKey::new("camera.zed", "depth", "depth_mode"),
    RenamedKey::new("camera.zed", "most_doubt", "confidence_threshold"),
    RenamedKey::new("poses", "aimed_looks", "max_extra_viewpoints"),
    RenamedKey::new("poses", "drop_radius_mm", "release_radius_mm"),
    RenamedKey::new("detector", "pick", "pick_classes"),
    RenamedKey::new("detector", "ignore", "ignore_classes"),
    RenamedKey::new("picking", "frames", "min_detections"),
    RenamedKey::new("picking", "least_width_mm", "min_width_mm"),
    RenamedKey::new("picking", "most_width_mm", "max_width_mm"),
    RenamedKey::new("picking", "least_coloured", "min_ripe_color_fraction"),
    RenamedKey::new("picking", "most_turned_deg", "max_facing_angle_deg"),
    RenamedKey::new("picking", "most_sway_mm", "max_sway_mm"),
    RenamedKey::new("picking", "only_where_seen", "require_observed_space"),
    RenamedKey::new("force", "cut_n", "cut_trigger_n"),
    RenamedKey::new("force", "obstacle_n", "collision_threshold_n"),
    RenamedKey::new("force", "uncut_n", "uncut_pull_threshold_n"),
    RenamedKey::new("keep_out", "from_mm", "min_corner_mm"),
    RenamedKey::new("keep_out", "to_mm", "max_corner_mm"),
];

/// Records which keys a file states under their format-1 names, so that error messages can quote them.
pub(crate) struct KeySpellings {
    migrated_keys: Vec<&'static RenamedKey>,
}

impl KeySpellings {
    /// `label`, with each dotted key path of format 2 spelled as in the user's file.
    pub fn restore_spelling(&self, label: &str) -> String {
        self.migrated_keys
            .iter()
            .fold(label.to_owned(), |label, key| label.replace(&key.new_path(), &key.old_path()))
    }
}

/// Renames the format-1 keys of `root`, which was parsed from `text`. Each key keeps its source span.
///
/// Fails if the format is unsupported, or if a table has both names of one key.
pub(crate) fn migrate_table(root: &mut DeTable, text: &str) -> anyhow::Result<KeySpellings> {
    check_format(root)?;
    let mut migrated_keys = Vec::new();
    for key in RENAMED_KEYS {
        for table in find_tables(root, key.table_path) {
            let Some((old_key, value)) = table.remove_entry(key.old_name) else { continue };
            if table.contains_key(key.new_name) {
                let line_number = text[..old_key.span().start].matches('\n').count() + 1;
                bail!(
                    "line {line_number}: {} is the former name of {}, and both are set; remove one of them",
                    key.old_path(),
                    key.new_path()
                );
            }
            table.insert(Spanned::new(old_key.span(), key.new_name.into()), value);
            migrated_keys.push(key);
        }
    }
    Ok(KeySpellings { migrated_keys })
}

/// Fails if `format` is an integer other than a supported version. Deserialisation rejects other types.
fn check_format(root: &DeTable) -> anyhow::Result<()> {
    let Some(format) = root.get("format").and_then(|value| value.get_ref().as_integer()) else {
        return Ok(());
    };
    let version = u32::from_str_radix(format.as_str(), format.radix());
    ensure!(
        matches!(version, Ok(1..=SETTINGS_FORMAT)),
        "format is {format}, and this pickd reads only formats 1 to {SETTINGS_FORMAT}"
    );
    Ok(())
}

/// The tables at the dotted `path` under `root`: one table, or each element of an array of tables.
fn find_tables<'a, 'text>(root: &'a mut DeTable<'text>, path: &str) -> Vec<&'a mut DeTable<'text>> {
    let mut tables = vec![root];
    for name in path.split('.') {
        let values = tables.into_iter().filter_map(|table| table.get_mut(name));
        tables = values.flat_map(|value| collect_tables(value.get_mut())).collect();
    }
    tables
}

fn collect_tables<'a, 'text>(value: &'a mut DeValue<'text>) -> Vec<&'a mut DeTable<'text>> {
    match value {
        DeValue::Table(table) => vec![table],
        DeValue::Array(elements) => {
            elements.iter_mut().flat_map(|element| collect_tables(element.get_mut())).collect()
        }
        _ => Vec::new(),
    }
}
