//! `garua sites`, `garua site` and `garua continue`.

use std::collections::BTreeSet;

use garua_coordinator::api::{Instance, Plan, Share, ShareState, Site, SiteChange};
use garua_coordinator::client::Client;
use garua_record::suggest::printable;
use garua_units::show::bytes;

use super::tables::{self, NOTHING, listing};
use super::{Options, Session};
use crate::failure::Failure;
use crate::flags::Variable;
use crate::terminal::grouped;

const MAX_ERROR_CHARS: usize = 100;
const MAX_SITES_IN_FULL: usize = 4;

#[derive(clap::Subcommand)]
pub(crate) enum SiteCommand {
    /// Show a cluster's sites: last contact, last error, backlog, and time until the disk fills
    Sites {
        #[command(flatten)]
        options: Options,
    },
    /// Show one site, or set its labels and variables, which beats the flags of its nodes
    Site {
        site: String,
        /// Give it this label
        #[arg(long, value_name = "NAME")]
        label: Vec<String>,
        /// Take this label away
        #[arg(long, value_name = "NAME")]
        no_label: Vec<String>,
        /// Set a variable
        #[arg(long, value_name = "KEY=VALUE")]
        var: Vec<Variable>,
        /// Leave the label and the variable of this name to its nodes' flags again
        #[arg(long, value_name = "NAME")]
        unset: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Take a plan's rollout on to its next wave, even if it is halted
    Continue {
        plan: String,
        #[command(flatten)]
        options: Options,
    },
}

pub(super) fn run(
    command: SiteCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        SiteCommand::Sites { options } => open(options)?.list(Client::sites, sites),
        SiteCommand::Site { site, label, no_label, var, unset, options } => {
            let (session, mut change) = (open(options)?, SiteChange::default());
            for (names, value) in [(&unset, None), (&label, Some(true)), (&no_label, Some(false))] {
                change.labels.extend(names.iter().map(|name| (name.clone(), value)));
            }
            change.variables.extend(unset.into_iter().map(|name| (name, None)));
            change.variables.extend(var.into_iter().map(|Variable(key, value)| (key, Some(value))));
            let is_changed = change != SiteChange::default();
            if is_changed {
                session.client.change_site(&site, &change)?;
            }
            match session.client.site(&site) {
                // It has no node, and now no settings either.
                Err(error) if is_changed && error.status() == Some(404) => session
                    .show(&serde_json::json!({ "forgotten": site }), |_| {
                        format!("site `{site}` is forgotten")
                    }),
                found => session.show(&found?, one_site),
            }
        }
        SiteCommand::Continue { plan, options } => {
            let session = open(options)?;
            let plan = session.client.continue_rollout(&plan)?;
            session.show(&plan, |plan| {
                tables::headline(plan) + &of_plan(plan).map(|it| format!("\n{it}")).unwrap_or_default()
            })
        }
    }
}

fn sites(sites: &[Site]) -> String {
    let header =
        ["site", "status", "contact", "backlog", "disk full in", "garua", "plans", "labels", "last error"];
    listing("no node has joined", &header, sites, |site| {
        let plans = site.shares.iter().map(|share| match share.state {
            ShareState::Running | ShareState::CutOff => format!("{} {}", share.plan, version(share)),
            state => format!("{} {} ({state})", share.plan, version(share)),
        });
        let error = site.last_error.as_ref().map(|error| {
            let (time, message) = (tables::to_the_second(&error.time), error.message.chars());
            let cut = if message.clone().count() > MAX_ERROR_CHARS { "..." } else { "" };
            format!("{time} {}{cut}", String::from_iter(message.take(MAX_ERROR_CHARS)))
        });
        vec![
            site.name.clone(),
            status(site),
            contact(site),
            grouped(site.backlog_records),
            full_in(site),
            site.garua_version.clone(),
            Vec::from_iter(plans).join(", "),
            site.labels.join(","),
            error.unwrap_or_default(),
        ]
    })
}

fn one_site(site: &Site) -> String {
    let room = site.disk_room_bytes.map_or(NOTHING.into(), |room| bytes(room as f64));
    let lines = [
        format!("site `{}`: {}, last contact {}", site.name, status(site), contact(site)),
        format!("nodes: {}", site.nodes.join(", ")),
        format!("labels: {}", site.labels.join(", ")),
        format!(
            "backlog: {} records; room on disk: {room}; full in: {}",
            grouped(site.backlog_records),
            full_in(site)
        ),
    ];
    let variables = site.variables.iter().map(|(key, value)| format!("variable {key} = {value}"));
    let error = site
        .last_error
        .iter()
        .map(|it| format!("last error, at {}: {}", tables::to_the_second(&it.time), it.message));
    let lines = lines.into_iter().chain(variables).chain(error).map(|line| printable(&line));
    let shares =
        (!site.shares.is_empty()).then(|| format!("\n{}", shares("plan", &site.shares, |it| &it.plan)));
    Vec::from_iter(lines.chain(shares)).join("\n")
}

