//! Advertised addresses, host names and IPv6.

use super::{DIALS, assert_all_arrive, numbers};
use crate::harness::{Cluster, LISTENING, Process, lasting_port, say_skipped, wait_until};

#[test]
fn nodes_join_by_name_and_by_ipv6_and_dial_what_is_advertised() {
    if std::net::UdpSocket::bind("[::1]:0").is_err() {
        return say_skipped("this machine has no IPv6");
    }
    let mut cluster = Cluster::unstarted();
    cluster.start_coordinator("[::]:0");
    let (join, port) = (cluster.join_address(), lasting_port());
    assert!(join.starts_with("[::1]:"), "{join}");
    cluster.start_node("six", &format!("{DIALS} --listen [::]:{port} --advertise localhost:{port}"));
    wait_until("the name", || cluster.node("six")["address"] == format!("127.0.0.1:{port}"));

    // It can neither dial an IPv6 address nor be given one.
    let arguments = cluster.node_arguments("four").replace("[::1]", "localhost");
    let four = Process::start(cluster.scratch.command(&format!("{arguments} {LISTENING}")));
    cluster.nodes.insert("four".into(), four);
    cluster.wait_for_nodes();
    cluster.apply("p", &numbers("four", "six"));
    assert_all_arrive(&cluster);
    assert_eq!(cluster.node("four")["uplink"]["relayed_peers"], serde_json::json!({}));
}

#[test]
fn bad_terms_and_addresses_are_explained() {
    let cluster = Cluster::start(&[]);
    for (flags, words) in [
        ("--advertise 127.0.0.1:7400", "needs --listen"),
        ("--listen 127.0.0.1:0 --advertise 0.0.0.0:7400", "nobody can dial"),
        ("--listen 127.0.0.1:0 --advertise localhost", "must end in a port"),
        ("--join ::1:7400", "IPv6 address as"),
        ("--refuse favours", "not work, checkpoints, relaying or none"),
        ("--refuse none,work", "`none` beside others"),
        ("--upload-limit 1kbit/s", "at least 32kbit/s"),
        ("--upload-limit 500", "Mbit/s"),
    ] {
        cluster.scratch.garua(&format!("{} {flags}", cluster.node_arguments("a"))).expect(2, &[words]);
    }
}
