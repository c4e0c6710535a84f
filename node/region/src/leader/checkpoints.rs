//! Taking and committing a region's checkpoints, one after another.

use std::collections::BTreeMap;
use std::sync::Arc;

use garua_instance::{Epoch, InstanceId, Part};
use garua_record::time::MILLISECOND;

use super::Leader;
use super::spacing::Spacing;
use crate::effect::Context;
use crate::holder::Holder;
use crate::message::Offer;
use crate::segment_set::SegmentSet;
use crate::stock::Stock;
use crate::{CheckpointId, Condition, Incident, Manifest, NodeName, Term};

/// A source that cannot read again loses, in a crash, what it has neither passed on nor committed.
const LIVE_INTERVAL: i64 = 200 * MILLISECOND;

#[derive(Default)]
pub(super) struct Checkpoints {
    /// Whether it knows what the region goes on from; or else, whether that is because all is damaged.
    pub(super) has_base: bool,
    is_unreadable: bool,
    /// What it goes on from lacks a segment.
    is_base_in_doubt: bool,
    pub(super) committed: Option<Arc<Manifest>>,
    /// The one that it had committed before that.
    pub(super) before: Option<Arc<Manifest>>,
    /// The number of the latest one begun, its parts so far, and then its manifest until that commits.
    pub(super) taken: u64,
    parts: Option<BTreeMap<InstanceId, (NodeName, Part)>>,
    proposed: Option<Arc<Manifest>>,
    began_at: Option<i64>,
    spacing: Spacing,
    pub(super) due_at: Option<i64>,
    /// The next is taken at once, whether anything has changed or not.
    pub(super) is_forced: bool,
    /// How many callers have asked for one: in all, before the one in hand began, and before the committed one.
    demands: [u64; 3],
    pub(super) loss: Option<Incident>,
    /// The segments that no holder of this term has.
    pub(super) lost: (u32, SegmentSet),
}

impl Checkpoints {
    pub(super) fn to_hold(&self) -> Option<&Arc<Manifest>> {
        self.proposed.as_ref().or(self.committed.as_ref())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.has_base && self.parts.is_none() && self.proposed.is_none()
    }

    pub(super) fn is_committing(&self) -> bool {
        self.proposed.is_some()
    }

    /// There is a checkpoint to start from that all holders have, or none at all.
    pub(super) fn can_start(&self) -> bool {
        self.has_base && (self.committed.is_some() || self.proposed.is_none())
    }

    /// Gives up the one in hand, for a new life.
    pub(super) fn roll_back(&mut self) {
        (self.parts, self.proposed, self.is_forced) = (None, None, true);
        self.taken = self.committed.as_ref().map_or(0, |manifest| manifest.id.number);
    }

    /// For a life that was taken over, in which this one has begun.
    pub(super) fn go_on_with(&mut self, taken: u64) {
        let is_open = self.committed.as_ref().is_some_and(|manifest| manifest.id.number < taken);
        (self.taken, self.parts) = (taken, is_open.then(BTreeMap::new));
    }

    pub(super) fn wants_offers(&self) -> bool {
        !self.has_base || self.is_base_in_doubt && self.committed.is_none()
    }

    pub(super) fn unreadable(&self) -> Option<Condition> {
        let cause = "no checkpoint can be read: the manifests are damaged on every holder".to_owned();
        self.is_unreadable.then_some(Condition::Failing { instance: None, cause, times: u32::MAX })
    }
}

impl Leader {
    /// Asks for a checkpoint, and gives the ticket for [`Self::demanded`].
    pub(crate) fn demand(&mut self) -> u64 {
        self.checkpoints.demands[0] += 1;
        self.checkpoints.demands[0]
    }

    /// The latest checkpoint committed, if that began after the ticket was given.
    pub(crate) fn demanded(&self, ticket: u64) -> Option<&Arc<Manifest>> {
        self.checkpoints.committed.as_ref().filter(|_| self.checkpoints.demands[2] >= ticket)
    }

