//! Connections between nodes. A partition holds packets up, and they are lost once their connection has broken.

use std::collections::BTreeMap;

use garua_instance::InstanceId;
use garua_record::time::{MILLISECOND, SECOND};
use garua_region::Location;

use crate::agenda::{Agenda, Event};
use crate::node::Node;
use crate::process::Input;

const IDLE_TIMEOUT: i64 = 10 * SECOND;
const BYTES_A_MICROSECOND: i64 = 20;

/// What is in them is encoded.
#[derive(Clone)]
pub(crate) enum Packet {
    Message(Vec<u8>),
    Frame { to: InstanceId, sender: (InstanceId, Location), frame: Vec<u8> },
    KeepAlive,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Control,
    Bulk(u8),
    Frames(Option<u64>),
}

#[derive(Default)]
pub(crate) struct Network {
    /// By their ends, the lower first.
    connections: BTreeMap<[usize; 2], Connection>,
    /// The directions in which nothing passes, once for each fault.
    pub(crate) blocked: Vec<(usize, usize)>,
}

/// Its arrays go by the sending end.
struct Connection {
    id: u64,
    boots: [u64; 2],
    heard_at: [i64; 2],
    held: [Vec<Packet>; 2],
    /// When each lane's latest packet arrives.
    lanes: BTreeMap<(usize, Lane), i64>,
}

fn ends(one: usize, other: usize) -> [usize; 2] {
    [one.min(other), one.max(other)]
}

impl Network {
    pub(crate) fn passes(&self, from: usize, to: usize) -> bool {
        !self.blocked.contains(&(from, to))
    }
}

impl Agenda<'_> {
    pub(crate) fn send(&mut self, (from, boot): (usize, u64), to: usize, lane: Lane, packet: Packet) {
        let connection = self.network.connections.get_mut(&ends(from, to));
        let Some(connection) = connection.filter(|it| it.boots[usize::from(from > to)] == boot) else {
            return;
        };
        let bytes = match &packet {
            Packet::Message(bytes) | Packet::Frame { frame: bytes, .. } => bytes.len() as i64,
            Packet::KeepAlive => 0,
        };
        let latency = self.scenario.latency(from, to);
        let last = connection.lanes.entry((from, lane)).or_default();
        *last = (*last).max(self.now + self.dice.within(latency..2 * latency)) + bytes / BYTES_A_MICROSECOND;
        let (at, connection) = (*last, connection.id);
        let chance = if self.now < self.calm_at { self.scenario.loss_chance } else { 0.0 };
        if self.dice.chance(chance) {
            let late = at + self.dice.millis(0..1500);
            self.add(late, Event::Packet { from, to, connection, packet: packet.clone() });
        }
        if !self.dice.chance(chance) {
            self.add(at, Event::Packet { from, to, connection, packet });
        }
    }

    pub(crate) fn deliver(&mut self, nodes: &mut [Node], from: usize, to: usize, id: u64, packet: Packet) {
        let passes = self.network.passes(from, to) && !nodes[to].is_frozen();
        let Some(connection) = self.network.connections.get_mut(&ends(from, to)).filter(|it| it.id == id)
        else {
            return;
        };
        let side = usize::from(from > to);
        if passes && connection.held[side].is_empty() {
            connection.heard_at[side] = self.now;
            let boot = connection.boots[1 - side];
            nodes[to].take(boot, Input::Packet(from, packet), self);
        } else {
            connection.held[side].push(packet);
        }
    }

    /// Dials, keeps alive and gives up connections.
    pub(crate) fn tend_connections(&mut self, nodes: &mut [Node]) {
        let peers: Vec<_> = nodes.iter().map(Node::peers).collect();
        let machines = &self.scenario.machines;
        for pair in (0..nodes.len()).flat_map(|high| (0..high).map(move |low| [low, high])) {
            let [low, high] = pair;
            let is_wanted =
                peers[low].contains(&machines[high].name) || peers[high].contains(&machines[low].name);
            let is_open = |from: usize, to| nodes[from].is_running() && self.network.passes(from, to);
            let is_clear = is_open(low, high) && is_open(high, low);
            let boots = pair.map(|node| nodes[node].boot);
            let connection = self.network.connections.get(&pair);
            let can_dial = is_wanted && is_clear;
            if can_dial && connection.is_none_or(|it| it.boots != boots) && self.dice.chance(0.6) {
                let (id, heard_at) = (self.next_serial(), [self.now; 2]);
                let connection =
                    Connection { id, boots, heard_at, held: Default::default(), lanes: BTreeMap::new() };
                self.network.connections.insert(pair, connection);
                self.tell_ends(nodes, pair, boots, true);
            } else if let Some(connection) = connection {
                let is_dead = connection.heard_at.iter().any(|at| self.now > at + IDLE_TIMEOUT);
                if is_dead || !is_wanted && is_clear {
                    self.break_connection(nodes, low, high);
                } else {
                    self.keep_alive(nodes, low, high);
                    self.keep_alive(nodes, high, low);
                }
            }
        }
    }

    fn keep_alive(&mut self, nodes: &mut [Node], from: usize, to: usize) {
        let passes = self.network.passes(from, to) && !nodes[to].is_frozen();
        let Some(connection) = self.network.connections.get_mut(&ends(from, to)).filter(|_| passes) else {
            return;
        };
        let (id, side) = (connection.id, usize::from(from > to));
        let is_due = self.now > connection.heard_at[side] + 900 * MILLISECOND;
        for packet in std::mem::take(&mut connection.held[side]) {
            self.deliver(nodes, from, to, id, packet);
        }
        if is_due && nodes[from].is_running() {
            self.send((from, nodes[from].boot), to, Lane::Control, Packet::KeepAlive);
        }
    }

    pub(crate) fn break_connection(&mut self, nodes: &mut [Node], one: usize, other: usize) {
        if let Some((pair, connection)) = self.network.connections.remove_entry(&ends(one, other)) {
            self.tell_ends(nodes, pair, connection.boots, false);
        }
    }

    fn tell_ends(&mut self, nodes: &mut [Node], pair: [usize; 2], boots: [u64; 2], is_up: bool) {
        for side in [0, 1] {
            nodes[pair[side]].take(boots[side], Input::Link(pair[1 - side], is_up), self);
        }
    }
}
