//! Ordering a move.
//!
//! 1. The host mirrors the instance's state to the target while it runs on.
//! 2. Once the copy keeps up, a checkpoint takes what the instance holds for other regions off its hands.
//! 3. Before the next, the host stops the instance and sends the little that is left.
//! 4. The move is done when a checkpoint with the instance at the target commits.
//!
//! A failure before step 3 cancels the move. One after it, unless the target refuses, is an ordinary restart.
//!
//! The coordinator orders a move, or the leader makes it on its own. Its own give way to whatever the coordinator wants.

use garua_record::time::SECOND;

use super::Leader;
use crate::effect::Context;
use crate::message::{MoveProgress, Moving};
use crate::{Copying, Location, MoveOrder, MoveOutcome, NodeName, Term};

/// With twice the pause that is expected on top.
const HANDOVER_TIMEOUT: i64 = 120 * SECOND;

pub(super) struct Move {
    order: MoveOrder,
    pub(super) is_own: bool,
    from: NodeName,
    pub(super) to: Location,
    /// Known once the target has answered.
    pub(super) target_boot: Option<u64>,
    pub(super) copying: Copying,
    step: Step,
    /// When that step began.
    since: i64,
}

#[derive(Clone, Copy)]
enum Step {
    Copying,
    /// With the latest checkpoint that had begun by then.
    Closing(u64),
    HandingOver,
    /// With the bytes copied and the pause.
    Committing(u64, u64),
}

impl Move {
    pub(super) fn involves(&self, node: &NodeName) -> bool {
        !matches!(self.step, Step::Committing(..)) && [&self.from, &self.to.node].contains(&node)
    }

    pub(super) fn is_handing_over(&self) -> bool {
        matches!(self.step, Step::HandingOver)
    }

    pub(super) fn as_told(&self) -> Moving {
        let (from, to) = (self.from.clone(), self.to.clone());
        Moving { instance: self.order.instance, from, to, is_handing_over: self.is_handing_over() }
    }
}

impl Leader {
    pub(super) fn move_on(&mut self, context: &mut Context<'_>) {
        if let Some(order) = self.open_order(context).filter(|_| self.moving.is_none()) {
            self.begin_move(order, false, context);
        }
        let (Some(life), Some(mut moving)) = (&self.life, self.moving.take()) else { return };
        let (epoch, target) = (life.epoch, moving.to.node.clone());
        moving.target_boot = moving.target_boot.or(self
            .members
            .boot(&target)
            .filter(|_| context.pulses.has_answered(&target) || target == *context.me()));
        let progress = |node| {
            self.members.hosting(node, epoch)?.moving.clone().filter(|(number, _)| *number == moving.to.moves)
        };
        let progress = progress(&moving.from).or(progress(&target)).map(|(_, progress)| progress);
        let withdrawal = match moving.is_own {
            true => self.is_overruled(context).then_some(MoveOutcome::OVERRULED),
            false => (context.charter.upcoming.as_ref() != Some(&moving.order))
                .then_some("the order was withdrawn"),
        };
        let is_between_checkpoints = self.checkpoints.is_idle() && self.is_up();

        let mut next = None;
        let mut outcome = None;
        match (moving.step, progress) {
            (Step::Committing(bytes, pause), _) => {
                let saved =
                    self.checkpoints.committed.as_ref().and_then(|it| it.parts.get(&moving.order.instance));
                outcome = saved
                    .filter(|(node, _)| *node == target)
                    .map(|_| MoveOutcome::Moved(Some((bytes, pause))));
            }
            (_, Some(MoveProgress::Refused(cause))) => outcome = Some(MoveOutcome::Cancelled(cause)),
            (Step::HandingOver, Some(MoveProgress::Arrived { state_bytes })) => {
                self.relocate(&moving, context);
                next = Some(Step::Committing(state_bytes, (context.now - moving.since).unsigned_abs()));
            }
            (Step::HandingOver, _) => {}
            _ if withdrawal.is_some() => {
                outcome = withdrawal.map(|cause| MoveOutcome::Cancelled(cause.to_owned()))
            }
            _ if self.why_target_is_lost(&moving, context).is_some() => {
                outcome = self.why_target_is_lost(&moving, context).map(MoveOutcome::Cancelled);
            }
            (Step::Copying, Some(MoveProgress::Copying(copying))) => {
                moving.copying = copying;
                outcome = copying.objection().filter(|_| !moving.order.is_forced).map(MoveOutcome::Cancelled);
                next = (!copying.is_pending).then_some(Step::Closing(self.checkpoints.taken));
                self.checkpoints.is_forced |= !copying.is_pending;
            }
            (Step::Closing(before), _) if is_between_checkpoints && before < self.checkpoints.taken => {
                next = Some(Step::HandingOver)
            }
            _ => {}
        }
        match (outcome, next) {
            (Some(outcome), _) => self.end_move(&moving.order, moving.is_own, outcome),
            (None, Some(step)) => self.moving = Some(Move { step, since: context.now, ..moving }),
            (None, None) => self.moving = Some(moving),
        }
    }

