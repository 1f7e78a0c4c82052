//! The hardware backend: creates the drivers for the devices that the settings name.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustc_hash::FxBuildHasher;
use settings::Settings;
use tokio::time::{Instant, timeout};

use crate::drivers::camera::OPEN_TIMEOUT;
use crate::drivers::port_identity::PortIdentifier;
use crate::drivers::remote_camera::RemoteCamera;
use crate::drivers::state_store::StateStore;
use crate::drivers::zed::ZedCamera;
use crate::drivers::{BlockingExecutor, Camera, CameraError, Port};
use crate::runtime::DeviceSet;

/// udev creates this directory only while an adapter is plugged in.
const UDEV_SERIAL_DIRECTORY: &str = "/dev/serial";

/// Whether an operator confirms, before a port is opened, that the arm may home.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Supervision {
    /// `hil` and `calibrate`, which may open a port that is not identified yet.
    Attended,
    /// The daemon and `doctor`.
    Unattended,
}

/// Creates the drivers for all devices in `settings`, without opening any of them.
pub fn build_devices(
    settings: &Settings,
    port_identifier: &PortIdentifier,
    supervision: Supervision,
    state_store: Arc<dyn StateStore>,
) -> anyhow::Result<DeviceSet> {
    let epoch = Instant::now();
    Ok(DeviceSet {
        arm: create_arm_port(settings, port_identifier)?,
        control_box: create_control_box_port(settings, port_identifier, supervision)?,
        camera: create_camera(settings, epoch),
        detection_executor: BlockingExecutor::default(),
        planning_executor: BlockingExecutor::default(),
        state_store,
        frame_callback: None,
        has_viewers: None,
        observers: Vec::new(),
        epoch,
    })
}

/// Locks `arm.port` for this process, without opening it. The device need not exist yet.
///
/// `port_identifier` is consulted at each opening, because the device may appear or change later.
pub fn create_arm_port(
    settings: &Settings,
    port_identifier: &PortIdentifier,
) -> anyhow::Result<Port> {
    port_identifier.check_control_box_is_real()?;
    let path = &settings.arm.port;
    let port = lock_port(path).with_context(|| format!("arm.port {}", path.display()))?;
    let port_identifier = port_identifier.clone();
    Ok(port.with_precondition(move || {
        port_identifier.check_not_swapped()?;
        port_identifier.check_control_box_is_real()
    }))
}

/// Locks `control_box.port`, as [`create_arm_port`] locks the arm's.
pub fn create_control_box_port(
    settings: &Settings,
    port_identifier: &PortIdentifier,
    supervision: Supervision,
) -> anyhow::Result<Port> {
    if supervision == Supervision::Attended {
        port_identifier.check_not_swapped()?;
    }
    let path = &settings.control_box.port;
    let port = lock_port(path).with_context(|| format!("control_box.port {}", path.display()))?;
    let port_identifier = port_identifier.clone();
    Ok(port.with_precondition(move || {
        port_identifier.check_not_swapped()?;
        match supervision {
            Supervision::Attended => Ok(()),
            Supervision::Unattended => port_identifier.check_unattended_open(),
        }
    }))
}

/// Creates the driver of the camera in `settings`. Frame timestamps are relative to `epoch`.
pub fn create_camera(settings: &Settings, epoch: Instant) -> Box<dyn Camera> {
    match &settings.camera.socket {
        Some(socket_path) => Box::new(RemoteCamera::new(socket_path.clone(), epoch)),
        None => Box::new(ZedCamera::new(settings.camera.zed, None, epoch)),
    }
}

/// Opens the SVO file `svo_path`, or else the camera in `settings`. If the camera is slow to start,
/// `on_slow_start` is called once with the reason.
pub async fn open_camera(
    settings: &Settings,
    svo_path: Option<&Path>,
    on_slow_start: impl FnOnce(&str),
) -> anyhow::Result<Box<dyn Camera>> {
    let epoch = Instant::now();
    let mut camera = match svo_path {
        Some(path) => Box::new(ZedCamera::new(settings.camera.zed, Some(path.into()), epoch)),
        None => create_camera(settings, epoch),
    };
    let mut on_slow_start = Some(on_slow_start);
    loop {
        let result = timeout(OPEN_TIMEOUT, camera.open())
            .await
            .map_err(|_| CameraError::from_open_timeout())
            .context("camera")?;
        let Err(error) = result else { return Ok(camera) };
        ensure!(camera.is_starting(), error);
        if let Some(on_slow_start) = on_slow_start.take() {
            on_slow_start(&error.to_string());
        }
    }
}

/// Fails if `arm.port` or `control_box.port` does not exist.
pub fn check_ports_exist(settings: &Settings) -> anyhow::Result<()> {
    let ports =
        [("arm.port", &settings.arm.port), ("control_box.port", &settings.control_box.port)];
    for (key, path) in ports {
        path.metadata().with_context(|| format!("{key} {}", path.display()))?;
    }
    Ok(())
}

/// Opening the arm's port to `flock` it could move the arm. The lock is therefore a name in Linux's
/// abstract socket namespace, which the kernel releases however the process exits.
fn lock_port(path: &Path) -> anyhow::Result<Port> {
    let path = std::path::absolute(path)?;
    ensure!(
        path.starts_with(UDEV_SERIAL_DIRECTORY) || path.parent().is_some_and(Path::is_dir),
        "its directory does not exist, so the port can never appear; correct the setting"
    );
    // Both the path and its symlink's target are locked. A missing symlink has no target yet.
    let aliases = BTreeSet::from_iter(std::iter::once(path.clone()).chain(path.canonicalize()));
    let locks = aliases.iter().map(|alias| {
        let socket_name = format!("pickd-port-{:x}", FxBuildHasher.hash_one(alias));
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(socket_name)?)
    });
    let locks: Vec<_> = locks
        .collect::<Result<_, _>>()
        .context("another pickd or pickctl has locked it, or both ports are the same device")?;
    Ok(Port::serial(path).with_lock(locks))
}
