//! One application of a plan: where its instances are, who leads its regions, and what its nodes report of it.
//!
//! What the reports mean is decided in `crew`, `health` and `moves`, which do no I/O. `steps` applies those
//! decisions, and a `driver` for each run does the talking that they call for. A run takes one operation of its
//! `queue` at a time: a move, or one of the crate's `changes`.

pub(crate) mod bottlenecks;
pub(crate) mod cancel;
pub(crate) mod crew;
pub(crate) mod deeds;
pub(crate) mod definition;
pub(crate) mod driver;
pub(crate) mod health;
mod holders;
pub(crate) mod inspection;
pub(crate) mod moves;
pub(crate) mod outline;
pub(crate) mod queue;
mod recovery;
mod standbys;
pub(crate) mod steering;
pub(crate) mod steps;
pub(crate) mod strays;
pub(crate) mod switches;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use garua_instance::{Epoch, InstanceId, InstanceStatus};
use garua_monitor::{Bottleneck, InstanceLoad};
use garua_node::protocol::{Blueprints, Deployment, RunId, RunReport, Steering};
use garua_region::{Charter, Lead, Location, Standing, Tempo, Term};
use garua_stage::KEY_GROUPS;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::api::{PlanState, Rejected, Version};
use crate::changes::Change;
use crate::elasticity::Elasticity;
use crate::nodes::{Node, Nodes};
use crate::plans::placement::{Placement, Reasons};
use crate::run::definition::Definition;
use crate::run::inspection::LaterFindings;
use crate::run::moves::Move;
use crate::run::outline::Outline;
use crate::run::queue::Queued;
use crate::run::strays::Herding;

/// Times are the wall clock's microseconds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    /// Of the current edition. It is stored apart, under that number.
    #[serde(skip, default = "Definition::absent")]
    pub(crate) definition: Arc<Definition>,
    pub(crate) edition: u32,
    /// As in [`Blueprints`].
    pub(crate) serial: u32,
    pub(crate) change: Option<Change>,
    /// Of its plan, over all its runs, oldest first. Their texts are stored apart.
    pub(crate) versions: Vec<Version>,
    /// Who has asked for the version that is yet to be made.
    #[serde(default)]
    pub(crate) proposed_by: Option<String>,
    pub(crate) revision: u64,
    pub(crate) state: PlanState,
    pub(crate) reason: Option<String>,
    pub(crate) applied_at: i64,
    pub(crate) started_at: Option<i64>,
    pub(crate) ended_at: Option<i64>,
    /// Ordered by id.
    pub(crate) instances: Vec<Instance>,
    /// By their numbers, those without stages too.
    pub(crate) regions: Vec<Region>,
    /// These four are as in its charter.
    pub(crate) allowed: Vec<Vec<PeerName>>,
    pub(crate) rates: BTreeMap<u32, Option<f64>>,
    pub(crate) is_started: bool,
    pub(crate) is_paused: bool,
    /// These two are as in its deployment too.
    #[serde(default)]
    pub(crate) steering: Steering,
    #[serde(default)]
    pub(crate) hush: Option<u64>,
    /// What nodes have said of its stages' files since it was applied.
    #[serde(default)]
    pub(crate) findings: LaterFindings,
    /// Its shared regions keep off these.
    #[serde(default)]
    pub(crate) spared_sites: BTreeSet<String>,
    /// The nodes that are to have the run.
    pub(crate) peers: BTreeMap<PeerName, Peer>,
    pub(crate) moving: Option<Move>,
    /// The operations that wait for their turn.
    pub(crate) queue: VecDeque<Queued>,
    /// It comes from a backup, and may have ended or changed since. No node is given it, and no term changed.
    pub(crate) unconfirmed: bool,
    /// Fetched from the nodes when it ends.
    pub(crate) rejected: Vec<Rejected>,
    #[serde(skip)]
    pub(crate) live: Live,
}

