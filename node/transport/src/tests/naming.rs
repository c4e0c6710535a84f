//! Host names, and IPv6.

use std::{io, net::SocketAddr, sync::Arc};

use parking_lot::Mutex;

use super::cluster::{Cluster, DEADLINE, Node, eventually, loopback};
use crate::{transport::Settings, *};

#[tokio::test]
async fn a_name_is_resolved_again_when_dialling_fails_and_remembered_while_its_server_is_down() {
    let cluster = Cluster::new();
    let answer = Arc::new(Mutex::new(None::<Vec<SocketAddr>>));
    let served = answer.clone();
    let look_up = Arc::new(move |_: &str, _| served.lock().clone().ok_or(io::Error::other("no name server")));
    let a = Node::start(cluster.identity("a"), None, Settings { look_up, ..Settings::default() });
    a.want_any("b", &["hub.test:7400".parse().unwrap()]);
    a.dial_fails_with("b", "cannot resolve hub.test: no name server").await;

    let (identity, other) = (cluster.identity("b"), cluster.node("other"));
    let first = Node::start(identity.clone(), loopback(), Settings::default());
    *answer.lock() = Some(vec![other.local_addr(), first.local_addr()]);
    first.connected("a", DEADLINE).await.unwrap();

    *answer.lock() = None;
    first.hang_up("to be dialled again");
    eventually("it is back", || first.link_events() == [true, false, true]).await;

    let moved = Node::start(identity, loopback(), Settings::default());
    *answer.lock() = Some(vec![moved.local_addr()]);
    first.close().await;
    moved.connected("a", DEADLINE).await.unwrap();
}

#[tokio::test]
async fn a_dual_stack_relay_joins_ipv4_to_ipv6() {
    if std::net::UdpSocket::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this machine has no IPv6");
    }
    let cluster = Cluster::new();
    let r = cluster.node_on("r", Some(quic::ANY_IPV6), Uplink { is_relay: true, ..Uplink::default() });
    let [a, b] = ["a", "b"].map(|name| cluster.node_on(name, None, Uplink::default()));
    for (node, ip) in [(&a, "127.0.0.1"), (&b, "::1")] {
        node.set_relays(["r".into()].into());
        node.connect(&r, SocketAddr::new(ip.parse().unwrap(), r.local_addr().port())).await;
        assert_eq!(r.link(node.name()).unwrap().remote.ip().to_string(), ip);
    }
    a.want("b", None);
    a.connected("b", DEADLINE).await.unwrap();
    assert_eq!(a.call("b", "across".into(), DEADLINE).await.unwrap(), "across");
}
