//! `garua testbed measure`.

use std::time::Duration;

use garua_netem::{COORDINATOR, Emulation, Measurement, Network};
use garua_testbed::Error;
use garua_units::parse_duration;
use serde_json::{Value, json};

use super::NetworkArguments;
use crate::failure::Failure;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct MeasureArguments {
    #[command(flatten)]
    network: NetworkArguments,
    /// The node or site that sends [default: each site in turn, to the coordinator]
    #[arg(long, value_name = "NAME", requires = "to")]
    from: Option<String>,
    /// The node or site that receives
    #[arg(long, value_name = "NAME", requires = "from")]
    to: Option<String>,
    /// How long to send on each way; longer gives a finer figure for loss
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn measure(arguments: &MeasureArguments) -> Result<(), Failure> {
    let network = arguments.network.load()?;
    let ways = match arguments.from.as_ref().zip(arguments.to.as_ref()) {
        Some((from, to)) => vec![(host(&network, from)?, host(&network, to)?)],
        None => {
            let senders = network.sites().iter().filter_map(|site| first_node_at(&network, &site.name));
            let is_remote = |node: &String| {
                network.sites().len() == 1 || network.site_of(node).ok() != network.site_of(COORDINATOR).ok()
            };
            senders.filter(is_remote).map(|node| (node, COORDINATOR.to_owned())).collect()
        }
    };
    if ways.is_empty() {
        return Err(Failure::usage(
            "no node is at another site than the coordinator; name two nodes with --from and --to",
        ));
    }
    let emulation = Emulation::start(network, arguments.network.backend.get()).map_err(Error::from)?;
    terminal::note(&format!("measuring on {}", emulation.shaping()));
    let (mut results, mut misses) = (Vec::new(), 0);
    for (from, to) in &ways {
        let measurement = emulation.measure(from, to, arguments.duration).map_err(Error::from)?;
        misses += usize::from(!measurement.agrees());
        match arguments.json {
            true => results.push(to_json(from, to, &measurement)),
            false => terminal::print(&format!("from {from} to {to}\n{measurement}\n\n"))?,
        }
    }
    if arguments.json {
        terminal::print(&format!("{:#}", Value::from(results)))?;
    }
    match misses {
        0 => Ok(()),
        _ => Err(Failure::running(format!("{misses} of {} ways differ from the description", ways.len()))),
    }
}

/// A node by its name, or else a site's first node.
fn host(network: &Network, name: &str) -> Result<String, Error> {
    let at_site = || first_node_at(network, &network.sites()[network.site_index(name).ok()?].name);
    Ok(network.site_of(name).map(|_| name.to_owned()).or_else(|error| at_site().ok_or(error))?)
}

fn first_node_at(network: &Network, site: &str) -> Option<String> {
    network.nodes().iter().find(|node| node.site == site).map(|node| node.name.clone())
}

fn to_json(from: &str, to: &str, measurement: &Measurement) -> Value {
    let ms = |time: Option<Duration>| time.map(|time| time.as_micros() as f64 / 1e3);
    json!({
        "from": from,
        "to": to,
        "agrees": measurement.agrees(),
        "round_trip_ms": {
            "described": ms(measurement.described_round_trip),
            "measured": ms(measurement.round_trip),
            "agrees": measurement.round_trip_agrees(),
        },
        "loss": {
            "described": measurement.described_loss,
            "measured": measurement.loss,
            "agrees": measurement.loss_agrees(),
            "margin": measurement.loss_margin,
            "probes": measurement.loss_probes,
        },
        "bits_per_s": {
            "described": measurement.described_bits_per_s,
            "measured": measurement.bits_per_s,
            "agrees": measurement.bandwidth_agrees(),
        },
    })
}
