//! The control box's main loop, for a board's own start-up code to link and call.
//!
//! Building it proves that the protocol crate needs neither `std`, whose panic handler would clash
//! with this one, nor `alloc`, for which there is no allocator.
#![no_std]

use firmware_protocol::control_box::modbus::Server;
use firmware_protocol::control_box::{Inputs, Interlock};

/// The maximum number of bytes per loop iteration, so that continuous traffic cannot delay a step.
const MAX_BYTES_PER_ITERATION: usize = 32;

/// The switches of `docs/control-box.md`. Each reads `true` while its contact is closed.
#[repr(C)]
pub struct Contacts {
    stop_released: bool,
    guard_closed: bool,
    blade_open: bool,
    blade_closed: bool,
    holding: bool,
    parked: bool,
    basket_has_room: bool,
}

// The board support functions. None may block.
unsafe extern "C" {
    safe fn board_now_ms() -> u32;
    safe fn board_contacts() -> Contacts;
    /// Writes the next unread force sample to `force_cn`. Returns false if there is none.
    safe fn board_take_force(force_cn: &mut i16) -> bool;
    safe fn board_drive(blade: bool, grip: bool, clear_to_move: bool);
    safe fn board_receive(byte: &mut u8) -> bool;
    safe fn board_send(byte: u8);
    safe fn board_feed_watchdog();
    /// Turns off the blade and the carrier's signal, and leaves the grip unchanged.
    safe fn board_make_safe();
}

/// Runs the main loop. Each iteration must take less than 2 ms.
#[unsafe(no_mangle)]
pub extern "C" fn control_box_main() -> ! {
    let mut interlock = Interlock::default();
    let mut server = Server::default();
    loop {
        let contacts = board_contacts();
        let mut force_cn = 0;
        let inputs = Inputs {
            force_cn: board_take_force(&mut force_cn).then_some(force_cn),
            emergency_stop: !contacts.stop_released,
            guard_open: !contacts.guard_closed,
            blade_open: contacts.blade_open,
            blade_closed: contacts.blade_closed,
            holding: contacts.holding,
            parked: contacts.parked,
            basket_full: !contacts.basket_has_room,
        };
        let outputs = interlock.step(board_now_ms(), inputs);
        board_drive(outputs.blade, outputs.grip, outputs.clear_to_move);
        // The watchdog is fed only here, so it resets the outputs if the interlock stops running.
        board_feed_watchdog();

        let mut byte = 0;
        for _ in 0..MAX_BYTES_PER_ITERATION {
            if board_receive(&mut byte)
                && let Some(reply) = server.push(byte, &mut interlock)
            {
                reply.as_ref().iter().for_each(|byte| board_send(*byte));
            }
        }
    }
}

// Clippy's `--all-targets` builds a test harness, which links `std`.
#[cfg_attr(not(test), panic_handler)]
#[cfg_attr(test, expect(dead_code))]
fn panic(_: &core::panic::PanicInfo) -> ! {
    board_make_safe();
    // The watchdog restarts the box.
    loop {
        core::hint::spin_loop();
    }
}
