//! The `mqtt` source.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use garua_plan::form::{Kind, optional, required};
use garua_plan::{Micros, PlanError, Setting};
use garua_record::encoding::{decode, encode};
use garua_record::suggest::quote;
use garua_record::time::{DAY, SECOND};
use garua_record::{FieldType, Value};
use garua_stage::{Define, Host, SourceDefinition, SourceSetup, StageType};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, interval_at};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::session::Session;
use super::wire::{Incoming, Outgoing, Publish};
use super::{Broker, topic};
use crate::intake::{self, Detail, Event, MAX_MESSAGE_BYTES, Message, Outcome, Queue, Reading};
use crate::{Fault, Feed, Link, inspect_credentials};

pub(crate) const TYPE: StageType = StageType {
    name: "mqtt",
    summary: "Subscribes to topics of an MQTT broker.",
    keys: &[
        &[super::URL, required("topic", Kind::Texts, "[\"sensors/#\"]", "Topic filters, with + and #.")],
        intake::MESSAGE_KEYS,
        &[intake::DETAILS_KEY.among(&["topic", "retained", "redelivered"])],
        crate::LOGIN_KEYS,
        super::SESSION_KEYS,
        &[optional(
            "keep_session",
            Kind::Duration,
            "\"1d\"",
            "How long a version 5 broker keeps messages for it.",
        )
        .by_default("\"7d\"")],
    ],
    define: Define::Source(define),
    inspect: Some(inspect_credentials),
};

const DETAILS: [Detail; 3] = [
    Detail { name: "topic", kind: FieldType::Text, is_usual: true },
    Detail { name: "retained", kind: FieldType::Bool, is_usual: true },
    Detail { name: "redelivered", kind: FieldType::Bool, is_usual: true },
];

const MAX_FILTERS: usize = 256;

/// A connection that has lasted this long has worked. Two clients with one id cut each other off sooner.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Subscription {
    broker: Broker,
    filters: Vec<String>,
    keep_session_s: u32,
}

/// What the broker's session has been asked for.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Subscribed {
    filters: Vec<String>,
    acknowledges: bool,
    /// The session is older than this source, so it may bring what none of these matches.
    has_strays: bool,
}

struct Receipt {
    /// Counts the connections of one opening.
    connection: u64,
    id: Option<u16>,
    /// Of the topic and the payload.
    hash: u64,
    is_redelivered: bool,
    is_stray: bool,
}

struct MqttFeed {
    subscription: Subscription,
    host: Host,
    client_id: String,
    subscribed: Arc<Mutex<Subscribed>>,
    /// Bounded by what the broker leaves unacknowledged.
    receipts: Option<UnboundedSender<Vec<Receipt>>>,
    owed: Owed,
}

/// By id, the messages that are handed on but not acknowledged. The broker cannot have used these ids again, so
/// one that comes again with the same id and hash is the same message.
type Owed = Arc<Mutex<HashMap<u16, u64>>>;

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (settings, reading) = (setup.settings, Reading::new(setup, &DETAILS)?);
    let broker = Broker::read(settings)?;
    let listed: Vec<Setting> = settings.require("topic", "\"sensors/#\"")?;
    if !(1..=MAX_FILTERS).contains(&listed.len()) {
        return Err(settings.error_at("topic", format!("it needs from 1 to {MAX_FILTERS} topics")));
    }
    let Micros(keep_session) = settings.get("keep_session")?.unwrap_or(Micros(7 * DAY));
    let caveat = match (broker.acknowledges, reading.has_id()) {
        (false, _) => {
            Some("has `qos = 0`, so what is sent while it is away, or just before a crash, is lost")
        }
        (true, false) => {
            Some("has no `id`, so a message that the broker sends again after a crash shows twice")
        }
        (true, true) => None,
    };
    let origin = format!("{} as {:?}", broker.peer, broker.client_id);
    let subscription = Subscription {
        broker,
        filters: listed.iter().map(topic::filter).collect::<Result<_, _>>()?,
        keep_session_s: u32::try_from(keep_session / SECOND).unwrap_or(u32::MAX),
    };
    let definition = intake::define(reading, origin, move |opening| {
        let (subscribed, owed) = opening.position.map(decode).transpose()?.unwrap_or_default();
        let feed = MqttFeed {
            subscription: subscription.clone(),
            host: opening.host.clone(),
            client_id: subscription.broker.client_id(opening),
            subscribed: Arc::new(Mutex::new(subscribed)),
            receipts: None,
            owed: Arc::new(Mutex::new(owed)),
        };
        Ok((feed, Link::new(opening, &subscription.broker.peer)))
    });
    Ok(SourceDefinition { caveat, ..definition })
}

