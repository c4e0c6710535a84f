//! Leading a region.
//!
//! A new leader takes the latest checkpoint on its own disk, and commits it once more, since the other holder
//! may lack it. Then it starts the instances from it, in a new epoch: a *life*. A life ends when an instance
//! fails or its node is lost, and the next begins from the latest checkpoint committed. Only a
//! leader that is relieved in good order passes its life on (see `handover`).

mod checkpoints;
mod editions;
mod handover;
mod members;
mod moves;
mod restarts;
mod spacing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::{Chain, Epoch, InstanceId, Rest};

use crate::effect::Context;
use crate::holder::Holder;
use crate::message::{self, Body, Origin};
use crate::stock::Stock;
use crate::{Condition, Incident, Lead, Location, Locations, Manifest, MoveOutcome, NodeName, Term};
use checkpoints::Checkpoints;
use handover::Takeover;
use members::{Members, Wishes};
use moves::Move;
use restarts::Restarts;

pub(crate) struct Leader {
    /// `None` until the step for it is on the disk.
    reign: Option<Epoch>,
    members: Members,
    checkpoints: Checkpoints,
    life: Option<Life>,
    restarts: Restarts,
    moving: Option<Move>,
    last_move: Option<(u64, MoveOutcome)>,
    last_own_move: Option<(u64, MoveOutcome)>,
    takeover: Option<Takeover>,
    /// The next edition, and why one of its new instances did not open.
    objection: Option<(u32, String)>,
}

struct Life {
    epoch: Epoch,
    began_at: i64,
    /// `None` if it was taken over.
    origin: Option<Option<Arc<Manifest>>>,
    placement: Locations,
    /// The instances that were added to it, where they began.
    newcomers: Locations,
    /// The process of each node that has instances.
    boots: BTreeMap<NodeName, u64>,
    /// How many moves have begun, and instances been added.
    moves: u32,
    /// While a host is leaving: the latest checkpoint begun before that.
    resting_after: Option<u64>,
}

impl Leader {
    pub(crate) fn new(holder: &mut Holder, may_take_over: bool, now: i64) -> Self {
        holder.ledger.step += 1;
        holder.aim_at(None);
        Self {
            reign: None,
            members: Members::default(),
            checkpoints: Checkpoints::default(),
            life: None,
            restarts: Restarts::default(),
            moving: None,
            last_move: None,
            last_own_move: None,
            takeover: may_take_over.then(|| Takeover::new(now)),
            objection: None,
        }
    }

    pub(crate) fn receive(&mut self, from: &NodeName, body: Body) {
        match body {
            Body::Pong { reign, number, boot, directive, status } if self.reign == Some(reign) => {
                let lacks_parts = self.lacks_parts_of(from);
                self.members.hear_pong(from, number, boot, (directive, status), lacks_parts);
            }
            Body::Status { reign, boot, serial, status } if self.reign == Some(reign) => {
                self.members.hear_status(from, boot, serial, *status);
            }
            Body::Parts(id, parts) => self.take_parts(from, id, parts),
            _ => {}
        }
    }

