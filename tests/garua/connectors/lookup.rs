//! Looking records up in a file and in PostgreSQL.

use serde_json::json;

use super::conformance::{Peer, connection};
use super::peers::postgres::Postgres;
use crate::harness::secrets::secured;
use crate::harness::{Cluster, LISTENING, Scratch, field, wait_until};

#[test]
fn a_file_gives_each_record_the_fields_of_its_key() {
    let scratch = Scratch::new();
    scratch.write("in.jsonl", "{\"id\":\"1\"}\n{\"id\":\"x\"}\n{\"id\":null}\n{\"id\":\"2\"}\n");
    scratch.write("rooms.csv", "id;room;area\n1;hall;2,5\n2;lab;\n;none;1\n");
    let run = |keys: &str| {
        scratch.run(&format!(
            r#"sources.in = {{ type = "file", path = "in.jsonl" }}
               operators.it = {{ type = "lookup", inputs = ["in"], from = {{ type = "file", path = "rooms.csv" }}, {keys} }}
               sinks.out = {{ type = "stdout", inputs = ["it"] }}"#
        ))
    };
    let all = run("key = 'id'").rows();
    assert_eq!(
        (&all[0], field(&all, "room")),
        (&json!({"id": "1", "room": "hall", "area": 2.5}), json!(["hall", null, null, "lab"]))
    );
    assert_eq!(field(&run("key = 'id', unmatched = 'drop'").rows(), "id"), json!(["1", "2"]));
    run("key = 'id', unmatched = 'reject'").expect(0, &["2 records rejected", "no row for its key"]);
    scratch.write("in.jsonl", "{\"id\":1.4}\n{\"id\":2.0}\n");
    assert_eq!(field(&run("key = 'id'").rows(), "room"), json!([null, "lab"]));
    scratch.write("rooms.csv", "id,room\n1,hall\n2\n");
    run("key = 'id'").expect(1, &["rooms.csv:3"]);
    scratch.write("rooms.csv", "idd,room\n1,hall\n");
    run("key = 'id'").expect(2, &["the table has no field `id`"]);
    std::fs::remove_file(scratch.path("rooms.csv")).unwrap();
    run("key = 'id'").expect(2, &["rooms.csv does not exist"]);
}

#[test]
fn a_table_is_waited_for_is_refreshed_and_serves_while_its_database_is_down() {
    let Some(database) = Postgres::start() else { return };
    database.sql("CREATE TABLE rooms AS SELECT 0 AS k, 'hall' AS room, 1 AS unread");
    let mut cluster = Cluster::start_in(secured(), &["a1", "a2"]);
    let plan = format!(
        r#"adapt = false
           checkpoint_every = "100ms"
           sources.in = {{ type = "generator", rate = 100, set = {{ k = "0" }}, keep = ["n", "k"], place = {{ node = "a1" }} }}
           operators.it = {{ type = "lookup", inputs = ["in"], key = "k", refresh = "1s", start_on = "a1", from = {{ {}, table = "rooms", schema = {{ k = "int", room = "text" }} }} }}
           sinks.out = {{ type = "file", inputs = ["it"], path = "out.jsonl", place = {{ node = "a1" }} }}"#,
        database.keys()
    );
    database.restart(&|| {
        cluster.apply("p", &plan);
        wait_until("the cause", || connection(&cluster, "it").contains("refused"));
        cluster.move_to("p", "it", 0, "a2");
    });
    cluster.wait_for_output("out.jsonl");
    database.restart(&|| {
        wait_until("the outage", || connection(&cluster, "it").starts_with("not connected"));
        (0..3).for_each(|_| cluster.wait_for_output("out.jsonl"));
    });
    database.sql("UPDATE rooms SET room = 'lab'");
    wait_until("the new row", || cluster.scratch.read("out.jsonl").contains("lab"));
    cluster.restart_node("a2", LISTENING);
    cluster.wait_for_event("region-restarted");
    (0..2).for_each(|_| cluster.wait_for_output("out.jsonl"));
    let all = cluster.scratch.rows("out.jsonl");
    assert!(
        all.iter().zip(0..).all(|(row, n)| row["n"] == n && row["room"].is_string())
            && all[0]["room"] == "hall"
    );
}
