//! The API's answers, for people.

use garua_coordinator::api::{
    Capacity, Disk, Event, Instance, InstanceState, Node, Plan, Rejected, Savepoint,
};
use garua_record::suggest::printable;
use garua_units::show::bytes;

use crate::terminal::{grouped, table};
use crate::uplink::describe_skew;

const MAX_RAW_CHARS: usize = 80;
pub(super) const NOTHING: &str = "-";

pub(super) fn nodes(nodes: &[Node]) -> String {
    let header = [
        "name",
        "site",
        "status",
        "address",
        "cores",
        "free",
        "instances",
        "disk",
        "sent",
        "received",
        "labels",
    ];
    listing("no node has joined", &header, nodes, |node| {
        vec![
            node.name.clone(),
            node.site.clone(),
            node.status.to_string(),
            node.address.clone().unwrap_or_else(|| "dials out".into())
                + if node.uplink.metered { ", metered" } else { "" },
            node.cores.to_string(),
            node.load.as_ref().map_or(NOTHING.into(), |load| format!("{:.1}", load.free_cpu_cores)),
            node.instances.to_string(),
            node.disk.map_or(NOTHING.into(), disk),
            bytes(node.uplink.sent_bytes as f64),
            bytes(node.uplink.received_bytes as f64),
            node.labels.join(","),
        ]
    }) + &clocks(nodes)
}

/// To follow other lines.
pub(super) fn clocks(nodes: &[Node]) -> String {
    let line = |node: &Node| {
        Some(format!("\nthe clock of node `{}` is {}", node.name, describe_skew(node.clock_skew_s?)?))
    };
    nodes.iter().filter_map(line).collect()
}

fn disk(Disk { used_bytes, budget_bytes, full }: Disk) -> String {
    let budget = budget_bytes.map(|budget| format!(" of {}", bytes(budget as f64))).unwrap_or_default();
    format!("{}{budget}{}", bytes(used_bytes as f64), if full { ", full" } else { "" })
}

pub(super) fn plans(plans: &[Plan]) -> String {
    listing(
        "there are no plans",
        &["name", "state", "version", "instances", "rejected", "applied", "reason"],
        plans,
        |plan| {
            vec![
                plan.name.clone(),
                plan.state.to_string(),
                plan.version.to_string(),
                plan.instances.len().to_string(),
                grouped(plan.instances.iter().map(|instance| instance.rejected).fold(0, u64::saturating_add)),
                to_the_second(&plan.applied_at),
                plan.reason.clone().unwrap_or_default(),
            ]
        },
    )
}

/// To follow other lines.
pub(super) fn capacity(Capacity { shortages, spare_nodes }: &Capacity) -> String {
    let short = shortages.iter().map(|shortage| format!("\nmore nodes are needed: {}", printable(shortage)));
    let spare =
        (!spare_nodes.is_empty()).then(|| format!("\nspare nodes: {}", printable(&spare_nodes.join(", "))));
    short.chain(spare).collect()
}

pub(super) fn headline(plan: &Plan) -> String {
    let reason = plan.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let version = if plan.version > 1 { format!(", version {}", plan.version) } else { String::new() };
    printable(&format!("plan `{}`{version}: {}{reason}", plan.name, plan.state))
}

pub(super) fn plan(plan: &Plan) -> String {
    let folded = super::sites::folded(plan);
    let plan = folded.as_ref().unwrap_or(plan);
    let header = [
        "stage",
        "#",
        "node",
        "state",
        "in",
        "out",
        "rejected",
        "keys",
        "busy",
        "watermark",
        "p99 ms",
        "remarks",
    ];
    let instances = listing("", &header, &plan.instances, |instance| {
        vec![
            at_site(&instance.stage, instance.site.as_deref()),
            instance.index.to_string(),
            instance.node.clone(),
            instance.state.to_string(),
            grouped(instance.records_in),
            grouped(instance.records_out),
            grouped(instance.rejected),
            grouped(instance.keys),
            instance.load.as_ref().map_or(NOTHING.into(), |load| format!("{:.0}%", load.busy_share * 100.0)),
            instance.watermark.as_deref().map_or(NOTHING.into(), to_the_second),
            instance.latency_ms.map_or(NOTHING.into(), |latency| format!("{:.1}", latency.p99)),
            remarks(instance),
        ]
    });
    let pending = Vec::from_iter(plan.operations.iter().map(u64::to_string)).join(", ");
    let pending =
        (!pending.is_empty()).then(|| format!("operations under way: {pending}; see `garua operations`"));
    let notes = plan.notes.iter().map(|note| format!("note: {}", printable(note))).chain(pending);
    let regions =
        listing("", &["region", "holders", "checkpoint", "stages", "remarks"], &plan.regions, |region| {
            let joining = region.joining.as_ref().map(|node| format!("`{node}` is catching up"));
            vec![
                region.site.clone().unwrap_or_else(|| "shared".into()),
                region.holders.join(","),
                region.checkpoint.map_or(NOTHING.into(), grouped),
                region.stages.join(","),
                region.waiting.iter().cloned().chain(joining).collect::<Vec<_>>().join("; "),
            ]
        });
    [headline(plan), instances, String::new(), regions]
        .into_iter()
        .chain(super::sites::of_plan(plan))
        .chain(notes)
        .collect::<Vec<_>>()
        .join("\n")
}

