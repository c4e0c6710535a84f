//! Sets of segments, whose size does not grow with a journal's backlog.

use std::collections::BTreeMap;
use std::ops::Range;

use garua_instance::{Log, SegmentId, Series};
use serde::{Deserialize, Serialize};

/// The first id of each run of consecutive ones, and the index after its last. No two runs touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentSet(BTreeMap<SegmentId, u64>);

impl SegmentSet {
    pub(crate) fn of<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Self {
        let mut set = Self::default();
        logs.into_iter().flat_map(Log::spans).for_each(|(series, indices)| set.insert_run(series, indices));
        set
    }

    pub(crate) fn contains(&self, id: SegmentId) -> bool {
        self.run_from_before(id).is_some_and(|run| id.index < run.end)
    }

    pub(crate) fn insert(&mut self, id: SegmentId) {
        self.insert_run(id.series, id.index..id.index.saturating_add(1));
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(first, end)| self.insert_run(first.series, first.index..*end));
    }

    /// Says whether it was there.
    pub(crate) fn remove(&mut self, id: SegmentId) -> bool {
        let Some(run) = self.run_from_before(id).filter(|run| id.index < run.end) else { return false };
        self.0.remove(&SegmentId { index: run.start, ..id });
        self.insert_run(id.series, run.start..id.index);
        self.insert_run(id.series, id.index + 1..run.end);
        true
    }

    /// In order. It takes no longer for the ids that `other` has.
    pub(crate) fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = SegmentId> + 'a {
        self.0.iter().flat_map(move |(&first, &end)| {
            let mut next = first;
            std::iter::from_fn(move || {
                next.index = other.run_from_before(next).map_or(next.index, |run| run.end.max(next.index));
                let id = (next.index < end).then_some(next)?;
                next.index += 1;
                Some(id)
            })
        })
    }

    pub(crate) fn into_ids(self) -> impl Iterator<Item = SegmentId> {
        self.0
            .into_iter()
            .flat_map(|(first, end)| (first.index..end).map(move |index| SegmentId { index, ..first }))
    }

    /// The last run of its series that begins by `id`.
    fn run_from_before(&self, id: SegmentId) -> Option<Range<u64>> {
        let (first, end) = self.0.range(..=id).next_back()?;
        (first.series == id.series).then_some(first.index..*end)
    }

    fn insert_run(&mut self, series: Series, mut run: Range<u64>) {
        if run.is_empty() {
            return;
        }
        let id = |index| SegmentId { series, index };
        while let Some(touched) = self.run_from_before(id(run.end)).filter(|other| other.end >= run.start) {
            self.0.remove(&id(touched.start));
            run = run.start.min(touched.start)..run.end.max(touched.end);
        }
        self.0.insert(id(run.start), run.end);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use garua_instance::{Epoch, InstanceId, LogKind};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn id(number: u64) -> SegmentId {
        let instance = InstanceId { stage: 0, index: number as u32 / 12 };
        SegmentId {
            series: Series { instance, kind: LogKind::State, edition: 0, epoch: Epoch::default() },
            index: number % 12,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_is_a_set(edits in prop::collection::vec((0..2_usize, 0..24_u64, 0..4_u8), 0..120)) {
            let (mut sets, mut models) = (<[SegmentSet; 2]>::default(), <[BTreeSet<SegmentId>; 2]>::default());
            for (which, number, kind) in edits {
                if kind == 0 {
                    prop_assert_eq!(sets[which].remove(id(number)), models[which].remove(&id(number)));
                } else {
                    sets[which].insert(id(number));
                    models[which].insert(id(number));
                }
            }
            let [mut one, other] = sets;
            prop_assert!(one.without(&other).eq(models[0].difference(&models[1]).copied()));
            one.add(&other);
            prop_assert!(one.into_ids().eq(models[0].union(&models[1]).copied()));
        }
    }
}
