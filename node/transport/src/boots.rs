//! The starts of a node's data folder, which tell it from a copy.
//!
//! Each start adds a random id to the folder's history. A copy shares the history up to when it was taken, and
//! differs from then on. Whoever remembers one [`Boot`] of a node can so tell whether a history goes on from it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use garua_record::encoding::encode;
use serde::{Deserialize, Serialize};

use crate::{TransportError, secret};

const FILE_NAME: &str = "boots.keys";
/// They must fit a hello.
const MAX_BOOTS: usize = 16;
const KERNEL_BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// One start of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    number: u64,
    id: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boots {
    count: u64,
    /// The latest first.
    ids: Vec<u64>,
}

/// The present start of a node, as its folder has recorded it.
#[derive(Clone, Default)]
pub(crate) struct Start {
    pub(crate) boots: Boots,
    /// Equal for one folder under one running kernel, where its lock lets one process run at a time.
    pub(crate) place: u64,
    /// The file, and what it held before.
    earlier: Option<(PathBuf, Boots)>,
}

impl Boots {
    pub fn latest(&self) -> Option<Boot> {
        self.ids.first().map(|&id| Boot { number: self.count, id })
    }

    /// Whether `boot` is one of these, or is too long ago to tell.
    pub fn may_follow(&self, boot: Boot) -> bool {
        boot.number <= self.count && self.id_of(boot.number).is_none_or(|id| id == boot.id)
    }

    pub(crate) fn contains(&self, boot: Boot) -> bool {
        self.id_of(boot.number) == Some(boot.id)
    }

    fn id_of(&self, number: u64) -> Option<u64> {
        self.ids.get(usize::try_from(self.count.checked_sub(number)?).ok()?).copied()
    }

    pub(crate) fn load(dir: &Path) -> Result<Self, TransportError> {
        Ok(secret::load(&dir.join(FILE_NAME))?.unwrap_or_default())
    }

    pub(crate) fn and_another(&self) -> Self {
        let ids = [u64::from_le_bytes(secret::random_bytes())].into_iter().chain(self.ids.iter().copied());
        Self { count: self.count.saturating_add(1), ids: ids.take(MAX_BOOTS).collect() }
    }
}

impl Start {
    /// It is on disk before anybody hears of it, or a power cut would make the folder look like a copy.
    pub(crate) fn record(dir: &Path) -> Result<Self, TransportError> {
        let (path, earlier) = (dir.join(FILE_NAME), Boots::load(dir)?);
        let boots = earlier.and_another();
        secret::save(&path, &boots)?;
        let folder = fs::metadata(dir).map_err(|error| TransportError::file(dir, error))?;
        let place = (fs::read(KERNEL_BOOT_ID).unwrap_or_default(), folder.dev(), folder.ino());
        Ok(Self { boots, place: secret::fingerprint(&encode(&place)), earlier: Some((path, earlier)) })
    }

    /// Or a copy that is started again and again would outgrow the history that gives it away.
    pub(crate) fn withdraw(&self) -> Result<(), TransportError> {
        self.earlier.iter().try_for_each(|(path, earlier)| secret::save(path, earlier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(boots: &Boots, starts: usize) -> Boots {
        (0..starts).fold(boots.clone(), |boots, _| boots.and_another())
    }

    #[test]
    fn a_history_follows_its_own_boots_however_long_ago() {
        let known = after(&Boots::default(), 3);
        for starts in [0, 1, MAX_BOOTS - 1, MAX_BOOTS, 1000] {
            assert!(after(&known, starts).may_follow(known.latest().unwrap()), "{starts}");
        }
    }

    #[test]
    fn a_copy_does_not_follow_a_later_boot_of_the_original() {
        let copied = after(&Boots::default(), 3);
        for (of_original, of_copy) in [(1, 0), (1, 1), (1, MAX_BOOTS), (2, 1), (1000, 1)] {
            let known = after(&copied, of_original).latest().unwrap();
            assert!(!after(&copied, of_copy).may_follow(known), "{of_original}, {of_copy}");
        }
    }
}
