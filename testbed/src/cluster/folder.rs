//! A cluster's folder, which one testbed holds at a time.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use garua_transport::write_private;

use crate::error::{Error, Result};

const LOCK: &str = "testbed.lock";
const API_URL: &str = "api.url";
const ADMIN_TOKEN: &str = "admin.token";
const COORDINATOR: &str = "coordinator";
const NODES: &str = "nodes";
const LOGS: &str = "logs";
const WORK: &str = "work";

pub(super) struct Folder {
    pub(super) path: PathBuf,
    lock: File,
}

impl Folder {
    /// With `afresh`, what an earlier cluster left there is removed.
    pub(super) fn claim(path: &Path, afresh: bool) -> Result<Self> {
        fs::create_dir_all(path).map_err(Error::file("create", path))?;
        let path = path.canonicalize().map_err(Error::file("find", path))?;
        let parts = [COORDINATOR, NODES, LOGS, WORK].map(|name| path.join(name));
        if afresh
            && !path.join(LOCK).exists()
            && let Some(foreign) = parts.iter().find(|part| part.exists())
        {
            let foreign = foreign.display();
            return Err(Error::Invalid(format!(
                "{foreign} is in the way, and no testbed made it; choose another folder"
            )));
        }
        let lock = File::options().append(true).create(true).open(path.join(LOCK));
        let lock = lock.map_err(Error::file("write in", &path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Failed(format!(
                "another testbed is using {}; stop it, or choose another folder",
                path.display()
            )),
            TryLockError::Error(cause) => Error::file("lock", &path)(cause),
        })?;
        for stale in [path.join(API_URL), path.join(COORDINATOR).join(API_URL)] {
            unless_missing(fs::remove_file(&stale)).map_err(Error::file("remove", &stale))?;
        }
        for part in &parts {
            if afresh {
                unless_missing(fs::remove_dir_all(part)).map_err(Error::file("remove", part))?;
            }
            // The coordinator makes its own, for its eyes only.
            if !part.ends_with(COORDINATOR) {
                fs::create_dir_all(part).map_err(Error::file("create", part))?;
            }
        }
        Ok(Self { path, lock })
    }

    pub(super) fn coordinator(&self) -> PathBuf {
        self.path.join(COORDINATOR)
    }

    /// One of the one-line files that the coordinator writes, if it is there yet.
    pub(super) fn coordinator_file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.coordinator().join(name)).ok().map(|text| text.trim().to_owned())
    }

    pub(super) fn node(&self, name: &str) -> PathBuf {
        self.path.join(NODES).join(name)
    }

    pub(super) fn log(&self, name: &str) -> PathBuf {
        self.path.join(LOGS).join(format!("{name}.log"))
    }

    pub(super) fn work(&self) -> PathBuf {
        self.path.join(WORK)
    }

    /// Whoever sees the address can count on the token, and on neither being half written.
    pub(super) fn publish(&self, token: &str, api_url: &str) -> Result<()> {
        [(ADMIN_TOKEN, token), (API_URL, api_url)].into_iter().try_for_each(|(name, text)| {
            let path = self.path.join(name);
            write_private(&path, format!("{text}\n"))
                .map_err(|cause| Error::Failed(format!("cannot write {}: {cause}", path.display())))
        })
    }

    pub(super) fn withdraw_address(&self) {
        let _ = fs::remove_file(self.path.join(API_URL));
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

fn unless_missing(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
