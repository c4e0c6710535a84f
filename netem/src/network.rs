//! Sites, nodes and the links between them, as they are now.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use crate::{
    description::{Source, parse_network, read_text},
    error::{Error, Result, unknown},
    link::Link,
    matrix::{Filling, RttMatrix},
    name,
};

pub(crate) const MAX_SITES: usize = 1024;
pub(crate) const MAX_NODES: usize = 4096;

/// The host on which the coordinator runs. No node can have this name.
pub const COORDINATOR: &str = "@coordinator";

/// A NAT that gives each pair of inner and outer address a port of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nat {
    /// How long a mapping outlives its last packet.
    pub timeout: Duration,
    /// How often the public address changes by itself.
    pub change_every: Option<Duration>,
}

impl Default for Nat {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), change_every: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    pub name: String,
    /// The access link, which all traffic out of the site shares.
    pub up: Link,
    /// The access link, which all traffic into the site shares.
    pub down: Link,
    /// The link that traffic between the site's own hosts shares.
    pub inside: Link,
    pub nat: Option<Nat>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub site: String,
    pub labels: Vec<String>,
    pub vars: BTreeMap<String, String>,
    pub cpu_cores: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    /// For writes.
    pub disk_bits_per_s: Option<u64>,
    pub price: Option<f64>,
    /// Its `--gpu`.
    pub gpu: Option<String>,
    pub is_metered: bool,
}

/// What a packet meets from one site to another, access links included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub delay: Duration,
    pub loss: f64,
    /// The narrowest link's; `None` is unlimited.
    pub bits_per_s: Option<u64>,
}

/// One direction of one link, by the indices of its sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Hop {
    Up(usize),
    /// With the same site twice, the link inside it.
    Between(usize, usize),
    Down(usize),
}

impl Hop {
    /// The hop at `position` on the way between two sites.
    pub(crate) fn on_route(from: usize, to: usize, position: usize) -> Option<Self> {
        if from == to {
            return (position == 0).then_some(Self::Between(from, to));
        }
        [Self::Up(from), Self::Between(from, to), Self::Down(to)].get(position).copied()
    }
}

/// A description of a network. Sites are numbered in the order of [`Network::sites`].
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// The same seed loses and delays the same packets.
    pub seed: u64,
    pub(crate) sites: Vec<Site>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) coordinator_site: usize,
    pub(crate) default_link: Link,
    /// Its sites are the first of `sites`.
    pub(crate) matrix: Option<Arc<RttMatrix>>,
    pub(crate) links: BTreeMap<(usize, usize), Link>,
    /// Pairs that the matrix has no way between.
    pub(crate) unreachable: BTreeSet<(usize, usize)>,
    pub(crate) partitions: BTreeSet<(usize, usize)>,
}

