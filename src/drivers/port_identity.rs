//! Identifies the device behind a serial port without opening the port.
//!
//! Opening the arm's port may home the arm, so swapped ports cannot be detected by listening. The
//! evidence is the port's udev name, its name in an emulator directory, or the adapter on which the
//! control box answered during `pickctl hil`.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use files::{WORLD_READABLE_MODE, is_same_file};
use serde::{Deserialize, Serialize};
use settings::{EMULATED_SETTINGS_FILE, Settings};

const UDEV_ARM_LINK: &str = "/dev/pickd-arm";
const UDEV_CONTROL_BOX_LINK: &str = "/dev/pickd-box";
const ADAPTER_FILE: &str = "adapters.json";
const ADAPTER_FILE_FORMAT: u32 = 1;
/// Linux's major device numbers of pseudo-terminal slaves.
const PSEUDO_TERMINAL_MAJORS: std::ops::RangeInclusive<u32> = 136..=143;
const MAX_SYMLINK_DEPTH: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
enum PortRole {
    Arm,
    ControlBox,
}

#[derive(Serialize, Deserialize)]
struct StoredAdapterIdentity {
    format: u32,
    control_box: String,
}

/// The two configured ports, and the checks that precede opening them.
#[derive(Clone)]
pub struct PortIdentifier {
    arm_port: PathBuf,
    control_box_port: PathBuf,
    adapter_file: PathBuf,
}

impl PortIdentifier {
    /// `state_directory` holds the record of the control box's adapter.
    pub fn new(settings: &Settings, state_directory: &Path) -> Self {
        Self {
            arm_port: settings.arm.port.clone(),
            control_box_port: settings.control_box.port.clone(),
            adapter_file: state_directory.join(ADAPTER_FILE),
        }
    }

    /// Fails if either port is known to belong to the other device.
    pub fn check_not_swapped(&self) -> anyhow::Result<()> {
        const REMEDY: &str = "are the two ports swapped? Correct arm.port and control_box.port";
        ensure!(
            self.identify_port(&self.control_box_port) != Some(PortRole::Arm),
            "control_box.port {} is the arm's port, so it was not opened; {REMEDY}",
            self.control_box_port.display()
        );
        ensure!(
            self.identify_port(&self.arm_port) != Some(PortRole::ControlBox),
            "arm.port {} is the control box's port, so neither port was opened; {REMEDY}",
            self.arm_port.display()
        );
        Ok(())
    }

    /// Fails if a physical arm would take its force and guard inputs from an emulated control box.
    pub fn check_control_box_is_real(&self) -> anyhow::Result<()> {
        if find_emulator_link(&self.arm_port).is_some() {
            return Ok(());
        }
        let is_emulated = find_emulator_link(&self.control_box_port).is_some()
            || (is_pseudo_terminal(&self.control_box_port) && is_hardware_port(&self.arm_port));
        ensure!(
            !is_emulated,
            "arm.port {} is a real arm but control_box.port {} is emulated, so the arm would move \
             with no force or guard input; connect the real control box, or emulate both",
            self.arm_port.display(),
            self.control_box_port.display()
        );
        Ok(())
    }

    /// Fails if `control_box.port` is a hardware port that is not known to be the control box's.
    /// A pseudo-terminal passes: it has no modem lines with which to reset the arm's board.
    pub fn check_unattended_open(&self) -> anyhow::Result<()> {
        ensure!(
            self.is_control_box_identified() || !is_hardware_port(&self.control_box_port),
            "control_box.port {} is not known to be the control box, and opening the arm's port by \
             mistake may home the arm; name the adapter {UDEV_CONTROL_BOX_LINK} in \
             /etc/udev/rules.d/69-pickd-ports.rules, or run `pickctl hil --box real` once",
            self.control_box_port.display()
        );
        Ok(())
    }

