//! A leader's part in a change: it adds and removes instances, and tells how far its checkpoints have come.
//!
//! The instances turn by themselves (see `garua_instance`), and the coordinator says when.

use std::collections::BTreeSet;

use garua_instance::{InstanceId, Part};

use super::Leader;
use crate::effect::Context;
use crate::manifest::is_in_force;
use crate::message::{Failure, FailureKind};
use crate::{Copying, Location, Manifest, NodeName, Uptake};

impl Leader {
    /// The instances that the region is to have.
    pub(super) fn wanted_instances(&self, context: &Context<'_>) -> BTreeSet<InstanceId> {
        let all = context.own_locations().map(|(id, _)| id);
        all.filter(|id| self.objection.is_none() || id.is_in(&context.editions.current)).collect()
    }

    /// The instance's part of the latest committed checkpoint, with the node that it was taken on.
    pub(super) fn saved_part(&self, id: InstanceId, context: &Context<'_>) -> Option<&(NodeName, Part)> {
        let saved = self.checkpoints.committed.as_ref()?.parts.get(&id);
        saved.filter(|(_, part)| is_in_force(id, part, context.editions))
    }

    pub(super) fn follow_editions(&mut self, context: &mut Context<'_>) {
        let open =
            context.editions.next.as_ref().filter(|_| !context.editions.is_due).map(|next| next.edition);
        self.objection.take_if(|(edition, _)| Some(*edition) != open);
        self.objection = self.objection.take().or_else(|| Some((open?, self.find_objection(context)?)));

        let (wanted, is_idle) = (self.wanted_instances(context), self.checkpoints.is_idle());
        let Some(life) = &mut self.life else { return };
        if !life.placement.keys().eq(&wanted) {
            let count = life.placement.len();
            life.placement.retain(|id, _| wanted.contains(id));
            life.newcomers.retain(|id, _| wanted.contains(id));
            let mut has_changed = life.placement.len() < count;
            // Between two checkpoints, so that the next has all of them.
            for id in wanted.into_iter().filter(|_| is_idle) {
                let Some(node) = context.charter.locations.get(&id).map(|at| at.node.clone()) else {
                    continue;
                };
                let is_alive = node == *context.me() || !context.pulses.is_silent(&node);
                let boot = self.members.boot(&node).filter(|_| is_alive && !life.placement.contains_key(&id));
                let Some(boot) = boot else { continue };
                life.moves += 1;
                life.boots.entry(node.clone()).or_insert(boot);
                let location = Location { node, epoch: life.epoch, moves: life.moves };
                context.locate(id, &location);
                life.placement.insert(id, location.clone());
                life.newcomers.insert(id, location);
                has_changed = true;
            }
            self.checkpoints.is_forced |= has_changed;
            self.propose_if_complete();
        }
        // Until a checkpoint commits, the host of a removed instance may be alone in having its segments.
        if let Some(life) = self.life.as_mut().filter(|_| !self.checkpoints.is_committing()) {
            life.forget_idle_nodes();
        }
        // A region may fall back one checkpoint, and the current edition must be over in that one too.
        let has_turned_once = self.has_turned_in(self.checkpoints.committed.as_deref(), context);
        self.checkpoints.is_forced |= is_idle && has_turned_once && !self.uptake(context).has_turned;
    }

    /// A new instance that does not open only keeps the change from being made, unless it has been open before.
    fn find_objection(&self, context: &Context<'_>) -> Option<String> {
        let life = self.life.as_ref()?;
        life.boots.keys().find_map(|node| {
            let Failure { instance, kind, cause } =
                self.members.hosting(node, life.epoch)?.failure.as_ref()?;
            let is_new = |id: &InstanceId| !id.is_in(&context.editions.current);
            let mut saved =
                self.checkpoints.committed.iter().chain(self.checkpoints.to_hold()).flat_map(|it| &it.parts);
            let was_open =
                saved.any(|(id, (_, part))| is_new(id) && is_in_force(*id, part, context.editions));
            (*kind == FailureKind::Opening
                && is_new(instance)
                && !was_open
                && life.placement.contains_key(instance))
            .then(|| format!("{} does not open on node `{node}`: {cause}", context.describe(*instance)))
        })
    }

    /// Whether it has just the instances of the editions, and each has heard of them.
    fn is_up_to_date(manifest: &Manifest, context: &Context<'_>) -> bool {
        context.own_locations().map(|(id, _)| id).eq(manifest.parts.keys().copied())
            && manifest.parts.iter().all(|(id, (_, part))| {
                part.stance.serial >= context.editions.serial && is_in_force(*id, part, context.editions)
            })
    }

    fn has_turned_in(&self, manifest: Option<&Manifest>, context: &Context<'_>) -> bool {
        manifest.filter(|_| context.editions.is_due).is_some_and(|manifest| {
            manifest.parts.values().all(|(_, part)| part.stance.has_turned)
                && Self::is_up_to_date(manifest, context)
        })
    }

    pub(super) fn uptake(&self, context: &Context<'_>) -> Uptake {
        let committed = self.checkpoints.committed.as_deref();
        let parts = committed.iter().filter(|_| context.editions.next.is_some()).flat_map(|it| &it.parts);
        let mut objections = parts.filter_map(|(id, (node, part))| {
            let cause =
                part.stance.objection.as_ref().filter(|_| part.stance.serial == context.editions.serial)?;
            Some(format!("{} cannot change on node `{node}`: {cause}", context.describe(*id)))
        });
        Uptake {
            serial: context.editions.serial,
            is_saved: committed.is_some_and(|manifest| Self::is_up_to_date(manifest, context)),
            has_turned: [committed, self.checkpoints.before.as_deref()]
                .into_iter()
                .all(|it| self.has_turned_in(it, context)),
            objection: self.objection.as_ref().map(|(_, cause)| cause.clone()).or_else(|| objections.next()),
        }
    }

    pub(super) fn gifts(&self) -> Copying {
        let hostings = self
            .life
            .iter()
            .flat_map(|life| life.boots.keys().map(|node| self.members.hosting(node, life.epoch)));
        let pending = Copying { is_pending: !self.is_up(), ..Copying::default() };
        hostings.flatten().map(|hosting| hosting.gifts).fold(pending, Copying::and)
    }
}
