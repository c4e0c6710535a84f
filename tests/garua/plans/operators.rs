//! Joins, samplers and the other operators with state, in real processes.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, LISTENING, Scratch, field, rows, sorted, wait_for, wait_until};

/// Each stage's name and keys. All but the joins read `in`.
const STATEFUL: &[(&str, &str)] = &[
    (
        "totals",
        "type = 'running', key = 'k', aggregate = { d = 'count(DISTINCT v)', h = 'approx_distinct(n, 0.1)' }",
    ),
    (
        "sketches",
        "type = 'window', size = '5m', aggregate = { m = 'median(v)', p = 'approx_quantile(v, 0.9)', f = 'heavy_hitters(v, 3, 0.1)' }",
    ),
    (
        "corrected",
        "type = 'window', key = 'k', size = '10s', corrections = '1h', aggregate = { total = 'sum(v)' }",
    ),
    ("smooth", "type = 'kalman', key = 'k', field = 'v', q = 1, r = 9"),
    ("by_window", "type = 'join', key = 'k', size = '20s', kind = 'left'"),
    ("by_interval", "type = 'join', key = 'k', within = '9s', kind = 'full', on = 'in_v < some_v'"),
    ("best", "type = 'top', key = 'k', size = '2m', by = 'v DESC', limit = 2"),
    ("unique", "type = 'deduplicate', key = 'v', ttl = '3m'"),
    ("calm", "type = 'throttle', key = 'k', every = '45s'"),
    ("news", "type = 'on_change', key = 'k', field = 'v', deadband = 50"),
    ("before", "type = 'previous', key = 'k', set = { last = 'v' }"),
    ("silent", "type = 'timeout', key = 'v', after = '3m'"),
    ("stratified", "type = 'sample', method = 'stratified', key = 'k', share = 0.1"),
    ("reservoir", "type = 'sample', method = 'reservoir', take = 5, count = 200"),
    ("bernoulli", "type = 'sample', method = 'binary-bernoulli', take = 5, size = '5m'"),
    ("held", "type = 'sample_and_hold', field = 'v', probability = 0.05, size = '10m'"),
    ("counted", "type = 'count_min', field = 'v', error = 0.05"),
];

fn every_stateful_type(rate: &str) -> String {
    let mut plan = format!(
        r#"
        adapt = false
        checkpoint_every = "200ms"
        operators.some = {{ type = "filter", inputs = ["in"], where = "v < 20", place = {{ node = "a" }} }}
        sources.in = {{ type = "generator", count = 8000, {rate} place = {{ node = "a" }}, time = {{ field = "at" }}, keep = ["n", "at", "k", "v"], set = {{ at = "if(n % 20 = 19, n - 15, n) * 1000", k = "n % 7", v = "abs(hash(n) % 100)" }} }}
        "#
    );
    for (name, keys) in STATEFUL {
        let inputs = if keys.contains("'join'") { "['in', 'some']" } else { "['in']" };
        plan += &format!(
            "operators.{name} = {{ inputs = {inputs}, start_on = 'a', {keys} }}
             sinks.{name}_out = {{ type = 'file', inputs = ['{name}'], path = '{name}.jsonl', place = {{ node = 'a' }} }}\n"
        );
    }
    plan
}

#[test]
fn every_stateful_type_is_moved_and_loses_its_node_and_gives_the_same() {
    let alone = Scratch::new();
    alone.run(&every_stateful_type("")).expect(0, &[]);

    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &every_stateful_type("rate = 40,"));
    cluster.wait_for_output("best.jsonl");
    for (name, _) in STATEFUL {
        cluster.move_to("p", name, 0, "b");
    }
    cluster.wait_for_output("before.jsonl");
    assert_eq!(cluster.instance("p", "in", 0)["state"], "running");
    cluster.restart_node("b", LISTENING);
    cluster.wait_for_event("region-restarted");
    cluster.wait_for_nodes();
    cluster.wait_for_output("before.jsonl");
    cluster.run_out("p", "in");

    for (name, keys) in STATEFUL {
        let [mut moved, mut expected] = [&cluster.scratch, &alone]
            .map(|scratch| Vec::from_iter(scratch.read(&format!("{name}.jsonl")).lines().map(String::from)));
        // A join's two inputs arrive in no fixed order.
        if keys.contains("'join'") {
            moved.sort();
            expected.sort();
        }
        assert!(!expected.is_empty() && moved == expected, "{name}");
    }
}

/// Sources of equal records, a second apart, each at the site of its name.
fn sites(names: &[&str], keys: &str) -> String {
    let source = |site| {
        format!(
            "sources.{site} = {{ type = 'generator', {keys}, interval = '1s', set = {{ site = \"'{site}'\" }}, time = {{ field = 'ts' }}, place = {{ site = '{site}' }} }}\n"
        )
    };
    names.iter().map(source).collect()
}

#[test]
fn the_backlog_of_a_frozen_site_corrects_the_windows_that_closed_without_it() {
    let cluster = Cluster::start(&["a", "b"]);
    let rest = "wait_for_sites = '1s'
        operators.windows = { type = 'window', inputs = ['a', 'b'], size = '10s', corrections = '1d', aggregate = { n = 'count(*)' }, place = { site = 'a' } }
        sinks.out = { type = 'file', inputs = ['windows'], path = 'out.jsonl', place = { site = 'a' } }";
    cluster.apply("p", &(sites(&["a", "b"], "count = 10000, rate = 50") + rest));
    let upserted = || {
        let results = cluster.scratch.rows("out.jsonl").into_iter();
        BTreeMap::from_iter(results.map(|row| (row["window_start"].to_string(), row["n"].clone())))
    };
    wait_until("a window of both sites", || upserted().values().any(|n| n == 20));
    cluster.nodes["b"].signal(Signal::STOP);
    let partial = wait_for("a window of one site", || upserted().pop_last().filter(|(_, n)| n == 10)).0;
    cluster.nodes["b"].signal(Signal::CONT);
    wait_until("its correction", || upserted()[&partial] == 20);

    cluster.garua("rate p a unlimited").expect(0, &[]);
    cluster.run_out("p", "b");
    assert_eq!(Vec::from_iter(upserted().into_values()), vec![json!(20); 1000]);
}