    /// Whether `control_box.port` is known to be the control box's.
    pub fn is_control_box_identified(&self) -> bool {
        self.identify_port(&self.control_box_port) == Some(PortRole::ControlBox)
    }

    /// Stores the adapter of `control_box.port`, on which the control box has just answered.
    pub fn save_control_box_adapter(&self) -> anyhow::Result<()> {
        if self.is_control_box_identified() {
            return Ok(());
        }
        let control_box = read_adapter_id(&self.control_box_port)
            .with_context(|| format!("{} has disappeared", self.control_box_port.display()))?;
        let bytes = serde_json::to_vec(&StoredAdapterIdentity {
            format: ADAPTER_FILE_FORMAT,
            control_box,
        })?;
        self.adapter_file.parent().map(files::create_directory).transpose()?;
        files::write_atomically(&self.adapter_file, &bytes, WORLD_READABLE_MODE)
            .with_context(|| format!("{} cannot be written", self.adapter_file.display()))
    }

    fn identify_port(&self, port: &Path) -> Option<PortRole> {
        if let Some(link) = find_emulator_link(port) {
            return match link.file_name()?.to_str()? {
                "arm" => Some(PortRole::Arm),
                "box" => Some(PortRole::ControlBox),
                _ => None,
            };
        }
        if is_same_file(port, Path::new(UDEV_ARM_LINK)) {
            return Some(PortRole::Arm);
        }
        if is_same_file(port, Path::new(UDEV_CONTROL_BOX_LINK)) {
            return Some(PortRole::ControlBox);
        }
        let stored: StoredAdapterIdentity =
            serde_json::from_slice(&std::fs::read(&self.adapter_file).ok()?).ok()?;
        let is_stored_adapter =
            stored.format == ADAPTER_FILE_FORMAT && stored.control_box == read_adapter_id(port)?;
        is_stored_adapter.then_some(PortRole::ControlBox)
    }
}

/// The path in the symlink chain of `port` that lies in a directory of `pickctl emulate`.
fn find_emulator_link(port: &Path) -> Option<PathBuf> {
    let follow_link = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(port.to_owned()), follow_link)
        .take(MAX_SYMLINK_DEPTH)
        .find(|link| link.with_file_name(EMULATED_SETTINGS_FILE).is_file())
}

fn read_device_number(port: &Path) -> Option<u64> {
    let metadata = port.metadata().ok()?;
    metadata.file_type().is_char_device().then(|| metadata.rdev())
}

fn is_pseudo_terminal(port: &Path) -> bool {
    read_device_number(port)
        .is_some_and(|device| PSEUDO_TERMINAL_MAJORS.contains(&rustix::fs::major(device)))
}

fn is_hardware_port(port: &Path) -> bool {
    read_device_number(port).is_some() && !is_pseudo_terminal(port)
}

/// A name that survives renumbering of `/dev/ttyUSB*`: the USB serial number, or else the sysfs path
/// of the USB socket. A port that is not on USB is named by its device node.
fn read_adapter_id(port: &Path) -> Option<String> {
    let device = read_device_number(port)?;
    let sysfs_link =
        format!("/sys/dev/char/{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let sysfs_path = Path::new(&sysfs_link).canonicalize().unwrap_or_default();
    let is_usb_interface = |path: &&Path| path.join("bInterfaceNumber").is_file();
    let Some(interface) = sysfs_path.ancestors().find(is_usb_interface) else {
        return Some(port.canonicalize().ok()?.display().to_string());
    };
    let read_attribute = |name: &str| std::fs::read_to_string(interface.join(name)).ok();
    let usb_id: Option<Vec<String>> =
        ["../idVendor", "../idProduct", "../serial", "bInterfaceNumber"]
            .into_iter()
            .map(|name| Some(read_attribute(name)?.trim().to_owned()))
            .collect();
    Some(usb_id.map_or_else(|| interface.display().to_string(), |parts| parts.join(":")))
}
