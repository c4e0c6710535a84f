//! One application of a plan: where its instances are, who leads its regions, and what its nodes report of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use garua_instance::{Epoch, InstanceId, InstanceStatus};
use garua_node::protocol::{Deployment, RunId, RunReport};
use garua_plan::PlanText;
use garua_region::{Charter, Lead, Location, Standing, Term};
use garua_stage::Facts;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::api::{PlanState, Rejected};
use crate::crew;
use crate::inspection::Findings;
use crate::moves::Move;
use crate::nodes::Nodes;
use crate::outline::Outline;
use crate::placement::Placement;

pub(crate) type Folders = BTreeMap<PeerName, Option<(u64, u64)>>;

/// What never changes in a run.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) text: PlanText,
    /// These three have an entry for each stage. The last has the nodes on which a stage that has to be
    /// inspected was found to fit, each with its [`Facts::folder`].
    pub(crate) facts: Vec<Facts>,
    pub(crate) sites: Vec<Option<String>>,
    pub(crate) inspected: Vec<Option<Folders>>,
    pub(crate) outline: Outline,
    pub(crate) guarantee: String,
    pub(crate) notes: Vec<String>,
}

/// Times are the wall clock's microseconds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    /// Stored apart.
    #[serde(skip, default = "Definition::absent")]
    pub(crate) definition: Arc<Definition>,
    pub(crate) revision: u64,
    pub(crate) state: PlanState,
    pub(crate) reason: Option<String>,
    pub(crate) applied_at: i64,
    pub(crate) started_at: Option<i64>,
    pub(crate) ended_at: Option<i64>,
    /// Ordered by id.
    pub(crate) instances: Vec<Instance>,
    pub(crate) regions: Vec<Region>,
    /// These three are as in its charter.
    pub(crate) allowed: Vec<Vec<PeerName>>,
    pub(crate) rates: BTreeMap<u32, Option<f64>>,
    pub(crate) is_started: bool,
    /// What nodes have said of its stages' files since it was applied.
    #[serde(default)]
    pub(crate) findings: Findings,
    /// The nodes that are to have the run.
    pub(crate) peers: BTreeMap<PeerName, Peer>,
    pub(crate) moving: Option<Move>,
    /// The operations that wait for their turn.
    pub(crate) queue: VecDeque<u64>,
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
    /// The revision that each had seen by then.
    pub(crate) revisions: BTreeMap<PeerName, u64>,
    /// The stages that nodes are being asked about.
    pub(crate) inspecting: BTreeSet<(u32, PeerName)>,
    /// The nodes that were found to lack the run: their boot then, and when they were last offered it.
    pub(crate) lacking: BTreeMap<PeerName, (u64, Option<Instant>)>,
    /// Since it was restored, it has been found to be over, for this reason.
    pub(crate) ended_unseen: Option<String>,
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
    pub(crate) status: InstanceStatus,
    /// How many of its lost records an event has told of.
    pub(crate) told_lost: u64,
    /// Likewise, that its sink may repeat records.
    pub(crate) told_repeats: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Region {
    pub(crate) term: Term,
    pub(crate) is_finished: bool,
    /// The latest restart, and the latest loss of checkpoints, that an event has told of.
    pub(crate) told_restart: Epoch,
    pub(crate) told_loss: Epoch,
}

impl Definition {
    pub(crate) fn absent() -> Arc<Self> {
        Arc::new(Self {
            name: String::new(),
            text: PlanText::toml(""),
            facts: Vec::new(),
            sites: Vec::new(),
            inspected: Vec::new(),
            outline: Outline::default(),
            guarantee: String::new(),
            notes: Vec::new(),
        })
    }
}

impl Run {
    pub(crate) fn new(
        id: RunId,
        definition: Definition,
        placement: Placement,
        nodes: &Nodes,
        now: i64,
    ) -> Self {
        let instances = placement.into_iter().map(|(id, node)| Instance {
            id,
            location: Location::first(node),
            status: InstanceStatus::default(),
            told_lost: 0,
            told_repeats: false,
        });
        let mut run = Self {
            id,
            definition: Arc::new(definition),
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
            findings: Findings::new(),
            peers: BTreeMap::new(),
            moving: None,
            queue: VecDeque::new(),
            unconfirmed: false,
            rejected: Vec::new(),
            live: Live::default(),
        };
        let region = |term| Region {
            term,
            is_finished: false,
            told_restart: Epoch::default(),
            told_loss: Epoch::default(),
        };
        run.regions =
            (0..run.outline().homes.len()).map(|at| region(crew::first_term(&run, at, nodes))).collect();
        run.revise(nodes);
        run
    }

