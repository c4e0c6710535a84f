//! A root's judgement of when its group moves, searches on, or rests.
//!
//! A search takes small gains, and ends when turns stop finding any. At rest the shortlists are kept and only a
//! large gain counts, so that noise in probes and coordinates moves nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::Policy;

const QUIET_TURNS: u32 = 2;
/// Enough for a shortlist of two to offer every nominee.
const QUIET_TURNS_IF_PARTIAL: u32 = 20;
const MAX_TURNS: u32 = 80;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Search {
    turns: u32,
    quiet_turns: u32,
    rest: Option<Rest>,
}

/// The world in which a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Rest {
    cost: f64,
    nodes: usize,
}

impl Search {
    pub(super) fn is_resting(&self) -> bool {
        self.rest.is_some()
    }

    pub(super) fn pause(&self) -> Duration {
        Duration::from_secs(if self.is_resting() { 5 } else { 1 })
    }

    pub(super) fn turn(&self, last: u32) -> u32 {
        last.wrapping_add(u32::from(!self.is_resting()))
    }

    /// Whether the group should move. `nodes` is how many the root knows to be alive.
    pub(super) fn judge(
        &mut self,
        policy: Policy,
        present: f64,
        best: f64,
        partial: bool,
        nodes: usize,
    ) -> bool {
        // Estimates wander more than probes do, and their squares more still.
        let (searching_margin, resting_margin) = match policy {
            Policy::Auto => (0.002, 0.1),
            Policy::Pietzuch => (0.1, 0.75),
            _ => (0.03, 0.5),
        };
        let gains = |from: f64, to: f64, margin: f64| to < from * (1.0 - margin);
        if let Some(rest) = self.rest {
            let go = gains(present, best, resting_margin);
            if go || gains(present, rest.cost, resting_margin) || nodes > rest.nodes {
                *self = Self::default();
            }
            return go;
        }
        // The margin widens as a search goes on, so that it cannot chase noise for long.
        let go = gains(
            present,
            best,
            f64::min(searching_margin * (1.0 + f64::from(self.turns) / 4.0), resting_margin),
        );
        self.turns += 1;
        self.quiet_turns = if go { 0 } else { self.quiet_turns + 1 };
        if self.quiet_turns >= if partial { QUIET_TURNS_IF_PARTIAL } else { QUIET_TURNS }
            || self.turns >= MAX_TURNS
        {
            self.rest = Some(Rest { cost: if go { best } else { present }, nodes });
        }
        go
    }
}
