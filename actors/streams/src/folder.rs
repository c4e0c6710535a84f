//! All the streams of a node. Every method here may wait for the disk.
//!
//! | path | holds |
//! | --- | --- |
//! | `format` | the version of all the rest |
//! | `NAME.stream/state` | what is kept, the cursors, the watermark and the publisher |
//! | `NAME.stream/NUMBER.log` | a segment, named for its first record |

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, fs, io};

use garua_plan::validate_name;
use garua_stage::Host;
use parking_lot::Mutex;

use crate::allowance::{Allowance, WithLeeway};
use crate::log::{Log, replace_file, sync_folder};
use crate::{Exchange, Reading, StreamStatus};

pub const MAX_STREAMS: usize = 256;

const FORMAT_VERSION: u32 = 1;
const FORMAT_PREFIX: &str = "garua streams ";
const SUFFIX: &str = ".stream";

pub struct Streams {
    path: PathBuf,
    allowance: Arc<dyn Allowance>,
    /// One that cannot be opened must not keep the node from its other work, and can only be deleted.
    logs: Mutex<BTreeMap<String, Result<Arc<Log>, String>>>,
    /// Stages reach the node's exchange as they reach its streams.
    pub exchange: OnceLock<Arc<Exchange>>,
}

impl Streams {
    /// Refuses a newer format, and touches nothing.
    pub fn check_format(path: &Path) -> Result<(), String> {
        let file = path.join("format");
        let text = match fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            text => text.map_err(|error| describe(&file, &error))?,
        };
        match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse::<u32>().ok()) {
            Some(..=FORMAT_VERSION) => Ok(()),
            Some(newer) => Err(format!(
                "its streams have format version {newer}, and this Garua reads version {FORMAT_VERSION}; upgrade Garua"
            )),
            None => Err(format!("{} is damaged; restore it", file.display())),
        }
    }

    /// No other process may be using the folder, which need not exist yet.
    pub fn open(path: &Path, allowance: Arc<dyn Allowance>) -> Result<Arc<Self>, String> {
        Self::check_format(path)?;
        let entries = match fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(|error| describe(path, &error))?,
        };
        let (mut logs, allowance) = (BTreeMap::new(), Arc::new(WithLeeway::new(allowance)));
        for entry in entries {
            let file_name = entry.file_name();
            if let Some(name) = file_name.to_str().and_then(|name| name.strip_suffix(SUFFIX)) {
                let log = Log::open(name, entry.path(), allowance.clone());
                logs.insert(name.to_owned(), log.inspect_err(|cause| tracing::warn!("{cause}")));
            }
        }
        Ok(Arc::new(Self {
            path: path.to_owned(),
            allowance,
            logs: Mutex::new(logs),
            exchange: OnceLock::new(),
        }))
    }

    pub(crate) fn of(host: &Host) -> Result<&Self, &'static str> {
        let streams = host.streams.as_ref().and_then(|streams| streams.downcast_ref());
        streams.ok_or("a named stream lives on a node of a cluster")
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.logs.lock().keys().cloned().collect()
    }

    pub(crate) fn existing(&self, name: &str) -> Option<Result<Arc<Log>, String>> {
        self.logs.lock().get(name).cloned()
    }

    /// Makes it if it is not there.
    pub(crate) fn log(&self, name: &str) -> Result<Arc<Log>, String> {
        let mut logs = self.logs.lock();
        if let Some(log) = logs.get(name) {
            return log.clone();
        }
        if logs.len() >= MAX_STREAMS {
            return Err(format!("the node has its limit of {MAX_STREAMS} streams; delete one"));
        }
        let folder = self.folder(name)?;
        let make = || {
            fs::create_dir_all(&self.path)?;
            replace_file(&self.path.join("format"), format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes())?;
            fs::create_dir_all(&folder)?;
            self.path.ancestors().take(2).filter(|path| path.is_dir()).try_for_each(sync_folder)
        };
        make().map_err(|error| describe(&folder, &error))?;
        let log = Log::open(name, folder, self.allowance.clone())?;
        logs.insert(name.to_owned(), Ok(log.clone()));
        Ok(log)
    }

    /// Each stream's status, or why it cannot be used.
    pub fn survey(&self) -> BTreeMap<String, Result<StreamStatus, String>> {
        let logs = self.logs.lock().clone();
        logs.into_iter().map(|(name, log)| (name, log.and_then(|log| log.status()))).collect()
    }

    /// To be called now and then: it tries again what has failed, and wakes publishers that wait for the disk.
    pub fn tend(&self) {
        let logs: Vec<Arc<Log>> = self.logs.lock().values().flatten().cloned().collect();
        // A stage that depends on it meets the same error.
        logs.iter().for_each(|log| drop(log.tend()));
    }

    /// Says whether it was there.
    pub fn delete(&self, name: &str) -> Result<bool, String> {
        let (mut logs, folder) = (self.logs.lock(), self.folder(name)?);
        match logs.get(name) {
            None => return Ok(false),
            Some(Ok(log)) => log.close()?,
            Some(Err(_)) => {}
        }
        let removed = fs::remove_dir_all(&folder).and_then(|()| sync_folder(&self.path));
        if let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            let cause = format!("stream `{name}` is half deleted: {}", describe(&folder, &error));
            logs.insert(name.to_owned(), Err(cause.clone()));
            return Err(cause);
        }
        Ok(logs.remove(name).is_some())
    }

    /// Says whether it was there.
    pub fn unsubscribe(&self, name: &str, subscription: &str) -> Result<bool, String> {
        let log = self.logs.lock().get(name).cloned().transpose()?;
        log.map_or(Ok(false), |log| log.unsubscribe(subscription))
    }

    /// For a plan that is about to be stopped, and has written out all up to `reading`: its subscription goes
    /// on from there. Says whether its source was still just there.
    pub fn release(&self, name: &str, subscription: &str, reading: Reading) -> Result<bool, String> {
        let log = self.logs.lock().get(name).cloned().transpose()?;
        log.map_or(Ok(false), |log| log.release(subscription, reading))
    }

    fn folder(&self, name: &str) -> Result<PathBuf, String> {
        validate_name(name).map(|()| self.path.join(format!("{name}{SUFFIX}")))
    }
}

fn describe(path: &Path, error: &impl fmt::Display) -> String {
    format!("cannot use {}: {error}", path.display())
}
