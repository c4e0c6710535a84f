//! The `kafka` source. It joins no consumer group: its offsets lie in its checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Setting};
use garua_record::encoding::{decode, encode};
use garua_record::time::{HOUR, MILLISECOND, RANGE};
use garua_record::{FieldType, Value};
use garua_services::intake::{self, Detail, Event, MAX_MESSAGE_BYTES, Message, Outcome, Queue, Reading};
use garua_services::{Fault, Feed, Link, inspect_credentials};
use garua_stage::{Define, Host, PartitionId, SourceDefinition, SourceSetup, StageType};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use crate::aside::Aside;
use crate::cluster::{Cluster, TIMEOUT, topic};
use crate::ear::{Ear, fault};

pub(crate) const TYPE: StageType = StageType {
    name: "kafka",
    summary: "Reads topics of a Kafka cluster.",
    keys: &[
        &[
            crate::cluster::BROKERS,
            required("topic", Kind::Texts, "[\"readings\"]", "The topics to read."),
            optional("start", Kind::Choice, "\"latest\"", "Where it begins when it first runs.")
                .by_default("\"earliest\"")
                .among(&["earliest", "latest"]),
            optional("discover_every", Kind::Duration, "\"1m\"", "How often it looks for new partitions.")
                .by_default("\"10s\""),
        ],
        intake::MESSAGE_KEYS,
        &[intake::DETAILS_KEY.among(&[
            "kafka_topic",
            "kafka_partition",
            "kafka_offset",
            "kafka_key",
            "kafka_time",
        ])],
        garua_services::LOGIN_KEYS,
        &[crate::cluster::SASL],
    ],
    define: Define::Source(define),
    inspect: Some(inspect_credentials),
};

const DETAILS: [Detail; 5] = [
    Detail { name: "kafka_topic", kind: FieldType::Text, is_usual: false },
    Detail { name: "kafka_partition", kind: FieldType::Int, is_usual: false },
    Detail { name: "kafka_offset", kind: FieldType::Int, is_usual: false },
    Detail { name: "kafka_key", kind: FieldType::Text, is_usual: false },
    Detail { name: "kafka_time", kind: FieldType::Timestamp, is_usual: false },
];

/// It sees this often whether its source is gone.
const POLL: Duration = Duration::from_millis(100);

/// By partition, the next offset. It is `None` until the first partitions are known.
type Offsets = Option<BTreeMap<PartitionId, i64>>;

#[derive(Clone)]
struct Subscription {
    cluster: Cluster,
    topics: Vec<String>,
    starts_at_end: bool,
    discover_every: Duration,
}

#[derive(Clone)]
struct KafkaFeed {
    subscription: Subscription,
    host: Host,
    group: String,
    index: u32,
    instances: u32,
    /// After what was handed on.
    taken: Arc<Mutex<Offsets>>,
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let settings = setup.settings;
    let listed: Vec<Setting> = settings.require("topic", "\"readings\"")?;
    let topics: BTreeSet<String> = listed.iter().map(topic).collect::<Result<_, _>>()?;
    let discover_every = settings.duration_within("discover_every", 100 * MILLISECOND..=HOUR)?;
    if topics.is_empty() {
        return Err(settings.error_at("topic", "it is empty").with_fix("name one"));
    }
    let subscription = Subscription {
        cluster: Cluster::read(settings)?,
        topics: topics.into_iter().collect(),
        starts_at_end: settings.choose("start", &[("earliest", false), ("latest", true)])?.unwrap_or(false),
        discover_every: discover_every.map_or(Duration::from_secs(10), Duration::from),
    };
    let origin = format!("Kafka's {}", subscription.topics.join(", "));
    let definition = intake::define(Reading::new(setup, &DETAILS)?, origin, move |opening| {
        let feed = KafkaFeed {
            subscription: subscription.clone(),
            host: opening.host.clone(),
            group: format!("garua-{}-{}", opening.plan, opening.stage),
            index: opening.index,
            instances: opening.instances,
            taken: Arc::new(Mutex::new(opening.position.map(decode).transpose()?.flatten())),
        };
        Ok((feed, Link::new(opening, &subscription.cluster.brokers)))
    });
    Ok(SourceDefinition { single: None, ..definition })
}

impl Feed for KafkaFeed {
    type Mark = (PartitionId, i64);

    const PATIENCE: Option<usize> = None;

    fn run(&mut self, queue: Queue<Self::Mark>) -> impl Future<Output = ()> + Send + 'static {
        let (feed, mut read) = (self.clone(), self.taken.lock().clone());
        let reading = tokio::task::spawn_blocking(move || {
            while let Err(fault) = feed.consume(&mut read, &queue)
                && queue.recover_blocking(&fault).is_ok()
            {}
        });
        async { _ = reading.await }
    }

    fn took(&mut self, (partition, offset): &mut Self::Mark, _: Outcome) {
        self.taken.lock().get_or_insert_default().insert(*partition, *offset + 1);
    }

    fn position(&self, _: &[Self::Mark]) -> Vec<u8> {
        encode(&*self.taken.lock())
    }
}

/// Has its errors heard. Its messages are dropped, so it must have none yet, or be on its way out.
fn drain(consumer: &BaseConsumer<Ear>) {
    (0..64).take_while(|_| consumer.poll(POLL / 10).is_some()).for_each(drop);
}

