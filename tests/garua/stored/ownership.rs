//! A data folder belongs to one kind of process.

use crate::harness::Cluster;
use crate::harness::plans::numbers;

#[test]
fn another_kind_of_process_is_refused_with_nothing_touched() {
    let cluster = Cluster::start(&["a"]);
    let scratch = &cluster.scratch;
    scratch
        .write("plan.toml", format!("name = 'p'\n{}", numbers("out.jsonl")))
        .write("mine/index/notes", "mine");
    scratch.write("empty.jsonl", "").write(
        "short.toml",
        "sources.in = { type = 'file', path = 'empty.jsonl' }\nsinks.out = { type = 'stdout', inputs = ['in'] }",
    );
    scratch.garua("run short.toml --data alone").expect(0, &[]);
    let node = |folder| cluster.node_arguments("b").replace("--data nodes/b", &format!("--data {folder}"));
    for (command, words) in [
        ("run plan.toml --data coordinator", "it is a coordinator's"),
        ("run plan.toml --data nodes/a", "it is a node's"),
        ("run plan.toml --data mine", "it has `index`"),
        ("coordinator --data nodes/a --listen 127.0.0.1:0 --api 127.0.0.1:0", "it is a node's"),
        ("coordinator --data alone --listen 127.0.0.1:0 --api 127.0.0.1:0", "that of `garua run`"),
        (&node("coordinator"), "it is a coordinator's"),
        (&node("alone"), "that of `garua run`"),
    ] {
        scratch.garua(command).expect(1, &[words, "name another folder"]);
    }
    assert_eq!(scratch.read("mine/index/notes"), "mine");
    for made in ["coordinator/store", "coordinator/runs", "nodes/a/format", "alone/store", "mine/format"] {
        assert!(!scratch.path(made).exists(), "{made}");
    }
}
