//! What an editor of plans needs: the types of stage, checks of unfinished plans, and saved stages.

use serde_json::{Value, json};

use crate::harness::{Cluster, Scratch, field};

const UNFINISHED: &str = r#"
[sources.readings]
type = "file"
path = "readings.csv"

[operators.scaled]
type = "map"
inputs = ["readings"]
set = { f = "temp * 1.8 + 32" }

[operators.hot]
type = "filter"
inputs = ["scaled"]
where = "tmep > 20"

[operators.after]
type = "filter"
inputs = ["hot"]

[operators.bad]
type = "throttle"
inputs = ["readings.rejected"]

[operators.loose]
type = "filter"
inputs = []
"#;

const TICKS: &str = "type = 'generator' # a comment\nrate = 1.0\ncount = 9007199254740993\n";

fn check(cluster: &Cluster, plan: &str) -> Value {
    let (status, check) = cluster.request("POST", "/v1/check", "application/toml", plan);
    assert_eq!(status, 200, "{check}");
    check
}

fn stage<'c>(check: &'c Value, name: &str) -> &'c Value {
    check["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == name).unwrap_or(&Value::Null)
}

fn names(list: &Value) -> Value {
    field(list.as_array().unwrap(), "name")
}

fn save(cluster: &Cluster, name: &str, role: &str, text: &str) -> (u16, Value) {
    let body = json!({ "role": role, "text": text }).to_string();
    cluster.request("PUT", &format!("/v1/saved-stages/{name}"), "application/json", &body)
}

#[test]
fn the_types_of_stage_are_shown_with_and_without_a_cluster() {
    let scratch = Scratch::new();
    let listed = scratch.garua("stages").expect(0, &[]).stdout.clone();
    assert!(listed.lines().any(|line| line.starts_with("window") && line.contains("operator")), "{listed}");
    let file = scratch.garua("stages file").expect(0, &[]).stdout.clone();
    assert!(
        ["source `file`", "sink `file`", "roll.every", "(required)"].iter().all(|it| file.contains(it)),
        "{file}"
    );
    scratch.garua("stages windw").expect(2, &["did you mean `window`?"]);

    let own = scratch.json("stages");
    assert_eq!(own["types"].as_array().unwrap().len(), crate::plans::stage_keys::registry().types().len());
    let mut cluster = Cluster::start(&[]);
    assert_eq!((cluster.json("stages"), cluster.get("/v1/stage-types")), (own.clone(), own));
    cluster.coordinator = None;
    cluster.garua("stages").expect(1, &[]);
}

#[test]
fn a_check_gives_the_fields_and_problems_of_an_unfinished_plan() {
    let cluster = Cluster::start(&["a"]);
    cluster.scratch.write("readings.csv", "sensor,temp\na,20.5\n");
    let found = check(&cluster, UNFINISHED);
    assert_eq!(
        stage(&found, "readings")["emits"],
        json!([{ "name": "sensor", "type": "text" }, { "name": "temp", "type": "float" }])
    );
    let (hot, bad) = (stage(&found, "hot"), stage(&found, "bad"));
    assert_eq!((names(&hot["takes"]), &hot["emits"]), (json!(["sensor", "temp", "f"]), &Value::Null));
    let place = ["line", "key", "fix"].map(|part| hot["problem"][part].clone());
    assert_eq!(place, [json!(14), json!("where"), json!("did you mean `temp`?")]);
    assert_eq!(names(&bad["takes"]), json!(["stage", "origin", "reason", "raw"]));
    assert_eq!(bad["problem"]["cause"], "the key `every` is missing");
    assert_eq!(
        (stage(&found, "after"), &found["problem"]),
        (&Value::Null, &stage(&found, "loose")["problem"])
    );
    cluster.scratch.write("unfinished.toml", UNFINISHED);
    assert!(
        cluster
            .garua("fields unfinished.toml")
            .expect(2, &["`loose`"])
            .stdout
            .contains("temp float, f float")
    );

    let broken = check(&cluster, "name = 'p'\n[sources");
    assert_eq!((&broken["problem"]["line"], &broken["stages"]), (&json!(2), &json!([])));

    let whole = |path: &str| {
        let window =
            json!({ "type": "window", "inputs": "in", "size": "1s", "aggregate": { "n": "count(*)" } });
        let sinks = json!({ "out": { "type": "stdout", "inputs": "counts" } });
        let plan = json!({ "sources": { "in": { "type": "file", "path": path } }, "operators": { "counts": window }, "sinks": sinks });
        cluster.post("/v1/check", plan).1
    };
    let (valid, missing) = (whole("readings.csv"), whole("missing.csv"));
    assert_eq!((&valid["problem"], names(&valid["stages"])), (&Value::Null, json!(["in", "counts", "out"])));
    assert!(!valid["notes"].as_array().unwrap().is_empty(), "{valid}");
    assert!(missing["problem"]["cause"].as_str().unwrap().starts_with("on node `a`"), "{missing}");
    assert_eq!(missing["problem"], stage(&missing, "in")["problem"]);
    assert_eq!(cluster.get("/v1/plans"), json!([]));
}

