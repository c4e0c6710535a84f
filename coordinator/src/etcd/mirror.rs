//! The store's entries in memory, with a thread that writes their changes to etcd in order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use bytes::Bytes;
use garua_transport::random_secret;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::{Etcd, Term};
use crate::store::{Entries, StoreError, damaged};

const STATE: &str = "state/";
const PARTS: &str = "parts/";
/// Begins a value that is a count of parts and their folder. No JSON begins with it.
const IN_PARTS: &str = "@";

/// By default etcd takes 128 operations in a transaction, and 1.5 MiB in a request.
const MAX_BATCH_CHANGES: usize = 100;
const MAX_BATCH_BYTES: usize = 256 << 10;
const MAX_WHOLE_BYTES: usize = 64 << 10;
const PART_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 16 << 20;
/// More than a store has entries, so that a whole one can be copied in.
const MAX_WAITING_WRITES: usize = 32 << 10;

pub(crate) struct Mirror {
    pub(crate) term: Arc<Term>,
    entries: Mutex<Entries>,
    writes: SyncSender<Write>,
}

enum Write {
    Set(String, Option<Bytes>),
    /// Answered once all before it is committed, and dropped if that fails.
    Flush(SyncSender<()>),
}

struct Writer {
    term: Arc<Term>,
    /// The folder of each entry that is in parts.
    folders: HashMap<String, String>,
    /// By name, since a transaction may change a key only once.
    batch: BTreeMap<String, Value>,
    batch_bytes: usize,
}

impl Mirror {
    /// Begins with nothing, whatever an attempt that was broken off has left.
    pub(crate) fn empty(term: Arc<Term>) -> Result<Self, StoreError> {
        term.commit(&[STATE, PARTS].map(|folder| term.etcd.delete_under(folder)))?;
        Self::load(term)
    }

    /// Nobody else can write during the term, so the pages that this reads are of one moment.
    pub(crate) fn load(term: Arc<Term>) -> Result<Self, StoreError> {
        let mut parts: HashMap<String, Vec<Vec<u8>>> = HashMap::new();
        for (name, part) in term.etcd.list(PARTS, PAGE_BYTES / PART_BYTES)? {
            let id = name.split('/').next().unwrap_or_default();
            parts.entry(format!("{PARTS}{id}/")).or_default().push(part);
        }
        let (mut entries, mut folders) = (Entries::new(), HashMap::new());
        for (key, mut value) in term.etcd.list(STATE, PAGE_BYTES / MAX_WHOLE_BYTES)? {
            if let Some(pointer) = value.strip_prefix(IN_PARTS.as_bytes()) {
                let pointer = String::from_utf8_lossy(pointer).into_owned();
                let (count, folder) = pointer.split_once(' ').unwrap_or_default();
                let found = parts.remove(folder).filter(|found| count.parse() == Ok(found.len()));
                value = found.ok_or_else(|| damaged(&key, "parts of it are missing"))?.concat();
                folders.insert(key.clone(), folder.to_owned());
            }
            entries.insert(key, value.into());
        }
        // A leader died between writing these and pointing at them.
        parts.keys().try_for_each(|folder| term.commit(&[term.etcd.delete_under(folder)]))?;

        let (writes, waiting) = sync_channel(MAX_WAITING_WRITES);
        let writer = Writer { term: term.clone(), folders, batch: BTreeMap::new(), batch_bytes: 0 };
        let writing =
            std::thread::Builder::new().name("etcd-writer".into()).spawn(move || writer.run(&waiting));
        writing.map_err(StoreError::new)?;
        Ok(Self { term, entries: Mutex::new(entries), writes })
    }

    /// One entry that is too small to be in parts.
    pub(crate) fn peek(etcd: &Etcd, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        etcd.get(&format!("{STATE}{key}"))
    }

    pub(crate) fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock()
    }

    /// `None` removes the entry. Does not block; a failure ends the term.
    pub(crate) fn set(&self, key: String, value: Option<Bytes>) {
        let mut entries = self.entries();
        match &value {
            Some(value) => entries.insert(key.clone(), value.clone()),
            None => entries.remove(&key),
        };
        self.send(Write::Set(key, value));
    }

    pub(crate) fn flush(&self) -> Result<(), StoreError> {
        let (done, flushed) = sync_channel(1);
        self.send(Write::Flush(done));
        flushed.recv().map_err(|_| self.term.end("its writes to etcd have stopped"))?;
        self.term.check()
    }

    fn send(&self, write: Write) {
        if self.writes.try_send(write).is_err() {
            self.term.end(format!("etcd is {MAX_WAITING_WRITES} writes behind"));
        }
    }
}

impl Writer {
    /// Until the mirror is dropped or the term ends.
    fn run(mut self, waiting: &Receiver<Write>) -> Result<(), StoreError> {
        while let Ok(first) = waiting.recv() {
            for write in [first].into_iter().chain(waiting.try_iter()) {
                match write {
                    Write::Set(key, value) => self.set(key, value)?,
                    Write::Flush(done) => {
                        self.commit()?;
                        let _ = done.send(());
                    }
                }
            }
            self.commit()?;
        }
        Ok(())
    }

    fn set(&mut self, key: String, value: Option<Bytes>) -> Result<(), StoreError> {
        if self.batch.len() >= MAX_BATCH_CHANGES || self.batch_bytes >= MAX_BATCH_BYTES {
            self.commit()?;
        }
        let (etcd, name) = (&self.term.etcd, format!("{STATE}{key}"));
        if let Some(old) = self.folders.remove(&key) {
            self.batch.insert(old.clone(), etcd.delete_under(&old));
        }
        let change = match value {
            None => etcd.delete(&name),
            Some(value) if value.len() <= MAX_WHOLE_BYTES => {
                self.batch_bytes += value.len();
                etcd.put(&name, &value)
            }
            // The parts count only once the batch points at them, so the entry changes all at once.
            Some(value) => {
                let folder = format!("{PARTS}{}/", random_secret());
                for (number, part) in value.chunks(PART_BYTES).enumerate() {
                    self.term.commit(&[etcd.put(&format!("{folder}{number:08}"), part)])?;
                }
                let pointer = format!("{IN_PARTS}{} {folder}", value.len().div_ceil(PART_BYTES));
                self.folders.insert(key, folder);
                etcd.put(&name, pointer.as_bytes())
            }
        };
        self.batch.insert(name, change);
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        self.batch_bytes = 0;
        let changes: Vec<Value> = std::mem::take(&mut self.batch).into_values().collect();
        if changes.is_empty() { Ok(()) } else { self.term.commit(&changes) }
    }
}