impl Feed for MqttFeed {
    type Mark = Receipt;

    /// Under 3.1.1, brokers stop at 10 to 32.
    const PATIENCE: Option<usize> = Some(8);

    fn run(&mut self, queue: Queue<Receipt>) -> impl Future<Output = ()> + Send + 'static {
        let (sender, receipts) = unbounded_channel();
        self.receipts = Some(sender);
        let mut listener = Listener {
            name: self.subscription.broker.peer.to_string().into(),
            subscription: self.subscription.clone(),
            subscribed: self.subscribed.clone(),
            queue,
            receipts,
            connection: 0,
            owed: self.owed.clone(),
            waiting: None,
        };
        let (host, client_id) = (self.host.clone(), self.client_id.clone());
        async move {
            while let Err(fault) = listener.listen(&host, &client_id).await
                && listener.queue.recover(&fault).await.is_ok()
            {}
        }
    }

    fn passes_over(&mut self, receipt: &Receipt) -> bool {
        receipt.is_stray
            || receipt.is_redelivered
                && receipt.id.is_some_and(|id| self.owed.lock().get(&id) == Some(&receipt.hash))
    }

    fn took(&mut self, receipt: &mut Receipt, _: Outcome) {
        self.owed.lock().extend(receipt.id.map(|id| (id, receipt.hash)));
    }

    fn is_owed(receipt: &Receipt) -> bool {
        receipt.id.is_some()
    }

    fn acknowledge(&mut self, receipts: Vec<Receipt>) {
        if let Some(sender) = &self.receipts {
            let _ = sender.send(receipts);
        }
    }

    /// Those that a checkpoint has may be acknowledged by the time that it is read.
    fn position(&self, unsaved: &[Receipt]) -> Vec<u8> {
        let owed: HashMap<u16, u64> = unsaved.iter().filter_map(|it| Some((it.id?, it.hash))).collect();
        encode(&(&*self.subscribed.lock(), owed))
    }
}

/// The side of the source that talks to the broker.
struct Listener {
    name: Arc<str>,
    subscription: Subscription,
    subscribed: Arc<Mutex<Subscribed>>,
    queue: Queue<Receipt>,
    receipts: UnboundedReceiver<Vec<Receipt>>,
    connection: u64,
    owed: Owed,
    /// For room in the queue.
    waiting: Option<Event<Receipt>>,
}

impl Listener {
    /// Ends well only with the source.
    async fn listen(&mut self, host: &Host, client_id: &str) -> Result<(), Fault> {
        let Subscription { broker, keep_session_s, .. } = &self.subscription;
        let mut session = Session::open(broker, host, client_id, Some(*keep_session_s)).await?;
        self.connection += 1;
        let asked = self.subscribe(&mut session)?;
        let mut is_subscribed = asked.is_empty();
        let period = session.keep_alive() / 2;
        let (mut ticks, began) = (interval_at(Instant::now() + period, period), Instant::now());
        let (mut settled, mut held_until) = (Box::pin(tokio::time::sleep(SETTLED_AFTER)), began);
        let mut has_settled = false;
        loop {
            let is_held = self.waiting.is_some();
            tokio::select! {
                biased;
                Some(receipts) = self.receipts.recv() => self.acknowledge(&receipts, &mut session)?,
                sent = self.queue.send_from(&mut self.waiting), if is_held => match sent {
                    Ok(()) => held_until = Instant::now(),
                    Err(_) => return Ok(()),
                },
                () = &mut settled, if is_subscribed && !has_settled => {
                    has_settled = true;
                    self.queue.link.works();
                }
                _ = ticks.tick() => {
                    if !is_held && session.heard_at.max(held_until).elapsed() > session.keep_alive() {
                        return Err(Fault::passing("the broker has stopped answering"));
                    }
                    session.send(Outgoing::Ping)?;
                }
                packet = session.exchange(!is_held) => match packet? {
                    Incoming::Publish(publish) => self.receive(publish, None),
                    Incoming::TooLong(publish, bytes) => self.receive(publish, Some(bytes)),
                    Incoming::Subscribed(refusals) => {
                        self.note_subscribed(&asked, &refusals)?;
                        is_subscribed = true;
                    }
                    _ => {}
                },
            }
        }
    }

