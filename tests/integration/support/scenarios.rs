//! Scenario and settings fragments, in TOML.

/// A scenario with one ripe fruit that faces the robot. Appended keys belong to that fruit.
pub const ONE_FRUIT: &str = "[orchard]\nfront = 0\nside = 0\nunripe = 0\n[[fruit]]\n";

/// A scenario with two ripe fruit that face the robot, and an unripe one.
pub const TWO_FRUIT: &str = "
[orchard]
front = 0
side = 0
unripe = 0
[[fruit]]
stalk_mm = [620, 110, 450]
[[fruit]]
stalk_mm = [620, -30, 470]
[[fruit]]
stalk_mm = [620, -170, 450]
ripe = false
";

/// The standard scenario of `docs/results.md`.
pub const STANDARD_ORCHARD: &str = "light = 'any'\nwind_mm = 3\norchard.skin = 'any'\n";

/// Settings with only two scan poses, which suffice for fruit near the centre of the workspace.
pub const SHORT_SCAN: &str = "poses.scan = [[4, -64, 50, 8, 100, 17], [4, -64, 70, 8, 50, 17]]\n";
