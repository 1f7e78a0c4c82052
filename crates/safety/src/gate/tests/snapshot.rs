//! Tests of the gate's snapshot.

use super::*;

#[test]
fn restored_gate_continues_the_commanded_path() {
    let mut source = Fixture::new(Authorization::Pick);
    source.send_segment(source.offset_joint(5, 0.35)).unwrap();

    let mut restored = Fixture::new(Authorization::None);
    restored.gate.restore_snapshot(source.gate.take_snapshot());

    assert_eq!(restored.gate.authorization(), Authorization::Pick);
    assert_eq!(restored.gate.commanded_joints(), source.gate.commanded_joints());
    // From rest, this segment would exceed the velocity step limit.
    assert_eq!(restored.send_segment(restored.offset_joint(5, 1.05)), Ok(true));
}
