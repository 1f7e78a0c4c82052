//! Serves the emulated arm and control box on pseudo-terminals, behind symlinks with fixed names.

use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sim::{Port, SharedRig};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio_serial::{SerialPort, SerialStream};

/// Serves emulated ports until it is dropped. As with udev, the symlink of an unplugged port is removed.
pub struct PtyServer {
    directory: PathBuf,
    _temporary_directory: Option<TempDir>,
    _tasks: JoinSet<()>,
}

impl PtyServer {
    /// Creates a symlink for each of `ports` in `directory`, or in a temporary directory.
    pub fn start(
        rig: &SharedRig,
        directory: Option<&Path>,
        ports: &[Port],
    ) -> anyhow::Result<Self> {
        let mut temporary_directory = None;
        let directory = std::path::absolute(match directory {
            Some(directory) => directory,
            None => temporary_directory.insert(tempfile::tempdir()?).path(),
        })?;
        files::create_directory(&directory)?;
        let mut tasks = JoinSet::new();
        for &port in ports {
            let link_path = get_link_path(&directory, port);
            let pty = Pty::create(&link_path).with_context(|| link_path.display().to_string())?;
            tasks.spawn(serve_port(rig.clone(), port, pty));
        }
        Ok(Self { directory, _temporary_directory: temporary_directory, _tasks: tasks })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

/// Returns the path of the symlink for `port` in `directory`.
pub fn get_link_path(directory: &Path, port: Port) -> PathBuf {
    directory.join(match port {
        Port::Arm => "arm",
        Port::ControlBox => "box",
    })
}

/// Destroys `pty` whenever `port` is unplugged, and creates a new one when it is plugged in again.
async fn serve_port(rig: SharedRig, port: Port, mut pty: Pty) {
    let link_path = pty.link_path.clone();
    loop {
        _ = rig.clone().serve_port(port, &mut pty.master).await;
        drop(pty);
        rig.wait_until(|rig| rig.is_connected(port)).await;
        let Ok(new_pty) = Pty::create(&link_path) else { return };
        pty = new_pty;
    }
}

struct Pty {
    master: SerialStream,
    /// Is kept open, because reading the master fails while no process has the slave open.
    _slave: SerialStream,
    link_path: PathBuf,
}

impl Pty {
    /// Replaces a dangling symlink at `link_path`, but no other file.
    fn create(link_path: &Path) -> anyhow::Result<Self> {
        let (master, slave) = SerialStream::pair().context("cannot create a pseudo-terminal")?;
        match link_path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            metadata => {
                ensure!(
                    metadata?.is_symlink() && !link_path.exists(),
                    "something else has that name; remove it, or give another directory"
                );
                std::fs::remove_file(link_path)?;
            }
        }
        symlink(slave.name().context("the pseudo-terminal has no name")?, link_path)?;
        Ok(Self { master, _slave: slave, link_path: link_path.to_owned() })
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.link_path);
    }
}
