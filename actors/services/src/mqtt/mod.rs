//! MQTT 3.1.1 and 5.

mod session;
pub(crate) mod sink;
pub(crate) mod source;
mod topic;
mod wire;

use garua_plan::form::{Key, Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_stage::Opening;

use crate::peer::Peer;
use wire::Version;

/// The longest text in a packet.
const MAX_TEXT_BYTES: usize = u16::MAX as usize;

const URL: Key = required(
    "url",
    Kind::Text,
    "\"mqtt://broker:1883\"",
    "The broker: mqtt://HOST or mqtts://HOST, with an optional port.",
);

const SESSION_KEYS: &[Key] = &[
    optional("version", Kind::Choice, "\"3.1.1\"", "By default 5, or else what the broker speaks.")
        .among(&["5", "3.1.1"]),
    optional("qos", Kind::Integer, "0", "1 has messages acknowledged, and 0 does not.").by_default("1"),
    optional("client_id", Kind::Text, "\"plant-7\"", "By default garua-PLAN-STAGE."),
];

/// The keys that sources and sinks share.
#[derive(Clone)]
struct Broker {
    peer: Peer,
    /// Without one, 5 is tried first.
    version: Option<Version>,
    client_id: Option<String>,
    /// QoS 1, not 0.
    acknowledges: bool,
}

impl Broker {
    fn read(settings: &Settings) -> Result<Self, PlanError> {
        let schemes = [("mqtt", 1883, false), ("mqtts", 8883, true)];
        let peer = Peer::read(settings, &schemes, "mqtt://broker:1883")?;
        if peer.rest.len() > 1 {
            return Err(settings.error_at("url", "it has a path").with_fix("name the topic in `topic`"));
        }
        let version = settings.setting("version").map(|setting| match setting.literal().as_deref() {
            Some("5" | "5.0") => Ok(Version::V5),
            _ => setting.choose(&[("3.1.1", Version::V3), ("5", Version::V5)]),
        });
        let acknowledges = match settings.get::<u64>("qos")? {
            Some(0) => false,
            None | Some(1) => true,
            _ => {
                return Err(settings
                    .error_at("qos", "it is not 0 or 1")
                    .with_fix("use 1, and a source's `id` against repeats"));
            }
        };
        for key in ["client_id", "user"] {
            if settings.get::<String>(key)?.is_some_and(|text| !(1..=1024).contains(&text.len())) {
                return Err(settings.error_at(key, "it is not from 1 to 1024 bytes long"));
            }
        }
        Ok(Self { peer, version: version.transpose()?, client_id: settings.get("client_id")?, acknowledges })
    }

    /// It is the same on every node, so that the session follows a move.
    fn client_id(&self, opening: &Opening<'_>) -> String {
        let id =
            self.client_id.clone().unwrap_or_else(|| format!("garua-{}-{}", opening.plan, opening.stage));
        if opening.index == 0 { id } else { format!("{id}-{}", opening.index) }
    }
}
