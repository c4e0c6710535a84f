//! Looking into a running plan: samples, frames, logs, history, live events and pages.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::{Caller, EVENS, list, text};
use crate::harness::{Cluster, Process, field, rows, wait_for, wait_until};

/// The messages of a stream of server-sent events.
fn follow(caller: &Caller, path: &str) -> impl Iterator<Item = Value> + use<> {
    let answer = caller.with("accept", "text/event-stream").begin(&format!("GET {path}"), Value::Null);
    assert_eq!(answer.headers()["content-type"], "text/event-stream");
    let lines = BufReader::new(answer.into_body().into_reader()).lines().map(Result::unwrap);
    lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
}

#[test]
fn records_events_logs_and_history_are_followed_through_a_move() {
    let cluster = Cluster::start(&["a", "b"]);
    let admin = Caller::admin(&cluster);
    let mut events = follow(&admin, "/v1/events/live?plan=p");
    cluster.apply("p", &EVENS.replace("n % 2 = 0", "n % 2 = 0 AND 1 / (n - 4) < 9"));
    let applied = events.next().unwrap();
    assert_eq!(applied["kind"], "plan-applied");
    let graph = cluster.json("graph p");
    assert_eq!(field(list(&graph["stages"]), "role"), json!(["source", "operator", "sink"]));
    assert_eq!(graph["stages"][2]["inputs"], json!([{"stage": "even", "port": "main"}]));

    let numbers = |arguments: &str| {
        let sample = cluster.json(&format!("sample p {arguments}"));
        Vec::from_iter(list(&sample["records"]).iter().map(|it| it["record"]["n"].as_u64().unwrap()))
    };
    wait_until("an odd number to go in", || numbers("even --side in").iter().any(|n| n % 2 == 1));
    wait_until("the sink's records", || numbers("out --limit 3").len() == 3);
    assert!(numbers("even").iter().all(|n| n % 2 == 0) && numbers("in --side in").is_empty());
    assert!(cluster.garua("sample p even").stdout.contains("9007199254740993"));
    assert!(cluster.instance("p", "in", 0)["last_record_age_s"].is_f64());
    cluster.garua("frame p even frame.jpg").expect(2, &["no image"]);

    let mut live =
        follow(&admin, "/v1/plans/p/stages/even/sample/live").map(|it| it["record"]["n"].as_u64().unwrap());
    let followed = Process::start(cluster.scratch.command("sample p even --follow --json --dir coordinator"));
    cluster.garua("migrate p even --to b --wait").expect(0, &[]);
    let (read, mut last) = (cluster.instance("p", "in", 0)["records_out"].as_u64().unwrap(), None);
    while last <= Some(read) {
        let next = live.next();
        assert!(next > last, "{next:?} after {last:?}");
        last = next;
    }
    wait_until("the command to follow", || {
        rows(&followed.stdout()).iter().any(|it| it["record"]["n"].as_u64() > Some(read))
    });
    assert!(events.any(|event| event["kind"] == "move-done"));
    let mut resumed =
        follow(&admin.with("last-event-id", &applied["id"].to_string()), "/v1/events/live?after=0");
    assert_eq!(resumed.next().unwrap()["id"], applied["id"].as_u64().unwrap() + 1);

    let log = cluster.json("logs p even");
    let has = |node: &str, words: &str| {
        list(&log).iter().any(|it| it["node"] == node && text(&it["message"]).contains(words))
    };
    assert!(has("a", "division by zero") && has("b", "it runs"), "{log}");
    assert!(!cluster.garua("logs p in").stdout.contains("division"));
    cluster.garua("logs p even --instance 1").expect(2, &["no instance 1"]);

    let history = wait_for("a point with all figures", || {
        let history = cluster.json("history p");
        let has = |stage: usize, figure: &str| {
            list(&history["stages"][stage][figure]).iter().any(|it| it.as_f64() > Some(0.0))
        };
        (has(0, "records_out_per_s") && has(2, "latency_ms")).then_some(history)
    });
    assert_eq!(list(&history["times"]).len(), list(&history["stages"][1]["busy_share"]).len());
    let points_since = |time| list(&admin.get(&format!("/v1/plans/p/history?since={time}"))["times"]).len();
    assert_eq!(["2999-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59"].map(points_since), [0, 0]);
    assert!(points_since("0000-01-01T00:00:00%2B23:59") > 0);
    admin.is_refused(400, "not a time", "GET /v1/nodes/a/history?since=99999-01-01T00:00:00Z", Value::Null);
    assert!(cluster.json("history --node a")["own_cpu_cores"][0].is_number());
    assert_eq!(list(&cluster.node("a")["coordinate"]["point_ms"]).len(), 8);
}