/// What only this process knows of a run.
#[derive(Debug, Default)]
pub(crate) struct Live {
    /// The latest deployment that is saved, and so may be sent.
    pub(crate) published: Option<Arc<Deployment>>,
    /// What each node last said: of each region, and of the others that it has no connection to.
    pub(crate) standings: BTreeMap<PeerName, Vec<Option<Standing>>>,
    pub(crate) unreachable: BTreeMap<PeerName, BTreeSet<PeerName>>,
    /// The nodes that each would like to be able to move instances to.
    pub(crate) wanted: BTreeMap<PeerName, BTreeSet<PeerName>>,
    /// Why leaders are about to move instances.
    pub(crate) grounds: BTreeMap<InstanceId, String>,
    /// The standbys that events have told of; `None` before the first look.
    pub(crate) told_standbys: Option<BTreeMap<InstanceId, PeerName>>,
    /// The revision that each had seen by then.
    pub(crate) revisions: BTreeMap<PeerName, u64>,
    /// The stages that nodes are being asked about.
    pub(crate) inspecting: BTreeSet<(u32, PeerName)>,
    /// The nodes that were found to lack the run: their boot then, and when they were last offered it.
    pub(crate) lacking: BTreeMap<PeerName, (u64, Option<Instant>)>,
    /// Since it was restored, it has been found to be over, for this reason.
    pub(crate) ended_unseen: Option<String>,
    /// The outline of both editions, while there are two.
    pub(crate) joint_outline: Option<Outline>,
    /// The next edition is being drafted, or fetched from a node.
    pub(crate) is_drafting: bool,
    /// A node with later editions than a restored coordinator knows.
    pub(crate) ahead: Option<PeerName>,
    pub(crate) herding: Herding,
    pub(crate) elasticity: Elasticity,
    /// Tells its driver that something has changed.
    pub(crate) wake: Arc<Notify>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub(crate) address: Option<SocketAddr>,
    pub(crate) dial_only: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: InstanceId,
    pub(crate) location: Location,
    pub(crate) standby: Option<PeerName>,
    /// How it came to be there, if there is more to say than that it began there.
    #[serde(default)]
    pub(crate) reason: Option<String>,
    /// A user has moved it, and until then nothing else does.
    #[serde(default)]
    pub(crate) held_until: Option<i64>,
    pub(crate) status: InstanceStatus,
    /// As last reported.
    #[serde(skip)]
    pub(crate) load: Option<InstanceLoad>,
    /// As an event has told of it.
    #[serde(skip)]
    pub(crate) bottleneck: Option<Bottleneck>,
    /// How many of its lost records an event has told of.
    pub(crate) told_lost: u64,
    /// Likewise, that its sink may repeat records.
    pub(crate) told_repeats: bool,
    /// Likewise, the time of its latest switch of device.
    #[serde(default)]
    pub(crate) told_switch: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Region {
    pub(crate) term: Term,
    pub(crate) is_finished: bool,
    /// The latest restart, and the latest loss of checkpoints, that an event has told of.
    pub(crate) told_restart: Epoch,
    pub(crate) told_loss: Epoch,
    /// Its leader has moved its instances, and its holders have yet to follow them.
    #[serde(default)]
    pub(crate) is_left_behind: bool,
}

impl Live {
    /// What the node has said of the run, which it no longer has.
    pub(crate) fn forget(&mut self, node: &PeerName) {
        self.standings.remove(node);
        self.unreachable.remove(node);
        self.revisions.remove(node);
        self.wanted.remove(node);
    }
}

impl Peer {
    pub(crate) fn of(node: &Node) -> Self {
        Self { address: node.address, dial_only: node.dial_only() }
    }
}

impl Instance {
    pub(crate) fn new(id: InstanceId, location: Location) -> Self {
        Self {
            id,
            location,
            standby: None,
            reason: None,
            held_until: None,
            status: InstanceStatus::default(),
            load: None,
            bottleneck: None,
            told_lost: 0,
            told_repeats: false,
            told_switch: 0,
        }
    }
}

impl Region {
    pub(crate) fn new(term: Term) -> Self {
        Self {
            term,
            is_finished: false,
            told_restart: Epoch::default(),
            told_loss: Epoch::default(),
            is_left_behind: false,
        }
    }
}

impl Run {
    pub(crate) fn new(
        id: RunId,
        definition: Definition,
        placement: Placement,
        spared_sites: BTreeSet<String>,
        nodes: &Nodes,
        now: i64,
    ) -> Self {
        let instances = placement.into_iter().map(|(id, node)| Instance::new(id, Location::first(node)));
        let mut run = Self {
            id,
            edition: definition.edition(),
            serial: definition.edition(),
            definition: Arc::new(definition),
            change: None,
            versions: Vec::new(),
            revision: 0,
            state: PlanState::Starting,
            reason: None,
            applied_at: now,
            started_at: None,
            ended_at: None,
            instances: instances.collect(),
            regions: Vec::new(),
            allowed: Vec::new(),
            rates: BTreeMap::new(),
            is_started: false,
            is_paused: false,
            steering: Steering::default(),
            hush: None,
            findings: LaterFindings::new(),
            spared_sites,
            peers: BTreeMap::new(),
            moving: None,
            queue: VecDeque::new(),
            proposed_by: None,
            unconfirmed: false,
            rejected: Vec::new(),
            live: Live::default(),
        };
        let regions = 0..run.outline().homes.len();
        run.regions = regions.map(|at| Region::new(crew::first_term(&run, at, nodes))).collect();
        run.revise(nodes);
        run
    }

