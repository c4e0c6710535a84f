//! What each stage is asked to take, and how hard its instances work, after Kalavri et al. (2018).

use std::collections::BTreeMap;

use garua_instance::Phase;
use garua_monitor::InstanceLoad;

use crate::nodes::Nodes;
use crate::run::{Instance, Run};

/// A source that waits this much for its receivers would read at its `rate` if they let it.
const HELD_BACK: f64 = 0.2;
/// A stage that takes less than one in so many of the records meant for it says little of its speed.
const MOST_PRESSURE: f64 = 20.0;

/// One stage, over about a second.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    /// By the instances' numbers.
    pub(super) shares: Vec<Share>,
    /// The records a second that it would get if nothing held the sources back.
    pub(super) demand: f64,
    /// For a stage with state and several instances: each key group's owner, and its records a second.
    pub(super) key_groups: Vec<(u32, f64)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    pub(super) records_per_s: f64,
    /// How much of what one instance can do that takes, from 0 to 1.
    pub(super) strain: f64,
}

impl Reading {
    pub(super) fn taken(&self) -> f64 {
        self.shares.iter().map(|share| share.records_per_s).sum()
    }

    /// Its demand over what it takes.
    fn pressure(&self) -> f64 {
        if self.taken() > 0.0 { self.demand / self.taken() } else { 1.0 }
    }

    /// How many instances its demand would keep busy.
    pub(super) fn work(&self) -> f64 {
        self.shares.iter().map(|share| share.strain).sum::<f64>() * self.pressure()
    }

    /// What its demand would be for its busiest instance. Above 1 it cannot keep up.
    pub(super) fn peak(&self) -> f64 {
        self.most(|share| share.strain) * self.pressure()
    }

    /// The records a second at which its busiest instance would be saturated.
    pub(super) fn capacity(&self) -> f64 {
        self.taken() / self.most(|share| share.strain).max(1e-6)
    }

    /// Its records over those of the instance with the most: how many instances they are really spread over.
    pub(super) fn spread(&self) -> f64 {
        self.taken() / self.most(|share| share.records_per_s).max(1e-6)
    }

    fn most(&self, of: impl Fn(&Share) -> f64) -> f64 {
        self.shares.iter().map(of).fold(0.0, f64::max)
    }
}

/// By the stages' numbers. Those that cannot be judged just now are left out, and so are all behind them.
pub(super) fn read(run: &Run, nodes: &Nodes) -> BTreeMap<u32, Reading> {
    let mut stages = Vec::from_iter(run.outline().numbered());
    stages.sort_by_key(|(_, stage)| stage.position);
    let mut readings = BTreeMap::new();
    for (number, _) in stages {
        let reading = read_stage(run, nodes, number, &readings);
        readings.extend(reading.map(|reading| (number, reading)));
    }
    readings
}

fn read_stage(run: &Run, nodes: &Nodes, number: u32, upstream: &BTreeMap<u32, Reading>) -> Option<Reading> {
    let loads_of = |stage| -> Option<Vec<(&Instance, &InstanceLoad)>> {
        let instances = run.outline().instances_of(stage).map(|id| run.instance(id));
        instances.map(|instance| instance.zip(instance?.load.as_ref())).collect()
    };
    let loads = loads_of(number)?;
    let share = |(instance, load): &(&Instance, &InstanceLoad)| {
        // Under a quota an instance is quick until the moment that it is throttled.
        let cores = nodes.get(&instance.location.node)?.heard.as_ref()?.load.cpu_cores();
        let of_quota = if cores > 0.0 { load.cpu_cores / cores.min(1.0) } else { 0.0 };
        Some(Share { records_per_s: load.records_in_per_s, strain: load.occupancy().max(of_quota).min(1.0) })
    };
    let shares = loads.iter().map(share).collect::<Option<_>>()?;
    let mut reading = Reading { shares, demand: 0.0, key_groups: Vec::new() };
    if run.outline().stage(number).is_source {
        reading.demand = loads.iter().map(|(instance, load)| offered(instance, load)).sum();
    }
    let mut inputs =
        Vec::from_iter(run.outline().edges.iter().filter(|it| it.to == number).map(|it| it.from));
    inputs.sort_unstable();
    inputs.dedup();
    for input in inputs {
        let pressure = upstream.get(&input)?.pressure();
        for (_, load) in loads_of(input)? {
            let channels = load.outputs.iter().filter(|channel| channel.to.stage == number);
            reading.demand += pressure * channels.map(|channel| channel.records_per_s).sum::<f64>();
        }
    }
    if let Some((seat, rates)) =
        run.definition.blueprint.seating.seats.get(number as usize).zip(run.key_group_rates(number))
    {
        reading.key_groups =
            rates.into_iter().enumerate().map(|(group, rate)| (seat.owners.of(group) as u32, rate)).collect();
    }
    (reading.demand <= MOST_PRESSURE * reading.taken() && reading.work().is_finite()).then_some(reading)
}

/// A source may have a `rate` and yet nothing to read, or be catching up beyond it.
fn offered(source: &Instance, load: &InstanceLoad) -> f64 {
    let counts = |offered: &f64| load.blocked_share > HELD_BACK || load.records_in_per_s > *offered;
    let offered = load.offered_per_s.filter(|_| source.status.phase == Phase::Running).filter(counts);
    offered.unwrap_or(load.records_in_per_s)
}

#[cfg(test)]
mod tests {
    use garua_monitor::ChannelLoad;

    use super::*;
    use crate::samples::{self, id, nodes};

    #[test]
    fn a_sources_rate_is_carried_through_the_selectivities_while_it_is_held_back() {
        let mut run = samples::run("abc");
        std::sync::Arc::get_mut(&mut run.definition).unwrap().outline.stages[0].is_source = true;
        let mut work = |blocked_share, taken: f64| {
            for (stage, (taken, given, busy_share)) in
                (0..).zip([(taken, taken, 0.1), (taken, 50.0, 1.0), (50.0, 0.0, 0.3)])
            {
                run.instances[stage as usize].load = Some(InstanceLoad {
                    records_in_per_s: taken,
                    offered_per_s: Some(4000.0),
                    busy_share,
                    blocked_share,
                    outputs: vec![ChannelLoad { to: id(stage + 1), records_per_s: given, bytes_per_s: 0.0 }],
                    ..InstanceLoad::default()
                });
            }
            Vec::from_iter(read(&run, &nodes()).values().map(|it| (it.demand, it.work())))
        };
        assert_eq!(work(0.9, 1000.0), [(4000.0, 0.4), (4000.0, 4.0), (200.0, 1.2)]);
        assert_eq!(work(0.0, 1000.0), [(1000.0, 0.1), (1000.0, 1.0), (50.0, 0.3)]);
        assert_eq!([work(1.0, 10.0), work(1.0, f64::NAN)], [[], []]);
    }
}
