//! Creates the history's tables, and migrates those of format 1.
//!
//! Format 1 stored only the message of each failure. Format 2 adds the column `reason_code`.

use rusqlite::Connection;

use super::attempt_tracker::REQUEST_OR_CARRIER;
use super::database::DAEMON_EXITED;

/// The database's `user_version`. It is 0 in an empty file.
pub const FORMAT_VERSION: u32 = 2;

const PREPARE_FORMAT_1_SQL: &str = "
    DROP TRIGGER on_insert;
    DROP TRIGGER on_update;
    DROP TRIGGER on_delete;
    DROP VIEW changes;
    DROP TABLE totals;
    ALTER TABLE attempts ADD COLUMN reason_code TEXT NOT NULL DEFAULT ''";

/// The start of each message that format 1 could hold, with its reason code. The first match applies,
/// so each device's catch-all follows its specific faults. These strings are frozen.
const FORMAT_1_MESSAGE_PREFIXES: &[(&str, &str)] = &[
    ("not ripe", "not_ripe"),
    ("too little of it was seen", "insufficient_coverage"),
    ("it does not face the robot", "orientation_out_of_range"),
    ("not the size of a fruit", "size_out_of_range"),
    ("larger than the cup", "larger_than_cup"),
    ("the stalk is too short for the blade", "stalk_too_short"),
    ("it is no longer where it was detected", "disappeared"),
    ("its branch was not found", "no_branch"),
    ("the plants sway too much", "excessive_sway"),
    ("no room for the cup", "no_clearance"),
    ("out of the arm's reach", "out_of_reach"),
    ("the way to it was not seen", "path_unobserved"),
    ("the camera did not find it where the plan had it", "target_lost"),
    ("the cup met something before the branch", "early_contact"),
    ("the cup met no branch", "no_contact"),
    ("the box did not fire", "not_fired"),
    ("something came into the way", "dynamic_obstacle"),
    ("the stalk held", "stalk_held"),
    ("the grip was empty after the cut", "grip_empty"),
    ("it is no longer on its branch", "fruit_missing"),
    ("the camera did not see it during the approach", "fruit_unconfirmed"),
    ("pickd ended during it", DAEMON_EXITED.code),
    ("a request, or the carrier", REQUEST_OR_CARRIER.code),
    ("carrier: ", "carrier_moved"),
    ("stopped by the operator", "operator_stop"),
    ("control box: the emergency stop is pressed", "emergency_stop"),
    ("control box: the guard is open", "guard_open"),
    ("control box: it has restarted", "box_restarted"),
    ("control box: it answers too seldom", "motion_blocked_timeout"),
    ("control box: it refused or voided the permit", "permit_cancelled"),
    ("control box: the open grip still feels a fruit", "fruit_stuck"),
    ("control box: the blade did not finish moving", "blade_jammed"),
    ("control box: the blade or grip did not finish moving", "actuator_timeout"),
    ("control box: ", "box_connection_lost"),
    ("force sensor: silent or frozen", "force_sensor_failed"),
    ("force sensor: overloaded", "force_overload"),
    ("force sensor: it reads a load at rest", "preload_exceeded"),
    ("force sensor: the cup met something that holds it back", "tool_snagged"),
    ("force sensor: the cup met something", "unexpected_contact"),
    ("arm: it does not come to rest", "arm_settle_timeout"),
    ("arm: its position is", "geometry_mismatch"),
    ("arm: its way leads into the keep-out volume", "keep_out_violation"),
    ("arm: ", "arm_connection_lost"),
    ("camera: it does not see the cup where it should", "camera_mount_moved"),
    ("camera: something has come into the arm's way", "dynamic_obstacle"),
    ("camera: ", "camera_failed"),
    ("cutter: ", "repeated_cut_failure"),
    ("harvest: no attempt was completed", "no_progress"),
    ("planner: ", "planner_failed"),
    ("safety gate: ", "safety_violation"),
];

/// The messages of format 1 that start with joint numbers are identified by their ends.
const FORMAT_1_MESSAGE_SUFFIXES: &[(&str, &str)] = &[
    ("the other way than in the model", "joint_reversed"),
    ("is not where it was sent", "tracking_error"),
    ("does not follow its commands", "joint_stalled"),
];

/// Returns the reason code of a format 1 `message`, or an empty string if it is unknown.
pub fn classify_format_1_message(message: &str) -> &'static str {
    let mut suffixes = FORMAT_1_MESSAGE_SUFFIXES.iter();
    let mut prefixes = FORMAT_1_MESSAGE_PREFIXES.iter();
    suffixes
        .find(|(suffix, _)| message.ends_with(suffix))
        .or_else(|| prefixes.find(|(prefix, _)| message.starts_with(prefix)))
        .map_or("", |(_, code)| code)
}

/// Upgrades a database of `format` to [`FORMAT_VERSION`], in one transaction.
pub fn upgrade_schema(connection: &Connection, format: u32) -> rusqlite::Result<()> {
    if format == FORMAT_VERSION {
        return Ok(());
    }
    let transaction = connection.unchecked_transaction()?;
    if format == 0 {
        transaction.execute_batch(include_str!("attempts.sql"))?;
    } else {
        transaction.execute_batch(PREPARE_FORMAT_1_SQL)?;
        fill_reason_codes(&transaction)?;
    }
    transaction.execute_batch(include_str!("totals.sql"))?;
    transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
    transaction.commit()
}

fn fill_reason_codes(connection: &Connection) -> rusqlite::Result<()> {
    let messages: Vec<String> = connection
        .prepare("SELECT DISTINCT cause FROM attempts WHERE cause != ''")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for message in &messages {
        connection.execute(
            "UPDATE attempts SET reason_code = ?1 WHERE cause = ?2",
            [classify_format_1_message(message), message],
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use perception::SkipReason;
    use safety::fault::Fault;

    use super::*;

    #[test]
    fn format_1_messages_map_to_the_codes_that_the_controller_reports() {
        for (message, expected) in [
            ("the stalk held", SkipReason::StalkHeld.code()),
            ("the cup met no branch", SkipReason::NoContact.code()),
            ("stopped by the operator", Fault::OperatorStop.code()),
            ("control box: the guard is open", Fault::GuardOpen.code()),
            ("control box: it is silent", "box_connection_lost"),
            ("arm: J3 is not where it was sent", "tracking_error"),
            ("arm: it is silent", "arm_connection_lost"),
            ("a bird took it", ""),
            ("", ""),
        ] {
            assert_eq!(classify_format_1_message(message), expected, "{message}");
        }
    }
}
