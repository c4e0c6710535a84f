//! Writing exactly once: a *writer* numbers its records, and its peer stores the count in the same transaction.
//!
//! A sink gets only records that a checkpoint has, and gets them again in the same order after a crash. So the
//! stored count tells which to pass over, and a copy that was given up for dead can write none twice either.
//!
//! A count means something only for one run and one place. A sink that goes on from a savepoint, or somewhere else,
//! becomes another writer. Its name follows from the old one's, so that a crash before the next checkpoint finds it again.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use garua_stage::Opening;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Item;

#[derive(Clone)]
pub struct Ledger {
    position: Position,
    /// The number after the batch's last record.
    end: u64,
    /// Up to here the records are those of the checkpoint. `None` once the stored count has been compared to it.
    sure_until: Option<u64>,
    has_fallen_back: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    /// Its plan, stage and run.
    owner: (String, u64),
    place: String,
    /// Each opening of a sink is another writer, unless it resumes.
    writer: String,
    /// The number of the next record.
    start: u64,
    /// Those before this were written under another name.
    passed_until: u64,
    /// The writer of a savepoint, which may have written its records up to this number. Until its count is read.
    forerunner: Option<(String, u64)>,
}

impl Position {
    fn writer_after(&self, earlier: &str) -> String {
        let (stem, run) = &self.owner;
        format!("{stem}-{:016x}", xxh3_64(format!("{earlier} {run} {}", self.place).as_bytes()))
    }
}

impl Ledger {
    pub(super) fn new(opening: &Opening<'_>, place: &str) -> Self {
        let owner = (format!("garua-{}-{}", opening.plan, opening.stage), opening.host.run);
        let writer = format!("{}-{:016x}", owner.0, RandomState::new().hash_one(garua_record::time::now()));
        let position =
            Position { owner, place: place.to_owned(), writer, start: 0, passed_until: 0, forerunner: None };
        Self { position, end: 0, sure_until: None, has_fallen_back: false }
    }

    /// The one whose count is to be read.
    pub fn writer(&self) -> &str {
        self.position.forerunner.as_ref().map_or(&self.position.writer, |(writer, _)| writer)
    }

    /// The count to store with this batch.
    pub fn count(&self) -> i64 {
        self.end as i64
    }

    /// Removes the items that the `stored` count covers. It may become another writer, whose count must be read in
    /// turn; then it says false.
    pub fn pass_over(&mut self, stored: i64, items: &mut VecDeque<Item>) -> bool {
        let (stored, position) = (stored.max(0).unsigned_abs(), &mut self.position);
        if let Some((_, held_until)) = position.forerunner.take() {
            position.passed_until = position.passed_until.max(stored.min(held_until));
            self.has_fallen_back |= stored > held_until;
            return false;
        }
        if let Some(sure_until) = self.sure_until.filter(|sure_until| stored > *sure_until) {
            tracing::warn!(
                "the guarantee is broken: {} wrote what its checkpoint lacks, so records may repeat",
                position.writer
            );
            position.writer = position.writer_after(&position.writer);
            (position.passed_until, self.has_fallen_back) = (sure_until, true);
            return false;
        }
        self.sure_until = None;
        items.retain(|item| position.start + item.row as u64 >= stored.max(position.passed_until));
        true
    }

    pub(super) fn with_batch(&self, records: usize) -> Self {
        Self { end: self.position.start + records as u64, ..self.clone() }
    }

    pub(super) fn settled(mut self) -> Self {
        self.position.start = self.end;
        self
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    pub(super) fn resume(&mut self, saved: Position, held_records: u64) {
        let (own, sure_until) = (&mut self.position, saved.start + held_records);
        (self.end, self.sure_until) = (saved.start, Some(sure_until));
        if (&saved.owner, &saved.place) == (&own.owner, &own.place) {
            *own = saved;
            return;
        }
        (own.writer, own.start) = (own.writer_after(&saved.writer), saved.start);
        if saved.place == own.place {
            own.passed_until = saved.passed_until;
            own.forerunner = saved.forerunner.or(Some((saved.writer, sure_until)));
        }
    }

    pub(super) fn has_fallen_back(&self) -> bool {
        self.has_fallen_back
    }
}

#[cfg(test)]
mod tests {
    use garua_stage::Host;

    use super::*;

    fn ledger(run: u64, place: &str) -> Ledger {
        let mut host = Host::unrestricted("/".as_ref());
        host.run = run;
        Ledger::new(&Opening::alone(&host), place)
    }

    /// From a checkpoint of run 1 that holds 3 records after the 10 written, and with a batch of 5.
    fn resumed(first: &Ledger, run: u64, place: &str) -> Ledger {
        let mut next = ledger(run, place);
        next.resume(first.with_batch(10).settled().position, 3);
        next.with_batch(5)
    }

    fn left(ledger: &mut Ledger, stored: i64) -> Option<Vec<usize>> {
        let mut items = (0..5).map(|row| Item { row, body: Vec::new(), address: None }).collect();
        ledger.pass_over(stored, &mut items).then(|| items.iter().map(|item| item.row).collect())
    }

    #[test]
    fn only_what_the_checkpoint_holds_is_passed_over() {
        let first = ledger(1, "t");
        assert_eq!(left(&mut resumed(&first, 1, "t"), 10), Some(vec![0, 1, 2, 3, 4]));
        assert_eq!(left(&mut resumed(&first, 1, "t"), 12), Some(vec![2, 3, 4]));

        let mut behind = resumed(&first, 1, "t");
        assert_eq!(left(&mut behind, 20), None);
        assert!(behind.has_fallen_back() && behind.writer() != first.writer());
        assert_eq!(left(&mut behind, 0), Some(vec![3, 4]));
        assert_eq!(left(&mut behind, 15), Some(vec![]));
    }

    #[test]
    fn another_run_or_place_never_counts_under_the_old_name() {
        let first = ledger(1, "t");
        let mut elsewhere = resumed(&first, 1, "u");
        assert!(
            elsewhere.writer() != first.writer() && elsewhere.writer() == resumed(&first, 1, "u").writer()
        );
        assert_eq!(left(&mut elsewhere, 0), Some(vec![0, 1, 2, 3, 4]));

        let mut later = resumed(&first, 2, "t");
        assert_eq!(later.writer(), first.writer());
        assert_eq!(left(&mut later, 12), None);
        assert_ne!(later.writer(), first.writer());
        assert_eq!(left(&mut later, 0), Some(vec![2, 3, 4]));
    }
}
