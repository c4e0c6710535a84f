//! The coordinator's data folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use garua_node::FolderOwner;
use garua_transport::{Authority, random_secret, write_private};

use crate::CoordinatorError;
use crate::credentials::Credentials;
use crate::store::{self, Entries, Store};

/// Covers all that is in the folder. It is a plain file, since merely opening sled writes to it.
const FORMAT: &str = "format";
const FORMAT_PREFIX: &str = FolderOwner::Coordinator.format_prefix();
const MAX_FORMAT_BYTES: u64 = 64;
const LOCK: &str = "coordinator.lock";
/// There while a restore is under way, so that no coordinator starts on half of one.
const RESTORING: &str = "restoring";
/// There once the cluster's state is in etcd, so that what the folder holds is out of date.
const SHARED: &str = "etcd.location";
const STORE: &str = "state";
const ADMIN_TOKEN: &str = "admin.token";
const JOIN_TOKEN: &str = "join.token";
const CA: &str = "ca.pem";
const LISTEN_ADDRESS: &str = "listen.address";
const API_URL: &str = "api.url";

/// Held by one coordinator at a time. All its methods block.
pub(crate) struct Folder {
    path: PathBuf,
    lock: File,
}

impl Folder {
    pub(crate) fn claim(path: &Path) -> Result<Self, CoordinatorError> {
        FolderOwner::Coordinator.may_use(path).map_err(|cause| unusable(path, cause))?;
        check_formats(path)?;
        let folder = Self::lock(path)?;
        match path.join(RESTORING).exists() {
            true => Err(unusable(path, "a restore into it was broken off; empty it, and restore again")),
            false => folder.write_format().map(|()| folder),
        }
    }

    /// [`Self::finish_restore`] must follow before a coordinator can claim it.
    pub(crate) fn claim_for_restore(path: &Path) -> Result<Self, CoordinatorError> {
        let is_empty = match fs::read_dir(path) {
            // The root of a new file system has this.
            Ok(mut names) => names.all(|name| name.is_ok_and(|name| name.file_name() == "lost+found")),
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            Err(error) => return Err(unusable(path, error)),
        };
        if !is_empty {
            return Err(unusable(path, "it is not empty; restore into a new folder"));
        }
        let folder = Self::lock(path)?;
        folder.write(RESTORING, "")?;
        folder.write_format()?;
        Ok(folder)
    }

    pub(crate) fn finish_restore(self) -> Result<(), CoordinatorError> {
        let finish = || {
            sync_tree(&self.store_path())?;
            fs::remove_file(self.path.join(RESTORING))?;
            File::open(&self.path)?.sync_all()
        };
        finish().map_err(|error| unusable(&self.path, error))
    }

