//! A node's process, which drives a share and its instances as the real one does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::{Clock, Frame, InstanceId, Notice, Order};
use garua_record::encoding::{decode, encode};
use garua_record::time::MILLISECOND;
use garua_region::{Done, Effect, Job, Location, Locations, Message, MoveOrder, Share};

use crate::Path;
use crate::actor::{Actor, Mail, Sent};
use crate::agenda::{Agenda, Event};
use crate::coordinator::Deployment;
use crate::disk::MemoryDisk;
use crate::faults::Moment;
use crate::network::{Lane, Packet};

pub(crate) enum Input {
    Poll,
    Deployment(Arc<Deployment>),
    /// As from its planner.
    Steer(MoveOrder),
    Packet(usize, Packet),
    Link(usize, bool),
    /// These two go by serials.
    Run(u64),
    Turn(u64),
    Finish(Box<Done>),
    Notice(InstanceId, Location, Box<Notice>),
    /// A sink may be ready again.
    WakeAll,
}

pub(crate) struct Process {
    node: usize,
    boot: u64,
    clock_offset: i64,
    pub(crate) share: Share,
    poll_at: i64,
    pub(crate) jobs: BTreeMap<u64, Job>,
    /// Those that were told to stop are no longer in `hosted`.
    pub(crate) actors: BTreeMap<u64, Actor>,
    hosted: BTreeMap<InstanceId, u64>,
    locations: Locations,
    /// When the latest notice reaches the share.
    noticed_at: i64,
}

impl Process {
    pub(crate) fn new(
        (node, boot): (usize, u64),
        share: Share,
        locations: Locations,
        clock_offset: i64,
    ) -> Self {
        let (jobs, actors, hosted) = Default::default();
        Self { node, boot, clock_offset, share, poll_at: 0, jobs, actors, hosted, locations, noticed_at: 0 }
    }

    fn later(&self, at: i64, input: Input, agenda: &mut Agenda<'_>) {
        agenda.add(at, Event::Input { node: self.node, boot: self.boot, input });
    }

    pub(crate) fn take(&mut self, input: Input, disk: &MemoryDisk, agenda: &mut Agenda<'_>) {
        let (now, scenario) = (agenda.now + self.clock_offset, agenda.scenario);
        match input {
            Input::Poll => return self.poll(agenda),
            Input::Turn(serial) => return self.turn(serial, agenda),
            Input::WakeAll => return self.tell_all(|| Mail::Wake, agenda),
            Input::Run(serial) => {
                agenda.outside.lock().here = self.node;
                let done = Box::new(self.jobs.remove(&serial).expect("it runs once").run(disk));
                let at = agenda.now + agenda.dice.within(0..scenario.disk_latency);
                return self.later(at, Input::Finish(done), agenda);
            }
            Input::Packet(from, packet) => {
                let peer = &scenario.machines[from].name;
                self.share.hear(peer, 3 * scenario.latency(from, self.node), now);
                match packet {
                    Packet::Message(bytes) => {
                        let message: Message = decode(&bytes).expect("a message can be decoded");
                        agenda.trace(self.node, format_args!("from {peer}: {message:?}"));
                        self.share.receive(peer, message, now);
                    }
                    Packet::Frame { to, sender, frame } => {
                        self.locate(sender.0, &sender.1, agenda);
                        return self.deliver(to, decode(&frame).expect("a frame can be decoded"), agenda);
                    }
                    Packet::KeepAlive => return,
                }
            }
            Input::Link(peer, is_up) => {
                let peer = &scenario.machines[peer].name;
                agenda.trace(self.node, format_args!("link to {peer} is up: {is_up}"));
                self.share.link_changed(peer, is_up);
                if is_up {
                    let there = self.locations.iter().filter(|(_, location)| location.node == *peer);
                    self.doubt(there.map(|(id, _)| *id).collect(), agenda);
                }
            }
            Input::Deployment(it) => self.share.update(it.editions.clone(), it.charter.clone()),
            Input::Steer(order) => {
                agenda.trace(self.node, format_args!("moves on its own: {order:?}"));
                self.share.move_unasked(&order, now)
            }
            Input::Finish(done) => self.share.finish(*done),
            Input::Notice(id, location, notice) => self.share.notice(id, &location, *notice),
        }
        // Several inputs may come before the next poll.
        let soon = agenda.now + agenda.dice.millis(0..3);
        self.poll_by(soon, agenda);
    }

