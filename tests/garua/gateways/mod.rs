//! Nodes behind NAT, on metered links, and with bad clocks.

mod addresses;
mod checkups;
mod clocks;
mod metered;
mod relays;

use serde_json::{Value, json};

use crate::harness::{Cluster, field};

const DIALS: &str = "--allow-path .";
const COUNT: u64 = 20_000;

/// Numbers go from one site to a file at another, slowly until the plan is run out.
fn numbers(from: &str, to: &str) -> String {
    format!(
        "sources.in = {{ type = 'generator', count = {COUNT}, rate = 100, keep = ['n'], place = {{ site = '{from}' }} }}
         sinks.out = {{ type = 'file', inputs = ['in'], path = 'out.jsonl', place = {{ site = '{to}' }} }}"
    )
}

#[track_caller]
fn assert_all_arrive(cluster: &Cluster) {
    cluster.wait_for_nodes();
    cluster.run_out("p", "in");
    assert!(field(&cluster.scratch.rows("out.jsonl"), "n") == json!(Vec::from_iter(0..COUNT)));
}

fn local_status(cluster: &Cluster, node: &str) -> Value {
    cluster.scratch.json(&format!("status --data nodes/{node}"))
}
