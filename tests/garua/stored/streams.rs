//! The streams that earlier releases stored are read on, and those of later ones are refused untouched.
//!
//! To write the sample of the present format: `cargo test --test garua write_the_stream_sample -- --ignored`.

use std::path::Path;

use serde_json::json;

use super::{PRESENT, files_under, samples, samples_folder, tar};
use crate::cluster::streams::{collect, store, wait_for_rows};
use crate::harness::{Cluster, LISTENING, field, wait_until};

fn unpack(cluster: &Cluster, sample: &Path) {
    tar(&cluster.scratch, "--no-same-owner -xzf", &sample.join("streams.tar.gz"), "");
}

/// Two records that `store.in` has read, and three with one more field that it has not.
#[test]
#[ignore = "it writes into the repository"]
fn write_the_stream_sample() {
    let mut cluster = Cluster::start(&["a1"]);
    for (plan, file) in [("idle", "idle.jsonl"), ("store", "out.jsonl")] {
        cluster.apply(plan, &store("raw", "schema = { n = \"int\" }", file));
    }
    cluster.garua("delete idle").expect(0, &[]);
    cluster.apply("collect", &collect("count = 2", ""));
    wait_for_rows(&cluster, "out.jsonl", 2);
    cluster.garua("delete store").expect(0, &[]);
    cluster.apply("collect", &collect("count = 3\nset = { word = \"'w' || n\" }", ""));
    cluster.wait_for_state("collect", "finished");
    cluster.nodes.clear();
    let archive = samples_folder().join(PRESENT).join("streams.tar.gz");
    tar(&cluster.scratch, "--owner=0 --group=0 --numeric-owner -czf", &archive, "nodes/a1/streams");
}

#[test]
fn the_sampled_streams_are_read_on_from_their_cursors() {
    for sample in samples() {
        let mut cluster = Cluster::start(&[]);
        unpack(&cluster, &sample);
        cluster.start_node("a1", LISTENING);
        let schema = "schema = { n = \"int\", word = \"text\" }";
        cluster.apply("store", &store("raw", schema, "out.jsonl"));
        cluster.apply("idle", &store("raw", schema, "idle.jsonl"));
        assert_eq!(field(&wait_for_rows(&cluster, "out.jsonl", 3), "word"), json!(["w0", "w1", "w2"]));
        assert_eq!(field(&wait_for_rows(&cluster, "idle.jsonl", 5), "n"), json!([0, 1, 0, 1, 2]));
        wait_until("the watermark", || {
            cluster.instance("store", "in", 0)["watermark"] == "2025-01-01T00:00:00.002Z"
        });
    }
}

#[test]
fn newer_streams_are_refused_by_name_and_untouched() {
    let cluster = Cluster::start(&[]);
    unpack(&cluster, &samples_folder().join(PRESENT));
    cluster.scratch.write("nodes/a1/streams/format", "garua streams 9\n");
    let before = files_under(&cluster.scratch.path("nodes/a1"));
    let refused = cluster.scratch.garua(&cluster.node_arguments("a1"));
    refused.expect(1, &["streams have format version 9", "upgrade Garua"]);
    assert_eq!(files_under(&cluster.scratch.path("nodes/a1")), before);
}
