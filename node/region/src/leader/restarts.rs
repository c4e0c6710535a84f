//! When a region's instances are restarted, and where.

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::{Epoch, InstanceId};
use garua_record::time::{MILLISECOND, SECOND};

use super::{Leader, Life};
use crate::effect::Context;
use crate::holder::Holder;
use crate::manifest::is_in_force;
use crate::message::{Failure, FailureKind};
use crate::{Condition, Incident, Location, Manifest, NodeName, Term};

const FIRST_BACKOFF: i64 = 100 * MILLISECOND;
const MOST_BACKOFF: i64 = 30 * SECOND;

/// A life that commits after this long has got past whatever made the last one fail.
const HEALTHY_AFTER: i64 = 3 * SECOND;

#[derive(Default)]
pub(super) struct Restarts {
    /// Why the present life cannot go on.
    pub(super) cause: Option<String>,
    pub(super) not_before: Option<i64>,
    /// Why the next cannot begin, and the nodes that might help.
    pub(super) obstacle: Option<String>,
    pub(super) sought: BTreeSet<NodeName>,
    /// The latest failure, and how many there have been in a row.
    failure: Option<(InstanceId, String)>,
    failures: u32,
    /// Where an instance could not open, and when.
    refusals: BTreeMap<(InstanceId, NodeName), i64>,
    pub(super) last: Option<Incident>,
}

enum Liveness {
    Alive,
    Unknown,
    Silent,
}

impl Restarts {
    pub(super) fn note_commit(&mut self, age_of_life: Option<i64>) {
        if age_of_life.is_some() {
            self.refusals.clear();
        }
        if self.cause.is_none() && age_of_life.is_some_and(|age| age >= HEALTHY_AFTER) {
            (self.failure, self.failures) = (None, 0);
        }
    }

    pub(super) fn failing(&self) -> Option<Condition> {
        let (instance, cause) = self.failure.clone().filter(|_| self.obstacle.is_none())?;
        Some(Condition::Failing { instance: Some(instance), cause, times: self.failures })
    }
}

impl Leader {
    pub(super) fn restart_if_needed(&mut self, holder: &mut Holder, context: &mut Context<'_>) {
        if self.restarts.cause.is_none() {
            self.restarts.cause = self.find_end_of_life(holder, context);
        }
        // A region that has nothing to commit shows its health by checkpoints all the same.
        let is_old = self.life.as_ref().is_some_and(|life| context.now - life.began_at >= HEALTHY_AFTER);
        self.checkpoints.is_forced |= is_old && self.restarts.failure.is_some() && self.checkpoints.is_idle();
        self.restarts.not_before.take_if(|at| *at <= context.now);

        // A silent node may only be cut off, so its life goes on for as long as no other can begin.
        let mut hosts = self.life.iter().flat_map(|life| life.boots.keys());
        let silent = hosts
            .find(|node| context.pulses.is_silent(node))
            .map(|node| format!("node `{node}` fell silent"));
        let cause = self.restarts.cause.clone().or(silent);
        let is_opening = !context.charter.is_started && self.restarts.failure.is_some();
        if self.life.is_some() && cause.is_none() || is_opening {
            (self.restarts.obstacle, self.restarts.sought) = (None, BTreeSet::new());
            return;
        }
        // The node that it waits for may never return, and a refusal may have had a passing cause.
        if self.restarts.obstacle.is_some() {
            self.restarts.refusals.retain(|_, at| context.now < *at + MOST_BACKOFF);
        }
        if self.checkpoints.committed.as_ref().is_some_and(|saved| saved.serial() > context.editions.serial) {
            let obstacle = format!("node `{}` waits to hear of the plan's latest change", context.me());
            return self.restarts.obstacle = Some(obstacle);
        }
        let placement = self.place(&holder.ledger.term, context);
        let has_step = holder.saved_ledger() == Some(&holder.ledger);
        if let Some(placement) = placement
            .filter(|_| has_step && self.restarts.not_before.is_none() && self.checkpoints.can_start())
        {
            let epoch = Epoch { term: holder.ledger.term.number, step: holder.ledger.step };
            holder.ledger.step += 1;
            self.begin_life(epoch, placement, cause, context);
        }
    }

