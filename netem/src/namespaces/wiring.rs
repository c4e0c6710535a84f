//! Addresses and `ip` commands. Every address exists only inside the namespaces, which have no way out.

use std::net::Ipv4Addr;

use super::namespace::Namespace;
use crate::error::Result;

/// A site has the second byte of its addresses to itself.
pub(super) const MAX_SITES: usize = 250;
/// The router's device towards the other sites.
pub(super) const UPLINK: &str = "uplink";

pub(super) fn subnet(site: usize) -> String {
    format!("10.{}.0.0/16", site + 1)
}

pub(super) fn host_address(site: usize, number: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, site as u8 + 1, (number / 250) as u8, (number % 250) as u8 + 1)
}

pub(super) fn nat_address(site: usize, generation: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, site as u8 + 1, 255, (generation % 250) as u8 + 1)
}

/// The site to which an IPv4 packet is addressed.
pub(super) fn destination_site(packet: &[u8]) -> Option<usize> {
    match (packet.first()? >> 4, packet.get(16..18)?) {
        (4, &[10, site]) => usize::from(site).checked_sub(1),
        _ => None,
    }
}

/// The command that joins `device`, where it runs, to `peer_device` in `peer`. Both ends start down.
///
/// ARP would be delayed and lost like data, so it is off, and both ends share one hardware address
/// instead. Segmentation is done at the first device, or a link would lose whole batches as one packet.
pub(super) fn veth(device: &str, peer_device: &str, peer: &Namespace) -> String {
    let end = "address 02:00:00:00:00:01 gso_max_segs 1";
    format!("link add {device} {end} type veth peer name {peer_device} {end} netns {}\n", peer.pid())
}

/// The commands that bring a device up and send `destination` through it.
pub(super) fn route(destination: &str, device: &str) -> String {
    format!("link set {device} arp off up\nroute add {destination} dev {device}\n")
}

/// Makes a router pass traffic between its own hosts out through `exit`, to come back shaped through `entry`.
pub(super) fn detour_inside(router: &Namespace, site: usize, exit: &str, entry: &str) -> Result<()> {
    let subnet = subnet(site);
    router.ip(&format!(
        "link set {exit} arp off up\n\
         link set {entry} arp off up\n\
         route add default dev {exit} table 1\n\
         rule add priority 1 iif {entry} lookup main\n\
         rule add priority 2 from {subnet} to {subnet} lookup 1\n"
    ))
}
