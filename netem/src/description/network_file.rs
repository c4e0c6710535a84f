//! Reads a description from TOML.

use std::{path::Path, time::Duration};

use garua_units::{parse_bandwidth, parse_duration, parse_size};

use super::{item::Item, source::Source};
use crate::{
    change::Change,
    error::{Error, Result, quoted},
    link::{Direction, Link, LinkSettings},
    matrix::RttMatrix,
    name,
    network::{Hop, MAX_SITES, Nat, Network, Node, Site},
};

const MAX_CPU_CORES: f64 = 4096.0;
const MIN_NAT_PERIOD: Duration = Duration::from_secs(1);
/// The kernel counts a mapping's life in 31 bits of ticks.
const MAX_NAT_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

pub(crate) fn parse_network(source: Source) -> Result<Network> {
    Item::read_source(source, |root| read_network(root, source.path))
}

fn read_network(root: Item, path: &Path) -> Result<Network> {
    let [seed, coordinator, matrix, default_link, inside, sites, nodes, links] = root.fields(
        ["seed", "coordinator", "matrix", "default_link", "inside", "sites", "nodes", "links"],
        &[],
    )?;

    let default_inside = read_link(inside, Link::default())?;
    let matrix = matrix.map(|item| read_matrix(item, path)).transpose()?;
    let mut network = Network::without_nodes(matrix, default_inside);
    network.default_link = read_link(default_link, Link::default())?;
    if let Some(seed) = seed {
        network.seed = seed.parse(|text| text.parse().map_err(|_| "write a whole number, zero or more"))?;
    }
    for site in sites.map(|sites| sites.entries()).transpose()?.unwrap_or_default() {
        read_site(site, default_inside, &mut network)?;
    }
    if network.sites.is_empty() {
        return Err(root.error("the network has no site; add one, such as [sites.milan], or a matrix"));
    }
    match nodes {
        Some(nodes) => nodes.entries()?.into_iter().try_for_each(|node| read_node(node, &mut network))?,
        None => network.add_node_at_each_site(),
    }
    for link in links.map(|links| links.elements()).transpose()?.unwrap_or_default() {
        read_pair(link, &mut network)?;
    }
    // A default's jitter may be meant for delays that are given elsewhere.
    check_jitter(inside, network.sites.iter().map(|site| site.inside).chain([default_inside]))?;
    if network.matrix().is_none() {
        check_jitter(default_link, network.links.values().copied().chain([network.default_link]))?;
    }

    network = network.with_default_coordinator();
    if let Some(coordinator) = coordinator {
        network.coordinator_site = coordinator.parse(|site| network.site_index(site))?;
    }
    if network.coordinator_site().nat.is_some() {
        let site = &network.coordinator_site().name;
        return Err(coordinator.or(sites).unwrap_or(root).error(format!(
            "no other site could dial a coordinator behind the NAT of {site:?}; put it at a site without NAT"
        )));
    }
    Ok(network)
}

/// A path, or a table with the path and the sites to keep.
fn read_matrix(item: Item, description: &Path) -> Result<RttMatrix> {
    let [path, sites] =
        if item.is_table() { item.fields(["path", "sites"], &[])? } else { [Some(item), None] };
    let path = path.ok_or_else(|| item.error("the matrix has no path; add path = \"FILE.csv\""))?;
    let file = description.parent().unwrap_or(Path::new("")).join(&*path.text()?);
    let matrix = RttMatrix::load(file).map_err(|error| match error {
        Error::File { .. } => error,
        _ => path.error(error),
    })?;
    let Some(sites) = sites else { return Ok(matrix) };
    let mut kept = Vec::new();
    for site in sites.elements()? {
        let index = site.parse(|name| matrix.index_of(name))?;
        if kept.contains(&index) {
            return Err(site.error("this site is listed twice; remove one"));
        }
        kept.push(index);
    }
    if kept.is_empty() {
        return Err(sites.error("the list of sites is empty; leave it out to keep them all"));
    }
    Ok(matrix.select(&kept))
}