    fn find_end_of_life(&mut self, holder: &Holder, context: &Context<'_>) -> Option<String> {
        let life = self.life.as_ref()?;
        if let Some((node, _)) =
            life.boots.iter().find(|(node, boot)| self.members.boot(node) != Some(**boot))
        {
            return Some(format!("node `{node}` restarted"));
        }
        let failure = |node: &NodeName| {
            let failure = self.members.hosting(node, life.epoch)?.failure.clone();
            Some((node.clone(), failure.filter(|failure| life.placement.contains_key(&failure.instance))?))
        };
        let Some((node, Failure { instance, kind, cause })) = life.boots.keys().find_map(failure) else {
            return self.why_handover_is_stuck(context);
        };
        let told = format!("{} failed on node `{node}`: {cause}", context.describe(instance));
        let (epoch, origin) = (life.epoch, life.origin.clone().flatten());
        if let (FailureKind::Lost(segment), Some(origin)) = (kind, &origin)
            && let Some(parent) = holder.parent_without(origin, segment)
        {
            self.fall_back_on(parent, epoch, context);
            return Some(told);
        }
        if kind == FailureKind::Opening {
            let is_at_home = self.home(instance, context) == Some(&node);
            self.restarts.refusals.insert((instance, node), context.now);
            if !is_at_home {
                return Some(told);
            }
        }
        let restarts = &mut self.restarts;
        restarts.not_before =
            Some(context.now + (FIRST_BACKOFF << restarts.failures.min(16)).min(MOST_BACKOFF));
        (restarts.failure, restarts.failures) =
            (Some((instance, told.clone())), restarts.failures.saturating_add(1));
        Some(told)
    }

