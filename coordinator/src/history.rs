//! The last hour of each stage's and each node's figures, for plots. It is kept in memory only.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use garua_instance::{InstanceId, Latencies};
use garua_monitor::InstanceLoad;
use garua_node::protocol::RunId;
use garua_record::time::{SECOND, now};
use garua_transport::PeerName;

use crate::api::{NodeHistory, PlanHistory, StageHistory};
use crate::cluster::Cluster;
use crate::nodes::{Node, Nodes};
use crate::run::{Instance, Run};
use crate::state::State;
use crate::view::figure;

const STEP: Duration = Duration::from_secs(5);
const POINTS: usize = 720;

#[derive(Default)]
pub(crate) struct History {
    /// In seconds since the Unix epoch, rising. Every series ends at the last.
    times: VecDeque<i64>,
    /// By run and stage.
    stages: BTreeMap<(RunId, String), Series<7>>,
    nodes: BTreeMap<PeerName, Series<4>>,
    /// Each instance's totals at the last point.
    totals: BTreeMap<(RunId, InstanceId), Totals>,
}

/// NaN stands for a figure that is missing.
#[derive(Default)]
struct Series<const N: usize>(VecDeque<[f32; N]>);

struct Totals {
    rejected: u64,
    latencies: Latencies,
}

impl Cluster {
    pub(crate) async fn keep_history(self: Arc<Self>) {
        loop {
            tokio::time::sleep(STEP).await;
            let State { history, runs, nodes, .. } = &mut *self.state();
            history.add(now() / SECOND, runs.values(), nodes);
        }
    }
}

impl History {
    fn add<'a>(&mut self, time_s: i64, runs: impl Iterator<Item = &'a Run>, nodes: &Nodes) {
        // The clock has been set back.
        if self.times.back().is_some_and(|last| *last >= time_s) {
            *self = Self::default();
        }
        push(&mut self.times, time_s);
        let mut earlier = std::mem::take(&mut self.nodes);
        for (name, node) in nodes.iter() {
            let series = self.nodes.entry(name.clone()).or_insert(earlier.remove(name).unwrap_or_default());
            series.push(node_point(node));
        }
        let (mut earlier, totals) = (std::mem::take(&mut self.stages), std::mem::take(&mut self.totals));
        for run in runs {
            for (number, stage) in run.definition.outline.numbered() {
                let is_live = |it: &&Instance| {
                    !run.has_ended() && nodes.get(&it.location.node).is_some_and(Node::is_up)
                };
                let live = run.instances.iter().filter(|it| it.id.stage == number).filter(is_live);
                let live = Vec::from_iter(live.map(|it| (it, totals.get(&(run.id, it.id)))));
                let key = (run.id, stage.name.clone());
                let series =
                    self.stages.entry(key.clone()).or_insert(earlier.remove(&key).unwrap_or_default());
                series.push(stage_point(&live, stage.is_sink));
                self.totals.extend(live.iter().map(|(it, _)| {
                    (
                        (run.id, it.id),
                        Totals {
                            rejected: it.status.counts.rejected,
                            latencies: it.status.latencies.clone(),
                        },
                    )
                }));
            }
        }
    }

    pub(crate) fn of_plan(&self, run: &Run, since_s: i64) -> PlanHistory {
        let mut stages = Vec::from_iter(run.definition.outline.numbered().map(|(_, stage)| stage));
        stages.sort_by_key(|stage| stage.position);
        let series = |name: &String| self.stages.get(&(run.id, name.clone()));
        let longest = stages.iter().filter_map(|stage| Some(series(&stage.name)?.0.len())).max();
        let times = self.times(since_s, longest.unwrap_or(0));
        let stages = stages.iter().map(|stage| {
            let [
                records_in_per_s,
                records_out_per_s,
                rejected_per_s,
                busy_share,
                blocked_share,
                queued_records,
                latency_ms,
            ] = columns(series(&stage.name), times.len());
            StageHistory {
                stage: stage.name.clone(),
                records_in_per_s,
                records_out_per_s,
                rejected_per_s,
                busy_share,
                blocked_share,
                queued_records,
                latency_ms,
            }
        });
        PlanHistory { step_s: STEP.as_secs(), stages: stages.collect(), times }
    }

    pub(crate) fn of_node(&self, name: &str, since_s: i64) -> NodeHistory {
        let series = self.nodes.get(name);
        let times = self.times(since_s, series.map_or(0, |series| series.0.len()));
        let [own_cpu_cores, free_cpu_cores, sent_bytes_per_s, disk_used_bytes] = columns(series, times.len());
        NodeHistory {
            step_s: STEP.as_secs(),
            times,
            own_cpu_cores,
            free_cpu_cores,
            sent_bytes_per_s,
            disk_used_bytes,
        }
    }

    fn times(&self, since_s: i64, most: usize) -> Vec<i64> {
        self.times
            .iter()
            .skip(self.times.len().saturating_sub(most))
            .copied()
            .filter(|it| *it > since_s)
            .collect()
    }
}

impl PlanHistory {
    pub(crate) fn empty() -> Self {
        Self { step_s: STEP.as_secs(), times: Vec::new(), stages: Vec::new() }
    }