#[test]
fn three_sites_are_sampled_as_one_and_few_records_leave_each() {
    let cluster = Cluster::start(&["a", "b", "c"]);
    let rest = "
        operators.some = { type = 'sample', inputs = ['a', 'b', 'c'], method = 'binary-bernoulli', take = 30, size = '1h', place = { site = 'a' } }
        operators.kinds = { type = 'window', inputs = ['a', 'b', 'c'], size = '1h', place = { site = 'a' }, aggregate = { d = 'count(DISTINCT n)', m = 'median(n % 3600)', s = 'approx_distinct(site)' } }
        sinks.out = { type = 'file', inputs = ['some'], path = 'out.jsonl', place = { site = 'a' } }
        sinks.counts = { type = 'file', inputs = ['kinds'], path = 'kinds.jsonl', place = { site = 'a' } }";
    cluster.apply("p", &(sites(&["a", "b", "c"], "count = 36000") + rest));
    cluster.wait_for_state("p", "finished");

    let sample = cluster.scratch.rows("out.jsonl");
    let count = |test: &dyn Fn(&Value) -> bool| sample.iter().filter(|row| test(row)).count();
    assert!((0..10).all(|hour| count(&|row| row["n"].as_u64().unwrap() / 3600 == hour) == 30));
    for site in ["a", "b", "c"] {
        let half = cluster.instance("p", &format!("some@{site}"), 0);
        assert_eq!(
            [&half["node"], &half["records_in"], &half["records_out"]],
            [&json!(site), &json!(36000), &json!(300)]
        );
        assert!((70..130).contains(&count(&|row| row["site"] == site)), "{site}");
        assert_eq!(cluster.instance("p", &format!("kinds@{site}"), 0)["records_out"], 10);
    }
    // Sites that flipped the same coins would choose the same numbers.
    let mut numbers = sorted(sample.iter().map(|row| row["n"].clone()).collect());
    numbers.dedup();
    assert!(numbers.len() > 290, "{}", numbers.len());

    let kinds = cluster.scratch.rows("kinds.jsonl");
    assert_eq!(
        ["d", "m", "s"].map(|name| field(&kinds, name)),
        [json!(3600), json!(1799.5), json!(3)].map(|each| json!(vec![each; 10]))
    );
}

#[test]
fn with_no_time_field_a_silence_is_noticed_by_the_clock() {
    let (feeder, scratch) = (TcpListener::bind("127.0.0.1:0").unwrap(), Scratch::new());
    let garua = scratch.start(&format!(
        "sources.in = {{ type = 'tcp', connect = '{}', schema = {{ machine = 'text' }} }}
         operators.silent = {{ type = 'timeout', inputs = ['in'], key = 'machine', after = '200ms' }}
         sinks.out = {{ type = 'stdout', inputs = ['silent'] }}",
        feeder.local_addr().unwrap()
    ));
    let mut feed = feeder.accept().unwrap().0;
    for reports in 1..=2 {
        feed.write_all(b"{\"machine\":\"press\"}\n").unwrap();
        wait_until("the report", || rows(&garua.stdout()).len() == reports);
    }
    assert_eq!(field(&garua.interrupt().rows(), "machine"), json!(["press", "press"]));
}

#[test]
fn a_join_keeps_the_fields_of_its_inputs_apart_and_refuses_inputs_that_it_cannot() {
    let scratch = Scratch::new();
    scratch.write("orders.jsonl", "{\"at\":1,\"id\":1,\"sum\":5}\n{\"at\":2,\"id\":2,\"sum\":7}\n");
    scratch.write("paid.jsonl", "{\"id\":1.0,\"sum\":\"all\",\"at\":3}\n");
    let plan = |inputs: &str| {
        format!(
            "sources.orders = {{ type = 'file', path = 'orders.jsonl', time = {{ field = 'at' }} }}
             sources.paid-in = {{ type = 'file', path = 'paid.jsonl', time = {{ field = 'at' }} }}
             sources.unknown = {{ type = 'file', path = 'empty.jsonl' }}
             operators.both = {{ type = 'join', inputs = {inputs}, key = 'id', within = '1s', kind = 'left', parallelism = 2 }}
             operators.some = {{ type = 'map', inputs = ['both'], drop = ['orders_at', 'paid_in_at'] }}
             sinks.out = {{ type = 'stdout', inputs = ['some'] }}"
        )
    };
    assert_eq!(
        sorted(scratch.write("empty.jsonl", "").run(&plan("['orders', 'paid-in']")).rows()),
        sorted(vec![
            json!({"id": 1.0, "orders_sum": 5, "paid_in_sum": "all"}),
            json!({"id": 2.0, "orders_sum": 7, "paid_in_sum": null}),
        ])
    );
    scratch.run(&plan("['orders']")).expect(2, &["a join takes two inputs"]);
    scratch.run(&plan("['orders', 'paid-in.rejected']")).expect(2, &["pass them through a `map` stage"]);
    scratch.run(&plan("['orders', 'unknown']")).expect(2, &["`unknown` has no `schema`"]);
}
