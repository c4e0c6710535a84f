//! Plans with `each`. One is run as a *core*, under its own name, and a *share* for each site, as `PLAN@SITE`.
//!
//! Those are ordinary runs, so each starts, changes, fails and is cut off by itself. Applying a text makes a
//! `release` of it, changes the core, and sets each share's target. The `keeper` then brings the shares to their
//! targets as their sites allow, at the pace of the `rollout`, and gives the nodes their `duties`.

mod apply;
mod control;
mod duties;
mod keeper;
mod placing;
mod release;
mod review;
mod rollout;
mod shares;
mod showing;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_plan::{Site, share_name, split_share_name};
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::api::Version;
use crate::plans::editors::Known;
use crate::store::{Shelf, Store, StoreError, damaged};
pub(crate) use control::refuse_share;
use release::Release;
pub(crate) use rollout::Pace;
use rollout::{Baseline, Rollout};

/// Over all plans.
const MAX_SHARES: usize = 4096;

pub(crate) struct Fleets {
    store: Store,
    all: BTreeMap<String, Fleet>,
    /// The runs and nodes that a task is dealing with.
    busy: BTreeSet<String>,
    briefing: BTreeSet<PeerName>,
    /// Tells the keeper that something has changed.
    pub(crate) wake: Arc<Notify>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Fleet {
    /// From the numbers of runs.
    id: u64,
    applied_at: i64,
    /// Oldest first. Their texts are stored apart.
    pub(crate) versions: Vec<Version>,
    /// The one that the core goes by.
    latest: Arc<Release>,
    /// Those that some share still goes by.
    earlier: Vec<Arc<Release>>,
    rollout: Option<Rollout>,
    is_paused: bool,
    /// By site. They are stored apart.
    #[serde(skip)]
    shares: BTreeMap<String, Share>,
    /// Since its last share finished, the core has been seen to write all its results.
    #[serde(skip)]
    is_drained: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Share {
    /// The version that it is to have.
    target: u32,
    /// What its run was last made to match.
    settled: Option<Wish>,
    /// These two are for its next change, as the plan was applied.
    may_discard: bool,
    is_forced: bool,
    /// It is expected to start at once, and holds event time back.
    is_awaited: bool,
    /// Its sources have been told to end.
    is_leaving: bool,
    outboxes: Vec<Outbox>,
    /// Set while a rollout watches it.
    baseline: Option<Baseline>,
    #[serde(skip)]
    setback: Option<Setback>,
}

/// All that a share's text follows from, but for the numbers of its outboxes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Wish {
    version: u32,
    site: Site,
    /// The crossings whose watermarks the core needs.
    timed: BTreeSet<u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Outbox {
    /// From the numbers of runs.
    number: u64,
    crossing: u32,
    /// `None` until a run has it.
    node: Option<PeerName>,
    has_ended: bool,
}

/// A try that failed. The next is made at `retry_at`, or as soon as the wish or a node of the site is another.
struct Setback {
    cause: String,
    wish: Wish,
    boots: Vec<u64>,
    retry_at: Instant,
    pause: Duration,
}

impl Fleets {
    pub(crate) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut all: BTreeMap<String, Fleet> = store.load(Shelf::Fleets)?.into_iter().collect();
        for (name, share) in store.load::<Share>(Shelf::Shares)? {
            let (plan, site) = split_share_name(&name);
            let site = site.ok_or_else(|| damaged(&name, "it names no site"))?;
            match all.get_mut(plan) {
                Some(fleet) => drop(fleet.shares.insert(site.to_owned(), share)),
                None => store.remove(Shelf::Shares, &name),
            }
        }
        let (busy, briefing, wake) = Default::default();
        Ok(Self { store: store.clone(), all, busy, briefing, wake })
    }

    pub(crate) fn get(&self, plan: &str) -> Option<&Fleet> {
        self.all.get(plan)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.all.keys()
    }

    fn share(&self, plan: &str, site: &str) -> Option<&Share> {
        self.all.get(plan)?.shares.get(site)
    }

    fn save(&self, plan: &str) {
        self.all.get(plan).into_iter().for_each(|fleet| self.store.put(Shelf::Fleets, plan, fleet));
    }

    /// And saves it.
    fn change_share<T>(&mut self, plan: &str, site: &str, change: impl FnOnce(&mut Share) -> T) -> Option<T> {
        let share = self.all.get_mut(plan)?.shares.get_mut(site)?;
        let outcome = change(share);
        self.store.put(Shelf::Shares, share_name(plan, site), share);
        Some(outcome)
    }

    /// The plans that have records for their cores in outboxes on `node`.
    pub(crate) fn kept_on<'a>(&'a self, node: &'a PeerName) -> impl Iterator<Item = &'a String> {
        let has_one = move |share: &Share| share.outboxes.iter().any(|it| it.node.as_ref() == Some(node));
        self.all.iter().filter(move |(_, fleet)| fleet.shares.values().any(has_one)).map(|(name, _)| name)
    }
}

impl Fleet {
    pub(crate) fn version(&self) -> u32 {
        self.latest.version
    }

    pub(crate) fn plan(&self) -> &garua_plan::Fleet {
        &self.latest.plan
    }

    pub(crate) fn known<'a>(&'a self, name: &'a str) -> Known<'a> {
        let (latest, text) = (self.versions.last(), &self.latest.text);
        Known { name, run: self.id, version: self.version(), latest, text }
    }

    fn releases(&self) -> impl Iterator<Item = &Arc<Release>> {
        [&self.latest].into_iter().chain(self.earlier.iter().rev())
    }

    /// A crash between saving a fleet and its shares may leave one with a target that is gone.
    fn release(&self, version: u32) -> &Arc<Release> {
        self.releases().find(|release| release.version == version).unwrap_or(&self.latest)
    }

    /// What a site that joins now gets.
    fn version_for_newcomers(&self) -> u32 {
        self.version_before_rollout().unwrap_or(self.version())
    }

    /// While one is under way or halted: the last version that went to all sites.
    pub(crate) fn version_before_rollout(&self) -> Option<u32> {
        self.rollout.as_ref().map(|rollout| rollout.from)
    }

    fn wish(&self, version: u32, site: &Site) -> Wish {
        let timed = self.latest.crossings.iter().filter(|it| it.is_timed).map(|it| it.number).collect();
        Wish { version: self.release(version).version, site: site.clone(), timed }
    }
}

impl Share {
    fn version(&self) -> Option<u32> {
        self.settled.as_ref().map(|wish| wish.version)
    }

    fn open_outbox(&self, crossing: u32) -> Option<u64> {
        self.outboxes.iter().find(|it| it.crossing == crossing && !it.has_ended).map(|it| it.number)
    }

    /// Its run is over, or given up.
    fn end_outboxes(&mut self) {
        self.outboxes.retain(|outbox| outbox.node.is_some());
        self.outboxes.iter_mut().for_each(|outbox| outbox.has_ended = true);
    }
}

/// The name that the texts of a plan's versions are stored under. Its core has versions of its own.
pub(crate) fn texts_name(plan: &str) -> String {
    share_name(plan, "")
}
