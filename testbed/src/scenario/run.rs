//! One run of a scenario, from starting its cluster to its report.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use garua_coordinator::api::{self, InstanceState, LogQuery, NodeStatus, PlanState};
use garua_coordinator::client::Client;
use garua_netem::Backend;
use garua_plan::Role;

use super::Scenario;
use super::expectations::Evidence;
use super::sampler::{self, Clock, Snapshot};
use super::timeline::Timeline;
use crate::cluster::{Cluster, ClusterOptions};
use crate::error::{Error, Result};
use crate::recording::Recording;
use crate::rehearsal::Rehearsal;
use crate::report::{EventReport, Report, Series, StepReport, Verdict};
use crate::stop::Stop;

const MAX_EVENTS: usize = 10_000;

struct Run<'a> {
    scenario: &'a Scenario,
    cluster: Cluster,
    clock: Clock,
    recording: Recording,
    timeline: Timeline<'a>,
    casualties: Vec<String>,
}

impl Scenario {
    /// Runs it with its cluster in `out/cluster`, and writes the report to `out`. `tell` hears how it goes.
    ///
    /// Once the plans have started, whatever goes wrong is a miss in the report, and no error.
    pub fn run(
        &self,
        out: &Path,
        backend: Backend,
        stop: &Stop,
        tell: &mut dyn FnMut(&str),
    ) -> Result<Report> {
        let mut run = Run::start(self, out, backend, stop, tell)?;
        let ending = run.watch(stop, tell);
        let Run { mut cluster, clock, recording, timeline, casualties, .. } = run;
        let (duration_s, events) = (
            clock.now_s(),
            cluster.answering_client().map(|client| events(client, clock)).unwrap_or_default(),
        );
        let (work, shaping) = (cluster.work_folder(), cluster.emulation().shaping().to_string());
        drop(cluster);

        let steps = timeline.into_reports();
        let mut verdicts = verdicts_on_the_run(ending, &steps, &casualties);
        let mut done = BTreeSet::new();
        let mut run_reference = |plan: &Rehearsal| {
            if !done.contains(&plan.plan.name) {
                tell(&format!("running {} in one process, for comparison", plan.plan.name));
                plan.run_reference(&work, self.timeout, stop)?;
                done.insert(plan.plan.name.clone());
            }
            Ok(())
        };
        let mut evidence = Evidence {
            recording: &recording,
            plans: &self.plans,
            events: &events,
            work: work.clone(),
            run_reference: &mut run_reference,
        };
        verdicts.extend(self.expectations.iter().map(|expectation| expectation.judge(&mut evidence)));

        let role = |plan: &str, stage: &str| {
            let plan = self.plans.iter().find(|each| each.plan.name == plan);
            plan.and_then(|plan| plan.stage(stage)).map_or(Role::Operator, |stage| stage.role)
        };
        let report = Report {
            scenario: self.name.clone(),
            passed: verdicts.iter().all(|verdict| verdict.passed),
            shaping,
            duration_s,
            verdicts,
            steps,
            events,
            series: Series::of(&recording, role),
            nodes: recording.nodes,
            plans: recording.plans.into_values().collect(),
        };
        report.write(out)?;
        Ok(report)
    }
}

impl<'a> Run<'a> {
    fn start(
        scenario: &'a Scenario,
        out: &Path,
        backend: Backend,
        stop: &Stop,
        tell: &mut dyn FnMut(&str),
    ) -> Result<Self> {
        let (network, plans) = (scenario.network.clone(), &scenario.plans);
        tell(&format!("starting {} nodes at {} sites", network.nodes().len(), network.sites().len()));
        let folders = plans.iter().flat_map(|plan| plan.other_folders().chain([plan.folder.clone()]));
        // A sink may write to /dev/null.
        let allowed_paths = folders.chain(["/dev/null".into()]).collect();
        let options =
            ClusterOptions { network, backend, folder: out.join("cluster"), afresh: true, allowed_paths };
        let mut cluster = Cluster::start_without_files(options, || Report::remove(out), stop)?;

        let mut recording = Recording::new(cluster.emulation().traffic()?);
        recording.networks.push((0.0, scenario.network.clone()));
        let apply = |each: &Rehearsal| {
            let applied = cluster.client().apply(&each.plan.name, &each.for_cluster(&cluster.work_folder()));
            applied.map_err(|error| {
                Error::Failed(format!("the cluster refused plan {}: {error}", each.plan.name))
            })
        };
        let clock = Clock::starting_with(&plans.iter().map(apply).collect::<Result<Vec<_>>>()?);
        tell(&format!("running; watch it with: garua status --dir {}", out.join("cluster").display()));
        Ok(Self {
            scenario,
            cluster,
            clock,
            recording,
            timeline: Timeline::new(&scenario.steps),
            casualties: Vec::new(),
        })
    }