    /// Where the checkpoint has it. A sink's file, for one, is there.
    fn home<'a>(&'a self, id: InstanceId, context: &'a Context<'_>) -> Option<&'a NodeName> {
        let base = self.checkpoints.committed.as_ref().or(self.checkpoints.to_hold());
        let saved = base.and_then(|manifest| manifest.parts.get(&id));
        let saved = saved.filter(|(_, part)| is_in_force(id, part, context.editions)).map(|(node, _)| node);
        saved.or(context.locations.get(&id).map(|location| &location.node))
    }

    fn liveness(&self, node: &NodeName, context: &Context<'_>) -> Liveness {
        match self.members.boot(node) {
            _ if context.pulses.is_silent(node) => Liveness::Silent,
            Some(_) if node == context.me() || context.pulses.has_answered(node) => Liveness::Alive,
            _ => Liveness::Unknown,
        }
    }

    /// A node for every instance, if there is one now.
    fn place(&mut self, term: &Term, context: &Context<'_>) -> Option<BTreeMap<InstanceId, NodeName>> {
        let (mut placement, mut sought, mut obstacle) = (BTreeMap::new(), BTreeSet::new(), None);
        let (mut is_whole, mut loads) = (true, BTreeMap::<NodeName, usize>::new());
        for id in self.wanted_instances(context) {
            let home = self.home(id, context)?.clone();
            let has_refused = |node: &NodeName| self.restarts.refusals.contains_key(&(id, node.clone()));
            let liveness = self.liveness(&home, context);
            sought.insert(home.clone());
            let mut chosen = matches!(liveness, Liveness::Alive).then(|| home.clone());
            if context.charter.is_started
                && (matches!(liveness, Liveness::Silent) || chosen.is_some() && has_refused(&home))
            {
                let others = context.charter.allowed[id.stage as usize]
                    .iter()
                    .filter(|node| **node != home && !has_refused(node));
                let others: Vec<&NodeName> = others.collect();
                sought.extend(others.iter().copied().cloned());
                let alive =
                    others.into_iter().filter(|node| matches!(self.liveness(node, context), Liveness::Alive));
                // A holder has the state at hand.
                let best = alive.min_by_key(|node| {
                    let is_relayed = needs_relay(id, node, term, &placement, context);
                    (is_relayed, term.holders().all(|holder| holder != *node), loads.get(*node).copied())
                });
                chosen = best.cloned().or(chosen);
            }
            // Even at home the state would have to be loaded anew.
            if let Some(standby) =
                context.charter.standbys.get(&id).filter(|node| !has_refused(node) && **node != home)
            {
                match self.liveness(standby, context) {
                    Liveness::Alive if self.members.status(standby).is_some() => {
                        chosen = Some(standby.clone()).filter(|_| self.stands_by(id, context)).or(chosen)
                    }
                    Liveness::Alive | Liveness::Unknown => {
                        is_whole = false;
                        continue;
                    }
                    Liveness::Silent => {}
                }
            }
            match (chosen, liveness) {
                (Some(node), _) => {
                    *loads.entry(node.clone()).or_default() += 1;
                    placement.insert(id, node);
                }
                (None, Liveness::Silent) => {
                    is_whole = false;
                    obstacle
                        .get_or_insert_with(|| format!("{} waits for node `{home}`", context.describe(id)));
                }
                (None, _) => is_whole = false,
            }
        }
        (self.restarts.sought, self.restarts.obstacle) = (sought, obstacle);
        is_whole.then_some(placement)
    }

    fn begin_life(
        &mut self,
        epoch: Epoch,
        nodes: BTreeMap<InstanceId, NodeName>,
        cause: Option<String>,
        context: &mut Context<'_>,
    ) {
        let origin = self.checkpoints.committed.clone();
        let how = |origin: &Manifest| {
            if origin.id.epoch.term == epoch.term { "restarted" } else { "took the lead" }
        };
        let resumed = origin.as_deref().filter(|_| context.charter.is_started);
        let cause = cause.or(resumed.map(|origin| format!("node `{}` {}", context.me(), how(origin))));
        if let Some(cause) = cause {
            tracing::info!(plan = %context.graph().name, "restarting from the latest checkpoint, since {cause}");
            self.abandon_move(&cause);
            self.restarts.last = Some(Incident { epoch, cause });
        }
        let boots =
            nodes.values().filter_map(|node| Some((node.clone(), self.members.boot(node)?))).collect();
        let placement =
            nodes.into_iter().map(|(id, node)| (id, Location { node, epoch, moves: 0 })).collect();
        let life = Life { origin: Some(origin), ..Life::new(epoch, placement, boots, context.now) };
        let is_lost = |id: &InstanceId| {
            (context.editions.is_due || id.is_in(&context.editions.current))
                && self.saved_part(*id, context).is_none()
        };
        if let Some(id) = life.placement.keys().find(|id| self.checkpoints.committed.is_some() && is_lost(id))
        {
            let cause = format!(
                "no checkpoint has {} as the plan is now, so it starts from nothing",
                context.describe(*id)
            );
            self.record_loss(epoch, cause, context);
        }
        life.placement.iter().for_each(|(id, location)| context.locate(*id, location));
        self.checkpoints.roll_back();
        self.restarts.cause = None;
        self.life = Some(life);
    }
}

/// Whether `id`, on `node`, would talk to a neighbour or a holder through a relay.
fn needs_relay(
    id: InstanceId,
    node: &NodeName,
    term: &Term,
    placed: &BTreeMap<InstanceId, NodeName>,
    context: &Context<'_>,
) -> bool {
    let node_of = |other| placed.get(&other).or(context.locations.get(&other).map(|location| &location.node));
    let mut partners = id.partners(context.editions).filter_map(node_of).chain(term.keepers());
    partners.any(|partner| context.charter.needs_relay(node, partner))
}
