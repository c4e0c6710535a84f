//! One run's files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use garua_region::{Disk, FileName, seal, unseal};
use serde::{Serialize, de::DeserializeOwned};

use super::{Store, StoreError, names};
use crate::protocol::RunId;

pub(super) const PLAN: &str = "plan";
const UNFINISHED: &str = ".new";
const MAX_DAMAGED_FILES: usize = 16;

pub(crate) struct RunFolder {
    store: Arc<Store>,
    run: RunId,
    path: PathBuf,
}

impl RunFolder {
    /// Makes the folder if there is none. Each run is opened once, since its files count against the budget then.
    pub(crate) fn open(store: &Arc<Store>, run: RunId) -> io::Result<Arc<Self>> {
        let (runs, path) = (store.path.join("runs"), store.path.join(format!("runs/{run}")));
        if !path.exists() {
            fs::create_dir_all(&path)?;
            [&runs, &store.path].into_iter().try_for_each(|folder| sync_folder(folder))?;
        }
        let folder = Self { store: store.clone(), run, path };
        store.budget.add(folder.segment_bytes()?);
        Ok(Arc::new(folder))
    }

    pub(crate) fn has_room(&self) -> bool {
        !self.store.budget.usage().is_full
    }

    /// What [`Self::save_plan`] was given, if it was called.
    pub(crate) fn plan<T: DeserializeOwned>(&self) -> Result<Option<T>, StoreError> {
        let path = self.path.join(PLAN);
        let Some(bytes) = unless_missing(fs::read(&path))? else { return Ok(None) };
        unseal(&bytes).map(Some).ok_or_else(|| StoreError::Damaged(path.display().to_string()))
    }

    pub(crate) fn save_plan(&self, plan: &impl Serialize) -> io::Result<()> {
        self.replace(PLAN, &seal(plan))
    }

