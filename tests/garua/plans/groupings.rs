//! Which instance gets which record.

use serde_json::{Value, json};

use crate::harness::{Cluster, Scratch};

#[test]
fn each_grouping_deals_records_as_it_says() {
    let groupings = [
        ("shuffle", r#""shuffle""#),
        ("all", r#""all""#),
        ("global", r#""global""#),
        ("fields", r#"{ fields = ["half"] }"#),
        ("custom", r#"{ custom = "n < 90" }"#),
        ("direct", r#"{ direct = "n / 90 + n / 100 + n / 110" }"#),
    ];
    let mut plan = r#"sources.in = { type = "generator", count = 120, set = { half = "n % 2" } }"#.to_owned();
    for (name, grouping) in groupings {
        plan += &format!(
            "\nsinks.{name} = {{ type = \"stdout\", inputs = [\"in\"], parallelism = 3, grouping = {grouping} }}"
        );
    }
    let cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &plan);
    cluster.wait_for_state("p", "finished");

    let taken =
        |stage| [0, 1, 2].map(|index| cluster.instance("p", stage, index)["records_in"].as_u64().unwrap());
    assert_eq!(taken("shuffle"), [40, 40, 40]);
    assert_eq!(taken("all"), [120, 120, 120]);
    assert_eq!(taken("global"), [120, 0, 0]);
    assert_eq!(taken("direct"), [90, 10, 10]);
    assert_eq!(cluster.instance("p", "in", 0)["rejected"], 10, "instance 3 does not exist");
    for (stage, whole_groups) in [("fields", &[0, 60, 120][..]), ("custom", &[0, 30, 90, 120])] {
        assert_eq!(taken(stage).iter().sum::<u64>(), 120);
        assert!(taken(stage).iter().all(|count| whole_groups.contains(count)), "{stage}: {:?}", taken(stage));
    }
}

#[test]
fn parallel_stages_keep_each_keys_records_in_order() {
    let finished = Scratch::new().run(
        r#"sources.in = { type = "generator", count = 60000, set = { key = "n % 10" } }
           operators.before = { type = "map", inputs = ["in"], drop = ["ts"], parallelism = 4 }
           operators.counted = { type = "running", inputs = ["before"], key = ["key"], aggregate = { seen = "count(*)" }, parallelism = 2 }
           operators.after = { type = "filter", inputs = ["counted"], where = "true", parallelism = 3 }
           sinks.out = { type = "stdout", inputs = ["after"] }"#,
    );
    let mut seen = [0; 10];
    for row in finished.rows() {
        let key = row["key"].as_u64().unwrap();
        let count = &mut seen[key as usize];
        assert_eq!(row, json!({"n": 10 * *count + key, "key": key, "seen": *count + 1}));
        *count += 1;
    }
    assert_eq!(seen, [6000; 10]);
}

#[test]
fn check_says_where_a_keys_records_can_overtake_each_other() {
    let diamond = r#"{ type = "map", inputs = ["low", "high"] }
        operators.low = { type = "filter", inputs = ["in"], where = "a < 2" }
        operators.high = { type = "filter", inputs = ["in"], where = "a >= 2" }"#;
    for (between, can_overtake) in [
        (r#"{ type = "map", inputs = ["in"], parallelism = 2 }"#, false),
        (
            r#"{ type = "running", inputs = ["in"], key = ["b"], aggregate = { c = "count(*)" }, parallelism = 2 }"#,
            false,
        ),
        (
            r#"{ type = "running", inputs = ["in"], key = ["a"], aggregate = { c = "count(*)" }, parallelism = 2 }"#,
            true,
        ),
        (r#"{ type = "map", inputs = ["in"], parallelism = 2, grouping = "shuffle" }"#, true),
        (diamond, true),
    ] {
        let plan = format!(
            r#"sources.in = {{ type = "generator", set = {{ a = "n % 5", b = "n % 3" }} }}
               operators.between = {between}
               operators.last = {{ type = "running", inputs = ["between"], key = ["b"], aggregate = {{ d = "count(*)" }} }}
               sinks.out = {{ type = "stdout", inputs = ["last"] }}"#
        );
        let checked = Scratch::new().write("plan.toml", plan).garua("check plan.toml");
        assert_eq!(
            checked.expect(0, &[]).stdout.contains("`last` depends on the order"),
            can_overtake,
            "{between}"
        );
    }
}

#[test]
fn several_inputs_are_joined_by_field_name() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "id,temp\n1,20\n").write("b.jsonl", r#"{"temp": 1.5, "id": 2, "room": "hall"}"#);
    let finished = scratch.run(
        r#"sources = { a = { type = "file", path = "a.csv" }, b = { type = "file", path = "b.jsonl" } }
           sinks.out = { type = "stdout", inputs = ["a", { from = "b", grouping = "global" }] }"#,
    );
    let mut rows: Vec<Value> = finished.rows();
    rows.sort_by_key(|row| row["id"].as_i64());
    assert_eq!(
        rows,
        [json!({"id": 1, "temp": 20.0, "room": null}), json!({"id": 2, "temp": 1.5, "room": "hall"})]
    );
}
