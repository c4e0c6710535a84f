//! Shaping by the kernel.
//!
//! Each direction of each link is one veth end, with `netem` for loss and delay and under it `tbf` for
//! bandwidth and queue (netem's own limit would count the packets that are merely delayed). A site's
//! router is joined to a *provider* namespace by the access link, and the providers to each other in pairs.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use serde::Deserialize;

use super::{
    namespace::Namespace,
    wiring::{self, UPLINK},
};
use crate::{
    counters::{ANY_SITE, Tally, Traffic},
    error::{Error, Result},
    link::Link,
    network::{Hop, Network},
};

/// The number of devices grows with the square of this.
const MAX_SITES: usize = 100;
const MAX_DELAYED_PACKETS: usize = 200_000;
const UNLIMITED_BITS_PER_S: u64 = 100_000_000_000;
const ETHERNET_HEADER_BYTES: u64 = 14;
const FRAME_BYTES: u64 = 1514;
const DOWNLINK: &str = "downlink";
const INSIDE: &str = "inside";
const INSIDE_RETURN: &str = "inside-return";

/// Why the kernel cannot shape this network, if it cannot.
pub(super) fn obstacle(network: &Network) -> Result<Option<String>> {
    if network.sites.len() > MAX_SITES {
        return Ok(Some(format!("tc netem is used for at most {MAX_SITES} sites")));
    }
    match Namespace::new()?.run("tc", &["-batch", "-"], &commands("lo", &Link::default(), false)) {
        Ok(_) => Ok(None),
        Err(Error::System { cause, .. }) => {
            let complaint = cause.to_string();
            let complaint = complaint.split(" Command failed").next().unwrap_or_default();
            Ok(Some(format!("this kernel lacks netem (tc: {complaint})")))
        }
        Err(other) => Err(other),
    }
}

/// The `tc` commands that make `device` behave as `link`.
fn commands(device: &str, link: &Link, cut: bool) -> String {
    let percent = |share: f64| format!("{:.7}%", share * 100.0);
    let mut netem = format!("limit {MAX_DELAYED_PACKETS} delay {}us", link.delay.as_micros());
    let jitter_us = link.jitter.min(link.delay).as_micros();
    if jitter_us > 0 {
        _ = write!(netem, " {jitter_us}us distribution normal");
    }
    let (begin, end) = link.burst_transitions();
    _ = if cut {
        write!(netem, " loss random 100%")
    } else if begin > 0.0 {
        write!(netem, " loss gemodel {} {} 100% {}", percent(begin), percent(end), percent(link.loss))
    } else {
        write!(netem, " loss random {}", percent(link.loss))
    };
    // A duplicate would outlive the loss of its original, and so cross a partition.
    if link.duplicate > 0.0 && !cut {
        _ = write!(netem, " duplicate {}", percent(link.duplicate));
    }
    if link.reorder > 0.0 && link.delay.as_micros() > 0 {
        _ = write!(netem, " reorder {}", percent(link.reorder));
    }
    let bits_per_s = link.bits_per_s.unwrap_or(UNLIMITED_BITS_PER_S);
    // A millisecond's worth of tokens rides out a late timer.
    let burst_bytes = (bits_per_s / 8000).max(2 * FRAME_BYTES);
    let queue_bytes = link.queue_limit_bytes().max(FRAME_BYTES);
    // With any rate, netem keeps packets in order despite jitter.
    format!(
        "qdisc replace dev {device} root handle 1: netem {netem} rate {UNLIMITED_BITS_PER_S}bit\n\
         qdisc replace dev {device} parent 1:1 handle 2: tbf rate {bits_per_s}bit burst {burst_bytes} \
         limit {queue_bytes}\n"
    )
}

/// One entry of `tc -s -j qdisc show`.
#[derive(Deserialize)]
struct Qdisc {
    kind: String,
    dev: String,
    bytes: u64,
    packets: u64,
    drops: u64,
}

/// A hop's totals, which are brought up to date before it is cut or healed.
#[derive(Default)]
struct Totals {
    cut: bool,
    passed: Tally,
    /// What netem has discarded itself, as last read.
    discarded_packets: u64,
    /// Those of them that a partition discarded.
    cut_packets: u64,
    overflowed_packets: u64,
}

/// A router's or a provider's namespace, and the hops that leave from it.
struct Station {
    namespace: Arc<Namespace>,
    hops: BTreeMap<Hop, Totals>,
}

pub(super) struct KernelShaper {
    site_names: Vec<String>,
    stations: Vec<Station>,
}

fn device(hop: Hop) -> String {
    match hop {
        Hop::Up(_) => UPLINK.to_owned(),
        Hop::Down(_) => DOWNLINK.to_owned(),
        Hop::Between(from, to) if from == to => INSIDE.to_owned(),
        Hop::Between(_, to) => format!("site{to}"),
    }
}