    pub(crate) fn name(&self) -> &str {
        &self.definition.name
    }

    /// It has every one of its `instances`.
    pub(crate) fn outline(&self) -> &Outline {
        self.live.joint_outline.as_ref().unwrap_or(&self.definition.outline)
    }

    /// The current one first.
    pub(crate) fn definitions(&self) -> impl DoubleEndedIterator<Item = &Arc<Definition>> {
        [&self.definition].into_iter().chain(self.change.as_ref().map(|change| &change.definition))
    }

    /// The latest that has the stage.
    pub(crate) fn definition_of(&self, stage: u32) -> &Definition {
        self.definitions().rfind(|it| it.outline.find_number(stage).is_some()).unwrap_or(&self.definition)
    }

    pub(crate) fn tempo(&self) -> Tempo {
        Tempo::new(self.definition.outline.stages.iter().filter_map(|stage| stage.recover_within).min())
    }

    /// The regions that have stages, with their numbers.
    pub(crate) fn used_regions(&self) -> impl Iterator<Item = (usize, &Region)> + Clone {
        self.outline().regions().into_iter().map(|number| (number, &self.regions[number]))
    }

    /// Those regions' leaders.
    pub(crate) fn leaders(&self) -> Vec<(u32, PeerName)> {
        self.used_regions().map(|(number, region)| (number as u32, region.term.leader.clone())).collect()
    }

    /// Its nodes no longer have it. One that has failed has not ended, since it is tried again.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }

    pub(crate) fn instance(&self, id: InstanceId) -> Option<&Instance> {
        self.instances.get(self.instances.binary_search_by_key(&id, |instance| instance.id).ok()?)
    }

    pub(crate) fn instance_mut(&mut self, id: InstanceId) -> Option<&mut Instance> {
        let position = self.instances.binary_search_by_key(&id, |instance| instance.id).ok()?;
        self.instances.get_mut(position)
    }

    pub(crate) fn give_reasons(&mut self, reasons: Reasons) {
        for (id, reason) in reasons {
            self.instance_mut(id).into_iter().for_each(|instance| instance.reason = Some(reason.clone()));
        }
    }

    pub(crate) fn instances_in(&self, region: usize) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(move |instance| self.outline().region_of(instance.id) == region)
    }

    /// The nodes of the instances that pass `test`.
    pub(crate) fn nodes_where(&self, test: impl Fn(&Instance) -> bool) -> BTreeSet<PeerName> {
        let chosen = self.instances.iter().filter(|instance| test(instance));
        chosen.map(|instance| instance.location.node.clone()).collect()
    }

    /// Its hosts and holders.
    pub(crate) fn active_nodes(&self) -> BTreeSet<PeerName> {
        let mut active = self.nodes_where(|_| true);
        active.extend(self.used_regions().flat_map(|(_, region)| region.term.keepers()).cloned());
        active
    }

