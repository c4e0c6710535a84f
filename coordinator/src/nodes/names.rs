//! Which key, and which copy of its data folder, a node's name belongs to.

use std::collections::BTreeMap;
use std::time::Instant;

use garua_transport::{Boot, COPY_ADVICE, Claim, Denial};
use serde_json::json;

use crate::events::{About, Events};
use crate::nodes::revocations::Revocations;
use crate::nodes::{DOWN_AFTER, MAX_NODES, Node, NodeRecord, Nodes};
use crate::store::{Shelf, Store};

/// For each name. Once there are as many, every key but the present one is refused.
const MAX_RETIRED_KEYS: usize = 32;

/// The parts of the state that names are decided on.
pub(crate) struct Names<'a> {
    pub(crate) records: &'a mut BTreeMap<String, NodeRecord>,
    pub(crate) nodes: &'a Nodes,
    pub(crate) events: &'a mut Events,
    pub(crate) revocations: &'a mut Revocations,
    pub(crate) store: &'a Store,
    pub(crate) loaded_at: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Admitted {
    AsItself,
    AsReplacement,
}

impl Names<'_> {
    pub(crate) fn belongs_to_another(&self, name: &str, public_key: &[u8]) -> bool {
        self.records.get(name).is_some_and(|record| record.public_key != public_key)
    }

    /// A name belongs to the first key that asks for it, until its holder is down.
    pub(crate) fn admit(&mut self, name: &str, public_key: &[u8], now: Instant) -> Result<Admitted, Denial> {
        self.refuse_revoked(public_key)?;
        let admitted = match self.records.get(name) {
            Some(record) if record.public_key == public_key => return Ok(Admitted::AsItself),
            Some(record) if record.has_retired(public_key) => return Err(replaced(name).into()),
            Some(record) => {
                // One that has just been given the name has yet to report.
                let held_for = now.saturating_duration_since(record.given_at.unwrap_or(self.loaded_at));
                if held_for < DOWN_AFTER || self.nodes.get(name).is_some_and(|holder| !holder.is_down()) {
                    return Err(Denial::ForNow(format!(
                        "the name `{name}` belongs to another node, which is silent but not yet down; this one \
                         replaces it after {} s of silence",
                        self.nodes.get(name).map_or(DOWN_AFTER, Node::down_after).as_secs()
                    )));
                }
                Admitted::AsReplacement
            }
            None if self.records.len() >= MAX_NODES => {
                return Err(format!("the cluster has its limit of {MAX_NODES} nodes").into());
            }
            None => Admitted::AsItself,
        };
        self.give(name, public_key, None, now);
        Ok(admitted)
    }

    /// Lets a node with a certificate connect, unless its key is revoked or its folder is a stale copy.
    pub(crate) fn vet(&mut self, name: &str, claim: &Claim, now: Instant) -> Result<(), Denial> {
        self.refuse_revoked(&claim.public_key)?;
        let boot = claim.boots.latest();
        match self.records.get_mut(name) {
            Some(record) if record.public_key == claim.public_key => {
                if record.boot.is_some_and(|known| !claim.boots.may_follow(known)) {
                    return Err(Denial::Final(format!(
                        "node `{name}` has started from another data folder since this one was copied or \
                         backed up; {COPY_ADVICE}"
                    )));
                }
                if record.boot != boot {
                    record.boot = boot;
                    self.store.put(Shelf::Nodes, name, record);
                }
            }
            Some(record)
                if record.has_retired(&claim.public_key) || record.retired_keys.len() >= MAX_RETIRED_KEYS =>
            {
                return Err(replaced(name).into());
            }
            // A key that it knows is welcome however long it was away, and gets a new certificate.
            _ if claim.has_expired => {
                return Err(format!(
                    "the key of node `{name}` is unknown, and its certificate has expired; start it on an empty folder"
                )
                .into());
            }
            _ if self.revocations.has_forgotten_any() => {
                return Err(format!(
                    "the key of node `{name}` is unknown, and may be revoked; start it on an empty folder"
                )
                .into());
            }
            // No key is certified before it is saved, so this one is later than the backup that we came from.
            _ => {
                self.give(name, &claim.public_key, boot, now);
                self.revocations.publish(self.revocations.latest());
            }
        }
        Ok(())
    }

    fn refuse_revoked(&self, public_key: &[u8]) -> Result<(), Denial> {
        self.revocations.reason(public_key).map_or(Ok(()), |reason| Err(reason.into()))
    }

    fn give(&mut self, name: &str, public_key: &[u8], boot: Option<Boot>, now: Instant) {
        let record = self.records.entry(name.to_owned()).or_default();
        let earlier = std::mem::replace(&mut record.public_key, public_key.to_vec());
        (record.boot, record.given_at) = (boot, Some(now));
        if !earlier.is_empty() {
            if record.retired_keys.len() >= MAX_RETIRED_KEYS {
                record.retired_keys.remove(0);
            }
            self.revocations.add(&earlier, replaced(name));
            record.retired_keys.push(earlier);
            let message =
                format!("node `{name}` was replaced by one with a new data folder; the old one is refused");
            self.events.record(
                "node-replaced",
                About::node(name),
                &message,
                json!({ "old_address": record.address }),
            );
        }
        self.store.put(Shelf::Nodes, name, record);
    }
}

pub(crate) fn taken(name: &str) -> String {
    format!(
        "the name `{name}` belongs to another node, which is up; choose another name, or stop that node to replace it"
    )
}

pub(crate) fn replaced(name: &str) -> String {
    format!(
        "node `{name}` has been replaced, and the key in this data folder is no longer valid; to use this machine \
         again, start it on an empty folder under another name"
    )
}

#[cfg(test)]
mod tests {
    use garua_transport::Boots;

    use super::*;

    #[test]
    fn a_name_changes_hands_only_after_its_time_and_no_old_key_ever_returns() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let (mut records, mut events, mut now) =
            (BTreeMap::new(), Events::load(&store, 0).unwrap(), Instant::now());
        let (nodes, revocations) = (&Nodes::default(), &mut Revocations::load(&store).unwrap());
        let mut names = Names {
            records: &mut records,
            nodes,
            events: &mut events,
            revocations,
            store: &store,
            loaded_at: now,
        };
        assert_eq!(names.admit("a", &[0], now), Ok(Admitted::AsItself));
        let last = MAX_RETIRED_KEYS as u8 + 2;
        for key in 1..=last {
            assert!(matches!(names.admit("a", &[key], now), Err(Denial::ForNow(_))));
            now += DOWN_AFTER;
            assert_eq!(names.admit("a", &[key], now), Ok(Admitted::AsReplacement));
            assert_eq!(names.admit("a", &[key - 1], now + DOWN_AFTER), Err(replaced("a").into()));
        }
        for key in 0..=last {
            let claim = Claim { public_key: vec![key], boots: Boots::default(), has_expired: false };
            assert_eq!(names.vet("a", &claim, now).is_ok(), key == last, "key {key}");
        }
        let expired = |key| Claim { public_key: vec![key], boots: Boots::default(), has_expired: true };
        assert!(names.vet("a", &expired(last), now).is_ok() && names.vet("b", &expired(99), now).is_err());
        assert_eq!(records["a"].retired_keys.len(), MAX_RETIRED_KEYS);
    }
}
