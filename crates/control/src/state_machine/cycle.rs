//! The running state machine, and the status that is derived from it.

use perception::round_position;
use planning::RetreatPath;
use settings::Settings;
use statig::blocking::{InitializedStateMachine, IntoStateMachineExt};

use super::states::CycleState;
use super::task::Task;
use super::{Context, Input, PickStateMachine};
use crate::harvest::StepTimer;
use crate::request::{Request, RequestError};
use crate::snapshot_v1::{CycleSnapshot, StateSnapshot};
use crate::status::{State, Status, Step};

pub struct PickCycle {
    machine: InitializedStateMachine<PickStateMachine>,
    step_timer: StepTimer,
}

impl PickCycle {
    pub fn new(settings: &Settings, retreat_path: RetreatPath) -> Self {
        Self::from_state(PickStateMachine::new(settings, retreat_path), CycleState::Starting {})
    }

    fn from_state(storage: PickStateMachine, state: CycleState) -> Self {
        let mut machine = storage.uninitialized_state_machine();
        *machine.state_mut() = state;
        Self {
            machine: machine.init_with_context(&mut Context::default()),
            step_timer: StepTimer::default(),
        }
    }

    pub fn from_snapshot(settings: &Settings, snapshot: CycleSnapshot) -> Self {
        let state = match snapshot.state {
            StateSnapshot::Starting => CycleState::Starting {},
            StateSnapshot::Idle => CycleState::Idle {},
            StateSnapshot::Waiting { unparked_at } => CycleState::WaitingForCarrier { unparked_at },
        };
        Self::from_state(PickStateMachine::from_snapshot(settings, snapshot), state)
    }

    /// `None` unless the cycle is between stations.
    pub fn take_snapshot(&self) -> Option<CycleSnapshot> {
        let state = match *self.machine.state() {
            CycleState::Starting {} => StateSnapshot::Starting,
            CycleState::Idle {} => StateSnapshot::Idle,
            CycleState::WaitingForCarrier { unparked_at } => StateSnapshot::Waiting { unparked_at },
            _ => return None,
        };
        self.machine.take_snapshot(state)
    }

    pub fn handle_input(&mut self, input: &Input, context: &mut Context) {
        if let Input::Request(Request::Start) = input
            && let Some(blockers) = &self.machine.config.picking_blockers
        {
            context.request_error = Some(RequestError::PickingBlocked(blockers.clone()));
            return;
        }
        self.machine.handle_with_context(input, context);
        let picked_count = self.machine.harvest.picked_count();
        self.step_timer.record_step(context.now, self.get_step(), picked_count);
    }

    pub fn get_state(&self) -> State {
        match (self.machine.state(), self.machine.task.current()) {
            (CycleState::Starting {}, _) => State::Starting,
            (CycleState::Idle {}, _) => State::Idle,
            (CycleState::Paused {}, _) => State::Paused,
            (CycleState::Faulted { .. }, _) => State::Faulted,
            (CycleState::Stopped { .. }, _) => State::Stopped,
            (_, Task::Home) => State::Homing,
            (_, Task::Jog(_)) => State::Jogging,
            (_, Task::Harvest | Task::Finish | Task::Pause) => State::Running,
        }
    }

    fn get_step(&self) -> Option<Step> {
        let step = match self.machine.state() {
            CycleState::Connecting { .. } => Step::Connect,
            CycleState::Scanning { .. } => Step::Detect,
            CycleState::Localizing { .. } | CycleState::WaitingForEntry { .. } => Step::Localize,
            CycleState::Transiting { .. } => Step::Transit,
            CycleState::Inserting { .. } | CycleState::WaitingForFinalApproach { .. } => {
                Step::Insert
            }
            CycleState::Creeping { .. } => Step::Creep,
            CycleState::Cutting {} => Step::Cut,
            CycleState::Withdrawing { .. }
            | CycleState::Unloading { .. }
            | CycleState::ReleasingUncut { .. } => Step::Withdraw,
            CycleState::Carrying {} => Step::Carry,
            CycleState::Releasing {} => Step::Release,
            CycleState::Halting {} => Step::Halt,
            CycleState::WaitingForCarrier { .. } => Step::Wait,
            CycleState::Starting {}
            | CycleState::Idle {}
            | CycleState::Paused {}
            | CycleState::Jogging { .. }
            | CycleState::Faulted { .. }
            | CycleState::Stopped { .. } => return None,
        };
        Some(step)
    }

    /// Whether no motion is planned until a request arrives or the carrier parks.
    pub fn is_resting(&self) -> bool {
        matches!(self.get_step(), None | Some(Step::Wait)) && self.get_state() != State::Jogging
    }

    pub fn get_status(&self, context: &Context) -> Status {
        let fault = match self.machine.state() {
            CycleState::Faulted { fault } | CycleState::Stopped { fault } => Some(fault),
            _ => None,
        };
        let box_status = context.robot_state.control_box.latest().copied().unwrap_or_default();
        Status {
            state: self.get_state(),
            step: self.get_step(),
            fault: fault.map(ToString::to_string),
            fault_code: fault.map(|fault| fault.code().into()),
            notice: self.machine.task.notice().map(ToString::to_string),
            finished: self.machine.task.is_station_finished(),
            holding: box_status.holding,
            clear_to_move: box_status.clear_to_move,
            tool_position_mm: self.get_resting_tool_position(context),
            devices: context.robot_state.get_device_health(context.now),
            step_durations_s: self.step_timer.get_durations_s(),
            ..self.machine.harvest.get_partial_status(context.now)
        }
    }

    fn get_resting_tool_position(&self, context: &Context) -> Option<[i32; 3]> {
        let arm = context.robot_state.get_fresh_arm_state(context.now)?;
        (arm.is_stationary && self.is_resting())
            .then(|| round_position(self.machine.planner.robot.tcp_position(&arm.joints)))
    }
}
