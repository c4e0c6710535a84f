//! Turning from one edition of a run to the next, between two batches.
//!
//! Each edition has channels of its own. An instance turns when all its old ones are closed, and closes its own
//! in turn. So a record is handled by one edition all the way, and a key's records stay in order whichever
//! instance has the key. The sources begin that wave, each at a point that a checkpoint has committed, so that a
//! replay turns where the first reading did.
//!
//! An instance that gives key groups away keeps them, frozen, until the change is over. Its heir takes no record of
//! the next edition before it has them, and after a rollback it can get them again.

use std::collections::BTreeSet;
use std::task::Context;

use garua_record::encoding::decode;
use garua_record::time::SECOND;
use garua_stage::{Behaviour, Editions, Graph, KeyGroups, Opening, Output, Stage, StageError};
use serde::{Deserialize, Serialize};

use super::{Clock, Instance, Step};
use crate::channel::Outlet;
use crate::frontier::{Flow, NO_WATERMARK};
use crate::work::{Work, has_totals_to_give_up};
use crate::{Chain, Chunk, Epoch, InstanceId, Rest, Stance, Standby};

/// From when a source hears that the next edition is due until it turns. That is time enough for two commits, and
/// all sources turn at about one moment.
const NOTICE: i64 = SECOND;

#[derive(Serialize, Deserialize)]
pub(super) struct Turn {
    edition: u32,
    pub(super) is_made: bool,
    /// The instances of its stage whose key groups it has yet to get.
    donors: BTreeSet<u32>,
    /// That of its inputs when it turned, up to which the key groups that it gives away have come.
    watermark: i64,
    intent: Option<Intent>,
    objection: Option<String>,
}

/// When a source turns.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Intent {
    /// The second checkpoint that has this, since the region may fall back by one.
    checkpoint: u64,
    /// If it can repeat itself: when it has read so many records, or has ended.
    records: Option<u64>,
    /// Otherwise by the steady clock, or at once after a rollback.
    #[serde(skip)]
    time: Option<i64>,
}

/// What goes with key groups to their heir.
#[derive(Serialize, Deserialize)]
pub(super) struct Will {
    /// The donor's latest checkpoint, and its state's chain as of that.
    checkpoint: u64,
    chain: Chain,
    watermark: i64,
}

/// The key groups that are on their way in or out.
#[derive(Default)]
pub(super) struct Estate {
    gifts: Vec<(Standby, Will)>,
    has_surplus: bool,
}

impl Instance {
    /// The edition that it is prepared for, and the instances whose key groups it has yet to get.
    pub fn awaited_donors(&self) -> Option<(u32, Vec<InstanceId>)> {
        let turn = self.core.turn.as_ref()?;
        Some((
            turn.edition,
            turn.donors.iter().map(|index| InstanceId { index: *index, ..self.id }).collect(),
        ))
    }

    pub(super) fn is_prepared_for(&self, editions: &Editions) -> bool {
        let next = editions.next.as_ref().map(|next| next.edition);
        self.core.turn.as_ref().is_some_and(|turn| Some(turn.edition) == next)
    }

    pub(super) fn follow(&mut self, editions: Editions) -> Result<(), StageError> {
        let id = self.id;
        if editions.get(self.graph.edition).is_none() && editions.all().any(|graph| id.is_in(graph)) {
            return Err(StageError("its region has fallen back behind a change of the plan".to_owned()));
        }
        if !self.is_prepared_for(&editions) {
            (self.core.turn, self.estate) = (None, Estate { gifts: Vec::new(), has_surplus: true });
        }
        self.core.inputs.inlets.retain(|inlet| editions.get(inlet.channel.edition).is_some());
        self.outputs.outlets.retain(|outlet| editions.get(outlet.channel.edition).is_some());
        self.editions = editions;
        if let Some(next) = self.editions.next.clone().filter(|_| self.core.turn.is_none() && !self.is_gone())
        {
            self.prepare_for(&next);
        }
        // One that is gone has no outlets left, and must forget them.
        if !self.is_retired() || self.is_gone() {
            self.outputs.work_by(&self.graph, id);
        }
        self.freeze_what_is_not_its_own();
        Ok(())
    }