#[test]
fn commands_that_follow_or_wait_outlast_a_restart_of_the_coordinator() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.scratch.write("p.toml", EVENS);
    let start = |command| Process::start(cluster.scratch.command(&format!("{command} --dir coordinator")));
    let (waiting, events) = (start("apply p.toml --wait"), start("events --follow"));
    wait_until("the plan", || events.stdout().contains("plan-running"));
    let records = start("sample p in --follow");
    wait_until("a record", || !records.stdout().is_empty());

    let (listen, api) =
        (cluster.join_address(), cluster.file("coordinator", "api.url").replace("http://", ""));
    cluster.coordinator = None;
    wait_until("the warnings", || {
        [&waiting, &events, &records].iter().all(|it| it.stderr().contains("trying again"))
    });
    let shown = records.stdout().len();
    let again =
        cluster.scratch.command(&format!("coordinator --data coordinator --listen {listen} --api {api}"));
    cluster.coordinator = Some(Process::start(again));
    wait_until("more records", || records.stdout().len() > shown);
    cluster.wait_for_nodes();

    let id = cluster.json("migrate p even --to b --no-wait")["id"].clone();
    assert_eq!(cluster.json(&format!("operation {id} --wait"))["state"], "done");
    cluster.garua("pause p").expect(0, &[]);
    assert!(waiting.wait().expect(0, &[]).stdout.contains("paused"));
    wait_until("the event", || events.stdout().contains("plan-paused"));
    let told = events.stdout();
    let ids = told.lines().map(|line| line.split_whitespace().next().unwrap().parse::<u64>().unwrap());
    assert!(ids.is_sorted_by(|a, b| a < b), "{told}");
}

#[test]
fn a_frame_shows_its_boxes() {
    let cluster = Cluster::start(&["a"]);
    let mut video = b"YUV4MPEG2 W160 H100 F20:1 Cmono\n".to_vec();
    for frame in 0..100 {
        let is_lit = |at: i32| {
            frame >= 40 && (at % 160 - (frame - 40) * 13 % 140) as u32 / 12 == 0 && at / 160 / 12 == 3
        };
        video.extend(
            b"FRAME\n".iter().copied().chain((0..160 * 100).map(|at| if is_lit(at) { 230 } else { 60 })),
        );
    }
    cluster.scratch.write("in.y4m", video);
    cluster.apply(
        "p",
        r#"
        sources.cam = { type = "video", path = "in.y4m", loop = true, rate = 50 }
        operators.moving = { type = "background", inputs = ["cam"] }
        operators.things = { type = "blobs", inputs = ["moving"], keep = ["frame"] }
        sinks.out = { type = "file", inputs = ["things"], path = "out.jsonl" }
        "#,
    );
    let green_pixels = |arguments: &str| {
        wait_until("a frame", || cluster.garua(&format!("frame p {arguments} frame.jpg")).status == Some(0));
        let mut decode = std::process::Command::new("ffmpeg");
        decode
            .arg("-i")
            .arg(cluster.scratch.path("frame.jpg"))
            .args("-f rawvideo -pix_fmt rgb24 -".split(' '));
        let pixels = decode.output().unwrap().stdout;
        assert_eq!(pixels.len(), 160 * 100 * 3);
        pixels.chunks(3).filter(|pixel| pixel[1].saturating_sub(pixel[0]) > 50).count()
    };
    assert_eq!([green_pixels("cam"), green_pixels("moving --field mask")], [0, 0]);
    wait_until("a box", || green_pixels("things") > 40);
    cluster.garua("frame p moving --field musk frame.jpg").expect(2, &["`mask`"]);
}

#[test]
fn the_pages_of_a_list_hold_all_of_it_once() {
    let cluster = Cluster::start(&["a", "b", "c"]);
    let admin = Caller::admin(&cluster);
    for name in ["x", "y", "z"] {
        Caller::account(&cluster, name, "viewer");
    }
    let pages = |first: &str| {
        let (mut pages, mut next) = (Vec::new(), Some(first.to_owned()));
        while let Some(path) = next {
            let page = admin.send(&format!("GET {path}"), Value::Null);
            next = page
                .headers()
                .get("link")
                .map(|link| link.to_str().unwrap()[1..].replace(">; rel=\"next\"", ""));
            pages.push(page.into_body());
        }
        pages
    };
    let keys = |first, key| Value::from_iter(pages(first).iter().map(|page| field(list(page), key)));
    assert_eq!(keys("/v1/nodes?limit=2", "name"), json!([["a", "b"], ["c"]]));
    assert_eq!(keys("/v1/accounts?limit=3", "name"), json!([["x", "y", "z"]]));
    assert_eq!(keys("/v1/audit?limit=2&user=admin.token", "id"), json!([[3, 5], [1]]));
    assert_eq!(keys("/v1/events?after=0&limit=2&before=4", "id"), json!([[1, 2], [3]]));
}

#[test]
fn logs_can_be_json_and_shells_complete_commands() {
    let mut cluster = Cluster::start(&[]);
    cluster.start_node("a", "--log-format json --listen 127.0.0.1:0 --allow-path .");
    cluster.apply("p", &EVENS.replace("n % 2 = 0", "1 / n = 0"));
    let rejection = wait_for("the rejection", || {
        rows(&cluster.nodes["a"].stderr()).into_iter().find(|line| line["level"] == "WARN")
    });
    assert!(
        text(&rejection["message"]).contains("division by zero") && rejection["span"]["stage"] == "even",
        "{rejection}"
    );
    let failed = cluster.scratch.garua("node --log-format json");
    assert_eq!(rows(&failed.expect(2, &[]).stderr)[0]["level"], "ERROR");

    cluster.scratch.write("garua.bash", &cluster.scratch.garua("completion bash").stdout);
    let script = "source garua.bash; COMP_WORDS=(garua mig); COMP_CWORD=1; _garua garua mig garua; echo ${COMPREPLY[@]}";
    let completed = std::process::Command::new("bash")
        .args(["-c", script])
        .current_dir(cluster.scratch.path(""))
        .output();
    assert_eq!(completed.unwrap().stdout, b"migrate\n");
}