/// A profile's name, or a table of link keys beside which `other_keys` may stand.
pub fn read_settings(item: Item, other_keys: &[&str]) -> Result<LinkSettings> {
    let mut settings = LinkSettings::default();
    if !item.is_table() {
        settings.set("profile", &item.text()?).map_err(|problem| item.error(problem))?;
        return Ok(settings);
    }
    for field in item.fields(LinkSettings::KEYS, other_keys)?.into_iter().flatten() {
        settings.set(field.key, &field.text()?).map_err(|problem| field.error(problem))?;
    }
    Ok(settings)
}

/// Makes the change that `item` describes, and refuses jitter that would do nothing.
pub fn apply_written(item: Item, change: &Change, network: &mut Network) -> Result<()> {
    let hops = network.apply_to_hops(change).map_err(|error| item.error(error))?;
    check_jitter(Some(item), hops.into_iter().map(|hop| network.link(hop)))
}

/// `links` are those that the table's keys apply to.
fn check_jitter(table: Option<Item>, links: impl IntoIterator<Item = Link>) -> Result<()> {
    let entries = table.and_then(|table| table.entries().ok()).unwrap_or_default();
    let Some(jitter) = entries.iter().find(|entry| entry.key == "jitter") else { return Ok(()) };
    if jitter.parse(parse_duration)?.is_zero() || links.into_iter().any(|link| !link.delay.is_zero()) {
        return Ok(());
    }
    Err(jitter.error(format!(
        "jitter varies a link's delay, and this link has none; add a delay of at least {}",
        quoted(&jitter.text()?)
    )))
}

fn read_link(item: Option<Item>, base: Link) -> Result<Link> {
    item.map_or(Ok(base), |item| Ok(read_settings(item, &[])?.applied_to(base, Direction::Up)))
}

fn read_site(item: Item, default_inside: Link, network: &mut Network) -> Result<()> {
    let [access, inside, nat] = item.fields(["access", "inside", "nat"], &[])?;
    let index = match network.site_index(item.key) {
        Ok(index) => index,
        Err(_) if network.sites.len() == MAX_SITES => {
            return Err(item.key_error(format!("a network has at most {MAX_SITES} sites")));
        }
        Err(_) => {
            name::check("site", item.key).map_err(|problem| item.key_error(problem))?;
            network.sites.push(Site { name: item.key.to_owned(), ..Site::default() });
            network.sites.len() - 1
        }
    };
    network.sites[index].inside = read_link(inside, default_inside)?;
    check_jitter(inside, [network.sites[index].inside])?;
    network.sites[index].nat = nat.map(read_nat).transpose()?.flatten();
    let Some(access) = access else { return Ok(()) };
    network.change_access(index, None, &read_settings(access, &["up", "down"])?);
    if access.is_table() {
        let directions = access.fields(["up", "down"], &LinkSettings::KEYS)?;
        for (item, direction) in directions.into_iter().zip([Direction::Up, Direction::Down]) {
            if let Some(item) = item {
                let hops = network.change_access(index, Some(direction), &read_settings(item, &[])?);
                check_jitter(Some(item), hops.into_iter().map(|hop| network.link(hop)))?;
            }
        }
    }
    check_jitter(Some(access), [network.sites[index].up, network.sites[index].down])
}

fn read_nat(item: Item) -> Result<Option<Nat>> {
    if let Some(present) = item.as_bool() {
        return Ok(present.then(Nat::default));
    }
    if !item.is_table() {
        return Err(item.error("write nat = true, or a table such as nat = { timeout = \"30s\" }"));
    }
    let [timeout, change_every] = item.fields(["timeout", "change_every"], &[])?;
    let period = |item: Item, longest: Duration| {
        item.parse(|text| match parse_duration(text)? {
            period if period < MIN_NAT_PERIOD => {
                Err(format!("{} is too short; write 1s or more", quoted(text)))
            }
            period if period > longest => Err(format!("{} is above the limit of {longest:?}", quoted(text))),
            period => Ok(period),
        })
    };
    Ok(Some(Nat {
        timeout: timeout.map_or(Ok(Nat::default().timeout), |item| period(item, MAX_NAT_TIMEOUT))?,
        change_every: change_every.map(|item| period(item, Duration::MAX)).transpose()?,
    }))
}

