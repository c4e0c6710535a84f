//! The `mqtt` sink.

use std::collections::HashMap;

use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::Schema;
use garua_stage::{Define, Host, SinkDefinition, StageType};
use tokio::time::timeout;

use super::Broker;
use super::session::Session;
use super::topic::Template;
use super::wire::{Incoming, Outgoing, Publish};
use crate::courier::{self, Item, Load, Packing};
use crate::{Destination, Fault, Link, inspect_credentials};

pub(crate) const TYPE: StageType = StageType {
    name: "mqtt",
    summary: "Publishes each record to an MQTT broker.",
    keys: &[
        &[
            super::URL,
            required(
                "topic",
                Kind::Text,
                "\"alerts/{sensor}\"",
                "The topic, with {field} for a field's value.",
            ),
            optional("retain", Kind::Bool, "true", "Whether the broker keeps each topic's last message.")
                .by_default("false"),
        ],
        courier::PACKING_KEYS,
        crate::LOGIN_KEYS,
        super::SESSION_KEYS,
    ],
    define: Define::Sink(define),
    inspect: Some(inspect_credentials),
};

/// At most so many messages are on their way, with at most so many bytes unless there is only one.
const ROUND_MESSAGES: u16 = 1024;
const ROUND_BYTES: usize = 256 << 10;

/// The most that a packet has beyond its topic and payload.
const PACKET_OVERHEAD_BYTES: usize = 10;

struct Publisher {
    broker: Broker,
    host: Host,
    client_id: String,
    retains: bool,
    session: Option<Session>,
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let (broker, retains) = (Broker::read(settings)?, settings.get("retain")?.unwrap_or(false));
    let topic = Template::read(&settings.require("topic", "\"alerts/{sensor}\"")?, input)?;
    let packing = Packing::read(settings, input)?
        .addressed(move |columns, row| topic.fill(columns, row).map(|topic| Some(topic.into_bytes())));
    Ok(courier::define(packing, move |opening| {
        let (host, client_id) = (opening.host.clone(), broker.client_id(opening));
        let publisher = Publisher { broker: broker.clone(), host, client_id, retains, session: None };
        Ok((publisher, Link::new(opening, &broker.peer)))
    }))
}

impl Destination for Publisher {
    async fn deliver(&mut self, load: &mut Load) -> Result<(), Fault> {
        // A sink with nothing to say sends no pings, and lets its connection lapse.
        let mut session = match self.session.take().filter(|it| it.heard_at.elapsed() < it.keep_alive()) {
            Some(session) => session,
            None => Session::open(&self.broker, &self.host, &self.client_id, None).await?,
        };
        self.publish_some(&mut session, load).await?;
        self.session = Some(session);
        Ok(())
    }
}

impl Publisher {
    async fn publish_some(&self, session: &mut Session, load: &mut Load) -> Result<(), Fault> {
        let acknowledges = self.broker.acknowledges;
        let granted = session.welcome.max_unacknowledged.filter(|_| acknowledges).unwrap_or(ROUND_MESSAGES);
        let max_packet_bytes = session.welcome.max_packet_bytes.map_or(usize::MAX, |bytes| bytes as usize);
        let (mut rows, mut refused, mut bytes, mut count) = (HashMap::new(), Vec::new(), 0, 0);
        for (Item { row, body, address }, id) in load.items.iter().zip(1..=granted.clamp(1, ROUND_MESSAGES)) {
            let topic = String::from_utf8_lossy(address.as_deref().unwrap_or_default()).into_owned();
            let size = topic.len() + body.len() + PACKET_OVERHEAD_BYTES;
            if count > 0 && bytes + size > ROUND_BYTES {
                break;
            }
            (bytes, count) = (bytes + size, count + 1);
            if size > max_packet_bytes {
                refused.push((*row, format!("the broker takes no message of over {max_packet_bytes} bytes")));
                continue;
            }
            let (id, payload) = (acknowledges.then_some(id), body.clone().into());
            rows.extend(id.map(|id| (id, *row)));
            session.send(Outgoing::Publish(Publish {
                topic,
                payload,
                id,
                is_retained: self.retains,
                is_redelivered: false,
            }))?;
        }
        // At QoS 0, only the answer to this tells that the messages have not gone into a dead connection.
        let mut awaits_pong = !acknowledges;
        if awaits_pong {
            session.send(Outgoing::Ping)?;
        }
        while awaits_pong || !rows.is_empty() {
            match timeout(session.keep_alive(), session.exchange(true)).await?? {
                Incoming::Pong => awaits_pong = false,
                Incoming::Acknowledged(id, reason) => {
                    let reason = reason.map(|reason| format!("the broker refuses it: {reason}"));
                    refused.extend(rows.remove(&id).zip(reason));
                }
                _ => {}
            }
        }
        load.items.drain(..count);
        load.refused.append(&mut refused);
        Ok(())
    }
}
