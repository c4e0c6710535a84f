//! Whether a node on this machine can do its work. Only its own coordinators are ever asked.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use garua_node::LocalStatus;
use garua_record::time::{self, SECOND, format_rfc3339};
use garua_transport::{Address, Checkup, EARLIEST_SET_CLOCK, Identity, JoinToken};
use garua_units::show::{bytes, milliseconds};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::serve::read_token;
use crate::settings::Settings;
use crate::uplink::describe_skew;

/// A node's journals stop growing somewhere below this.
const LEAST_FREE_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Checking a node, best with its own --config")]
pub(super) struct CheckedNode {
    /// The node's data folder
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Its coordinators [default: those of the running node]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    join: Vec<Address>,
    /// Its join token, if it has yet to join
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Check {
    pub(super) name: String,
    pub(super) ok: bool,
    pub(super) finding: String,
}

type Verdict = Result<String, String>;

/// What a coordinator is known by.
enum Trust {
    Identity(Identity),
    Token(JoinToken),
}

/// None if no node is named.
pub(super) async fn run(arguments: CheckedNode, settings: &Settings) -> Result<Vec<Check>, Failure> {
    let (data, mut join) =
        (settings.pick(arguments.data, "data")?, settings.pick_all(arguments.join, "join")?);
    if data.is_none() && join.is_empty() {
        return Ok(Vec::new());
    }
    if join.is_empty() {
        let process = data.as_deref().and_then(|folder| LocalStatus::read(folder).ok()?.process);
        join.extend(process.iter().flat_map(|it| &it.join).filter_map(|it| it.parse().ok()));
    }
    let identity =
        data.as_deref().map_or(Ok(None), |it| Identity::check(it).and_then(|()| Identity::load(it)));
    let identity = identity.map_err(|error| error.to_string());
    let trust = match &identity {
        Ok(Some(identity)) => Some(Trust::Identity(identity.clone())),
        _ => settings
            .pick(arguments.token_file, "token_file")?
            .as_deref()
            .map(read_token)
            .transpose()?
            .map(Trust::Token),
    };
    let (names, addresses) = resolve(&join).await;
    let (udp, checkup) = reach(&addresses, trust.as_ref()).await;
    let now = time::now().saturating_sub(checkup.map_or(0, |it| it.clock_skew));
    let verdicts = [
        ("names", Some(names)),
        ("UDP", Some(udp)),
        ("clock", Some(clock(checkup))),
        ("certificate", data.is_some().then(|| certificate(identity?.as_ref(), now))),
        ("disk", data.as_deref().map(disk)),
    ];
    let check = |(name, verdict): (&str, Option<Verdict>)| {
        verdict.map(|it| Check {
            name: name.to_owned(),
            ok: it.is_ok(),
            finding: it.unwrap_or_else(|cause| cause),
        })
    };
    Ok(verdicts.into_iter().filter_map(check).collect())
}

async fn resolve(join: &[Address]) -> (Verdict, Vec<SocketAddr>) {
    let (mut findings, mut addresses, mut has_failed) = (Vec::new(), Vec::new(), false);
    for address in join {
        let found = address.resolve().await;
        has_failed |= found.is_err();
        addresses.extend(found.iter().flatten());
        findings.push(match (address, found) {
            (_, Err(cause)) => cause,
            (Address::Ip(_), _) => format!("{address} needs no name server"),
            (Address::Host(host, _), Ok(found)) => {
                format!(
                    "{host} is {}",
                    Vec::from_iter(found.iter().map(|it| it.ip().to_string())).join(" and ")
                )
            }
        });
    }
    let verdict = match findings.join("; ") {
        _ if join.is_empty() => {
            Err("no coordinator is named; give --join, or the node's --config".to_owned())
        }
        findings if has_failed => Err(findings),
        findings => Ok(findings),
    };
    (verdict, addresses)
}

/// One that answers is enough: those that stand by do not.
async fn reach(addresses: &[SocketAddr], trust: Option<&Trust>) -> (Verdict, Option<Checkup>) {
    let mut causes = Vec::new();
    for &address in addresses {
        let outcome = match trust {
            Some(Trust::Identity(identity)) => identity.check_up(address).await,
            Some(Trust::Token(token)) => token.check_up(address).await,
            None => {
                return (Err("not tried: the node has yet to join, so give --token-file".to_owned()), None);
            }
        };
        match outcome {
            Ok(checkup) => {
                let round_trip = milliseconds(checkup.round_trip.as_secs_f64() * 1e3);
                return (Ok(format!("the coordinator at {address} answers in {round_trip}")), Some(checkup));
            }
            Err(error) => causes.push(error.to_string()),
        }
    }
    (
        Err(if causes.is_empty() {
            "not tried, for want of an address".to_owned()
        } else {
            causes.join("; ")
        }),
        None,
    )
}

fn clock(checkup: Option<Checkup>) -> Verdict {
    let now = time::now();
    let said = format_rfc3339(now - now % SECOND);
    match checkup.map(|it| describe_skew(it.clock_skew as f64 / SECOND as f64)) {
        Some(Some(skew)) => {
            Err(format!("it says {said}, which is {skew}; records without a time of their own go by it"))
        }
        Some(None) => Ok("it agrees with the coordinator's".to_owned()),
        None if now < EARLIEST_SET_CLOCK => Err(format!("it says {said}, so it was never set")),
        None => Ok(format!("it says {said}; there is no coordinator to compare it with")),
    }
}

fn certificate(identity: Option<&Identity>, now: i64) -> Verdict {
    let Some(identity) = identity else { return Ok("none yet; the node gets one when it joins".to_owned()) };
    let (name, end) = (identity.name(), format_rfc3339(identity.ends_at()));
    match identity.ends_at() < now {
        true => Err(format!(
            "that of `{name}` ended at {end}; it is renewed once the node reaches its coordinator"
        )),
        false => Ok(format!("that of `{name}` lasts until {end}")),
    }
}

/// A folder that is yet to be made is judged by the one above it.
fn disk(data: &Path) -> Verdict {
    let folder = data.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
    let written = tempfile::tempfile_in(folder)
        .and_then(|mut it| it.write_all(&[0; 4096]).and_then(|()| it.sync_all()));
    written.map_err(|error| format!("cannot write in {}: {error}", folder.display()))?;
    let found = rustix::fs::statvfs(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let [all, free] = [found.f_blocks, found.f_bavail].map(|blocks| blocks.saturating_mul(found.f_frsize));
    let finding = format!("{} has {} of {} free", folder.display(), bytes(free as f64), bytes(all as f64));
    if free < LEAST_FREE_BYTES.min(all / 10) {
        Err(finding + ", too little for journals")
    } else {
        Ok(finding)
    }
}