    /// The coordinator's order for this region, unless it has been answered.
    fn open_order<'a>(&self, context: &'a Context<'_>) -> Option<&'a MoveOrder> {
        let is_new = |order: &&MoveOrder| self.last_move.as_ref().is_none_or(|(id, _)| *id != order.id);
        context.charter.upcoming.as_ref().filter(is_new).filter(|order| context.is_own(order.instance))
    }

    fn is_overruled(&self, context: &Context<'_>) -> bool {
        context.charter.hush.is_some()
            || context.editions.next.is_some()
            || self.open_order(context).is_some()
    }

    /// It begins now, or never.
    pub(crate) fn begin_own_move(&mut self, order: &MoveOrder, term: &Term, context: &Context<'_>) {
        // A charter that lacks its term may lack a hush too.
        if self.moving.is_none()
            && !self.is_overruled(context)
            && context.charter.terms.get(context.region) == Some(term)
            && self.life.as_ref().is_some_and(|life| life.resting_after.is_none())
        {
            self.begin_move(order, true, context);
        }
        let has_begun = self.moving.as_ref().is_some_and(|moving| moving.order == *order);
        if !has_begun && self.last_own_move.as_ref().is_none_or(|(id, _)| *id != order.id) {
            self.end_move(order, true, MoveOutcome::Cancelled(MoveOutcome::OVERRULED.to_owned()));
        }
    }

    fn end_move(&mut self, order: &MoveOrder, is_own: bool, outcome: MoveOutcome) {
        *if is_own { &mut self.last_own_move } else { &mut self.last_move } = Some((order.id, outcome));
    }

    /// It does nothing if the region is not ready.
    fn begin_move(&mut self, order: &MoveOrder, is_own: bool, context: &Context<'_>) {
        if !context.charter.is_started || context.editions.next.is_some() {
            return;
        }
        if let Some(obstacle) = self.restarts.obstacle.clone() {
            return self.end_move(order, is_own, MoveOutcome::Cancelled(obstacle));
        }
        let committed =
            self.checkpoints.committed.as_ref().filter(|_| self.is_up()).map(|manifest| manifest.id.epoch);
        let Some(life) = self.life.as_mut().filter(|life| committed == Some(life.epoch)) else { return };
        let Some(from) = life.placement.get(&order.instance).map(|location| location.node.clone()) else {
            return;
        };
        if from == order.to {
            return self.end_move(order, is_own, MoveOutcome::Moved(None));
        }
        life.moves += 1;
        let to = Location { node: order.to.clone(), epoch: life.epoch, moves: life.moves };
        self.moving = Some(Move {
            order: order.clone(),
            is_own,
            from,
            to,
            target_boot: None,
            copying: Copying { is_pending: true, ..Copying::default() },
            step: Step::Copying,
            since: context.now,
        });
    }

    fn relocate(&mut self, moving: &Move, context: &mut Context<'_>) {
        let Some(life) = &mut self.life else { return };
        life.placement.insert(moving.order.instance, moving.to.clone());
        life.boots.extend(moving.target_boot.map(|boot| (moving.to.node.clone(), boot)));
        life.forget_idle_nodes();
        context.locate(moving.order.instance, &moving.to);
        self.checkpoints.is_forced = true;
    }

    fn why_target_is_lost(&self, moving: &Move, context: &Context<'_>) -> Option<String> {
        let target = &moving.to.node;
        let has_restarted = moving.target_boot.is_some_and(|boot| self.members.boot(target) != Some(boot));
        let what = if has_restarted { "restarted" } else { "does not answer" };
        (has_restarted || context.pulses.is_silent(target)).then(|| format!("node `{target}` {what}"))
    }

    /// The instance may be running at the target or nowhere, so only a restart is safe.
    pub(super) fn why_handover_is_stuck(&self, context: &Context<'_>) -> Option<String> {
        let moving = self.moving.as_ref().filter(|moving| moving.is_handing_over())?;
        let is_late = context.now - moving.since
            > HANDOVER_TIMEOUT.saturating_add(moving.copying.pause.saturating_mul(2));
        self.why_target_is_lost(moving, context).or(is_late.then(|| "a handover took too long".to_owned()))
    }

    pub(super) fn abandon_move(&mut self, cause: &str) {
        let Some(moving) = self.moving.take() else { return };
        let saved = self.checkpoints.committed.as_ref().and_then(|it| it.parts.get(&moving.order.instance));
        let has_moved = saved.is_some_and(|(node, _)| *node == moving.to.node);
        let outcome =
            if has_moved { MoveOutcome::Moved(None) } else { MoveOutcome::Cancelled(cause.to_owned()) };
        self.end_move(&moving.order, moving.is_own, outcome);
    }
}
