//! The log of what happened, and why.

use std::collections::VecDeque;
use std::time::Duration;

use garua_record::suggest::printable;
use garua_record::time::{format_rfc3339, now};
use serde_json::Value;

use crate::api::{EVENT_KINDS, Event};
use crate::store::{Shelf, Store, StoreError};

const MAX_EVENTS: usize = 10_000;
const MAX_AGE: Duration = Duration::from_secs(3650 * 86_400);
const MAX_MESSAGE_CHARS: usize = 2000;

pub(crate) struct Events {
    store: Store,
    kept: VecDeque<Event>,
    first_id: u64,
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
        let mut kept: Vec<Event> = store.load(Shelf::Events)?.into_iter().map(|(_, event)| event).collect();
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
        let event = Event {
            id: self.kept.back().map_or(1, |last| last.id + 1).max(self.first_id),
            time: format_rfc3339(now() - age.min(MAX_AGE).as_micros() as i64),
            kind: kind.to_owned(),
            plan: about.plan.map(String::from),
            node: about.node.map(String::from),
            message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
            details,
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
    pub(crate) fn after(&self, id: u64) -> impl DoubleEndedIterator<Item = &Event> {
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
