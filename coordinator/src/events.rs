//! The log of what happened, and why.

use std::collections::VecDeque;
use std::time::Duration;

use garua_record::suggest::printable;
use garua_record::time::{format_rfc3339, now};
use serde_json::Value;

use crate::api::{EVENT_KINDS, Event, EventQuery};
use crate::store::{Shelf, Store, StoreError};

const MAX_EVENTS: usize = 10_000;
const DEFAULT_LIMIT: usize = 1000;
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

    pub(crate) fn list(&self, query: &EventQuery) -> Vec<Event> {
        let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
        let matching =
            self.kept.iter().filter(|event| is_of_plan(event.plan.as_deref(), query.plan.as_deref()));
        match query.after {
            Some(after) => matching.filter(|event| event.id > after).take(limit).cloned().collect(),
            None => {
                let earlier = matching.clone().count().saturating_sub(limit);
                matching.skip(earlier).cloned().collect()
            }
        }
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
        let ids = |after| -> Vec<u64> {
            events
                .list(&EventQuery { after, limit: Some(2), plan: None })
                .iter()
                .map(|event| event.id)
                .collect()
        };
        assert_eq!(ids(Some(0)), [3, 4]);
        assert_eq!(ids(None), [10_001, 10_002]);
    }
}
