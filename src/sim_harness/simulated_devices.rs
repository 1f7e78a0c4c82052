//! Adapts a simulated rig to the drivers' interfaces, with its latencies and injected faults.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use geometry::{DepthFrame, Frame};
use sim::reference::{FRAME_LATENCY, PERCEPTION_TIME};
use sim::{FaultKind, SharedRig};
use tokio::time::{Instant, sleep, sleep_until};

use super::pty::get_link_path;
use super::render_cache::{ImageCache, RenderCache};
use super::simulation::Simulation;
use crate::drivers::state_store::StateStore;
use crate::drivers::{BlockingExecutor, Camera, CameraError, Port};
use crate::runtime::DeviceSet;

/// The simulated duration of a plan under the paused clock, which does not advance during computation.
const PLANNING_TIME: Duration = Duration::from_millis(150);
/// In real time, planning is delayed by this much so that other tasks can observe its step.
const REAL_TIME_PLANNING_DELAY: Duration = Duration::from_millis(2);
const IN_MEMORY_PORT_BUFFER_BYTES: usize = 4096;

impl Simulation {
    /// Creates the devices for one controller instance.
    pub fn build_devices(&self, state_store: Arc<dyn StateStore>) -> DeviceSet {
        DeviceSet {
            arm: self.create_port(sim::Port::Arm),
            control_box: self.create_port(sim::Port::ControlBox),
            camera: Box::new(self.create_camera()),
            detection_executor: self.create_detection_executor(),
            planning_executor: self.create_planning_executor(),
            state_store: Arc::new(FaultInjectingStore { state_store, rig: self.rig().clone() }),
            frame_callback: None,
            has_viewers: None,
            observers: Vec::new(),
            epoch: self.epoch,
        }
    }

    fn has_paused_clock(&self) -> bool {
        self.pty_server.is_none()
    }

    /// In real time the processing of a frame has its own duration, so none is added.
    fn get_perception_delay(&self) -> Duration {
        if self.has_paused_clock() { PERCEPTION_TIME } else { Duration::ZERO }
    }

    fn create_detection_executor(&self) -> BlockingExecutor {
        let rig = self.rig().clone();
        let perception_delay = self.get_perception_delay();
        let delay = move || {
            if rig.lock().has_fault(FaultKind::DetectorHang) {
                std::future::pending().boxed()
            } else {
                sleep(perception_delay).boxed()
            }
        };
        BlockingExecutor { inline: self.has_paused_clock(), delay: Some(Arc::new(delay)) }
    }

    fn create_planning_executor(&self) -> BlockingExecutor {
        let inline = self.has_paused_clock();
        let duration = if inline { PLANNING_TIME } else { REAL_TIME_PLANNING_DELAY };
        BlockingExecutor { inline, delay: Some(Arc::new(move || sleep(duration).boxed())) }
    }

    pub(super) fn create_camera(&self) -> SimulatedCamera {
        SimulatedCamera {
            rig: self.rig().clone(),
            executor: BlockingExecutor { inline: self.has_paused_clock(), delay: None },
            render_cache: self.render_cache.clone(),
            depth_processing_delay: self.get_perception_delay(),
        }
    }

    fn create_port(&self, port: sim::Port) -> Port {
        let rig = self.rig().clone();
        let pty_server = self.pty_server.as_ref();
        let pty_port =
            pty_server.map(|server| Port::serial(get_link_path(server.directory(), port)));
        Port::new(move |baud, stop_bits| {
            if !rig.lock().is_connected(port) {
                return Err(io::Error::other("the serial port does not exist"));
            }
            rig.lock().open_port(port, baud);
            if let Some(pty_port) = &pty_port {
                return pty_port.open_blocking(baud, stop_bits);
            }
            let (host_end, device_end) = tokio::io::duplex(IN_MEMORY_PORT_BUFFER_BYTES);
            tokio::spawn(rig.clone().serve_port(port, device_end));
            Ok(Box::new(host_end))
        })
    }
}

/// Renders a frame only when it is requested.
pub(super) struct SimulatedCamera {
    rig: SharedRig,
    executor: BlockingExecutor,
    render_cache: Arc<RenderCache>,
    /// Depth frames bypass the detection executor, so their processing time is added here.
    depth_processing_delay: Duration,
}

impl SimulatedCamera {
    /// Renders the next exposure through the cache that `select_cache` returns, and delivers the image
    /// [`FRAME_LATENCY`] after the exposure.
    async fn render_next_image<T: Clone + Send + 'static>(
        &self,
        select_cache: fn(&RenderCache) -> &ImageCache<T>,
    ) -> Result<T, CameraError> {
        let snapshot = self.rig.wait_for_capture().await.ok_or_else(create_unplugged_error)?;
        let delivered_at = Instant::now() + FRAME_LATENCY;
        let render_cache = self.render_cache.clone();
        let is_reusable = self.rig.lock().count_injected_faults() == 0;
        let render = move || select_cache(&render_cache).get_or_render(&snapshot, is_reusable);
        let image = self.executor.run(render).await;
        sleep_until(delivered_at).await;
        Ok(image)
    }
}

fn create_unplugged_error() -> CameraError {
    CameraError::Failed("the device is not connected; check its cable".into())
}

impl Camera for SimulatedCamera {
    fn open(&mut self) -> BoxFuture<'_, Result<(), CameraError>> {
        let is_unplugged = self.rig.lock().has_fault(FaultKind::CameraUnplug);
        let result = if is_unplugged { Err(create_unplugged_error()) } else { Ok(()) };
        std::future::ready(result).boxed()
    }

    fn capture_frame(&mut self) -> BoxFuture<'_, Result<Frame, CameraError>> {
        self.render_next_image(|cache| &cache.frames).boxed()
    }

    fn capture_depth_frame(&mut self) -> BoxFuture<'_, Result<DepthFrame, CameraError>> {
        async {
            let depth_frame = self.render_next_image(|cache| &cache.depth_frames).await?;
            sleep(self.depth_processing_delay).await;
            Ok(depth_frame)
        }
        .boxed()
    }
}

/// A state store whose writes block or fail while the scenario injects a disk fault.
struct FaultInjectingStore {
    state_store: Arc<dyn StateStore>,
    rig: SharedRig,
}

impl StateStore for FaultInjectingStore {
    fn path(&self, name: &str) -> PathBuf {
        self.state_store.path(name)
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.state_store.read(name)
    }

    fn write(&self, name: &'static str, bytes: Vec<u8>) -> BoxFuture<'_, io::Result<()>> {
        async move {
            self.rig.wait_until(|rig| !rig.has_fault(FaultKind::DiskBlocked)).await;
            if self.rig.lock().has_fault(FaultKind::DiskFull) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.state_store.write(name, bytes).await
        }
        .boxed()
    }
}
