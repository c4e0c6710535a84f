//! Clocks that are years out, and certificates that end meanwhile. libfaketime shifts a process's clock.

use std::path::PathBuf;

use super::{DIALS, assert_all_arrive, local_status, numbers};
use crate::harness::{Cluster, LISTENING, say_skipped, wait_until};

fn libfaketime() -> Option<PathBuf> {
    let folders =
        std::fs::read_dir("/usr/lib").unwrap().flatten().map(|it| it.path()).chain(["/usr/lib".into()]);
    let found = folders.map(|it| it.join("faketime/libfaketimeMT.so.1")).find(|it| it.exists());
    found.is_none().then(|| say_skipped("there is no libfaketime; see scripts/test"));
    found
}

/// What `start` starts has this clock.
fn shifted<T>(cluster: &mut Cluster, clock: &str, start: impl FnOnce(&mut Cluster) -> T) -> T {
    cluster.scratch.variables = vec![
        ("LD_PRELOAD", libfaketime().unwrap().display().to_string()),
        ("FAKETIME", clock.to_owned()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
    ];
    let started = start(cluster);
    cluster.scratch.variables.clear();
    started
}

#[test]
fn certificates_are_renewed_in_place_and_a_node_that_was_away_for_years_comes_back() {
    let Some(_) = libfaketime() else { return };
    let mut cluster = Cluster::start(&["cloud"]);
    cluster.start_node("shop", DIALS);
    cluster.apply("p", &numbers("shop", "cloud"));
    let end = |cluster: &Cluster, node: &str| {
        cluster.node(node)["certificate_ends_at"].as_str().unwrap_or("").to_owned()
    };
    for clock in ["+200d", "+900d"] {
        let before = end(&cluster, "cloud").max(end(&cluster, "shop"));
        cluster.wait_for_output("out.jsonl");
        let is_away = clock == "+900d" && cluster.nodes.remove("shop").is_some();
        shifted(&mut cluster, clock, Cluster::restart_coordinator);
        wait_until("the renewal", || end(&cluster, "cloud") > before);
        if is_away {
            cluster.restart_node("shop", DIALS);
        }
        wait_until("the gateway's renewal", || end(&cluster, "shop") > before);
        assert!(is_away || cluster.events("region-restarted").is_empty());
    }
    let renewed = end(&cluster, "shop");
    assert_all_arrive(&cluster);
    assert_eq!(cluster.nodes["cloud"].stderr().matches("certificate is renewed").count(), 2);
    cluster.nodes.remove("shop").unwrap().interrupt().expect(0, &[]);
    assert_eq!(local_status(&cluster, "shop")["certificate_ends_at"], renewed);
}

#[test]
fn a_gateway_that_boots_in_1970_collects_alone_and_rejoins_and_its_skew_shows() {
    let Some(_) = libfaketime() else { return };
    let mut cluster = Cluster::start(&["cloud"]);
    cluster.start_node("shop", DIALS);
    cluster.apply("p", &numbers("shop", "cloud"));
    cluster.wait_for_output("out.jsonl");

    cluster.coordinator = None;
    cluster.nodes.clear();
    shifted(&mut cluster, "@1970-01-01 00:00:10", |cluster| cluster.restart_node("shop", DIALS));
    let backlog =
        |cluster: &Cluster| local_status(cluster, "shop")["plans"][0]["instances"][0]["journalled"].as_u64();
    wait_until("it to collect", || backlog(&cluster) > Some(200));
    let offline = cluster.scratch.garua("status --data nodes/shop").stdout;
    for words in ["not connected", "not yet compared", "cannot reach node `cloud`", "in[0]"] {
        assert!(offline.contains(words), "{offline}");
    }

    cluster.restart_coordinator();
    cluster.restart_node("cloud", LISTENING);
    assert_all_arrive(&cluster);
    let skew_s = |node: &str| cluster.node(node)["clock_skew_s"].as_f64().unwrap();
    assert!(skew_s("shop") < -1.7e9 && skew_s("cloud").abs() < 100.0);
    for shown in
        [cluster.garua("status"), cluster.garua("nodes"), cluster.scratch.garua("status --data nodes/shop")]
    {
        assert!(shown.stdout.contains("years behind"), "{}", shown.stdout);
    }
    let doctor = shifted(&mut cluster, "@1970-01-01 00:00:10", |it| {
        it.scratch.garua("doctor --gpu none --data nodes/shop")
    });
    doctor.expect(1, &["these checks failed: clock\n"]);
}
