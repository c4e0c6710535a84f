//! What a node says of itself.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::coordinate::Coordinate;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    pub node: NodeId,
    /// Rises for as long as the node lives.
    pub version: u64,
    pub coordinate: Coordinate,
    pub offer: Offer,
}

/// What it has for instances.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub address: Option<SocketAddr>,
    /// Or it is metered. Either way, no stranger should call on it.
    pub dials_only: bool,
    pub is_metered: bool,
    /// It is draining, its disk is full, or it takes no other site's work.
    pub refuses_work: bool,
    /// What no instance has declared that it needs; and of the memory, what nothing uses either.
    pub free: Resources,
    /// Its machine's, and then its quota's.
    pub processors: [Option<Processors>; 2],
    pub has_gpu: bool,
    /// Its memory or its disk has lately held an instance up.
    pub is_strained: bool,
    /// The share of the time that it has been away.
    pub unavailability: f32,
    pub price: f32,
}

/// What a node has free, or an instance needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub millicores: u32,
    pub memory_mib: u32,
}

/// Those that a node shares with other programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Processors {
    /// The same on every node that draws on them.
    pub id: u64,
    pub millicores: u32,
    pub used_millicores: u32,
}

/// What is wrong with the way from a node to another, beyond its delay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strain {
    pub to: NodeId,
    /// What it carried when it was last full, and what it carries now. Both count bytes as they are in memory.
    pub capacity_bytes_per_s: Option<f64>,
    pub bytes_per_s: f64,
    /// The share of packets.
    pub loss: f64,
}

impl Advert {
    pub(crate) fn is_valid(&self) -> bool {
        let Offer { unavailability, price, .. } = self.offer;
        self.coordinate.is_valid()
            && (0.0..=1.0).contains(&unavailability)
            && (0.0..f32::INFINITY).contains(&price)
    }
}

impl Offer {
    /// Nodes for which this is the same are one machine.
    pub(crate) fn machine(&self) -> Option<u64> {
        self.processors.iter().flatten().last().map(|processors| processors.id)
    }

    /// Of its fullest processors.
    pub(crate) fn busy_share(&self) -> f64 {
        let share = |it: &Processors| f64::from(it.used_millicores) / f64::from(it.millicores.max(1));
        self.processors.iter().flatten().map(share).fold(0.0, f64::max)
    }
}

impl Resources {
    pub fn covers(self, needed: Self) -> bool {
        self.millicores >= needed.millicores && self.memory_mib >= needed.memory_mib
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_add(other.millicores),
            memory_mib: self.memory_mib.saturating_add(other.memory_mib),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_sub(other.millicores),
            memory_mib: self.memory_mib.saturating_sub(other.memory_mib),
        }
    }
}

impl Strain {
    pub(crate) fn is_valid(&self) -> bool {
        let is_rate = |rate: f64| (0.0..f64::INFINITY).contains(&rate);
        self.capacity_bytes_per_s.is_none_or(is_rate)
            && is_rate(self.bytes_per_s)
            && (0.0..=1.0).contains(&self.loss)
    }
}
