//! Peers that lack a certificate of the cluster, or break the protocol.

use std::{
    pin::pin,
    task::{Context, Waker},
};

use garua_record::encoding;
use quinn::{Connection, Endpoint};

use super::cluster::{Cluster, DEADLINE, Node, eventually, noise};
use crate::{
    frame::{Kind, header},
    hello::{Hello, WIRE_VERSIONS},
    *,
};

/// Trusts `cluster`, and shows whatever identity it is given.
pub(super) fn endpoint(cluster: &Cluster, identity: Option<&Identity>) -> Endpoint {
    let client = quic::client_config(&cluster.authority.join_token().ca, identity).unwrap();
    quic::endpoint(quic::bind(([127, 0, 0, 1], 0).into(), None).unwrap(), b"key", None, client).unwrap().0
}

async fn say_hello(endpoint: &Endpoint, to: &Node) -> Connection {
    say(endpoint, to, encoding::encode(&longest_hello())).await
}

fn longest_hello() -> Hello {
    let boots = (0..100).fold(Boots::default(), |boots, _| boots.and_another());
    Hello {
        versions: WIRE_VERSIONS,
        incarnation: u64::MAX,
        lost_link: Some(u64::MAX),
        boots,
        place: u64::MAX,
        site: Some(u64::MAX),
        is_metered: true,
    }
}

async fn say(endpoint: &Endpoint, to: &Node, hello: Vec<u8>) -> Connection {
    let connection = quic::connect(endpoint, to.name(), to.local_addr()).await.unwrap();
    if let Ok((mut send, mut receive)) = connection.open_bi().await {
        let _ = send.write_all(&[&[u8::try_from(hello.len()).unwrap()], hello.as_slice()].concat()).await;
        let _ = send.finish();
        let _ = receive.read_to_end(1024).await;
    }
    connection
}

#[tokio::test]
async fn without_the_clusters_certificate_nothing_gets_through() {
    let cluster = Cluster::new();
    let foreign = Cluster::new().identity("z");
    for target in [cluster.coordinator(), cluster.node("a")] {
        for identity in [None, Some(&foreign)] {
            let connection = say_hello(&endpoint(&cluster, identity), &target).await;
            tokio::time::timeout(DEADLINE, connection.closed()).await.unwrap();
        }
        target.assert_heard_nothing();
    }
}

#[tokio::test]
async fn a_joining_connection_has_one_stream_and_no_lanes() {
    let cluster = Cluster::new();
    let coordinator = cluster.coordinator();
    let connection =
        quic::connect(&endpoint(&cluster, None), coordinator.name(), coordinator.local_addr()).await.unwrap();
    let _request = connection.open_bi().await.unwrap();
    let mut context = Context::from_waker(Waker::noop());
    assert!(pin!(connection.open_bi()).poll(&mut context).is_pending());
    assert!(pin!(connection.open_uni()).poll(&mut context).is_pending());
}

#[tokio::test]
async fn a_dialler_is_told_who_is_not_at_the_address() {
    let cluster = Cluster::new();
    let (a, b, foreign) = (cluster.node("a"), cluster.node("b"), Cluster::new().node("z"));
    a.want("z", Some(foreign.local_addr()));
    a.dial_fails_with("z", "another cluster").await;
    for name in ["B", COORDINATOR] {
        a.want(name, Some(b.local_addr()));
        a.dial_fails_with(name, &format!("is not {name}")).await;
    }
    [a, b, foreign].iter().for_each(Node::assert_heard_nothing);
}

#[tokio::test]
async fn a_bad_frame_ends_its_connection_and_no_other() {
    let cluster = Cluster::new();
    let (a, b) = cluster.pair(Default::default()).await;
    let client = endpoint(&cluster, Some(&cluster.identity("z")));
    let compressed = |length: u32, block: &[u8]| {
        [&header(Kind::Compressed, 4 + block.len())[..], &length.to_le_bytes(), block].concat()
    };
    let cases = [
        (header(Kind::Plain, MAX_MESSAGE_BYTES + 1).to_vec(), "over the limit"),
        ([&header(Kind::Plain, MAX_MESSAGE_BYTES)[..], b"short"].concat(), "end of file"),
        (vec![7, 0, 0, 0, 0], "unknown kind 7"),
        (compressed(u32::MAX, &[0]), "over the limit"),
        (compressed(1 << 20, &[0]), "damaged"),
        (compressed(1000, &noise(1, 100)), "damaged"),
        (compressed(10, &lz4_flex::block::compress(&[0; 1000])), "damaged"),
    ];
    for (bytes, cause) in cases {
        let connection = say_hello(&client, &a).await;
        let mut lane = connection.open_uni().await.unwrap();
        lane.write_all(&[&header(Kind::Plain, 4)[..], b"good", &bytes].concat()).await.unwrap();
        lane.finish().unwrap();
        let reason = connection.closed().await.to_string();
        assert!(reason.contains(cause), "{reason}");
        assert_eq!(a.take(1).await, ["good"]);
        eventually("the link is down", || !a.is_connected("z")).await;
    }
    assert_eq!(b.call("a", "still".into(), DEADLINE).await.unwrap(), "still");
    assert_eq!(b.link_events(), [true]);
}

#[tokio::test]
async fn a_hello_of_another_release_is_judged_by_its_versions_alone() {
    let cluster = Cluster::new();
    let (a, client) = (cluster.node("a"), endpoint(&cluster, Some(&cluster.identity("z"))));
    let first = encoding::encode(&(1..=1_u16, 7_u64, None::<u64>));
    let reason = say(&client, &a, first).await.closed().await.to_string();
    assert!(reason.contains("z speaks wire versions 1 to 1"), "{reason}");

    let later = Hello { versions: *WIRE_VERSIONS.end()..=99, ..longest_hello() };
    let _connection = say(&client, &a, encoding::encode(&(later, "a new field"))).await;
    assert_eq!(a.link("z").unwrap().wire_version, *WIRE_VERSIONS.end());
}
