//! What a step of the timeline can do. A new action is one function here and one line in [`ACTIONS`].

use garua_coordinator::api::{OperationState, Scale};
use garua_coordinator::client::Client;
use garua_netem::{
    COORDINATOR, Change, Direction, Item, LinkSettings, apply_written, read_node, read_settings,
};
use garua_plan::Role;
use garua_stage::Timing;
use garua_units::show::{bytes, milliseconds};

use super::names::{END_KEYS, Ends, Names, STAGE_KEYS, Standing};
use super::values::{Read, instance, optional, parse_count, parse_flag, required};
use crate::cluster::Cluster;
use crate::error::{Error, Result};

const MAX_LOAD_THREADS: usize = 256;

type Reader = fn(Item, &mut Names) -> Read<Action>;

pub(super) const ACTIONS: &[(&str, Reader)] = &[
    ("link", link),
    ("access", access),
    ("partition", partition),
    ("isolate", isolate),
    ("heal", heal),
    ("change_address", change_address),
    ("kill", kill),
    ("freeze", |item, names| set_frozen(item, names, true)),
    ("thaw", |item, names| set_frozen(item, names, false)),
    ("restart", restart),
    ("add", add),
    ("move", move_instance),
    ("scale", scale),
    ("rate", rate),
    ("load", load),
    ("unload", |item, names| on_node(item, names, Cluster::unload)),
];

pub(super) struct Action {
    pub(super) title: String,
    pub(super) begin: Begin,
}

type Begin = Box<dyn Fn(&mut Cluster) -> Result<Follow>>;

/// Is asked again and again, until it fails or gives its outcome, which may be empty.
pub(super) type Follow = Box<dyn FnMut(&mut Cluster) -> Result<Option<String>>>;

impl Action {
    fn lasting(title: String, begin: impl Fn(&mut Cluster) -> Result<Follow> + 'static) -> Read<Self> {
        Ok(Self { title, begin: Box::new(begin) })
    }

    fn at_once(title: String, perform: impl Fn(&mut Cluster) -> Result<()> + 'static) -> Read<Self> {
        Self::lasting(title, move |cluster| {
            perform(cluster).map(|()| Box::new(|_: &mut Cluster| Ok(Some(String::new()))) as Follow)
        })
    }

    fn change(title: String, change: Change) -> Read<Self> {
        Self::at_once(title, move |cluster| Ok(cluster.emulation().apply(&change)?))
    }
}

/// The link keys of a table, and words for them.
fn link_settings(item: Item, other_keys: &[&str]) -> Read<(LinkSettings, String)> {
    let given = item.fields(LinkSettings::KEYS, other_keys)?.into_iter().flatten();
    let words =
        given.map(|field| Ok(format!("{} {}", field.key, field.text()?))).collect::<Read<Vec<_>>>()?;
    if words.is_empty() {
        return Err(item.error("this changes nothing; add a link's key, such as loss = \"1%\""));
    }
    Ok((read_settings(item, other_keys)?, words.join(", ")))
}

fn link(item: Item, names: &mut Names) -> Read<Action> {
    let (settings, words) = link_settings(item, &END_KEYS)?;
    let ends = names.ends(item)?;
    let title = format!("link {ends}: {words}");
    let change = Change::Link { from: ends.from, to: ends.to, both_ways: ends.both_ways, settings };
    apply_written(item, &change, &mut names.network)?;
    Action::change(title, change)
}

fn access(item: Item, names: &mut Names) -> Read<Action> {
    let (settings, words) = link_settings(item, &["site", "direction"])?;
    let site = names.site(required(item, "site", "\"NAME\"")?)?;
    let [direction] = item.fields(["direction"], &[&LinkSettings::KEYS[..], &["site"]].concat())?;
    let (direction, name) =
        match direction.map(|item| item.choose("direction", ["up", "down"])).transpose()? {
            Some(0) => (Some(Direction::Up), "uplink"),
            Some(_) => (Some(Direction::Down), "downlink"),
            None => (None, "access link"),
        };
    let title = format!("{name} of {site}: {words}");
    let change = Change::Access { site, direction, settings };
    apply_written(item, &change, &mut names.network)?;
    Action::change(title, change)
}

