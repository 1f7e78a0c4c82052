//! The planner actor: runs the task planner outside the control loop.

use std::sync::LazyLock;
use std::time::Duration;

use control::event::{Event, RequestId};
use planning::task_planner::PlanRequest;
use rayon::{ThreadPool, ThreadPoolBuilder};
use safety::robot_state::Device;
use tokio::time::timeout;

use super::BlockingExecutor;
use super::supervisor::{Actor, Mailbox};

/// The most cluttered scene takes a few seconds.
const PLANNING_TIMEOUT: Duration = Duration::from_secs(60);

/// Planning has its own thread pool, so that it cannot starve frame processing in rayon's global pool.
static PLANNING_POOL: LazyLock<ThreadPool> =
    LazyLock::new(|| ThreadPoolBuilder::new().build().expect("threads can be started"));

pub struct PlannerActor {
    pub executor: BlockingExecutor,
}

impl Actor for PlannerActor {
    type Command = (RequestId, Box<PlanRequest>);
    const DEVICE: Device = Device::Planner;

    async fn run(&mut self, mailbox: &mut Mailbox<Self::Command>) -> String {
        loop {
            // A newer request supersedes those that are queued before it.
            let mut latest_command = mailbox.recv().await;
            while let Some(command) = mailbox.try_recv() {
                latest_command = command;
            }
            let (request_id, request) = latest_command;
            let is_inline = self.executor.inline;
            let job = self.executor.run(move || {
                if is_inline {
                    request.plan_next_action()
                } else {
                    PLANNING_POOL.install(|| request.plan_next_action())
                }
            });
            let Ok(response) = timeout(PLANNING_TIMEOUT, job).await else {
                return format!("timed out after {} s", PLANNING_TIMEOUT.as_secs());
            };
            mailbox.send_event(Event::PlanReady(request_id, Box::new(response)));
        }
    }
}
