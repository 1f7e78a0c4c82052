//! The settings that have no safe default: the tool's dimensions and the stalk's length.

use toml::de::DeTable;

use crate::{Settings, StalkRange};

/// A setting, as its section and its name in that section.
pub(crate) type Key = (&'static str, &'static str);

/// The built-in values of these keys describe the reference rig, which serves for homing, jogging
/// and dry runs. A blade on another tool would cut in another plane.
const TOOL_KEYS: [Key; 5] = [
    ("cup", "length_mm"),
    ("cup", "depth_mm"),
    ("cup", "inner_diameter_mm"),
    ("cup", "outer_diameter_mm"),
    ("blade", "thickness_mm"),
];

/// The keys of `TOOL_KEYS` that `table` does not contain.
pub(crate) fn find_unstated_tool_keys(table: &DeTable) -> Vec<Key> {
    let is_stated = |(section, name): &Key| {
        table.get(*section).is_some_and(|section| section.get_ref().get(*name).is_some())
    };
    TOOL_KEYS.into_iter().filter(|key| !is_stated(key)).collect()
}

impl Settings {
    /// Names the settings that must be stated before this rig picks, if any is missing.
    pub fn describe_unstated_keys(&self) -> Option<String> {
        let tool_keys = self.unstated_tool_keys.iter().copied();
        let stalk_key = self.crop.stalk_mm.is_none().then_some(("crop", "stalk_mm"));
        let keys: Vec<String> =
            tool_keys.chain(stalk_key).map(|(section, name)| format!("{section}.{name}")).collect();
        (!keys.is_empty()).then(|| {
            format!(
                "the settings do not state {}; measure the tool and the fruit's stalks, and add these keys",
                keys.join(", ")
            )
        })
    }

    /// The reason why this rig may not pick: a missing calibration step, an unstated key, or both.
    pub fn describe_picking_blockers(&self) -> Option<String> {
        let missing_calibration =
            self.calibration.describe_missing_steps(&self.build_nominal_robot());
        let blockers: Vec<String> =
            missing_calibration.into_iter().chain(self.describe_unstated_keys()).collect();
        (!blockers.is_empty()).then(|| blockers.join(". Also, "))
    }

    /// Declares that the present tool dimensions are those of the rig, and that its stalks are
    /// from `min_mm` to `max_mm` long unless the settings state another range.
    pub fn declare_tool_and_stalks(&mut self, [min_mm, max_mm]: [f64; 2]) {
        self.unstated_tool_keys.clear();
        self.crop.stalk_mm.get_or_insert(StalkRange { min: min_mm, max: max_mm });
    }

    /// The required keys and their values in TOML.
    pub fn list_required_keys(&self) -> Vec<(&'static str, String)> {
        let stalk = self.crop.stalk_mm.map(|StalkRange { min, max }| {
            ("crop.stalk_mm", format!("{{ min = {min}, max = {max} }}"))
        });
        let tool = [
            ("cup.length_mm", self.cup.length_mm),
            ("cup.depth_mm", self.cup.depth_mm),
            ("cup.inner_diameter_mm", self.cup.inner_diameter_mm),
            ("cup.outer_diameter_mm", self.cup.outer_diameter_mm),
            ("blade.thickness_mm", self.blade.thickness_mm),
        ];
        tool.into_iter().map(|(key, value)| (key, value.to_string())).chain(stalk).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOL: &str = "cup = { length_mm = 140, depth_mm = 135, inner_diameter_mm = 115, outer_diameter_mm = 127 }\n\
        blade.thickness_mm = 2\n";
    const STALKS: &str = "crop.stalk_mm = { min = 9, max = 14 }\n";

    fn describe_unstated_keys(text: &str) -> Option<String> {
        Settings::parse(text).unwrap().describe_unstated_keys()
    }

    #[test]
    fn each_unstated_key_is_named() {
        assert!(describe_unstated_keys(TOOL).unwrap().contains("state crop.stalk_mm;"));
        let partial = format!("{STALKS}cup.length_mm = 140\nblade.thickness_mm = 2");
        let message = describe_unstated_keys(&partial).unwrap();
        assert!(
            message.contains("state cup.depth_mm, cup.inner_diameter_mm, cup.outer_diameter_mm;"),
            "{message}"
        );
        assert_eq!(describe_unstated_keys(&format!("{TOOL}{STALKS}")), None);
    }

    #[test]
    fn unstated_keys_stay_unstated_after_serialization() {
        for text in [STALKS, TOOL] {
            let serialized = Settings::parse(text).unwrap().to_toml().unwrap();
            assert_eq!(describe_unstated_keys(&serialized), describe_unstated_keys(text));
        }
    }
}
