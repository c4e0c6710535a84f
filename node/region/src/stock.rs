//! The segments of one region that a node has: fetching those that it wants, and dropping the rest.

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::{Segment, SegmentId};
use garua_record::time::SECOND;

use crate::disk::{read_segment, write_segment};
use crate::effect::{self, Context};
use crate::message::Body;
use crate::segment_set::SegmentSet;
use crate::{FileName, Manifest, NodeName, ReadError, Term};

/// Each may be a few megabytes in memory.
const MAX_FETCHES: usize = 4;
const MAX_REMOVED_AT_ONCE: usize = 1024;

/// A request is lost only with its connection, which is noticed. So these may be long enough for any link.
const FIRST_PATIENCE: i64 = 10 * SECOND;
const MOST_PATIENCE: i64 = 320 * SECOND;

/// After this a write that failed is tried again, and so is a segment that nobody had.
const RETRY_AFTER: i64 = 2 * SECOND;

#[derive(Default)]
pub(crate) struct Stock {
    on_disk: SegmentSet,
    /// Made by instances here, for the checkpoint of this number, which has yet to commit.
    fresh: BTreeMap<SegmentId, (u64, Segment)>,
    fetches: BTreeMap<SegmentId, Fetch>,
    /// When every node that might have had it had said that it does not.
    lost: BTreeMap<SegmentId, i64>,
    /// Being written, or removed. Nothing else is done with them meanwhile.
    writing: BTreeSet<SegmentId>,
    removing: BTreeSet<SegmentId>,
    /// Why a write failed, and when.
    problem: Option<(String, i64)>,
}

#[derive(Default)]
struct Fetch {
    /// Who was asked last, and when to ask again.
    asked: Option<(NodeName, i64)>,
    timeouts: usize,
    denied_by: BTreeSet<NodeName>,
}

pub(crate) enum Outcome {
    Written(SegmentId, Result<(), String>),
    Removed(Vec<SegmentId>),
    Read { id: SegmentId, asker: NodeName, segment: Result<Segment, ReadError> },
}

impl Stock {
    pub(crate) fn find(&mut self, id: SegmentId) {
        self.on_disk.insert(id);
    }

    pub(crate) fn lacks<'a>(&'a self, wanted: &'a SegmentSet) -> impl Iterator<Item = SegmentId> + 'a {
        wanted.without(&self.on_disk)
    }

    pub(crate) fn has(&self, id: SegmentId) -> bool {
        self.on_disk.contains(id)
    }

    pub(crate) fn is_lost(&self, id: SegmentId) -> bool {
        self.lost.contains_key(&id)
    }

    pub(crate) fn lost(&self) -> impl Iterator<Item = SegmentId> {
        self.lost.keys().copied()
    }

    pub(crate) fn problem(&self) -> Option<&String> {
        self.problem.as_ref().map(|(cause, _)| cause)
    }

    pub(crate) fn add_fresh(&mut self, checkpoint: u64, segments: Vec<Segment>) {
        self.fresh.extend(segments.into_iter().map(|segment| (segment.id, (checkpoint, segment))));
    }

    pub(crate) fn drop_fresh(&mut self, up_to: u64) {
        self.fresh.retain(|_, (checkpoint, _)| *checkpoint > up_to);
    }

    /// A read has failed, so it is fetched anew if it is still wanted.
    pub(crate) fn note_damage(&mut self, id: SegmentId, context: &mut Context<'_>) {
        if self.on_disk.remove(id) {
            let (plan, of) = (&context.graph().name, context.describe(id.series.instance));
            tracing::warn!(%plan, "a checkpoint file of {of} is missing or damaged, and is set aside");
            self.remove(vec![id], true, context);
        }
    }

    /// Requests to `peer` may have been lost, or never made.
    pub(crate) fn doubt(&mut self, peer: &NodeName) {
        self.lost.clear();
        for fetch in self.fetches.values_mut() {
            fetch.asked.take_if(|(asked, _)| asked == peer);
        }
    }

