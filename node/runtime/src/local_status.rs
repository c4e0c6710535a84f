//! How a node stands, for whoever has its data folder. It takes no network and no coordinator.
//!
//! A running node answers on a socket in the folder, since a file would have to be written again and again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use garua_instance::Phase;
use garua_record::encoding::{decode, decode_next, encode};
use garua_record::time::{SECOND, format_rfc3339};
use garua_region::Condition;
use garua_transport::{COORDINATOR, Identity};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

use crate::member::Member;
use crate::ownership::NODE_STORE;
use crate::protocol::{Deployment, InstanceReport, RunReport};
use crate::reporter;
use crate::store::Store;

const SOCKET: &str = "status.sock";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct LocalStatus {
    pub name: String,
    pub certificate_ends_at: String,
    pub plans: Vec<LocalPlan>,
    /// `None` if no process runs on the folder.
    pub process: Option<LocalProcess>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LocalProcess {
    pub site: String,
    pub metered: bool,
    pub join: Vec<String>,
    /// Why it has no connection to a coordinator, if so.
    pub coordinator_error: Option<String>,
    /// How far its clock was ahead of the coordinator's when that last answered.
    pub clock_skew_s: Option<f64>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub relayed_peers: BTreeMap<String, String>,
    /// The records of all its shares that their cores may yet need.
    pub outbox_backlog: u64,
    pub disk_used_bytes: u64,
    pub disk_budget_bytes: Option<u64>,
    pub disk_full: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LocalPlan {
    pub name: String,
    /// `None` for a part of a plan with `each`, whose version only the coordinator knows.
    pub version: Option<u32>,
    pub troubles: Vec<String>,
    /// Those that run here now.
    pub instances: Vec<LocalInstance>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LocalInstance {
    pub name: String,
    pub state: String,
    pub records_in: u64,
    pub records_out: u64,
    pub rejected: u64,
    /// Records that wait on its disk for another region.
    pub journalled: u64,
    pub connection: Option<String>,
}

impl LocalStatus {
    /// Asks the node that runs on `folder`, or else reads what its disk tells. It writes nothing.
    pub fn read(folder: &Path) -> Result<Self, String> {
        let failed = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", folder.display());
        let identity = Identity::load(folder).map_err(|error| error.to_string())?;
        let identity = identity.ok_or_else(|| failed(&"it is not the --data of a node that has joined"))?;
        match ask(folder) {
            Ok(answer) => {
                let mut rest = answer.as_slice();
                match decode_next::<String>(&mut rest).map_err(|error| failed(&error))? {
                    version if version == VERSION => decode(rest).map_err(|error| failed(&error)),
                    version => {
                        Err(format!("the node runs Garua {version}, and this is {VERSION}; restart it"))
                    }
                }
            }
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                let saved = Store::saved_plans::<Deployment>(&folder.join(NODE_STORE))
                    .map_err(|error| failed(&error))?;
                let plans = saved.iter().map(|it| LocalPlan::of(it, it.blueprints.are_of_a_fleet(&it.name)));
                Ok(Self::of(&identity, plans.collect(), None))
            }
            Err(error) => Err(format!("the node on {} does not answer: {error}", folder.display())),
        }
    }

    fn of(identity: &Identity, plans: Vec<LocalPlan>, process: Option<LocalProcess>) -> Self {
        let (name, certificate_ends_at) = (identity.name().to_string(), format_rfc3339(identity.ends_at()));
        Self { name, certificate_ends_at, plans, process }
    }
}

impl LocalPlan {
    fn of(Deployment { name, blueprints, .. }: &Deployment, is_of_a_fleet: bool) -> Self {
        let version = (!is_of_a_fleet).then_some(blueprints.current.version);
        Self { name: name.clone(), version, troubles: Vec::new(), instances: Vec::new() }
    }
}

/// A socket's path may have only 107 bytes, so this goes through the open folder.
fn at_socket<T>(folder: &Path, action: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let open = File::open(folder)?;
    action(format!("/proc/self/fd/{}/{SOCKET}", open.as_raw_fd()).into())
}

fn ask(folder: &Path) -> io::Result<Vec<u8>> {
    let (stream, mut answer) = (at_socket(folder, UnixStream::connect)?, Vec::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)?;
    Ok(answer)
}

/// The caller holds the folder's lock, so a socket that is there is of a dead process.
pub(crate) async fn keep_answering(member: Arc<Member>, folder: PathBuf) {
    let listening = at_socket(&folder, |path| {
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map(|()| listener)
    });
    let listener = match listening {
        Ok(listener) => listener,
        Err(error) => return tracing::warn!("`garua status --data` will take it for stopped: {error}"),
    };
    loop {
        match listener.accept().await {
            Ok((mut stream, _)) => {
                let answer = encode(&(VERSION, status(&member)));
                let _ = tokio::time::timeout(PATIENCE, stream.write_all(&answer)).await;
            }
            // It is out of descriptors.
            Err(_) => tokio::time::sleep(PATIENCE / 10).await,
        }
    }
}

fn status(member: &Member) -> LocalStatus {
    let report = reporter::report(member);
    let relayed = report.uplink.relayed.iter().map(|(peer, relay)| (peer.to_string(), relay.to_string()));
    let process = LocalProcess {
        site: report.info.site,
        metered: report.info.terms.is_metered,
        join: member.uplink.coordinators.iter().map(ToString::to_string).collect(),
        coordinator_error: member.transport().trouble_with(COORDINATOR),
        clock_skew_s: member.uplink.clock_skew.lock().map(|skew| skew as f64 / SECOND as f64),
        sent_bytes: report.uplink.traffic.sent_bytes,
        received_bytes: report.uplink.traffic.received_bytes,
        relayed_peers: relayed.collect(),
        outbox_backlog: report.exchange.backlogs.values().copied().fold(0, u64::saturating_add),
        disk_used_bytes: report.disk.used_bytes,
        disk_budget_bytes: report.disk.budget_bytes,
        disk_full: report.disk.is_full,
    };
    let plans = report.runs.into_iter().filter_map(|run| plan(member, run)).collect();
    LocalStatus::of(&member.uplink.identity.lock(), plans, Some(process))
}

fn plan(member: &Member, report: RunReport) -> Option<LocalPlan> {
    let deployed = member.run(report.run).ok()?;
    let editions = deployed.driver.run.editions();
    let leads = report.standings.into_iter().filter_map(|standing| standing?.lead);
    let conditions = leads.filter_map(|lead| match lead.condition {
        Condition::Waiting(cause) | Condition::Failing { cause, .. } => Some(cause),
        Condition::Starting | Condition::Running => None,
    });
    let cuts = report.unreachable.iter().map(|peer| format!("it cannot reach node `{peer}`"));
    let instance = |InstanceReport { id, status, .. }| LocalInstance {
        name: id.describe(editions.latest()),
        state: match status.phase {
            Phase::Starting => "starting".into(),
            Phase::Running if status.spooling_for.is_some() => "spooling".into(),
            Phase::Running => "running".into(),
            Phase::Moving => "moving".into(),
            Phase::Finished => "finished".into(),
            Phase::Failed(cause) => format!("failed: {cause}"),
        },
        records_in: status.counts.records_in,
        records_out: status.counts.records_out,
        rejected: status.counts.rejected,
        journalled: status.journalled,
        connection: status.connection,
    };
    let (troubles, instances) =
        (conditions.chain(cuts).collect(), report.instances.into_iter().map(instance).collect());
    Some(LocalPlan {
        troubles,
        instances,
        ..LocalPlan::of(&deployed.deployment.lock(), deployed.is_of_a_fleet)
    })
}
