//! Aggregates that a cluster splits give what one process gives.

use serde_json::{Value, json};

use crate::harness::{Cluster, LISTENING, Scratch, field, sorted, wait_until};

/// Two sites whose fields differ, with late records. `keys` are the window's.
fn plan(keys: &str) -> String {
    let source = |name: &str, level: &str| {
        format!(
            r#"
            [sources.{name}]
            type = "generator"
            count = 40000
            rate = 300
            interval = "1s"
            set = {{ key = "n % 7", level = "{level}", at = "if(n % 1000 = 999, n - 900, n) * 1000" }}
            time = {{ field = "at" }}
            place = {{ site = "{name}" }}
            "#
        )
    };
    format!(
        r#"
        checkpoint_every = "200ms"
        {}{}
        [operators.some]
        type = "filter"
        inputs = ["a", "b"]
        where = "n % 5 > 0"
        [operators.stats]
        type = "window"
        inputs = ["some"]
        key = ["key"]
        size = "10m"
        slide = "5m"
        aggregate = {{ n = "count(*)", total = "sum(level)", most = "max(concat('k', n))" }}
        place = {{ site = "c" }}
        {keys}
        [operators.causes]
        type = "map"
        inputs = ["stats.rejected"]
        keep = ["stage", "origin", "reason"]
        place = {{ site = "c" }}
        [sinks.out]
        type = "file"
        inputs = ["stats"]
        path = "out.jsonl"
        place = {{ site = "c" }}
        [sinks.late]
        type = "file"
        inputs = ["causes"]
        path = "late.jsonl"
        place = {{ site = "c" }}
        "#,
        source("a", "n % 100"),
        source("b", "n % 100 / 4.0"),
    )
}

fn stages(cluster: &Cluster) -> Value {
    field(cluster.get("/v1/plans/p")["instances"].as_array().unwrap(), "stage")
}

#[test]
fn a_window_is_split_joined_scaled_and_restarted_in_mid_stream_and_gives_the_same() {
    let alone = Scratch::new();
    alone.run(&plan("").replace("rate = 300", "")).expect(0, &[]);
    assert!(alone.garua("check plan.toml").stdout.contains("totals for `stats`"));

    let mut cluster = Cluster::start(&["a", "b", "c"]);
    let change = |cluster: &Cluster, keys| {
        cluster.wait_for_progress("p", "a", 0);
        cluster.apply_file(&plan(keys), "").expect(0, &[]);
    };
    cluster.apply("p", &plan(""));
    assert_eq!(
        stages(&cluster),
        json!(["a", "b", "some", "some@b", "stats@a", "stats@b", "stats", "causes", "out", "late"])
    );
    assert_eq!(["some@b", "stats@b"].map(|stage| cluster.instance("p", stage, 0)["node"].take()), ["b", "b"]);
    change(&cluster, "split = false");
    assert!(!stages(&cluster).to_string().contains('@'));
    change(&cluster, "");
    cluster.garua("scale p stats@b 3").expect(0, &[]);
    cluster.wait_for_progress("p", "stats@b", 0);
    cluster.restart_node("b", LISTENING);
    // Until the restart is known, the node is still listed as up, and its last output may still arrive.
    cluster.wait_for_event("region-restarted");
    cluster.wait_for_nodes();
    cluster.wait_for_state("p", "running");
    cluster.wait_for_progress("p", "b", 0);
    cluster.wait_for_output("out.jsonl");
    cluster.garua("savepoint take p half").expect(0, &[]);
    assert!(cluster.garua("explain p stats").stdout.contains("it is a part of `stats`"));
    cluster.scratch.write("whole.toml", format!("name = 'p'\nadapt = 'advise'\n{}", plan("")));
    cluster.garua("apply whole.toml --from-savepoint half").expect(2, &["set `split = true`"]);
    cluster.garua("apply p.toml --from-savepoint half").expect(0, &[]);

    cluster.garua("rate p a unlimited").expect(0, &[]);
    cluster.run_out("p", "b");
    let distinct = |scratch: &Scratch, file| {
        let mut rows = sorted(scratch.rows(file));
        rows.dedup();
        rows
    };
    for file in ["out.jsonl", "late.jsonl"] {
        // A run from a savepoint writes again what the old one wrote after that was taken.
        assert_eq!(distinct(&cluster.scratch, file), distinct(&alone, file), "{file}");
        assert!(!alone.read(file).is_empty());
    }
}

#[test]
fn work_with_hard_needs_is_not_put_at_the_sources_unasked() {
    let scratch = Scratch::new();
    let is_split =
        |plan: String| scratch.write("p.toml", plan).garua("check p.toml").stdout.contains("totals for");
    for needs in ["needs = { gpu = true }", "needs = { memory = '1GB' }"] {
        let before = plan("").replace("[operators.some]", &format!("[operators.some]\n{needs}"));
        assert_eq!(
            [before, plan(needs), plan(&format!("{needs}\nsplit = true"))].map(is_split),
            [false, false, true]
        );
    }
}

#[test]
fn a_site_that_falls_idle_gives_up_its_totals() {
    let cluster = Cluster::start(&["a", "b"]);
    let feeder = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let plan = format!(
        r#"
        sources.quiet = {{ type = "tcp", connect = "{}", schema = {{ at = "int" }}, time = {{ field = "at", idle_after = "2s" }}, place = {{ node = "a" }} }}
        sources.busy = {{ type = "generator", rate = 100, set = {{ at = "n * 100" }}, time = {{ field = "at" }}, place = {{ node = "b" }} }}
        operators.stats = {{ type = "window", inputs = ["quiet", "busy"], size = "100s", aggregate = {{ n = "count(*)" }}, split = true }}
        sinks.out = {{ type = "file", inputs = ["stats"], path = "out.jsonl" }}
        "#,
        feeder.local_addr().unwrap()
    );
    cluster.apply("p", &plan);
    let mut feed = feeder.accept().unwrap().0;
    std::io::Write::write_all(&mut feed, b"{\"at\":5}\n{\"at\":6}\n").unwrap();
    wait_until("the first window", || !cluster.scratch.rows("out.jsonl").is_empty());
    assert_eq!(cluster.scratch.rows("out.jsonl")[0]["n"], 1002);
    assert_eq!(cluster.instance("p", "stats@quiet", 0)["records_out"], 1);
}