    pub(crate) fn answer(&self, asker: &NodeName, id: SegmentId, term: &Term, context: &mut Context<'_>) {
        match self.fresh.get(&id) {
            Some((_, segment)) => context.send(asker, Body::Supply(segment.clone())),
            None if !self.has(id) => context.send(asker, Body::Denial(id, term.clone())),
            None => {
                let asker = asker.clone();
                context.run(move |disk| {
                    effect::Outcome::Stock(Outcome::Read { id, asker, segment: read_segment(disk, id) })
                });
            }
        }
    }

    pub(crate) fn take_in(&mut self, from: &NodeName, segment: Segment, context: &mut Context<'_>) {
        // The others wait behind this one, and asking again would only have them sent twice.
        let asked = self.fetches.values_mut().filter_map(|fetch| fetch.asked.as_mut());
        for (_, until) in asked.filter(|(asked, _)| asked == from) {
            *until = (context.now + 3 * FIRST_PATIENCE).max(*until);
        }
        if self.fetches.contains_key(&segment.id) {
            self.write(segment, context);
        }
    }

    pub(crate) fn note_denial(&mut self, from: &NodeName, id: SegmentId) {
        if let Some(fetch) = self.fetches.get_mut(&id) {
            fetch.denied_by.insert(from.clone());
            fetch.asked.take_if(|(asked, _)| asked == from);
        }
    }

    pub(crate) fn finish(&mut self, outcome: Outcome, term: &Term, context: &mut Context<'_>) {
        match outcome {
            Outcome::Written(id, written) => {
                self.writing.remove(&id);
                self.problem =
                    written.map(|()| self.on_disk.insert(id)).err().map(|cause| (cause, context.now));
            }
            Outcome::Removed(ids) => self.removing.retain(|id| !ids.contains(id)),
            Outcome::Read { segment: Err(ReadError::Io(_)), .. } => {}
            Outcome::Read { asker, segment: Ok(segment), .. } => context.send(&asker, Body::Supply(segment)),
            Outcome::Read { id, asker, segment: Err(ReadError::Damaged) } => {
                self.note_damage(id, context);
                context.send(&asker, Body::Denial(id, term.clone()));
            }
        }
    }

    /// Fetches what it lacks of `wanted`, the first set first, and of the second all but the `excused`. The second
    /// is that of `target`.
    pub(crate) fn fetch(
        &mut self,
        wanted: [&SegmentSet; 2],
        excused: &SegmentSet,
        target: Option<&Manifest>,
        term: &Term,
        context: &mut Context<'_>,
    ) {
        let is_wanted = |id: &SegmentId| wanted.iter().any(|set| set.contains(*id));
        self.fetches.retain(|id, _| is_wanted(id));
        self.lost.retain(|id, at| is_wanted(id) && context.now < *at + RETRY_AFTER);
        if wanted.iter().all(|set| self.lacks(set).next().is_none()) {
            self.problem = None;
        }
        if self.problem.as_ref().is_some_and(|(_, at)| context.now < at + RETRY_AFTER) {
            return;
        }
        let is_due = |id: &SegmentId| {
            !(self.is_lost(*id)
                || self.fetches.contains_key(id)
                || self.writing.contains(id)
                || self.removing.contains(id))
        };
        let room = MAX_FETCHES.saturating_sub(self.fetches.len() + self.writing.len());
        let lacking = self.lacks(wanted[0]).chain(self.lacks(wanted[1]).filter(|id| !excused.contains(*id)));
        let due: Vec<SegmentId> = lacking.filter(is_due).take(room).collect();
        self.fetches.extend(due.into_iter().map(|id| (id, Fetch::default())));
        for id in Vec::from_iter(self.fetches.keys().copied()) {
            match self.fresh.get(&id) {
                Some((_, segment)) => self.write(segment.clone(), context),
                None => {
                    let maker = maker_of(id, target, context);
                    self.ask(id, wanted[0].contains(id), maker.as_ref(), term, context)
                }
            }
        }
    }

