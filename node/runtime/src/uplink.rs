//! A node's way to the rest of the cluster: its terms, its relays, its address, its certificate and the time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use garua_record::time::now;
use garua_transport::{Address, Identity, PeerName, Traffic, write_private};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::member::Member;

pub const MAX_RELAYS: usize = 2;
/// It only spares a node from waiting for its coordinator, so one that cannot be read is passed over.
const RELAYS_FILE: &str = "relays";
const RELAYS_FORMAT: &str = "garua relays 1";
const RESOLVE_EVERY: Duration = Duration::from_secs(60);

pub type Relays = BTreeMap<PeerName, SocketAddr>;

/// What a node can do for other sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Favour {
    Work,
    Checkpoints,
    Relaying,
}

/// As its owner has set them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub is_metered: bool,
    pub refuses: BTreeSet<Favour>,
    pub upload_limit_bytes_per_s: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UplinkReport {
    pub traffic: Traffic,
    /// The peers that it reaches through a relay, each with that.
    pub relayed: BTreeMap<PeerName, PeerName>,
    /// Its address is one that its owner has named.
    pub is_advertised: bool,
    /// These two are in microseconds since 1970. The first is by its own clock.
    pub time: i64,
    pub certificate_ends_at: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UplinkDirections {
    pub time: i64,
    pub certificate: Option<Vec<u8>>,
    /// For a node that only dials out, once the coordinator knows who is there.
    pub relays: Option<Relays>,
}

pub(crate) struct Uplink {
    folder: PathBuf,
    pub(crate) coordinators: Vec<Address>,
    pub(crate) identity: Mutex<Identity>,
    relays: Mutex<Relays>,
    advertised: Mutex<Option<SocketAddr>>,
    /// By how many microseconds its clock was ahead of the coordinator's.
    pub(crate) clock_skew: Mutex<Option<i64>>,
}

impl Favour {
    pub const ALL: [Self; 3] = [Self::Work, Self::Checkpoints, Self::Relaying];

    pub fn name(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Checkpoints => "checkpoints",
            Self::Relaying => "relaying",
        }
    }
}

impl Terms {
    pub fn grants(&self, favour: Favour) -> bool {
        !self.refuses.contains(&favour)
    }
}

impl Uplink {
    pub(crate) fn new(
        folder: &Path,
        coordinators: Vec<Address>,
        identity: Identity,
        advertise: Option<&Address>,
    ) -> Self {
        let advertised = if let Some(Address::Ip(address)) = advertise { Some(*address) } else { None };
        Self {
            folder: folder.to_owned(),
            coordinators,
            identity: identity.into(),
            relays: load_relays(folder).unwrap_or_default().into(),
            advertised: advertised.into(),
            clock_skew: Mutex::default(),
        }
    }

    pub(crate) fn relays(&self) -> Relays {
        self.relays.lock().clone()
    }
}

impl Member {
    /// Where others are to dial it. With port 0 only the transport knows the port.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.info.listen.map(|_| self.uplink.advertised.lock().unwrap_or(self.transport().local_addr()))
    }

    pub(crate) fn is_metered_to(&self, peer: &str) -> bool {
        self.transport().link(peer).is_some_and(|link| link.is_metered)
    }

    pub(crate) fn uplink_report(&self) -> UplinkReport {
        UplinkReport {
            traffic: self.transport().traffic(),
            relayed: self.transport().relayed_peers().into_iter().collect(),
            is_advertised: self.uplink.advertised.lock().is_some(),
            time: now(),
            certificate_ends_at: self.uplink.identity.lock().ends_at(),
        }
    }

    /// `asked_at` is the time in the report that was answered.
    pub(crate) fn hear_time(&self, told: i64, asked_at: i64) {
        self.transport().set_time(told);
        *self.uplink.clock_skew.lock() = Some(asked_at.midpoint(now()).saturating_sub(told));
    }

    pub(crate) async fn follow_uplink(self: &Arc<Self>, directions: UplinkDirections) {
        if let Some(certificate) = directions.certificate {
            match self.blocking(|member| member.renew(certificate)).await.flatten() {
                Ok(()) => tracing::info!("its certificate is renewed"),
                Err(cause) => tracing::warn!("cannot renew its certificate for good: {cause}"),
            }
        }
        if let Some(relays) = directions.relays.filter(|relays| *relays != self.uplink.relays()) {
            *self.uplink.relays.lock() = relays.into_iter().take(MAX_RELAYS).collect();
            self.peers_changed.notify_one();
            if let Ok(Err(error)) =
                self.blocking(|it| save_relays(&it.uplink.folder, &it.uplink.relays())).await
            {
                tracing::warn!("cannot save its relays: {error}");
            }
        }
    }

    /// Even if the disk fails, the certificate serves until the next start, when another is given.
    fn renew(&self, certificate: Vec<u8>) -> Result<(), String> {
        let renewed = self.uplink.identity.lock().renewed(certificate).map_err(|error| error.to_string())?;
        self.transport().present(&renewed).map_err(|error| error.to_string())?;
        *self.uplink.identity.lock() = renewed.clone();
        self.news.notify_one();
        renewed.save(&self.uplink.folder).map_err(|error| error.to_string())
    }
}

/// Follows a host name that stands for a changing address. Until it resolves, the listening address counts.
pub(crate) async fn keep_advertising(member: Arc<Member>, address: Address) {
    let mut last_failure = None;
    loop {
        match address.resolve().await {
            Ok(found) => {
                let mut advertised = member.uplink.advertised.lock();
                if advertised.is_none_or(|known| !found.contains(&known)) {
                    *advertised = found.first().copied();
                    member.news.notify_one();
                }
            }
            Err(cause) if last_failure.replace(cause.clone()).as_ref() != Some(&cause) => {
                tracing::warn!("--advertise: {cause}; trying again every minute");
            }
            Err(_) => {}
        }
        tokio::time::sleep(RESOLVE_EVERY).await;
    }
}

fn load_relays(folder: &Path) -> Option<Relays> {
    let text = std::fs::read_to_string(folder.join(RELAYS_FILE)).ok()?;
    let mut lines = text.lines();
    lines.next().filter(|first| *first == RELAYS_FORMAT)?;
    let relay =
        |line: &str| line.split_once(' ').and_then(|(name, at)| Some((name.into(), at.parse().ok()?)));
    lines.take(MAX_RELAYS).map(relay).collect()
}

fn save_relays(folder: &Path, relays: &Relays) -> std::io::Result<()> {
    let lines: String = relays.iter().map(|(name, address)| format!("{name} {address}\n")).collect();
    write_private(folder.join(RELAYS_FILE), format!("{RELAYS_FORMAT}\n{lines}"))
}
