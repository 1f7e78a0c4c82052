//! `pickctl start`, `pause`, `home`, `stop` and `reset`: requests to the controller.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::ensure;
use control::request::Request;
use control::status::{State, Status};
use pickd::service::RpcRequest;
use pickd::service::client::RpcClient;

use crate::output;
use crate::status::format_summary;

/// When the daemon responds to a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    /// As soon as the controller has accepted the request.
    OnAccepted,
    /// Once the task has ended. The daemon pauses a motion if this process exits first.
    OnFinished,
}

pub fn run_subcommand(
    socket_path: &Path,
    request: Request,
    completion: Completion,
) -> anyhow::Result<()> {
    if request == Request::Start
        && completion == Completion::OnFinished
        && io::stderr().is_terminal()
    {
        let socket_path = socket_path.to_owned();
        std::thread::spawn(move || print_attempt_updates(&socket_path));
    }
    let status = send_request(socket_path, request, completion)?;
    output::print_line(format_summary(&status))
}

/// Prints the start and the outcome of each attempt, until the connection or the process ends.
fn print_attempt_updates(socket_path: &Path) -> anyhow::Result<()> {
    let watch_request = RpcRequest { watch: true, ..RpcRequest::default() };
    let mut client = RpcClient::connect(socket_path, watch_request)?;
    let mut last_attempt = client.receive_status()?.attempt;
    loop {
        if let Some(attempt) = client.receive_status()?.attempt
            && last_attempt.as_ref() != Some(&attempt)
        {
            eprintln!("{attempt}");
            last_attempt = Some(attempt);
        }
    }
}

/// Sends `request`, and fails unless the resulting status shows that it has succeeded.
pub fn send_request(
    socket_path: &Path,
    request: Request,
    completion: Completion,
) -> anyhow::Result<Status> {
    let wait = completion == Completion::OnFinished;
    let rpc = RpcRequest { request: Some(request), wait, watch: false };
    let status = RpcClient::connect(socket_path, rpc)?.receive_status()?;
    let has_succeeded = match request {
        Request::Start => status.finished || status.state == State::Running,
        Request::Home => status.state == State::Idle,
        Request::Jog(_) => status.state == State::Idle && status.notice.is_none(),
        Request::Pause | Request::Stop | Request::Reset => true,
    };
    ensure!(has_succeeded, "{request} did not finish: {}", format_summary(&status));
    Ok(status)
}
