//! The `kafka` sink. To write exactly once, it commits its count of records in the same transaction, as the offset
//! of a consumer group that is named after the writer.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::Schema;
use garua_services::courier::{self, Load, Packing};
use garua_services::{Destination, Fault, Link, inspect_credentials};
use garua_stage::{Define, Host, SinkDefinition, StageType, fields};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::aside::Aside;
use crate::cluster::{Cluster, TIMEOUT, topic};
use crate::ear::{Ear, fault};

pub(crate) const TYPE: StageType = StageType {
    name: "kafka",
    summary: "Writes each record to a Kafka topic.",
    keys: &[
        &[
            crate::cluster::BROKERS,
            required("topic", Kind::Text, "\"results\"", "The topic to write to."),
            optional("key", Kind::Field, "\"sensor\"", "The field that is each message's key."),
        ],
        courier::PACKING_KEYS,
        garua_services::LOGIN_KEYS,
        &[crate::cluster::SASL],
    ],
    define: Define::Sink(define),
    inspect: Some(inspect_credentials),
};

/// For one batch, and so for its transaction.
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);

/// Only a new client reads the secrets again.
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone)]
struct Target {
    cluster: Cluster,
    topic: String,
    host: Host,
    link: Link,
}

struct KafkaSink {
    target: Target,
    connection: Option<Connection>,
}

struct Connection {
    producer: Arc<Aside<ThreadedProducer<Reports>>>,
    /// In transactions: the writer's group, and the count that it has stored.
    progress: Option<(Arc<ConsumerGroupMetadata>, i64)>,
}

/// By row, what has become of each message.
struct Reports {
    ear: Ear,
    by_row: Mutex<BTreeMap<usize, Option<KafkaError>>>,
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let (cluster, topic) = (Cluster::read(settings)?, topic(&settings.require("topic", "\"results\"")?)?);
    let key = match fields::key(settings, input)?[..] {
        [] => None,
        [field] => Some(field),
        _ => return Err(settings.error_at("key", "it is one field").with_fix("join them in a `map` stage")),
    };
    let packing = Packing::read(settings, input)?.addressed(move |columns, row| {
        Ok(key.and_then(|at| Packing::bare(&columns[at], row)).map(String::into_bytes))
    });
    Ok(courier::define(packing, move |opening| {
        let link = Link::new(opening, &cluster.brokers);
        let target = Target {
            cluster: cluster.clone(),
            topic: topic.clone(),
            host: opening.host.clone(),
            link: link.clone(),
        };
        Ok((KafkaSink { target, connection: None }, link))
    }))
}

impl Destination for KafkaSink {
    const COMMITS: bool = true;

    fn place(&self) -> String {
        self.target.topic.clone()
    }

    async fn deliver(&mut self, load: &mut Load) -> Result<(), Fault> {
        let (target, kept, mut own) = (self.target.clone(), self.connection.take(), take(load));
        let work = tokio::task::spawn_blocking(move || (target.deliver(kept, &mut own), own));
        let (connection, own) =
            work.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        *load = own;
        self.connection = connection?;
        Ok(())
    }
}

impl Target {
    /// After any fault it connects anew, which settles the transaction that was open and tells how that ended.
    fn deliver(&self, kept: Option<Connection>, load: &mut Load) -> Result<Option<Connection>, Fault> {
        let writer = load.ledger.as_ref().map(|ledger| ledger.writer());
        let kept = kept.filter(|it| it.progress.is_some() == writer.is_some());
        let mut connection = kept.map_or_else(|| self.connect(writer), Ok)?;
        let Connection { producer, progress } = &mut connection;
        let explain = |error| producer.context().ear.explain(fault(error));
        let (Some(ledger), Some((group, stored))) = (&mut load.ledger, progress) else {
            let (outcome, reports) = self.produce(producer, load);
            load.items.retain(|item| !matches!(reports.get(&item.row), Some(None)));
            return outcome.map_err(explain).map(|()| Some(connection));
        };
        if !ledger.pass_over(*stored, &mut load.items) {
            return Ok(None);
        }
        if !load.items.is_empty() {
            let count = ledger.count();
            producer.begin_transaction().map_err(explain)?;
            self.produce(producer, load).0.map_err(explain)?;
            self.send_count(producer, group, count)?;
            producer.commit_transaction(TIMEOUT).map_err(explain)?;
            *stored = count;
            load.items.clear();
        }
        Ok(Some(connection))
    }

