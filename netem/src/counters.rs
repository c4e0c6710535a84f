//! What was sent between sites, and what became of it.

use std::ops::AddAssign;

use serde::Serialize;

/// Stands for the other end when the kernel loses a packet on an access link, since it does not say whose it was.
pub(crate) const ANY_SITE: &str = "*";

/// Bytes include the IP and UDP headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub packets: u64,
    pub bytes: u64,
}

impl Tally {
    pub(crate) fn packet(bytes: usize) -> Self {
        Self { packets: 1, bytes: bytes as u64 }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
    }
}

/// The traffic from one site to another, or inside one, since the start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Traffic {
    pub from: String,
    pub to: String,
    /// Everything that set out, whatever became of it.
    pub sent: Tally,
    /// By random or burst loss.
    pub lost: Tally,
    /// By a full queue, a partition or the emulator's NAT.
    pub dropped: Tally,
}
