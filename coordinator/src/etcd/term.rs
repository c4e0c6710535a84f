//! One coordinator's time as the active one.
//!
//! Two things keep a former leader harmless. Its own clock ends the term well before etcd can give the key to
//! another, and that stops what it says to nodes and callers. And each commit swaps the leader key's value for
//! the next, so a write that is late or repeated finds another value there and does nothing.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use garua_transport::random_secret;
use parking_lot::Mutex;
use serde_json::Value;

use super::Etcd;
use crate::store::StoreError;

const LEADER: &str = "leader";
const LEASE: Duration = Duration::from_secs(10);
/// Counted from when the latest successful renewal was sent.
const HOLD: Duration = Duration::from_secs(7);
const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
const COMMIT_RETRY: Duration = Duration::from_millis(100);

/// Dropping it lets the lease run out.
pub(crate) struct Term {
    pub(crate) etcd: Arc<Etcd>,
    lease: String,
    id: String,
    commits: Mutex<u64>,
    /// Or why it has ended, which is for good.
    held_until: Mutex<Result<Instant, String>>,
}

impl Term {
    pub(crate) fn is_vacant(etcd: &Etcd) -> Result<bool, StoreError> {
        Ok(etcd.get(LEADER)?.is_none())
    }

    /// `None` if another coordinator was first.
    pub(crate) fn campaign(etcd: &Arc<Etcd>) -> Result<Option<Arc<Self>>, StoreError> {
        let held_until = Mutex::new(Ok(Instant::now() + HOLD));
        let (lease, id) = (etcd.grant(LEASE)?, random_secret());
        let term = Arc::new(Self { etcd: etcd.clone(), lease, id, commits: Mutex::new(0), held_until });
        if !etcd.swap(LEADER, None, &term.mark(0), &term.lease, &[])? {
            return Ok(None);
        }
        let renewed = Arc::downgrade(&term);
        let renewing =
            thread::Builder::new().name("etcd-lease".into()).spawn(move || keep_renewing(&renewed));
        renewing.map_err(StoreError::new)?;
        Ok(Some(term))
    }

    /// Fails once the term has ended. Does not block.
    pub(crate) fn check(&self) -> Result<(), StoreError> {
        let mut held_until = self.held_until.lock();
        if held_until.as_ref().is_ok_and(|until| *until <= Instant::now()) {
            *held_until = Err(format!("its lease in etcd was not renewed for {HOLD:?}"));
        }
        held_until.as_ref().map(drop).map_err(StoreError::new)
    }

    /// Gives the first reason for which it ended. Does not block.
    pub(super) fn end(&self, reason: impl ToString) -> StoreError {
        let mut held_until = self.held_until.lock();
        let reason = held_until.clone().err().unwrap_or_else(|| reason.to_string());
        *held_until = Err(reason.clone());
        StoreError::new(reason)
    }

    /// Lets another take over at once.
    pub(crate) fn resign(&self) {
        self.end("it has resigned");
        self.etcd.revoke(&self.lease);
    }

    /// Makes all the changes or none. A failure ends the term, since either may be the case.
    pub(crate) fn commit(&self, changes: &[Value]) -> Result<(), StoreError> {
        let mut commits = self.commits.lock();
        let (old, new, began) = (self.mark(*commits), self.mark(*commits + 1), Instant::now());
        loop {
            self.check()?;
            match self.etcd.swap(LEADER, Some(&old), &new, &self.lease, changes) {
                Ok(true) => break,
                Ok(false) => return Err(self.end("it no longer holds the leader key in etcd")),
                Err(error) if began.elapsed() >= HOLD => return Err(self.end(error)),
                Err(_) => thread::sleep(COMMIT_RETRY),
            }
        }
        *commits += 1;
        Ok(())
    }

    fn mark(&self, commits: u64) -> String {
        format!("{} {commits}", self.id)
    }

    fn renew(&self) -> Result<(), StoreError> {
        let sent = Instant::now();
        // Unlike a renewal, the read needs a quorum, so a member that is cut off cannot prolong the term.
        let is_ours = self.etcd.renew(&self.lease)?
            && self.etcd.get(LEADER)?.is_some_and(|mark| mark.starts_with(self.id.as_bytes()));
        if !is_ours {
            self.end("it no longer holds the leader key in etcd");
        } else if let Ok(until) = &mut *self.held_until.lock()
            && Instant::now() < *until
        {
            *until = sent + HOLD;
        }
        Ok(())
    }
}

fn keep_renewing(term: &Weak<Term>) {
    let mut is_failing = false;
    loop {
        thread::sleep(RENEWAL_PERIOD);
        let Some(term) = term.upgrade().filter(|term| term.check().is_ok()) else { return };
        let renewed = term.renew();
        if let (Err(error), false) = (&renewed, is_failing) {
            tracing::warn!("cannot renew the lease: {error}");
        }
        is_failing = renewed.is_err();
    }
}
