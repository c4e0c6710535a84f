//! Whether a sender may go on while its journal has a backlog.

use garua_record::time::SECOND;
use garua_stage::Spool;

/// Probes go out every second meanwhile.
const CUT_OFF_AFTER: i64 = 2 * SECOND;
const STALLED_AFTER: i64 = SECOND;

/// A receiver that is merely slow slows its sender. One that takes nothing does not, since the sender's site
/// has its own work to do. While a backlog drains, three records may join it for every four that leave.
#[derive(Default)]
pub(super) struct Spooling {
    /// Since when messages have waited with no frame from the receiver, and with no acknowledgement of any.
    silent_since: Option<i64>,
    stalled_since: Option<i64>,
    /// In quarters of a record.
    earned: i64,
    is_on: bool,
}

impl Spooling {
    pub(super) fn hear(&mut self, has_progressed: bool) {
        self.silent_since = None;
        self.stalled_since = self.stalled_since.filter(|_| !has_progressed);
    }

    pub(super) fn count_sent(&mut self, records: usize) {
        self.earned += 3 * records as i64;
    }

    pub(super) fn count_added(&mut self, records: usize) {
        self.earned -= if self.is_on { 0 } else { 4 * records as i64 };
    }

    pub(super) fn update(&mut self, spool: Spool, is_waiting: bool, has_backlog: bool, now: i64) {
        if !is_waiting {
            (self.silent_since, self.stalled_since) = (None, None);
        }
        let has_lasted =
            |since: &mut Option<i64>, wait| is_waiting && now - *since.get_or_insert(now) >= wait;
        let is_cut_off = has_lasted(&mut self.silent_since, CUT_OFF_AFTER);
        let is_stalled = has_lasted(&mut self.stalled_since, STALLED_AFTER);
        self.is_on = match spool {
            Spool::WhenCutOff => is_cut_off,
            Spool::WhenStalled => is_stalled,
            Spool::Always => true,
        };
        if !has_backlog {
            self.earned = 0;
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    pub(super) fn has_earned_more(&self) -> bool {
        self.earned > 0
    }
}
