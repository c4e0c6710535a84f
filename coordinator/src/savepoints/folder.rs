//! The folder of savepoints. Each is `NAME.savepoint`, and `NAME.draft` until it is whole.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::StatusCode;
use garua_plan::validate_name;
use garua_record::suggest::{fix_for, quote};
use garua_record::time::format_rfc3339;
use parking_lot::Mutex;

use super::file::read_label;
use super::{SavepointError, on_disk, verify_savepoint};
use crate::CoordinatorError;
use crate::api::Savepoint;
use crate::folder::unusable;
use crate::refusal::Refusal;

const MAX_SAVEPOINTS: usize = 256;
const MAX_DRAFTS: usize = 8;
const MAX_SAVEPOINT_BYTES: u64 = 64 << 30;

/// A savepoint leaves this much of the disk to the coordinator's own state.
const HEADROOM_BYTES: u64 = 64 << 20;

const WHOLE: &str = ".savepoint";
const DRAFT: &str = ".draft";

/// Its methods block, unless they are async.
pub(crate) struct Savepoints {
    path: PathBuf,
    drafts: Mutex<BTreeSet<String>>,
}

/// A savepoint being written. It holds the name, and leaves nothing behind unless it is kept.
pub(crate) struct Draft {
    folder: Arc<Savepoints>,
    name: String,
    file: File,
}

impl Savepoints {
    /// Removes the drafts that a crash has left.
    pub(crate) fn open(data: &Path) -> Result<Arc<Self>, CoordinatorError> {
        let folder = Self { path: data.join("savepoints"), drafts: Mutex::default() };
        let clear =
            || folder.names(DRAFT)?.iter().try_for_each(|name| fs::remove_file(folder.path(name, DRAFT)));
        clear().map_err(|error| unusable(&folder.path, error))?;
        Ok(Arc::new(folder))
    }

    pub(crate) fn list(&self) -> Result<Vec<Savepoint>, Refusal> {
        let names = self.names(WHOLE).map_err(|error| self.trouble(error))?;
        Ok(names.iter().map(|name| self.describe(name)).collect())
    }

    /// With its length. It can be read to its end even if it is deleted meanwhile.
    pub(crate) fn file(&self, name: &str) -> Result<(File, u64), Refusal> {
        self.with_existing(name, |path| {
            let file = File::open(path)?;
            file.metadata().map(|found| (file, found.len()))
        })
    }

    pub(crate) fn delete(&self, name: &str) -> Result<(), Refusal> {
        self.with_existing(name, |path| fs::remove_file(path).and_then(|()| sync(&self.path)))
    }

    pub(crate) async fn draft(self: &Arc<Self>, name: String) -> Result<Arc<Draft>, Refusal> {
        validate_name(&name).map_err(Refusal::invalid)?;
        let folder = self.clone();
        on_disk(move || {
            let file = folder.reserve(&name)?;
            Ok(Arc::new(Draft { folder, name, file }))
        })
        .await
    }

    fn reserve(&self, name: &str) -> Result<File, Refusal> {
        let mut drafts = self.drafts.lock();
        let whole = self.names(WHOLE).map_err(|error| self.trouble(error))?;
        if whole.contains(name) || drafts.contains(name) {
            let detail = format!("there is a savepoint `{name}` already; delete it, or choose another name");
            return Err(Refusal::conflict(detail));
        }
        if whole.union(&drafts).count() >= MAX_SAVEPOINTS {
            let detail = format!("the coordinator has its limit of {MAX_SAVEPOINTS} savepoints; delete one");
            return Err(Refusal::conflict(detail));
        }
        if drafts.len() >= MAX_DRAFTS {
            return Err(Refusal::conflict(format!("{MAX_DRAFTS} savepoints are being written; try again")));
        }
        let create = || {
            fs::create_dir_all(&self.path)?;
            self.path.parent().map_or(Ok(()), sync)?;
            File::options().write(true).create(true).truncate(true).mode(0o600).open(self.path(name, DRAFT))
        };
        let file = create().map_err(|error| self.trouble(error))?;
        drafts.insert(name.to_owned());
        Ok(file)
    }

