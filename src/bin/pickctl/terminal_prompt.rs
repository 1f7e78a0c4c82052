//! Asks the operator of `hil` and `calibrate` for confirmations on the terminal.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use pickd::commissioning::{CheckRecord, ConfirmationKind, Device, OperatorAction, OperatorPrompt};
use pickd::sim_harness::operator_action_socket::send_operator_action;
use pickd::sim_harness::simulation::Simulation;
use rustix::termios::{QueueSelector, tcflush};
use settings::Settings;

use crate::output;

pub struct TerminalPrompt {
    /// The devices that are not simulated in this process.
    external_devices: Vec<Device>,
    /// The external devices that `pickctl emulate` serves, each with the emulator's directory.
    emulated_devices: Vec<(Device, PathBuf)>,
    /// Implements the devices that are not external.
    simulation: Option<Simulation>,
    /// Confirms every question about a simulated device without prompting.
    auto_confirm_simulated: bool,
}

impl TerminalPrompt {
    pub fn new(
        settings: &Settings,
        external_devices: Vec<Device>,
        simulation: Option<Simulation>,
        auto_confirm_simulated: bool,
    ) -> Self {
        let emulated_devices = Device::ALL
            .into_iter()
            .zip(settings.find_emulator_directories())
            .filter(|(device, _)| external_devices.contains(device))
            .filter_map(|(device, directory)| Some((device, directory?)))
            .collect();
        Self { external_devices, emulated_devices, simulation, auto_confirm_simulated }
    }

    fn is_emulated(&self, device: Device) -> bool {
        self.emulated_devices.iter().any(|(emulated, _)| *emulated == device)
    }
}

impl OperatorPrompt for TerminalPrompt {
    fn is_simulated(&self, device: Device) -> bool {
        !self.external_devices.contains(&device)
    }

    fn confirm(
        &self,
        device: Device,
        kind: ConfirmationKind,
        question: String,
    ) -> LocalBoxFuture<'_, bool> {
        let is_simulated = self.is_simulated(device);
        if is_simulated && self.auto_confirm_simulated {
            return std::future::ready(true).boxed_local();
        }
        let prefix = if is_simulated {
            "(Simulated: the action is automatic.) "
        } else if self.is_emulated(device) {
            "(Emulated: the action is automatic.) "
        } else if io::stdin().is_terminal() {
            ""
        } else {
            // Piped input must not confirm anything about real hardware.
            eprintln!("\n{question} Only an operator at a terminal can confirm that.");
            return std::future::ready(false).boxed_local();
        };
        let accepted_answers: &[&str] = match kind {
            _ if is_simulated => &["y", "yes"],
            ConfirmationKind::Standard => &["yes"],
            ConfirmationKind::BladeFiring => &["fire"],
        };
        // Input that was typed before the question must not confirm it.
        _ = tcflush(io::stdin(), QueueSelector::IFlush);
        eprint!("\n{prefix}{question} Type `{}` if so: ", accepted_answers[0]);
        tokio::task::spawn_blocking(|| accepted_answers.contains(&read_answer().as_str()))
            .map(|is_confirmed| is_confirmed.unwrap_or(false))
            .boxed_local()
    }

    fn perform_action(&self, action: OperatorAction) {
        if let Some(simulation) = &self.simulation {
            simulation.perform_action(action);
        }
        if let Some((_, directory)) = self.emulated_devices.first()
            && let Err(error) = send_operator_action(directory, action)
        {
            eprintln!("cannot send the action to the emulators: {error:#}");
        }
    }

    fn report_progress(&self, message: &str) {
        if !self.external_devices.is_empty() {
            eprintln!("{message}");
        }
    }

    fn report_check(&self, check: &CheckRecord) {
        _ = output::print_line(check);
    }
}

/// Reads one line, trimmed and in lower case. Piped input is echoed, as a terminal would echo it.
fn read_answer() -> String {
    let line = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    if !io::stdin().is_terminal() {
        eprintln!("{line}");
    }
    line.trim().to_lowercase()
}
