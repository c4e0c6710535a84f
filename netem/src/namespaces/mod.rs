//! The back end for root: a namespace for each host, joined by veth to a router namespace for each site.

mod forward;
mod namespace;
mod nat;
mod tc;
mod tun;
mod wiring;

use std::{collections::HashMap, env, net::SocketAddr, sync::Arc};

use self::{forward::Forwarder, namespace::Namespace, nat::KernelNat, tc::KernelShaper, tun::TunSwitch};
use crate::{
    change::Change,
    counters::Traffic,
    emulation::{Driver, Host, Shaping},
    error::{Error, Result},
    network::{Hop, Network},
    pump::Pump,
    socket::{HostSocket, bind_with_large_buffer},
};

const PROGRAMS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("tc", "iproute2"), ("unshare", "util-linux"), ("nsenter", "util-linux")];

pub(crate) fn check(network: &Network) -> Result<()> {
    let unavailable = |why: String| Err(Error::Unavailable(format!("network namespaces need {why}")));
    if network.sites.len() > wiring::MAX_SITES {
        return unavailable(format!("a network of at most {} sites; use the emulator", wiring::MAX_SITES));
    }
    if !rustix::process::geteuid().is_root() {
        return unavailable("root; run as root, or use the emulator".to_owned());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let for_nat = network.sites.iter().any(|site| site.nat.is_some()).then_some(("nft", "nftables"));
    for (program, package) in PROGRAMS.into_iter().chain(for_nat) {
        if !env::split_paths(&path).any(|folder| folder.join(program).is_file()) {
            return unavailable(format!("the program {program}; install the package {package}"));
        }
    }
    // Root in a container often lacks the capabilities.
    Namespace::new()
        .map(drop)
        .or_else(|error| unavailable(format!("CAP_SYS_ADMIN and CAP_NET_ADMIN: {error}")))
}

enum Shaper {
    Kernel(KernelShaper),
    UserSpace(Pump<TunSwitch>),
}

/// The fields are dropped in this order: threads before the namespaces that they use.
pub(crate) struct Namespaces {
    forwarders: HashMap<(String, u16), Forwarder>,
    nats: HashMap<usize, KernelNat>,
    shaper: Shaper,
    hosts: HashMap<String, Arc<Namespace>>,
    hosts_at_site: Vec<usize>,
    routers: Vec<Arc<Namespace>>,
}

impl Namespaces {
    pub(crate) fn start(network: &Network) -> Result<(Self, Shaping)> {
        let routers: Vec<_> =
            network.sites.iter().map(|_| Namespace::new().map(Arc::new)).collect::<Result<_>>()?;
        let (shaper, shaping) = match tc::obstacle(network)? {
            None => (Shaper::Kernel(KernelShaper::start(network, &routers)?), Shaping::Kernel),
            Some(reason) => {
                (Shaper::UserSpace(tun::start(network, &routers)?), Shaping::UserSpace { reason })
            }
        };
        let mut nats = HashMap::new();
        for (index, (site, router)) in network.sites.iter().zip(&routers).enumerate() {
            // Or a packet for no host would circle between the router and its uplink.
            router.ip(&format!("route add blackhole {}\n", wiring::subnet(index)))?;
            if let Some(nat) = site.nat {
                nats.insert(index, KernelNat::start(router, index, nat)?);
            }
        }
        let (forwarders, hosts) = Default::default();
        Ok((
            Self { forwarders, nats, shaper, hosts, hosts_at_site: vec![0; routers.len()], routers },
            shaping,
        ))
    }
}

impl Driver for Namespaces {
    fn add_host(&mut self, name: &str, site: usize) -> Result<Host> {
        let number = self.hosts_at_site[site];
        self.hosts_at_site[site] += 1;
        let (namespace, ip) = (Namespace::new()?, wiring::host_address(site, number));
        let device = format!("host{number}");
        let to_host = wiring::route(&ip.to_string(), &device);
        self.routers[site].ip(&(wiring::veth(&device, "eth0", &namespace) + &to_host))?;
        namespace.ip(&format!("address add {ip}/32 dev eth0\n{}", wiring::route("10.0.0.0/8", "eth0")))?;
        let command_prefix = vec!["nsenter".to_owned(), format!("--net=/proc/{}/ns/net", namespace.pid())];
        self.hosts.insert(name.to_owned(), Arc::new(namespace));
        Ok(Host { ip: ip.into(), command_prefix, tunnel: None })
    }

    fn apply(&mut self, change: &Change, changed: &Network, hops: &[Hop]) -> Result<()> {
        match &mut self.shaper {
            Shaper::Kernel(shaper) => shaper.reshape(changed, hops),
            Shaper::UserSpace(switch) => switch.lock().model.apply(change),
        }
    }

    fn change_address(&mut self, site: usize) -> Result<()> {
        self.nats.get(&site).map_or(Ok(()), KernelNat::change_address)
    }

    fn traffic(&mut self) -> Result<Vec<Traffic>> {
        match &mut self.shaper {
            Shaper::Kernel(shaper) => shaper.traffic(),
            Shaper::UserSpace(switch) => Ok(switch.lock().model.traffic()),
        }
    }

    fn bind(&self, name: &str, host: &Host) -> Result<HostSocket> {
        let socket = self.hosts[name].enter(|| bind_with_large_buffer(host.ip));
        socket.map(HostSocket::direct).map_err(Error::system("open a socket in a namespace"))
    }

    fn expose(&mut self, name: &str, port: u16) -> Result<SocketAddr> {
        let key = (name.to_owned(), port);
        if let Some(forwarder) = self.forwarders.get(&key) {
            return Ok(forwarder.address);
        }
        let forwarder = Forwarder::start(Arc::clone(&self.hosts[name]), port)
            .map_err(Error::system("forward a port into a namespace"))?;
        Ok(self.forwarders.entry(key).or_insert(forwarder).address)
    }
}
