//! One node's part in one run of a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use garua_instance::{InstanceId, Notice};
use garua_stage::{Editions, Host};

use crate::disk::is_whole;
use crate::effect::Context;
use crate::holder::Holder;
use crate::leader::Leader;
use crate::message::Body;
use crate::pulse::Pulses;
use crate::region::Region;
use crate::stock::Stock;
use crate::{
    Charter, Disk, Done, Effect, FileName, Location, Locations, Manifest, Message, MoveOrder, NodeName,
    Standing, Tempo,
};

/// What never changes while a node's process has a run.
pub struct Setting {
    pub node: NodeName,
    /// Differs at each start of the process.
    pub boot: u64,
    pub host: Arc<Host>,
}

/// After any other call, [`Share::poll`] is due. Times are a steady clock's microseconds.
pub struct Share {
    regions: Vec<Region>,
    surroundings: Surroundings,
    /// The region of every stage that has had an instance here, even if its edition was withdrawn.
    regions_by_stage: BTreeMap<u32, usize>,
}

struct Surroundings {
    setting: Setting,
    editions: Editions,
    charter: Charter,
    locations: Arc<Locations>,
    pulses: Pulses,
    links: BTreeSet<NodeName>,
    has_room: bool,
    is_leaving: bool,
    now: i64,
    effects: Vec<Effect>,
}

impl Surroundings {
    fn context(&mut self, region: usize) -> Context<'_> {
        let Self { setting, editions, charter, locations, pulses, links, has_room, is_leaving, now, effects } =
            self;
        Context {
            region,
            now: *now,
            setting,
            editions,
            charter,
            pulses,
            links,
            has_room: *has_room,
            is_leaving: *is_leaving,
            locations,
            effects,
        }
    }
}

impl Share {
    /// Goes on from what `disk` has. It waits for the disk.
    pub fn open(setting: Setting, editions: Editions, charter: Charter, disk: &dyn Disk) -> io::Result<Self> {
        if !charter.fits(&editions) {
            return Err(io::Error::other(
                "the placement does not fit the plan; do all nodes run one version?",
            ));
        }
        let (mut ledgers, mut manifests) = (BTreeSet::new(), BTreeMap::<u32, Vec<u64>>::new());
        let mut stocks: Vec<Stock> = charter.terms.iter().map(|_| Stock::default()).collect();
        let mut strays = Vec::new();
        disk.list(is_whole, &mut |name| match name {
            FileName::Ledger { region } => ledgers.extend([region]),
            FileName::Manifest { region, serial } => manifests.entry(region).or_default().push(serial),
            FileName::Segment(id) => match editions.region_of(id.series.instance.stage) {
                Some(region) => stocks[region].find(id),
                None => strays.push(id),
            },
        })?;
        let open = |((stock, term), region): ((Stock, _), u32)| {
            let files = manifests.remove(&region).unwrap_or_default();
            Ok(Region::new(Holder::open(disk, region, term, ledgers.contains(&region), files)?, stock))
        };
        let mut regions: Vec<Region> =
            stocks.into_iter().zip(&charter.terms).zip(0..).map(open).collect::<io::Result<_>>()?;
        // A holder may have stored a checkpoint of an edition that it had yet to hear of.
        for id in strays {
            let owner = regions.iter().position(|region| region.holder.names(id));
            regions.get_mut(owner.unwrap_or(0)).into_iter().for_each(|region| region.stock.find(id));
        }
        let locations = Arc::new(charter.locations.clone());
        let (pulses, links, is_leaving, now, effects) = Default::default();
        let surroundings = Surroundings {
            setting,
            editions,
            charter,
            locations,
            pulses,
            links,
            has_room: true,
            is_leaving,
            now,
            effects,
        };
        let mut share = Self { regions, surroundings, regions_by_stage: BTreeMap::new() };
        share.take_editions_on();
        Ok(share)
    }

