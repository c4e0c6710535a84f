//! State that a key loses when it has been quiet for long.
//!
//! Whether it has lapsed is decided by the read marks of the key's own records, so results do not depend on
//! when watermarks arrive. The timer only frees memory.

use garua_plan::form::{Key, Kind, optional};
use garua_plan::{Micros, PlanError, Settings};
use garua_stage::Entry;
use serde::{Deserialize, Serialize};

pub(crate) const TTL: Key = optional(
    "ttl",
    Kind::Duration,
    "\"1h\"",
    "A key starts afresh after this long without a record; by default never.",
);

/// How long a key's value outlives its latest record. `None` is for ever.
#[derive(Clone, Copy)]
pub(crate) struct Ttl(Option<i64>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Lapsing<V> {
    /// `None` until the key's first record counts.
    latest_mark: Option<i64>,
    value: V,
}

impl<V> Lapsing<V> {
    pub(crate) fn is_new(&self) -> bool {
        self.latest_mark.is_none()
    }

    /// The value, lapsed or not, unless the key is new.
    #[inline]
    pub(crate) fn value_mut(&mut self) -> Option<&mut V> {
        self.latest_mark.map(|_| &mut self.value)
    }
}

impl Ttl {
    pub(crate) fn from_settings(settings: &Settings) -> Result<Self, PlanError> {
        match settings.get("ttl")? {
            Some(Micros(0)) => Err(settings
                .error_at("ttl", "it must be longer than zero")
                .with_fix("remove the key to keep state for ever")),
            ttl => Ok(Self(ttl.map(|Micros(ttl)| ttl))),
        }
    }

    pub(crate) fn sets_timers(self) -> bool {
        self.0.is_some()
    }

    /// The key's value, unless it starts afresh with a record read at `mark`.
    #[inline]
    pub(crate) fn current<V>(self, state: &Lapsing<V>, mark: i64) -> Option<&V> {
        let latest = state.latest_mark?;
        self.lapses_at(latest).is_none_or(|lapse| mark < lapse).then_some(&state.value)
    }

    /// Counts a record read at `mark`, and gives the value to update: `fresh` if the key starts afresh.
    #[inline]
    pub(crate) fn renew<'a, V: Default>(
        self,
        entry: &'a mut Entry<'_, Lapsing<V>>,
        mark: i64,
        fresh: impl FnOnce() -> V,
    ) -> &'a mut V {
        if self.current(entry, mark).is_none() {
            entry.value = fresh();
        }
        let latest = entry.latest_mark.map_or(mark, |latest| latest.max(mark));
        entry.latest_mark = Some(latest);
        if let Some(lapse) = self.lapses_at(latest) {
            entry.wake_at(lapse);
        }
        &mut entry.value
    }

    pub(crate) fn on_timer<V: Default>(self, time: i64, mut entry: Entry<'_, Lapsing<V>>) {
        match entry.latest_mark.and_then(|latest| self.lapses_at(latest)) {
            Some(lapse) if lapse > time => entry.wake_at(lapse),
            // The timer was set before a change of plan removed the `ttl`.
            None if !entry.is_new() => {}
            _ => entry.remove(),
        }
    }

    fn lapses_at(self, latest_mark: i64) -> Option<i64> {
        self.0.map(|ttl| latest_mark.saturating_add(ttl))
    }
}
