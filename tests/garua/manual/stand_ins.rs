//! What the manual's plans read and write: small files, and servers of the test's own in place of those that they name.

use std::cell::OnceCell;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;
use toml::Table;

use super::{in_repository, read};
use crate::connectors::http;
#[cfg(feature = "kafka")]
use crate::connectors::peers::kafka::{self, Kafka};
use crate::connectors::peers::mosquitto::Mosquitto;
use crate::connectors::peers::postgres::Postgres;
use crate::harness::secrets::{PASSWORD, secured};
use crate::harness::{Process, Scratch, lasting_port};
use crate::plans::own_code::with_python;

const FILES: &[(&str, &str)] = &[
    ("air.csv", "Date;Time;CO\n13/03/2024;18.00.00;2,6\n13/03/2024;19.00.00;-200\n"),
    ("levels.jsonl", r#"{"ts": 0, "tank": "north", "level": 80.5}"#),
    ("orders.jsonl", "{\"ts\": 0, \"id\": 1, \"amount\": 5}\n{\"ts\": 1, \"id\": 2, \"amount\": 7}"),
    ("payments.jsonl", r#"{"ts": 9, "id": 1, "amount": 5}"#),
    ("postgres.password", PASSWORD),
    ("readings/part-1.csv", "ts,sensor,temp\n2024-03-01T12:00:00Z,oven,-999\n"),
    ("requests.jsonl", r#"{"ts": 0, "user": "ann", "page": "/", "millis": 12}"#),
    ("sensors.csv", "sensor,room\noven,bakery\n"),
    ("stdin", "sensor,temp\noven,90\n"),
    ("trips.jsonl", r#"{"ts": 0, "driver": 7}"#),
];

const TABLES: &str = "CREATE SCHEMA reports;
    CREATE TABLE readings (id serial, sensor text, ts timestamptz DEFAULT now(), temp float8 DEFAULT 90)";

/// Offers a source without an end its record of this number. One that comes before the source is ready may be lost.
pub(super) type Feed<'a> = Box<dyn Fn(u64) + 'a>;

/// Each starts when a plan first needs it, if this machine has it.
#[derive(Default)]
pub(super) struct StandIns {
    mosquitto: OnceCell<Option<Mosquitto>>,
    postgres: OnceCell<Option<Postgres>>,
    #[cfg(feature = "kafka")]
    kafka: OnceCell<Kafka>,
}

/// It has the files and the secrets that the plans name.
pub(super) fn folder() -> Scratch {
    let mut scratch = secured();
    FILES.iter().for_each(|(name, content)| _ = scratch.write(name, content));
    for name in ["readings.jsonl", "examples/data/readings.jsonl"] {
        scratch.write(name, read("examples/data/readings.jsonl"));
    }
    let mut gzip = Command::new("gzip");
    gzip.arg(scratch.path("readings/part-1.csv"));
    Process::start(gzip).wait().expect(0, &[]);
    let secrets = ["API_KEY", "INGEST_TOKEN", "KAFKA_PASSWORD", "MQTT_PASSWORD"];
    scratch.variables.extend(secrets.map(|name| (name, PASSWORD.to_owned())));
    // The servers' authority becomes the system's.
    scratch.variables.push(("SSL_CERT_FILE", scratch.path("ca.pem").display().to_string()));
    scratch
}

/// An hour after the one before, so that windows close. It passes every filter.
fn reading(number: u64) -> String {
    let ts = 1_700_000_000_000 + number * 3_600_000;
    json!({"ts": ts, "event_id": number, "sensor": "oven", "temp": 90, "cents": 250, "level": "ERROR"})
        .to_string()
}

fn text(stage: &Table, key: &str) -> String {
    stage[key].as_str().unwrap().to_owned()
}

/// Puts this port of loopback in place of the host that the key names.
fn aim(stage: &mut Table, key: &str, port: u16) {
    let written = stage[key].as_str().unwrap_or_default();
    let start = written.find('@').map(|at| at + 1).or(written.find("://").map(|at| at + 3)).unwrap_or(0);
    let end = written[start..].find('/').map_or(written.len(), |at| start + at);
    stage[key] = format!("{}127.0.0.1:{port}{}", &written[..start], &written[end..]).into();
}

impl StandIns {
    /// Changes where the plan's stages lead, and as little else as it can. `None` if a server is missing.
    pub(super) fn connect(&self, plan: &mut Table, scratch: &mut Scratch) -> Option<Vec<Feed<'_>>> {
        let operators = plan.get("operators").map(ToString::to_string).unwrap_or_default();
        assert!(!operators.contains("://"), "nothing stands in for an operator's server yet");
        let mut feeds = Vec::new();
        for (section, stages) in
            plan.iter_mut().filter(|(key, _)| ["sources", "sinks"].contains(&key.as_str()))
        {
            for (_, stage) in stages.as_table_mut().unwrap().iter_mut() {
                let feed =
                    self.connect_stage(stage.as_table_mut().unwrap(), section == "sources", scratch)?;
                feeds.extend(feed.filter(|_| section == "sources"));
            }
        }
        Some(feeds)
    }

    fn connect_stage(
        &self,
        stage: &mut Table,
        is_source: bool,
        scratch: &mut Scratch,
    ) -> Option<Option<Feed<'_>>> {
        Some(match (&*text(stage, "type"), is_source) {
            ("generator" | "stdin" | "stdout" | "stream", _) => None,
            ("file", _) => file(stage, scratch),
            ("mqtt", _) => Some(self.mqtt(stage)?),
            ("postgres", _) => Some(self.postgres(stage)?),
            #[cfg(feature = "kafka")]
            ("kafka", _) => Some(self.kafka(stage)),
            #[cfg(not(feature = "kafka"))]
            ("kafka", _) => return None,
            ("tcp", true) => {
                let port = lasting_port();
                aim(stage, "listen", port);
                let send =
                    move |number| writeln!(TcpStream::connect(("127.0.0.1", port))?, "{}", reading(number));
                Some(Box::new(move |number| drop(send(number))))
            }
            ("tcp", false) => {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                aim(stage, "connect", listener.local_addr().unwrap().port());
                std::thread::spawn(move || std::io::copy(&mut listener.accept()?.0, &mut std::io::sink()));
                None
            }
            ("http", true) => {
                let port = lasting_port();
                aim(stage, "listen", port);
                Some(Box::new(move |number| drop(http::request(port, &http::post(""), &reading(number)))))
            }
            ("http", false) => {
                aim(stage, "url", http::Server::start(|_, _| "200 OK").port);
                None
            }
            ("multilang", _) => {
                let python = with_python()?;
                for script in ["sentences.py", "split.py"] {
                    scratch.write(script, python.read(script));
                }
                scratch.variables.extend(python.variables);
                None
            }
            // `video::cameras` has real cameras, in which nothing passes by.
            ("video", _) => {
                stage.retain(|key, _| !["url", "password"].contains(&key));
                stage.insert(
                    "path".into(),
                    in_repository("examples/data/crossing.mjpeg").to_str().unwrap().into(),
                );
                None
            }
            (other, _) => panic!("nothing stands in for a stage of type `{other}` yet"),
        })
    }

    fn mqtt(&self, stage: &mut Table) -> Option<Feed<'_>> {
        let broker = self.mosquitto.get_or_init(|| Mosquitto::start("")).as_ref()?;
        let port = if text(stage, "url").starts_with("mqtts:") { broker.tls_port } else { broker.open_port };
        aim(stage, "url", port);
        let topic = text(stage, "topic").replace(['+', '#'], "oven");
        Some(Box::new(move |number| broker.publish(&topic, reading(number).as_bytes(), &[])))
    }

    fn postgres(&self, stage: &mut Table) -> Option<Feed<'_>> {
        let start = || Postgres::start().inspect(|database| drop(database.sql(TABLES)));
        let database = self.postgres.get_or_init(start).as_ref()?;
        aim(stage, "url", database.port);
        stage["url"] = text(stage, "url").replace("/plant", "/postgres").into();
        Some(Box::new(|_| drop(database.sql("INSERT INTO readings (sensor) VALUES ('oven')"))))
    }

    /// Only a stage that logs in gets past the gate.
    #[cfg(feature = "kafka")]
    fn kafka(&self, stage: &mut Table) -> Feed<'_> {
        let broker = self.kafka.get_or_init(|| Kafka::start(1));
        if stage.contains_key("tls") {
            aim(stage, "brokers", broker.port);
            stage["topic"] = kafka::TOPIC.into();
        } else {
            aim(stage, "brokers", broker.mock.port);
        }
        Box::new(|number| broker.mock.produce(0, [reading(number)]))
    }
}

/// An absolute path starts at the scratch folder too.
fn file(stage: &mut Table, scratch: &Scratch) -> Option<Feed<'static>> {
    stage["path"] = text(stage, "path").trim_start_matches('/').into();
    stage.get("follow")?;
    let path = scratch.path(&text(stage, "path").replace('*', "1"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let log = OpenOptions::new().create(true).append(true).open(path).unwrap();
    Some(Box::new(move |number| (&log).write_all((reading(number) + "\n").as_bytes()).unwrap()))
}
