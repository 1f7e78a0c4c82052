//! Describes a replay for the user: each request, attempt and fault, with its time.

use std::fmt::Display;
use std::time::Duration;

use control::controller::Controller;
use control::request::Request;
use control::status::{Attempt, Outcome, Status};
use geometry::{Point, Robot};

pub struct Timeline {
    robot: Robot,
    /// The status after the last iteration that matched the recording.
    status: Status,
    /// The extremes of the axial force since the last attempt event.
    min_force_n: f64,
    max_force_n: f64,
    /// The controller time in seconds, and the description.
    events: Vec<(f64, String)>,
}

impl Timeline {
    pub fn new(status: Status, robot: Robot) -> Self {
        Self { robot, status, min_force_n: 0.0, max_force_n: 0.0, events: Vec::new() }
    }

    pub fn into_events(self) -> Vec<(f64, String)> {
        self.events
    }

    /// Returns the controller's state and step, such as "running, transit".
    pub fn describe_state(&self) -> String {
        match self.status.step {
            Some(step) => format!("{}, {step}", self.status.state),
            None => self.status.state.to_string(),
        }
    }

    pub fn add_request(
        &mut self,
        timestamp: Duration,
        request: Request,
        result: Result<(), impl Display>,
    ) {
        let description = match result {
            Ok(()) => format!("asked to {request}"),
            Err(error) => format!("asked to {request}, refused: {error}"),
        };
        self.add_event(timestamp, description);
    }

    /// Adds an event for a changed attempt, a new fault, and the end of the harvest at a station.
    pub fn add_status_changes(&mut self, timestamp: Duration, controller: &Controller) {
        let status = controller.get_status();
        let force_n = controller.robot_state().force_n();
        self.min_force_n = self.min_force_n.min(force_n);
        self.max_force_n = self.max_force_n.max(force_n);
        if let Some(attempt) = &status.attempt
            && status.attempt != self.status.attempt
        {
            let description = match attempt.outcome {
                Some(Outcome::Failed(_) | Outcome::Interrupted) => {
                    format!("{attempt} ({})", self.describe_failure(attempt, controller))
                }
                _ => attempt.to_string(),
            };
            self.add_event(timestamp, description);
            self.min_force_n = force_n;
            self.max_force_n = force_n;
        }
        if let Some(fault) = &status.fault
            && status.fault != self.status.fault
        {
            self.add_event(timestamp, fault.clone());
        }
        if status.finished && !self.status.finished {
            for fruit in &status.skipped {
                self.add_event(timestamp, fruit.to_string());
            }
            self.add_event(timestamp, "the stop is finished".into());
        }
        self.status = status;
    }

    /// Gives the step, the insertion depth and the force range at the end of `attempt`.
    fn describe_failure(&self, attempt: &Attempt, controller: &Controller) -> String {
        let mut parts = Vec::from_iter(self.status.step.map(|step| format!("in {step}")));
        if let Some(arm) = controller.robot_state().arm.latest() {
            let to_point = |position_mm: [i32; 3]| Point::from(position_mm.map(f64::from));
            let [start, end] = attempt.insertion_line_mm.map(to_point);
            let offset = self.robot.tcp_position(&arm.joints) - to_point(attempt.position_mm);
            let insertion_depth_mm = offset.dot(&(end - start).normalize());
            parts.push(format!("rim {insertion_depth_mm:+.0} mm past the fruit's centre"));
        }
        parts.push(format!("force from {:.1} to {:.1} N", self.min_force_n, self.max_force_n));
        parts.join("; ")
    }

    fn add_event(&mut self, timestamp: Duration, description: String) {
        self.events.push((timestamp.as_millis() as f64 / 1e3, description));
    }
}
