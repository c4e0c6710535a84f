//! A node's disk, which promises no more than [`Disk`] does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use garua_instance::LogKind;
use garua_region::{Disk, FileName};
use parking_lot::{Mutex, MutexGuard};

use crate::dice::Dice;
use crate::{Path, Tally};

pub(crate) struct MemoryDisk(Mutex<Files>);

pub(crate) struct Files {
    pub(crate) all: BTreeMap<FileName, Vec<u8>>,
    /// The segments whose write never ended.
    torn: BTreeSet<FileName>,
    /// Since the last write, which synced the folder.
    removed: Vec<(FileName, Vec<u8>)>,
    /// How many faults make it refuse writes, and some reads.
    pub(crate) refusing_writes: u32,
    pub(crate) refusing_reads: u32,
    is_losing_power: bool,
    dice: Dice,
    pub(crate) tally: Tally,
}

impl MemoryDisk {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Mutex::new(Files {
            all: BTreeMap::new(),
            torn: BTreeSet::new(),
            removed: Vec::new(),
            refusing_writes: 0,
            refusing_reads: 0,
            is_losing_power: false,
            dice: Dice::new(seed),
            tally: Tally::default(),
        }))
    }

    pub(crate) fn files(&self) -> MutexGuard<'_, Files> {
        self.0.lock()
    }

    /// The power fails while `work` writes.
    pub(crate) fn cut_power(&self, work: impl FnOnce()) {
        self.files().is_losing_power = true;
        work();
        let files = &mut *self.files();
        files.is_losing_power = false;
        let back = files.removed.drain(..).filter(|_| files.dice.chance(0.5));
        files.all.extend(back);
    }
}

impl Files {
    pub(crate) fn wipe(&mut self) {
        (self.all, self.torn, self.removed) = Default::default();
    }

    pub(crate) fn some(&mut self) -> Vec<FileName> {
        let share = self.dice.pick(&[0.1, 0.3, 1.0]);
        self.all.keys().copied().filter(|_| self.dice.chance(share)).collect()
    }

    /// Each region's latest manifest, or else each log's latest segment.
    pub(crate) fn latest(&self, of_manifests: bool) -> Vec<FileName> {
        let mut latest = BTreeMap::new();
        for name in self.all.keys() {
            match name {
                FileName::Manifest { region, .. } if of_manifests => latest.insert((*region, None), *name),
                FileName::Segment(id) if !of_manifests => {
                    latest.insert((0, Some((id.series.instance, id.series.kind))), *name)
                }
                _ => None,
            };
        }
        latest.into_values().collect()
    }

    pub(crate) fn damage(&mut self, name: FileName) {
        let Some(bytes) = self.all.get_mut(&name).filter(|bytes| !bytes.is_empty()) else { return };
        let at = self.dice.below(bytes.len());
        match self.dice.below(3) {
            0 => bytes.truncate(at),
            // A missing manifest or ledger cannot be told from one that was never written.
            1 if matches!(name, FileName::Segment(_)) => drop(self.all.remove(&name)),
            _ => bytes[at] = bytes[at].wrapping_add(1),
        }
    }
}

impl Disk for MemoryDisk {
    fn list(&self, is_whole: fn(&[u8]) -> bool, found: &mut dyn FnMut(FileName)) -> io::Result<()> {
        let torn = std::mem::take(&mut self.files().torn);
        for name in torn {
            if self.files().all.get(&name).is_some_and(|bytes| !is_whole(bytes)) {
                self.set_aside(name)?;
            }
        }
        self.files().all.keys().copied().for_each(found);
        Ok(())
    }

    fn read(&self, name: FileName) -> io::Result<Vec<u8>> {
        let files = &mut *self.files();
        if files.refusing_reads > 0 && files.dice.chance(0.5) {
            return Err(io::Error::other("a simulated lack of file handles"));
        }
        files.all.get(&name).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn write(&self, name: FileName, bytes: &[u8]) -> io::Result<()> {
        let files = &mut *self.files();
        if files.refusing_writes > 0 {
            return Err(io::Error::other("a simulated full disk"));
        }
        if files.is_losing_power {
            if let FileName::Segment(_) = name {
                files.all.insert(name, bytes[..files.dice.below(bytes.len() + 1)].to_vec());
                files.torn.insert(name);
            } else if files.dice.chance(0.5) {
                files.all.insert(name, bytes.to_vec());
            }
            files.removed.retain(|(other, _)| *other != name);
            return Err(io::Error::other("a simulated power cut"));
        }
        if let FileName::Segment(id) = name {
            files.tally.count(match id.series.kind {
                LogKind::Flow => Path::FlowSegment,
                LogKind::State => Path::StateSegment,
                LogKind::Journal(_) => Path::JournalSegment,
            });
        }
        files.removed.clear();
        files.all.insert(name, bytes.to_vec());
        Ok(())
    }

    fn remove(&self, name: FileName) -> io::Result<()> {
        let files = &mut *self.files();
        files.removed.extend(files.all.remove_entry(&name));
        Ok(())
    }

    fn set_aside(&self, name: FileName) -> io::Result<()> {
        let files = &mut *self.files();
        files.all.remove(&name);
        files.tally.count(Path::SetAside);
        Ok(())
    }
}