impl Network {
    /// Reads a description, or a round-trip matrix if the name ends in `.csv`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            return RttMatrix::load(path).map(Self::from_matrix);
        }
        Self::from_toml(&read_text(path)?, path)
    }

    /// `origin` is the file that errors name; a matrix's path starts at its folder.
    pub fn from_toml(text: &str, origin: impl AsRef<Path>) -> Result<Self> {
        parse_network(Source::new(origin.as_ref(), text))
    }

    /// One node a site, named as the site.
    pub fn from_matrix(matrix: RttMatrix) -> Self {
        let mut network = Self::without_nodes(Some(matrix), Link::default());
        network.add_node_at_each_site();
        network
    }

    pub(crate) fn without_nodes(matrix: Option<RttMatrix>, inside: Link) -> Self {
        let names = matrix.iter().flat_map(RttMatrix::sites);
        let gaps = matrix.iter().flat_map(RttMatrix::gaps);
        let unreachable = gaps.filter(|gap| gap.filling == Filling::Unreachable);
        Self {
            seed: 0,
            sites: names.map(|name| Site { name: name.clone(), inside, ..Site::default() }).collect(),
            nodes: Vec::new(),
            coordinator_site: 0,
            default_link: Link::default(),
            links: BTreeMap::new(),
            unreachable: unreachable.map(|gap| (gap.from, gap.to)).collect(),
            partitions: BTreeSet::new(),
            matrix: matrix.map(Arc::new),
        }
        .with_default_coordinator()
    }

    /// Puts the coordinator at the first of the sites without NAT that reach the most others.
    pub(crate) fn with_default_coordinator(mut self) -> Self {
        let unreached = |site: &usize| self.unreachable.range((*site, 0)..(*site + 1, 0)).count();
        let open_sites = (0..self.sites.len()).filter(|site| self.sites[*site].nat.is_none());
        self.coordinator_site = open_sites.min_by_key(unreached).unwrap_or(0);
        self
    }

    pub(crate) fn add_node_at_each_site(&mut self) {
        let node = |site: &Site| Node { name: site.name.clone(), site: site.name.clone(), ..Node::default() };
        self.nodes = self.sites.iter().map(node).collect();
    }

    pub(crate) fn add_node(&mut self, mut node: Node) -> Result<()> {
        name::check("node", &node.name).map_err(Error::Invalid)?;
        node.site = self.sites[self.site_index(&node.site)?].name.clone();
        if self.nodes.iter().any(|other| other.name == node.name) {
            return Err(Error::Invalid(format!(
                "there is a node {:?} already; choose another name",
                node.name
            )));
        }
        if self.nodes.len() == MAX_NODES {
            return Err(Error::Invalid(format!("a network has at most {MAX_NODES} nodes")));
        }
        self.nodes.push(node);
        Ok(())
    }

    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn coordinator_site(&self) -> &Site {
        &self.sites[self.coordinator_site]
    }

    /// The matrix that the delays came from; its `gap_report` is worth showing.
    pub fn matrix(&self) -> Option<&RttMatrix> {
        self.matrix.as_deref()
    }

    /// Finds a site by its name, or by a matrix's spelling of it.
    pub fn site_index(&self, site: &str) -> Result<usize> {
        let tidied = name::tidy(site);
        let index = self.sites.iter().position(|candidate| candidate.name == tidied);
        index.ok_or_else(|| Error::Invalid(unknown("site", site, self.sites.iter().map(|s| s.name.as_str()))))
    }

    /// The index of the site of a host: a node, or [`COORDINATOR`].
    pub fn site_of(&self, host: &str) -> Result<usize> {
        if host == COORDINATOR {
            return Ok(self.coordinator_site);
        }
        let node = self.nodes.iter().find(|node| node.name == host);
        let missing =
            || Error::Invalid(unknown("node", host, self.nodes.iter().map(|node| node.name.as_str())));
        self.site_index(&node.ok_or_else(missing)?.site)
    }

    /// `None` across a partition, where there is no way, or for no such site.
    pub fn route(&self, from: usize, to: usize) -> Option<Route> {
        if from.max(to) >= self.sites.len() || self.is_cut(from, to) {
            return None;
        }
        let links = self.links_on_route(from, to);
        Some(links.fold(Route { delay: Duration::ZERO, loss: 0.0, bits_per_s: None }, |route, link| Route {
            delay: route.delay + link.delay,
            loss: 1.0 - (1.0 - route.loss) * (1.0 - link.total_loss()),
            bits_per_s: route.bits_per_s.into_iter().chain(link.bits_per_s).min(),
        }))
    }

    pub fn round_trip(&self, a: usize, b: usize) -> Option<Duration> {
        Some(self.route(a, b)?.delay + self.route(b, a)?.delay)
    }

    pub(crate) fn links_on_route(&self, from: usize, to: usize) -> impl Iterator<Item = Link> {
        (0..).map_while(move |position| Hop::on_route(from, to, position)).map(|hop| self.link(hop))
    }

    pub(crate) fn is_cut(&self, from: usize, to: usize) -> bool {
        self.partitions.contains(&(from, to)) || self.unreachable.contains(&(from, to))
    }

    pub(crate) fn link(&self, hop: Hop) -> Link {
        match hop {
            Hop::Up(site) => self.sites[site].up,
            Hop::Down(site) => self.sites[site].down,
            Hop::Between(from, to) if from == to => self.sites[from].inside,
            Hop::Between(from, to) => self.links.get(&(from, to)).copied().unwrap_or_else(|| {
                let measured = self.matrix.as_ref().and_then(|matrix| matrix.delay(from, to));
                Link { delay: measured.unwrap_or(self.default_link.delay), ..self.default_link }
            }),
        }
    }
}
