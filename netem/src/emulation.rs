//! A running network, whichever back end imposes it.

use std::{
    collections::HashMap,
    ffi::OsStr,
    net::{IpAddr, SocketAddr},
    process::Command,
};

use crate::{
    change::Change,
    counters::Traffic,
    emulator::{Emulator, Tunnel},
    error::{Error, Result, unknown},
    namespaces::{self, Namespaces},
    network::{COORDINATOR, Hop, Network, Node},
    socket::HostSocket,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Needs no privileges, and shapes only the sockets that go through a [`Tunnel`].
    Emulator,
    /// Needs root, and shapes all the traffic of each host.
    Namespaces,
}

/// What delays and loses the packets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shaping {
    Emulator,
    /// Namespaces with `tc netem`.
    Kernel,
    /// Namespaces with TUN devices and the emulator's link model.
    UserSpace {
        /// Why `tc netem` is not used.
        reason: String,
    },
}

impl std::fmt::Display for Shaping {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Emulator => write!(formatter, "the emulator under QUIC"),
            Self::Kernel => write!(formatter, "network namespaces, shaped by tc netem"),
            Self::UserSpace { reason } => {
                write!(formatter, "network namespaces, shaped in user space because {reason}")
            }
        }
    }
}

/// How a process becomes a node's, or the coordinator's, machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The address to listen on. Under the emulator all hosts share it, so their ports must differ.
    pub ip: IpAddr,
    /// Words to put before a command; the command keeps their process id. Empty under the emulator.
    pub command_prefix: Vec<String>,
    /// Under the emulator, what the process's QUIC sockets must go through.
    pub tunnel: Option<Tunnel>,
}

impl Host {
    /// `program` behind the prefix.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some((first, rest)) = self.command_prefix.split_first() else { return Command::new(program) };
        let mut command = Command::new(first);
        command.args(rest).arg(program);
        command
    }
}

/// A back end. Names and indices have been checked by the time it sees them.
pub(crate) trait Driver: Send + Sync {
    fn add_host(&mut self, name: &str, site: usize) -> Result<Host>;
    /// `change` has touched `hops`, and made the network `changed`.
    fn apply(&mut self, change: &Change, changed: &Network, hops: &[Hop]) -> Result<()>;
    fn change_address(&mut self, site: usize) -> Result<()>;
    fn traffic(&mut self) -> Result<Vec<Traffic>>;
    fn bind(&self, name: &str, host: &Host) -> Result<HostSocket>;
    fn expose(&mut self, name: &str, port: u16) -> Result<SocketAddr>;
}

/// A running network. Dropping it removes everything, and kills any process left in its namespaces.
///
/// Its hosts are the nodes, by name, and [`COORDINATOR`]. With namespaces its methods run programs and block.
pub struct Emulation {
    network: Network,
    shaping: Shaping,
    hosts: HashMap<String, Host>,
    driver: Box<dyn Driver>,
}

impl Backend {
    /// Fails with [`Error::Unavailable`] if this process cannot run `network` this way.
    pub fn check(self, network: &Network) -> Result<()> {
        match self {
            Self::Emulator => Ok(()),
            Self::Namespaces => namespaces::check(network),
        }
    }
}

impl Emulation {
    pub fn start(network: Network, backend: Backend) -> Result<Self> {
        backend.check(&network)?;
        let (driver, shaping): (Box<dyn Driver>, _) = match backend {
            Backend::Emulator => (Box::new(Emulator::start(&network)?), Shaping::Emulator),
            Backend::Namespaces => {
                let (namespaces, shaping) = Namespaces::start(&network)?;
                (Box::new(namespaces), shaping)
            }
        };
        let mut emulation = Self { network, shaping, hosts: HashMap::new(), driver };
        for name in emulation.network.nodes.iter().map(|node| node.name.as_str()).chain([COORDINATOR]) {
            let host = emulation.driver.add_host(name, emulation.network.site_of(name)?)?;
            emulation.hosts.insert(name.to_owned(), host);
        }
        Ok(emulation)
    }

    /// The description with every change so far.
    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn shaping(&self) -> &Shaping {
        &self.shaping
    }

    pub fn host(&self, name: &str) -> Result<&Host> {
        let names = self.network.nodes.iter().map(|node| node.name.as_str());
        self.hosts.get(name).ok_or_else(|| Error::Invalid(unknown("node", name, names)))
    }

    /// Adds a node at one of the network's sites.
    pub fn add_node(&mut self, node: Node) -> Result<&Host> {
        let (name, site) = (node.name.clone(), self.network.site_index(&node.site)?);
        self.network.add_node(node)?;
        let host = self.driver.add_host(&name, site).inspect_err(|_| _ = self.network.nodes.pop())?;
        Ok(self.hosts.entry(name).or_insert(host))
    }

    /// The change is in force when this returns.
    pub fn apply(&mut self, change: &Change) -> Result<()> {
        let hops = self.network.apply_to_hops(change)?;
        self.driver.apply(change, &self.network, &hops)
    }

    /// Gives a site's NAT a new public address, and makes it forget its mappings.
    pub fn change_address(&mut self, site: &str) -> Result<()> {
        let index = self.network.site_index(site)?;
        if self.network.sites[index].nat.is_none() {
            return Err(Error::Invalid(format!("site {site:?} is not behind a NAT; give it nat = true")));
        }
        self.driver.change_address(index)
    }

    /// The counters of every pair of sites between which something was sent.
    pub fn traffic(&mut self) -> Result<Vec<Traffic>> {
        self.driver.traffic()
    }

    /// A UDP socket on a host, at any free port.
    pub fn bind(&self, host: &str) -> Result<HostSocket> {
        self.driver.bind(host, self.host(host)?)
    }

    /// The address at which this machine reaches, unshaped, the TCP server on `127.0.0.1:port` of a host.
    pub fn expose(&mut self, host: &str, port: u16) -> Result<SocketAddr> {
        self.host(host)?;
        self.driver.expose(host, port)
    }
}
