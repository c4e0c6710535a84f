//! The rejected records that an instance keeps for its operator to look at.

use std::collections::VecDeque;

use garua_record::Reject;
use garua_record::suggest::printable;
use garua_record::time::SECOND;
use serde::{Deserialize, Serialize};

/// The first few are kept for good, and the rest of the room is for the latest.
const KEPT_FIRST: usize = 10;
const KEPT: usize = 100;
const KEPT_RAW_BYTES: usize = 4096;

const LOG_INTERVAL: i64 = 10 * SECOND;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeptRejects {
    pub(crate) kept: VecDeque<Reject>,
    #[serde(skip)]
    logged_at: Option<i64>,
}

impl KeptRejects {
    pub(crate) fn keep(&mut self, rejects: Vec<Reject>) {
        for mut reject in rejects {
            if self.kept.len() >= KEPT {
                self.kept.remove(KEPT_FIRST);
            }
            reject.raw.truncate(KEPT_RAW_BYTES);
            reject.raw.shrink_to_fit();
            self.kept.push_back(reject);
        }
    }

    pub(crate) fn log(&mut self, plan: &str, stage: &str, reject: &Reject, total: u64, now: i64) {
        if self.logged_at.is_none_or(|at| now - at >= LOG_INTERVAL) {
            self.logged_at = Some(now);
            let record = printable(&format!("{}: {}", reject.origin, reject.reason));
            tracing::warn!(%plan, %stage, so_far = total, "rejected {record}");
        }
    }
}
