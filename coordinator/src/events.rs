//! The log of what happened, and why.

use std::collections::VecDeque;
use std::time::Duration;

use garua_record::suggest::printable;
use garua_record::time::{format_rfc3339, now};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::api::{EVENT_KINDS, Event};
use crate::store::{Shelf, Store, StoreError};

const MAX_EVENTS: usize = 10_000;
const MAX_AGE: Duration = Duration::from_secs(3650 * 86_400);
const MAX_MESSAGE_CHARS: usize = 2000;

pub(crate) struct Events {
    store: Store,
    kept: VecDeque<Logged>,
    first_id: u64,
}

/// An [`Event`] that takes a third of the memory. In JSON the two are the same.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Logged {
    pub(crate) id: u64,
    pub(crate) time: Box<str>,
    pub(crate) kind: Box<str>,
    pub(crate) plan: Option<Box<str>>,
    pub(crate) node: Option<Box<str>>,
    pub(crate) message: Box<str>,
    details: Box<RawValue>,
}

impl From<&Logged> for Event {
    fn from(logged: &Logged) -> Self {
        let Logged { id, time, kind, plan, node, message, details } = logged.clone();
        Self {
            id,
            time: time.into(),
            kind: kind.into(),
            plan: plan.map(String::from),
            node: node.map(String::from),
            message: message.into(),
            details: serde_json::from_str(details.get()).unwrap_or_default(),
        }
    }
}

/// What an event is about.
#[derive(Clone, Copy, Default)]
pub(crate) struct About<'a> {
    pub(crate) plan: Option<&'a str>,
    pub(crate) node: Option<&'a str>,
}

impl<'a> About<'a> {
    pub(crate) fn plan(plan: &'a str) -> Self {
        Self { plan: Some(plan), node: None }
    }

    pub(crate) fn node(node: &'a str) -> Self {
        Self { plan: None, node: Some(node) }
    }
}

impl Events {
    pub(crate) fn load(store: &Store, first_id: u64) -> Result<Self, StoreError> {
        let mut kept: Vec<Logged> = store.load(Shelf::Events)?.into_iter().map(|(_, event)| event).collect();
        kept.sort_by_key(|event| event.id);
        Ok(Self { store: store.clone(), kept: kept.into(), first_id })
    }

    pub(crate) fn record(&mut self, kind: &str, about: About<'_>, message: &str, details: Value) {
        self.record_past(Duration::ZERO, kind, about, message, details);
    }

    pub(crate) fn record_past(
        &mut self,
        age: Duration,
        kind: &str,
        about: About<'_>,
        message: &str,
        details: Value,
    ) {
        debug_assert!(EVENT_KINDS.contains(&kind), "{kind}");
        let event = Logged {
            id: self.kept.back().map_or(1, |last| last.id + 1).max(self.first_id),
            time: format_rfc3339(now() - age.min(MAX_AGE).as_micros() as i64).into(),
            kind: kind.into(),
            plan: about.plan.map(Box::from),
            node: about.node.map(Box::from),
            message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
            details: to_raw_value(&details).unwrap_or_default(),
        };
        tracing::info!("{}", printable(&event.message));
        self.store.put(Shelf::Events, event.id, &event);
        self.kept.push_back(event);
        if self.kept.len() > MAX_EVENTS
            && let Some(oldest) = self.kept.pop_front()
        {
            self.store.remove(Shelf::Events, oldest.id);
        }
    }

    /// Oldest first.
    pub(crate) fn after(&self, id: u64) -> impl DoubleEndedIterator<Item = &Logged> {
        self.kept.range(self.kept.partition_point(|event| event.id <= id)..)
    }
}

/// Whether what is about `subject` belongs in a list for `plan`, as that about its shares does.
pub(crate) fn is_of_plan(subject: Option<&str>, plan: Option<&str>) -> bool {
    plan.is_none() || subject == plan || subject.map(|name| garua_plan::split_share_name(name).0) == plan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_logged_and_stored_reads_as_the_event_of_the_api() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let mut events = Events::load(&store, 0).unwrap();
        let details = serde_json::json!({ "to": "b", "moves": [1.5, null] });
        events.record("move-done", About { plan: Some("p"), node: Some("a") }, "\"é\"", details.clone());
        let logged = events.after(0).next().unwrap();
        let stored: Event = store.get(Shelf::Events, 1).unwrap();
        assert_eq!((&stored, &stored.details), (&Event::from(logged), &details));
        assert_eq!(serde_json::to_string(logged).unwrap(), serde_json::to_string(&stored).unwrap());
    }

    #[test]
    fn the_log_keeps_the_latest_events_in_order_on_disk_too() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let mut events = Events::load(&store, 0).unwrap();
        for _ in 0..MAX_EVENTS + 2 {
            events.record("node-up", About::default(), "", Value::Null);
        }
        let events = Events::load(&store, 0).unwrap();
        let ids = |after| Vec::from_iter(events.after(after).take(2).map(|event| event.id));
        assert_eq!(ids(0), [3, 4]);
        assert_eq!(ids(10_000), [10_001, 10_002]);
    }
}
