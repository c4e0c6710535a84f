//! Peers that only dial out, and meet at a relay.

use std::time::Duration;

use super::{
    cluster::{Cluster, DEADLINE, Node, eventually, loopback, noise},
    proxy::Proxy,
};
use crate::{relay::PeerId, *};

fn relay(cluster: &Cluster, name: &str, is_relay: bool) -> Node {
    cluster.node_on(name, loopback(), Uplink { is_relay, ..Uplink::default() })
}

async fn hidden(cluster: &Cluster, name: &str, relays: &[&Node]) -> Node {
    let node = cluster.node_on(name, None, Uplink::default());
    node.set_relays(relays.iter().map(|relay| relay.name().clone()).collect());
    for relay in relays {
        node.connect(relay, relay.local_addr()).await;
    }
    node
}

async fn meet(a: &Node, b: &Node) {
    a.want(b.name(), None);
    a.connected(b.name(), DEADLINE).await.unwrap();
    b.connected(a.name(), DEADLINE).await.unwrap();
}

fn relay_of(node: &Node) -> Option<String> {
    node.relayed_peers().pop().map(|(_, relay)| relay.to_string())
}

fn changes_with(node: &Node, peer: &str) -> usize {
    node.inbox.links.lock().iter().filter(|(other, _)| **other == *peer).count()
}

#[tokio::test]
async fn a_relay_carries_what_it_can_neither_read_nor_claim() {
    let cluster = Cluster::new();
    let r = relay(&cluster, "r", true);
    let (a, b) = (hidden(&cluster, "a", &[&r]).await, hidden(&cluster, "b", &[&r]).await);
    meet(&a, &b).await;
    let much = noise(1, 1 << 20);
    assert!(a.send("b", Lane::Data(1), much.clone()));
    assert_eq!(b.take(1).await, [much]);
    assert_eq!(b.call("a", "request".into(), DEADLINE).await.unwrap(), "request");
    assert!(r.inbox.messages.lock().is_empty() && r.inbox.requests.lock().is_empty());
    assert!(r.traffic().relayed_bytes > 1 << 20);

    // Whoever a relay leads to has to prove the name that was asked for.
    let (address, name) = (PeerId::of("b").address(), PeerName::from("c"));
    let posed = quic::connect(&a.peers().endpoint_for(address).unwrap(), &name, address).await;
    assert!(matches!(posed, Err(TransportError::OtherPeer { .. })), "{posed:?}");
}

#[tokio::test]
async fn a_pair_passes_over_a_refusal_and_goes_from_relay_to_relay_on_one_connection() {
    let cluster = Cluster::new();
    let (coordinator, unwilling) = (cluster.coordinator(), relay(&cluster, "no", false));
    let mut relays = vec![relay(&cluster, "r", true), relay(&cluster, "s", true)];
    let all = [&coordinator, &unwilling, &relays[0], &relays[1]];
    let (a, b) = (hidden(&cluster, "a", &all).await, hidden(&cluster, "b", &all).await);
    meet(&a, &b).await;
    while !relays.is_empty() {
        let used = || relays.iter().position(|relay| relay_of(&a).as_deref() == Some(relay.name()));
        eventually("a node relays in place of the coordinator", || used().is_some()).await;
        drop(relays.remove(used().unwrap()));
        assert!(a.send("b", Lane::Data(1), "there".into()) && b.send("a", Lane::Data(1), "back".into()));
        assert_eq!([b.take(1).await, a.take(1).await], [["there"], ["back"]]);
    }
    eventually("the coordinator relays", || relay_of(&a).as_deref() == Some(COORDINATOR)).await;
    assert_eq!((changes_with(&a, "b"), changes_with(&b, "a"), unwilling.traffic().relayed_bytes), (1, 1, 0));
}

#[tokio::test]
async fn a_relay_that_falls_silent_is_left_for_another() {
    let cluster = Cluster::new();
    let (r, s) = (relay(&cluster, "r", true), relay(&cluster, "s", true));
    let (a, b) = (hidden(&cluster, "a", &[]).await, hidden(&cluster, "b", &[&r, &s]).await);
    let proxy = Proxy::to(r.local_addr(), Duration::ZERO).await;
    a.set_relays(["r".into(), "s".into()].into());
    a.connect(&r, proxy.address).await;
    meet(&a, &b).await;
    a.connect(&s, s.local_addr()).await;
    proxy.set_cut(true);
    assert!(a.send("b", Lane::Data(1), "held up".into()));
    assert_eq!(b.take(1).await, ["held up"]);
    assert_eq!((relay_of(&b).as_deref(), changes_with(&b, "a")), (Some("s"), 1));
}

#[tokio::test]
async fn a_peer_that_cannot_route_to_an_address_uses_a_relay() {
    let cluster = Cluster::new();
    let coordinator = cluster.coordinator();
    let (a, b) = (cluster.node("a"), hidden(&cluster, "b", &[&coordinator]).await);
    a.connect(&coordinator, coordinator.local_addr()).await;
    a.connect(&b, "[::1]:7400".parse().unwrap()).await;
    assert_eq!(relay_of(&a).as_deref(), Some(COORDINATOR));
}

#[tokio::test]
async fn packets_without_a_ticket_are_not_passed_on() {
    let cluster = Cluster::new();
    let r = relay(&cluster, "r", true);
    let (b, stranger) =
        (hidden(&cluster, "b", &[&r]).await, std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let id = secret::fingerprint(b"b").to_le_bytes();
    for (kind, length) in [(1, 1), (1, 16), (1, 17), (1, 1200), (2, 1200)] {
        let packet = [&[kind][..], &noise(1, 8), &id, &noise(2, 1200)].concat();
        stranger.send_to(&packet[..length], r.local_addr()).unwrap();
    }
    assert_eq!(b.call("r", "still".into(), DEADLINE).await.unwrap(), "still");
    assert_eq!(r.traffic().relayed_bytes, 0);
}
