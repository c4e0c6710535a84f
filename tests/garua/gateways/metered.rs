//! What a metered node refuses, sends and writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use super::{DIALS, local_status};
use crate::harness::{Cluster, LISTENING, field, wait_for, wait_until};

/// 20 MB a day.
const IDLE_BYTES_PER_S: f64 = 20e6 / 86_400.0;
/// Its reports, pings and keep-alives all come round within this.
const CYCLE: Duration = Duration::from_secs(21);

fn files(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let of = |entry: std::fs::DirEntry| {
        files(&entry.path())
            .into_iter()
            .chain(entry.metadata().and_then(|it| it.modified()).map(|at| (entry.path(), at)))
    };
    entries.flat_map(of).collect()
}

#[test]
fn an_idle_node_keeps_within_20_mb_a_day_and_its_plans_write_nothing() {
    let mut cluster = Cluster::start(&["cloud1", "cloud2"]);
    cluster.start_node("shop", &format!("{DIALS} --metered"));
    cluster.scratch.write("sales.jsonl", "{\"ts\": 1000}\n{\"ts\": 2000}\n").write("doors.jsonl", "");
    let plan = |name: &str, time: &str, window: &str| {
        format!(
            "sources.in = {{ type = 'file', path = '{name}.jsonl', follow = true, schema = {{ ts = 'timestamp' }}, place = {{ site = 'shop' }}{time} }}
             operators.work = {{ type = 'window', inputs = ['in'], {window}, aggregate = {{ seen = 'count(*)' }} }}
             sinks.out = {{ type = 'file', inputs = ['work'], path = '{name}.out.jsonl', place = {{ site = 'cloud' }} }}"
        )
    };
    cluster.apply("sales", &plan("sales", ", time = { field = 'ts' }", "size = '1s'"));
    // Its watermark follows the clock, and under exactly-once each step of that would be committed.
    cluster.apply("doors", &format!("guarantee = 'at-least-once'\n{}", plan("doors", "", "gap = '1s'")));
    wait_until("the first window", || cluster.scratch.rows("sales.out.jsonl").len() == 1);
    let disks = || files(&cluster.scratch.path("nodes"));
    let bytes = || {
        let process = &local_status(&cluster, "shop")["process"];
        process["sent_bytes"].as_f64().unwrap() + process["received_bytes"].as_f64().unwrap()
    };
    let written = wait_for("the last checkpoints, and the planners' first survey", || {
        let before = (disks(), bytes());
        std::thread::sleep(Duration::from_secs(3));
        (disks() == before.0 && bytes() - before.1 < 3.0 * IDLE_BYTES_PER_S).then_some(before.0)
    });
    let (began, before) = (Instant::now(), bytes());
    while began.elapsed() < CYCLE {
        // Somebody who watches must cost nothing.
        assert_eq!(cluster.get("/v1/plans/sales")["state"], "running");
        std::thread::sleep(Duration::from_secs(1));
    }
    let bytes_per_s = (bytes() - before) / began.elapsed().as_secs_f64();
    assert!(bytes_per_s > 0.0 && bytes_per_s < IDLE_BYTES_PER_S, "{bytes_per_s}");
    let is_changed = |(path, at): &(PathBuf, SystemTime)| written.get(path) != Some(at);
    assert_eq!(Vec::from_iter(disks().into_iter().filter(is_changed).map(|it| it.0)), [] as [PathBuf; 0]);
    assert!(cluster.events("node-suspect").iter().all(|event| event["node"] != "shop"));

    let mut sales = std::fs::File::options().append(true).open(cluster.scratch.path("sales.jsonl")).unwrap();
    std::io::Write::write_all(&mut sales, b"{\"ts\": 3000}\n").unwrap();
    wait_until("the next window", || cluster.scratch.rows("sales.out.jsonl").len() == 2);
}

