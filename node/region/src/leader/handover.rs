//! Passing the lead on with no rollback, as when a node is drained.
//!
//! A leader that hears of the next term stops directing, and sends its successor the life, if that is well. The
//! successor commits its latest checkpoint as any new leader does, and meanwhile leaves the instances alone. If the
//! handover does not come or fit, it restarts them.

use garua_record::time::SECOND;

use super::{Leader, Life};
use crate::effect::Context;
use crate::message::Handover;
use crate::{NodeName, Term};

/// For the handover, and then for the hosts to answer.
const PATIENCE: i64 = 3 * SECOND;

pub(super) struct Takeover {
    until: i64,
    handover: Option<Box<Handover>>,
}

impl Takeover {
    pub(super) fn new(now: i64) -> Self {
        Self { until: now + PATIENCE, handover: None }
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = &NodeName> {
        self.handover.iter().flat_map(|handover| handover.boots.keys())
    }
}

impl Leader {
    pub(crate) fn hand_over(self, term: &Term) -> Option<Box<Handover>> {
        let is_well = self.is_up() && self.moving.as_ref().is_none_or(|moving| !moving.is_handing_over());
        let (life, taken) = (self.life.filter(|_| is_well)?, self.checkpoints.taken);
        let Life { epoch, placement, boots, moves, newcomers, .. } = life;
        // A host that has yet to hear of its newcomers would never open them.
        let saved = self.checkpoints.committed.filter(|manifest| manifest.id.epoch == epoch)?;
        let is_saved = |id| !placement.contains_key(id) || saved.parts.contains_key(id);
        newcomers
            .keys()
            .all(is_saved)
            .then(|| Box::new(Handover { term: term.clone(), epoch, placement, boots, moves, taken }))
    }

    pub(crate) fn hear_handover(&mut self, handover: Box<Handover>) {
        if let Some(takeover) = &mut self.takeover {
            takeover.handover = Some(handover);
        }
    }

    pub(super) fn take_over(&mut self, context: &mut Context<'_>) {
        let Some(takeover) = &self.takeover else { return };
        let committed = self.checkpoints.committed.as_ref().map(|manifest| manifest.id);
        let has_answers = takeover.hosts().all(|node| self.members.status(node).is_some());
        if !(takeover.handover.is_some() && committed.is_some() && has_answers) {
            self.takeover.take_if(|takeover| takeover.until <= context.now);
            return;
        }
        let (Some(handover), Some(committed)) = (self.takeover.take().and_then(|it| it.handover), committed)
        else {
            return;
        };
        let Handover { term, epoch, placement, boots, moves, taken } = *handover;
        let is_hosted = boots.keys().all(|node| self.members.hosting(node, epoch).is_some());
        let follows = (committed.number..=committed.number + 1).contains(&taken) && committed.epoch == epoch;
        if is_hosted && follows && self.reign.is_some_and(|reign| reign.term == term.number) {
            placement.iter().for_each(|(id, location)| context.locate(*id, location));
            self.checkpoints.go_on_with(taken);
            self.life = Some(Life { moves, ..Life::new(epoch, placement, boots, context.now) });
        } else {
            tracing::info!(plan = %context.graph().name, is_hosted, follows, "a handover of the lead does not fit");
        }
    }
}
