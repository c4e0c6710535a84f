//! Packets on their way through a whole network.

use std::{collections::BTreeMap, time::Duration};

use super::link::{Fate, LinkModel};
use crate::{
    change::Change,
    counters::{Tally, Traffic},
    error::Result,
    network::{Hop, Network},
};

/// Bounds memory when a long link has no bandwidth limit; packets beyond it are dropped.
const MAX_PACKETS_IN_FLIGHT: usize = 200_000;

/// A packet that has reached its site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Arrival<P> {
    pub(crate) at: Duration,
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) bytes: usize,
    pub(crate) packet: P,
}

/// Carries packets of any type `P` between sites, over their access links and the link between them.
///
/// A packet enters each link only when its time has come, so a shared link sees its packets in order.
#[derive(Debug)]
pub(crate) struct WanModel<P> {
    network: Network,
    links: BTreeMap<Hop, LinkModel>,
    /// By time and then by serial number; each with its next hop's position on the route.
    in_flight: BTreeMap<(Duration, u64), (usize, Arrival<P>)>,
    serial: u64,
    traffic: BTreeMap<(usize, usize), Traffic>,
}

impl<P: Clone> WanModel<P> {
    pub(crate) fn new(network: Network) -> Self {
        Self {
            network,
            links: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            serial: 0,
            traffic: BTreeMap::new(),
        }
    }

    pub(crate) fn apply(&mut self, change: &Change) -> Result<()> {
        self.network.apply(change)
    }

    /// Sends `bytes`, headers included, between the sites with these indices; any other index is ignored.
    pub(crate) fn send(&mut self, now: Duration, from: usize, to: usize, bytes: usize, packet: P) {
        if from.max(to) >= self.network.sites.len() {
            return;
        }
        self.traffic_mut(from, to).sent += Tally::packet(bytes);
        if self.network.is_cut(from, to) || self.in_flight.len() >= MAX_PACKETS_IN_FLIGHT {
            return self.count_dropped(from, to, bytes);
        }
        self.schedule(0, Arrival { at: now, from, to, bytes, packet });
    }

    /// The next packet that has arrived by `now`. Call it until it gives `None`.
    pub(crate) fn poll(&mut self, now: Duration) -> Option<Arrival<P>> {
        loop {
            let (position, packet) =
                self.in_flight.first_entry().filter(|entry| entry.key().0 <= now)?.remove();
            match Hop::on_route(packet.from, packet.to, position) {
                Some(hop) => self.cross(hop, position, packet),
                None => return Some(packet),
            }
        }
    }

    /// When to call [`WanModel::poll`] again; `None` if nothing is in flight.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.in_flight.first_key_value().map(|((at, _), _)| *at)
    }

    /// Every pair of sites between which something was sent.
    pub(crate) fn traffic(&self) -> Vec<Traffic> {
        self.traffic.values().cloned().collect()
    }

    pub(crate) fn count_dropped(&mut self, from: usize, to: usize, bytes: usize) {
        self.traffic_mut(from, to).dropped += Tally::packet(bytes);
    }

    fn cross(&mut self, hop: Hop, position: usize, packet: Arrival<P>) {
        let model = self.links.entry(hop).or_insert_with(|| LinkModel::new(seed_of(hop, self.network.seed)));
        match model.send(&self.network.link(hop), packet.at, packet.bytes) {
            Fate::Lost => self.traffic_mut(packet.from, packet.to).lost += Tally::packet(packet.bytes),
            Fate::Dropped => self.count_dropped(packet.from, packet.to, packet.bytes),
            Fate::Delivered { at, duplicate_at } => {
                if let Some(at) = duplicate_at {
                    self.schedule(position + 1, Arrival { at, ..packet.clone() });
                }
                self.schedule(position + 1, Arrival { at, ..packet });
            }
        }
    }

    fn schedule(&mut self, position: usize, packet: Arrival<P>) {
        self.serial += 1;
        self.in_flight.insert((packet.at, self.serial), (position, packet));
    }

    fn traffic_mut(&mut self, from: usize, to: usize) -> &mut Traffic {
        let name = |site: usize| self.network.sites[site].name.clone();
        let empty = || Traffic { from: name(from), to: name(to), ..Traffic::default() };
        self.traffic.entry((from, to)).or_insert_with(empty)
    }
}

/// Each hop draws from its own stream, so that traffic elsewhere does not change what it loses.
fn seed_of(hop: Hop, seed: u64) -> u64 {
    let (kind, a, b) = match hop {
        Hop::Up(site) => (1, site, 0),
        Hop::Between(from, to) => (2, from, to),
        Hop::Down(site) => (3, site, 0),
    };
    seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (kind << 48 | (a as u64) << 24 | b as u64)
}
