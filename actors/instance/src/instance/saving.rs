//! An instance as chunks: its part of a checkpoint, or what a move adds to that.
//!
//! Checkpoints need no barrier. Every frame carries the number of its sender's latest checkpoint, and an
//! instance takes its own part before it accepts a frame with a later one. So no part has handled a message
//! that its sender's part has not sent, and what a part has not handled is still in its sender's part. A
//! checkpoint therefore waits behind no backlog.

use garua_record::encoding::encode;
use garua_record::time::SECOND;
use garua_stage::StageError;

use super::Instance;
use crate::chain::{Chain, Extension};
use crate::channel::{Inlet, Outlet};
use crate::frontier::Flow;
use crate::work::{SavedWork, Work};
use crate::{Chunk, Content, Counts, InstanceId, Links, Log, LogKind, Notice, Part, Rest, Snapshot, Stance};

/// A flow of up to this size is not worth a file of its own.
const MAX_INLINE_FLOW_BYTES: usize = 8 << 10;

/// A stage that saves its state rarely writes about this much, but waits no longer than that.
const RARE_BYTES_PER_S: u64 = 256 << 10;
const LONGEST_UNSAVED_S: u64 = 600;

/// Where an instance stands among its region's checkpoints.
pub(super) struct Checkpoints {
    /// The latest that it has taken its part of, and the latest that it knows to be committed.
    pub(super) number: u64,
    pub(super) committed: u64,
    pub(super) flow_log: Log,
    pub(super) chain: Chain,
    /// Its latest part, until the state in it is exported.
    unfinished: Option<(Snapshot, Option<Extension>)>,
    /// How far it had come by then.
    reached: Option<Reached>,
    /// Whether it has wished for the next one, and how urgently.
    wish: Option<bool>,
    /// When it had its last record before its state was last saved.
    state_of: Option<i64>,
}

/// If this is the same, a checkpoint would save nothing of worth.
#[derive(PartialEq, Eq)]
struct Reached {
    counts: Counts,
    flow: Flow,
    is_drained: bool,
    is_finished: bool,
    trimmed_segments: u64,
    is_at_rest: bool,
    stance: Stance,
}

impl Checkpoints {
    pub(super) fn new(id: InstanceId, edition: u32, committed: u64) -> Self {
        Self {
            number: committed,
            committed,
            flow_log: Log::new(id, LogKind::Flow, edition),
            chain: Chain::new(id, edition),
            unfinished: None,
            reached: None,
            wish: None,
            state_of: None,
        }
    }
}

impl Instance {
    /// Fixes its part of checkpoint `number`, unless it has.
    pub(super) fn take_checkpoint(&mut self, number: u64) -> Result<(), StageError> {
        let Some(before) = self.checkpoints.as_ref().map(|it| it.number).filter(|before| *before < number)
        else {
            return Ok(());
        };
        // A checkpoint begins only once the one before it is committed.
        self.commit(before);
        let (epoch, mut segments) = (self.outputs.epoch, Vec::new());
        self.core.inputs.inlets.iter_mut().for_each(Inlet::checkpoint);
        self.outputs.outlets.iter_mut().for_each(|outlet| outlet.seal(epoch, &mut segments));
        let (work, fence) = match &mut self.work {
            Work::Source(work) => {
                work.source.checkpoint();
                (SavedWork::Source(work.save()), None)
            }
            Work::Operator(_) => (SavedWork::Operator, None),
            Work::Sink(sink) => {
                sink.checkpoint(number).map(|(saved, fence)| (SavedWork::Sink(saved), fence))?
            }
        };
        let (mut flow, reached, pledged) = (self.flow_chunks(&work), self.reached(), self.pledged_groups());
        let is_state_due = self.is_state_due();
        let Some(checkpoints) = &mut self.checkpoints else { return Ok(()) };

        checkpoints.flow_log.drop_before(u64::MAX);
        if flow.iter().map(|chunk| chunk.bytes.len()).sum::<usize>() > MAX_INLINE_FLOW_BYTES {
            for chunk in flow.drain(..) {
                checkpoints.flow_log.append(epoch, chunk, &mut segments);
            }
        }
        let leaving = || self.outputs.outlets.iter().filter(|outlet| outlet.has_journal());
        let entering = self.core.inputs.inlets.iter().filter(|inlet| inlet.keeping.is_some());
        let part = Part {
            flow,
            flow_log: checkpoints.flow_log.clone(),
            chain: checkpoints.chain.clone(),
            journals: leaving().filter_map(Outlet::journal).cloned().collect(),
            reach: leaving().map(|outlet| (outlet.channel, outlet.reach().0, outlet.reach().1)).collect(),
            handled: entering.map(|inlet| (inlet.channel, inlet.handled)).collect(),
            is_finished: reached.is_finished,
            is_drained: reached.is_drained,
            is_at_rest: reached.is_at_rest,
            stance: reached.stance.clone(),
        };
        let extension = match &mut self.work {
            Work::Operator(operator) if is_state_due => {
                checkpoints.state_of = self.core.progress.last_record_at;
                checkpoints.chain.begin(operator.as_mut(), pledged)
            }
            _ => None,
        };
        self.transfers.iter_mut().for_each(|sending| sending.has_cut |= extension.is_some());
        let snapshot = Snapshot { number, part, segments, settle: fence.map(|fence| fence.settle) };
        (checkpoints.number, checkpoints.unfinished) = (number, Some((snapshot, extension)));
        (checkpoints.reached, checkpoints.wish) = (Some(reached), None);
        Ok(())
    }