    /// The files that its sinks commit to, with their nodes.
    pub(crate) fn written_files(&self) -> impl Iterator<Item = (&PeerName, &String)> {
        self.instances.iter().flat_map(|it| self.files_of(it.id.stage).map(|file| (&it.location.node, file)))
    }

    pub(crate) fn files_of(&self, stage: u32) -> impl Iterator<Item = &String> {
        let facts = self.definitions().filter_map(move |definition| definition.facts_of(stage));
        facts.filter(move |_| self.outline().stage(stage).commits).flat_map(|facts| &facts.files)
    }

    pub(crate) fn neighbour_nodes(&self, id: InstanceId) -> BTreeSet<PeerName> {
        let neighbours = self.outline().neighbours(id).into_iter().filter_map(|other| self.instance(other));
        neighbours.map(|instance| instance.location.node.clone()).collect()
    }

    pub(crate) fn standing(&self, region: usize, node: &PeerName) -> Option<&Standing> {
        self.live.standings.get(node)?.get(region)?.as_ref()
    }

    /// What the region's present leader last said.
    pub(crate) fn lead(&self, region: usize) -> Option<&Lead> {
        self.standing(region, &self.regions[region].term.leader)?.lead.as_ref()
    }

    /// Follows any change to what its deployment has.
    pub(crate) fn revise(&mut self, nodes: &Nodes) {
        self.review_crew(nodes);
        self.revision += 1;
    }

    /// Follows a change in the nodes. Says whether that has made a new revision.
    pub(crate) fn follow_nodes(&mut self, nodes: &Nodes) -> bool {
        let has_changed = self.review_crew(nodes);
        self.revision += u64::from(has_changed);
        has_changed
    }

    /// Says whether the nodes that are to have the run, their parts or their addresses have changed.
    fn review_crew(&mut self, nodes: &Nodes) -> bool {
        let has_new_standbys = standbys::review(self, nodes);
        // It never shrinks, and so tells which numbers a withdrawn change has used up.
        let stages = self.outline().stages.len().max(self.allowed.len());
        let allowed: Vec<Vec<PeerName>> =
            (0..).take(stages).map(|stage| crew::allowed(self, stage, nodes)).collect();
        let mut names = self.active_nodes();
        names.extend(allowed.iter().flatten().cloned());
        names.extend(self.instances.iter().filter_map(|instance| instance.standby.clone()));
        names.extend(
            self.used_regions().flat_map(|(at, it)| crew::eligible(self, at, &it.term.leader, nodes)),
        );
        names.extend(self.moving.iter().flat_map(|moving| [moving.from.clone(), moving.order.to.clone()]));
        // One that has the run may still have instances that nobody knows of, and must hear that they are over.
        names.extend(self.peers.keys().cloned());
        let peer = |name: PeerName| nodes.get(&name).map(|node| (name, Peer::of(node)));
        let peers: BTreeMap<PeerName, Peer> = names.into_iter().filter_map(peer).collect();
        let has_changed = (&allowed, &peers) != (&self.allowed, &self.peers);
        (self.allowed, self.peers) = (allowed, peers);
        steering::review(self, nodes) || has_changed || has_new_standbys
    }

    pub(crate) fn deployment(&self) -> Deployment {
        let charter = Charter {
            terms: self.regions.iter().map(|region| region.term.clone()).collect(),
            locations: self
                .instances
                .iter()
                .map(|instance| (instance.id, instance.location.clone()))
                .collect(),
            allowed: self.allowed.clone(),
            dial_only: self
                .peers
                .iter()
                .filter(|(_, peer)| peer.dial_only)
                .map(|(name, _)| name.clone())
                .collect(),
            is_started: self.is_started,
            rates: self.rates.clone(),
            upcoming: self.moving.as_ref().filter(|it| it.withdrawn.is_none()).map(|it| it.order.clone()),
            hush: self.hush,
            is_paused: self.is_paused,
            standbys: self.instances.iter().filter_map(|it| Some((it.id, it.standby.clone()?))).collect(),
        };
        let blueprints = Blueprints {
            serial: self.serial,
            current: self.definition.blueprint.clone(),
            next: self.change.as_ref().map(|change| change.definition.blueprint.clone()),
            is_due: self.change.as_ref().is_some_and(|change| change.is_due),
        };
        Deployment {
            run: self.id,
            revision: self.revision,
            name: self.definition.name.clone(),
            blueprints,
            charter,
            steering: self.steering.clone(),
            peers: self.peers.iter().map(|(name, peer)| (name.clone(), peer.address)).collect(),
        }
    }

