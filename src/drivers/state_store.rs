//! Storage for the files that must survive a restart of the controller.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Context;
use files::{WORLD_READABLE_MODE, write_atomically};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::BlockingExecutor;

/// A set of named files that survives a restart of the controller.
pub trait StateStore: Send + Sync {
    /// Returns the path of the file `name`, for error messages.
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    /// Reads the contents of the file `name`.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;

    /// Replaces the file `name` atomically.
    fn write(&self, name: &'static str, bytes: Vec<u8>) -> BoxFuture<'_, io::Result<()>>;
}

/// A [`StateStore`] in a directory on disk.
#[derive(Clone, Debug)]
pub struct DirectoryStore {
    directory: PathBuf,
}

impl DirectoryStore {
    /// Creates `directory` if it does not exist.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        std::fs::create_dir_all(directory)
            .with_context(|| format!("state directory {}", directory.display()))?;
        Ok(Self { directory: directory.to_owned() })
    }
}

impl StateStore for DirectoryStore {
    fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        std::fs::read(self.path(name))
    }

    fn write(&self, name: &'static str, bytes: Vec<u8>) -> BoxFuture<'_, io::Result<()>> {
        let path = self.path(name);
        let write_file = move || write_atomically(&path, &bytes, WORLD_READABLE_MODE);
        async { BlockingExecutor::default().run(write_file).await }.boxed()
    }
}

/// A [`StateStore`] that lasts until the process exits.
#[derive(Debug, Default)]
pub struct InMemoryStore {
    files: Mutex<HashMap<&'static str, Vec<u8>>>,
}

impl StateStore for InMemoryStore {
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let files = self.files.lock().expect("nothing panics under this lock");
        files.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn write(&self, name: &'static str, bytes: Vec<u8>) -> BoxFuture<'_, io::Result<()>> {
        self.files.lock().expect("nothing panics under this lock").insert(name, bytes);
        std::future::ready(Ok(())).boxed()
    }
}
