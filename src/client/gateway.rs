//! `garua status --data`: how this machine's node stands, with or without a coordinator.

use std::path::Path;

use garua_node::{LocalPlan, LocalProcess, LocalStatus};
use garua_plan::split_share_name;
use garua_record::suggest::{fix_for, printable, quote};
use garua_units::show::bytes;

use super::inert;
use crate::failure::Failure;
use crate::terminal::{self, grouped, table};
use crate::uplink::describe_skew;

pub(super) fn status(folder: &Path, plan: Option<&str>, json: bool) -> Result<(), Failure> {
    let mut status = LocalStatus::read(folder).map_err(Failure::running)?;
    if let Some(name) = plan {
        let fix = fix_for(name, status.plans.iter().map(|it| it.name.as_str()));
        status.plans.retain(|it| it.name == name || split_share_name(&it.name).0 == name);
        if status.plans.is_empty() {
            return Err(Failure::usage(format!("node `{}` has no plan {}; {fix}", status.name, quote(name))));
        }
    }
    terminal::print(&if json { inert(serde_json::to_string_pretty(&status))? } else { describe(&status) })
}

fn describe(LocalStatus { name, certificate_ends_at, plans, process }: &LocalStatus) -> String {
    let mut rows = process
        .as_ref()
        .map_or_else(|| vec![("node", format!("`{name}` is not running"))], |it| rows(name, it));
    rows.push(("certificate", format!("ends at {certificate_ends_at}")));
    let head = rows.iter().map(|(what, finding)| format!("{what:<13}{}\n", printable(finding)));
    head.chain(plans.iter().map(plan)).collect()
}

fn rows(name: &str, process: &LocalProcess) -> Vec<(&'static str, String)> {
    let size = |count: u64| bytes(count as f64);
    let relayed =
        process.relayed_peers.iter().map(|(peer, relay)| ("relay", format!("to `{peer}` through `{relay}`")));
    let clock = match process.clock_skew_s.map(describe_skew) {
        None => "not yet compared with the coordinator's".to_owned(),
        Some(skew) => skew.unwrap_or_else(|| "agrees with the coordinator's".to_owned()),
    };
    let budget = process.disk_budget_bytes.map(|budget| format!(" of {}", size(budget))).unwrap_or_default();
    let coordinator = process.coordinator_error.as_ref().map(|cause| format!("not connected: {cause}"));
    let metered = if process.metered { "; metered" } else { "" };
    let rows = [
        ("node", format!("`{name}` is running at site `{}`", process.site)),
        ("coordinator", coordinator.unwrap_or_else(|| "connected".to_owned())),
        (
            "uplink",
            format!("{} sent, {} received{metered}", size(process.sent_bytes), size(process.received_bytes)),
        ),
        ("clock", clock),
        (
            "disk",
            format!(
                "{}{budget}{}",
                size(process.disk_used_bytes),
                if process.disk_full { ", full" } else { "" }
            ),
        ),
    ];
    let waiting = Some(process.outbox_backlog).filter(|records| *records > 0);
    let backlog = waiting
        .map(|records| ("backlog", format!("{} records wait for their plans' cores", grouped(records))));
    rows.into_iter().chain(backlog).chain(relayed).collect()
}

fn plan(LocalPlan { name, version, troubles, instances }: &LocalPlan) -> String {
    let troubles = if troubles.is_empty() { String::new() } else { format!(": {}", troubles.join(", and ")) };
    let version = version.map(|version| format!(", version {version}")).unwrap_or_default();
    let headline = printable(&format!("plan `{name}`{version}{troubles}"));
    let rows = Vec::from_iter(instances.iter().map(|it| {
        let counts = [it.records_in, it.records_out, it.rejected, it.journalled].map(grouped);
        [&[it.name.clone(), it.state.clone()][..], &counts, &[it.connection.clone().unwrap_or_default()]]
            .concat()
    }));
    let header = ["instance", "state", "in", "out", "rejected", "backlog", "connection"];
    let listing = if rows.is_empty() { String::new() } else { table(&header, &rows) + "\n" };
    format!("\n{headline}\n{listing}")
}
