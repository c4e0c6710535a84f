//! The records of one key that wait for partners.

use std::collections::BTreeMap;

use garua_record::Row;
use serde::{Deserialize, Serialize};

use crate::held::Load;

/// A record's time, and its number among its key's.
pub(super) type Place = (i64, u64);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sides {
    pub(super) records: [BTreeMap<Place, Held>; 2],
    arrivals: u64,
    pub(super) load: Load,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    /// The fields of its own side, without the key.
    pub(super) fields: Row,
    /// Only kept up on a side that emits those without one.
    pub(super) has_partner: bool,
}

impl Sides {
    /// Where the next record goes.
    pub(super) fn place_at(&self, time: i64) -> Place {
        (time, self.arrivals)
    }

    pub(super) fn hold(&mut self, side: usize, time: i64, fields: Row) {
        self.load.add(Load::of(&fields));
        self.records[side].insert(self.place_at(time), Held { fields, has_partner: false });
        self.arrivals += 1;
    }

    pub(super) fn between(
        &self,
        side: usize,
        from: i64,
        until: i64,
    ) -> impl Iterator<Item = (&Place, &Held)> {
        self.records[side].range((from, 0)..=(until, u64::MAX))
    }

    pub(super) fn earliest_time(&self, side: usize) -> Option<i64> {
        self.records[side].keys().next().map(|(time, _)| *time)
    }

    /// Gives up the side's earliest record, if its time is before `limit`.
    pub(super) fn release_before(&mut self, side: usize, limit: i64) -> Option<(i64, Held)> {
        let ((time, _), held) =
            self.records[side].first_entry().filter(|first| first.key().0 < limit)?.remove_entry();
        self.load.release(Load::of(&held.fields));
        Some((time, held))
    }
}
