//! What an instance tells its meter.

use super::{Instance, Mode};
use crate::channel::Inlet;
use crate::meter::Activity;
use crate::work::Work;
use crate::{Levels, Tallies};

/// The batch that it has taken last.
pub(crate) struct InHand {
    /// With it, and with all before it.
    pub(crate) records_in: u64,
    /// When it was due at its source, by the wall clock.
    pub(crate) due: i64,
    /// By the steady clock. A source's has none.
    pub(crate) arrived_at: Option<i64>,
}

impl Instance {
    pub(crate) fn in_hand(&self) -> InHand {
        let progress = &self.core.progress;
        InHand {
            records_in: progress.counts.records_in,
            due: progress.due.last,
            arrived_at: self.core.inputs.last_arrival,
        }
    }

    /// Why it has nothing to do.
    pub(crate) fn pause(&self) -> Activity {
        match &self.work {
            Work::Sink(sink) if sink.is_stalled() => Activity::Stalled,
            _ if self.outputs.blocked_by().is_some() || self.uncommitted_share() >= 1.0 => Activity::Blocked,
            _ => Activity::Idle,
        }
    }

    pub(crate) fn tallies(&self) -> Tallies {
        let counts = self.core.progress.counts;
        Tallies {
            records_in: counts.records_in,
            records_out: counts.records_out,
            acknowledged: match self.work {
                Work::Sink(_) => counts.records_out + counts.rejected + counts.dropped,
                _ => counts.records_in,
            },
            outputs: self.outputs.active().map(|outlet| (outlet.receiver, outlet.traffic)).collect(),
            key_groups: self.outputs.dealt_by_key_group(&self.graph),
        }
    }

    pub(crate) fn levels(&self) -> Levels {
        Levels {
            queued_records: self.core.inputs.inlets.iter().map(Inlet::waiting_records).sum(),
            state_bytes: self.keys_and_bytes().1,
            offered_per_s: if let Work::Source(source) = &self.work { source.rate() } else { None },
            in_flight_bytes: self.outputs.active().map(|it| (it.receiver, it.in_flight_bytes())).collect(),
            edition: self.graph.edition,
            is_steady: self.mode == Mode::Running && self.transfers.is_empty() && self.core.turn.is_none(),
        }
    }

    /// Of its state.
    pub(super) fn keys_and_bytes(&self) -> (u64, u64) {
        let Work::Operator(operator) = &self.work else { return (0, 0) };
        let (keys, bytes_each) = operator.keys();
        (keys as u64, keys as u64 * bytes_each as u64)
    }
}
