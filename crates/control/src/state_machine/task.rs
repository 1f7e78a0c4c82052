//! The operator's current task, and the notice that the status shows for it.

use planning::Jog;

use crate::notice::Notice;
use crate::snapshot_v1::{CycleSnapshot, TaskSnapshot};

/// What the robot does once it has reached the survey pose, or has come to rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Task {
    Harvest,
    /// The harvest has found no more pickable fruit at this station.
    Finish,
    Home,
    #[default]
    Pause,
    Jog(Jog),
}

impl Task {
    /// Whether the task is autonomous, so that the arm may move only while frames arrive.
    pub fn needs_camera(self) -> bool {
        matches!(self, Self::Harvest | Self::Finish)
    }
}

#[derive(Default)]
pub struct TaskState {
    current: Task,
    /// The station is finished, and no request or fault has followed.
    is_station_finished: bool,
    notice: Option<Notice>,
}

impl TaskState {
    pub fn new(task: Task) -> Self {
        Self { current: task, ..Self::default() }
    }

    pub fn from_snapshot(snapshot: &CycleSnapshot) -> Self {
        let current = match snapshot.task {
            TaskSnapshot::Harvest => Task::Harvest,
            TaskSnapshot::Finish => Task::Finish,
            TaskSnapshot::Home => Task::Home,
            TaskSnapshot::Pause => Task::Pause,
            TaskSnapshot::Jog(jog) => Task::Jog(jog),
        };
        Self { current, is_station_finished: snapshot.is_station_finished, notice: None }
    }

    pub fn take_snapshot(&self) -> TaskSnapshot {
        match self.current {
            Task::Harvest => TaskSnapshot::Harvest,
            Task::Finish => TaskSnapshot::Finish,
            Task::Home => TaskSnapshot::Home,
            Task::Pause => TaskSnapshot::Pause,
            Task::Jog(jog) => TaskSnapshot::Jog(jog),
        }
    }

    pub fn current(&self) -> Task {
        self.current
    }

    pub fn needs_camera(&self) -> bool {
        self.current.needs_camera()
    }

    pub fn is_station_finished(&self) -> bool {
        self.is_station_finished
    }

    pub fn notice(&self) -> Option<&Notice> {
        self.notice.as_ref()
    }

    pub fn set_notice(&mut self, notice: Notice) {
        self.notice = Some(notice);
    }

    pub fn clear_notice(&mut self) {
        self.notice = None;
    }

    /// Call when the planner has found no more pickable fruit.
    pub fn begin_finishing(&mut self) {
        self.current = Task::Finish;
    }

    /// Call when the arm has then reached the survey pose.
    pub fn mark_station_finished(&mut self) {
        self.is_station_finished = true;
    }

    /// Call when a fault or a stop ends the task.
    pub fn abort(&mut self) {
        *self = Self::new(self.current);
    }
}