    pub(crate) fn name(&self) -> &str {
        &self.definition.name
    }

    pub(crate) fn outline(&self) -> &Outline {
        &self.definition.outline
    }

    /// Its nodes no longer have it. One that has failed has not ended, since it is tried again.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }

    pub(crate) fn instance(&self, id: InstanceId) -> Option<&Instance> {
        self.instances.get(self.instances.binary_search_by_key(&id, |instance| instance.id).ok()?)
    }

    fn instance_mut(&mut self, id: InstanceId) -> Option<&mut Instance> {
        let position = self.instances.binary_search_by_key(&id, |instance| instance.id).ok()?;
        self.instances.get_mut(position)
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
        active.extend(self.regions.iter().flat_map(|region| region.term.keepers()).cloned());
        active
    }

    /// The files that its sinks commit to, with their nodes.
    pub(crate) fn written_files(&self) -> impl Iterator<Item = (&PeerName, &String)> {
        self.instances.iter().flat_map(|it| self.files_of(it.id.stage).map(|file| (&it.location.node, file)))
    }

    pub(crate) fn files_of(&self, stage: u32) -> impl Iterator<Item = &String> {
        let facts = self.definition.facts.get(stage as usize).filter(|_| self.outline().stage(stage).commits);
        facts.into_iter().flat_map(|facts| &facts.files)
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

    /// Says whether the nodes that are to have the run, or their addresses, have changed.
    pub(crate) fn review_crew(&mut self, nodes: &Nodes) -> bool {
        let allowed: Vec<Vec<PeerName>> =
            (0..).take(self.outline().stages.len()).map(|stage| crew::allowed(self, stage, nodes)).collect();
        let mut names = self.active_nodes();
        names.extend(allowed.iter().flatten().cloned());
        names.extend(
            (0..self.regions.len())
                .flat_map(|region| crew::eligible(self, region, &self.regions[region].term.leader, nodes)),
        );
        names.extend(self.moving.iter().flat_map(|moving| [moving.from.clone(), moving.order.to.clone()]));
        // One that has the run may still have instances that nobody knows of, and must hear that they are over.
        names.extend(self.peers.keys().cloned());
        let peer = |name: PeerName| {
            nodes.get(&name).map(|node| (name, Peer { address: node.address, dial_only: node.dial_only() }))
        };
        let peers: BTreeMap<PeerName, Peer> = names.into_iter().filter_map(peer).collect();
        let has_changed = (&allowed, &peers) != (&self.allowed, &self.peers);
        (self.allowed, self.peers) = (allowed, peers);
        has_changed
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
        };
        Deployment {
            run: self.id,
            revision: self.revision,
            name: self.definition.name.clone(),
            text: self.definition.text.clone(),
            facts: self.definition.facts.clone(),
            sites: self.definition.sites.clone(),
            charter,
            peers: self.peers.iter().map(|(name, peer)| (name.clone(), peer.address)).collect(),
        }
    }

    /// Takes in what `node` says of this run. Gives whether that is worth saving.
    pub(crate) fn absorb(&mut self, node: &PeerName, report: RunReport, nodes: &Nodes) -> bool {
        // A node is ahead of a coordinator that has gone back to a backup.
        let mut is_revised = report.revision > self.revision;
        self.revision = self.revision.max(report.revision);
        let mut is_news = false;
        for (region, standing) in self.regions.iter_mut().zip(&report.standings) {
            let Some(standing) = standing else { continue };
            if standing.term.number > region.term.number {
                (region.term, is_revised) = (standing.term.clone(), true);
            }
            if region.term.leader == *node
                && !region.is_finished
                && standing.lead.as_ref().is_some_and(|lead| lead.is_finished)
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
                (instance.location, is_revised) = (location.clone(), true);
            }
        }
        for reported in report.instances {
            if let Some(instance) =
                self.instance_mut(reported.id).filter(|known| known.location == reported.location)
            {
                is_news |= instance.status.phase != reported.status.phase;
                instance.status = reported.status;
            }
        }
        self.live.standings.insert(node.clone(), report.standings);
        self.live.revisions.insert(node.clone(), report.revision);
        self.live.unreachable.insert(node.clone(), report.unreachable);
        if is_revised {
            self.revise(nodes);
        }
        is_revised || is_news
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
