//! PostgreSQL, in and out.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use super::conformance::{self, connection, wait_for_connection};
use super::peers::postgres::Postgres;
use crate::harness::secrets::{PASSWORD, secured};
use crate::harness::{Cluster, LISTENING, field, wait_until};

#[test]
fn the_source_conforms() {
    let Some(database) = Postgres::start() else { return };
    database.sql("CREATE TABLE numbers (n int PRIMARY KEY)");
    let keys = format!(r#"{}, table = "numbers", column = "n", every = "50ms""#, database.keys());
    conformance::source(&database, &keys, &|numbers| {
        database.sql(&format!(
            "INSERT INTO numbers SELECT generate_series({}, {})",
            numbers.start,
            numbers.end - 1
        ));
    });
}

#[test]
fn the_sink_conforms() {
    let Some(database) = Postgres::start() else { return };
    let keys = format!(r#"{}, table = "numbers", create = true"#, database.keys());
    let received = || database.sql("SELECT n FROM numbers").iter().map(|n| n.parse().unwrap()).collect();
    conformance::sink(&database, &keys, true, &received);
}

#[test]
fn text_stays_text_and_a_row_that_is_refused_takes_no_other_with_it() {
    let Some(database) = Postgres::start() else { return };
    let scratch = secured();
    let plan = |records: &[serde_json::Value], keys: &str| {
        scratch.write("in.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
        let sink = format!("sinks.out = {{ {}, inputs = ['in'], {keys} }}", database.keys());
        scratch.run(&format!("sources.in = {{ type = 'file', path = 'in.jsonl' }}\n{sink}"))
    };
    let (name, text) = ("a\"; DROP", "'); DROP TABLE t; -- \\ é");
    let record = json!({name: text, "big": 9007199254740993_i64, "x": 0.1, "ok": true, "at": "2024-03-01T12:00:00.000001Z", "more": {"a": [1]}});
    plan(std::slice::from_ref(&record), "table = 'public.T \"1'")
        .expect(2, &["there is no table", "`create = true`"]);
    plan(&[record], "table = 'public.T \"1', create = true").expect(0, &[]);
    assert_eq!(
        database.sql(r#"SELECT "a""; DROP", big, x, ok, at, more FROM "T ""1""#),
        [format!("{text}|9007199254740993|0.1|t|2024-03-01 12:00:00.000001+00|{{\"a\": [1]}}")]
    );

    database.sql("CREATE TABLE latest (k text PRIMARY KEY, v smallint CHECK (v <> 13), at timestamp, note text DEFAULT 'kept')");
    let records = [("a", 1), ("b", 2), ("a", 3), ("b", 13), ("c", 70000), ("\0", 4), ("d", 5)];
    let records = records.map(|(k, v)| json!({"k": k, "v": v, "at": "2024-03-01T12:00:00Z"}));
    plan(&records, "table = 'latest', upsert = 'k'")
        .expect(0, &["3 records rejected", "in.jsonl:4", "latest_v_check", "out of range"]);
    let at = "2024-03-01 12:00:00|kept";
    assert_eq!(
        database.sql("SELECT * FROM latest ORDER BY k"),
        [format!("a|3|{at}"), format!("b|2|{at}"), format!("d|5|{at}")]
    );
}

#[test]
fn a_commit_whose_answer_a_crash_has_taken_is_not_repeated() {
    let Some(database) = Postgres::start() else { return };
    // The first commit takes until the gate opens, and by then the node is dead.
    database.sql(
        "CREATE TABLE numbers (n bigint); CREATE TABLE gate (); \
         CREATE TABLE garua_progress (writer text PRIMARY KEY, records bigint NOT NULL, written_at timestamptz NOT NULL); \
         CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
             WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END $$; \
         CREATE FUNCTION defer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN SET CONSTRAINTS ALL DEFERRED; RETURN NEW; END $$; \
         CREATE TRIGGER defer BEFORE UPDATE ON garua_progress FOR EACH ROW EXECUTE FUNCTION defer(); \
         CREATE CONSTRAINT TRIGGER wait AFTER UPDATE ON garua_progress DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()",
    );
    let mut cluster = Cluster::start_in(secured(), &["a"]);
    let sink = format!("sinks.it = {{ {}, inputs = ['numbers'], table = 'numbers' }}", database.keys());
    cluster.apply(
        "p",
        &format!("sources.numbers = {{ type = 'generator', count = 500, rate = 500, keep = ['n'] }}\n{sink}"),
    );
    wait_until("the commit", || {
        !database.sql("SELECT 1 FROM pg_stat_activity WHERE query = 'COMMIT' AND state = 'active'").is_empty()
    });
    cluster.nodes.remove("a");
    database.sql("INSERT INTO gate DEFAULT VALUES");
    wait_until("its rows", || database.sql("SELECT count(*) FROM numbers") != ["0"]);
    cluster.restart_node("a", LISTENING);
    cluster.wait_for_state("p", "finished");
    assert_eq!(database.sql("SELECT count(*), count(DISTINCT n) FROM numbers"), ["500|500"]);
}

#[test]
fn polling_misses_neither_ties_nor_a_row_that_commits_after_a_higher_one() {
    let Some(database) = Postgres::start() else { return };
    database.sql(
        "CREATE TABLE log (id serial, at timestamptz DEFAULT '2024-03-01 12:00:00Z', note json); CREATE VIEW seen AS SELECT * FROM log; \
         INSERT INTO log (note) SELECT E'{\\n}' FROM generate_series(1, 2500)",
    );
    let (cluster, keys) = (Cluster::start_in(secured(), &["a"]), database.keys());
    let plan = format!(
        r#"checkpoint_every = "100ms"
           sources.by_id = {{ {keys}, table = "seen", column = "id", every = "20ms", start = "latest" }}
           sources.by_time = {{ {keys}, table = "log", column = "at", schema = {{ at = "timestamp", note = "json" }} }}
           sinks.ids = {{ type = "file", inputs = ["by_id"], path = "ids.jsonl" }}
           sinks.times = {{ type = "file", inputs = ["by_time"], path = "times.jsonl" }}"#
    );
    cluster.apply("p", &plan);
    wait_until("the ties", || cluster.scratch.rows("times.jsonl").len() == 2500);
    assert_eq!(cluster.scratch.rows("times.jsonl")[0], json!({"at": "2024-03-01T12:00:00Z", "note": {}}));
    wait_for_connection(&cluster, "by_id");

    let mut slow = database.client().stdin(Stdio::piped()).spawn().unwrap();
    slow.stdin.as_ref().unwrap().write_all(b"BEGIN; INSERT INTO log DEFAULT VALUES;\n").unwrap();
    wait_until("its id", || database.sql("SELECT last_value FROM log_id_seq") == ["2501"]);
    database.sql("INSERT INTO log DEFAULT VALUES");
    wait_until("the source to wait", || connection(&cluster, "by_id").contains("waiting for a transaction"));
    slow.stdin.take().unwrap().write_all(b"COMMIT;\n").unwrap();
    assert!(slow.wait().unwrap().success());
    wait_until("both", || cluster.scratch.rows("ids.jsonl").len() >= 2);
    assert_eq!(field(&cluster.scratch.rows("ids.jsonl"), "id"), json!([2501, 2502]));
}

#[test]
fn a_sink_that_spools_holds_no_other_up_while_its_database_is_down() {
    let Some(database) = Postgres::start() else { return };
    let cluster = Cluster::start_in(secured(), &["a"]);
    let plan = format!(
        r#"sources.numbers = {{ type = "generator", count = 20000, keep = ["n"] }}
           sinks.it = {{ {}, inputs = ["numbers"], table = "numbers", create = true, when_full = "spool" }}
           sinks.out = {{ type = "file", inputs = ["numbers"], path = "out.jsonl" }}"#,
        database.keys()
    );
    conformance::Peer::restart(&database, &|| {
        cluster.apply("p", &plan);
        wait_until("the other sink", || cluster.scratch.read("out.jsonl").lines().count() == 20000);
        wait_until("the cause", || connection(&cluster, "it").contains("refused"));
    });
    cluster.wait_for_state("p", "finished");
    assert_eq!(database.sql("SELECT count(*), count(DISTINCT n) FROM numbers"), ["20000|20000"]);
}

#[test]
fn values_take_their_columns_types_and_other_columns_are_left_alone() {
    let Some(database) = Postgres::start() else { return };
    database.sql(&format!(
        "CREATE DOMAIN mark AS text NOT NULL DEFAULT 'm'; CREATE TABLE t (v int, m mark); \
         CREATE ROLE \"a@b\" LOGIN PASSWORD $${PASSWORD}$$; GRANT INSERT, SELECT (v) ON t TO \"a@b\"; \
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON t USING (v < 10)"
    ));
    let (scratch, keys) =
        (secured(), database.keys().replace("user = \"garua\", ", "").replace("//", "//a%40b@"));
    let plan = format!(
        "sources.in = {{ type = 'file', path = 'in.csv' }}\nsinks.out = {{ {keys}, inputs = ['in'], table = 't' }}"
    );
    scratch
        .write("in.csv", "v\n1.0\n1.5\n10\n2\n")
        .run(&plan)
        .expect(0, &["2 records rejected", "\"1.5\"", "row-level security"]);
    assert_eq!(database.sql("SELECT * FROM t"), ["1|m", "2|m"]);
    scratch.write("in.csv", "v,w\n1,2\n").run(&plan).expect(1, &["has no column \"w\""]);

    let source = format!(
        "sources.in = {{ {keys}, table = 't', column = 'v', every = '20ms', schema = {{ v = 'int' }} }}"
    );
    let running = scratch.start(&(source + "\nsinks.out = { type = 'stdout', inputs = ['in'] }"));
    wait_until("the rows", || running.stdout() == "{\"v\":1}\n{\"v\":2}\n");
    database.sql("DELETE FROM t WHERE v = 2");
    wait_until("the warning", || running.stderr().contains("no value as high"));
}

#[test]
fn a_plan_from_a_savepoint_takes_nothing_from_the_one_that_goes_on() {
    let Some(database) = Postgres::start() else { return };
    let cluster = Cluster::start_in(secured(), &["a"]);
    let plan = |table: &str| {
        format!(
            r#"checkpoint_every = "100ms"
               sources.numbers = {{ type = "generator", count = 20000, rate = 20, keep = ["n"] }}
               sinks.it = {{ {}, inputs = ["numbers"], table = "{table}", create = true }}"#,
            database.keys()
        )
    };
    cluster.apply("p", &plan("first"));
    wait_for_connection(&cluster, "it");
    cluster.garua("savepoint take p then").expect(0, &[]);
    cluster.scratch.write("trial.toml", plan("trial"));
    cluster.garua("apply trial.toml --from-savepoint then").expect(0, &[]);
    cluster.wait_for_state("trial", "running");
    ["trial", "p"].iter().for_each(|name| _ = cluster.run_out(name, "numbers"));
    assert_eq!(database.sql("SELECT count(*), count(DISTINCT n) FROM first"), ["20000|20000"]);
    assert_eq!(database.sql("SELECT count(*) = 20000 - min(n), max(n) FROM trial"), ["t|19999"]);
}

#[test]
fn a_sink_that_is_stuck_is_mended_by_a_change() {
    let Some(database) = Postgres::start() else { return };
    database.sql("CREATE TABLE wrong (m int)");
    let cluster = Cluster::start_in(secured(), &["a"]);
    let plan = |table: &str| {
        format!(
            r#"checkpoint_every = "100ms"
               sources.numbers = {{ type = "generator", count = 5000, rate = 50, keep = ["n"] }}
               sinks.it = {{ {}, inputs = ["numbers"], table = "{table}", create = true }}"#,
            database.keys()
        )
    };
    cluster.apply("p", &plan("wrong"));
    wait_until("the cause", || connection(&cluster, "it").contains("has no column"));
    cluster.apply_file(&plan("numbers"), "").expect(0, &[]);
    cluster.run_out("p", "numbers");
    assert_eq!(database.sql("SELECT count(*), count(DISTINCT n) FROM numbers"), ["5000|5000"]);
}