    /// If it loses all brokers at this point, librdkafka ignores its timeout and connects to none until something
    /// else needs one. So another thread makes the call, and this one asks for metadata meanwhile.
    fn send_count(
        &self,
        producer: &Arc<Aside<ThreadedProducer<Reports>>>,
        group: &Arc<ConsumerGroupMetadata>,
        count: i64,
    ) -> Result<(), Fault> {
        let (mut offsets, (done, outcome)) = (TopicPartitionList::new(), mpsc::channel());
        offsets.add_partition_offset(&self.topic, 0, Offset::Offset(count)).map_err(fault)?;
        let (sender, group, began) = (producer.clone(), group.clone(), Instant::now());
        std::thread::Builder::new()
            .spawn(move || _ = done.send(sender.send_offsets_to_transaction(&offsets, &group, TIMEOUT)))?;
        loop {
            match outcome.recv_timeout(TIMEOUT / 10) {
                Ok(sent) => return sent.map_err(|error| producer.context().ear.explain(fault(error))),
                // Without brokers there is nothing else to do, and giving up would leave that thread behind.
                Err(mpsc::RecvTimeoutError::Timeout)
                    if producer.client().fetch_metadata(Some(&self.topic), TIMEOUT / 10).is_err()
                        && began.elapsed() < GIVE_UP_AFTER
                        || began.elapsed() < 2 * TIMEOUT => {}
                Err(_) => return Err(Fault::passing("its transaction did not end in time")),
            }
        }
    }

    fn connect(&self, writer: Option<&str>) -> Result<Connection, Fault> {
        let (common, ear) = (self.cluster.config(&self.host)?, Ear::new(&self.link));
        let (mut config, timeout) = (common.clone(), BATCH_TIMEOUT.as_millis().to_string());
        // The partitioner is that of Java's client, so that a key lands where other programs put it.
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("compression.type", "lz4");
        config.set("message.timeout.ms", &timeout);
        if let Some(writer) = writer {
            config.set("transactional.id", writer).set("transaction.timeout.ms", &timeout);
        }
        let reports = Reports { ear: ear.clone(), by_row: Mutex::default() };
        let producer = Arc::new(Aside::<ThreadedProducer<Reports>>::new(
            config.create_with_context(reports).map_err(fault)?,
        ));
        let explain = |error| ear.explain(fault(error));
        ear.greet(producer.client(), &self.topic, || {})?;
        let Some(writer) = writer else { return Ok(Connection { producer, progress: None }) };

        producer.init_transactions(2 * TIMEOUT).map_err(explain)?;
        let mut config = common;
        config
            .set("group.id", writer)
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed");
        let consumer =
            Aside::<BaseConsumer<Ear>>::new(config.create_with_context(ear.clone()).map_err(fault)?);
        let mut asked = TopicPartitionList::new();
        asked.add_partition(&self.topic, 0);
        let answer = consumer.committed_offsets(asked, TIMEOUT).map_err(explain)?;
        let found = answer
            .find_partition(&self.topic, 0)
            .ok_or_else(|| Fault::passing("it does not tell the count"))?;
        found.error().map_err(explain)?;
        let stored = if let Offset::Offset(count) = found.offset() { count } else { 0 };
        let group = consumer.group_metadata().ok_or_else(|| Fault::passing("it does not tell the group"))?;
        Ok(Connection { producer, progress: Some((Arc::new(group), stored)) })
    }

    /// Sends all the items, and removes those that are too long.
    fn produce(
        &self,
        producer: &ThreadedProducer<Reports>,
        load: &mut Load,
    ) -> (Result<(), KafkaError>, BTreeMap<usize, Option<KafkaError>>) {
        let mut outcome = Ok(());
        load.items.retain(|item| {
            let mut record =
                BaseRecord::<[u8], [u8], _>::with_opaque_to(&self.topic, item.row).payload(&item.body[..]);
            record.key = item.address.as_deref();
            match outcome.is_ok().then(|| producer.send(record).map_err(|(error, _)| error)) {
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::MessageSizeTooLarge) => {
                    load.refused
                        .push((item.row, "Kafka takes no message of over 1,000,000 bytes".to_owned()));
                    return false;
                }
                Some(Err(error)) => outcome = Err(error),
                _ => {}
            }
            true
        });
        let outcome = outcome.and(producer.flush(BATCH_TIMEOUT + TIMEOUT));
        let reports = take(&mut *producer.context().by_row.lock());
        (reports.values().flatten().next().cloned().map_or(outcome, Err), reports)
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.ear.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.ear.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, row: usize) {
        let error = result.as_ref().err().map(|(error, _)| error.clone());
        self.by_row.lock().insert(row, error);
    }
}