    fn poll_by(&mut self, at: i64, agenda: &mut Agenda<'_>) {
        if at < self.poll_at {
            self.poll_at = at;
            self.later(at, Input::Poll, agenda);
        }
    }

    fn poll(&mut self, agenda: &mut Agenda<'_>) {
        if agenda.now < self.poll_at {
            return;
        }
        let (effects, deadline) = self.share.poll(agenda.now + self.clock_offset);
        self.poll_at = i64::MAX;
        self.poll_by((deadline - self.clock_offset).max(agenda.now + MILLISECOND), agenda);
        effects.into_iter().for_each(|effect| self.carry_out(effect, agenda));
    }

    fn carry_out(&mut self, effect: Effect, agenda: &mut Agenda<'_>) {
        match effect {
            Effect::Send(to, message) => {
                let lane = message.bulk_lane().map_or(Lane::Control, Lane::Bulk);
                let (to, packet) = (agenda.scenario.index(&to), Packet::Message(encode(&message)));
                agenda.send((self.node, self.boot), to, lane, packet);
            }
            Effect::Run(job) => {
                let is_slow =
                    agenda.now < agenda.calm_at && agenda.dice.chance(agenda.scenario.slow_disk_chance);
                let longest = if is_slow { 1500 * MILLISECOND } else { agenda.scenario.disk_latency };
                let (serial, at) = (agenda.next_serial(), agenda.now + agenda.dice.within(0..longest));
                self.jobs.insert(serial, job);
                self.later(at, Input::Run(serial), agenda);
            }
            Effect::Adopt(instance, location) => {
                let (id, serial) = (instance.id(), agenda.next_serial());
                agenda
                    .trace(self.node, format_args!("adopts {} at {location:?}", id.describe(&agenda.graph)));
                if self.hosted.insert(id, serial).is_some() {
                    agenda.violate(format!("a node was given {} twice", id.describe(&agenda.graph)));
                }
                self.locate(id, &location, agenda);
                agenda.reach(Moment::Adoption, self.node);
                self.actors.insert(serial, Actor::new(instance, location));
                self.tell(serial, Mail::Wake, agenda);
            }
            Effect::Order(id, order) => {
                agenda.trace(self.node, format_args!("orders {}: {order:?}", id.describe(&agenda.graph)));
                match order {
                    Order::Checkpoint(_) => agenda.reach(Moment::Checkpoint, self.node),
                    Order::Commit(_) => agenda.reach(Moment::Commit, self.node),
                    Order::Depart(_) => agenda.reach(Moment::Departure, self.node),
                    Order::Follow(ref editions) if editions.is_due => agenda.reach(Moment::Due, self.node),
                    Order::Inherit(..) => {
                        agenda.tally.count(Path::Inherited);
                        agenda.reach(Moment::Inheritance, self.node);
                    }
                    Order::Take(_) => agenda.tally.count(Path::Relayed),
                    _ => {}
                }
                if let Some(&serial) = self.hosted.get(&id) {
                    self.tell(serial, Mail::Order(order), agenda);
                }
            }
            Effect::Stop(id) => {
                agenda.trace(self.node, format_args!("stops {}", id.describe(&agenda.graph)));
                match self.hosted.remove(&id) {
                    Some(serial) => self.tell(serial, Mail::Stop, agenda),
                    None => agenda.violate(format!("a node has no {} to stop", id.describe(&agenda.graph))),
                }
            }
            Effect::Locate(id, location) => self.locate(id, &location, agenda),
            Effect::Follow(_, locations) => {
                let known =
                    |(id, first): (&InstanceId, _)| (*id, self.locations.get(id).unwrap_or(first).clone());
                self.locations = locations.iter().map(known).collect();
            }
        }
    }

