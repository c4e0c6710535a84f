//! A sink's output, against that of a run in one process.

use std::collections::{BTreeMap, BTreeSet};

use garua_plan::{Guarantee, WhenFull};
use garua_stage::{Graph, Release};

use crate::Path;
use crate::outside::{Row, State};

/// What a sink's output may differ in.
#[derive(Clone, Copy)]
pub(crate) struct Leeway {
    repeats: bool,
    gaps: bool,
    /// An aggregate before it may have had records twice, or not at all.
    values: bool,
    is_live: bool,
    has_fallen_back: bool,
    /// Nothing fences a sink that does not commit, so one that was given up for dead may write late.
    late_writers: bool,
    /// It came, and may have gone, while the plan ran. So it lacks the start and the end of each key.
    pub(crate) is_added: bool,
    /// A source that cannot repeat itself turns where it has rolled back to, which may be sooner than before.
    pub(crate) may_turn_sooner: bool,
}

impl Leeway {
    /// Until an instance `has_restarted`, every guarantee is exactly once.
    pub(crate) fn of(graph: &Graph, sink: usize, has_restarted: bool, has_fallen_back: bool) -> Self {
        let stage = &graph.stages[sink];
        let guarantee = match graph.guarantee_of(stage) {
            _ if !has_restarted => Guarantee::ExactlyOnce,
            Guarantee::AtMostOnce if stage.commits() && graph.writes_at_commits(stage) => {
                Guarantee::ExactlyOnce
            }
            guarantee => guarantee,
        };
        let is_live = has_restarted && graph.stages.iter().any(|stage| stage.is_live());
        let sheds = graph.sheds || graph.wait_for_sites.is_some();
        let renumbers =
            graph.edges.iter().any(|edge| edge.journal.is_some_and(|it| it.release == Release::Renumbered));
        Self {
            repeats: guarantee == Guarantee::AtLeastOnce || has_fallen_back,
            gaps: guarantee == Guarantee::AtMostOnce || sheds || stage.when_full == Some(WhenFull::Drop),
            values: has_fallen_back
                || is_live
                || sheds
                || has_restarted && renumbers && graph.guarantee == Guarantee::AtLeastOnce,
            is_live,
            has_fallen_back,
            late_writers: guarantee == Guarantee::AtMostOnce
                && !(stage.commits() && graph.writes_at_commits(stage)),
            is_added: false,
            may_turn_sooner: false,
        }
    }

    /// By that of another edition.
    pub(crate) fn widen(&mut self, other: Self) {
        self.repeats |= other.repeats;
        self.gaps |= other.gaps;
        self.values |= other.values;
        self.late_writers |= other.late_writers;
    }

    /// A record that was dropped may come after all when its successors are repeated.
    fn keeps_order(&self) -> bool {
        !(self.is_live || self.gaps && self.repeats)
    }

    pub(crate) fn path(&self) -> Path {
        match (self.repeats, self.gaps) {
            _ if self.is_added => Path::AddedSink,
            _ if self.has_fallen_back => Path::Fallback,
            (true, _) => Path::AtLeastOnce,
            (false, true) => Path::AtMostOnce,
            (false, false) => Path::Exact,
        }
    }
}

/// Only what would outlive a power cut counts as written.
pub(crate) fn check(outside: &State, sink: usize, expected: &[Row], leeway: &Leeway) -> Result<(), String> {
    if !leeway.has_fallen_back
        && outside.files.iter().any(|((stage, _), file)| *stage == sink && file.has_differed)
    {
        return Err("found other records in its file than it was replaying".to_owned());
    }
    let expected: BTreeMap<_, _> = expected.iter().map(|row| ((row.key, row.id), row)).collect();
    let (mut written, mut latest) = (BTreeSet::new(), BTreeMap::new());
    for line in outside.lines(sink, false) {
        let row = line.row;
        match line.is_torn {
            // The sink leaves alone what its checkpoint does not know of.
            true if leeway.has_fallen_back => continue,
            true => return Err(format!("left half of {row:?}")),
            false => {}
        }
        match expected.get(&(row.key, row.id)) {
            Some(right) if leeway.values || **right == row => {}
            right => return Err(format!("wrote {row:?} in place of {right:?}")),
        }
        if !written.insert((row.key, row.id)) {
            match leeway.repeats {
                true => continue,
                false => return Err(format!("wrote {row:?} twice")),
            }
        }
        // Repeats then begin before the first record that an added sink had, while its old life may write on.
        let may_begin_anew = leeway.is_added && leeway.repeats && leeway.may_turn_sooner;
        let writer = (leeway.late_writers || may_begin_anew).then_some(line.writer);
        let before: Option<Row> = latest.insert((row.key, writer), row);
        // The lives of a live source interleave as they like, but state must agree with what came out.
        let is_miscounted = || row.seen != Some(before.and_then(|it| it.seen).unwrap_or(0) + 1);
        let is_earliest = || written.range((row.key, i64::MIN)..(row.key, row.id)).next().is_none();
        let begins_anew = may_begin_anew && is_earliest();
        if before.is_some_and(|before| before.id > row.id) && leeway.keeps_order() && !begins_anew
            || leeway.is_live && leeway.path() == Path::Exact && is_miscounted()
        {
            return Err(format!("wrote {row:?} after {before:?}"));
        }
    }
    let settled: BTreeSet<_> =
        outside.lines(sink, true).iter().map(|line| (line.row.key, line.row.id)).collect();
    let was_read =
        |id: &i64| !leeway.is_live || outside.surely_read.as_ref().is_none_or(|read| read.contains(id));
    // One that was given up for dead may write on past the point at which its successor is removed.
    let latest =
        outside.lines(sink, false).into_iter().filter(|line| Some(&line.epoch) == outside.epochs.get(&sink));
    let bounds: BTreeSet<_> = latest.map(|line| (line.row.key, line.row.id)).chain(settled.clone()).collect();
    let has_between = |from, to| bounds.range(from..=to).next().is_some();
    let is_due = |&(key, id): &(i64, i64)| {
        !leeway.is_added || has_between((key, i64::MIN), (key, id)) && has_between((key, id), (key, i64::MAX))
    };
    let is_owed = |name: &(i64, i64)| !leeway.gaps && was_read(&name.1) && is_due(name);
    match expected.iter().find(|(name, _)| is_owed(name) && !settled.contains(name)) {
        Some((name, row)) if written.contains(name) => {
            Err(format!("never made {row:?} safe from a power cut"))
        }
        Some((_, row)) => Err(format!("never wrote {row:?}")),
        None => Ok(()),
    }
}