    /// Chooses what a new reign goes on from. The other holder is asked only if this one's disk leaves a doubt.
    pub(super) fn find_checkpoint(&mut self, holder: &mut Holder, context: &Context<'_>) {
        let (Some(reign), false) = (self.reign, self.checkpoints.has_base) else { return };
        let own = holder.offer();
        let mut offers = vec![&own];
        if let Some(deputy) =
            holder.ledger.term.deputy.as_ref().filter(|_| own.manifest.is_none() || own.is_second_best)
        {
            let Some(offer) = self.members.status(deputy).and_then(|status| status.offer.as_ref()) else {
                return;
            };
            offers.push(offer);
        }
        let rank =
            |offer: &&Offer| offer.manifest.as_ref().map(|manifest| (!offer.is_second_best, manifest.id));
        let is_damaged = offers.iter().any(|offer| offer.is_second_best);
        // Nothing commits without every holder, and nothing runs before a commit.
        let has_never_run = !context.charter.is_started && offers.iter().any(|offer| !offer.is_second_best);
        let Offer { manifest, is_second_best } = offers.into_iter().max_by_key(rank).unwrap_or(&own).clone();
        self.checkpoints.is_unreadable = manifest.is_none() && is_damaged && !has_never_run;
        self.checkpoints.has_base = !self.checkpoints.is_unreadable;
        let has_run = context.editions.is_due
            || context.own_locations().any(|(id, _)| id.is_in(&context.editions.current));
        match manifest {
            Some(manifest) if is_second_best => self.fall_back_on(&manifest, reign, context),
            Some(manifest) => {
                (self.checkpoints.loss, self.checkpoints.proposed) = (manifest.loss.clone(), Some(manifest))
            }
            None if context.charter.is_started && !is_damaged && has_run => {
                let cause = "no holder has the region's checkpoints any more, so it starts from nothing: its state, \
                             and the records that it had not passed on, are lost";
                self.record_loss(reign, cause.to_owned(), context);
            }
            None => {}
        }
    }

    /// Only a segment that a holder once had counts. A new one is missing because its life has ended, and then
    /// its checkpoint must not commit.
    pub(super) fn note_lost(&mut self, term: &Term, stock: &Stock) {
        let Checkpoints { lost, committed, proposed, is_base_in_doubt, .. } = &mut self.checkpoints;
        if lost.0 != term.number {
            *lost = (term.number, SegmentSet::default());
        }
        let mut news: Vec<_> = stock.lost().filter(|id| !lost.1.contains(*id)).collect();
        let base = committed.as_ref().or(proposed.as_ref().filter(|_| self.life.is_none()));
        let Some(base) = base.filter(|_| !news.is_empty()) else { return };
        let (old, parent) = (base.segments(), base.parent);
        news.retain(|id| old.contains(*id));
        // If the deputy never got further than its parent, it has not committed, and nothing is lost with it.
        if let Some(deputy) = term.deputy.as_ref().filter(|_| committed.is_none() && !news.is_empty()) {
            *is_base_in_doubt = true;
            let Some(offer) = self.members.status(deputy).and_then(|status| status.offer.as_ref()) else {
                return;
            };
            if let Some(manifest) =
                offer.manifest.as_ref().filter(|it| !offer.is_second_best && Some(it.id) == parent)
            {
                *proposed = Some(manifest.clone());
                return;
            }
        }
        news.into_iter().for_each(|id| lost.1.insert(id));
    }

    /// No life may have committed anything in `epoch`.
    pub(super) fn fall_back_on(&mut self, older: &Manifest, epoch: Epoch, context: &Context<'_>) {
        let cause = "the latest checkpoint is damaged on every holder, so the plan goes on from the checkpoint before; \
                     records that it had passed on since may repeat";
        self.record_loss(epoch, cause.to_owned(), context);
        let (id, loss) = (CheckpointId { epoch, ..older.id }, self.checkpoints.loss.clone());
        let manifest = Manifest { id, parent: None, parts: older.parts.clone(), has_fallen_back: true, loss };
        (self.checkpoints.committed, self.checkpoints.parts) = (None, None);
        (self.checkpoints.proposed, self.life) = (Some(Arc::new(manifest)), None);
    }

    pub(super) fn begin_checkpoint(&mut self, context: &Context<'_>) {
        self.checkpoints.due_at = None;
        let Some(life) = self.life.as_ref().filter(|_| self.checkpoints.is_idle() && self.is_up()) else {
            return;
        };
        if life.placement.is_empty() || self.moving.as_ref().is_some_and(|moving| moving.is_handing_over()) {
            return;
        }
        let stages =
            || context.editions.all().flat_map(|it| &it.stages).filter(|it| it.region == context.region);
        let is_live = stages().any(|stage| stage.is_live());
        let mut interval =
            context.editions.current.checkpoint_every.min(if is_live { LIVE_INTERVAL } else { i64::MAX });
        if let Some(at) = self.checkpoints.began_at
            && stages().any(|stage| stage.rewrites_state() && !stage.saves_rarely)
        {
            interval = interval.max(self.checkpoints.spacing.interval(context.now - at));
        }
        let checkpoints = &self.checkpoints;
        let is_forced = checkpoints.is_forced || checkpoints.demands[0] > checkpoints.demands[2];
        let due_at = match self.wish(life.epoch) {
            _ if is_forced => context.now,
            Some(true) => context.now,
            Some(false) => checkpoints.began_at.map_or(context.now, |at| at.saturating_add(interval)),
            None => return,
        };
        if due_at <= context.now {
            self.take_checkpoint(context)
        } else {
            self.checkpoints.due_at = Some(due_at)
        }
    }

