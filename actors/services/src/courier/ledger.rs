//! Writing exactly once: a *writer* numbers its records, and its peer stores the count in the same transaction.
//!
//! A sink gets only records that a checkpoint has, and gets them again in the same order after a crash. So the
//! stored count tells which to pass over, and a copy that was given up for dead can write none twice either.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use garua_stage::Opening;

use super::Item;

#[derive(Clone)]
pub struct Ledger {
    /// Each opening of a sink is another writer, unless it resumes.
    writer: String,
    /// The number of the batch's first record, and of the one after its last.
    start: u64,
    end: u64,
    /// Up to here the records are those of the checkpoint. `None` once the stored count has been compared to it.
    sure_until: Option<u64>,
    /// Those before this were written under another name.
    passed_until: u64,
    has_fallen_back: bool,
}

fn unique(stem: &str) -> String {
    format!("{stem}-{:016x}", RandomState::new().hash_one(garua_record::time::now()))
}

impl Ledger {
    pub(super) fn new(opening: &Opening<'_>) -> Self {
        let writer = unique(&format!("garua-{}-{}", opening.plan, opening.stage));
        Self { writer, start: 0, end: 0, sure_until: None, passed_until: 0, has_fallen_back: false }
    }

    pub fn writer(&self) -> &str {
        &self.writer
    }

    /// The count to store with this batch.
    pub fn count(&self) -> i64 {
        self.end as i64
    }

    /// Removes the items that the `stored` count covers. It may become another writer, whose count must be read in
    /// turn; then it says false.
    pub fn pass_over(&mut self, stored: i64, items: &mut VecDeque<Item>) -> bool {
        let stored = stored.max(0).unsigned_abs();
        if let Some(sure_until) = self.sure_until.take().filter(|sure_until| stored > *sure_until) {
            tracing::warn!(
                "the guarantee is broken: {} wrote what its checkpoint lacks, so records may repeat",
                self.writer
            );
            self.writer = unique(self.writer.rsplit_once('-').map_or("garua", |(stem, _)| stem));
            (self.passed_until, self.has_fallen_back) = (sure_until, true);
            return false;
        }
        items.retain(|item| self.start + item.row as u64 >= stored.max(self.passed_until));
        true
    }

    pub(super) fn with_batch(&self, records: usize) -> Self {
        Self { end: self.start + records as u64, ..self.clone() }
    }

    pub(super) fn settled(self) -> Self {
        Self { start: self.end, ..self }
    }

    pub(super) fn position(&self) -> (&str, u64) {
        (&self.writer, self.start)
    }

    pub(super) fn resume(&mut self, (writer, written): (String, u64), held_records: u64) {
        (self.writer, self.start, self.end) = (writer, written, written);
        self.sure_until = Some(written + held_records);
    }

    pub(super) fn has_fallen_back(&self) -> bool {
        self.has_fallen_back
    }
}

#[cfg(test)]
mod tests {
    use garua_stage::Host;

    use super::*;

    fn left(ledger: &mut Ledger, stored: i64) -> Option<Vec<usize>> {
        let mut items = (0..5).map(|row| Item { row, body: Vec::new(), address: None }).collect();
        ledger.pass_over(stored, &mut items).then(|| items.iter().map(|item| item.row).collect())
    }

    #[test]
    fn only_what_the_checkpoint_holds_is_passed_over() {
        let mut ledger = Ledger::new(&Opening::alone(&Host::unrestricted("/".as_ref())));
        ledger.resume(("w-1".to_owned(), 10), 3);
        assert_eq!(left(&mut ledger.with_batch(5), 10), Some(vec![0, 1, 2, 3, 4]));
        assert_eq!(left(&mut ledger.with_batch(5), 12), Some(vec![2, 3, 4]));

        let mut behind = ledger.with_batch(5);
        assert_eq!(left(&mut behind, 20), None);
        assert!(behind.has_fallen_back() && behind.writer() != "w-1");
        assert_eq!(left(&mut behind, 0), Some(vec![3, 4]));
        assert_eq!(left(&mut behind, 15), Some(vec![]));
    }
}
