//! MQTT, in and out.

use serde_json::json;

use super::conformance::{self, connection, wait_for_connection};
use super::peers::mosquitto::Mosquitto;
use super::peers::postgres::Postgres;
use crate::harness::secrets::{PASSWORD, secured};
use crate::harness::{Cluster, LISTENING, field, rows, wait_until};

fn lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect()
}

fn source_conforms(version: &str) {
    let Some(broker) = Mosquitto::start("") else { return };
    let keys = format!(r#"{}, version = "{version}", topic = "plant/+/n", id = "n""#, broker.keys());
    conformance::source(&broker, &keys, &|numbers| broker.publish_lines("plant/a/n", &lines(numbers)));
}

#[test]
fn the_source_conforms_in_version_5() {
    source_conforms("5");
}

#[test]
fn the_source_conforms_in_version_3() {
    source_conforms("3.1.1");
}

#[test]
fn the_sink_conforms() {
    let Some(broker) = Mosquitto::start("") else { return };
    broker.subscribe("out");
    let keys = format!(r#"{}, topic = "out", format = "text""#, broker.keys());
    let received = || broker.received().iter().map(|line| line["out ".len()..].parse().unwrap()).collect();
    conformance::sink(&broker, &keys, false, &received);
}

#[test]
fn payloads_of_any_shape_become_records_or_are_rejected_alone() {
    let Some(broker) = Mosquitto::start("") else { return };
    let (cluster, keys) = (Cluster::start_in(secured(), &["a"]), broker.keys());
    broker.publish("json/old", b"{\"value\":1}", &["-r"]);
    let plan = format!(
        r#"checkpoint_every = "100ms"
           sources.json = {{ {keys}, topic = "json/#" }}
           sources.text = {{ {keys}, topic = ["text/a", "text/b"], format = "text", schema = {{ is_on = "bool", topic = "text" }}, qos = 0 }}
           sources.bytes = {{ {keys}, topic = "bytes", format = "bytes", details = [] }}
           sources.csv = {{ {keys}, topic = "csv", format = "csv", schema = {{ a = "int", b = "float" }} }}
           sources.senml = {{ {keys}, topic = "senml", format = "senml", schema = {{ temp = "float" }} }}
           sinks.bad = {{ type = "file", inputs = ["json.rejected"], path = "bad.jsonl" }}
        "#
    );
    let names = ["json", "text", "bytes", "csv", "senml"];
    let sinks = names.map(|name| {
        format!("sinks.{name}_out = {{ type = 'file', inputs = ['{name}'], path = '{name}.jsonl' }}\n")
    });
    cluster.apply("p", &(plan + &sinks.concat()));
    names.iter().for_each(|name| wait_for_connection(&cluster, name));
    for payload in [&b"21.5"[..], b"{\"value\":", &vec![b' '; 5 << 20], b"[{\"value\":2},\n{\"value\":3}]"] {
        broker.publish("json/a", payload, &[]);
    }
    broker.publish(
        &format!("json/{}", "t".repeat(5000)),
        format!("[{}0]", "0,".repeat(10_000)).as_bytes(),
        &[],
    );
    broker.publish("text/b", b"ON", &[]);
    broker.publish("bytes", b"\xFF\x00", &[]);
    broker.publish("csv", b"1;2,5", &[]);
    broker.publish("senml", br#"[{"bn":"dev:","n":"temp","v":23.1}]"#, &[]);
    let all = |name: &str, count: usize| {
        wait_until(name, || cluster.scratch.rows(&format!("{name}.jsonl")).len() >= count);
        cluster.scratch.rows(&format!("{name}.jsonl"))
    };
    assert_eq!(field(&all("json", 4), "value"), json!([1, 21.5, 2, 3]));
    assert_eq!(
        all("json", 4)[0],
        json!({"topic": "json/old", "retained": true, "redelivered": false, "value": 1})
    );
    assert_eq!(all("text", 1), [json!({"is_on": true, "topic": "text/b"})]);
    assert_eq!(all("bytes", 1), [json!({"value": "/wA="})]);
    assert_eq!(all("csv", 1), [json!({"a": 1, "b": 2.5})]);
    assert_eq!(all("senml", 1), [json!({"temp": 23.1})]);
    let bad = all("bad", 3);
    assert!(bad[2]["reason"].as_str().unwrap().contains("its 10001 records would take more"));
    assert!(
        bad[0]["origin"].as_str().unwrap().ends_with(":3, at json/a") && bad[0]["raw"] == "{\"value\":",
        "{bad:?}"
    );
    assert!(bad[1]["reason"].as_str().unwrap().contains("the limit is 4194304"), "{bad:?}");
}

#[test]
fn what_is_not_on_disk_is_not_acknowledged_and_comes_again_flagged() {
    let Some(broker) = Mosquitto::start("") else { return };
    let mut cluster = Cluster::start_in(secured(), &["a"]);
    let plan = format!(
        r#"sources.it = {{ {}, topic = "n", id = "n" }}
           sinks.out = {{ type = "file", inputs = ["it"], path = "out.jsonl" }}"#,
        broker.keys()
    );
    cluster.apply("p", &plan);
    wait_for_connection(&cluster, "it");
    broker.publish("n", b"{\"n\":0}", &["-r"]);
    wait_until("a record", || cluster.scratch.rows("out.jsonl").len() == 1);
    cluster.nodes["a"].signal(rustix::process::Signal::STOP);
    broker.publish_lines("n", &lines(0..3));
    cluster.restart_node("a", LISTENING);
    wait_until("the records", || cluster.scratch.rows("out.jsonl").len() >= 3);
    let all = cluster.scratch.rows("out.jsonl");
    assert_eq!(
        (field(&all, "n"), field(&all, "redelivered")),
        (json!([0, 1, 2]), json!([false, true, true]))
    );
    wait_until("the count", || cluster.instance("p", "it", 0)["dropped"].as_u64() >= Some(1));
}

#[test]
fn a_source_gives_only_its_own_topics_and_each_retained_message_once() {
    let Some(broker) = Mosquitto::start("") else { return };
    let cluster = Cluster::start_in(secured(), &["a"]);
    let apply = |topics: &str| {
        let plan = format!(
            "checkpoint_every = '100ms'
             sources.it = {{ {}, topic = {topics} }}
             sinks.out = {{ type = 'file', inputs = ['it'], path = 'out.jsonl' }}",
            broker.keys()
        );
        cluster.apply_file(&plan, "").expect(0, &[]);
        wait_for_connection(&cluster, "it");
    };
    let topics = |count: usize| {
        wait_until("the records", || cluster.scratch.rows("out.jsonl").len() >= count);
        field(&cluster.scratch.rows("out.jsonl"), "topic")
    };
    apply("'old/#'");
    cluster.garua("delete p").expect(0, &[]);
    ["old/a", "one", "two"].iter().for_each(|topic| broker.publish(topic, b"1", &["-r"]));
    apply("'one'");
    assert_eq!(topics(1), json!(["one"]));
    apply("['one', 'two']");
    assert_eq!(topics(2), json!(["one", "two"]));
}

#[test]
fn a_value_stays_one_level_of_its_topic_and_a_message_that_is_too_long_is_rejected_alone() {
    let Some(broker) = Mosquitto::start("max_packet_size 1000\nqueue_qos0_messages true") else { return };
    broker.subscribe("#");
    let scratch = secured();
    let records = [
        json!({"k": "a/+#%", "v": 1}),
        json!({"k": "$SYS", "v": 2}),
        json!({"k": null, "v": 3}),
        json!({"k": "k".repeat(2000), "v": 4}),
    ];
    scratch.write("in.jsonl", records.map(|record| format!("{record}\n")).concat());
    for (topic, more) in [("{k}/v", ""), ("all/{+k}", ", qos = 0")] {
        let plan = format!(
            r#"sources.in = {{ type = "file", path = "in.jsonl" }}
               sinks.out = {{ {}, inputs = ["in"], topic = "{topic}", format = "text", field = "v"{more} }}"#,
            broker.keys()
        );
        scratch.run(&plan).expect(0, &["2 records rejected", "`k` is null", "over 1000 bytes"]);
    }
    assert_eq!(broker.received(), ["a%2F%2B%23%25/v 1", "%24SYS/v 2", "all/a/%2B%23% 1", "all/$SYS 2"]);
}

#[test]
fn a_secret_is_read_again_at_each_connect_and_shows_nowhere() {
    let Some(broker) = Mosquitto::start("") else { return };
    let plan = format!(
        "sources.it = {{ {}, topic = 'n' }}\nsinks.out = {{ type = 'stdout', inputs = ['it'] }}",
        broker.keys()
    );
    let cluster = Cluster::start_in(secured(), &["a"]);
    cluster.scratch.run(&plan.replace("ca.pem", "other-ca.pem")).expect(1, &["TLS", "UnknownIssuer"]);
    cluster.scratch.write("password", "s3c-old").run(&plan).expect(1, &["NotAuthorized", "`password`"]);
    cluster.apply("p", &plan);
    wait_until("the refusal", || connection(&cluster, "it").contains("NotAuthorized"));
    cluster.scratch.write("password", PASSWORD);
    wait_for_connection(&cluster, "it");
    broker.publish("n", b"1", &[]);
    wait_until("a record", || !rows(&cluster.nodes["a"].stdout()).is_empty());
    let shown = [
        cluster.get("/v1/plans/p").to_string(),
        cluster.get("/v1/events").to_string(),
        cluster.nodes["a"].stderr(),
    ];
    assert!(!shown.concat().contains("s3c"));
}

#[test]
fn the_example_averages_at_the_edge_into_postgresql() {
    let (Some(broker), Some(database)) = (Mosquitto::start(""), Postgres::start()) else { return };
    let cluster = Cluster::start(&["plant", "cloud"]);
    cluster.scratch.write("postgres.password", PASSWORD);
    let plan = include_str!("../../../examples/edge-averages/plan.toml")
        .replace("edge-averages", "p")
        .replace("localhost:1883", &format!("127.0.0.1:{}", broker.open_port))
        .replace("localhost:5432", &format!("127.0.0.1:{}", database.port));
    cluster.apply("p", &plan);
    wait_for_connection(&cluster, "readings");
    for (sensor, time, temp) in
        [("a", "00:10", 20), ("b", "00:20", 30), ("a", "00:30", 23), ("a", "00:30", 23), ("a", "01:06", 0)]
    {
        let reading = json!({"ts": format!("2024-03-01T12:{time}Z"), "temp": temp});
        broker.publish(&format!("sensors/{sensor}"), reading.to_string().as_bytes(), &[]);
    }
    wait_for_connection(&cluster, "averages");
    let averages =
        || database.sql("SELECT sensor, window_start, readings, avg_temp FROM averages ORDER BY 1");
    wait_until("both sensors", || averages().len() == 2);
    assert_eq!(averages(), ["a|2024-03-01 12:00:00+00|2|21.5", "b|2024-03-01 12:00:00+00|1|30"]);
}
