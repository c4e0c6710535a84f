//! Leading a region.
//!
//! A new leader takes the latest checkpoint on its own disk, and commits it once more, since the other holder
//! may lack it. Then it starts the instances from it, in a new epoch: a *life*. A life ends when an instance
//! fails or its node is lost, and the next begins from the latest checkpoint committed.

mod checkpoints;
mod members;
mod moves;
mod restarts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::{Epoch, InstanceId};

use crate::effect::Context;
use crate::holder::Holder;
use crate::message::{self, Body, Origin};
use crate::stock::Stock;
use crate::{Condition, Incident, Lead, Locations, Manifest, MoveOutcome, NodeName, Term};
use checkpoints::Checkpoints;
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
}

struct Life {
    epoch: Epoch,
    began_at: i64,
    origin: Option<Arc<Manifest>>,
    placement: Locations,
    /// The process of each node that has instances.
    boots: BTreeMap<NodeName, u64>,
    /// How many moves have begun.
    moves: u32,
}

impl Leader {
    pub(crate) fn new(holder: &mut Holder) -> Self {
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
            self.restart_if_needed(holder, context);
            self.move_on(context);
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
            };
            let origin = || Some(self.life.as_ref()?.origin_of(&node));
            self.members.direct(&node, reign, wishes, origin, context);
        }
    }

    fn choose_members(&mut self, term: &Term, context: &Context<'_>) {
        let graph = &context.setting.graph;
        let mut watched: BTreeSet<NodeName> = term.keepers().cloned().collect();
        watched.extend(context.own_locations().map(|(_, location)| location.node.clone()));
        watched.extend(self.moving.iter().map(|moving| moving.to.node.clone()));
        watched.extend(self.restarts.sought.iter().cloned());
        // They pass on where this region's instances are, which their own need to know without a coordinator.
        let ends =
            graph.edges.iter().map(|edge| [edge.from, edge.to].map(|stage| graph.stages[stage].region));
        let neighbours = ends
            .filter(|ends| ends.contains(&context.region))
            .flatten()
            .filter(|other| *other != context.region);
        let leaders = neighbours.map(|region| &context.charter.terms[region].leader);
        let informed =
            leaders.filter(|leader| context.charter.can_talk(leader, context.me())).cloned().collect();
        self.members.choose(&watched, informed);
    }

    fn life_of(&self, node: &NodeName, term: &Term, context: &Context<'_>) -> Option<message::Life> {
        let life = self.life.as_ref()?;
        let moving = self.moving.as_ref().filter(|moving| moving.involves(node));
        // A node that has restarted must not start anew what the others have gone on with.
        let boot = life.boots.get(node).copied().or(moving.and_then(|moving| moving.target_boot));
        boot.filter(|boot| Some(*boot) == self.members.boot(node))?;
        let committed = self.checkpoints.committed.as_ref();
        Some(message::Life {
            epoch: life.epoch,
            instances: life.instances_on(node).collect(),
            taken: self.checkpoints.taken,
            committed: committed.map_or(0, |manifest| manifest.id.number),
            may_run: context.charter.is_started && committed.is_some(),
            has_room: term
                .holders()
                .filter_map(|holder| self.members.status(holder))
                .all(|status| status.has_room),
            moving: moving.map(|moving| moving.as_told_to(node, committed)),
        })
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

    pub(crate) fn lead(&self, holder: &Holder, context: &Context<'_>) -> Lead {
        let committed = self.checkpoints.committed.as_ref();
        let condition = match self.restarts.failing().or_else(|| self.checkpoints.unreadable()) {
            Some(failing) => failing,
            None => {
                match self.restarts.obstacle.clone().or_else(|| self.obstacle_to_commits(holder, context)) {
                    Some(obstacle) => Condition::Waiting(obstacle),
                    None if self.is_up() && committed.is_some() => Condition::Running,
                    None => Condition::Starting,
                }
            }
        };
        let placement = self.life.iter().flat_map(|life| &life.placement);
        Lead {
            condition,
            locations: placement.map(|(id, location)| (*id, location.clone())).collect(),
            epoch: self.life.as_ref().filter(|_| self.is_up()).map(|life| life.epoch),
            checkpoint: committed.map(|manifest| manifest.id.number),
            is_finished: committed.is_some_and(|manifest| manifest.is_finished()),
            needs_candidate: holder.ledger.needs_candidate,
            has_candidate_joined: self.has_candidate_joined(holder),
            last_restart: self.restarts.last.clone(),
            last_loss: self.checkpoints.loss.clone(),
            is_moving: self.moving.is_some(),
            last_move: self.last_move.clone(),
        }
    }

    fn record_loss(&mut self, epoch: Epoch, cause: String, context: &Context<'_>) {
        tracing::warn!(plan = %context.setting.graph.name, "{cause}");
        self.checkpoints.loss = Some(Incident { epoch, cause });
    }
}

impl Life {
    fn instances_on<'a>(&'a self, node: &'a NodeName) -> impl Iterator<Item = InstanceId> + 'a {
        self.placement.iter().filter(move |(_, location)| location.node == *node).map(|(id, _)| *id)
    }

    fn origin_of(&self, node: &NodeName) -> Origin {
        let Some(manifest) = &self.origin else { return Origin::Nothing };
        let parts = self.instances_on(node).filter_map(|id| Some((id, manifest.parts.get(&id)?.clone())));
        Origin::Checkpoint {
            number: manifest.id.number,
            has_fallen_back: manifest.has_fallen_back,
            parts: parts.collect(),
        }
    }
}
