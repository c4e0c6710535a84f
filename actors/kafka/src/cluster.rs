//! The keys that say how to reach a Kafka cluster.

use std::time::Duration;

use garua_plan::form::{Key, Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_services::{Credentials, Fault, Tls};
use garua_stage::Host;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

pub(crate) const BROKERS: Key =
    required("brokers", Kind::Texts, "[\"kafka-1:9092\"]", "HOST:PORT of some of the cluster's brokers.");

pub(crate) const SASL: Key =
    optional("sasl", Kind::Choice, "\"scram-sha-256\"", "How it logs in with user and password.")
        .by_default("\"plain\"")
        .among(&["plain", "scram-sha-256", "scram-sha-512"])
        .only_with("user", &[]);

/// For one request.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

const MAX_TOPIC_BYTES: usize = 249;

#[derive(Clone)]
pub(crate) struct Cluster {
    /// Separated by commas.
    pub(crate) brokers: String,
    credentials: Credentials,
    mechanism: &'static str,
}

pub(crate) fn topic(setting: &Setting) -> Result<String, PlanError> {
    let name: String = setting.read()?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match is_plain && (1..=MAX_TOPIC_BYTES).contains(&name.len()) {
        true => Ok(name),
        false => Err(setting
            .error(format!("a topic's name is 1 to {MAX_TOPIC_BYTES} letters, digits, `.`, `_` and `-`"))),
    }
}

impl Cluster {
    pub(crate) fn read(settings: &Settings) -> Result<Self, PlanError> {
        let brokers = settings.require::<Vec<String>>("brokers", "[\"kafka-1:9092\"]")?.join(",");
        let is_address = |text: &str| {
            let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', '\0']);
            text.trim()
                .rsplit_once(':')
                .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok())
        };
        if !brokers.split(',').all(is_address) {
            return Err(settings
                .error_at("brokers", "each must be HOST:PORT")
                .with_fix("write it like [\"kafka-1:9092\"]"));
        }
        let credentials = Credentials::read(settings)?;
        let mechanisms =
            [("plain", "PLAIN"), ("scram-sha-256", "SCRAM-SHA-256"), ("scram-sha-512", "SCRAM-SHA-512")];
        if ["user", "password", "sasl"].iter().any(|key| settings.has(key)) {
            settings.require::<String>("user", "\"garua\"")?;
            settings.require::<Setting>("password", "{ env = \"KAFKA_PASSWORD\" }")?;
        }
        Ok(Self { brokers, credentials, mechanism: settings.choose("sasl", &mechanisms)?.unwrap_or("PLAIN") })
    }

    /// With the secrets as they are now.
    pub(crate) fn config(&self, host: &Host) -> Result<ClientConfig, Fault> {
        // Left to itself, OpenSSL frees its state at exit, under the threads of a client that is still closing.
        openssl_sys::init();
        let (Credentials { user, tls, .. }, mut config) = (&self.credentials, ClientConfig::new());
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "garua")
            .set("socket.keepalive.enable", "true");
        config.set("enable.metrics.push", "false").set_log_level(RDKafkaLogLevel::Warning);
        let protocol = match (user.is_some(), tls.is_some()) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        config.set("security.protocol", protocol);
        if let (Some(user), Some(password)) = (user, self.credentials.password(host)?) {
            if password.contains('\0') {
                return Err(Fault::refusal("the password has a zero byte"));
            }
            config
                .set("sasl.mechanism", self.mechanism)
                .set("sasl.username", user)
                .set("sasl.password", password);
        }
        if let Some(Tls { ca, identity }) = tls {
            let own =
                identity.iter().flat_map(|(cert, key)| [("ssl.certificate.pem", cert), ("ssl.key.pem", key)]);
            for (key, path) in own.chain(ca.iter().map(|ca| ("ssl.ca.pem", ca))) {
                config.set(key, Tls::pem(path, host).map_err(Fault::refusal)?);
            }
        }
        Ok(config)
    }
}
