//! How much a sink holds back until a commit.
//!
//! It writes at most that much for each checkpoint, so slow checkpoints need more room to keep the same pace.

use garua_record::time::MILLISECOND;

const LEAST_BYTES: usize = 8 << 20;
/// With a record of the greatest size beyond it, this still fits in one message between nodes.
const MOST_BYTES: usize = 32 << 20;
const BYTES_PER_MILLISECOND: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Capacity {
    wanted_bytes: usize,
    waiting_since: Option<i64>,
}

impl Capacity {
    pub(super) fn bytes(&self) -> usize {
        self.wanted_bytes.max(LEAST_BYTES)
    }

    /// It shrinks by half at most, since a cheap checkpoint often follows a dear one.
    pub(super) fn observe(&mut self, awaits_commit: bool, now: i64) {
        if awaits_commit {
            self.waiting_since.get_or_insert(now);
        } else if let Some(since) = self.waiting_since.take() {
            let wanted = (((now - since) / MILLISECOND) as usize).saturating_mul(BYTES_PER_MILLISECOND);
            self.wanted_bytes = wanted.clamp(self.wanted_bytes / 2, MOST_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_time_that_commits_take_within_its_limits() {
        let mut capacity = Capacity::default();
        let mebibytes = [5, 96, 60_000, 5, 5, 5].map(|took_ms| {
            capacity.observe(true, 0);
            capacity.observe(true, MILLISECOND);
            capacity.observe(false, took_ms * MILLISECOND);
            capacity.bytes() >> 20
        });
        assert_eq!(mebibytes, [8, 12, 32, 16, 8, 8]);
    }
}
