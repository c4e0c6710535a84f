use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use quinn::Runtime;

use super::{
    cluster::{Cluster, DEADLINE, Node, eventually, loopback},
    relay::Relay,
};
use crate::{transport::Settings, *};

async fn assert_both_ways(a: &Node, b: &Node) {
    for (from, to) in [(a, b), (b, a)] {
        assert!(from.send(to.name(), Lane::Data(1), "message".into()));
        assert_eq!(to.take(1).await, ["message"]);
        assert_eq!(from.call(to.name(), "request".into(), DEADLINE).await.unwrap(), "request");
    }
}

#[tokio::test]
async fn a_dial_only_peer_talks_both_ways() {
    let cluster = Cluster::new();
    for (dialler, listener) in [("a", "b"), ("b", "a")] {
        let dialler = Node::start(cluster.identity(dialler), None, Settings::default());
        let listener = cluster.node(listener);
        listener.want(dialler.name(), None);
        assert!(!listener.send(dialler.name(), Lane::Control, "early".into()));
        dialler.connect(&listener, listener.local_addr()).await;
        assert_both_ways(&dialler, &listener).await;
        assert_eq!(dialler.link(listener.name()).unwrap().remote, listener.local_addr());
    }
}

#[tokio::test]
async fn a_dial_only_peer_accepts_nothing() {
    let cluster = Cluster::new();
    let (hidden, b, c) =
        (Node::start(cluster.identity("a"), None, Settings::default()), cluster.node("b"), cluster.node("c"));
    b.want("a", Some(([127, 0, 0, 1], hidden.local_addr().port()).into()));
    // A later dial that completes shows that the first has had its turn.
    b.connect(&c, c.local_addr()).await;
    assert_both_ways(&b, &c).await;
    assert!(!b.is_connected("a"));
    hidden.assert_heard_nothing();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn simultaneous_dials_settle_on_one_link_and_never_replace_it() {
    let cluster = Cluster::new();
    for _ in 0..20 {
        let (a, b) = (cluster.node("a"), cluster.node("b"));
        tokio::join!(a.connect(&b, b.local_addr()), b.connect(&a, a.local_addr()));
        assert_both_ways(&a, &b).await;
        assert_eq!((a.link_events(), b.link_events()), (vec![true], vec![true]));
    }
}

#[tokio::test]
async fn a_restarted_peer_replaces_its_dead_link() {
    let cluster = Cluster::new();
    for (restarting, staying) in [("a", "b"), ("b", "a")] {
        let (identity, staying) = (cluster.identity(restarting), cluster.node(staying));
        let relay = Relay::to(staying.local_addr(), Duration::ZERO).await;
        let old = Node::start(identity.clone(), None, Settings::default());
        old.connect(&staying, relay.address).await;
        relay.set_cut(true);
        drop(old);

        let new = Node::start(identity, None, Settings::default());
        new.connect(&staying, staying.local_addr()).await;
        eventually("the link is replaced", || staying.link_events().len() > 1).await;
        assert_eq!(staying.link_events(), [true, true]);
        assert_both_ways(&new, &staying).await;
    }
}

#[tokio::test]
async fn a_restarted_listener_resets_the_links_it_has_forgotten() {
    let cluster = Cluster::new();
    let (a, identity) = (cluster.node("a"), cluster.identity("b"));
    let old = Node::start(identity.clone(), loopback(), Settings::default());
    let address = old.local_addr();
    let relay = Relay::to(address, Duration::ZERO).await;
    a.connect(&old, relay.address).await;
    a.unwant("b");
    relay.set_cut(true);
    old.close().await;

    let new = Node::start(identity, Some(address), Settings::default());
    relay.set_cut(false);
    a.send("b", Lane::Control, "to the old process".into());
    eventually("the link is down", || !a.is_connected("b")).await;
    a.dial_fails_with("b", "has restarted").await;
    a.connect(&new, relay.address).await;
    assert_both_ways(&a, &new).await;
}

#[tokio::test]
async fn closing_delivers_what_was_queued_and_the_peer_redials() {
    let cluster = Cluster::new();
    let (a, b) = cluster.pair(Settings::default()).await;
    assert!(b.send("a", Lane::Control, "goodbye".into()));
    b.close().await;
    assert_eq!(a.take(1).await, ["goodbye"]);
    assert!(matches!(b.connected("a", DEADLINE).await, Err(TransportError::Closed)));
    eventually("the inbox is let go", || Arc::strong_count(&b.inbox) == 1).await;

    let b = Node::start(cluster.identity("b"), Some(b.local_addr()), Settings::default());
    b.connected("a", DEADLINE).await.unwrap();
    eventually("the link is back", || a.link_events() == [true, false, true]).await;
    assert_both_ways(&a, &b).await;
}

#[tokio::test]
async fn a_new_address_takes_over_from_a_silent_one() {
    let cluster = Cluster::new();
    let (a, b, silent) =
        (cluster.node("a"), cluster.node("b"), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    a.want("b", silent.local_addr().ok());
    a.dial_fails_with("b", &silent.local_addr().unwrap().to_string()).await;
    a.connect(&b, b.local_addr()).await;
    assert_both_ways(&a, &b).await;
}

#[tokio::test]
async fn wire_versions_must_overlap() {
    let cluster = Cluster::new();
    let speaking = |name, versions| {
        Node::start(cluster.identity(name), None, Settings { versions, ..Settings::default() })
    };
    let (b, newer, wider) = (cluster.node("b"), speaking("newer", 7..=9), speaking("wider", 1..=9));
    newer.want("b", Some(b.local_addr()));
    newer.dial_fails_with("b", "newer speaks wire versions 7 to 9").await;
    b.dial_fails_with("newer", "b speaks wire versions 1 to 1").await;
    b.assert_heard_nothing();
    wider.connect(&b, b.local_addr()).await;
}

#[tokio::test]
async fn the_socket_can_be_wrapped() {
    let (cluster, dir) = (Cluster::new(), tempfile::TempDir::new().unwrap());
    let (coordinator, token) = (cluster.coordinator(), cluster.authority.join_token());
    let wrapped = Arc::new(Mutex::new(Vec::new()));
    let ports = wrapped.clone();
    let wrap_socket: Option<WrapSocket> = Some(Arc::new(move |socket| {
        lock(&ports).push(socket.local_addr()?.port());
        quinn::TokioRuntime.wrap_udp_socket(socket)
    }));
    let identity =
        join_through(&dir, coordinator.local_addr(), &token, "a", wrap_socket.clone()).await.unwrap();
    let options = TransportOptions { identity, listen: None, admission: None, wrap_socket };
    let a = Node::from_options(options, Settings::default());
    a.connect(&coordinator, coordinator.local_addr()).await;
    assert_eq!(lock(&wrapped)[1..], [coordinator.link("a").unwrap().remote.port()]);
}
