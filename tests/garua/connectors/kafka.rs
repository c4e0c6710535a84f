//! Kafka, in and out.

use serde_json::json;

use super::conformance::{self, wait_for_connection};
use super::peers::kafka::{Kafka, Mock};
use crate::harness::secrets::secured;
use crate::harness::{Cluster, LISTENING, field, rows, wait_until};

fn objects(numbers: std::ops::Range<u64>) -> impl Iterator<Item = String> {
    numbers.map(|n| format!(r#"{{"n":{n}}}"#))
}

fn numbers(kafka: &Kafka) -> Vec<u64> {
    let all = kafka.mock.messages().into_iter();
    all.map(|(_, payload)| rows(&(payload + "\n"))[0]["n"].as_u64().unwrap()).collect()
}

#[test]
fn the_source_conforms() {
    let kafka = Kafka::start(1);
    conformance::source(&kafka, &kafka.keys(), &|numbers| kafka.mock.produce(0, objects(numbers)));
}

/// It is not exact here only because the mock shows aborted messages.
#[test]
fn the_sink_conforms() {
    let kafka = Kafka::start(2);
    conformance::sink(&kafka, &kafka.keys(), false, &|| numbers(&kafka));
}

#[test]
fn a_transaction_that_committed_just_before_a_crash_is_not_repeated() {
    let (kafka, mut cluster) = (Kafka::start(2), Cluster::start_in(secured(), &["a"]));
    kafka.gate.lock().unwrap().swallows_a_commit = true;
    let plan = format!(
        r#"sources.numbers = {{ type = "generator", count = 500, rate = 500, set = {{ k = "'k' || CAST(n % 2 AS text)" }}, keep = ["n", "k"] }}
           sinks.it = {{ {}, inputs = ["numbers"], key = "k" }}"#,
        kafka.keys()
    );
    cluster.apply("p", &plan);
    wait_until("the commit", || !kafka.gate.lock().unwrap().swallows_a_commit);
    assert!(!numbers(&kafka).is_empty());
    cluster.restart_node("a", LISTENING);
    cluster.wait_for_state("p", "finished");
    let mut all = numbers(&kafka);
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..500));
    assert!(kafka.mock.messages().iter().all(|(key, payload)| payload.contains(&format!(r#""k":"{key}""#))));
}

#[test]
fn a_new_partition_is_found_and_read_from_its_first_record() {
    let (kafka, grown, cluster) = (Kafka::start(1), Mock::start(2), Cluster::start_in(secured(), &["a"]));
    [&kafka.mock, &grown].iter().for_each(|mock| mock.produce(0, objects(0..3)));
    grown.produce(1, objects(10..12));
    let plan = format!(
        r#"sources.it = {{ {}, start = "latest", discover_every = "100ms", schema = {{ n = "int" }}, details = ["kafka_partition", "kafka_offset", "kafka_key"] }}
           sinks.out = {{ type = "file", inputs = ["it"], path = "out.jsonl" }}"#,
        kafka.keys()
    );
    cluster.apply("p", &plan);
    wait_for_connection(&cluster, "it");
    [&kafka.mock, &grown].iter().for_each(|mock| mock.produce(0, objects(3..4)));
    wait_until("a record", || !cluster.scratch.rows("out.jsonl").is_empty());
    // The mock cannot add a partition, so another takes its place.
    kafka.gate.lock().unwrap().mock_port = grown.port;
    wait_until("the new partition", || cluster.scratch.rows("out.jsonl").len() >= 3);
    let all = cluster.scratch.rows("out.jsonl");
    assert_eq!(field(&all, "n"), json!([3, 10, 11]));
    assert_eq!(all[2], json!({"n": 11, "kafka_partition": 1, "kafka_offset": 1, "kafka_key": "k"}));
}

#[test]
fn a_partition_that_is_read_later_is_not_late() {
    let (kafka, scratch) = (Kafka::start(2), secured());
    let readings = || (0..2000).map(|second| format!(r#"{{"ts":{}}}"#, second * 1000));
    kafka.mock.produce(0, readings());
    let running = scratch.start(&format!(
        r#"sources.it = {{ {}, schema = {{ ts = "timestamp" }}, time = {{ field = "ts" }} }}
           operators.counts = {{ type = "window", inputs = ["it"], size = "1000s", aggregate = {{ n = "count(*)" }} }}
           sinks.all = {{ type = "file", inputs = ["it"], path = "all.jsonl" }}
           sinks.out = {{ type = "stdout", inputs = ["counts"] }}"#,
        kafka.keys()
    ));
    wait_until("the first partition", || scratch.rows("all.jsonl").len() == 2000);
    kafka.mock.produce(1, readings());
    wait_until("a window", || scratch.rows("all.jsonl").len() == 4000 && !rows(&running.stdout()).is_empty());
    assert_eq!(field(&running.interrupt().rows(), "n"), json!([2000, 2000]));
}

#[test]
fn a_wrong_password_is_named() {
    let (kafka, scratch) = (Kafka::start(1), secured());
    let plan =
        format!("sources.it = {{ {} }}\nsinks.out = {{ type = 'stdout', inputs = ['it'] }}", kafka.keys());
    scratch.write("password", "s3c-other").run(&plan).expect(1, &["SASL authentication error"]);
}