    /// Takes a later charter on, if it fits. Editions with a new serial must be on the node's disk by then.
    pub fn update(&mut self, editions: Editions, charter: Charter) {
        let around = &mut self.surroundings;
        if !charter.fits(&editions) || editions.serial < around.editions.serial {
            return;
        }
        self.regions.iter_mut().zip(&charter.terms).for_each(|(region, term)| region.accept(term));
        let added = charter.terms.iter().skip(self.regions.len());
        self.regions.extend(added.map(|term| Region::new(Holder::new(term), Stock::default())));
        let is_new = editions.serial > around.editions.serial;
        if is_new {
            let known =
                |(id, first): (&InstanceId, _)| (*id, around.locations.get(id).unwrap_or(first).clone());
            around.locations = Arc::new(charter.locations.iter().map(known).collect());
            around.effects.push(Effect::Follow(editions.clone(), around.locations.clone()));
            around.editions = editions;
        }
        let mut context = around.context(0);
        charter.locations.iter().for_each(|(id, location)| context.locate(*id, location));
        around.charter = charter;
        if is_new {
            self.take_editions_on();
        }
    }

    fn take_editions_on(&mut self) {
        let Surroundings { editions, pulses, .. } = &mut self.surroundings;
        pulses.tempo = Tempo::new(editions.current.recover_within());
        self.regions_by_stage.extend((0..).zip(editions.latest().stages.iter().map(|stage| stage.region)));
    }

    /// The node is about to stop. The regions that have instances here come to rest, and commit that.
    pub fn begin_leaving(&mut self) {
        self.surroundings.is_leaving = true;
    }

    /// Each of them has, or cannot for now.
    pub fn may_leave(&self) -> bool {
        let Surroundings { setting, links, .. } = &self.surroundings;
        let is_led =
            |region: &&Region| region.term().leader == setting.node || links.contains(&region.term().leader);
        self.regions.iter().filter(is_led).all(|region| region.host.may_leave())
    }

    pub fn receive(&mut self, from: &NodeName, Message { region, body }: Message, now: i64) {
        self.advance(now);
        if matches!(body, Body::Ping { .. } | Body::Pong { .. }) {
            self.surroundings.pulses.hear_answer(from);
        }
        if let Some(roles) = self.regions.get_mut(region as usize) {
            roles.receive(from, body, &mut self.surroundings.context(region as usize));
        }
    }

    /// From the instance that was adopted with `location`.
    pub fn notice(&mut self, id: InstanceId, location: &Location, notice: Notice) {
        let Some(&position) = self.regions_by_stage.get(&id.stage) else { return };
        let region = &mut self.regions[position];
        region.host.notice(id, location, notice, &mut region.stock, &mut self.surroundings.context(position));
    }

    pub fn finish(&mut self, Done { region, outcome }: Done) {
        self.regions[region].finish(outcome, &mut self.surroundings.context(region));
    }

    /// `is_up` also when one connection replaces another, since messages may have been lost with the old one.
    pub fn link_changed(&mut self, peer: &NodeName, is_up: bool) {
        if is_up {
            self.surroundings.links.insert(peer.clone());
            self.regions.iter_mut().for_each(|region| region.doubt(peer));
        } else {
            self.surroundings.links.remove(peer);
        }
    }

    /// Of a connection that has come up.
    pub fn set_metered(&mut self, peer: &NodeName, is_metered: bool) {
        let metered = &mut self.surroundings.pulses.metered;
        if is_metered {
            metered.insert(peer.clone())
        } else {
            metered.remove(peer)
        };
    }

    pub fn is_metered(&self, peer: &NodeName) -> bool {
        self.surroundings.pulses.metered.contains(peer)
    }

    /// The nodes whose packets it should be told of.
    pub fn watched(&self) -> impl Iterator<Item = &NodeName> {
        self.surroundings.pulses.watched()
    }

    /// Some packet has come from `peer`.
    pub fn hear(&mut self, peer: &NodeName, round_trip: i64, now: i64) {
        self.advance(now);
        self.surroundings.pulses.hear_packet(peer, Some(round_trip));
    }

    /// Whether the node's disk is within its budget.
    pub fn set_room(&mut self, has_room: bool) {
        self.surroundings.has_room = has_room;
    }

    fn advance(&mut self, now: i64) {
        self.surroundings.now = now;
        self.surroundings.pulses.advance(now);
    }