fn partition_id(topic: usize, partition: i32) -> PartitionId {
    (topic as u64) << 32 | u64::from(partition.unsigned_abs())
}

impl KafkaFeed {
    /// `read` is after what was put in the queue. It ends well only with the source.
    fn consume(&self, read: &mut Offsets, queue: &Queue<(PartitionId, i64)>) -> Result<(), Fault> {
        let (mut config, ear) = (self.subscription.cluster.config(&self.host)?, Ear::new(&queue.link));
        config
            .set("group.id", &self.group)
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest");
        config.set("isolation.level", "read_committed").set("queued.max.messages.kbytes", "4096");
        config.set("fetch.queue.backoff.ms", "10");
        let consumer =
            Aside::<BaseConsumer<Ear>>::new(config.create_with_context(ear.clone()).map_err(fault)?);
        ear.greet(consumer.client(), &self.subscription.topics[0], || drain(&consumer))?;
        let (mut names, mut discover_at) = (BTreeMap::new(), Instant::now());
        while queue.check().is_ok() {
            if Instant::now() >= discover_at {
                let found = self.discover(&consumer, read, &names).map_err(|fault| {
                    drain(&consumer);
                    ear.explain(fault)
                })?;
                queue.link.works();
                for (id, name) in found {
                    let _ = queue.send_blocking(Event::Began(id, name.clone()));
                    names.insert(id, name);
                }
                discover_at = Instant::now() + self.subscription.discover_every;
            }
            match consumer.poll(POLL) {
                Some(Ok(message)) => {
                    let Some(message) = self.convert(&message, &names) else { continue };
                    read.get_or_insert_default().insert(message.mark.0, message.mark.1 + 1);
                    let _ = queue.send_blocking(Event::Message(message));
                }
                // The client mends most by itself. Discovering tells whether it has.
                Some(Err(error)) => {
                    if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
                        queue.link.report(&ear.explain(fault(error)).cause);
                    }
                    discover_at = discover_at.min(Instant::now() + POLL);
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Starts on its partitions that are not `known`. One that has come since the source began is read from its start.
    fn discover(
        &self,
        consumer: &BaseConsumer<Ear>,
        read: &mut Offsets,
        known: &BTreeMap<PartitionId, Arc<str>>,
    ) -> Result<Vec<(PartitionId, Arc<str>)>, Fault> {
        let (mut found, mut list, mut ends) = (Vec::new(), TopicPartitionList::new(), BTreeMap::new());
        for (position, topic) in self.subscription.topics.iter().enumerate() {
            let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).map_err(fault)?;
            for described in metadata.topics() {
                if let Some(error) = described.error() {
                    let cause = fault(KafkaError::MetadataFetch(error.into())).cause;
                    return Err(Fault::refusal(format!("the topic `{topic}` cannot be read: {cause}")));
                }
                for partition in described.partitions().iter().map(|partition| partition.id()) {
                    let id = partition_id(position, partition);
                    if known.contains_key(&id)
                        || (position as u32 + partition.unsigned_abs()) % self.instances != self.index
                    {
                        continue;
                    }
                    if read.is_none() && self.subscription.starts_at_end {
                        ends.insert(
                            id,
                            consumer.fetch_watermarks(topic, partition, TIMEOUT).map_err(fault)?.1,
                        );
                    }
                    let next = read.as_ref().unwrap_or(&ends).get(&id).copied();
                    list.add_partition_offset(
                        topic,
                        partition,
                        next.map_or(Offset::Beginning, Offset::Offset),
                    )
                    .map_err(fault)?;
                    found.push((id, format!("{topic}/{partition}").into()));
                }
            }
        }
        if !found.is_empty() {
            consumer.incremental_assign(&list).map_err(fault)?;
        }
        self.taken.lock().get_or_insert_with(|| ends.clone());
        read.get_or_insert(ends);
        Ok(found)
    }

    fn convert(
        &self,
        message: &BorrowedMessage<'_>,
        names: &BTreeMap<PartitionId, Arc<str>>,
    ) -> Option<Message<(PartitionId, i64)>> {
        let topic = self.subscription.topics.iter().position(|topic| topic == message.topic())?;
        let (id, payload) = (partition_id(topic, message.partition()), message.payload().unwrap_or_default());
        let key = message.key().map(String::from_utf8_lossy);
        let time = message.timestamp().to_millis().and_then(|millis| millis.checked_mul(MILLISECOND));
        let details = [
            Value::Text(message.topic()),
            Value::Int(message.partition().into()),
            Value::Int(message.offset()),
            key.as_deref().map_or(Value::Null, Value::Text),
            time.filter(|time| RANGE.contains(time)).map_or(Value::Null, Value::Timestamp),
        ];
        Some(Message {
            partition: (id, names.get(&id)?.clone()),
            number: Some(message.offset()),
            payload: match payload.len() {
                ..=MAX_MESSAGE_BYTES => Ok(payload.to_vec().into()),
                bytes => Err(format!("the message has {bytes} bytes; the limit is {MAX_MESSAGE_BYTES}")),
            },
            details: details.into_iter().collect(),
            mark: (id, message.offset()),
        })
    }
}