    /// A pause, a savepoint and a change get the state as it is, whatever the stage.
    fn is_state_due(&self) -> bool {
        let saved =
            self.checkpoints.as_ref().and_then(|it| it.state_of).zip(self.core.progress.last_record_at);
        let wait_s = || (self.keys_and_bytes().1 / RARE_BYTES_PER_S).min(LONGEST_UNSAVED_S);
        !self.stage().saves_rarely
            || self.rest != Rest::Not
            || self.core.turn.is_some()
            || saved.is_none_or(|(then, now)| now.abs_diff(then) / SECOND as u64 >= wait_s())
    }

    /// No part of a checkpoint is being exported.
    pub(super) fn is_saved(&self) -> bool {
        self.checkpoints.as_ref().is_none_or(|checkpoints| checkpoints.unfinished.is_none())
    }

    /// Exports a little more of its latest part, and gives the part up once it is whole. Says whether more is left.
    pub(super) fn save_more(&mut self, links: &dyn Links) -> bool {
        let Some(Checkpoints { unfinished, chain, .. }) = &mut self.checkpoints else { return false };
        if let (Some((_, Some(extension))), Work::Operator(operator)) = (&mut *unfinished, &mut self.work)
            && !chain.extend(operator.as_mut(), self.outputs.epoch, extension)
        {
            return true;
        }
        if let Some((mut snapshot, extension)) = unfinished.take() {
            snapshot.segments.extend(extension.into_iter().flat_map(|extension| extension.segments));
            snapshot.part.chain = chain.clone();
            links.notify(Notice::Saved(Box::new(snapshot)));
        }
        false
    }

    pub(super) fn commit(&mut self, number: u64) {
        let is_news = |it: &&mut Checkpoints| it.number == number && it.committed < number;
        let Some(checkpoints) = self.checkpoints.as_mut().filter(is_news) else { return };
        checkpoints.committed = number;
        self.release_committed(number);
    }

    pub(super) fn release_committed(&mut self, number: u64) {
        self.core.inputs.inlets.iter_mut().for_each(Inlet::commit);
        self.outputs.commit();
        match &mut self.work {
            Work::Source(work) => work.source.commit(),
            Work::Operator(_) => {}
            Work::Sink(sink) => sink.commit(number),
        }
    }

    /// What it holds until a commit, as a share of its limit.
    pub(super) fn uncommitted_share(&self) -> f64 {
        let held = if let Work::Sink(sink) = &self.work { sink.held_share() } else { 0.0 };
        held.max(self.outputs.uncommitted_share())
    }

    /// Speaks up once after each commit, and once more if it has become urgent.
    pub(super) fn wish_for_checkpoint(&mut self) -> Option<Notice> {
        let checkpoints =
            self.checkpoints.as_ref().filter(|it| it.committed == it.number && it.wish != Some(true))?;
        let Instance { core, outputs, work, .. } = &*self;
        let reached = self.reached();
        let is_awaited = self.has_untaken_intent(checkpoints.number)
            || (checkpoints.reached.as_ref()).is_some_and(|before| {
                before.stance != reached.stance || reached.is_at_rest && *before != reached
            });
        let has_changed = checkpoints.wish.is_some()
            || is_awaited
            || checkpoints.reached != Some(reached)
            || core.inputs.inlets.iter().any(Inlet::awaits_checkpoint)
            || outputs.outlets.iter().any(Outlet::awaits_checkpoint)
            || matches!(work, Work::Source(work) if work.source.awaits_checkpoint())
            || matches!(work, Work::Sink(sink) if sink.awaits_checkpoint() || sink.holds_watermark());
        let cannot_wait = match work {
            Work::Sink(sink) => {
                let is_last = core.inputs.frontier.flow == Flow::Ended || core.inputs.are_closed();
                is_last || sink.is_hurried() || sink.is_filling_up()
            }
            Work::Source(work) if work.source.is_hurried() => true,
            _ => core.progress.frontier.flow == Flow::Ended,
        };
        let is_urgent = cannot_wait
            || is_awaited
            || outputs.uncommitted_share() >= 0.5
            || core.inputs.inlets.iter().any(Inlet::delays_an_end);
        if !has_changed || checkpoints.wish == Some(is_urgent) {
            return None;
        }
        let checkpoints = self.checkpoints.as_mut()?;
        checkpoints.wish = Some(is_urgent);
        Some(Notice::Changed { since: checkpoints.number, is_urgent })
    }

    fn reached(&self) -> Reached {
        let is_idle = match &self.work {
            Work::Source(_) => true,
            Work::Operator(_) => self.core.progress.frontier == self.core.inputs.frontier,
            Work::Sink(sink) => sink.holds_nothing(),
        };
        let outlets = || self.outputs.outlets.iter();
        Reached {
            counts: self.core.progress.counts,
            flow: self.core.progress.frontier.flow,
            is_drained: is_idle && outlets().all(Outlet::has_no_records),
            is_finished: self.is_finished(),
            trimmed_segments: outlets().filter_map(Outlet::journal).map(|log| log.indices().start).sum(),
            is_at_rest: self.rest == Rest::Wholly && is_idle && outlets().all(Outlet::is_at_rest),
            stance: self.stance(),
        }
    }

    /// All but its keyed state and its logs.
    pub(super) fn departing_chunks(&mut self) -> Vec<Chunk> {
        let work = match &mut self.work {
            Work::Source(source) => {
                source.hold();
                SavedWork::Source(source.save())
            }
            Work::Operator(_) => SavedWork::Operator,
            Work::Sink(sink) => SavedWork::Sink(sink.save()),
        };
        self.flow_chunks(&work)
    }

    fn flow_chunks(&self, work: &SavedWork) -> Vec<Chunk> {
        let core = Chunk { content: Content::Core, bytes: encode(&(&self.core, work)).into() };
        [core].into_iter().chain(self.outputs.outlets.iter().flat_map(Outlet::chunks)).collect()
    }
}
