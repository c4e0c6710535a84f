//! What a share asks of its node.

use std::collections::BTreeSet;
use std::sync::Arc;

use garua_instance::{Instance, InstanceId, Order};
use garua_stage::{Editions, Graph};

use crate::message::Body;
use crate::pulse::Pulses;
use crate::{Charter, Disk, Location, Locations, Message, NodeName, Setting, holder, host, spares, stock};

/// They are to be carried out in order.
pub enum Effect {
    /// It may be lost. Messages that are alike in [`Message::bulk_lane`] should stay in order.
    Send(NodeName, Message),
    Run(Job),
    /// Run this instance here, and pass its notices on with this location.
    Adopt(Box<Instance>, Location),
    Order(InstanceId, Order),
    /// End this instance. That is answered with `Notice::Stopped`.
    Stop(InstanceId),
    /// Frames for the instance go here, unless a later location is known.
    Locate(InstanceId, Location),
    /// These are in force now, and the run has just the instances of these locations.
    Follow(Editions, Arc<Locations>),
}

/// Work that may wait for the disk. Jobs may run at once, and end in any order.
pub struct Job {
    region: usize,
    work: Box<Work>,
}

type Work = dyn FnOnce(&dyn Disk) -> Outcome + Send;

pub struct Done {
    pub(crate) region: usize,
    pub(crate) outcome: Outcome,
}

pub(crate) enum Outcome {
    Holder(holder::Outcome),
    Stock(stock::Outcome),
    Host(host::Outcome),
    Spares(spares::Outcome),
}

/// What the roles of one region see and act on. Times are the steady clock's microseconds.
pub(crate) struct Context<'a> {
    pub(crate) region: usize,
    pub(crate) now: i64,
    pub(crate) setting: &'a Setting,
    pub(crate) editions: &'a Editions,
    pub(crate) charter: &'a Charter,
    pub(crate) pulses: &'a Pulses,
    /// The nodes that it has a connection to.
    pub(crate) links: &'a BTreeSet<NodeName>,
    pub(crate) has_room: bool,
    /// The node is about to stop.
    pub(crate) is_leaving: bool,
    pub(crate) locations: &'a mut Arc<Locations>,
    pub(crate) effects: &'a mut Vec<Effect>,
}

impl Job {
    pub fn run(self, disk: &dyn Disk) -> Done {
        Done { region: self.region, outcome: (self.work)(disk) }
    }
}

impl Context<'_> {
    pub(crate) fn me(&self) -> &NodeName {
        &self.setting.node
    }

    /// That of the latest edition, which knows of every stage and region.
    pub(crate) fn graph(&self) -> &Graph {
        self.editions.latest()
    }

    pub(crate) fn is_own(&self, id: InstanceId) -> bool {
        self.editions.region_of(id.stage) == Some(self.region)
    }

    pub(crate) fn is_linked(&self, node: &NodeName) -> bool {
        node == self.me() || self.links.contains(node)
    }

    pub(crate) fn send(&mut self, to: &NodeName, body: Body) {
        self.effects.push(Effect::Send(to.clone(), Message { region: self.region as u32, body }));
    }

    pub(crate) fn run(&mut self, work: impl FnOnce(&dyn Disk) -> Outcome + Send + 'static) {
        self.effects.push(Effect::Run(Job { region: self.region, work: Box::new(work) }));
    }

    pub(crate) fn order(&mut self, id: InstanceId, order: Order) {
        self.effects.push(Effect::Order(id, order));
    }

    /// Takes note of where an instance is, unless something later is known.
    pub(crate) fn locate(&mut self, id: InstanceId, location: &Location) {
        if self.locations.get(&id).is_some_and(|known| location.is_later_than(known)) {
            Arc::make_mut(self.locations).insert(id, location.clone());
            self.effects.push(Effect::Locate(id, location.clone()));
        }
    }

    /// The region's instances, with their locations.
    pub(crate) fn own_locations(&self) -> impl Iterator<Item = (InstanceId, &Location)> {
        let all = self.locations.iter().map(|(id, location)| (*id, location));
        all.filter(|(id, _)| self.is_own(*id))
    }

    /// As messages name it.
    pub(crate) fn describe(&self, id: InstanceId) -> String {
        let stage = self.graph().stages.get(id.stage as usize).map_or("?", |stage| &stage.name);
        format!("instance {} of `{stage}`", id.index)
    }
}