    fn prepare_for(&mut self, next: &Graph) {
        let mut objection = None;
        if next.edition != self.graph.edition && self.id.is_in(next) {
            self.outputs.outlets.iter_mut().for_each(Outlet::doubt);
            self.core.inputs.add(next, self.id);
            self.outputs.add(next, self.id);
            let stage = &next.stages[self.id.stage as usize];
            let opening = Opening::of(&self.host, next, self.id.stage, self.id.index);
            objection = self.work.rehearse(self.stage(), stage, opening).err().map(|error| error.0);
            objection = objection.or_else(|| self.objection_of_stall(next));
        }
        let donors = self.id.donors(&self.editions).map(|donor| donor.index).collect();
        self.core.turn = Some(Turn {
            edition: next.edition,
            is_made: false,
            donors,
            watermark: NO_WATERMARK,
            intent: None,
            objection,
        });
    }

    /// No edition in force has it, so it only waits to be stopped.
    fn is_gone(&self) -> bool {
        self.editions.get(self.graph.edition).is_none()
    }

    /// It has done its last work.
    fn is_retired(&self) -> bool {
        self.is_gone()
            || self.core.turn.as_ref().is_some_and(|it| it.is_made && it.edition != self.graph.edition)
    }

    fn own_groups(&self) -> KeyGroups {
        if self.is_retired() { KeyGroups::default() } else { self.id.key_groups(&self.graph) }
    }

    /// Those that it has given away, and may have to give again.
    pub(super) fn pledged_groups(&self) -> KeyGroups {
        match self.core.turn.as_ref().is_some_and(|turn| turn.is_made) {
            true => self.id.key_groups(&self.editions.current) & !self.own_groups(),
            false => KeyGroups::default(),
        }
    }

    fn freeze_what_is_not_its_own(&mut self) {
        let own = if self.stage().is_keyed() { self.own_groups() } else { KeyGroups::ALL };
        if let Work::Operator(operator) = &mut self.work {
            operator.work_on(own);
        }
    }

    /// Another region has come to `epoch`, and may turn sooner than it did before. What its earlier lives have sent
    /// by the next edition would then overtake records that they never got through the old one.
    pub(super) fn forget_earlier_turns(&mut self, region: usize, epoch: Epoch) {
        let Some(next) = self.editions.next.as_ref().filter(|next| next.edition != self.graph.edition) else {
            return;
        };
        for inlet in self.core.inputs.inlets.iter_mut().filter(|it| it.channel.edition == next.edition) {
            let sender = &next.stages[inlet.sender.stage as usize];
            // A live source could not send them again.
            if sender.region == region && !sender.reads_once() {
                inlet.forget_lives_before(epoch);
            }
        }
    }

    pub(super) fn is_level(&self) -> bool {
        self.outputs.active().all(Outlet::is_level)
    }

    /// How many records it may take in for now.
    pub(super) fn allowance(&self) -> u64 {
        let is_resting = self.rest != Rest::Not && matches!(self.work, Work::Source(_));
        match &self.core.turn {
            _ if self.is_retired() => 0,
            // A change has to pass through, since it may be what raises the limit.
            None if self.is_over_memory => 0,
            Some(turn) if turn.is_made && !turn.donors.is_empty() => 0,
            Some(turn) if !turn.is_made && turn.edition == self.graph.edition => 0,
            Some(Turn { is_made: false, intent: Some(Intent { records: Some(records), .. }), .. }) => {
                records.saturating_sub(self.core.progress.counts.records_in)
            }
            // An earlier life may have closed its channels, and their receivers would drop what it read now.
            Some(Turn { is_made: false, intent: Some(Intent { time: None, .. }), .. }) => 0,
            Some(Turn { intent: None, .. }) if self.editions.is_due && !self.is_level() => u64::MAX,
            _ if is_resting => 0,
            _ => u64::MAX,
        }
    }

    pub(super) fn stance(&self) -> Stance {
        let turn = self.core.turn.as_ref();
        Stance {
            serial: self.editions.serial,
            edition: self.graph.edition,
            has_turned: turn.is_some_and(|turn| turn.is_made && turn.donors.is_empty()),
            objection: turn.and_then(|turn| turn.objection.clone()),
        }
    }

    /// It is a source that cannot turn before there is another checkpoint.
    pub(super) fn has_untaken_intent(&self, taken: u64) -> bool {
        self.core.turn.as_ref().and_then(|turn| turn.intent).is_some_and(|intent| intent.checkpoint > taken)
    }

    pub(super) fn go_on_turning(&mut self, task: &mut Context<'_>, clock: Clock) -> Result<Step, StageError> {
        match self.core.turn.as_ref().map(|turn| turn.is_made) {
            Some(false) => {
                let Some(next) = self.editions.next.clone() else { return Ok(Step::Wait(None)) };
                let step = self.wait_to_turn(&next, task, clock)?;
                if step == Step::Again {
                    self.turn_to(next)?;
                }
                Ok(step)
            }
            Some(true) if self.is_saved() && !self.estate.gifts.is_empty() => {
                self.inherit().map(|()| Step::Again)
            }
            None if self.estate.has_surplus && self.is_saved() => {
                self.discard_surplus();
                Ok(Step::Wait(None))
            }
            _ => Ok(Step::Wait(None)),
        }
    }