    /// Until the plans end, or never can, or the duration is over.
    fn watch(&mut self, stop: &Stop, tell: &mut dyn FnMut(&str)) -> Result<()> {
        let Self { scenario, cluster, clock, recording, timeline, casualties } = self;
        let plans: Vec<String> = scenario.plans.iter().map(|each| each.plan.name.clone()).collect();
        let snapshots = sampler::start(
            cluster.client().clone(),
            cluster.presence(),
            plans.clone(),
            *clock,
            scenario.sample_every,
        )?;
        let (mut counted_s, mut told) = (0.0, BTreeMap::new());
        let ending = stop.wait_for(|| {
            casualties.extend(cluster.casualties()?.into_iter().inspect(|casualty| tell(casualty)));
            for snapshot in snapshots.try_iter().flatten() {
                snapshot?.add_to(recording);
                tell_states(recording, &mut told, tell);
            }
            timeline.advance(cluster, recording, || clock.now_s(), tell);
            let (now_s, emulation) = (clock.now_s(), cluster.emulation());
            if recording.networks.last().is_some_and(|(_, network)| network != emulation.network()) {
                recording.networks.push((now_s, emulation.network().clone()));
            }
            if now_s >= counted_s + scenario.sample_every.as_secs_f64() {
                counted_s = now_s;
                recording.add_traffic(now_s, &emulation.traffic()?);
                for (node, resident) in cluster.resident_bytes() {
                    recording.memory.entry(node.clone()).or_default().push((now_s, resident));
                }
            }
            let have_ended =
                plans.iter().all(|plan| recording.plans.get(plan).is_some_and(|plan| plan.state.has_ended()));
            if (have_ended && !timeline.outlasts_plans(recording))
                || scenario.duration.is_some_and(|end| now_s >= end.as_secs_f64())
            {
                return Ok(Some(()));
            }
            if scenario.duration.is_none()
                && timeline.is_over()
                && let Some(node) = awaited_in_vain(&plans, recording, cluster)
            {
                tell(&format!("{now_s:7.1} s  the run ends: node {node} is dead, and no step restarts it"));
                return Ok(Some(()));
            }
            match now_s >= scenario.timeout.as_secs_f64() {
                true => Err(Error::Failed(format!("the timeout of {:?} was reached", scenario.timeout))),
                false => Ok(None),
            }
        });
        recording.add_traffic(clock.now_s(), &cluster.emulation().traffic()?);
        let last = cluster.answering_client().map_or(Ok(()), |client| {
            Snapshot::take(client, &plans, *clock).map(|snapshot| snapshot.add_to(recording))
        });
        tell_states(recording, &mut told, tell);
        ending.and(last)
    }
}

/// Of the plans whose state is no longer the one in `told`.
fn tell_states(recording: &Recording, told: &mut BTreeMap<String, PlanState>, tell: &mut dyn FnMut(&str)) {
    for (name, plan) in &recording.plans {
        if told.insert(name.clone(), plan.state).unwrap_or(PlanState::Running) != plan.state {
            let reason = plan.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            tell(&format!("{:7.1} s  plan {name} is {}{reason}", recording.seen_s, plan.state));
        }
    }
}

/// A dead node that a plan waits for, if every plan that has not ended waits for one.
fn awaited_in_vain<'a>(plans: &[String], recording: &'a Recording, cluster: &Cluster) -> Option<&'a str> {
    // By the time that it is down, whatever can fail over has.
    let is_down =
        |name: &str| recording.nodes.iter().any(|node| node.name == name && node.status == NodeStatus::Down);
    let is_lost = |each: &&api::Instance| {
        each.state == InstanceState::Unreachable && cluster.is_dead(&each.node) && is_down(&each.node)
    };
    let mut node = None;
    for name in plans {
        match recording.plans.get(name)? {
            plan if plan.state.has_ended() => {}
            plan if plan.state == PlanState::Degraded => {
                node = Some(plan.instances.iter().find(is_lost)?.node.as_str())
            }
            _ => return None,
        }
    }
    node
}

/// What every scenario expects. These appear only as misses.
fn verdicts_on_the_run(ending: Result<()>, steps: &[StepReport], casualties: &[String]) -> Vec<Verdict> {
    let missed_steps = (1..).zip(steps).filter(|(_, step)| !step.passed);
    let steps = missed_steps.map(|(number, step)| {
        Verdict::new(&format!("step {number} is carried out"), false, &step.to_string())
    });
    let casualties =
        casualties.iter().map(|casualty| Verdict::new("no process ends by itself", false, casualty));
    let ending =
        ending.err().map(|error| Verdict::new("the scenario runs to its end", false, &error.to_string()));
    ending.into_iter().chain(casualties).chain(steps).collect()
}

/// Those since the plans started, as far as the coordinator still answers.
fn events(client: &Client, clock: Clock) -> Vec<EventReport> {
    let (mut events, mut after) = (Vec::new(), 0);
    while events.len() < MAX_EVENTS {
        let page =
            client.events(None, LogQuery { after: Some(after), ..LogQuery::default() }).unwrap_or_default();
        let Some(last) = page.last() else { break };
        after = last.id;
        let timed = page
            .into_iter()
            .filter_map(|event| Some(EventReport { at_s: clock.seconds_at(&event.time)?, event }));
        events.extend(timed.filter(|event| event.at_s >= 0.0));
    }
    events
}