fn partition(item: Item, names: &mut Names) -> Read<Action> {
    item.fields(END_KEYS, &[])?;
    let ends = names.ends(item)?;
    let title = format!("partition {ends}");
    let Ends { from, to, both_ways } = ends;
    Action::change(title, Change::Partition { from, to, both_ways })
}

fn isolate(item: Item, names: &mut Names) -> Read<Action> {
    let site = names.site(item)?;
    Action::change(format!("isolate {site}"), Change::Isolate { site })
}

fn heal(item: Item, names: &mut Names) -> Read<Action> {
    if item.as_bool() == Some(true) {
        return Action::change("heal all".to_owned(), Change::HealAll);
    }
    if !item.is_table() {
        let site = names.site(item)?;
        return Action::change(format!("heal {site}"), Change::HealSite { site });
    }
    item.fields(END_KEYS, &[])?;
    let ends = names.ends(item)?;
    let title = format!("heal {ends}");
    let Ends { from, to, both_ways } = ends;
    Action::change(title, Change::Heal { from, to, both_ways })
}

fn change_address(item: Item, names: &mut Names) -> Read<Action> {
    let site = names.site(item)?;
    if !names.network.sites().iter().any(|each| each.name == site && each.nat.is_some()) {
        return Err(
            item.error(format!("site {site:?} is not behind a NAT; give it nat = true in the network"))
        );
    }
    Action::at_once(format!("change the address of {site}"), move |cluster| {
        Ok(cluster.emulation().change_address(&site)?)
    })
}

fn on_node(item: Item, names: &Names, perform: fn(&mut Cluster, &str) -> Result<()>) -> Read<Action> {
    let node = names.node(item)?;
    Action::at_once(format!("{} {node}", item.key), move |cluster| perform(cluster, &node))
}

fn kill(item: Item, names: &mut Names) -> Read<Action> {
    if names.process(item)?.is_some() {
        return on_node(item, names, Cluster::kill);
    }
    names.coordinator = Standing::Dead;
    Action::at_once("kill the coordinator".to_owned(), |cluster| {
        cluster.kill_coordinator();
        Ok(())
    })
}

fn set_frozen(item: Item, names: &mut Names, frozen: bool) -> Read<Action> {
    if let Some(node) = names.process(item)? {
        return Action::at_once(format!("{} {node}", item.key), move |cluster| {
            cluster.set_frozen(&node, frozen)
        });
    }
    if names.coordinator == Standing::Dead {
        return Err(item.error(format!("the coordinator is dead by then; write restart = \"{COORDINATOR}\"")));
    }
    names.coordinator = if frozen { Standing::Frozen } else { Standing::Running };
    Action::at_once(format!("{} the coordinator", item.key), move |cluster| {
        cluster.set_coordinator_frozen(frozen)
    })
}

fn until_up(nodes: Vec<String>) -> Follow {
    Box::new(move |cluster| match cluster.answering_client() {
        Some(_) => Ok(cluster.have_started(&nodes)?.then(|| "up".to_owned())),
        None => Ok(Some("started, with no coordinator to report to".to_owned())),
    })
}

fn client(cluster: &Cluster) -> Result<&Client> {
    cluster.answering_client().ok_or_else(|| Error::Failed("the coordinator is not back yet".to_owned()))
}

fn restart(item: Item, names: &mut Names) -> Read<Action> {
    let Some(node) = names.process(item)? else {
        names.coordinator = Standing::Running;
        return Action::lasting("restart the coordinator".to_owned(), |cluster| {
            cluster.restart_coordinator()?;
            Ok(Box::new(|cluster| Ok(cluster.coordinator_has_started()?.then(|| "up".to_owned()))))
        });
    };
    Action::lasting(format!("restart {node}"), move |cluster| {
        cluster.restart(&node).map(|()| until_up(vec![node.clone()]))
    })
}