fn at_site(stage: &str, site: Option<&str>) -> String {
    site.map_or(stage.to_owned(), |site| format!("{stage} at {site}"))
}

/// What explains an instance that is not getting on.
fn remarks(instance: &Instance) -> String {
    let counts = [(instance.late, "late"), (instance.dropped, "dropped"), (instance.lost, "lost")];
    let counts = counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", grouped(count)));
    let while_running = [
        instance.bottleneck.as_ref().map(|found| format!("bottleneck: {}", found.cause)),
        instance.progress.map(|progress| format!("{:.0}% read", progress * 100.0)),
        instance.connection.clone(),
        instance.device.clone().filter(|device| device != "cpu"),
        instance.blocked_by.as_ref().map(|receiver| format!("blocked by {receiver}")),
        (instance.spooling_for.as_ref())
            .map(|receiver| format!("{} spooled for {receiver}", grouped(instance.journalled))),
        (instance.standby.as_ref())
            .map(|it| format!("standby {} `{}`", if it.ready { "on" } else { "loading on" }, it.node)),
        instance.awaits_commit.then(|| "waits for a checkpoint".into()),
        instance.watermark_held_by.as_ref().map(|input| format!("watermark held by {input}")),
        instance.idle.then(|| "idle".into()),
        instance.last_record_age_s.filter(|age| *age >= 2.0).map(|age| format!("last record {age:.0} s ago")),
    ];
    let while_running =
        while_running.into_iter().flatten().filter(|_| instance.state == InstanceState::Running);
    counts.chain(while_running).collect::<Vec<_>>().join("; ")
}

pub(super) fn events(events: &[Event]) -> String {
    match events {
        [] => "there are no events".into(),
        _ => events.iter().map(event).collect::<Vec<_>>().join("\n"),
    }
}

/// Of a fixed width, since more may follow.
pub(super) fn event(event: &Event) -> String {
    let (time, plan) = (to_the_second(&event.time), event.plan.as_deref().unwrap_or(NOTHING));
    printable(&format!("{:>5}  {time}  {:<18}  {plan:<12}  {}", event.id, event.kind, event.message))
}

pub(super) fn rejected(rejected: &[Rejected]) -> String {
    listing("no record was rejected", &["stage", "#", "origin", "reason", "record"], rejected, |reject| {
        let mut raw: String = reject.raw.chars().take(MAX_RAW_CHARS).collect();
        if raw.len() < reject.raw.len() {
            raw += "...";
        }
        vec![
            at_site(&reject.stage, reject.site.as_deref()),
            reject.index.to_string(),
            reject.origin.clone(),
            reject.reason.clone(),
            raw,
        ]
    })
}

pub(super) fn savepoints(savepoints: &[Savepoint]) -> String {
    listing(
        "there are no savepoints",
        &["name", "plan", "taken", "size", "problem"],
        savepoints,
        |savepoint| {
            vec![
                savepoint.name.clone(),
                savepoint.plan.clone().unwrap_or(NOTHING.into()),
                savepoint.taken_at.as_deref().map_or(NOTHING.into(), to_the_second),
                bytes(savepoint.bytes as f64),
                savepoint.problem.clone().unwrap_or_default(),
            ]
        },
    )
}

pub(super) fn listing<T>(
    if_empty: &str,
    header: &[&str],
    items: &[T],
    row: impl Fn(&T) -> Vec<String>,
) -> String {
    match items {
        [] => if_empty.to_owned(),
        _ => table(header, &items.iter().map(row).collect::<Vec<_>>()),
    }
}

pub(super) fn to_the_second(time: &str) -> String {
    time.split_once('.').map_or(time.to_owned(), |(seconds, _)| format!("{seconds}Z"))
}

pub(super) fn time_or(time: &Option<String>, otherwise: &str) -> String {
    time.as_deref().map_or(otherwise.to_owned(), to_the_second)
}
