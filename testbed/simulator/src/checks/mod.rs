//! What must hold of a run, and when each is checked.

mod cut_off;
mod disks;
pub(crate) mod losses;
mod output;

use garua_instance::InstanceStatus;
use garua_record::time::SECOND;
use garua_region::{Condition, Lead};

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
            let leads: Vec<Option<&Lead>> = world.leads().collect();
            let has_given_up = |(region, lead): (usize, &Option<&Lead>)| {
                world.hurt.excused.contains(&region)
                    && lead.is_some_and(|lead| is_unreadable(&lead.condition))
            };
            match leads.iter().all(|lead| lead.is_some_and(|lead| lead.is_finished)) {
                _ if leads.iter().enumerate().any(has_given_up) => Ok(false),
                true => Ok(true),
                false => Err("the plan has not finished".to_owned()),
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
                |lead: Option<&Lead>| lead.is_some_and(|it| it.is_finished && it.epoch.is_some());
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

    fn leads(&self) -> impl Iterator<Item = Option<&Lead>> {
        (0..self.agenda.graph.regions.len()).map(|region| self.coordinator.lead(region, &self.agenda))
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

    pub(crate) fn note(&mut self, region: usize, lead: &Lead) {
        self.lives.extend(lead.locations.first().map(|(_, location)| (region, location.epoch)));
        if let Some(loss) = &lead.last_loss {
            self.losses.insert((region, loss.cause.clone()));
        }
        let is_strange = |cause: &&String| {
            cause.contains("failed on node") && !cause.contains("simulated") && !cause.contains(UNREADABLE)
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
        let lost: u64 = self.statuses().map(|(_, _, status)| status.counts.lost).sum();
        if lost > 0 && self.hurt.excused.is_empty() {
            return Err(format!(
                "every region always had a whole holder, and yet {lost} records count as lost"
            ));
        }
        if lost > 0 || self.losses.iter().any(|(_, cause)| !cause.contains("the checkpoint before")) {
            return Ok(vec![Path::Loss]);
        }
        let has_restarted =
            self.lives.len() > graph.regions.len() || self.lives.iter().any(|(_, it)| it.step > 1);
        let sinks = graph.stages.iter().enumerate().filter(|(_, stage)| stage.output().is_none());
        sinks
            .map(|(sink, stage)| {
                let leeway = Leeway::of(graph, sink, has_restarted, !self.losses.is_empty());
                let checked = output::check(&outside, sink, &expected[sink], &leeway);
                checked.map(|()| leeway.path()).map_err(|what| format!("the sink `{}` {what}", stage.name))
            })
            .collect()
    }

    fn describe(&self) -> String {
        let (graph, mut text) = (&self.agenda.graph, String::new());
        for (region, lead) in self.leads().enumerate() {
            let (name, term) = (graph.describe_region(region), &self.coordinator.charter().terms[region]);
            let lead = lead.map(|lead| (&lead.condition, lead.checkpoint, lead.is_finished, &lead.last_loss));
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