    fn ask(
        &mut self,
        id: SegmentId,
        is_committed: bool,
        maker: Option<&NodeName>,
        term: &Term,
        context: &mut Context<'_>,
    ) {
        // What is committed comes from all holders at once, and more of it from the quicker.
        let mut holders: Vec<&NodeName> = term.holders().collect();
        if is_committed {
            let is_asked =
                |fetch: &&Fetch, node| fetch.asked.as_ref().is_some_and(|(asked, _)| asked == node);
            let load = |node| self.fetches.values().filter(|fetch| is_asked(fetch, node)).count();
            holders.sort_by_key(|node| {
                (!context.is_linked(node) || context.pulses.is_silent(node), load(*node))
            });
        }
        let Some(fetch) = self.fetches.get_mut(&id) else { return };
        // It may be gone for good, and unlike a holder it is never replaced.
        let maker = maker.filter(|node| context.links.contains(*node) && !context.pulses.is_silent(node));
        let sources = maker.filter(|_| !is_committed).into_iter().chain(holders);
        let sources: Vec<NodeName> = sources
            .filter(|node| *node != context.me() && !fetch.denied_by.contains(*node))
            .cloned()
            .collect();
        match &fetch.asked {
            Some((asked, until)) if sources.contains(asked) && context.now < *until => return,
            Some((asked, _)) if sources.contains(asked) => fetch.timeouts += 1,
            _ => {}
        }
        // One that has not answered is passed over.
        let last = fetch.asked.as_ref().and_then(|(asked, _)| sources.iter().position(|node| node == asked));
        let Some(source) = sources.iter().cycle().nth(last.map_or(0, |at| at + 1)) else {
            self.fetches.remove(&id);
            self.lost.insert(id, context.now);
            return;
        };
        let patience = (FIRST_PATIENCE << fetch.timeouts.min(8)).min(MOST_PATIENCE);
        fetch.asked = Some((source.clone(), context.now + patience));
        context.send(source, Body::Fetch(id));
    }

    pub(crate) fn drop_all_but(&mut self, kept: &SegmentSet, context: &mut Context<'_>) {
        let unneeded: Vec<SegmentId> = self.on_disk.without(kept).take(MAX_REMOVED_AT_ONCE).collect();
        if self.removing.is_empty() && !unneeded.is_empty() {
            for id in &unneeded {
                self.on_disk.remove(*id);
            }
            self.remove(unneeded, false, context);
        }
    }

    fn write(&mut self, segment: Segment, context: &mut Context<'_>) {
        self.fetches.remove(&segment.id);
        self.writing.insert(segment.id);
        context.run(move |disk| {
            let written = write_segment(disk, &segment).map_err(|error| error.to_string());
            effect::Outcome::Stock(Outcome::Written(segment.id, written))
        });
    }

    /// What cannot be removed now is found again when the node next starts.
    fn remove(&mut self, ids: Vec<SegmentId>, is_damaged: bool, context: &mut Context<'_>) {
        self.removing.extend(&ids);
        context.run(move |disk| {
            for name in ids.iter().copied().map(FileName::Segment) {
                if let Err(error) = if is_damaged { disk.set_aside(name) } else { disk.remove(name) } {
                    tracing::warn!("cannot remove an old checkpoint file: {error}");
                }
            }
            effect::Outcome::Stock(Outcome::Removed(ids))
        });
    }
}

/// Until a segment commits, only this node is sure to have it.
fn maker_of(id: SegmentId, target: Option<&Manifest>, context: &Context<'_>) -> Option<NodeName> {
    let (instance, epoch) = (id.series.instance, id.series.epoch);
    match context.locations.get(&instance) {
        Some(location) => (location.epoch == epoch).then(|| location.node.clone()),
        // A change has removed the instance since.
        None => target.filter(|it| it.id.epoch == epoch)?.parts.get(&instance).map(|(node, _)| node.clone()),
    }
}