    /// Takes in what `node` says of this run. Gives whether that is worth saving.
    pub(crate) fn absorb(&mut self, node: &PeerName, report: RunReport, nodes: &Nodes) -> bool {
        // A node is ahead of a coordinator that has gone back to a backup.
        let mut is_revised = report.revision > self.revision;
        self.revision = self.revision.max(report.revision);
        if report.serial > self.serial {
            self.live.ahead = Some(node.clone());
        }
        let mut is_news = false;
        let is_final =
            |lead: &Lead| lead.is_finished && lead.uptake.serial == self.serial && lead.uptake.is_saved;
        for (region, standing) in self.regions.iter_mut().zip(&report.standings) {
            let Some(standing) = standing else { continue };
            if standing.term.number > region.term.number {
                (region.term, is_revised) = (standing.term.clone(), true);
            }
            if region.term.leader == *node
                && !region.is_finished
                && standing.lead.as_ref().is_some_and(is_final)
            {
                (region.is_finished, is_news) = (true, true);
            }
        }
        let led = report
            .standings
            .iter()
            .flatten()
            .flat_map(|standing| &standing.lead)
            .flat_map(|lead| &lead.locations);
        let hosted = report.instances.iter().map(|instance| (instance.id, &instance.location));
        for (id, location) in led.map(|(id, location)| (*id, location)).chain(hosted) {
            if let Some(instance) =
                self.instance_mut(id).filter(|known| location.is_later_than(&known.location))
            {
                if location.moves == 0 && location.node != instance.location.node {
                    let from = &instance.location.node;
                    instance.reason = Some(format!("it was restarted there, in place of node `{from}`"));
                }
                (instance.location, is_revised) = (location.clone(), true);
            }
        }
        for reported in report.instances {
            if let Some(instance) =
                self.instance_mut(reported.id).filter(|known| known.location == reported.location)
            {
                is_news |= instance.status.phase != reported.status.phase;
                (instance.status, instance.load) = (reported.status, reported.load);
            }
        }
        self.live.standings.insert(node.clone(), report.standings);
        self.live.revisions.insert(node.clone(), report.revision);
        self.live.unreachable.insert(node.clone(), report.unreachable);
        self.live.wanted.insert(node.clone(), report.wanted);
        if is_revised {
            self.revise(nodes);
        }
        is_revised || is_news
    }

    /// The records a second that are sent to each key group of a stage, if it has state and several instances.
    pub(crate) fn key_group_rates(&self, stage: u32) -> Option<[f64; KEY_GROUPS]> {
        let dealt = self.instances.iter().flat_map(|it| &it.load).flat_map(|load| &load.key_groups);
        dealt.filter(|(to, _)| *to == stage).fold(None, |sums, (_, rates)| {
            let mut sums = sums.unwrap_or([0.0; KEY_GROUPS]);
            sums.iter_mut().zip(rates).for_each(|(sum, rate)| *sum += f64::from(*rate));
            Some(sums)
        })
    }
}

#[cfg(test)]
mod tests {
    use garua_instance::Phase;

    use crate::samples::{self, id, report};

    #[test]
    fn the_latest_location_says_where_an_instance_is() {
        let mut run = samples::run("ab");
        let revision = run.revision;
        report(&mut run, "c", 1, 1, Phase::Running);
        assert!(!report(&mut run, "b", 1, 0, Phase::Moving));
        let instance = run.instance(id(1)).unwrap();
        assert_eq!((&*instance.location.node, &instance.status.phase), ("c", &Phase::Running));
        assert!(run.revision > revision && run.peers.contains_key("c"));
    }
}