/// With many sites, a plan that has one instance for each stage with `each`, and only those of the sites' regions that wait.
pub(super) fn folded(plan: &Plan) -> Option<Plan> {
    let mut plan = Some(plan).filter(|plan| plan.sites.len() > MAX_SITES_IN_FULL)?.clone();
    let mut stages: Vec<Vec<Instance>> = Vec::new();
    for instance in std::mem::take(&mut plan.instances) {
        let is_alike = |first: &Instance| {
            first.site.is_some()
                && instance.site.is_some()
                && (&first.stage, first.state) == (&instance.stage, instance.state)
        };
        match stages.iter_mut().find(|alike| is_alike(&alike[0])) {
            Some(alike) => alike.push(instance),
            None => stages.push(vec![instance]),
        }
    }
    plan.instances = stages.iter().map(|alike| summed(alike)).collect();
    let is_of_share = |site: &String| plan.sites.iter().any(|share| share.site == *site);
    plan.regions.retain(|region| region.waiting.is_some() || !region.site.as_ref().is_some_and(is_of_share));
    plan.notes.push(format!("sites are summed; for one, see `garua status {}@SITE`", plan.name));
    Some(plan)
}

fn summed(alike: &[Instance]) -> Instance {
    if let [only] = alike {
        return only.clone();
    }
    let sum = |count: fn(&Instance) -> u64| alike.iter().map(count).fold(0, u64::saturating_add);
    let sites = BTreeSet::from_iter(alike.iter().map(|it| &it.site)).len();
    Instance {
        site: if sites > 1 { Some(format!("{sites} sites")) } else { alike[0].site.clone() },
        node: NOTHING.into(),
        records_in: sum(|it| it.records_in),
        records_out: sum(|it| it.records_out),
        rejected: sum(|it| it.rejected),
        late: sum(|it| it.late),
        dropped: sum(|it| it.dropped),
        lost: sum(|it| it.lost),
        keys: sum(|it| it.keys),
        watermark: alike.iter().filter_map(|it| it.watermark.clone()).min(),
        watermark_held_by: None,
        standby: None,
        idle: alike.iter().all(|it| it.idle),
        blocked_by: None,
        spooling_for: None,
        awaits_commit: false,
        connection: None,
        device: None,
        progress: None,
        last_record_age_s: alike.iter().filter_map(|it| it.last_record_age_s).reduce(f64::min),
        load: None,
        bottleneck: None,
        latency_ms: None,
        ..alike[0].clone()
    }
}

/// To follow other lines. `None` for a plan that has no sites.
pub(super) fn of_plan(plan: &Plan) -> Option<String> {
    let rollout = plan.rollout.as_ref().map(|rollout| {
        let (number, all) = (rollout.wave + 1, rollout.waves.len());
        let wave = rollout.waves.get(rollout.wave).map_or(String::new(), |wave| printable(wave));
        let how = match rollout.halted {
            Some(_) => "halted; use `garua continue` or `garua rollback`",
            None => "under way",
        };
        format!("\nrollout of version {}: wave {number} of {all} (`{wave}`), {how}", plan.version)
    });
    let table = || format!("\n{}{}", shares("site", &plan.sites, |it| &it.site), rollout.unwrap_or_default());
    (!plan.sites.is_empty()).then(table)
}

fn shares(first: &str, shares: &[Share], name: fn(&Share) -> &String) -> String {
    listing("", &[first, "state", "version", "garua", "backlog", "problem"], shares, |share| {
        vec![
            name(share).clone(),
            share.state.to_string(),
            version(share),
            share.garua_version.clone(),
            grouped(share.backlog_records),
            share.problem.clone().unwrap_or_default(),
        ]
    })
}

fn version(share: &Share) -> String {
    match share.version {
        Some(version) if version == share.target_version => format!("v{version}"),
        Some(version) => format!("v{version} -> v{}", share.target_version),
        None => format!("-> v{}", share.target_version),
    }
}

fn status(site: &Site) -> String {
    site.status.map_or("no node".into(), |status| status.to_string())
}

fn contact(site: &Site) -> String {
    site.last_contact_age_s.map_or(NOTHING.into(), |age| format!("{} ago", roughly(age as u64)))
}

fn full_in(site: &Site) -> String {
    site.disk_full_in_s.map_or(NOTHING.into(), roughly)
}

fn roughly(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "min")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / length)
}
