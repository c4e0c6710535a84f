//! Hearing why a client fails.

use std::sync::Arc;

use garua_services::{Fault, Link};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::cluster::TIMEOUT;

/// A request that fails only says that it timed out. The cause comes here.
#[derive(Clone)]
pub(crate) struct Ear {
    link: Link,
    heard: Arc<Mutex<Option<Fault>>>,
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
