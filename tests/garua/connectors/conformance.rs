//! What holds for every connector: while records flow its peer restarts, it moves, and its node is killed.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::secrets::secured;
use crate::harness::{Cluster, LISTENING, wait_until};

const RECORDS_A_ROUND: u64 = 50;

pub(super) trait Peer: Sync {
    /// Calls `meanwhile` while it is down.
    fn restart(&self, meanwhile: &dyn Fn());
}

pub(super) fn connection(cluster: &Cluster, stage: &str) -> String {
    cluster.instance("p", stage, 0)["connection"].as_str().unwrap_or_default().to_owned()
}

pub(super) fn wait_for_connection(cluster: &Cluster, stage: &str) {
    wait_until("the connection", || {
        ["connected", "listening"].iter().any(|it| connection(cluster, stage).starts_with(it))
    });
}

fn disturb(
    cluster: &mut Cluster,
    peer: &dyn Peer,
    stage: &str,
    notices_an_outage: bool,
    flow: impl Fn(&Cluster),
) {
    flow(cluster);
    peer.restart(&|| {
        let is_shown = || {
            connection(cluster, stage).starts_with("not connected")
                && connection(cluster, stage).contains("last error")
        };
        wait_until("the status to show the outage", || !notices_an_outage || is_shown());
    });
    flow(cluster);
    cluster.move_to("p", stage, 0, "a2");
    flow(cluster);
    cluster.restart_node("a2", LISTENING);
    cluster.wait_for_event("region-restarted");
    flow(cluster);
}

/// `send` returns once the peer has taken `{"n": N}` for each N. All must come out once, and in order.
pub(super) fn source(peer: &dyn Peer, keys: &str, send: &(dyn Fn(Range<u64>) + Sync)) {
    let mut cluster = Cluster::start_in(secured(), &["a1", "a2", "b"]);
    cluster.apply(
        "p",
        &format!(
            r#"adapt = false
               checkpoint_every = "100ms"
               sources.it = {{ {keys}, schema = {{ n = "int" }}, start_on = "a1", place = {{ site = "a" }} }}
               sinks.out = {{ type = "file", inputs = ["it"], path = "out.jsonl", place = {{ site = "b" }} }}"#
        ),
    );
    wait_for_connection(&cluster, "it");
    let is_done = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut sent = 0;
            while !is_done.load(Ordering::Relaxed) {
                send(sent..sent + RECORDS_A_ROUND);
                sent += RECORDS_A_ROUND;
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            sent
        });
        let flow = |cluster: &Cluster| (0..3).for_each(|_| cluster.wait_for_output("out.jsonl"));
        let listens = keys.contains("listen");
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            disturb(&mut cluster, peer, "it", !listens, flow)
        }));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
        sender.join().unwrap()
    });
    let numbers =
        || Vec::from_iter(cluster.scratch.rows("out.jsonl").iter().map(|row| row["n"].as_u64().unwrap()));
    wait_until("the last record", || numbers().last() == Some(&(sent - 1)));
    let numbers = numbers();
    assert_eq!(numbers.iter().zip(0..).find(|(n, expected)| **n != *expected), None, "of {sent}");
}

/// `received` gives the `n` of all that the peer has. None may be missing, and if it `is_exact` none come twice.
pub(super) fn sink(peer: &dyn Peer, keys: &str, is_exact: bool, received: &dyn Fn() -> Vec<u64>) {
    let mut cluster = Cluster::start_in(secured(), &["a1", "a2", "b"]);
    cluster.apply(
        "p",
        &format!(
            r#"adapt = false
               checkpoint_every = "100ms"
               sources.numbers = {{ type = "generator", rate = 100, keep = ["n"], place = {{ site = "b" }} }}
               sinks.it = {{ {keys}, inputs = ["numbers"], start_on = "a1", place = {{ site = "a" }} }}"#
        ),
    );
    let written = |cluster: &Cluster| cluster.instance("p", "it", 0)["records_out"].as_u64().unwrap_or(0);
    disturb(&mut cluster, peer, "it", true, |cluster| {
        for _ in 0..3 {
            let before = written(cluster);
            wait_until("more records", || written(cluster) > before);
        }
        wait_for_connection(cluster, "it");
    });
    let total = written(&cluster);
    // The count includes a batch that is still on its way.
    wait_until("the batch after", || written(&cluster) > total);
    let mut numbers = Vec::new();
    wait_until("the records so far", || {
        numbers = received();
        numbers.sort_unstable();
        numbers.retain(|n| *n < total);
        let mut distinct = numbers.clone();
        distinct.dedup();
        distinct.len() as u64 == total
    });
    assert!(!is_exact || numbers.len() as u64 == total, "{} for {total}", numbers.len());
}