    /// Gives what is to be done now, and when to call again at the latest.
    pub fn poll(&mut self, now: i64) -> (Vec<Effect>, i64) {
        self.advance(now);
        let me = self.surroundings.setting.node.clone();
        let mut effects = Vec::new();
        // One role's step may let another take one, and the roles of one node talk as those of two do.
        let mut quiet_rounds = 0;
        while quiet_rounds < 2 {
            for (position, region) in self.regions.iter_mut().enumerate() {
                region.poll(&mut self.surroundings.context(position));
            }
            let live =
                self.regions.iter().enumerate().filter(|(at, _)| !self.surroundings.editions.is_vacant(*at));
            let watched: Vec<NodeName> = live.flat_map(|(_, region)| region.watched(&me)).collect();
            self.surroundings.pulses.watch(watched.into_iter().filter(|node| *node != me).collect());
            quiet_rounds += 1;
            for effect in std::mem::take(&mut self.surroundings.effects) {
                match effect {
                    Effect::Send(to, message) if to == me => {
                        self.receive(&me, message, now);
                        quiet_rounds = 0;
                    }
                    effect => effects.push(effect),
                }
            }
        }
        let deadlines = self.regions.iter().filter_map(|region| region.leader.as_ref()?.deadline());
        (effects, deadlines.fold(now + self.surroundings.pulses.tempo.ping_interval / 2, i64::min))
    }

    /// For each region.
    pub fn standings(&mut self) -> Vec<Option<Standing>> {
        let regions = self.regions.iter().enumerate();
        regions.map(|(position, region)| region.standing(&self.surroundings.context(position))).collect()
    }

    /// The other nodes that it needs a connection to.
    pub fn peers(&self) -> BTreeSet<NodeName> {
        let Surroundings { setting: Setting { node: me, .. }, editions, charter, locations, .. } =
            &self.surroundings;
        let nodes_of = |id: InstanceId| {
            let upcoming =
                charter.upcoming.iter().filter(move |order| order.instance == id).map(|order| &order.to);
            locations
                .get(&id)
                .map(|location| &location.node)
                .into_iter()
                .chain(upcoming)
                .chain(charter.standbys.get(&id))
        };
        let mut peers = BTreeSet::new();
        for &id in locations.keys() {
            let term = self.regions[id.region(editions.latest())].term();
            let is_here = nodes_of(id).any(|node| node == me);
            if is_here || term.keepers().any(|keeper| keeper == me) {
                peers.extend(nodes_of(id).chain(term.keepers()));
            }
            if is_here {
                peers.extend(id.partners(editions).flat_map(nodes_of));
            }
        }
        peers.extend(
            self.regions.iter().filter_map(|region| region.leader.as_ref()).flat_map(Leader::members),
        );
        // A handover goes on even if its order is withdrawn.
        peers.extend(self.regions.iter().flat_map(|region| region.host.movers()));
        peers.into_iter().filter(|peer| *peer != me).cloned().collect()
    }

    /// Moves an instance of a region that this node leads, with no order from the coordinator. The outcome will be
    /// in [`crate::Lead::last_own_move`].
    pub fn move_unasked(&mut self, order: &MoveOrder, now: i64) {
        self.advance(now);
        let Some(position) = self.surroundings.editions.region_of(order.instance.stage) else { return };
        let Region { leader: Some(leader), holder, .. } = &mut self.regions[position] else { return };
        leader.begin_own_move(order, &holder.ledger.term, &self.surroundings.context(position));
    }

    /// Asks for a checkpoint of a region that this node leads, and gives the ticket for [`Self::demanded`].
    pub fn demand_checkpoint(&mut self, region: usize) -> Option<u64> {
        Some(self.regions.get_mut(region)?.leader.as_mut()?.demand())
    }

    /// The region's latest checkpoint, once one that began after the ticket was given has committed.
    pub fn demanded(&self, region: usize, ticket: u64) -> Option<Arc<Manifest>> {
        self.regions.get(region)?.leader.as_ref()?.demanded(ticket).cloned()
    }

    /// Keeps the segments of a checkpoint that it holds on the disk, until `reader` is unpinned.
    pub fn pin(&mut self, region: usize, reader: u64, manifest: &Manifest) {
        if let Some(region) = self.regions.get_mut(region) {
            region.pinned.insert(reader, manifest.segments());
        }
    }

    pub fn unpin(&mut self, reader: u64) {
        self.regions.iter_mut().for_each(|region| drop(region.pinned.remove(&reader)));
    }
}
