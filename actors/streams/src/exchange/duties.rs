//! What the coordinator tells a node of outboxes and inboxes. The node keeps it, so as to go on without one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;

use garua_record::encoding::{decode, encode};
use serde::{Deserialize, Serialize};

use crate::log::replace_file;

const FILE: &str = "duties";
const FORMAT_VERSION: u32 = 1;

/// Outboxes go by numbers that rise, and are never used twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Duties {
    /// Of all but the horizon.
    pub digest: u64,
    /// Any outbox up to this number that is not listed is over. Of later ones nothing is said.
    pub horizon: u64,
    /// Those of its site.
    pub outboxes: BTreeMap<u64, OutboxDuty>,
    /// By plan, for the inboxes that may run on it.
    pub rosters: BTreeMap<String, Roster>,
    /// The nodes that it keeps a connection to.
    pub contacts: BTreeMap<String, Option<SocketAddr>>,
    /// Where inboxes may be restarted while no coordinator can tell of that.
    pub spare_contacts: BTreeMap<String, Option<SocketAddr>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutboxDuty {
    /// The nodes that may read it.
    pub readers: BTreeSet<String>,
    /// Nothing more is to be written to it.
    pub has_ended: bool,
}

pub type Roster = BTreeMap<u64, Member>;

/// An outbox, as its inbox is to know it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub crossing: u32,
    pub site: String,
    /// `None` until its share has started.
    pub node: Option<String>,
    /// Its share is about to start, and holds event time back already.
    pub is_awaited: bool,
}

impl Duties {
    /// No duties at all have the digest 0, as has a node that was never given any.
    pub fn sealed(mut self, horizon: u64) -> Self {
        if self != Self::default() {
            let bytes = encode(&self);
            self.digest = (bytes.len() as u64) << 32 | u64::from(crc32fast::hash(&bytes));
        }
        Self { horizon, ..self }
    }

    /// What cannot be read is sent again, since its digest is then missed.
    pub(super) fn load(folder: &Path) -> Self {
        let saved =
            std::fs::read(folder.join(FILE)).ok().and_then(|bytes| decode::<(u32, Self)>(&bytes).ok());
        let is_whole = |duties: &Self| {
            Self { digest: 0, horizon: 0, ..duties.clone() }.sealed(duties.horizon) == *duties
        };
        saved.filter(|(version, duties)| *version == FORMAT_VERSION && is_whole(duties)).unwrap_or_default().1
    }

    pub(super) fn save(&self, folder: &Path) -> Result<(), String> {
        let bytes = encode(&(FORMAT_VERSION, self));
        let saved = std::fs::create_dir_all(folder).and_then(|()| replace_file(&folder.join(FILE), &bytes));
        saved.map_err(|error| format!("cannot use {}: {error}", folder.display()))
    }
}