    /// [`Step::Again`] if it is to turn now.
    fn wait_to_turn(
        &mut self,
        next: &Graph,
        task: &mut Context<'_>,
        clock: Clock,
    ) -> Result<Step, StageError> {
        let now_if = |is_due| if is_due { Step::Again } else { Step::Wait(None) };
        if next.edition == self.graph.edition {
            return Ok(now_if(self.editions.is_due));
        }
        if !self.editions.is_due {
            self.object_if_stalled(next);
        } else if self.get_an_operator_unstuck(next)? {
            task.waker().wake_by_ref();
        }
        let (inputs, frontier) = (&self.core.inputs, self.core.progress.frontier);
        match &mut self.work {
            Work::Source(_) => Ok(self.wait_as_source(clock)),
            Work::Operator(operator) => Ok(now_if(
                inputs.are_closed()
                    && (frontier == inputs.frontier || frontier.flow == Flow::Ended)
                    && !has_totals_to_give_up(
                        &**operator,
                        &self.graph.stages[self.id.stage as usize],
                        inputs,
                    ),
            )),
            Work::Sink(sink) => {
                let stage = &self.graph.stages[self.id.stage as usize];
                let successor = stage_in(next, self.id);
                let is_same = successor.is_some_and(|it| {
                    it.works_like(stage)
                        && (next.guarantee, it.has_steady_inputs)
                            == (self.graph.guarantee, stage.has_steady_inputs)
                });
                if self.editions.is_due && !is_same {
                    let opening = Opening::of(&self.host, &self.graph, self.id.stage, self.id.index);
                    let give_up_at = sink.get_past_a_stall(stage, successor, &opening, clock)?;
                    if !inputs.are_closed() || !sink.poll_empty(task, successor.is_none())? {
                        return Ok(Step::Wait(give_up_at));
                    }
                }
                Ok(now_if(inputs.are_closed() && (is_same || self.editions.is_due)))
            }
        }
    }

    /// Why the turn could not pass through it.
    fn objection_of_stall(&self, next: &Graph) -> Option<String> {
        match &self.work {
            Work::Sink(sink) => sink.objection(self.stage(), stage_in(next, self.id)),
            Work::Operator(operator) if operator.is_stuck() && self.mended_stage(next).is_none() => {
                let status = operator.status().unwrap_or_default();
                Some(format!(
                    "it takes no records ({status}); mend that first, or change it so that its fields stay the same"
                ))
            }
            _ => None,
        }
    }

    /// An earlier objection stands.
    fn object_if_stalled(&mut self, next: &Graph) {
        let objection = self.objection_of_stall(next);
        if let Some(turn) = self.core.turn.as_mut().filter(|turn| turn.objection.is_none()) {
            turn.objection = objection;
        }
    }

