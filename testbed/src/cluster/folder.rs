//! A cluster's folder, which one testbed holds at a time.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use garua_netem::Network;
use garua_transport::write_private;

use crate::error::{Error, Result};

const LOCK: &str = "testbed.lock";
const API_URL: &str = "api.url";
const ADMIN_TOKEN: &str = "admin.token";
const COORDINATOR: &str = "coordinator";
const NODES: &str = "nodes";
const LOGS: &str = "logs";
const WORK: &str = "work";
/// What a cluster keeps of itself.
pub(super) const OWN_PARTS: &[&str] = &[COORDINATOR, NODES, LOGS];
pub(super) const ALL_PARTS: &[&str] = &[COORDINATOR, NODES, LOGS, WORK];

pub(super) struct Folder {
    pub(super) path: PathBuf,
    lock: File,
}

impl Folder {
    /// Once it is locked, `on_lock` is called, and what an earlier cluster left in the `unwanted` parts is removed.
    pub(super) fn claim(path: &Path, unwanted: &[&str], on_lock: impl FnOnce()) -> Result<Self> {
        fs::create_dir_all(path).map_err(Error::file("create", path))?;
        let path = path.canonicalize().map_err(Error::file("find", path))?;
        if !path.join(LOCK).exists()
            && let Some(foreign) = unwanted.iter().map(|name| path.join(name)).find(|part| part.exists())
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
        on_lock();
        remove_stale(&path.join(API_URL))?;
        for name in ALL_PARTS {
            let part = &path.join(name);
            if unwanted.contains(name) {
                unless_missing(fs::remove_dir_all(part)).map_err(Error::file("remove", part))?;
            }
            // The coordinator makes its own, for its eyes only.
            if !part.ends_with(COORDINATOR) {
                fs::create_dir_all(part).map_err(Error::file("create", part))?;
            }
        }
        Ok(Self { path, lock })
    }

    /// The coordinator would list for ever the nodes of an earlier cluster that `network` lacks.
    pub(super) fn check_fits(&self, network: &Network) -> Result<()> {
        let nodes = self.path.join(NODES);
        let entries = fs::read_dir(&nodes).map_err(Error::file("read", &nodes))?.flatten();
        let mut lacking: Vec<String> = entries
            .filter(|entry| entry.path().is_dir())
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| !network.nodes().iter().any(|node| node.name == *name))
            .collect();
        if lacking.is_empty() {
            return Ok(());
        }
        lacking.sort_unstable();
        Err(Error::Invalid(format!(
            "the cluster in {} has nodes that this network lacks ({}); choose another --dir, or add --fresh \
             to forget that cluster and its plans",
            self.path.display(),
            lacking.join(", ")
        )))
    }

    pub(super) fn coordinator(&self) -> PathBuf {
        self.path.join(COORDINATOR)
    }

    /// One of the one-line files that the coordinator writes, if it is there yet.
    pub(super) fn coordinator_file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.coordinator().join(name)).ok().map(|text| text.trim().to_owned())
    }

    pub(super) fn forget_coordinator_address(&self) -> Result<()> {
        remove_stale(&self.coordinator().join(API_URL))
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

fn remove_stale(file: &Path) -> Result<()> {
    unless_missing(fs::remove_file(file)).map_err(Error::file("remove", file))
}

fn unless_missing(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
