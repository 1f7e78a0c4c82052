//! `pickctl jog`: slow manual motion, by one given step or from the keyboard.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use control::request::{Axis, Jog, Request};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal;

use crate::output;
use crate::request::{Completion, send_request};

// A terminal reports key repeats but not releases, so each repeat is one small step.
const KEY_STEP_DEG: f64 = 0.5;
const KEY_STEP_MM: f64 = 2.0;
const KEYBOARD_HELP: &str = "Hold + or - to move. Select the axis with 1 to 6 (joints), x, y, z or \
    t (tool axis). Space stops; q quits.";
/// A carriage return, then the ANSI sequence that erases to the end of the line.
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(clap::Args)]
pub struct Args {
    /// j1 to j6, x, y, z or tool [default: jog from the keyboard]
    #[arg(requires = "distance", value_parser = parse_axis)]
    axis: Option<Axis>,
    /// The step: up to 30 degrees for a joint, and otherwise up to 100 mm
    #[arg(value_name = "BY", allow_negative_numbers = true)]
    distance: Option<f64>,
}

fn parse_axis(text: &str) -> Result<Axis, &'static str> {
    text.parse().map_err(|_| "expected j1 to j6, x, y, z or tool")
}

pub fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    if let Some(axis) = args.axis
        && let Some(distance) = args.distance
    {
        ensure!(distance.is_finite(), "the step is {distance}; it must be a finite number");
        return output::print_line(execute_jog(socket_path, Jog { axis, distance })?);
    }
    ensure!(
        io::stdin().is_terminal(),
        "jogging from the keyboard needs a terminal; or give one step, as in `pickctl jog z -10`"
    );
    // A zero step opens the arm's port now, so that its delay cannot follow a key press.
    let message = execute_jog(socket_path, Jog { axis: Axis::J1, distance: 0.0 })?;
    eprintln!("{message}\n{KEYBOARD_HELP}");
    terminal::enable_raw_mode()?;
    let result = run_keyboard_loop(socket_path);
    terminal::disable_raw_mode()?;
    eprintln!();
    result
}

/// Waits for the step to finish, and returns a description of the tool's position.
fn execute_jog(socket_path: &Path, jog: Jog) -> anyhow::Result<String> {
    let status = send_request(socket_path, Request::Jog(jog), Completion::OnFinished)?;
    let describe_position = |position_mm| format!("the tool is at {position_mm:?} mm");
    Ok(status.tool_position_mm.map(describe_position).unwrap_or_default())
}

fn run_keyboard_loop(socket_path: &Path) -> anyhow::Result<()> {
    let mut axis = Axis::J1;
    let mut message = String::new();
    // Move keys that were queued during a step are discarded: the key may have been released since.
    let mut is_draining_queue = false;
    loop {
        eprint!("{CLEAR_LINE}{axis}  {message}");
        is_draining_queue = is_draining_queue && event::poll(Duration::ZERO)?;
        let Event::Key(key) = event::read()? else { continue };
        let direction = match key.code {
            KeyCode::Esc | KeyCode::Char('q') => return Ok(()),
            KeyCode::Char('c' | 'd') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
            KeyCode::Char(' ') => {
                return send_request(socket_path, Request::Stop, Completion::OnAccepted).map(drop);
            }
            KeyCode::Char('+' | '=') | KeyCode::Up if !is_draining_queue => 1.0,
            KeyCode::Char('-') | KeyCode::Down if !is_draining_queue => -1.0,
            KeyCode::Char(character) => {
                axis = parse_axis_key(character).unwrap_or(axis);
                continue;
            }
            _ => continue,
        };
        let step_size = if axis.joint_index().is_some() { KEY_STEP_DEG } else { KEY_STEP_MM };
        message = execute_jog(socket_path, Jog { axis, distance: direction * step_size })
            .unwrap_or_else(|error| format!("{error:#}").replace('\n', ""));
        is_draining_queue = true;
    }
}

fn parse_axis_key(key: char) -> Option<Axis> {
    match key {
        '1'..='6' => format!("j{key}").parse().ok(),
        't' => Some(Axis::Tool),
        _ => key.to_string().parse().ok(),
    }
}