    fn with_existing<T>(&self, name: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, Refusal> {
        match validate_name(name).map_or(Err(ErrorKind::NotFound.into()), |()| work(&self.path(name, WHOLE)))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let fix = fix_for(name, self.names(WHOLE).unwrap_or_default().iter().map(String::as_str));
                Err(Refusal::not_found(format!("there is no savepoint {}; {fix}", quote(name))))
            }
            outcome => outcome.map_err(|error| self.trouble(error)),
        }
    }

    fn describe(&self, name: &str) -> Savepoint {
        let path = self.path(name, WHOLE);
        let label = File::open(&path).map_err(SavepointError::Io).and_then(|mut file| read_label(&mut file));
        Savepoint {
            name: name.to_owned(),
            plan: label.as_ref().ok().map(|label| label.plan.clone()),
            taken_at: label.as_ref().ok().map(|label| format_rfc3339(label.taken_at_micros)),
            bytes: fs::metadata(&path).map_or(0, |found| found.len()),
            problem: label.err().map(|error| error.to_string()),
        }
    }

    fn names(&self, ending: &str) -> io::Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        let entries = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(names),
            entries => entries?,
        };
        for entry in entries {
            let file_name = entry?.file_name();
            let name = file_name.to_str().and_then(|name| name.strip_suffix(ending));
            names.extend(name.filter(|name| validate_name(name).is_ok()).map(String::from));
        }
        Ok(names)
    }

    fn path(&self, name: &str, ending: &str) -> PathBuf {
        self.path.join(format!("{name}{ending}"))
    }

    fn trouble(&self, error: io::Error) -> Refusal {
        let path = self.path.display();
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => Refusal::new(
                StatusCode::INSUFFICIENT_STORAGE,
                format!("the coordinator has no room for the savepoint in {path}: {error}"),
            ),
            _ => Refusal::internal(format!("the coordinator cannot use {path}: {error}")),
        }
    }
}

impl Draft {
    pub(crate) async fn append(self: &Arc<Self>, bytes: Vec<u8>) -> Result<(), Refusal> {
        let draft = self.clone();
        on_disk(move || {
            let trouble = |error| draft.folder.trouble(error);
            check_size(draft.file.metadata().map_err(trouble)?.len() + bytes.len() as u64)?;
            // Some file systems tell no size.
            let disk = rustix::fs::fstatvfs(&draft.file).ok().filter(|disk| disk.f_blocks > 0);
            if disk.is_some_and(|it| {
                it.f_bavail.saturating_mul(it.f_frsize) < HEADROOM_BYTES + bytes.len() as u64
            }) {
                let cause = format!("less than {} MiB would be left", HEADROOM_BYTES >> 20);
                return Err(trouble(io::Error::new(ErrorKind::StorageFull, cause)));
            }
            (&draft.file).write_all(&bytes).map_err(trouble)
        })
        .await
    }

    /// Lists it, provided that all of it reads back.
    pub(crate) async fn keep(self: Arc<Self>) -> Result<Savepoint, Refusal> {
        on_disk(move || {
            let Self { folder, name, file } = &*self;
            let (path, trouble) = (folder.path(name, DRAFT), |error| folder.trouble(error));
            verify_savepoint(File::open(&path).map_err(trouble)?)
                .map_err(|error| unreadable(name, &error))?;
            file.sync_all().and_then(|()| fs::rename(&path, folder.path(name, WHOLE))).map_err(trouble)?;
            sync(&folder.path).map_err(trouble)?;
            Ok(folder.describe(name))
        })
        .await
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.path(&self.name, DRAFT));
        self.folder.drafts.lock().remove(&self.name);
    }
}

pub(crate) fn check_size(bytes: u64) -> Result<(), Refusal> {
    let detail = || format!("the savepoint is over the limit of {} GiB", MAX_SAVEPOINT_BYTES >> 30);
    (bytes <= MAX_SAVEPOINT_BYTES)
        .then_some(())
        .ok_or_else(|| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, detail()))
}

pub(super) fn unreadable(name: &str, error: &SavepointError) -> Refusal {
    let detail = format!("cannot read savepoint `{name}`: {error}");
    if matches!(error, SavepointError::Io(_)) { Refusal::internal(detail) } else { Refusal::invalid(detail) }
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
