//! The folders of a coordinator and a node, a backup, and the keys in etcd.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;

use serde_json::{Value, json};

use super::{PRESENT, files_under, samples, samples_folder, tar};
use crate::harness::{Cluster, Etcd, Process, Scratch, field, rows, wait_until};

const COORDINATOR: &str = "coordinator --data coordinator --listen 127.0.0.1:0 --api 127.0.0.1:0";
/// The node's store is in `checkpoints`.
const FOLDERS: &str = "coordinator nodes/a/identity.keys nodes/a/node.keys nodes/a/boots.keys";
/// `/garua/state/format` and `/garua/credentials`, as base64.
const FORMAT_IN_ETCD: &str = "L2dhcnVhL3N0YXRlL2Zvcm1hdA==";
const CREDENTIALS_IN_ETCD: &str = "L2dhcnVhL2NyZWRlbnRpYWxz";

fn unpack(sample: &Path, names: &str) -> Cluster {
    let cluster = Cluster::unstarted();
    tar(&cluster.scratch, "--no-same-owner -xzf", &sample.join("folders.tar.gz"), names);
    cluster
}

fn all_in(etcd: &Etcd) -> Value {
    etcd.ask("range", &json!({ "key": "AA==", "range_end": "AA==" }))
}

fn fill(etcd: &Etcd, sample: &Path) {
    let pairs = rows(&fs::read_to_string(sample.join("etcd.jsonl")).unwrap());
    pairs.iter().for_each(|pair| drop(etcd.ask("put", pair)));
}

fn start_in(cluster: &mut Cluster, etcd: &Etcd) {
    let process = Process::start(cluster.scratch.command(&format!("{COORDINATOR} {}", etcd.flags)));
    wait_until("the coordinator", || process.stderr().contains("the API is at"));
    cluster.coordinator = Some(process);
}

#[track_caller]
fn assert_is_the_sampled_cluster(mut cluster: Cluster) {
    assert_eq!(cluster.node("a")["labels"], json!(["sampled"]));
    cluster.start_node("a", "");
    assert_eq!(field(&cluster.events("node-joined"), "node"), json!(["a"]));
    assert!(cluster.events("node-replaced").is_empty());
}

#[test]
#[ignore = "it writes into the repository"]
fn write_the_samples() {
    let (sample, etcd) = (samples_folder().join(PRESENT), Etcd::start("http").unwrap());
    fs::create_dir_all(&sample).unwrap();
    let mut cluster = Cluster::start(&[]);
    cluster.start_node("a", "--label sampled");
    cluster.nodes.clear();
    cluster.garua("backup saved").expect(0, &[]);
    fs::write(sample.join("backup"), fs::read(cluster.scratch.path("saved")).unwrap()).unwrap();
    cluster.coordinator.take().unwrap().interrupt().expect(0, &[]);
    tar(
        &cluster.scratch,
        "--owner=0 --group=0 --numeric-owner -czf",
        &sample.join("folders.tar.gz"),
        FOLDERS,
    );

    start_in(&mut cluster, &etcd);
    cluster.coordinator.take().unwrap().interrupt().expect(0, &[]);
    let line = |pair: &Value| format!("{}\n", json!({ "key": pair["key"], "value": pair["value"] }));
    let lines: String = all_in(&etcd)["kvs"].as_array().unwrap().iter().map(line).collect();
    fs::write(sample.join("etcd.jsonl"), lines).unwrap();
}

#[test]
fn the_sampled_folders_are_opened() {
    for sample in samples() {
        let mut cluster = unpack(&sample, "");
        let token = cluster.file("coordinator", "join.token");
        cluster.start_coordinator("127.0.0.1:0");
        assert_eq!(cluster.file("coordinator", "join.token"), token);
        assert_is_the_sampled_cluster(cluster);
    }
}

#[test]
fn the_sampled_backups_are_restored() {
    for sample in samples() {
        let mut cluster = unpack(&sample, "nodes");
        cluster.scratch.write("saved", fs::read(sample.join("backup")).unwrap());
        cluster.scratch.garua("restore saved --data coordinator").expect(0, &[]);
        cluster.start_coordinator("127.0.0.1:0");
        assert_is_the_sampled_cluster(cluster);
    }
}

#[test]
fn the_sampled_keys_in_etcd_are_taken_over() {
    for sample in samples() {
        let Some(etcd) = Etcd::start("http") else { return };
        fill(&etcd, &sample);
        let mut cluster = unpack(&sample, "nodes");
        start_in(&mut cluster, &etcd);
        assert_is_the_sampled_cluster(cluster);
    }
}

#[test]
fn a_newer_file_is_refused_by_name_with_nothing_touched() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let join = silent.local_addr().unwrap();
    let node =
        &*format!("node --data nodes/a --name a --site a --join {join} --token-file coordinator/join.token");
    for (file, version_at, nine, command, status, named) in [
        ("coordinator/format", "garua coordinator ".len(), b'9', COORDINATOR, 1, "coordinator"),
        ("coordinator/authority.keys", "garua-keys".len(), 9, COORDINATOR, 1, "authority.keys"),
        ("coordinator/join.token", "garua".len(), b'9', node, 2, "join.token"),
        ("nodes/a/identity.keys", "garua-keys".len(), 9, node, 1, "identity.keys"),
        ("nodes/a/node.keys", "garua-keys".len(), 9, node, 1, "node.keys"),
        ("nodes/a/boots.keys", "garua-keys".len(), 9, node, 1, "boots.keys"),
    ] {
        let scratch = unpack(&samples_folder().join(PRESENT), "").scratch;
        let mut bytes = fs::read(scratch.path(file)).unwrap();
        bytes[version_at] = nine;
        let before = files_under(&scratch.write(file, bytes).path(""));
        scratch.garua(command).expect(status, &[named, "format 9", "upgrade Garua"]);
        assert!(files_under(&scratch.path("")) == before, "{file}");
    }
}

#[test]
fn a_newer_state_in_etcd_is_refused_by_name_with_nothing_written() {
    let Some(etcd) = Etcd::start("http") else { return };
    // As base64: the text `9`, and the byte 9.
    for (key, nine) in [(FORMAT_IN_ETCD, "OQ=="), (CREDENTIALS_IN_ETCD, "CQ==")] {
        fill(&etcd, &samples_folder().join(PRESENT));
        etcd.ask("put", &json!({ "key": key, "value": nine }));
        let before = all_in(&etcd);
        let finished = Scratch::new().garua(&format!("{COORDINATOR} {}", etcd.flags));
        finished.expect(1, &["in etcd", "format 9", "upgrade Garua"]);
        assert_eq!(all_in(&etcd), before);
    }
}

#[test]
fn a_standby_does_not_stand_for_a_state_that_has_become_too_new() {
    let Some(etcd) = Etcd::start("http") else { return };
    let [mut active, mut standby] = [Cluster::unstarted(), Cluster::unstarted()];
    start_in(&mut active, &etcd);
    start_in(&mut standby, &etcd);
    etcd.ask("put", &json!({ "key": FORMAT_IN_ETCD, "value": "OQ==" }));
    active.coordinator.take().unwrap().interrupt().expect(0, &[]);
    let before = all_in(&etcd);
    wait_until("its refusal", || standby.coordinator.as_ref().unwrap().stderr().contains("format 9"));
    assert_eq!(all_in(&etcd), before);
}