    fn lock(path: &Path) -> Result<Self, CoordinatorError> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| unusable(path, error))?;
        let lock = File::options().append(true).create(true).open(path.join(LOCK));
        let lock = lock.map_err(|error| unusable(path, error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), lock }),
            Err(TryLockError::WouldBlock) => Err(CoordinatorError::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(unusable(path, error)),
        }
    }

    fn write_format(&self) -> Result<(), CoordinatorError> {
        self.write(FORMAT, &format!("{FORMAT_PREFIX}{}\n", store::FORMAT))
    }

    pub(crate) fn store_path(&self) -> PathBuf {
        self.path.join(STORE)
    }

    pub(crate) fn open_store(&self) -> Result<Store, CoordinatorError> {
        Store::open(&self.store_path()).map_err(|error| unusable(&self.store_path(), error))
    }

    /// The cluster's authority and the admin token, which are made at the first start.
    pub(crate) fn credentials(&self) -> Result<Credentials, CoordinatorError> {
        let authority = Authority::load_or_create(&self.path)?;
        self.publish_authority(&authority)?;
        let path = self.path.join(ADMIN_TOKEN);
        let token = match fs::read_to_string(&path) {
            Ok(text) => text.trim_start_matches('\u{feff}').trim().to_owned(),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let token = random_secret();
                self.write(ADMIN_TOKEN, &format!("{token}\n"))?;
                token
            }
            Err(error) => return Err(unusable(&path, error)),
        };
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(unusable(&path, "it does not hold a token; remove it to get a new one"));
        }
        Ok(Credentials { authority: Arc::new(authority), admin_token: token })
    }

    fn publish_authority(&self, authority: &Authority) -> Result<(), CoordinatorError> {
        self.write(JOIN_TOKEN, &format!("{}\n", authority.join_token()))?;
        self.write(CA, &authority.ca_pem())
    }

    /// Writes the files that people copy to nodes and clients.
    fn publish_credentials(&self, credentials: &Credentials) -> Result<(), CoordinatorError> {
        self.publish_authority(&credentials.authority)?;
        self.write(ADMIN_TOKEN, &format!("{}\n", credentials.admin_token))
    }

    /// Makes these the folder's [`Self::credentials`].
    pub(crate) fn keep_credentials(&self, credentials: &Credentials) -> Result<(), CoordinatorError> {
        credentials.authority.save(&self.path)?;
        self.publish_credentials(credentials)
    }

    pub(crate) fn has_shared(&self) -> bool {
        self.path.join(SHARED).exists()
    }

    /// The cluster that the folder holds, or else a new one that is kept nowhere yet.
    pub(crate) fn own_cluster(&self) -> Result<(Credentials, Entries), CoordinatorError> {
        if !self.store_path().exists() {
            let authority = Arc::new(Authority::create()?);
            return Ok((Credentials { authority, admin_token: random_secret() }, Entries::new()));
        }
        let entries = self.open_store()?.entries().map_err(|error| unusable(&self.store_path(), error))?;
        Ok((self.credentials()?, entries))
    }

    /// Makes it a folder of the cluster that is kept at `location`.
    pub(crate) fn share(&self, credentials: &Credentials, location: &str) -> Result<(), CoordinatorError> {
        if fs::read_to_string(self.path.join(CA)).is_ok_and(|ca| ca != credentials.authority.ca_pem()) {
            let cause =
                format!("it belongs to another cluster than {location}; check --etcd-prefix and --data");
            return Err(unusable(&self.path, cause));
        }
        self.write(SHARED, &format!("{location}\n"))?;
        self.publish_credentials(credentials)
    }

    /// Whoever waits for the addresses must not find those of an earlier start.
    pub(crate) fn withdraw_addresses(&self) -> Result<(), CoordinatorError> {
        [API_URL, LISTEN_ADDRESS].map(|name| self.path.join(name)).iter().try_for_each(|path| {
            fs::remove_file(path).or_else(unless_missing).map_err(|error| unusable(path, error))
        })
    }

    pub(crate) fn publish_addresses(&self, listen: &str, api_url: &str) -> Result<(), CoordinatorError> {
        self.write(LISTEN_ADDRESS, &format!("{listen}\n"))?;
        self.write(API_URL, &format!("{api_url}\n"))
    }

    /// Replaces the file atomically, unless it has this text already.
    fn write(&self, name: &str, text: &str) -> Result<(), CoordinatorError> {
        let path = self.path.join(name);
        if fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            return Ok(());
        }
        write_private(&path, text).map_err(|error| unusable(&path, error))
    }
}

impl Drop for Folder {
    /// Closing is not enough: a child process that is being spawned shares the lock.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

/// Writes nothing.
fn check_formats(folder: &Path) -> Result<(), CoordinatorError> {
    if !folder.is_dir() {
        return Ok(());
    }
    let (path, mut text) = (folder.join(FORMAT), String::new());
    match File::open(&path).and_then(|file| file.take(MAX_FORMAT_BYTES).read_to_string(&mut text)) {
        Err(error) => unless_missing(error).map_err(|error| unusable(&path, error))?,
        Ok(_) => {
            let foreign = || unusable(&path, "it is not that of a coordinator's folder; check --data");
            let version = text.trim().strip_prefix(FORMAT_PREFIX).ok_or_else(foreign)?;
            store::expect_format(version.as_bytes()).map_err(|error| unusable(folder, error))?;
        }
    }
    Ok(Authority::load(folder).map(drop)?)
}

/// sled's flush is no fsync. It may be removing files meanwhile.
pub(crate) fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    File::open(path).and_then(|file| file.sync_all()).or_else(unless_missing)
}

fn unless_missing(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

pub(crate) fn unusable(path: &Path, cause: impl ToString) -> CoordinatorError {
    CoordinatorError::File { path: path.to_owned(), cause: cause.to_string() }
}