    fn locate(&mut self, id: InstanceId, location: &Location, agenda: &mut Agenda<'_>) {
        if self.locations.get(&id).is_some_and(|known| location.is_later_than(known)) {
            self.locations.insert(id, location.clone());
            self.doubt([id].into(), agenda);
        }
    }

    fn doubt(&mut self, receivers: BTreeSet<InstanceId>, agenda: &mut Agenda<'_>) {
        let receivers = Arc::new(receivers);
        self.tell_all(|| Mail::Order(Order::Doubt(receivers.clone())), agenda);
    }

    fn deliver(&mut self, to: InstanceId, frame: Frame, agenda: &mut Agenda<'_>) {
        if let Some(&serial) = self.hosted.get(&to) {
            self.tell(serial, Mail::Frame(frame), agenda);
        }
    }

    fn tell_all(&mut self, mail: impl Fn() -> Mail, agenda: &mut Agenda<'_>) {
        Vec::from_iter(self.hosted.values().copied())
            .into_iter()
            .for_each(|to| self.tell(to, mail(), agenda));
    }

    pub(crate) fn fail_an_instance(&mut self, agenda: &mut Agenda<'_>) {
        if let Some(serial) = agenda.dice.pick_any(self.hosted.values().copied()) {
            self.tell(serial, Mail::Fail, agenda);
        }
    }

    fn tell(&mut self, serial: u64, mail: Mail, agenda: &mut Agenda<'_>) {
        self.actors.get_mut(&serial).expect("it has not stopped").mailbox.push_back(mail);
        let soon = agenda.now + agenda.dice.millis(0..4);
        self.turn_by(serial, soon, agenda);
    }

    fn turn_by(&mut self, serial: u64, at: i64, agenda: &mut Agenda<'_>) {
        if let Some(actor) = self.actors.get_mut(&serial).filter(|actor| at < actor.turn_at) {
            actor.turn_at = at;
            self.later(at, Input::Turn(serial), agenda);
        }
    }

    fn turn(&mut self, serial: u64, agenda: &mut Agenda<'_>) {
        let Some(actor) = self.actors.get_mut(&serial).filter(|actor| actor.turn_at <= agenda.now) else {
            return;
        };
        let (now, me) = (agenda.now + self.clock_offset, &agenda.scenario.machines[self.node].name);
        let (sent, deadline) =
            actor.turn(Clock { wall: now, steady: now }, self.node, &self.locations, agenda);
        let (id, location) = (actor.id, actor.location.clone());
        actor.turn_at = i64::MAX;
        if let Some(at) = deadline {
            self.turn_by(
                serial,
                at.saturating_sub(self.clock_offset).max(agenda.now + MILLISECOND / 4),
                agenda,
            );
        }
        for sent in sent {
            match sent {
                Sent::Frame(to, _) if !self.locations.contains_key(&to) => {}
                Sent::Frame(to, frame) if self.locations[&to].node == *me => self.deliver(to, frame, agenda),
                Sent::Frame(to, frame) => {
                    let packet = Packet::Frame { to, sender: (id, location.clone()), frame: encode(&frame) };
                    let node = agenda.scenario.index(&self.locations[&to].node);
                    agenda.send((self.node, self.boot), node, Lane::Frames(frame.lane()), packet);
                }
                Sent::Notice(notice) => {
                    match notice {
                        Notice::Stopped => drop(self.actors.remove(&serial)),
                        Notice::Needs(_) => agenda.tally.count(Path::JournalRead),
                        _ => {}
                    }
                    self.noticed_at = self.noticed_at.max(agenda.now + agenda.dice.millis(0..2));
                    self.later(
                        self.noticed_at,
                        Input::Notice(id, location.clone(), Box::new(notice)),
                        agenda,
                    );
                }
            }
        }
    }
}