fn add(item: Item, names: &mut Names) -> Read<Action> {
    let (known, entries) = (names.network.nodes().len(), item.entries().unwrap_or_default());
    if entries.is_empty() || !entries.iter().all(Item::is_table) {
        return Err(
            item.error("write the nodes as in a network, such as add = { NAME = { site = \"SITE\" } }")
        );
    }
    entries.into_iter().try_for_each(|entry| read_node(entry, &mut names.network))?;
    let nodes = names.network.nodes()[known..].to_vec();
    let added: Vec<String> = nodes.iter().map(|node| node.name.clone()).collect();
    Action::lasting(format!("add {}", added.join(", ")), move |cluster| {
        nodes.iter().try_for_each(|node| cluster.add(node)).map(|()| until_up(added.clone()))
    })
}

fn move_instance(item: Item, names: &mut Names) -> Read<Action> {
    item.fields(["instance", "to"], &STAGE_KEYS)?;
    names.need_coordinator(item, "`move`")?;
    let (stage, settings) = names.stage(item, None)?;
    let (index, to) =
        (instance(item, settings)?.unwrap_or(0), names.node(required(item, "to", "\"NODE\"")?)?);
    Action::lasting(format!("move {}[{index}] to {to}", names.label(&stage)), move |cluster| {
        let id = client(cluster)?.migrate(&stage.0, &stage.1, index, &to)?.id;
        Ok(follow_operation(id))
    })
}

fn scale(item: Item, names: &mut Names) -> Read<Action> {
    item.fields(["to"], &STAGE_KEYS)?;
    names.need_coordinator(item, "`scale`")?;
    let (stage, _) = names.stage(item, None)?;
    let parallelism = required(item, "to", "4")?.parse(parse_count)?;
    Action::lasting(format!("scale {} to {parallelism}", names.label(&stage)), move |cluster| {
        let id = client(cluster)?.scale(&stage.0, &stage.1, &Scale { parallelism, force: false })?.id;
        Ok(follow_operation(id))
    })
}

fn follow_operation(id: u64) -> Follow {
    Box::new(move |cluster| {
        let Some(client) = cluster.answering_client() else { return Ok(None) };
        let operation = client.operation(id)?;
        match operation.state {
            OperationState::Failed | OperationState::Cancelled => {
                Err(Error::Failed(operation.error.unwrap_or_default()))
            }
            state => Ok(state.has_ended().then(|| {
                let size = bytes(operation.state_bytes.unwrap_or(0) as f64);
                let pause = operation.pause_ms.map(|pause| format!(", paused for {}", milliseconds(pause)));
                format!("{size} of state{}", pause.unwrap_or_default())
            })),
        }
    })
}

fn rate(item: Item, names: &mut Names) -> Read<Action> {
    item.fields(["to"], &STAGE_KEYS)?;
    names.need_coordinator(item, "`rate`")?;
    let (stage, _) = names.stage(item, Some(Role::Source))?;
    let rate = required(item, "to", "1000")?.parse(|text| match text.parse() {
        Ok(rate) => Timing::validate_rate(rate).map(|()| Some(rate)),
        Err(_) if text == "unlimited" => Ok(None),
        Err(_) => Err("write a number of records a second, or \"unlimited\"".to_owned()),
    })?;
    let words = rate.map_or("unlimited".to_owned(), |rate| format!("{rate} records a second"));
    Action::at_once(format!("rate of {}: {words}", names.label(&stage)), move |cluster| {
        Ok(client(cluster)?.set_rate(&stage.0, &stage.1, rate).map(drop)?)
    })
}

fn load(item: Item, names: &mut Names) -> Read<Action> {
    let [_, cpu, disk] = item.fields(["node", "cpu", "disk"], &[])?;
    let node = names.node(required(item, "node", "\"NAME\"")?)?;
    let (threads, disk) =
        (optional(cpu, parse_count)?.unwrap_or(0), optional(disk, parse_flag)?.unwrap_or(false));
    let words = match (threads, disk) {
        (0, true) => "disk".to_owned(),
        (1..=MAX_LOAD_THREADS, _) => {
            format!("cpu {threads}{}", if disk { ", disk" } else { "" })
        }
        _ => {
            return Err(item
                .error(format!("give cpu = 1 to {MAX_LOAD_THREADS} busy threads, or disk = true, or both")));
        }
    };
    Action::at_once(format!("load {node}: {words}"), move |cluster| cluster.load(&node, threads, disk))
}