#[test]
fn a_check_calls_no_server() {
    let (cluster, server) = (Cluster::start(&["a"]), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let table =
        format!("type = 'postgres', url = 'postgres://me@{}/a', table = 't'", server.local_addr().unwrap());
    let plan = format!(
        "sources.in = {{ {table}, column = 'id' }}\nsinks.out = {{ {table}, inputs = 'more' }}\n\
         operators.more = {{ type = 'lookup', inputs = 'in', key = 'id', from = {{ {table}, schema.id = 'int' }} }}"
    );
    assert_eq!(check(&cluster, &plan)["problem"], Value::Null);
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
    cluster.request("POST", "/v1/plans/p/diff", "application/toml", &plan);
    assert!(server.accept().is_ok());
}

#[test]
fn a_saved_stage_shows_its_uses_and_outlives_a_restart() {
    let mut cluster = Cluster::start(&["a"]);
    cluster.scratch.write("ticks.toml", TICKS).write("out.toml", "type = 'file'\npath = 'out.csv'");
    let saved = cluster.json("saved put ticks --source ticks.toml --description slow");
    assert_eq!(
        (&saved["text"], &saved["type"], &saved["uses"]),
        (&json!(TICKS), &json!("generator"), &json!([]))
    );
    cluster.garua("saved put out --sink out.toml").expect(0, &[]);

    let source = cluster.garua("saved show ticks").stdout;
    cluster.apply("p", &format!("{source}place = {{ node = 'a' }}\n[sinks.other]\ntype = 'file'\npath = 'other.jsonl'\ninputs = 'ticks'"));
    cluster.wait_for_state("p", "running");
    let used = &cluster.get("/v1/saved-stages/ticks")["uses"][0];
    assert_eq!([&used["plan"], &used["stage"], &used["state"]], ["p", "ticks", "running"]);
    assert!(cluster.garua("saved list").stdout.contains("p (running)"));

    cluster.restart_coordinator();
    assert_eq!(names(&cluster.get("/v1/saved-stages?limit=1&after=out")), json!(["ticks"]));
    let (status, changed) = save(&cluster, "ticks", "source", "type = 'generator'");
    assert_eq!((status, &changed["created_at"], &changed["uses"]), (200, &saved["created_at"], &json!([])));
    assert!(changed["etag"] != saved["etag"] && changed["updated_at"] != saved["updated_at"]);
    cluster.garua("saved delete ticks").expect(0, &[]);
    cluster.garua("saved show ticks").expect(2, &["no saved stage"]);
    assert_eq!(names(&cluster.json("saved list")), json!(["out"]));
}

#[test]
fn a_stage_for_each_site_is_saved_with_its_variables() {
    let cluster = Cluster::start(&[]);
    let at_shops = |keys: &str| format!("each = {{ label = 'shop' }}\n{keys}");
    for (name, role, text) in [
        ("paced", "source", at_shops("type = 'generator'\nrate = '${site.rate}'\nstay_on_site = true")),
        ("tills", "source", at_shops("type = 'mqtt'\nurl = 'mqtt://${site.broker}'\ntopic = '${site.name}'")),
        ("local", "sink", at_shops("type = 'file'\npath = 'out'\nformat = '${site.format}'")),
        ("kept", "source", "type = 'generator'\nplace = { site = 'a' }\nstay_on_site = true".into()),
    ] {
        let (status, saved) = save(&cluster, name, role, &text);
        assert_eq!(status, 201, "{text}: {saved}");
    }
    let wrong = at_shops("type = 'generator'\nrate = '${site.rate}'\ncount = 'many'");
    let (status, problem) = save(&cluster, "wrong", "source", &wrong);
    assert!(status == 422 && problem["detail"].to_string().contains("count"), "{problem}");
}

#[test]
fn a_wrong_stage_or_a_secret_is_not_saved() {
    let cluster = Cluster::start(&[]);
    for (role, text, words) in [
        ("source", "type = 'generator'\nrate = ", "line 2: invalid TOML"),
        ("source", "rate = 1", "`type` is missing"),
        ("source", "type = 'filter'", "unknown source type"),
        ("source", "type = 'generator'\nrte = 1", "did you mean `rate`?"),
        ("source", "type = 'generator'\nset = { a = 'm + 1' }", "key `set.a`"),
        ("source", "[sources.a]\ntype = 'generator'", "no heading"),
        ("sink", "type = 'stdout'\ninputs = 'a'", "no `inputs`"),
        ("sink", "type = 'file'", "`path` is missing"),
        ("sink", "type = 'tcp'", "a key is missing"),
        ("sink", "type = 'stdout'\nformat = 'xml'", "key `format`"),
        ("sink", "type = 'http'\nurl = 'https://example.org'\ntoken = 'hunter2'", "holds no secret"),
        (
            "sink",
            "type = 'http'\nurl = 'https://example.org'\nheaders.X-Api-Key = 'hunter2'",
            "holds no secret",
        ),
        ("sink", "type = 'http'\nurl = 'https://example.org/?db=a&token=hunter2'", "a secret"),
        ("source", "type = 'video'\nurl = 'rtsp://me:hunter2@192.0.2.10/main'", "a secret"),
    ] {
        let (status, problem) = save(&cluster, "it", role, text);
        assert!(status == 422 && problem["detail"].as_str().unwrap().contains(words), "{text}: {problem}");
        assert!(!problem.to_string().contains("hunter2"), "{problem}");
    }
    assert_eq!(save(&cluster, "a.b", "source", TICKS).0, 422);
    assert_eq!(save(&cluster, "long", "source", &format!("{TICKS}#{}", "x".repeat(16 << 10))).0, 413);
    assert_eq!(cluster.get("/v1/saved-stages"), json!([]));

    // Whether these fit depends on what a plan gives them.
    for text in [
        "type = 'snapshots'\npath = 'pictures'",
        "type = 'stdout'\nformat = 'csv'",
        "type = 'postgres'\nurl = 'postgres://me@db.example.org/a'\ntable = 't'\npassword.env = 'A'",
        "type = 'mqtt'\nurl = 'mqtt://broker.example.org'\ntopic = 'a/{sensor}'",
    ] {
        let (status, saved) = save(&cluster, "it", "sink", text);
        assert!(status < 300, "{text}: {saved}");
    }
}
