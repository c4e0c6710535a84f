//! What instances take and send, as their hosts tell the leaders that may move them or their receivers.

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::InstanceId;
use garua_monitor::InstanceLoad;
use garua_record::encoding::decode;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

use crate::envelope::{Content, Envelope};
use crate::member::{Deployed, Member};
use crate::run::Run;
use crate::scouting::id_of;

/// A rate is the mean of about so many reports, since windows send in bursts. Processor time is of fewer, to keep
/// up with what the nodes say of themselves.
const RATE_REPORTS: u32 = 20;
const CPU_REPORTS: u32 = 3;
const LEAST_BYTES_PER_S: f64 = 0.01;
const MAX_FIGURE: f64 = 1e12;
/// Over a metered link a host sends the means of so many reports as one, after the first few.
const METERED_REPORTS: u32 = 20;

/// Each flow is the mean of so many reports.
type Letter = Vec<(InstanceId, (Flow, u32))>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Flow {
    pub(super) cores: f64,
    pub(super) state_bytes: u64,
    pub(super) gpu_helps: bool,
    /// By receiver.
    pub(super) bytes_per_s: BTreeMap<InstanceId, f64>,
}

/// For each instance, with how many reports there have been.
#[derive(Default)]
pub(crate) struct Flows(pub(super) BTreeMap<InstanceId, (Flow, u32)>);

/// For each leader across a metered link: the reports so far, and what it has yet to be told.
#[derive(Default)]
pub(crate) struct HeldFlows(BTreeMap<PeerName, (u32, Flows)>);

impl HeldFlows {
    /// Gives what is due now.
    fn hold(&mut self, leader: &PeerName, flows: Letter, run: &Run) -> Option<Letter> {
        let (reports, held) = self.0.entry(leader.clone()).or_default();
        held.take_in(flows, run);
        *reports = reports.wrapping_add(1);
        (matches!(*reports, 2 | 6) || *reports % METERED_REPORTS == 0)
            .then(|| std::mem::take(&mut held.0).into_iter().collect())
    }
}

impl Flows {
    pub(crate) fn hear(&mut self, message: &[u8], run: &Run) {
        self.take_in(decode(message).unwrap_or_default(), run);
    }

    fn take_in(&mut self, flows: Letter, run: &Run) {
        let graph = run.graph();
        self.0.retain(|id, _| id.is_in(&graph));
        for (id, (mut flow, count)) in flows.into_iter().filter(|(id, _)| id.is_in(&graph)) {
            let (mean, reports) = self.0.entry(id).or_default();
            *reports = reports.saturating_add(count.max(1));
            let follow = |mean: f64, new: f64, most: u32| match (0.0..MAX_FIGURE).contains(&new) {
                true => mean + (new - mean) * f64::from(count.min(most)) / f64::from(most.min(*reports)),
                false => mean,
            };
            flow.cores = follow(mean.cores, flow.cores, CPU_REPORTS);
            for (to, rate) in &mut flow.bytes_per_s {
                *rate = follow(mean.bytes_per_s.get(to).copied().unwrap_or(0.0), *rate, RATE_REPORTS);
            }
            flow.bytes_per_s.retain(|to, rate| *rate >= LEAST_BYTES_PER_S && to.is_in(&graph));
            *mean = flow;
        }
    }
}

/// `overhead` is the node's processor time over its instances': what the network and checkpoints take goes with them.
pub(crate) fn tell_leaders<'a>(
    member: &Member,
    deployed: &Deployed,
    loads: impl Iterator<Item = (InstanceId, &'a InstanceLoad)>,
    overhead: f64,
) {
    let (run, mut letters) = (&deployed.driver.run, BTreeMap::<PeerName, Vec<_>>::new());
    let graph = run.graph();
    for (id, load) in loads {
        let deployment = deployed.deployment.lock();
        let stages = load.outputs.iter().map(|channel| channel.to.stage).chain([id.stage]);
        let leader = |stage: u32| {
            Some(&deployment.charter.terms.get(graph.stages.get(stage as usize)?.region)?.leader)
        };
        for leader in BTreeSet::from_iter(
            stages.filter(|it| deployment.steering.stages.contains_key(it)).filter_map(leader),
        ) {
            let bytes_per_s = load.outputs.iter().map(|channel| (channel.to, channel.bytes_per_s)).collect();
            let flow = Flow {
                cores: load.cpu_cores * overhead,
                state_bytes: load.state_bytes,
                gpu_helps: load.gpu_helps,
                bytes_per_s,
            };
            letters.entry(leader.clone()).or_default().push((id, (flow, 1)));
        }
    }
    let leaders =
        BTreeSet::from_iter(deployed.deployment.lock().charter.terms.iter().map(|term| term.leader.clone()));
    deployed.held_flows.lock().0.retain(|leader, _| leaders.contains(leader));
    for (leader, flows) in letters {
        if leader == member.name {
            deployed.flows.lock().take_in(flows, run);
            continue;
        }
        let due = match member.is_metered_to(&leader) {
            true => deployed.held_flows.lock().hold(&leader, flows, run),
            false => Some(flows),
        };
        if let Some(flows) = due {
            let envelope = Envelope { run: run.id, content: Content::Flows };
            member.keep_in_touch(id_of(&leader));
            member.transport().send(&leader, envelope.lane(), envelope.wrap(&flows));
        }
    }
}