impl KernelShaper {
    pub(super) fn start(network: &Network, routers: &[Arc<Namespace>]) -> Result<Self> {
        let providers: Vec<_> =
            routers.iter().map(|_| Namespace::new().map(Arc::new)).collect::<Result<_>>()?;
        let mut stations = Vec::new();
        for (site, (router, provider)) in routers.iter().zip(&providers).enumerate() {
            let veths =
                wiring::veth(UPLINK, DOWNLINK, provider) + &wiring::veth(INSIDE, INSIDE_RETURN, router);
            router.ip(&(veths + &wiring::route("default", UPLINK)))?;
            wiring::detour_inside(router, site, INSIDE, INSIDE_RETURN)?;

            let mut script = wiring::route(&wiring::subnet(site), DOWNLINK);
            let mut hops = vec![Hop::Down(site)];
            for (other, peer) in providers.iter().enumerate().filter(|(other, _)| *other != site) {
                let hop = Hop::Between(site, other);
                if other > site {
                    script += &wiring::veth(&device(hop), &device(Hop::Between(other, site)), peer);
                }
                script += &wiring::route(&wiring::subnet(other), &device(hop));
                hops.push(hop);
            }
            provider.ip(&script)?;

            for (namespace, hops) in
                [(router, vec![Hop::Up(site), Hop::Between(site, site)]), (provider, hops)]
            {
                let totals = hops.iter().map(|hop| (*hop, Totals::default())).collect();
                let mut station = Station { namespace: Arc::clone(namespace), hops: totals };
                station.shape(network, &hops)?;
                stations.push(station);
            }
        }
        Ok(Self { site_names: network.sites.iter().map(|site| site.name.clone()).collect(), stations })
    }

    pub(super) fn reshape(&mut self, network: &Network, hops: &[Hop]) -> Result<()> {
        for station in &mut self.stations {
            if hops.iter().any(|hop| station.hops.contains_key(hop)) {
                station.read_totals()?;
                station.shape(network, hops)?;
            }
        }
        Ok(())
    }

    pub(super) fn traffic(&mut self) -> Result<Vec<Traffic>> {
        self.stations.iter_mut().try_for_each(Station::read_totals)?;
        let name = |site: usize| self.site_names[site].clone();
        let rows = self.stations.iter().flat_map(|station| &station.hops).map(|(hop, totals)| {
            // The kernel counts only the number of the packets that it discards.
            let mean_bytes = totals.passed.bytes.checked_div(totals.passed.packets).unwrap_or(0);
            let estimate = |packets| Tally { packets, bytes: packets * mean_bytes };
            let lost = estimate(totals.discarded_packets.saturating_sub(totals.cut_packets));
            let dropped = estimate(totals.cut_packets + totals.overflowed_packets);
            let mut discarded = lost;
            discarded += dropped;
            let mut all = discarded;
            all += totals.passed;
            // Each packet counts as sent once: between its sites, unless it never got that far.
            let (from, to, sent) = match *hop {
                Hop::Up(site) => (name(site), ANY_SITE.to_owned(), discarded),
                Hop::Between(from, to) => (name(from), name(to), all),
                Hop::Down(site) => (ANY_SITE.to_owned(), name(site), Tally::default()),
            };
            Traffic { from, to, sent, lost, dropped }
        });
        Ok(rows.filter(|row| row.sent.packets + row.lost.packets + row.dropped.packets > 0).collect())
    }
}

impl Station {
    /// Shapes those of `hops` that leave from here.
    fn shape(&mut self, network: &Network, hops: &[Hop]) -> Result<()> {
        let mut script = String::new();
        for hop in hops {
            if let Some(totals) = self.hops.get_mut(hop) {
                totals.cut = matches!(*hop, Hop::Between(from, to) if network.is_cut(from, to));
                script += &commands(&device(*hop), &network.link(*hop), totals.cut);
            }
        }
        self.namespace.run("tc", &["-batch", "-"], &script).map(drop)
    }

    fn read_totals(&mut self) -> Result<()> {
        let json = self.namespace.run("tc", &["-s", "-j", "qdisc", "show"], "")?;
        let qdiscs: Vec<Qdisc> =
            serde_json::from_slice(&json).map_err(Error::system("read tc's counters"))?;
        for (hop, totals) in &mut self.hops {
            let device = device(*hop);
            let find = |kind: &str| qdiscs.iter().find(|qdisc| qdisc.dev == device && qdisc.kind == kind);
            let (Some(netem), Some(tbf)) = (find("netem"), find("tbf")) else { continue };
            // A parent counts its child's drops too.
            let discarded_packets = netem.drops.saturating_sub(tbf.drops);
            if totals.cut {
                totals.cut_packets += discarded_packets.saturating_sub(totals.discarded_packets);
            }
            totals.discarded_packets = discarded_packets;
            totals.overflowed_packets = tbf.drops;
            let bytes = netem.bytes.saturating_sub(netem.packets * ETHERNET_HEADER_BYTES);
            totals.passed = Tally { packets: netem.packets, bytes };
        }
        Ok(())
    }
}
