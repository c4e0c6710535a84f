//! The keys that say how to reach a Kafka cluster, and hearing why that fails.

use std::sync::Arc;
use std::time::Duration;

use garua_plan::form::{Key, Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_services::{Credentials, Fault, Link, Tls};
use garua_stage::Host;
use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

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

/// A request that fails only says that it timed out. The cause comes here.
#[derive(Clone)]
pub(crate) struct Ear {
    link: Link,
    heard: Arc<Mutex<Option<Fault>>>,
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

fn is_refusal(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::Authentication
                | Code::SSL
                | Code::SaslAuthenticationFailed
                | Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
        )
    )
}

pub(crate) fn fault(error: KafkaError) -> Fault {
    match error {
        // Its text repeats the value, which may be a secret.
        KafkaError::ClientConfig(_, _, key, _) => {
            Fault::refusal(format!("the value for {key} cannot be used"))
        }
        KafkaError::ClientCreation(cause) => Fault::refusal(cause),
        error => Fault { is_refusal: is_refusal(&error), ..Fault::passing(error) },
    }
}

impl Ear {
    pub(crate) fn new(link: &Link) -> Self {
        Self { link: link.clone(), heard: Arc::default() }
    }

    /// The first request of a client. It asks with growing patience and calls `poll` between, so that a refusal
    /// shows at once, and a slow link still gets its time.
    pub(crate) fn greet<C: ClientContext>(
        &self,
        client: &Client<C>,
        topic: &str,
        poll: impl Fn(),
    ) -> Result<(), Fault> {
        let mut patience = TIMEOUT / 32;
        while let Err(error) = client.fetch_metadata(Some(topic), patience) {
            poll();
            let has_heard = self.heard.lock().is_some();
            if has_heard || patience >= TIMEOUT {
                return Err(self.explain(fault(error)));
            }
            patience *= 2;
        }
        Ok(())
    }

    /// What it has heard, or else `otherwise`. The client must have been polled since that.
    pub(crate) fn explain(&self, otherwise: Fault) -> Fault {
        let heard = self.heard.lock().take();
        heard.filter(|_| !otherwise.is_refusal).unwrap_or(otherwise)
    }
}

impl ClientContext for Ear {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        match facility {
            "OFFSET" => tracing::warn!("Kafka: {message}"),
            _ => tracing::debug!("Kafka: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut heard = self.heard.lock();
        if error.rdkafka_error_code() == Some(Code::AllBrokersDown) {
            self.link.breaks(heard.as_ref().map_or("no broker answers", |fault| &fault.cause));
        } else if heard.as_ref().is_none_or(|it| !it.is_refusal) {
            // Its timings would make each repeat look like another error.
            let reason = reason.split(" (after ").next().unwrap_or(reason);
            *heard = Some(Fault { is_refusal: is_refusal(&error), ..Fault::passing(reason) });
        }
    }
}

impl ConsumerContext for Ear {}
