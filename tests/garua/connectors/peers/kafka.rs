//! librdkafka's mock cluster, behind a gate that adds what the mock lacks: TLS, SASL/PLAIN, and storing the offsets
//! that a transaction commits. The mock still shows the messages of a transaction that was aborted.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{LOGIN, accept_tls};
use crate::connectors::conformance::Peer;
use crate::harness::PATIENCE;
use crate::harness::secrets::PASSWORD;

pub(crate) const TOPIC: &str = "numbers";

const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const END_TXN: u8 = 26;
const TXN_OFFSET_COMMIT: u8 = 28;
const SASL_AUTHENTICATE: u8 = 36;

/// A mock cluster lives inside the client that has made it.
pub(crate) struct Mock {
    producer: BaseProducer,
    pub(crate) port: u16,
    partitions: i32,
}

pub(crate) struct Kafka {
    pub(crate) mock: Mock,
    pub(crate) port: u16,
    pub(crate) gate: Arc<Mutex<Gate>>,
}

#[derive(Default)]
pub(crate) struct Gate {
    pub(crate) mock_port: u16,
    is_down: bool,
    /// The next commit succeeds, but its answer is withheld; this is then set back.
    pub(crate) swallows_a_commit: bool,
    /// The group and offset of the open transaction.
    pending: Option<(String, i64)>,
}

fn consumer(port: u16, group: &str) -> BaseConsumer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", format!("127.0.0.1:{port}")).set("group.id", group);
    config
        .set("enable.partition.eof", "true")
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap()
}

impl Mock {
    pub(crate) fn start(partitions: i32) -> Self {
        let producer: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
        let cluster = producer.client().mock_cluster().unwrap();
        cluster.create_topic(TOPIC, partitions, 1).unwrap();
        let port = cluster.bootstrap_servers().rsplit(':').next().unwrap().parse().unwrap();
        drop(cluster);
        Self { producer, port, partitions }
    }

    pub(crate) fn produce(&self, partition: i32, payloads: impl IntoIterator<Item = String>) {
        for payload in payloads {
            self.producer
                .send(BaseRecord::to(TOPIC).partition(partition).key("k").payload(&payload))
                .unwrap();
        }
        self.producer.flush(PATIENCE).unwrap();
    }

    /// The keys and payloads of all messages.
    pub(crate) fn messages(&self) -> Vec<(String, String)> {
        let (consumer, mut list, mut all) =
            (consumer(self.port, "test"), TopicPartitionList::new(), Vec::new());
        (0..self.partitions).for_each(|it| list.add_partition_offset(TOPIC, it, Offset::Beginning).unwrap());
        consumer.assign(&list).unwrap();
        let mut unended = std::collections::BTreeSet::from_iter(0..self.partitions);
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
        while !unended.is_empty() {
            match consumer.poll(PATIENCE).unwrap() {
                Ok(message) => all.push((text(message.key()), text(message.payload()))),
                Err(rdkafka::error::KafkaError::PartitionEOF(partition)) => _ = unended.remove(&partition),
                Err(error) => panic!("{error}"),
            }
        }
        all
    }
}

impl Kafka {
    pub(crate) fn start(partitions: i32) -> Self {
        let (mock, listener) = (Mock::start(partitions), TcpListener::bind("127.0.0.1:0").unwrap());
        let gate = Arc::new(Mutex::new(Gate { mock_port: mock.port, ..Gate::default() }));
        let (port, shared) = (listener.local_addr().unwrap().port(), gate.clone());
        std::thread::spawn(move || {
            for (stream, gate) in listener.incoming().flatten().map(|stream| (stream, shared.clone())) {
                std::thread::spawn(move || relay(stream, port, &gate));
            }
        });
        Self { mock, port, gate }
    }

    pub(crate) fn keys(&self) -> String {
        format!(r#"type = "kafka", brokers = "127.0.0.1:{}", topic = "{TOPIC}", {LOGIN}"#, self.port)
    }
}

impl Peer for Kafka {
    fn restart(&self, meanwhile: &dyn Fn()) {
        self.gate.lock().unwrap().is_down = true;
        meanwhile();
        self.gate.lock().unwrap().is_down = false;
    }
}

fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(stream: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())?;
    stream.flush()
}

fn after(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).rposition(|window| window == wanted).map(|at| at + wanted.len())
}

fn relay(stream: TcpStream, own_port: u16, gate: &Mutex<Gate>) -> io::Result<()> {
    let mock_port = gate.lock().unwrap().mock_port;
    let (mut client, mut mock) = (accept_tls(stream), TcpStream::connect(("127.0.0.1", mock_port))?);
    let mut is_admitted = false;
    loop {
        let request = read_frame(&mut client)?;
        let (kind, version, correlation) = (request[1], request[3], &request[4..8]);
        let is_open = |gate: &Gate| !gate.is_down && gate.mock_port == mock_port;
        if !is_open(&gate.lock().unwrap()) {
            return Ok(());
        }
        let mut answer = match kind {
            SASL_HANDSHAKE => [correlation, b"\0\0\0\0\0\x01\0\x05PLAIN"].concat(),
            SASL_AUTHENTICATE => {
                is_admitted = request.ends_with(format!("\0garua\0{PASSWORD}").as_bytes());
                [
                    correlation,
                    if is_admitted { b"\0\0\xFF\xFF\0\0\0\0" } else { b"\0\x3A\0\x05wrong\0\0\0\0" },
                ]
                .concat()
            }
            _ if is_admitted || kind == API_VERSIONS => {
                write_frame(&mut mock, &request).and_then(|()| read_frame(&mut mock))?
            }
            _ => return Ok(()),
        };
        match kind {
            API_VERSIONS if answer[4..6] == [0, 0] => {
                let (count_at, tags): (_, &[u8]) = if version >= 3 { (6, &[0]) } else { (9, &[]) };
                answer[count_at] += 2;
                let added =
                    [&[0, SASL_HANDSHAKE, 0, 0, 0, 1], tags, &[0, SASL_AUTHENTICATE, 0, 0, 0, 0], tags]
                        .concat();
                answer.splice(count_at + 1..count_at + 1, added);
            }
            TXN_OFFSET_COMMIT => {
                let start = after(&request, b"garua-").unwrap() - "garua-".len();
                let group = &request[start..][..usize::from(request[start - 1]) - 1];
                let offset = &request[after(&request, TOPIC.as_bytes()).unwrap() + 5..][..8];
                gate.lock().unwrap().pending = Some((
                    String::from_utf8_lossy(group).into(),
                    i64::from_be_bytes(offset.try_into().unwrap()),
                ));
            }
            END_TXN => {
                let mut gate = gate.lock().unwrap();
                if let Some((group, offset)) = gate.pending.take().filter(|_| request.ends_with(&[1])) {
                    let mut list = TopicPartitionList::new();
                    list.add_partition_offset(TOPIC, 0, Offset::Offset(offset)).unwrap();
                    consumer(mock_port, &group).commit(&list, CommitMode::Sync).unwrap();
                    if std::mem::take(&mut gate.swallows_a_commit) {
                        drop(gate);
                        std::thread::sleep(Duration::from_secs(600));
                    }
                }
            }
            _ => {}
        }
        // The mock names its own address.
        let address = |port: u16| [b"127.0.0.1\0\0", &port.to_be_bytes()[..]].concat();
        while let Some(end) = after(&answer, &address(mock_port)) {
            answer[end - 2..end].copy_from_slice(&own_port.to_be_bytes());
        }
        write_frame(&mut client, &answer)?;
    }
}