    /// As if the instances of both runs were of one. Both end at the same time.
    pub(crate) fn joined(mut self, other: Self) -> Self {
        self.times = std::cmp::max_by_key(self.times, other.times, Vec::len);
        let count = self.times.len();
        self.stages.iter_mut().for_each(|stage| stage.begin_earlier(count));
        for mut stage in other.stages {
            stage.begin_earlier(count);
            let Some(known) = self.stages.iter_mut().find(|known| known.stage == stage.stage) else {
                self.stages.push(stage);
                continue;
            };
            for ((all, join), (more, _)) in known.columns().into_iter().zip(stage.columns()) {
                all.iter_mut().zip(more).for_each(|(a, b)| *a = a.iter().chain(&*b).copied().reduce(join));
            }
        }
        self
    }
}

/// The figures, and how two of them make one.
type Column<'a> = (&'a mut Vec<Option<f32>>, fn(f32, f32) -> f32);

impl StageHistory {
    fn columns(&mut self) -> [Column<'_>; 7] {
        let sum: fn(f32, f32) -> f32 = |a, b| a + b;
        [
            (&mut self.records_in_per_s, sum),
            (&mut self.records_out_per_s, sum),
            (&mut self.rejected_per_s, sum),
            (&mut self.busy_share, f32::max),
            (&mut self.blocked_share, f32::max),
            (&mut self.queued_records, sum),
            (&mut self.latency_ms, f32::max),
        ]
    }

    fn begin_earlier(&mut self, count: usize) {
        for (column, _) in self.columns() {
            column.splice(..0, vec![None; count.saturating_sub(column.len())]);
        }
    }
}

impl<const N: usize> Series<N> {
    fn push(&mut self, point: [Option<f64>; N]) {
        push(&mut self.0, point.map(|value| value.map_or(f32::NAN, |value| figure(value) as f32)));
    }
}

fn push<T>(points: &mut VecDeque<T>, point: T) {
    if points.len() == POINTS {
        points.pop_front();
    }
    // Doubling would overshoot, and leave holes in the heap.
    points.reserve_exact(POINTS - points.len());
    points.push_back(point);
}

/// The last `count` points, figure by figure.
fn columns<const N: usize>(series: Option<&Series<N>>, count: usize) -> [Vec<Option<f32>>; N] {
    let point = |age: usize| series?.0.get(series?.0.len().checked_sub(age)?);
    std::array::from_fn(|at| {
        (1..=count).rev().map(|age| Some(point(age)?[at]).filter(|it| it.is_finite())).collect()
    })
}

fn node_point(node: &Node) -> [Option<f64>; 4] {
    node.heard.as_ref().filter(|_| node.is_up()).map_or([None; 4], |heard| {
        let sent = heard.load.links.values().map(|link| link.sent_bytes_per_s).sum();
        [heard.load.own_cpu_cores, heard.load.free_cpu_cores(), sent, heard.disk.used_bytes as f64].map(Some)
    })
}

/// In the order of [`StageHistory`]'s members.
fn stage_point(instances: &[(&Instance, Option<&Totals>)], is_sink: bool) -> [Option<f64>; 7] {
    let loads = || instances.iter().filter_map(|(it, _)| it.load.as_ref());
    let sum = |figure: fn(&InstanceLoad) -> f64| loads().map(figure).reduce(|a, b| a + b);
    let worst = |figure: fn(&InstanceLoad) -> f64| loads().map(figure).reduce(f64::max);
    let steps = || instances.iter().filter_map(|(it, before)| Some((&it.status, (*before)?)));
    let rejected = steps().map(|(now, before)| now.counts.rejected.saturating_sub(before.rejected) as f64);
    let latency_us = match is_sink {
        true => {
            steps().filter_map(|(now, before)| now.latencies.since(&before.latencies).quantile(0.99)).max()
        }
        false => loads().filter_map(|load| Some(load.process?.p99)).max(),
    };
    [
        sum(|load| load.records_in_per_s),
        sum(|load| load.records_out_per_s),
        rejected.reduce(|a, b| a + b).map(|count| count / STEP.as_secs_f64()),
        worst(|load| load.busy_share),
        worst(|load| load.blocked_share),
        sum(|load| load.queued_records as f64),
        latency_us.map(|micros| micros as f64 / 1e3),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples;

    #[test]
    fn it_keeps_an_hour_and_a_later_run_begins_with_its_own_points() {
        let (mut history, mut run, nodes) = (History::default(), samples::run("ab"), Nodes::default());
        (1..=1000).for_each(|step| history.add(5 * step, [&run].into_iter(), &nodes));
        let hour = history.of_plan(&run, i64::MIN);
        assert_eq!((hour.times.len(), hour.times[0], hour.stages[0].busy_share.len()), (720, 1405, 720));
        assert_eq!(history.of_plan(&run, 4990).times, [4995, 5000]);

        run.id += 1;
        history.add(5005, [&run].into_iter(), &nodes);
        assert_eq!(history.of_plan(&run, i64::MIN).times, [5005]);
        assert_eq!(history.stages.len(), hour.stages.len());
    }
}
