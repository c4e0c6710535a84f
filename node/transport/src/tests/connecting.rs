use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use quinn::Runtime;

use super::{
    cluster::{Cluster, DEADLINE, Node, eventually, loopback, noise},
    proxy::Proxy,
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
        let proxy = Proxy::to(staying.local_addr(), Duration::ZERO).await;
        let old = Node::start(identity.clone(), None, Settings::default());
        old.connect(&staying, proxy.address).await;
        proxy.set_cut(true);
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
    let proxy = Proxy::to(address, Duration::ZERO).await;
    a.connect(&old, proxy.address).await;
    a.unwant("b");
    proxy.set_cut(true);
    old.close().await;

    let new = Node::start(identity, Some(address), Settings::default());
    proxy.set_cut(false);
    a.send("b", Lane::Control, "to the old process".into());
    eventually("the link is down", || !a.is_connected("b")).await;
    a.dial_fails_with("b", "has restarted").await;
    a.connect(&new, proxy.address).await;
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
async fn a_silent_link_is_dialled_past_before_it_times_out() {
    let cluster = Cluster::new();
    let (a, old) = (cluster.node("a"), cluster.node("b"));
    let address = old.local_addr();
    let proxy = Proxy::to(address, Duration::ZERO).await;
    a.connect(&old, proxy.address).await;
    proxy.set_cut(true);
    // This fills the window, which holds keep-alives back.
    assert!(a.send("b", Lane::Data(1), noise(1, 4 << 20)));
    old.close().await;

    // With another key it cannot reset the old connection.
    let new = Node::start(cluster.identity("b"), Some(address), Settings::default());
    proxy.set_cut(false);
    eventually("the link changes", || a.link_events().len() > 1).await;
    assert_eq!(a.link_events(), [true, true]);
    new.connected("a", DEADLINE).await.unwrap();
    assert_both_ways(&a, &new).await;
}

#[tokio::test]
async fn a_link_that_was_only_silent_is_kept_with_its_messages() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.node("a"), cluster.node("b"));
    let proxy = Proxy::to(b.local_addr(), Duration::ZERO).await;
    a.connect(&b, proxy.address).await;
    proxy.set_cut(true);
    assert!(a.send("b", Lane::Data(1), "held up".into()));
    eventually("the silence is noticed", || a.peers().needs_link("b")).await;
    proxy.set_cut(false);
    assert_eq!(b.take(1).await, ["held up"]);
    eventually("it is over", || !a.peers().needs_link("b")).await;
    assert_eq!((a.link_events(), b.link_events()), (vec![true], vec![true]));
}

#[tokio::test]
async fn peers_agree_on_the_highest_wire_version_that_both_speak() {
    let cluster = Cluster::new();
    let speaking = |name, versions| {
        Node::start(cluster.identity(name), loopback(), Settings { versions, ..Settings::default() })
    };
    for (ours, theirs, agreed) in [(2..=3, 3..=4, 3), (3..=4, 2..=3, 3), (2..=9, 4..=6, 6), (5..=5, 5..=5, 5)]
    {
        let (a, b) = (speaking("a", ours), speaking("b", theirs));
        a.connect(&b, b.local_addr()).await;
        assert_eq!([a.link("b"), b.link("a")].map(|link| link.unwrap().wire_version), [agreed; 2]);
        assert_both_ways(&a, &b).await;
    }
    let (older, newer) = (speaking("older", 2..=3), speaking("newer", 4..=9));
    newer.want("older", Some(older.local_addr()));
    newer.dial_fails_with("older", "newer speaks wire versions 4 to 9").await;
    older.dial_fails_with("newer", "older speaks wire versions 2 to 3").await;
    older.assert_heard_nothing();
}

#[tokio::test]
async fn the_socket_can_be_wrapped() {
    let (cluster, dir) = (Cluster::new(), tempfile::TempDir::new().unwrap());
    let (coordinator, token) = (cluster.coordinator(), cluster.authority.join_token());
    let wrapped = Arc::new(Mutex::new(Vec::new()));
    let ports = wrapped.clone();
    let wrap_socket: Option<WrapSocket> = Some(Arc::new(move |socket| {
        ports.lock().push(socket.local_addr()?.port());
        quinn::TokioRuntime.wrap_udp_socket(socket)
    }));
    let identity = join(&dir, coordinator.local_addr(), &token, "a", wrap_socket.clone()).await.unwrap();
    let options =
        TransportOptions { identity, listen: None, uplink: Uplink::default(), admission: None, wrap_socket };
    let a = Node::from_options(options, Settings::default());
    a.connect(&coordinator, coordinator.local_addr()).await;
    assert_eq!(wrapped.lock()[1..], [coordinator.link("a").unwrap().remote.port()]);
}

#[tokio::test]
async fn of_ever_more_peers_only_those_in_use_are_kept() {
    let (a, b) = Cluster::new().pair(Settings::default()).await;
    let visitor = |number: usize| PeerName::from(format!("visitor-{number}"));
    for number in 0..=crate::peers::MAX_IDLE_PEERS {
        b.peers().note_error(&visitor(number), "it has left".into());
    }
    let is_remembered = |number| b.trouble_with(&visitor(number)).as_deref() == Some("it has left");
    assert_eq!([0, crate::peers::MAX_IDLE_PEERS].map(is_remembered), [false, true]);
    assert!(b.is_connected(a.name()));
}