    pub(crate) fn doubt(&mut self, peer: &NodeName) {
        self.members.doubt(peer);
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &NodeName> {
        self.members.nodes()
    }

    pub(crate) fn watched(&self) -> impl Iterator<Item = &NodeName> {
        self.members.watched()
    }

    pub(crate) fn deadline(&self) -> Option<i64> {
        self.checkpoints.due_at.into_iter().chain(self.restarts.not_before).min()
    }

    pub(crate) fn poll(&mut self, holder: &mut Holder, stock: &Stock, context: &mut Context<'_>) {
        let term = holder.ledger.term.clone();
        if self.reign.is_none() && holder.is_settled() {
            self.reign = Some(Epoch { term: term.number, step: holder.ledger.step });
        }
        if self.reign.is_some() {
            self.find_checkpoint(holder, context);
            self.note_lost(&term, stock);
            self.commit(holder, context);
            self.take_over(context);
        }
        if self.reign.is_some() && self.takeover.is_none() {
            self.follow_editions(context);
            self.restart_if_needed(holder, context);
            self.move_on(context);
            self.rest_if_a_host_leaves();
            self.begin_checkpoint(context);
        }
        self.choose_members(&term, context);
        let Some(reign) = self.reign else { return };
        self.members.ping(term.number, reign, context);
        for node in Vec::from_iter(self.members.nodes().cloned()) {
            let is_keeper = term.keepers().any(|keeper| *keeper == node);
            let wishes = Wishes {
                term: term.clone(),
                hold: self.checkpoints.to_hold().filter(|_| is_keeper).cloned(),
                locations: context.locations.clone(),
                lost: self.checkpoints.lost.1.clone(),
                wants_offer: is_keeper && self.checkpoints.wants_offers(),
                life: self.life_of(&node, &term, context),
                is_taking_over: self.takeover.is_some(),
                spares: self.spares_of(&node, context),
            };
            let origin = || self.life.as_ref()?.origin_of(&node);
            self.members.direct(&node, reign, wishes, origin, context);
        }
    }

    fn choose_members(&mut self, term: &Term, context: &Context<'_>) {
        let mut watched: BTreeSet<NodeName> = term.keepers().cloned().collect();
        watched.extend(context.own_locations().map(|(_, location)| location.node.clone()));
        watched.extend(self.moving.iter().map(|moving| moving.to.node.clone()));
        watched.extend(self.restarts.sought.iter().cloned());
        watched.extend(self.life.iter().flat_map(|life| life.boots.keys()).cloned());
        watched.extend(self.takeover.iter().flat_map(Takeover::hosts).cloned());
        watched.extend(
            context.charter.standbys.iter().filter(|(id, _)| context.is_own(**id)).map(|it| it.1.clone()),
        );
        // They pass on where this region's instances are, which their own need to know without a coordinator.
        let edges = context.editions.all().flat_map(|graph| &graph.edges);
        let ends = edges.map(|edge| [edge.from, edge.to].map(|stage| context.graph().stages[stage].region));
        let neighbours = ends
            .filter(|ends| ends.contains(&context.region))
            .flatten()
            .filter(|other| *other != context.region);
        let leaders = neighbours.map(|region| &context.charter.terms[region].leader);
        self.members.choose(&watched, leaders.cloned().collect());
    }

    fn life_of(&self, node: &NodeName, term: &Term, context: &Context<'_>) -> Option<message::Life> {
        let life = self.life.as_ref()?;
        let moving = self.moving.as_ref().filter(|moving| moving.involves(node));
        // A node that has restarted must not start anew what the others have gone on with.
        let boot = life.boots.get(node).copied().or(moving.and_then(|moving| moving.target_boot));
        boot.filter(|boot| Some(*boot) == self.members.boot(node))?;
        let committed = self.checkpoints.committed.as_ref();
        let is_there =
            |(id, at): &(&InstanceId, &Location)| at.node == *node && life.placement.get(id) == Some(at);
        let has_rested = |manifest: &Arc<Manifest>| {
            life.resting_after.is_some_and(|after| manifest.id.number > after)
                && manifest.parts.values().all(|(_, part)| part.is_at_rest)
        };
        let is_stuck = || {
            let mut needed = term.holders().chain(life.boots.keys());
            self.restarts.failing().is_some()
                || !needed.all(|node| context.is_linked(node) && !context.pulses.is_silent(node))
        };
        Some(message::Life {
            epoch: life.epoch,
            instances: life.instances_on(node).collect(),
            newcomers: life.newcomers.iter().filter(is_there).map(|(id, at)| (*id, at.clone())).collect(),
            serial: context.editions.serial,
            taken: self.checkpoints.taken,
            committed: committed.map_or(0, |manifest| manifest.id.number),
            may_run: context.charter.is_started && committed.is_some(),
            has_room: term
                .holders()
                .filter_map(|holder| self.members.status(holder))
                .all(|status| status.has_room),
            moving: moving.map(Move::as_told),
            rest: match life.resting_after {
                Some(_) => Rest::Wholly,
                None if context.charter.is_paused => Rest::Sources,
                None => Rest::Not,
            },
            may_leave: life.resting_after.is_some() && (committed.is_some_and(has_rested) || is_stuck()),
        })
    }

    /// So that going on from the latest checkpoint repeats nothing, even at a sink that cannot commit.
    fn rest_if_a_host_leaves(&mut self) {
        let Some(life) = &mut self.life else { return };
        let is_leaving =
            life.boots.keys().any(|node| self.members.status(node).is_some_and(|it| it.is_leaving));
        self.checkpoints.is_forced |= is_leaving && life.resting_after.is_none();
        life.resting_after = is_leaving.then(|| life.resting_after.unwrap_or(self.checkpoints.taken));
    }

    fn spares_of(&self, node: &NodeName, context: &Context<'_>) -> Vec<(InstanceId, Chain)> {
        let kept = context.charter.standbys.iter().filter(|(_, standby)| *standby == node);
        let parts = kept.filter_map(|(id, _)| Some((*id, self.saved_part(*id, context)?)));
        parts.map(|(id, (_, part))| (id, part.chain().clone())).collect()
    }

    fn stands_by(&self, id: InstanceId, context: &Context<'_>) -> bool {
        let standby = context.charter.standbys.get(&id).filter(|node| !context.pulses.is_silent(node));
        standby.and_then(|node| self.members.status(node)).is_some_and(|status| status.spares.contains(&id))
    }

    /// Every instance is open, and nothing is known to be wrong.
    fn is_up(&self) -> bool {
        self.restarts.cause.is_none()
            && self.life.as_ref().is_some_and(|life| {
                life.boots
                    .keys()
                    .all(|node| self.members.hosting(node, life.epoch).is_some_and(|hosting| hosting.is_up))
            })
    }

    /// It is up, or has been since its last restart and only waits for instances that were added.
    fn has_opened_for_good(&self) -> bool {
        let epoch = self.checkpoints.committed.as_ref().map(|manifest| manifest.id.epoch);
        self.is_up()
            || self.restarts.cause.is_none() && self.life.as_ref().is_some_and(|it| Some(it.epoch) == epoch)
    }

    pub(crate) fn lead(&self, holder: &Holder, context: &Context<'_>) -> Lead {
        let committed = self.checkpoints.committed.as_ref();
        let condition = match self.restarts.failing().or_else(|| self.checkpoints.unreadable()) {
            Some(failing) => failing,
            None => {
                match self.restarts.obstacle.clone().or_else(|| self.obstacle_to_commits(holder, context)) {
                    Some(obstacle) => Condition::Waiting(obstacle),
                    None if self.takeover.is_some() || self.has_opened_for_good() && committed.is_some() => {
                        Condition::Running
                    }
                    None => Condition::Starting,
                }
            }
        };
        let placement = self.life.iter().flat_map(|life| &life.placement);
        Lead {
            condition,
            locations: placement.map(|(id, location)| (*id, location.clone())).collect(),
            is_up: self.is_up(),
            is_taking_over: self.takeover.is_some(),
            checkpoint: committed.map(|manifest| manifest.id.number),
            is_finished: committed.is_some_and(|manifest| manifest.is_finished()),
            needs_candidate: holder.ledger.needs_candidate,
            has_candidate_joined: self.has_candidate_joined(holder),
            last_restart: self.restarts.last.clone(),
            last_loss: self.checkpoints.loss.clone(),
            is_moving: self.moving.is_some(),
            last_move: self.last_move.clone(),
            last_own_move: self.last_own_move.clone(),
            hush: context.charter.hush.filter(|_| self.moving.as_ref().is_none_or(|moving| !moving.is_own)),
            copying: self.moving.as_ref().map_or_else(|| self.gifts(), |moving| moving.copying),
            uptake: self.uptake(context),
            standing_by: context
                .charter
                .standbys
                .keys()
                .copied()
                .filter(|id| self.stands_by(*id, context))
                .collect(),
        }
    }

    fn record_loss(&mut self, epoch: Epoch, cause: String, context: &Context<'_>) {
        tracing::warn!(plan = %context.graph().name, "{cause}");
        self.checkpoints.loss = Some(Incident { epoch, cause });
    }
}

impl Life {
    fn new(epoch: Epoch, placement: Locations, boots: BTreeMap<NodeName, u64>, began_at: i64) -> Self {
        let newcomers = Locations::new();
        Self { epoch, began_at, origin: None, placement, newcomers, boots, moves: 0, resting_after: None }
    }

    /// Follows any change to its placement.
    fn forget_idle_nodes(&mut self) {
        self.boots.retain(|node, _| self.placement.values().any(|location| location.node == *node));
    }

    fn instances_on<'a>(&'a self, node: &'a NodeName) -> impl Iterator<Item = InstanceId> + 'a {
        self.placement.iter().filter(move |(_, location)| location.node == *node).map(|(id, _)| *id)
    }

    fn origin_of(&self, node: &NodeName) -> Option<Origin> {
        let Some(manifest) = self.origin.as_ref()? else { return Some(Origin::Nothing) };
        let parts = self.instances_on(node).filter_map(|id| Some((id, manifest.parts.get(&id)?.clone())));
        Some(Origin::Checkpoint {
            number: manifest.id.number,
            has_fallen_back: manifest.has_fallen_back,
            parts: parts.collect(),
        })
    }
}
