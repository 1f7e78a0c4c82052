//! Multiplexes the actors into one source of events and one sink for commands.

use std::sync::Arc;
use std::time::Duration;

use control::event::{ArmCommand, CameraCommand, Command, ControlBoxCommand, Event, RequestId};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use perception::FrameProcessor;
use planning::RetreatPath;
use planning::task_planner::PlanRequest;
use safety::robot_state::Device;
use settings::Settings;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::LoopObserver;
use crate::drivers::arm::ArmActor;
use crate::drivers::camera_actor::{CameraActor, PreviewHooks};
use crate::drivers::control_box::ControlBoxActor;
use crate::drivers::persistence_actor::PersistenceActor;
use crate::drivers::planner::PlannerActor;
use crate::drivers::state_store::StateStore;
use crate::drivers::supervisor::{Address, supervise};
use crate::drivers::{BlockingExecutor, Camera, FrameCallback, HasViewers, Port};

/// The period of [`Event::Tick`], and so the maximum time between two events.
const TICK_PERIOD: Duration = Duration::from_millis(5);

/// The devices and hooks that a controller runs with.
pub struct DeviceSet {
    /// The arm's serial port.
    pub arm: Port,
    /// The control box's serial port.
    pub control_box: Port,
    /// The RGB-D camera.
    pub camera: Box<dyn Camera>,
    /// Runs the detector and the frame processor.
    pub detection_executor: BlockingExecutor,
    /// Runs the task planner.
    pub planning_executor: BlockingExecutor,
    /// Stores the retreat path.
    pub state_store: Arc<dyn StateStore>,
    /// Receives each frame with its detections.
    pub frame_callback: Option<FrameCallback>,
    /// While this returns true, preview frames are captured for `frame_callback`.
    pub has_viewers: Option<HasViewers>,
    /// Are called in this order on each iteration of the control loop.
    pub observers: Vec<Box<dyn LoopObserver>>,
    /// The instant at which controller time is zero.
    pub epoch: Instant,
}

/// The event loop of the daemon and of the commissioning session.
///
/// The actors run only while [`Self::next_event`] is polled. If the owner hangs or is dropped, the
/// heartbeat therefore stops, and the control box enters its safe state.
pub(crate) struct EventLoop {
    supervisors: FuturesUnordered<BoxFuture<'static, ()>>,
    events: UnboundedReceiver<Event>,
    tick_interval: Interval,
    pub(super) epoch: Instant,
    /// The instant for which the last [`Event::Tick`] was scheduled.
    pub(super) last_tick_deadline: Instant,
    arm: Address<ArmCommand>,
    control_box: Address<ControlBoxCommand>,
    camera: Address<CameraCommand>,
    planner: Address<(RequestId, Box<PlanRequest>)>,
    persistence: Address<RetreatPath>,
}

impl EventLoop {
    pub fn new(settings: &Settings, frame_processor: FrameProcessor, devices: DeviceSet) -> Self {
        let arm_actor = ArmActor { port: devices.arm, config: settings.arm.clone() };
        let control_box_actor = ControlBoxActor::new(devices.control_box);
        let camera_actor = CameraActor::new(
            devices.camera,
            frame_processor,
            settings.calibration.clone(),
            devices.detection_executor,
            PreviewHooks {
                frame_callback: devices.frame_callback,
                has_viewers: devices.has_viewers,
            },
            devices.epoch,
        );
        let planner_actor = PlannerActor { executor: devices.planning_executor };
        let persistence_actor = PersistenceActor { state_store: devices.state_store };

        let (sender, events) = unbounded_channel();
        let (arm, arm_supervisor) = supervise(arm_actor, sender.clone());
        let (control_box, control_box_supervisor) = supervise(control_box_actor, sender.clone());
        let (camera, camera_supervisor) = supervise(camera_actor, sender.clone());
        let (planner, planner_supervisor) = supervise(planner_actor, sender.clone());
        let (persistence, persistence_supervisor) = supervise(persistence_actor, sender);
        // This is the initial polling order, which simulated runs depend on to be reproducible.
        let supervisors = FuturesUnordered::from_iter([
            arm_supervisor,
            control_box_supervisor,
            camera_supervisor,
            planner_supervisor,
            persistence_supervisor,
        ]);
        let mut tick_interval = interval(TICK_PERIOD);
        tick_interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            supervisors,
            events,
            tick_interval,
            epoch: devices.epoch,
            last_tick_deadline: devices.epoch,
            arm,
            control_box,
            camera,
            planner,
            persistence,
        }
    }

    /// The current controller time.
    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    /// Runs the actors until one sends an event or a tick is due. This is cancel-safe.
    pub async fn next_event(&mut self) -> Event {
        let event = tokio::select! {
            biased;
            Some(()) = self.supervisors.next() => unreachable!("a supervisor never returns"),
            Some(event) = self.events.recv() => event,
            deadline = self.tick_interval.tick() => {
                self.last_tick_deadline = deadline;
                Event::Tick
            }
        };
        if let Event::ActorFailed(device, _) = event {
            match device {
                Device::Arm => self.arm.advance_generation(),
                Device::ControlBox => self.control_box.advance_generation(),
                Device::Camera => self.camera.advance_generation(),
                Device::Planner => self.planner.advance_generation(),
                Device::Disk => self.persistence.advance_generation(),
            }
        }
        event
    }

    /// Queues `command` in the mailbox of its actor.
    pub fn send_command(&self, command: Command) {
        match command {
            Command::Arm(command) => self.arm.send(command),
            Command::ControlBox(command) => self.control_box.send(command),
            Command::Camera(command) => self.camera.send(command),
            Command::Plan(request_id, request) => self.planner.send((request_id, request)),
            Command::SaveRetreatPath(retreat_path) => self.persistence.send(retreat_path),
        }
    }

    /// Queues `commands` in order.
    pub fn send_commands(&self, commands: impl IntoIterator<Item = Command>) {
        for command in commands {
            self.send_command(command);
        }
    }
}
