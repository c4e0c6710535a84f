//! What must hold of a run, and when each is checked.

mod cut_off;
mod disks;
pub(crate) mod losses;
mod output;

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::InstanceStatus;
use garua_record::time::SECOND;
use garua_region::{Condition, Lead, has_settled};

use crate::changes::ADDED_SINK;
use crate::outside::Row;
use crate::world::{TICK, World};
use crate::{Path, reference};
use output::Leeway;

/// Once the last fault has ended, a plan has this long to finish, and then this long to tidy up.
const FINISH_WITHIN: i64 = 90 * SECOND;
const TIDY_WITHIN: i64 = 60 * SECOND;

const UNREADABLE: &str = "no checkpoint can be read";

impl World<'_> {
    /// Runs the plan to its end, and checks it.
    pub(crate) fn run(&mut self) -> Result<(), String> {
        let expected = reference::run(self.agenda.scenario).map_err(|error| error.0)?;
        if let Some((from, until)) = self.agenda.scenario.cut_off {
            self.watch_cut_off(from, until)?;
        }
        let has_finished = |world: &Self| {
            let has_given_up = |(region, lead): (usize, Option<&Lead>)| {
                world.hurt.excused.contains(&region)
                    && lead.is_some_and(|lead| is_unreadable(&lead.condition))
            };
            let (editions, leads) =
                (world.coordinator.editions(), Vec::from_iter(world.leads().map(|it| it.1)));
            match leads.iter().all(|lead| lead.is_some_and(|lead| lead.is_finished)) {
                _ if world.leads().any(has_given_up) => Ok(false),
                true if editions.next.is_none() && has_settled(editions.serial, &leads) => Ok(true),
                _ => Err("the plan has not finished".to_owned()),
            }
        };
        if !self.wait_for(FINISH_WITHIN, has_finished)? {
            self.agenda.tally.count(Path::Loss);
            return Ok(());
        }
        self.check_output(&expected)?;
        // Nodes that come back only now must not spoil it.
        if let Some(node) = self.dead.take() {
            self.agenda.tally.count(Path::Outlived);
            self.nodes[node].revive();
        }
        self.agenda.calm_at = self.agenda.calm_at.min(self.agenda.now);
        let is_tidy = |world: &Self| {
            let is_at_rest =
                |(_, lead): (_, Option<&Lead>)| lead.is_some_and(|it| it.is_finished && it.is_up);
            match has_finished(world)? {
                false => Ok(()),
                true if world.faults_open > 0 || !world.leads().all(is_at_rest) => {
                    Err("a region is not at rest".to_owned())
                }
                true if world.coordinator.charter().upcoming.is_some() => {
                    Err("a move has no answer".to_owned())
                }
                true => disks::check(world),
            }
        };
        self.wait_for(TIDY_WITHIN, is_tidy)?;
        self.check_output(&expected)?.into_iter().for_each(|path| self.agenda.tally.count(path));
        Ok(())
    }

    fn leads(&self) -> impl Iterator<Item = (usize, Option<&Lead>)> {
        self.coordinator.regions().map(|region| (region, self.coordinator.lead(region, &self.agenda)))
    }

    /// Fails with the latest error of `test`, if there is still one `patience` after the faults have ended.
    fn wait_for<T>(&mut self, patience: i64, test: impl Fn(&Self) -> Result<T, String>) -> Result<T, String> {
        let mut calm_since = self.agenda.now;
        loop {
            self.run_until(self.agenda.now + 2 * TICK)?;
            if self.faults_open > 0 || self.agenda.now < self.agenda.calm_at {
                calm_since = self.agenda.now;
            }
            match test(self) {
                Err(_) if self.agenda.now < calm_since + patience => {}
                Err(what) => {
                    return Err(format!(
                        "{} s after the last fault, {what}{}",
                        patience / SECOND,
                        self.describe()
                    ));
                }
                done => return done,
            }
        }
    }

    fn watch_cut_off(&mut self, from: i64, until: i64) -> Result<(), String> {
        self.run_until(from)?;
        self.agenda.tally.count(Path::CutOff);
        let mut before = cut_off::gauges(self);
        while self.agenda.now + cut_off::LOOK_EVERY < until {
            self.run_until(self.agenda.now + cut_off::LOOK_EVERY)?;
            let now = cut_off::gauges(self);
            // A leader that is down just now has no number.
            let mut still = now.iter().zip(&before).filter(|(now, before)| now.1 <= before.1);
            if let Some(((what, _), _)) = still.find(|(now, before)| now.1.is_some() || before.1.is_none()) {
                return Err(format!("{what} stood still while site `a` was cut off{}", self.describe()));
            }
            before = now;
        }
        Ok(())
    }

    pub(crate) fn note(&mut self, node: usize, region: usize, lead: &Lead) {
        if let Some((_, location)) = lead.locations.first()
            && *self.lives.entry((region, location.epoch)).or_insert(node) != node
        {
            self.lives.insert((region, location.epoch), node);
            self.agenda.tally.count(Path::HandedOver);
        }
        if let Some(loss) = &lead.last_loss {
            self.losses.insert((region, loss.cause.clone()));
        }
        let is_strange = |cause: &&String| {
            let is_known =
                ["simulated", UNREADABLE, "fallen back behind"].iter().any(|words| cause.contains(words));
            cause.contains("failed on node") && !is_known
        };
        if let Some(cause) = lead.last_restart.as_ref().map(|restart| &restart.cause).filter(is_strange) {
            self.agenda.violate(cause.clone());
        }
    }

    /// Gives the paths that it took.
    fn check_output(&self, expected: &[Vec<Row>]) -> Result<Vec<Path>, String> {
        let (graph, outside) = (&self.agenda.graph, self.agenda.outside.lock());
        if let Some((region, cause)) =
            self.losses.iter().find(|(region, _)| !self.hurt.excused.contains(region))
        {
            return Err(format!("region {region} always had a whole holder, and yet: {cause}"));
        }
        if let Some(id) =
            self.agenda.stragglers.iter().find(|id| !self.hurt.excused.contains(&id.region(graph)))
        {
            return Err(format!("{} missed a turn", id.describe(graph)));
        }
        let lost: u64 = self.statuses().map(|(_, _, status)| status.counts.lost).sum();
        if lost > 0 && self.hurt.excused.is_empty() {
            return Err(format!(
                "every region always had a whole holder, and yet {lost} records count as lost"
            ));
        }
        if lost > 0 || self.losses.iter().any(|(_, cause)| !cause.contains("the checkpoint before")) {
            return Ok(vec![Path::Loss]);
        }
        let regions = BTreeSet::from_iter(self.lives.keys().map(|(region, _)| region));
        let has_restarted = self.lives.len() > regions.len() || self.lives.keys().any(|(_, it)| it.step > 1);
        let mut leeways = BTreeMap::<usize, (&str, Leeway)>::new();
        for graph in &self.agenda.graphs {
            for (sink, stage) in graph.stages.iter().enumerate().filter(|(_, stage)| stage.output().is_none())
            {
                let leeway = Leeway::of(graph, sink, has_restarted, !self.losses.is_empty());
                leeways.entry(sink).or_insert((&stage.name, leeway)).1.widen(leeway);
            }
        }
        let first = &self.agenda.graphs[0];
        let model = first.stages.iter().rposition(|stage| ["out", "windows"].contains(&&*stage.name));
        let check = |(sink, (name, mut leeway)): (usize, (&str, Leeway))| {
            leeway.is_added = name.starts_with(ADDED_SINK);
            leeway.may_turn_sooner = !self.agenda.scenario.do_sources_repeat;
            let expected = &expected[model.filter(|_| leeway.is_added).unwrap_or(sink)];
            let checked = output::check(&outside, sink, expected, &leeway);
            checked.map(|()| leeway.path()).map_err(|what| format!("the sink `{name}` {what}"))
        };
        leeways.into_iter().map(check).collect()
    }

    fn describe(&self) -> String {
        let (graph, mut text) = (&self.agenda.graph, format!("\n  {:?}", self.coordinator.editions()));
        for (region, lead) in self.leads() {
            let (name, term) = (graph.describe_region(region), &self.coordinator.charter().terms[region]);
            let lead = lead.map(|lead| {
                (
                    &lead.condition,
                    lead.checkpoint,
                    lead.is_finished,
                    &lead.last_loss,
                    &lead.uptake,
                    lead.copying,
                )
            });
            text += &format!("\n  region {region}, {name}: {term:?}, {lead:?}");
        }
        for (id, node, InstanceStatus { phase, counts, blocked_by, journalled, .. }) in self.statuses() {
            let (name, records) = (id.describe(graph), (counts.records_in, counts.records_out));
            text += &format!(
                "\n  {name} on {node}: {phase:?}, {records:?} in and out, {journalled} journalled, blocked by {blocked_by:?}"
            );
        }
        text
    }
}

fn is_unreadable(condition: &Condition) -> bool {
    matches!(condition, Condition::Failing { cause, times, .. } if cause.contains(UNREADABLE) && *times > 3)
}
