//! Going on from a state that may be out of date, as that of a backup is.
//!
//! Nobody knows which numbers were given out after the backup, so all numbering leaps to the clock's
//! milliseconds, which have risen faster. That holds however often one backup is restored.

use std::collections::BTreeMap;
use std::time::Duration;

use garua_node::protocol::RunReport;
use garua_record::time::{format_rfc3339, now};
use garua_transport::PeerName;
use serde_json::json;

use crate::events::{About, Events};
use crate::nodes::{DOWN_AFTER, Nodes};
use crate::run::Run;
use crate::store::{Entries, Shelf, Store};

/// A region may have had other leaders since the backup, which report later than those that it names.
pub(crate) const CONFIRM_WITHIN: Duration = DOWN_AFTER;

/// When the backup was made, in milliseconds. It is there until a coordinator has started on it.
const RESTORED_FROM: &str = "restored-from";
/// No number below this has been given out since the latest restore.
const FIRST_ID: &str = "first-id";

/// Revisions leap by 2^32 at each start, so they get that much for each second.
const REVISION_BITS_PER_MS: u32 = 22;
/// The year 2100. A clock beyond it would overflow revisions.
const LATEST_MS: u64 = 4_102_444_800_000;

pub(crate) struct Restore {
    /// 0 if the state was never restored.
    pub(crate) first_id: u64,
    /// `Some` at the first start after it.
    made_at_ms: Option<u64>,
}

/// Puts a backup's entries into an empty store.
pub(crate) fn fill(store: &Store, entries: Entries, made_at_micros: i64) {
    entries.into_iter().for_each(|(key, value)| store.put_entry(key, value));
    store.put(Shelf::Counters, RESTORED_FROM, &millis(made_at_micros));
}

impl Restore {
    pub(crate) fn of(counters: &BTreeMap<String, u64>) -> Self {
        let made_at_ms = counters.get(RESTORED_FROM).map(|ms| LATEST_MS.min(*ms));
        let leap = made_at_ms.map(|ms| ms.max(millis(now())));
        Self { first_id: counters.get(FIRST_ID).copied().max(leap).unwrap_or(0), made_at_ms }
    }

    /// Does nothing but at the first start after a restore.
    pub(crate) fn complete(&self, store: &Store, runs: &mut BTreeMap<String, Run>, events: &mut Events) {
        let Some(made_at_ms) = self.made_at_ms else { return };
        store.put(Shelf::Counters, FIRST_ID, &self.first_id);
        for run in runs.values_mut().filter(|run| !run.has_ended()) {
            run.revision = run.revision.max(self.first_id << REVISION_BITS_PER_MS);
            // These moves may have been made, and undone by later ones.
            run.moving = None;
            run.queue.clear();
            run.unconfirmed = true;
            store.put(Shelf::Runs, run.name(), run);
        }
        let made_at = format_rfc3339(made_at_ms as i64 * 1000);
        let message = format!("the coordinator was restored to its state of {made_at}");
        events.record("coordinator-restored", About::default(), &message, json!({ "made_at": made_at }));
        store.remove(Shelf::Counters, RESTORED_FROM);
    }
}

/// The nodes have had their time to report. A run that none of them has is over, and must not start again.
pub(crate) fn confirm(run: &mut Run, nodes: &Nodes) {
    let has_it = |name: &PeerName| nodes.get(name)?.has_run(run.id);
    if nodes.keys().any(|name| has_it(name) == Some(true)) {
        run.unconfirmed = false;
    } else if let Some(node) = run.active_nodes().into_iter().find(|name| has_it(name).is_some()) {
        run.live.ended_unseen =
            Some(format!("node `{node}` no longer has it: since the backup, the run has ended"));
    }
}

/// The node is about to be told to stop a run that the backup did not know.
pub(crate) fn record_unknown(events: &mut Events, node: &str, RunReport { run, plan, .. }: &RunReport) {
    let message = format!(
        "run {run} of plan `{plan}` is stopped on node `{node}`, because the restored coordinator has no \
         record of it; apply the plan again if it is wanted"
    );
    let about = About { plan: Some(plan), node: Some(node) };
    events.record("run-unknown", about, &message, json!({ "run": run }));
}

fn millis(micros: i64) -> u64 {
    u64::try_from(micros / 1000).unwrap_or(0).min(LATEST_MS)
}
