//! One plan at many emulated sites, through a join and an update. `scripts/rehearse-fleet` runs it with more.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Instant;

use serde_json::{Value, json};

use super::{numbers_of, share};
use crate::harness::{Cluster, Process, wait_until};

const RECORDS: u64 = 3000;
const CUT_OFF: [&str; 3] = ["shop-1", "shop-2", "shop-3"];

/// The second version puts a stage in just where the records leave their site.
fn plan(sites: u64, version: u32) -> String {
    // A debug build of fifty nodes has to fit on two cores.
    let (rate, pause_s) = if sites > 10 { (1, 5) } else { (4, 1) };
    let last = if version == 1 { "priced" } else { "stamped" };
    let stamped =
        "operators.stamped = { type = 'map', each.label = 'shop', inputs = ['priced'], set.version = '2' }";
    format!(
        r#"name = "p"
           checkpoint_every = "{pause_s}s"
           sources.tills = {{ type = "generator", each.label = "shop", count = {RECORDS}, rate = {rate}, interval = "1s", start = "${{site.opened}}", time.field = "ts" }}
           operators.priced = {{ type = "map", each.label = "shop", inputs = ["tills"], set = {{ cents = "n % 7 + ${{site.tax}}", version = "1" }} }}
           {}
           operators.totals = {{ type = "window", inputs = ["{last}"], size = "1000s", aggregate = {{ sales = "count(*)", cents = "sum(cents)" }} }}
           sinks.out = {{ type = "file", inputs = ["totals"], path = "totals.jsonl", place.site = "cloud" }}
           sinks.all = {{ type = "file", inputs = ["{last}"], path = "all.jsonl", place.site = "cloud" }}"#,
        if version == 1 { "" } else { stamped }
    )
}

/// Each line of the file `cues` lets the scenario take its next steps.
fn start(sites: u64) -> (Cluster, Process) {
    let node = |number: u64, opened: &str| {
        format!("shop-{number} = {{ labels = ['shop'], vars = {{ tax = '{number}', opened = '{opened}' }} }}")
    };
    let lines = |lines: Vec<String>| lines.join("\n");
    let network = format!(
        "[sites]\ncloud = {{}}\n{}\n[nodes]\ncloud = {{}}\n{}",
        lines((0..=sites).map(|it| format!("shop-{it} = {{ nat = true, access = 'lte' }}")).collect()),
        lines((1..=sites).map(|it| node(it, "2025-01-01T00:00:00Z")).collect()),
    );
    let step =
        |cue: u32, action: String| format!("{{ when = {{ stage = 'cues', records = {cue} }}, {action} }},");
    let steps = [step(1, format!("add = {{ {} }}", node(0, "2025-02-01T00:00:00Z")))].into_iter();
    let steps = steps.chain(CUT_OFF.map(|site| step(2, format!("isolate = '{site}'"))));
    let scenario = format!(
        "network = 'network.toml'\nplans = ['cues.toml']\nsample_every = '{}ms'\ntimeout = '700s'\ntimeline = [{}]",
        20 * sites,
        lines(steps.chain([step(3, "heal = true".into())]).collect())
    );
    let cues = "sources.cues = { type = 'file', path = 'cues', format = 'text', follow = true, place.site = 'cloud' }
                sinks.out = { type = 'file', inputs = ['cues'], path = 'out.jsonl', place.site = 'cloud' }";
    let cluster = Cluster { asked: "run/cluster", ..Cluster::unstarted() };
    cluster.scratch.write("network.toml", network).write("scenario.toml", scenario);
    cluster.scratch.write("cues.toml", cues).write("cues", "");
    let mut testbed = Process::start(cluster.scratch.command("testbed run scenario.toml --out run"));
    wait_until("the cluster", || {
        assert!(!testbed.has_ended(), "{}", testbed.stderr());
        testbed.stderr().contains("running;")
    });
    (cluster, testbed)
}

#[test]
fn one_site_joins_and_three_are_cut_off_during_an_update_and_the_totals_are_exact() {
    let sites = std::env::var("GARUA_TEST_SITES").map_or(5, |count| count.parse().unwrap());
    let ((cluster, testbed), began) = (start(sites), Instant::now());
    let cue = || {
        writeln!(std::fs::File::options().append(true).open(cluster.scratch.path("cues")).unwrap(), "go")
            .unwrap()
    };
    let done = |what: &str| println!("{:6.1} s  {what}", began.elapsed().as_secs_f64());
    let status = || cluster.get("/v1/plans/p");
    let wait_for_sites = |count: u64, version: u32| {
        wait_until(&format!("{count} sites at version {version}"), || {
            std::thread::sleep(std::time::Duration::from_millis(20 * sites));
            let shares = status()["sites"].as_array().cloned().unwrap_or_default();
            shares.iter().filter(|it| it["version"] == version && it["state"] == "running").count() as u64
                == count
        });
        done(&format!("{count} sites run version {version}"));
    };
    let all = || cluster.scratch.rows("run/cluster/work/all.jsonl");

    cluster.apply("p", &plan(sites, 1));
    wait_for_sites(sites, 1);
    cue();
    wait_for_sites(sites + 1, 1);
    wait_until("the newcomer's records", || !numbers_of(&all(), "shop-0").is_empty());

    cue();
    wait_until("the cut", || testbed.stderr().contains("isolate shop-3"));
    let (code, answer) = cluster.try_apply("p", &plan(sites, 2));
    assert!(matches!(code, 200 | 202), "{answer}");
    done("version 2 is applied, with three sites cut off");
    wait_for_sites(sites + 1 - 3, 2);
    for site in CUT_OFF {
        let share = share(&status(), site);
        assert_eq!(
            json!([share["state"], share["version"], share["target_version"]]),
            json!(["cut-off", 1, 2])
        );
    }

    cue();
    wait_for_sites(sites + 1, 2);
    assert_eq!(cluster.post("/v1/plans/p/stages/tills/rate", json!({ "rate": null })).0, 200);
    cluster.wait_for_state("p", "finished");
    done("all sources have ended, and the core has written everything");

    let table = cluster.scratch.garua("status p --dir run/cluster").stdout;
    let tills = table.lines().find(|line| line.starts_with(&format!("tills at {} sites", sites + 1)));
    assert!(
        tills.is_some_and(|line| line.replace(',', "").contains(&format!(" {} ", (sites + 1) * RECORDS))),
        "{table}"
    );

    let all = all();
    for site in (0..=sites).map(|number| format!("shop-{number}")) {
        assert!(numbers_of(&all, &site).into_iter().eq(0..RECORDS), "{site}");
        let mut versions =
            Vec::from_iter(all.iter().filter(|row| row["site"] == *site).map(|row| &row["version"]));
        versions.dedup();
        assert_eq!(versions, [1, 2], "{site}");
    }
    let mut expected: BTreeMap<u64, (u64, u64)> = BTreeMap::new();
    for (tax, n) in (0..=sites).flat_map(|tax| (0..RECORDS).map(move |n| (tax, n))) {
        let opened = if tax == 0 { 1_738_368_000 } else { 1_735_689_600 };
        let totals = expected.entry((opened + n) / 1000).or_default();
        *totals = (totals.0 + 1, totals.1 + n % 7 + tax);
    }
    let totals = cluster.scratch.rows("run/cluster/work/totals.jsonl");
    let totals = Value::from_iter(totals.iter().map(|row| json!([row["sales"], row["cents"]])));
    assert_eq!(totals, json!(Vec::from_iter(expected.into_values())));
    done(&format!("{} records, each once and in order, and the totals are exact", all.len()));
    testbed.interrupt();
}
