//! The checks of the host computer: its clock, its disk and its serial ports.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Access, access, statvfs};
use settings::Settings;

use super::check::Diagnosis;
use crate::record::{MIN_FREE_BYTES, get_unix_time, history};

/// 2027-01-01T00:00:00Z, which precedes this program's release.
const MIN_UNIX_TIME_S: u64 = 1_798_761_600;
/// A clock that is behind by less than this passes.
const CLOCK_TOLERANCE_S: u64 = 60;
const SECONDS_PER_MINUTE: u64 = 60;
const BYTES_PER_MB: u64 = 1 << 20;
/// The kernel numbers these devices in enumeration order, which can change at each boot.
const UNSTABLE_PORT_PREFIX: &str = "/dev/ttyUSB";

/// Compares the wall clock with [`MIN_UNIX_TIME_S`] and with the history's modification time.
pub(super) fn check_clock(state_directory: &Path) -> Diagnosis {
    let history_modified_s = history::get_database_path(state_directory)
        .metadata()
        .map_or(0, |metadata| metadata.mtime().unsigned_abs());
    let earliest_valid_s = MIN_UNIX_TIME_S.max(history_modified_s);
    let Some(excess_lag_s) =
        earliest_valid_s.checked_sub(get_unix_time().as_secs() + CLOCK_TOLERANCE_S)
    else {
        return Diagnosis::ok("not behind the release date or the history");
    };
    Diagnosis::warning(format!(
        "at least {} minutes behind, so the history's timestamps are wrong; run `timedatectl \
         set-ntp true`, or set the clock and fit a battery",
        (excess_lag_s + CLOCK_TOLERANCE_S) / SECONDS_PER_MINUTE
    ))
}

/// Checks the write permission and the free space of `state_directory`, or of its nearest existing
/// ancestor.
pub(super) fn check_disk(state_directory: &Path, settings: &Settings) -> Diagnosis {
    let existing_directory =
        state_directory.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let file_system =
        access(existing_directory, Access::WRITE_OK).and_then(|()| statvfs(existing_directory));
    let free_bytes = match file_system {
        Ok(file_system) => file_system.f_bavail * file_system.f_frsize,
        Err(error) => {
            return Diagnosis::failed(format!(
                "{} is not writable: {error}; join the group pickd, or give --state-dir",
                state_directory.display()
            ));
        }
    };
    let detail = format!("{} has {} MB free", state_directory.display(), free_bytes / BYTES_PER_MB);
    let quota_bytes = settings.recorder.quota_bytes();
    if free_bytes < MIN_FREE_BYTES {
        let min_free_mb = MIN_FREE_BYTES / BYTES_PER_MB;
        Diagnosis::failed(format!(
            "{detail}, and recording needs {min_free_mb} MB; free disk space"
        ))
    } else if free_bytes < quota_bytes {
        let quota_mb = quota_bytes / BYTES_PER_MB;
        Diagnosis::warning(format!(
            "{detail}, less than the recorder's quota of {quota_mb} MB; lower recorder.quota_mb"
        ))
    } else {
        Diagnosis::ok(detail)
    }
}

/// Checks the file type, the permissions and the name of `path`, without opening it.
pub(super) fn check_serial_port(settings_key: &str, path: &Path) -> Diagnosis {
    let port_name = path.display();
    let metadata = match path.metadata() {
        Ok(metadata) => metadata,
        Err(error) => {
            return Diagnosis::failed(format!(
                "{port_name}: {error}; plug it in, or set {settings_key} to a name under \
                 /dev/serial/by-id"
            ));
        }
    };
    if !metadata.file_type().is_char_device() {
        return Diagnosis::failed(format!(
            "{port_name}: not a serial port; correct {settings_key}"
        ));
    }
    if access(path, Access::READ_OK | Access::WRITE_OK).is_err() {
        return Diagnosis::failed(format!(
            "{port_name}: permission denied; join its group (gid {}, usually dialout), and log in \
             again",
            metadata.gid()
        ));
    }
    if path.to_string_lossy().starts_with(UNSTABLE_PORT_PREFIX) {
        return Diagnosis::warning(format!(
            "{port_name} may be another device after a restart; set {settings_key} to a name under \
             /dev/serial/by-id"
        ));
    }
    Diagnosis::ok(port_name.to_string())
}