    /// Gives the filters that it has asked for. Asking for one again would bring its retained messages again.
    fn subscribe(&mut self, session: &mut Session) -> Result<Vec<String>, Fault> {
        let (Subscription { filters, broker, .. }, mut before) =
            (&self.subscription, self.subscribed.lock().clone());
        if !session.welcome.has_session {
            self.owed.lock().clear();
            if !std::mem::take(&mut before).filters.is_empty() && broker.acknowledges {
                self.queue
                    .link
                    .report("the broker had lost the session, and with it what was sent meanwhile");
            }
        }
        before.has_strays |= session.welcome.has_session && before.filters.is_empty();
        let unwanted = Vec::from_iter(before.filters.iter().filter(|it| !filters.contains(it)).cloned());
        if !unwanted.is_empty() {
            session.send(Outgoing::Unsubscribe(&unwanted))?;
        }
        let is_new =
            |filter: &&String| before.acknowledges != broker.acknowledges || !before.filters.contains(filter);
        let new = Vec::from_iter(filters.iter().filter(is_new).cloned());
        *self.subscribed.lock() = before;
        match new.is_empty() {
            true => self.note_subscribed(&new, &[])?,
            false => {
                session.send(Outgoing::Subscribe { filters: &new, acknowledges: broker.acknowledges })?
            }
        }
        Ok(new)
    }

    fn note_subscribed(&self, asked: &[String], refusals: &[Option<String>]) -> Result<(), Fault> {
        if let Some((filter, reason)) =
            asked.iter().zip(refusals).find_map(|(filter, reason)| Some((filter, reason.as_ref()?)))
        {
            return Err(Fault::refusal(format!("the broker refuses the topic {}: {reason}", quote(filter))));
        }
        let Subscription { filters, broker, .. } = &self.subscription;
        let mut subscribed = self.subscribed.lock();
        (subscribed.filters, subscribed.acknowledges) = (filters.clone(), broker.acknowledges);
        self.queue.link.connects();
        Ok(())
    }

    fn receive(&mut self, publish: Publish, too_long: Option<usize>) {
        let Publish { topic, payload, id, is_retained, is_redelivered } = publish;
        let hash = xxh3_64_with_seed(&payload, xxh3_64(topic.as_bytes()));
        let is_wanted = || self.subscription.filters.iter().any(|filter| topic::matches(filter, &topic));
        let is_stray = self.subscribed.lock().has_strays && !is_wanted();
        if is_stray {
            self.queue
                .link
                .report("it passes over topics that an earlier plan with its `client_id` has subscribed to");
        }
        let refusal = |bytes| format!("the message has {bytes} bytes; the limit is {MAX_MESSAGE_BYTES}");
        self.waiting = Some(Event::Message(Message {
            partition: (0, self.name.clone()),
            number: None,
            payload: too_long.map_or(Ok(payload), |bytes| Err(refusal(bytes))),
            details: [Value::Text(&topic), Value::Bool(is_retained), Value::Bool(is_redelivered)]
                .into_iter()
                .collect(),
            mark: Receipt { connection: self.connection, id, hash, is_redelivered, is_stray },
        }));
    }

    /// An id counts only on the connection that has brought it. The other messages come again.
    fn acknowledge(&self, receipts: &[Receipt], session: &mut Session) -> Result<(), Fault> {
        let mut owed = self.owed.lock();
        for id in receipts.iter().filter(|it| it.connection == self.connection).filter_map(|it| it.id) {
            owed.remove(&id);
            session.send(Outgoing::Acknowledge(id))?;
        }
        Ok(())
    }
}
