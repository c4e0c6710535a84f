//! Plans that an earlier release stopped half way go on.

use std::net::UdpSocket;
use std::path::Path;

use serde_json::json;

use super::{PRESENT, files_under, samples, samples_folder, tar};
use crate::harness::{Cluster, LISTENING, Process, Scratch, wait_until};

const ARCHIVE: &str = "checkpoints.tar.gz";
const RUN: &str = "run plan.toml --data data";

/// Every operator with state. In a cluster, the sink is at another site.
const PLAN: &str = r#"
    checkpoint_every = "200ms"
    [sources.in]
    type = "generator"
    count = 4000
    rate = 1000
    interval = "1s"
    set = { key = "n % 7", level = "hash(n) % 100 / 7.0", text = "repeat('ab', 60)" }
    time = { field = "ts" }
    place = { site = "a" }
    [operators.smooth]
    type = "kalman"
    inputs = ["in"]
    key = ["key"]
    field = "level"
    q = 0.1
    r = 2
    place = { site = "a" }
    [operators.so_far]
    type = "running"
    inputs = ["smooth"]
    key = ["key"]
    aggregate = { seen = "count(*)" }
    place = { site = "a" }
    [operators.sliding]
    type = "window"
    inputs = ["so_far"]
    key = ["key"]
    size = "10m"
    slide = "5m"
    aggregate = { level = "avg(level)", seen = "max(seen)", text = "last(text)" }
    place = { site = "b" }
    [operators.counted]
    type = "window"
    inputs = ["sliding"]
    key = ["key"]
    count = 2
    aggregate = { level = "sum(level)", seen = "max(seen)" }
    place = { site = "b" }
    [operators.sessions]
    type = "window"
    inputs = ["so_far"]
    key = ["key"]
    gap = "1m"
    aggregate = { n = "count(*)" }
    place = { site = "b" }
    [sinks.out]
    type = "file"
    inputs = ["counted"]
    path = "out.jsonl"
    place = { site = "b" }
    [sinks.totals]
    type = "file"
    inputs = ["sessions"]
    path = "totals.jsonl"
    place = { site = "b" }
"#;

fn unpack(sample: &Path, folder: &str) -> Cluster {
    let cluster = Cluster::unstarted();
    tar(&cluster.scratch, "--no-same-owner --strip-components=1 -xzf", &sample.join(ARCHIVE), folder);
    cluster
}

#[track_caller]
fn assert_as_in_one_go(scratch: &Scratch) {
    let fresh = Scratch::new();
    fresh.run(&scratch.read("plan.toml").replace("rate =", "# rate =")).expect(0, &[]);
    for file in ["out.jsonl", "totals.jsonl"] {
        assert!(!fresh.read(file).is_empty());
        assert_eq!(scratch.read(file), fresh.read(file));
    }
}

#[test]
#[ignore = "it writes into the repository"]
fn write_the_samples() {
    let alone = Scratch::new();
    let running = Process::start(alone.write("plan.toml", PLAN).command(RUN));
    wait_until("some output", || !alone.read("out.jsonl").is_empty());
    drop(running);

    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.scratch.write("plan.toml", PLAN);
    cluster.apply("p", PLAN);
    cluster.wait_for_output("out.jsonl");
    cluster.nodes.remove("b");
    let journal = || {
        files_under(&cluster.scratch.path("nodes/a"))
            .keys()
            .any(|it| it.to_str().unwrap().ends_with(".journal"))
    };
    wait_until("a journal", journal);
    cluster.nodes.clear();
    cluster.coordinator.take().unwrap().interrupt().expect(0, &[]);

    let both = Scratch::new();
    for (name, scratch) in [("alone", &alone), ("cluster", &cluster.scratch)] {
        std::os::unix::fs::symlink(scratch.path(""), both.path(name)).unwrap();
    }
    let archive = samples_folder().join(PRESENT).join(ARCHIVE);
    tar(&both, "--owner=0 --group=0 --numeric-owner --dereference -czf", &archive, "alone cluster");
}

#[test]
fn the_sampled_run_goes_on() {
    for sample in samples() {
        let scratch = unpack(&sample, "alone").scratch;
        scratch.garua(RUN).expect(0, &["Going on"]);
        assert_as_in_one_go(&scratch);
    }
}

#[test]
fn the_sampled_cluster_goes_on() {
    for sample in samples() {
        let mut cluster = unpack(&sample, "cluster");
        cluster.start_coordinator("127.0.0.1:0");
        ["a", "b"].iter().for_each(|name| cluster.start_node(name, LISTENING));
        cluster.wait_for_state("p", "finished");
        assert_eq!(json!(cluster.events("guarantee-broken")), json!([]));
        assert_as_in_one_go(&cluster.scratch);
    }
}

#[test]
fn a_newer_store_is_refused_by_name_with_nothing_touched() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let node = &*format!("node --data nodes/a --name a --site a --join {}", silent.local_addr().unwrap());
    for (folder, file, command) in [("alone", "data/format", RUN), ("cluster", "nodes/a/store/format", node)]
    {
        let scratch = unpack(&samples_folder().join(PRESENT), folder).scratch;
        let before = files_under(&scratch.write(file, "garua store 9\n").path(""));
        scratch.garua(command).expect(1, &["version 9", "upgrade Garua"]);
        assert!(files_under(&scratch.path("")) == before, "{file}");
    }
}
