//! The hub: it owns every link's state, and passes datagrams only between sockets that have said hello.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use super::{
    frame::{Frame, Kind},
    tunnel::Tunnel,
};
use crate::{
    change::Change,
    counters::Traffic,
    emulation::{Driver, Host},
    error::{Error, Result},
    link::{HEADER_BYTES, MTU_BYTES},
    model::{NatTable, WanModel},
    network::{Hop, Network},
    pump::{Pump, Switch},
    socket::{HostSocket, bind_with_large_buffer},
};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// NATs have addresses from 127.200.0.1 on: within loopback, so that a stray packet never leaves the machine.
const FIRST_NAT_SUBNET: u16 = 200 << 8;

fn nat_address(site: usize, generation: u64) -> IpAddr {
    let [high, low] = (FIRST_NAT_SUBNET + site as u16).to_be_bytes();
    [127, high, low, 1 + (generation % 254) as u8].into()
}

fn nat_site(address: IpAddr) -> Option<usize> {
    let IpAddr::V4(address) = address else { return None };
    let [127, high, low, _] = address.octets() else { return None };
    u16::from_be_bytes([high, low]).checked_sub(FIRST_NAT_SUBNET).map(usize::from)
}

/// A host's socket.
#[derive(Clone, Copy)]
struct Port {
    host: usize,
    site: usize,
    address: SocketAddr,
    tunnel: SocketAddr,
}

#[derive(Clone)]
struct Datagram {
    source: SocketAddr,
    destination: SocketAddr,
    /// Ready for its receiver.
    frame: Vec<u8>,
}

struct Hub {
    socket: UdpSocket,
    buffer: Vec<u8>,
    model: WanModel<Datagram>,
    nats: HashMap<usize, NatTable>,
    /// Each host's number and site.
    hosts: HashMap<String, (usize, usize)>,
    /// Both hold the same ports, one for each loopback port at most.
    by_tunnel: HashMap<SocketAddr, Port>,
    by_address: HashMap<SocketAddr, Port>,
}

impl Hub {
    fn greet(&mut self, hello: Frame, tunnel: SocketAddr) {
        let found = str::from_utf8(hello.body).ok().and_then(|name| self.hosts.get(name));
        let answer = if let Some(&(host, site)) = found {
            let mut address = hello.address;
            if address.ip().is_unspecified() {
                address.set_ip(LOOPBACK);
            }
            // A restarted process takes over its address, and any process may inherit a dead one's port.
            let stale = [self.by_tunnel.get(&tunnel).copied(), self.by_address.get(&address).copied()];
            for port in stale.into_iter().flatten() {
                self.by_tunnel.remove(&port.tunnel);
                self.by_address.remove(&port.address);
            }
            let port = Port { host, site, address, tunnel };
            self.by_tunnel.insert(tunnel, port);
            self.by_address.insert(address, port);
            Kind::Welcome
        } else {
            Kind::UnknownHost
        };
        _ = self.socket.send_to(&Frame::new(answer, hello.address, &[]).encode(), tunnel);
    }

    fn send(&mut self, now: Duration, sender: Port, destination: SocketAddr, payload: &[u8]) -> Option<()> {
        let frame = |source| Frame::new(Kind::Data, source, payload).encode();
        let to = match self.by_address.get(&destination) {
            Some(receiver) if receiver.host == sender.host => {
                return self.socket.send_to(&frame(sender.address), receiver.tunnel).ok().map(drop);
            }
            Some(receiver) => receiver.site,
            None => nat_site(destination.ip())?,
        };
        let source = match self.nats.get_mut(&sender.site) {
            Some(nat) if to != sender.site => {
                let port = nat.outbound(now, sender.address, destination)?;
                SocketAddr::new(nat_address(sender.site, nat.generation(now)), port)
            }
            _ => sender.address,
        };
        let datagram = Datagram { source, destination, frame: frame(source) };
        self.model.send(now, sender.site, to, HEADER_BYTES + payload.len(), datagram);
        Some(())
    }