/// Adds the node that an entry of `[nodes]` describes.
pub fn read_node(item: Item, network: &mut Network) -> Result<()> {
    let [site, labels, vars, cpu, memory, disk, disk_speed, price, gpu, metered] = item.fields(
        ["site", "labels", "vars", "cpu", "memory", "disk", "disk_speed", "price", "gpu", "metered"],
        &[],
    )?;
    let site = match site {
        Some(site) => site.parse(|name| network.site_index(name))?,
        None => network.site_index(item.key).map_err(|_| {
            item.key_error(format!("node {} has no site; add site = \"NAME\"", quoted(item.key)))
        })?,
    };
    let mut node = Node {
        name: item.key.to_owned(),
        site: network.sites[site].name.clone(),
        cpu_cores: cpu.map(|cpu| cpu.parse(parse_cores)).transpose()?,
        memory_bytes: memory.map(|memory| memory.parse(parse_size)).transpose()?,
        disk_bytes: disk.map(|disk| disk.parse(parse_size)).transpose()?,
        disk_bits_per_s: disk_speed.map(|speed| speed.parse(parse_bandwidth)).transpose()?,
        price: price.map(|price| price.parse(parse_price)).transpose()?,
        gpu: gpu.map(|gpu| gpu.parse(parse_gpu)).transpose()?,
        is_metered: metered
            .map_or(Ok(false), |it| it.as_bool().ok_or_else(|| it.error("expected true or false")))?,
        ..Node::default()
    };
    for label in labels.map(|labels| labels.elements()).transpose()?.unwrap_or_default() {
        node.labels.push(label.parse(|text| name::check("label", text).map(|()| text.to_owned()))?);
    }
    for var in vars.map(|vars| vars.entries()).transpose()?.unwrap_or_default() {
        name::check("variable", var.key).map_err(|problem| var.key_error(problem))?;
        node.vars.insert(var.key.to_owned(), var.text()?.into_owned());
    }
    network.add_node(node).map_err(|error| item.key_error(error))
}

fn parse_cores(text: &str) -> Result<f64, String> {
    let cores = text.parse().ok().filter(|cores| *cores > 0.0 && *cores <= MAX_CPU_CORES);
    cores.ok_or_else(|| format!("{} is not a number of cores; write it like 2 or 0.5", quoted(text)))
}

fn parse_gpu(text: &str) -> Result<String, String> {
    let is_known = ["none", "hardware", "software"].contains(&text);
    is_known
        .then(|| text.to_owned())
        .ok_or_else(|| format!("{} is not none, hardware or software", quoted(text)))
}

fn parse_price(text: &str) -> Result<f64, String> {
    let price = text.parse().ok().filter(|price| (0.0..=1e9).contains(price));
    price.ok_or_else(|| format!("{} is not a price from 0 to 1e9; write it like 0.04", quoted(text)))
}

fn read_pair(item: Item, network: &mut Network) -> Result<()> {
    const ENDS: [&str; 3] = ["between", "from", "to"];
    let (ends, both_ways) = match item.fields(ENDS, &LinkSettings::KEYS)? {
        [Some(between), None, None] => (between.elements()?, true),
        [None, Some(from), Some(to)] => (vec![from, to], false),
        _ => (Vec::new(), false),
    };
    let [from, to] = ends.as_slice() else {
        return Err(item.error(
            "a link needs between = [\"A\", \"B\"] for both directions, or from = \"A\" and to = \"B\" for one",
        ));
    };
    let from = from.parse(|name| network.site_index(name))?;
    let to = to.parse(|name| network.site_index(name))?;
    let settings = read_settings(item, &ENDS)?;
    network.change_link(from, to, &settings);
    if both_ways {
        network.change_link(to, from, &settings);
    }
    let hops = [Hop::Between(from, to)].into_iter().chain(both_ways.then_some(Hop::Between(to, from)));
    check_jitter(Some(item), hops.map(|hop| network.link(hop)))
}
