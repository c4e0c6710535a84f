//! The mappings of a site's NAT.

use std::{collections::HashMap, net::SocketAddr, ops::RangeInclusive, time::Duration};

use crate::network::Nat;

/// Also the limit on the number of mappings.
const PORTS: RangeInclusive<u16> = 1024..=u16::MAX;

#[derive(Debug)]
struct Mapping {
    inner: SocketAddr,
    outer: SocketAddr,
    last_used: Duration,
}

/// A mapping admits only the outer address that it was made for, as a carrier's NAT does.
#[derive(Debug)]
pub(crate) struct NatTable {
    nat: Nat,
    commanded_changes: u64,
    /// Counts the public addresses so far; the mappings belong to the last.
    generation: u64,
    mappings: HashMap<u16, Mapping>,
    ports: HashMap<(SocketAddr, SocketAddr), u16>,
    last_port: u16,
}

impl NatTable {
    pub(crate) fn new(nat: Nat) -> Self {
        let (mappings, ports) = Default::default();
        Self { nat, commanded_changes: 0, generation: 0, mappings, ports, last_port: *PORTS.end() }
    }

    pub(crate) fn change_address(&mut self) {
        self.commanded_changes += 1;
    }

    /// Which of its public addresses the NAT has at `now`.
    pub(crate) fn generation(&mut self, now: Duration) -> u64 {
        let scheduled =
            self.nat.change_every.and_then(|period| now.as_nanos().checked_div(period.as_nanos()));
        let generation = self.commanded_changes + scheduled.unwrap_or(0) as u64;
        if generation != self.generation {
            self.generation = generation;
            self.mappings.clear();
            self.ports.clear();
        }
        generation
    }

    /// The public port of a packet on its way out; `None` if every port is in use.
    pub(crate) fn outbound(&mut self, now: Duration, inner: SocketAddr, outer: SocketAddr) -> Option<u16> {
        if let Some(&port) = self.ports.get(&(inner, outer))
            && self.inbound(now, port, outer).is_some()
        {
            return Some(port);
        }
        self.generation(now);
        let later = (self.last_port..=*PORTS.end()).skip(1);
        let port = later.chain(PORTS).find(|port| {
            self.mappings.get(port).is_none_or(|old| now.saturating_sub(old.last_used) > self.nat.timeout)
        })?;
        if let Some(old) = self.mappings.insert(port, Mapping { inner, outer, last_used: now })
            && self.ports.get(&(old.inner, old.outer)) == Some(&port)
        {
            self.ports.remove(&(old.inner, old.outer));
        }
        self.ports.insert((inner, outer), port);
        self.last_port = port;
        Some(port)
    }

    /// The inner address of a packet on its way in; `None` if no mapping admits it.
    pub(crate) fn inbound(&mut self, now: Duration, port: u16, outer: SocketAddr) -> Option<SocketAddr> {
        self.generation(now);
        let mapping = self.mappings.get_mut(&port)?;
        if mapping.outer != outer || now.saturating_sub(mapping.last_used) > self.nat.timeout {
            return None;
        }
        mapping.last_used = now;
        Some(mapping.inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_mapping_admits_one_peer_and_lives_while_it_is_used() {
        let mut nat = NatTable::new(Nat::default());
        let port = nat.outbound(at(0), address(1), address(2)).unwrap();
        assert_eq!(nat.inbound(at(1), port, address(3)), None);
        assert_eq!(nat.inbound(at(29), port, address(2)), Some(address(1)));
        assert_eq!(nat.outbound(at(58), address(1), address(2)), Some(port));
        assert_eq!(nat.inbound(at(89), port, address(2)), None);
        assert_ne!(nat.outbound(at(90), address(1), address(2)), Some(port));
    }

    #[test]
    fn a_new_address_forgets_every_mapping() {
        let mut nat = NatTable::new(Nat { timeout: at(1000), change_every: Some(at(60)) });
        let port = nat.outbound(at(59), address(1), address(2)).unwrap();
        assert_eq!(nat.inbound(at(60), port, address(2)), None);
        let port = nat.outbound(at(61), address(1), address(2)).unwrap();
        nat.change_address();
        assert_eq!(nat.inbound(at(62), port, address(2)), None);
        assert_eq!(nat.generation(at(62)), 2);
    }
}