    /// The tunnel at which a datagram that has reached the site `to` ends, unless a NAT refuses it.
    fn receiver(&mut self, now: Duration, from: usize, to: usize, datagram: &Datagram) -> Option<SocketAddr> {
        let mut address = datagram.destination;
        if let Some(nat) = self.nats.get_mut(&to).filter(|_| from != to) {
            if address.ip() != nat_address(to, nat.generation(now)) {
                return None;
            }
            address = nat.inbound(now, address.port(), datagram.source)?;
        }
        self.by_address.get(&address).filter(|port| port.site == to).map(|port| port.tunnel)
    }
}

impl Switch for Hub {
    fn receive(&mut self, _: usize, start: Instant) -> bool {
        let Ok((length, tunnel)) = self.socket.recv_from(&mut self.buffer) else { return false };
        let now = start.elapsed();
        let buffer = std::mem::take(&mut self.buffer);
        match (Frame::decode(&buffer[..length]), self.by_tunnel.get(&tunnel).copied()) {
            (Some(frame), _) if frame.kind == Kind::Hello => self.greet(frame, tunnel),
            (Some(frame), Some(sender)) if frame.kind == Kind::Data => {
                for payload in frame.datagrams().filter(|payload| HEADER_BYTES + payload.len() <= MTU_BYTES) {
                    self.send(now, sender, frame.address, payload);
                }
            }
            _ => {}
        }
        self.buffer = buffer;
        true
    }

    fn deliver(&mut self, now: Duration) -> Option<Duration> {
        while let Some(arrival) = self.model.poll(now) {
            let tunnel = self.receiver(now, arrival.from, arrival.to, &arrival.packet);
            if tunnel.is_none_or(|tunnel| self.socket.send_to(&arrival.packet.frame, tunnel).is_err()) {
                self.model.count_dropped(arrival.from, arrival.to, arrival.bytes);
            }
        }
        self.model.next_deadline()
    }
}

pub(crate) struct Emulator {
    address: SocketAddr,
    hub: Pump<Hub>,
}

impl Emulator {
    pub(crate) fn start(network: &Network) -> Result<Self> {
        let open = || {
            let socket = bind_with_large_buffer(LOOPBACK)?;
            socket.set_nonblocking(true)?;
            std::io::Result::Ok((socket.local_addr()?, socket.try_clone()?, socket))
        };
        let (address, watched, socket) = open().map_err(Error::system("open the emulator's socket"))?;
        let nats = network.sites.iter().enumerate().filter_map(|(index, site)| Some((index, site.nat?)));
        let hub = Hub {
            socket,
            buffer: vec![0; u16::MAX.into()],
            model: WanModel::new(network.clone()),
            nats: nats.map(|(site, nat)| (site, NatTable::new(nat))).collect(),
            hosts: HashMap::new(),
            by_tunnel: HashMap::new(),
            by_address: HashMap::new(),
        };
        Ok(Self { address, hub: Pump::start(hub, vec![watched.into()])? })
    }

    fn tunnel(&self, host: &str) -> Tunnel {
        Tunnel { hub: self.address, host: host.to_owned() }
    }
}

impl Driver for Emulator {
    fn add_host(&mut self, name: &str, site: usize) -> Result<Host> {
        let hosts = &mut self.hub.lock().hosts;
        hosts.insert(name.to_owned(), (hosts.len(), site));
        Ok(Host { ip: LOOPBACK, command_prefix: Vec::new(), tunnel: Some(self.tunnel(name)) })
    }

    fn apply(&mut self, change: &Change, _: &Network, _: &[Hop]) -> Result<()> {
        self.hub.lock().model.apply(change)
    }

    fn change_address(&mut self, site: usize) -> Result<()> {
        self.hub.lock().nats.entry(site).and_modify(NatTable::change_address);
        Ok(())
    }

    fn traffic(&mut self) -> Result<Vec<Traffic>> {
        Ok(self.hub.lock().model.traffic())
    }

    fn bind(&self, name: &str, _: &Host) -> Result<HostSocket> {
        self.tunnel(name).open(None).map(HostSocket::tunnelled).map_err(Error::system("open a socket"))
    }

    fn expose(&mut self, _: &str, port: u16) -> Result<SocketAddr> {
        Ok(SocketAddr::new(LOOPBACK, port))
    }
}
