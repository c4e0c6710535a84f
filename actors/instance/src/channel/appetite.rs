//! How many records a message should have, so that a slow receiver is never long over one.
//!
//! Checkpoints, moves and changes take several exchanges with an instance, and each waits for the batch in hand.

use garua_record::time::SECOND;

const LEAST_RECORDS: usize = 64;
/// A message has what the receiver handles in this part of a second.
const MESSAGES_PER_S: u64 = 20;

#[derive(Default)]
pub(super) struct Appetite {
    /// When the present measurement began, and the records that were handled by then.
    since: Option<(i64, u64)>,
    pub(super) most_records: Option<usize>,
}

impl Appetite {
    /// Only a receiver that `is_behind` shows how much it can do.
    pub(super) fn observe(&mut self, now: i64, handled_records: u64, is_behind: bool) {
        if !is_behind {
            *self = Self::default();
            return;
        }
        let (then, before) = *self.since.get_or_insert((now, handled_records));
        if now - then >= SECOND / 2 && handled_records > before {
            let per_s = (handled_records - before).saturating_mul(SECOND as u64) / (now - then) as u64;
            self.most_records = Some(LEAST_RECORDS.max((per_s / MESSAGES_PER_S) as usize));
            self.since = Some((now, handled_records));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_small_only_while_a_slow_receiver_is_behind() {
        let mut appetite = Appetite::default();
        let mut after = |second, handled, is_behind| {
            appetite.observe(second * SECOND, handled, is_behind);
            appetite.most_records
        };
        let seen = [
            after(0, 0, true),
            after(1, 0, true),
            after(2, 8000, true),
            after(3, 8001, true),
            after(4, 9000, false),
        ];
        assert_eq!(seen, [None, None, Some(200), Some(LEAST_RECORDS), None]);
    }
}
