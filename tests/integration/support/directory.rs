//! The temporary directory of a test that must run alone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

/// Serialises the real-time tests, each of which needs an idle core.
static SERIAL_TEST_LOCK: Mutex<()> = Mutex::new(());

/// A temporary directory that holds `SERIAL_TEST_LOCK` until it is dropped.
pub struct SerialTestDirectory {
    directory: TempDir,
    _guard: MutexGuard<'static, ()>,
}

impl SerialTestDirectory {
    /// Blocks until no other test holds the lock.
    pub fn acquire() -> Self {
        let guard = SERIAL_TEST_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        Self { directory: tempfile::tempdir().unwrap(), _guard: guard }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn join(&self, relative_path: &str) -> PathBuf {
        self.path().join(relative_path)
    }

    #[track_caller]
    pub fn read_file(&self, relative_path: &str) -> String {
        fs::read_to_string(self.join(relative_path)).unwrap()
    }

    /// Returns the file's absolute path.
    pub fn write_file(&self, relative_path: &str, contents: &str) -> PathBuf {
        let path = self.join(relative_path);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Returns a file with `contents`, open for reading, for use as a child's standard input.
    pub fn create_stdin(&self, contents: &str) -> File {
        File::open(self.write_file("stdin", contents)).unwrap()
    }

    /// Writes `ports.toml`, a settings file with only the two serial ports, and returns its path.
    pub fn write_port_settings(&self, arm_port: &Path, control_box_port: &Path) -> PathBuf {
        let settings = format!("arm.port = {arm_port:?}\ncontrol_box.port = {control_box_port:?}");
        self.write_file("ports.toml", &settings)
    }
}