    pub(super) fn take_checkpoint(&mut self, context: &Context<'_>) {
        let checkpoints = &mut self.checkpoints;
        checkpoints.taken += 1;
        checkpoints.demands[1] = checkpoints.demands[0];
        checkpoints.parts = Some(BTreeMap::new());
        // The first of a life has no records, and those that follow should not wait a whole interval.
        let was_forced = std::mem::take(&mut checkpoints.is_forced);
        checkpoints.began_at = (!was_forced).then_some(context.now);
        checkpoints.spacing.begin_checkpoint();
    }

    /// If an instance has changed since the latest checkpoint, whether the next is urgent.
    pub(super) fn wish(&self, epoch: Epoch) -> Option<bool> {
        let wishes = self.members.nodes().filter_map(|node| self.members.hosting(node, epoch)?.wish);
        wishes.filter(|(since, _)| *since == self.checkpoints.taken).map(|(_, is_urgent)| is_urgent).max()
    }

    pub(super) fn lacks_parts_of(&self, node: &NodeName) -> bool {
        let (Some(life), Some(parts)) = (&self.life, &self.checkpoints.parts) else { return false };
        self.members.hosting(node, life.epoch).is_some_and(|hosting| hosting.taken == self.checkpoints.taken)
            && life.instances_on(node).any(|id| !parts.contains_key(&id))
    }

    pub(super) fn take_parts(&mut self, from: &NodeName, id: CheckpointId, new: Vec<(InstanceId, Part)>) {
        let checkpoints = &mut self.checkpoints;
        let (Some(life), Some(parts)) = (&self.life, &mut checkpoints.parts) else { return };
        if id != (CheckpointId { epoch: life.epoch, number: checkpoints.taken }) {
            return;
        }
        let is_there =
            |instance: &InstanceId| life.placement.get(instance).is_some_and(|at| at.node == *from);
        parts.extend(
            new.into_iter()
                .filter(|(instance, _)| is_there(instance))
                .map(|(instance, part)| (instance, (from.clone(), part))),
        );
        self.propose_if_complete();
    }

    pub(super) fn propose_if_complete(&mut self) {
        let checkpoints = &mut self.checkpoints;
        let (Some(life), Some(parts)) = (&self.life, &mut checkpoints.parts) else { return };
        parts.retain(|instance, _| life.placement.contains_key(instance));
        let id = CheckpointId { epoch: life.epoch, number: checkpoints.taken };
        if let Some(parts) = checkpoints.parts.take_if(|parts| parts.len() == life.placement.len()) {
            let (parent, loss) =
                (checkpoints.committed.as_ref().map(|manifest| manifest.id), checkpoints.loss.clone());
            checkpoints.proposed =
                Some(Arc::new(Manifest { id, parent, parts, has_fallen_back: false, loss }));
        }
    }

    /// Commits the proposed checkpoint once every holder has it.
    pub(super) fn commit(&mut self, holder: &mut Holder, context: &Context<'_>) {
        let ledger = &mut holder.ledger;
        let candidate = ledger.term.candidate.as_ref().filter(|node| !context.pulses.is_silent(node));
        ledger.needs_candidate |=
            candidate.and_then(|node| self.members.status(node)).is_some_and(|status| status.is_close);
        let Some(id) = self.checkpoints.proposed.as_ref().map(|manifest| manifest.id) else { return };
        if self
            .needed_holders(holder)
            .all(|node| self.members.status(node).is_some_and(|status| status.holds == Some(id)))
        {
            self.checkpoints.before =
                std::mem::replace(&mut self.checkpoints.committed, self.checkpoints.proposed.take());
            self.checkpoints.demands[2] = self.checkpoints.demands[1];
            self.restarts.note_commit(self.life.as_ref().map(|life| context.now - life.began_at));
        }
    }

    fn needed_holders<'a>(&self, holder: &'a Holder) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        let ledger = &holder.ledger;
        ledger.term.holders().chain(ledger.term.candidate.iter().filter(|_| ledger.needs_candidate))
    }

    pub(super) fn has_candidate_joined(&self, holder: &Holder) -> bool {
        let is_needed = holder
            .saved_ledger()
            .is_some_and(|saved| saved.needs_candidate && saved.term == holder.ledger.term);
        let held = holder.ledger.term.candidate.as_ref().and_then(|node| self.members.status(node)?.holds);
        let mut recent = self.checkpoints.committed.iter().chain(&self.checkpoints.proposed);
        is_needed && self.checkpoints.committed.is_some() && recent.any(|manifest| Some(manifest.id) == held)
    }

    pub(super) fn obstacle_to_commits(&self, holder: &Holder, context: &Context<'_>) -> Option<String> {
        self.needed_holders(holder).find_map(|node| {
            let own = holder.problem().filter(|_| node == context.me());
            match own.or(self.members.status(node).and_then(|status| status.disk_problem.as_ref())) {
                _ if context.pulses.is_silent(node) => {
                    Some(format!("checkpoints wait for their holder, node `{node}`"))
                }
                problem => {
                    problem.map(|problem| format!("node `{node}` cannot store a checkpoint: {problem}"))
                }
            }
        })
    }
}
