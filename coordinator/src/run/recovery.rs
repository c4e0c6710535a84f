//! The coordinator's part in recovery: naming leaders and holders, and telling of what the leaders have done.

use std::time::{Duration, Instant};

use garua_region::{Circumstances, Term};
use garua_stage::MAY_REPEAT;
use garua_transport::PeerName;
use serde_json::{Value, json};

use crate::events::About;
use crate::nodes::{Node, Nodes, spare_draining};
use crate::run::Run;
use crate::run::steps::RunMut;
use crate::run::{crew, holders};

const OFFER_INTERVAL: Duration = Duration::from_secs(2);

impl Run {
    pub(crate) fn has_offer_due(&self, nodes: &Nodes, now: Instant) -> bool {
        self.live.lacking.iter().any(|(name, (_, at))| is_offer_due(nodes.get(name), *at, now))
    }
}

fn is_offer_due(node: Option<&Node>, offered_at: Option<Instant>, now: Instant) -> bool {
    node.is_some_and(Node::is_up) && offered_at.is_none_or(|at| now >= at + OFFER_INTERVAL)
}

impl RunMut<'_> {
    /// Replaces the leaders and holders that are gone, and fills vacancies.
    pub(crate) fn review_terms(&mut self, now: Instant) {
        let tempo = self.run.tempo();
        for region in self.run.outline().regions() {
            let Some(next) = self.successor(region, now) else {
                let Term { deputy, candidate, .. } = &self.run.regions[region].term;
                if deputy.is_some()
                    && candidate.is_none()
                    && holders::straggler(self.run, region, self.nodes).is_none()
                {
                    self.run.regions[region].is_left_behind = false;
                }
                continue;
            };
            let (before, of) = (&self.run.regions[region].term, self.run.outline().describe_region(region));
            let why = |name| match self.nodes.get(name) {
                None => "was removed",
                Some(node) if node.is_draining() && !node.is_silent(now, tempo) => "is draining",
                Some(node) if self.run.regions[region].is_left_behind && !node.is_silent(now, tempo) => {
                    "is far from its instances"
                }
                Some(_) => "fell silent",
            };
            let news = match (&before.deputy, &next.deputy) {
                _ if before.leader != next.leader => {
                    let message = format!(
                        "node `{}` leads {of} in place of node `{}`, which {}",
                        next.leader,
                        before.leader,
                        why(&before.leader)
                    );
                    Some(("leader-replaced", before.leader.clone(), message))
                }
                (Some(gone), None) => Some((
                    "holder-removed",
                    gone.clone(),
                    format!("node `{gone}` {}, and no longer holds {of}", why(gone)),
                )),
                (None, Some(new)) => {
                    Some(("holder-added", new.clone(), format!("node `{new}` now holds {of} too")))
                }
                (Some(old), Some(new)) if old != new => {
                    let message =
                        format!("node `{new}` holds {of} in place of node `{old}`, which {}", why(old));
                    Some(("holder-added", new.clone(), message))
                }
                _ => None,
            };
            if let Some((kind, node, message)) = news {
                self.record(kind, Some(&node), &message, json!({ "region": region, "term": next.number }));
            }
            self.enter_term(region, next);
        }
    }

    fn successor(&self, region: usize, now: Instant) -> Option<Term> {
        let (run, nodes) = (&*self.run, self.nodes);
        let (term, tempo) = (&run.regions[region].term, run.tempo());
        let is_silent = |name: &PeerName| nodes.get(name).is_none_or(|node| node.is_silent(now, tempo));
        let is_irreplaceable = |name: &PeerName| {
            let mut there = run.instances_in(region).filter(|instance| instance.location.node == *name);
            there.any(|instance| {
                run.allowed[instance.id.stage as usize].iter().all(|other| other == name || is_silent(other))
            })
        };
        let is_draining = |name: &PeerName| nodes.get(name).is_some_and(Node::is_draining);
        // Until a move has committed, a restart would bring its instance back.
        let moving = run.moving.as_ref().filter(|it| run.outline().region_of(it.order.instance) == region);
        let is_steering = moving.is_none() && run.lead(region).is_some_and(|lead| lead.is_moving);
        let straggler = holders::straggler(run, region, nodes);
        let is_leaving = |name: &PeerName| {
            (is_draining(name) || straggler == Some(name))
                && !(is_steering && *name == term.leader)
                && run.instances_in(region).all(|instance| instance.location.node != *name)
                && moving.is_none_or(|it| ![&it.from, &it.order.to, &term.leader].contains(&name))
        };
        let mut eligible = match term.deputy.as_ref().is_none_or(is_leaving) {
            true => crew::eligible(run, region, &term.leader, nodes),
            false => Vec::new(),
        };
        eligible.retain(|name| nodes.get(name).is_some_and(|node| !node.is_troubled()));
        eligible.retain(|name| term.deputy.is_none() || !is_draining(name));
        let mut eligible = spare_draining(eligible, nodes);
        eligible.retain(|name| nodes.get(name).and_then(|node| node.has_run(run.id)) == Some(true));
        term.successor(&Circumstances {
            standing: &|name| run.standing(region, name),
            is_silent: &is_silent,
            is_irreplaceable: &is_irreplaceable,
            is_leaving: &is_leaving,
            is_stopping: &|name| nodes.get(name).is_some_and(Node::is_stopping),
            eligible: &eligible,
        })
    }

    fn enter_term(&mut self, region: usize, term: Term) {
        self.run.regions[region].term = term;
        self.run.revise(self.nodes);
        self.save();
    }

    /// A node that should have the run and does not is new to it, or has lost its disk.
    pub(crate) fn find_nodes_that_lack_it(&mut self) {
        let (id, nodes) = (self.run.id, self.nodes);
        let lacks = |name: &PeerName| {
            nodes.get(name).and_then(|node| node.heard.as_ref()).filter(|heard| !heard.runs.contains(&id))
        };
        self.run.live.lacking.retain(|name, (boot, _)| lacks(name).is_some_and(|heard| heard.boot == *boot));
        for name in Vec::from_iter(self.run.peers.keys().cloned()) {
            let Some(heard) = lacks(&name).filter(|_| !self.run.live.lacking.contains_key(&name)) else {
                continue;
            };
            self.run.live.lacking.insert(name.clone(), (heard.boot, None));
            self.run.live.forget(&name);
            for region in self.run.outline().regions() {
                let Some(next) = self.run.regions[region].term.after_loss_at(&name) else { continue };
                let message = format!(
                    "node `{name}` has lost its files of {}, or cannot read them",
                    self.run.outline().describe_region(region)
                );
                self.record(
                    "holder-removed",
                    Some(&name),
                    &message,
                    json!({ "region": region, "term": next.number }),
                );
                self.enter_term(region, next);
            }
        }
    }

    /// Those that lack the run and are to be offered it now. The latest terms must be published.
    pub(crate) fn due_offers(&mut self, now: Instant) -> Vec<PeerName> {
        let due = self
            .run
            .live
            .lacking
            .iter_mut()
            .filter(|(name, (_, at))| is_offer_due(self.nodes.get(*name), *at, now));
        due.map(|(name, (_, at))| {
            *at = Some(now);
            name.clone()
        })
        .collect()
    }

    pub(crate) fn record_incidents(&mut self) {
        for region in self.run.outline().regions() {
            let (Some(lead), told) = (self.run.lead(region), &self.run.regions[region]) else { continue };
            let loss = lead.last_loss.clone().filter(|loss| loss.epoch > told.told_loss);
            let restart = lead.last_restart.clone().filter(|restart| restart.epoch > told.told_restart);
            let of = || self.run.outline().describe_region(region);
            let loss = loss.map(|loss| (loss.epoch, format!("in {}, {}", of(), loss.cause)));
            let restart = restart.map(|it| {
                (it.epoch, format!("{} went back to its latest checkpoint, since {}", of(), it.cause))
            });
            if let Some((epoch, message)) = loss {
                self.record("guarantee-broken", None, &message, json!({ "region": region }));
                self.run.regions[region].told_loss = epoch;
                self.save();
            }
            if let Some((epoch, message)) = restart {
                self.record("region-restarted", None, &message, json!({ "region": region }));
                self.run.regions[region].told_restart = epoch;
                self.save();
            }
        }
        for position in 0..self.run.instances.len() {
            let instance = &mut self.run.instances[position];
            let (id, lost) = (instance.id, instance.status.counts.lost.saturating_sub(instance.told_lost));
            instance.told_lost += lost;
            let remark = instance.status.connection.clone().filter(|remark| remark.starts_with(MAY_REPEAT));
            if let Some(remark) = remark.filter(|_| !std::mem::replace(&mut instance.told_repeats, true)) {
                let message = format!("at {}, {remark}", self.run.outline().describe(id));
                self.record("guarantee-broken", None, &message, json!({}));
                self.save();
            }
            if lost > 0 {
                let message = format!(
                    "{} passed over {lost} records that no disk has any more",
                    self.run.outline().describe(id)
                );
                self.record("guarantee-broken", None, &message, json!({ "lost": lost }));
                self.save();
            }
        }
    }

    fn record(&mut self, kind: &str, node: Option<&str>, message: &str, details: Value) {
        self.events.record(kind, About { plan: Some(self.run.name()), node }, message, details);
    }
}