#[test]
fn a_metered_node_takes_only_its_own_sites_work() {
    let mut cluster = Cluster::start(&[]);
    cluster.start_node("annex", &format!("{DIALS} --metered"));
    let plan = |place: &str| {
        format!(
            "sources.in = {{ type = 'generator', rate = 10{place} }}
             operators.odd = {{ type = 'filter', inputs = ['in'], where = 'n % 2 = 1', parallelism = 2 }}
             sinks.out = {{ type = 'stdout', inputs = ['odd']{place} }}"
        )
    };
    let (status, problem) = cluster.try_apply("anywhere", &plan(""));
    assert!(status == 422 && problem.to_string().contains("refuse other sites' work"), "{problem}");

    cluster.start_node("cloud", LISTENING);
    cluster.start_node("willing", &format!("{DIALS} --metered --refuse none"));
    cluster.apply("anywhere", &plan(""));
    cluster.apply("own", &plan(", place = { site = 'annex' }"));
    assert_eq!(cluster.node("annex")["instances"], 4);
    assert_eq!(cluster.node("annex")["uplink"]["refuses"], json!(["work", "checkpoints", "relaying"]));
    assert_eq!(cluster.ask_to_move("anywhere", "odd", 0, "annex").0, 422);
    cluster.move_to("anywhere", "odd", 0, "willing");
    assert_eq!(field(local_status(&cluster, "annex")["plans"].as_array().unwrap(), "name"), json!(["own"]));
}

#[test]
fn a_backlog_behind_a_limit_holds_no_other_plan_up_and_is_counted() {
    let mut cluster = Cluster::start(&["cloud"]);
    cluster.start_node("shop", &format!("{DIALS} --upload-limit 400kbit/s"));
    let plan = |name: &str, source: &str| {
        format!(
            "sources.in = {{ type = 'generator', place = {{ site = 'shop' }}, {source} }}
             sinks.out = {{ type = 'file', inputs = ['in'], path = '{name}.jsonl', place = {{ site = 'cloud' }} }}"
        )
    };
    // 8 MB that do not compress: minutes at this rate.
    cluster.apply("backlog", &plan("backlog", "count = 1000000, set = { noise = 'hash(n)' }"));
    cluster.wait_for_output("backlog.jsonl");
    cluster.apply("fresh", &plan("fresh", "count = 50, rate = 50"));
    cluster.wait_for_state("fresh", "finished");
    assert_eq!(cluster.scratch.rows("fresh.jsonl").len(), 50);
    let taken = |stage| cluster.instance("backlog", stage, 0)["records_in"].as_u64().unwrap();
    // Had the fresh records queued behind what was already sent, a whole window of that would have arrived.
    assert!(taken("in") > 200_000 && taken("out") < 200_000, "{} {}", taken("in"), taken("out"));

    let uplink = &cluster.node("shop")["uplink"];
    assert_eq!(uplink["upload_limit_bytes_per_s"], 50_000);
    assert!(uplink["sent_bytes"].as_u64().unwrap() > 8 * taken("out") / 2, "{uplink}");
    assert!(cluster.garua("nodes").stdout.contains("SENT"));
    assert!(cluster.metrics().contains("node_sent_bytes_total{node=\"shop\""));
}

#[test]
fn a_share_at_a_metered_site_reaches_the_core_and_shows_its_backlog_offline() {
    let mut cluster = Cluster::start(&["cloud"]);
    cluster.start_node("shop", &format!("{DIALS} --metered --label shop"));
    let plan = "sources.in = { type = 'generator', rate = 100, each = { label = 'shop' } }
                sinks.out = { type = 'file', inputs = ['in'], path = 'out.jsonl', place = { site = 'cloud' } }";
    cluster.apply("p", plan);
    cluster.wait_for_output("out.jsonl");
    cluster.coordinator = None;
    cluster.nodes.remove("cloud");
    let backlog = || local_status(&cluster, "shop")["process"]["outbox_backlog"].as_u64().unwrap();
    let before = backlog();
    wait_until("the backlog to grow", || backlog() > before);
    assert!(cluster.scratch.garua("status --data nodes/shop").stdout.contains("wait for their plans' cores"));
}