    /// The plan goes first, so that a run that is half removed does not start again.
    pub(crate) fn remove_all(&self) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path.join(PLAN)))?;
        sync_folder(&self.path)?;
        for key in self.store.index.scan_prefix(self.key("")).keys() {
            self.store.index.remove(key?)?;
        }
        self.store.index.flush()?;
        self.store.budget.subtract(self.segment_bytes()?);
        fs::remove_dir_all(&self.path)
    }

    /// The region and serial of each.
    pub(crate) fn manifests(&self) -> io::Result<Vec<(u32, u64)>> {
        let mut found = Vec::new();
        self.for_each_file(|name, _| {
            if let Some(FileName::Manifest { region, serial }) = name {
                found.push((region, serial));
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn segment_bytes(&self) -> io::Result<u64> {
        let mut bytes = 0;
        self.for_each_file(|name, text| {
            bytes += if let Some(FileName::Segment(_)) = name { self.length(text) } else { 0 };
            Ok(())
        })?;
        Ok(bytes)
    }

    fn for_each_file(
        &self,
        mut visit: impl FnMut(Option<FileName>, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        fs::read_dir(&self.path)?.try_for_each(|entry| match entry?.file_name().to_str() {
            Some(text) => visit(names::parse(text), text),
            None => Ok(()),
        })
    }

    fn length(&self, name: &str) -> u64 {
        fs::metadata(self.path.join(name)).map_or(0, |found| found.len())
    }

    fn key(&self, name: &str) -> Vec<u8> {
        format!("{}/{name}", self.run).into_bytes()
    }

    /// The index only saves time, so a failure to keep it stops nothing.
    fn index(&self, name: &str, length: Option<u64>) {
        let _ = match length {
            Some(length) => self.store.index.insert(self.key(name), &length.to_be_bytes()),
            None => self.store.index.remove(self.key(name)),
        };
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let unfinished = self.path.join(format!("{name}{UNFINISHED}"));
        write_synced(&unfinished, bytes)?;
        fs::rename(&unfinished, self.path.join(name))?;
        sync_folder(&self.path)
    }

    fn forget(&self, name: FileName) -> PathBuf {
        let text = names::format(name);
        if let FileName::Segment(_) = name {
            self.index(&text, None);
            self.store.budget.subtract(self.length(&text));
        }
        self.path.join(text)
    }
}

impl Disk for RunFolder {
    fn list(&self, is_whole: fn(&[u8]) -> bool, found: &mut dyn FnMut(FileName)) -> io::Result<()> {
        self.for_each_file(|name, text| {
            let Some(name) = name else {
                return if text.ends_with(UNFINISHED) {
                    fs::remove_file(self.path.join(text))
                } else {
                    Ok(())
                };
            };
            let length = self.length(text);
            let is_indexed = || {
                self.store
                    .index
                    .get(self.key(text))
                    .is_ok_and(|it| it.as_deref() == Some(&length.to_be_bytes()))
            };
            if matches!(name, FileName::Segment(_)) && !is_indexed() {
                if !self.read(name).is_ok_and(|bytes| is_whole(&bytes)) {
                    return self.set_aside(name);
                }
                // A process that was killed may have written it, and not synced it.
                File::open(self.path.join(text))?.sync_data()?;
                self.index(text, Some(length));
            }
            found(name);
            Ok(())
        })?;
        sync_folder(&self.path)
    }

    fn read(&self, name: FileName) -> io::Result<Vec<u8>> {
        fs::read(self.path.join(names::format(name)))
    }

    fn write(&self, name: FileName, bytes: &[u8]) -> io::Result<()> {
        let text = names::format(name);
        // The index waits for a slow disk too.
        self.store.writes.time(|| {
            if let FileName::Segment(_) = name {
                write_synced(&self.forget(name), bytes).and_then(|()| sync_folder(&self.path))?;
                self.store.budget.add(bytes.len() as u64);
                self.index(&text, Some(bytes.len() as u64));
                self.store.flush_index_after(bytes.len() as u64);
            } else {
                self.replace(&text, bytes)?;
            }
            self.store.budget.look_at_file_system();
            Ok(())
        })
    }

    fn remove(&self, name: FileName) -> io::Result<()> {
        self.store.writes.time(|| unless_missing(fs::remove_file(self.forget(name))).map(drop))
    }

    fn set_aside(&self, name: FileName) -> io::Result<()> {
        let aside = self.store.path.join("damaged");
        fs::create_dir_all(&aside)?;
        let mut kept: Vec<fs::DirEntry> = fs::read_dir(&aside)?.collect::<Result<_, _>>()?;
        kept.sort_by_cached_key(|entry| entry.metadata().and_then(|found| found.modified()).ok());
        kept.iter().rev().skip(MAX_DAMAGED_FILES - 1).for_each(|oldest| drop(fs::remove_file(oldest.path())));
        let target = aside.join(format!("{}-{}", self.run, names::format(name)));
        if unless_missing(fs::rename(self.forget(name), &target))?.is_some() {
            self.store.budget.count_set_aside();
            tracing::warn!("a damaged or unfinished file was set aside as {}", target.display());
        }
        Ok(())
    }
}

/// A file that cannot be written whole is removed, so that it takes no room.
fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let written =
        File::create(path).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()));
    written.inspect_err(|_| drop(fs::remove_file(path)))
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(folder: &RunFolder) -> Vec<String> {
        let mut found = Vec::new();
        folder.list(|bytes| bytes == b"whole", &mut |name| found.push(names::format(name))).unwrap();
        found.sort();
        found
    }

    #[test]
    fn what_a_crash_has_torn_is_set_aside_and_the_budget_follows() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::open(scratch.path(), Some(20)).unwrap();
        let path = scratch.path().join("runs/7");
        fs::create_dir_all(&path).unwrap();
        for (name, text) in
            [("0-0-0-1-1-0.state", "whole"), ("0-0-0-1-1-1.state", "who"), ("0.ledger.new", "")]
        {
            fs::write(path.join(name), text).unwrap();
        }
        let folder = RunFolder::open(&store, 7).unwrap();
        assert_eq!(listed(&folder), ["0-0-0-1-1-0.state"]);
        assert!(
            scratch.path().join("damaged/7-0-0-0-1-1-1.state").exists()
                && !path.join("0.ledger.new").exists()
        );
        assert_eq!((store.budget.usage().used_bytes, folder.has_room()), (5, true));

        // The index vouches for it, so it is not read.
        folder.write(names::parse("0-0-0-1-1-1.state").unwrap(), b"other").unwrap();
        assert_eq!((listed(&folder).len(), folder.has_room()), (2, false));
        folder.remove_all().unwrap();
        assert_eq!((store.budget.usage().used_bytes, store.index.len(), path.exists()), (0, 0, false));
    }
}
