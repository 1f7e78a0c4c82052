//! One iteration of the control loop: its input and its outputs.
//!
//! Postcard encodes these types by position, so never reorder, insert or remove a field or a variant.

use std::time::Duration;

use anyhow::Context;
use control::event::{Event, RequestId};
use control::request::Request;
use firmware_protocol::control_box::Status as BoxStatus;
use geometry::Joints;
use planning::{Axis, Jog};
use safety::robot_state::{Device, JointState};
use serde::{Deserialize, Serialize};

use super::observation_v1::{DepthFrameV1, ObservationV1};
use super::observation_v2::ObservationV2;

/// One iteration of the control loop.
#[derive(Serialize, Deserialize)]
pub struct LogEntry {
    /// The number of iterations since the controller started. A jump marks a gap in the recording.
    pub index: u64,
    /// The controller time of the iteration.
    pub timestamp: Duration,
    pub(crate) input: StoredInput,
    /// The planner's response if that was the input, then each command, in a frozen text encoding.
    pub outputs: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum StoredInput {
    Request(#[serde(with = "RequestV1")] Request),
    Tick,
    ArmFeedback(JointStateV1),
    BoxStatus {
        /// The status registers of `docs/control-box.md`.
        registers: [u16; 10],
        completed_command_count: usize,
    },
    CameraOpened,
    /// Is only read: format 2 writes `FrameProcessedV2`.
    FrameProcessedV1(Box<ObservationV1>),
    DepthFrame(DepthFrameV1),
    /// The response is not stored, because the planner is deterministic and a replay runs it again.
    PlanReady {
        request_id: u32,
    },
    RetreatPathSaved,
    ProtocolError(#[serde(with = "DeviceV1")] Device, String),
    ActorFailed(#[serde(with = "DeviceV1")] Device, String),
    FrameProcessedV2(Box<ObservationV2>),
}

/// A decoded [`StoredInput`].
pub(crate) enum ReplayInput {
    Request(Request),
    Event(Event),
    /// The planner has responded to this request. The caller must compute the response.
    PlanReady(RequestId),
}

impl StoredInput {
    pub fn from_event(event: &Event) -> Self {
        match event {
            // Only commissioning requests raw frames, and the controller treats one as a tick.
            Event::Tick | Event::RawFrame(_) => Self::Tick,
            Event::ArmFeedback(joint_state) => Self::ArmFeedback(joint_state.into()),
            Event::BoxStatus(status, count) => {
                Self::BoxStatus { registers: status.encode(), completed_command_count: *count }
            }
            Event::CameraOpened => Self::CameraOpened,
            Event::FrameProcessed(observation) => {
                Self::FrameProcessedV2(Box::new(observation.as_ref().into()))
            }
            Event::DepthFrame(depth_frame) => Self::DepthFrame(depth_frame.into()),
            Event::PlanReady(request_id, _) => Self::PlanReady { request_id: (*request_id).into() },
            Event::RetreatPathSaved => Self::RetreatPathSaved,
            Event::ProtocolError(device, message) => Self::ProtocolError(*device, message.clone()),
            Event::ActorFailed(device, message) => Self::ActorFailed(*device, message.clone()),
        }
    }

    pub fn decode(self) -> anyhow::Result<ReplayInput> {
        let event = match self {
            Self::Request(request) => return Ok(ReplayInput::Request(request)),
            Self::PlanReady { request_id } => return Ok(ReplayInput::PlanReady(request_id.into())),
            Self::Tick => Event::Tick,
            Self::ArmFeedback(joint_state) => Event::ArmFeedback(joint_state.into()),
            Self::BoxStatus { registers, completed_command_count } => {
                let status = BoxStatus::decode(registers)
                    .with_context(|| format!("invalid control box registers {registers:?}"))?;
                Event::BoxStatus(status, completed_command_count)
            }
            Self::CameraOpened => Event::CameraOpened,
            Self::FrameProcessedV1(stored) => Event::FrameProcessed(Box::new((*stored).into())),
            Self::FrameProcessedV2(stored) => Event::FrameProcessed(Box::new((*stored).into())),
            Self::DepthFrame(depth_frame) => Event::DepthFrame(depth_frame.into()),
            Self::RetreatPathSaved => Event::RetreatPathSaved,
            Self::ProtocolError(device, message) => Event::ProtocolError(device, message),
            Self::ActorFailed(device, message) => Event::ActorFailed(device, message),
        };
        Ok(ReplayInput::Event(event))
    }

    /// Whether the input holds a depth image, which makes it hundreds of kilobytes large.
    pub fn contains_image(&self) -> bool {
        matches!(self, Self::FrameProcessedV1(_) | Self::FrameProcessedV2(_) | Self::DepthFrame(_))
    }
}

/// The arm's driver decodes `f32` values, so narrowing them is lossless.
#[derive(Serialize, Deserialize)]
pub(crate) struct JointStateV1 {
    flange_position_mm: [f32; 3],
    joints_deg: [f32; 6],
    wrist_angles_deg: [f32; 2],
    origin_mm: [f32; 3],
    is_cycle_complete: bool,
    updated_joints: [bool; 6],
}

impl From<&JointState> for JointStateV1 {
    fn from(state: &JointState) -> Self {
        let to_f32 = |value: f64| value as f32;
        Self {
            flange_position_mm: state.flange_position.map(to_f32).into(),
            joints_deg: state.joints.0.map(to_f32),
            wrist_angles_deg: state.wrist_angles_deg.map(to_f32),
            origin_mm: state.origin_mm.map(to_f32).into(),
            is_cycle_complete: state.is_cycle_complete,
            updated_joints: state.updated_joints,
        }
    }
}

impl From<JointStateV1> for JointState {
    fn from(stored: JointStateV1) -> Self {
        Self {
            joints: Joints(stored.joints_deg.map(f64::from)),
            updated_joints: stored.updated_joints,
            flange_position: stored.flange_position_mm.map(f64::from).into(),
            origin_mm: stored.origin_mm.map(f64::from).into(),
            wrist_angles_deg: stored.wrist_angles_deg.map(f64::from),
            is_cycle_complete: stored.is_cycle_complete,
        }
    }
}

// These remote definitions fix the stored order, whatever the order of the controller's own types.

#[derive(Serialize, Deserialize)]
#[serde(remote = "Request")]
enum RequestV1 {
    Start,
    Pause,
    Home,
    Stop,
    Reset,
    Jog(#[serde(with = "JogV1")] Jog),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Jog")]
struct JogV1 {
    #[serde(with = "AxisV1")]
    axis: Axis,
    distance: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Axis")]
enum AxisV1 {
    J1,
    J2,
    J3,
    J4,
    J5,
    J6,
    X,
    Y,
    Z,
    Tool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Device")]
enum DeviceV1 {
    Arm,
    ControlBox,
    Camera,
    Planner,
    Disk,
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::record::flight::read_entries;

    fn encode(input: &StoredInput) -> Vec<u8> {
        postcard::to_stdvec(input).unwrap()
    }

    #[test]
    fn inputs_without_a_fixture_keep_their_bytes() {
        let jog = Request::Jog(Jog { axis: Axis::Tool, distance: -2.0 });
        assert_eq!(encode(&StoredInput::Request(jog)), [0, 5, 9, 0, 0, 0, 0, 0, 0, 0, 0xC0]);
        assert_eq!(encode(&StoredInput::Request(Request::Stop)), [0, 3]);
        assert_eq!(encode(&StoredInput::PlanReady { request_id: 300 }), [7, 0xAC, 2]);
        assert_eq!(encode(&StoredInput::RetreatPathSaved), [8]);
        assert_eq!(encode(&StoredInput::ProtocolError(Device::Disk, "x".into())), [9, 4, 1, b'x']);
        assert_eq!(encode(&StoredInput::ActorFailed(Device::Camera, "x".into())), [10, 2, 1, b'x']);
    }

    #[test]
    fn events_of_format_2_convert_to_the_controller_types_and_back_without_loss() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recording-format-2.mcap");
        let mut detection_count = 0;
        for entry in read_entries(Path::new(path)).unwrap() {
            let input = entry.unwrap().input;
            let expected = encode(&input);
            let ReplayInput::Event(event) = input.decode().unwrap() else { continue };
            if let Event::FrameProcessed(observation) = &event {
                detection_count += observation.detections.len();
            }
            assert!(encode(&StoredInput::from_event(&event)) == expected);
        }
        assert!(detection_count > 0);
    }
}