    /// Its stage in `next`, if that differs and can take the same records.
    fn mended_stage<'a>(&self, next: &'a Graph) -> Option<&'a Stage> {
        let (old, new) = (self.stage(), stage_in(next, self.id)?);
        (!new.works_like(old) && (&new.input, new.output()) == (&old.input, old.output())).then_some(new)
    }

    /// The change may be what ends its wait, so it works by the new settings before the turn. Says whether it does now.
    fn get_an_operator_unstuck(&mut self, next: &Graph) -> Result<bool, StageError> {
        let is_stuck = matches!(&self.work, Work::Operator(operator) if operator.is_stuck());
        let Some(new) = self.mended_stage(next).filter(|_| is_stuck && self.gone_ahead_to != next.edition)
        else {
            return Ok(false);
        };
        let opening = Opening::of(&self.host, next, self.id.stage, self.id.index);
        self.work.change(&self.graph.stages[self.id.stage as usize], new, self.graph.guarantee, opening)?;
        self.gone_ahead_to = next.edition;
        Ok(true)
    }

    fn wait_as_source(&mut self, clock: Clock) -> Step {
        let repeats = matches!(&self.stage().behaviour, Behaviour::Source(source, _) if source.repeats);
        let may_decide = self.editions.is_due && (!repeats || self.is_level());
        let (Some(turn), Some(checkpoints), Work::Source(source)) =
            (&mut self.core.turn, &self.checkpoints, &self.work)
        else {
            return Step::Wait(None);
        };
        let (read, has_ended) =
            (self.core.progress.counts.records_in, self.core.progress.frontier.flow == Flow::Ended);
        if turn.intent.is_none() && may_decide {
            let notice = if has_ended || self.rest != Rest::Not { 0 } else { NOTICE };
            turn.intent = Some(Intent {
                checkpoint: checkpoints.number + 2,
                records: repeats.then(|| read + source.records_due_within(notice)),
                time: (!repeats).then_some(clock.steady + notice),
            });
        }
        match turn.intent.filter(|intent| intent.checkpoint <= checkpoints.committed) {
            Some(Intent { records: Some(records), .. }) if read < records && !has_ended => Step::Wait(None),
            Some(Intent { time: Some(time), .. }) if clock.steady < time => Step::Wait(Some(time)),
            Some(_) => Step::Again,
            None => Step::Wait(None),
        }
    }

    fn turn_to(&mut self, next: std::sync::Arc<Graph>) -> Result<(), StageError> {
        let watermark = self.core.inputs.frontier.watermark;
        self.core.turn.iter_mut().for_each(|turn| (turn.is_made, turn.watermark) = (true, watermark));
        if next.edition == self.graph.edition {
            return Ok(());
        }
        self.outputs.close(&self.graph, self.frontier_of(), self.core.progress.due);
        if self.id.is_in(&next) {
            let before = std::mem::replace(&mut self.graph, next);
            let [old, new] = [&before, &self.graph].map(|graph| &graph.stages[self.id.stage as usize]);
            let opening = Opening::of(&self.host, &self.graph, self.id.stage, self.id.index);
            self.work.change(old, new, self.graph.guarantee, opening)?;
            self.output = Output::new(new.input.clone());
            self.core.inputs.work_by(&self.graph, self.id);
            self.outputs.work_by(&self.graph, self.id);
            if let Work::Sink(sink) = &mut self.work {
                sink.end_leases(self.core.inputs.active().len());
            }
            if !matches!(self.work, Work::Source(_)) {
                // An input that had ended says so again, unless the stage has gained another.
                self.core.progress.frontier.flow = Flow::Active;
            }
            self.tell_frontiers();
        }
        self.freeze_what_is_not_its_own();
        Ok(())
    }

    pub(super) fn will(&self) -> Option<Will> {
        let (checkpoints, watermark) = (self.checkpoints.as_ref()?, self.core.turn.as_ref()?.watermark);
        Some(Will { checkpoint: checkpoints.number, chain: checkpoints.chain.clone(), watermark })
    }

    pub(super) fn accept_gift(&mut self, state: Standby, chunks: &[Chunk]) -> Result<(), StageError> {
        let will: Will = decode(chunks.first().map_or(&[], |chunk| &chunk.bytes))?;
        // As for a frame: no checkpoint may have the groups here and, not yet frozen, at their donor.
        self.take_checkpoint(will.checkpoint)?;
        self.estate.gifts.push((state, will));
        Ok(())
    }

    fn inherit(&mut self) -> Result<(), StageError> {
        let (Some(turn), Some(checkpoints), Work::Operator(operator)) =
            (&mut self.core.turn, &mut self.checkpoints, &mut self.work)
        else {
            return Ok(());
        };
        for (state, will) in std::mem::take(&mut self.estate.gifts) {
            let Some(mut given) = state.operator.filter(|_| turn.donors.remove(&state.id.index)) else {
                continue;
            };
            let groups = state.id.gift_to(self.id, &self.editions);
            operator.take_over(&mut *given, groups)?;
            checkpoints.chain.inherit(will.chain, groups);
            let frontier = &mut self.core.inputs.frontier;
            frontier.watermark = frontier.watermark.max(will.watermark);
        }
        self.freeze_what_is_not_its_own();
        Ok(())
    }

    fn discard_surplus(&mut self) {
        self.estate.has_surplus = false;
        let surplus = !self.own_groups();
        if let (Some(checkpoints), Work::Operator(operator)) = (&mut self.checkpoints, &mut self.work)
            && surplus.iter().any(|group| operator.changes(group) != (0, 0) || checkpoints.chain.has(group))
        {
            operator.discard(surplus);
            checkpoints.chain.forget(surplus);
        }
    }
}

/// The instance's stage, if `graph` has the instance.
fn stage_in(graph: &Graph, id: InstanceId) -> Option<&Stage> {
    id.is_in(graph).then(|| &graph.stages[id.stage as usize])
}
