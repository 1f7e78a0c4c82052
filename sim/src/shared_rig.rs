//! Runs a [`Rig`] on tokio's clock, paused or real, and connects its ports to byte streams.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until};

use crate::reference::{FRAME_PERIOD, TIME_STEP};
use crate::render::SceneSnapshot;
use crate::rig::{Port, Rig};
use crate::scenario::FaultKind;

const READ_BUFFER_LEN: usize = 1024;

/// A handle to a [`Rig`] that the serial port, camera and operator tasks share.
#[derive(Clone)]
pub struct SharedRig {
    rig: Arc<Mutex<Rig>>,
    epoch: Instant,
}

impl SharedRig {
    /// Wraps `rig`. Simulation time and frame timestamps are measured from `epoch`.
    pub fn new(rig: Rig, epoch: Instant) -> Self {
        Self { rig: Arc::new(Mutex::new(rig)), epoch }
    }

    /// Locks the rig and advances it to the current time.
    pub fn lock(&self) -> MutexGuard<'_, Rig> {
        let mut rig = self.rig.lock().expect("the rig's mutex is not poisoned");
        rig.advance_to(self.epoch.elapsed());
        rig
    }

    /// Relays bytes between `stream` and the device of `port`, until `stream` fails or closes or
    /// the device is unplugged.
    pub async fn serve_port(
        self,
        port: Port,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut ticks = interval_at(self.epoch, TIME_STEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut buffer = [0; READ_BUFFER_LEN];
        loop {
            tokio::select! {
                biased;
                result = stream.read(&mut buffer) => match result? {
                    0 => return Ok(()),
                    byte_count => self.lock().write(port, &buffer[..byte_count]),
                },
                _ = ticks.tick() => {}
            }
            let Some(bytes) = self.read_if_connected(port) else { return Ok(()) };
            if !bytes.is_empty() {
                // A serial line has no flow control: bytes that `stream` cannot accept now are dropped.
                tokio::select! {
                    biased;
                    result = stream.write_all(&bytes) => result?,
                    () = std::future::ready(()) => {}
                }
            }
        }
    }

    fn read_if_connected(&self, port: Port) -> Option<Vec<u8>> {
        let mut rig = self.lock();
        rig.is_connected(port).then(|| rig.read(port))
    }

    /// Waits for the camera's next exposure and captures the scene. Returns `None` if the camera
    /// is unplugged, and never returns during a `camera-hang` fault.
    pub async fn wait_for_capture(&self) -> Option<SceneSnapshot> {
        let next_frame_index = self.epoch.elapsed().div_duration_f64(FRAME_PERIOD).floor() + 1.0;
        sleep_until(self.epoch + FRAME_PERIOD.mul_f64(next_frame_index)).await;
        if self.lock().has_fault(FaultKind::CameraHang) {
            std::future::pending::<()>().await;
        }
        let mut rig = self.lock();
        (!rig.has_fault(FaultKind::CameraUnplug)).then(|| rig.capture_scene())
    }

    /// Polls `predicate` once per time step until it returns true.
    pub async fn wait_until(&self, mut predicate: impl FnMut(&Rig) -> bool) {
        while !predicate(&self.lock()) {
            sleep(TIME_STEP).await;
        }
    }
}
