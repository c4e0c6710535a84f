//! A node's part in placing the work, which needs no coordinator.
//!
//! A node's `advertiser` tells the others how it is, and its instances' leaders hear of their `flows`. For each region
//! that it leads, a `pilot` shows a planner the `situation`, and makes the moves that it proposes.

mod advertiser;
mod flows;
mod pilot;
mod situation;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_instance::InstanceId;
use garua_placement::{Cost, TICK};
use garua_region::MoveOutcome;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

pub(crate) use self::advertiser::Advertiser;
pub(crate) use self::flows::{Flows, HeldFlows, tell_leaders};
use self::pilot::Pilot;
use crate::member::Member;
use crate::protocol::RunId;

/// While no coordinator takes them, the oldest go.
const MAX_DEEDS: usize = 256;

/// What the coordinator lets a run's leaders do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    /// The stages whose instances they may move, each with the nodes that it may use unless that is all.
    pub stages: BTreeMap<u32, Option<BTreeSet<PeerName>>>,
    /// The instances that a user has lately moved.
    pub held: BTreeSet<InstanceId>,
    /// The nodes that have the run, and take work.
    pub ready: BTreeSet<PeerName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub instance: InstanceId,
    pub from: PeerName,
    pub to: PeerName,
}

/// What a leader has done on its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deed {
    /// It has begun these moves; or if its plan only wants advice, it would.
    Decided {
        region: usize,
        steps: Vec<Step>,
        why: String,
        before: Cost,
        expected: Cost,
        is_undoing: bool,
    },
    Moved(Step, MoveOutcome),
    Assessed {
        region: usize,
        before: Cost,
        seen: Cost,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeedReport {
    /// Rises within a boot.
    pub number: u64,
    pub run: RunId,
    pub age: Duration,
    pub deed: Deed,
}

/// What a region's leader last found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reasoning {
    /// On the leader's clock while it keeps this; when sent, how long ago.
    pub time: Duration,
    pub alternatives: BTreeMap<InstanceId, Vec<(PeerName, Cost)>>,
    pub wanted: Vec<PeerName>,
    /// Why it weighs nothing, if so.
    pub obstacle: Option<String>,
}

/// Those that the coordinator has yet to hear of.
#[derive(Default)]
pub(crate) struct Deeds {
    last_number: u64,
    untold: VecDeque<(Instant, DeedReport)>,
}

impl Deeds {
    pub(crate) fn report(&self) -> Vec<DeedReport> {
        self.untold.iter().map(|(at, deed)| DeedReport { age: at.elapsed(), ..deed.clone() }).collect()
    }

    pub(crate) fn forget_until(&mut self, number: u64) {
        self.untold.retain(|(_, deed)| deed.number > number);
    }
}

impl Member {
    fn tell_of(&self, run: RunId, deed: Deed) {
        let Deeds { last_number, untold } = &mut *self.deeds.lock();
        *last_number += 1;
        untold
            .push_back((Instant::now(), DeedReport { number: *last_number, run, age: Duration::ZERO, deed }));
        if untold.len() > MAX_DEEDS {
            untold.pop_front();
        }
        self.news.notify_one();
    }
}

pub(crate) async fn keep_steering(member: Arc<Member>) {
    let mut pilots = BTreeMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        let steers = member.all_runs().iter().any(|it| !it.deployment.lock().steering.stages.is_empty());
        if steers || !pilots.is_empty() {
            pilots = member.blocking(move |member| steer(member, pilots)).await.unwrap_or_default();
        }
    }
}

/// Keeps just the pilots that are still needed.
fn steer(member: &Member, mut before: BTreeMap<(RunId, usize), Pilot>) -> BTreeMap<(RunId, usize), Pilot> {
    let mut pilots = BTreeMap::new();
    for deployed in member.all_runs() {
        let (run, graph) = (deployed.driver.run.id, deployed.driver.run.graph());
        let stages = Vec::from_iter(deployed.deployment.lock().steering.stages.keys().copied());
        let regions = stages.into_iter().filter_map(|stage| Some(graph.stages.get(stage as usize)?.region));
        for region in BTreeSet::from_iter(regions) {
            let lead = deployed
                .driver
                .outlook
                .borrow()
                .standings
                .get(region)
                .and_then(|it| it.as_ref()?.lead.clone());
            let Some(lead) = lead else { continue };
            let mut pilot =
                before.remove(&(run, region)).unwrap_or_else(|| Pilot::new(region, member.scouting.now()));
            pilot.step(member, &deployed, &lead);
            pilots.insert((run, region), pilot);
        }
        deployed.reasonings.lock().retain(|region, _| pilots.contains_key(&(run, *region)));
    }
    pilots
}
