//! Metered and limited uplinks.

use std::{
    net::UdpSocket,
    time::{Duration, Instant},
};

use super::cluster::{Cluster, DEADLINE, eventually, loopback, noise};
use crate::*;

fn at(site: &str) -> Uplink {
    Uplink { site: Some(site.into()), ..Uplink::default() }
}

#[tokio::test]
async fn only_what_leaves_the_site_is_metered_and_counted_with_its_headers() {
    let cluster = Cluster::new();
    let gateway = cluster.node_on("gateway", loopback(), Uplink { is_metered: true, ..at("shop") });
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    stranger.send_to(&[0; 100], gateway.local_addr()).unwrap();
    eventually("it is counted", || gateway.traffic().received_bytes > 0).await;
    assert_eq!(gateway.traffic().received_bytes, 128);

    for (name, site, is_metered) in [("till", "shop", false), ("hub", "cloud", true)] {
        let peer = cluster.node_on(name, loopback(), at(site));
        gateway.connect(&peer, peer.local_addr()).await;
        assert_eq!(
            [gateway.link(name), peer.link("gateway")].map(|it| it.unwrap().is_metered),
            [is_metered; 2]
        );
        let before = gateway.traffic().sent_bytes;
        assert!(gateway.send(name, Lane::Data(1), noise(1, 100_000)));
        peer.take(1).await;
        assert_eq!(gateway.traffic().sent_bytes - before > 100_000, is_metered);
    }
}

#[tokio::test]
async fn a_limit_holds_a_backlog_back_and_lets_all_else_pass_it() {
    const BYTES_PER_S: u64 = 100_000;
    let cluster = Cluster::new();
    let a = cluster.node_on("a", None, Uplink { upload_limit_bytes_per_s: Some(BYTES_PER_S), ..at("shop") });
    let (b, began) = (cluster.node("b"), Instant::now());
    a.connect(&b, b.local_addr()).await;
    // It would take longer than any test waits.
    assert!(a.send("b", Lane::Data(1), noise(1, 8 << 20)) && a.send("b", Lane::Bulk(2), noise(2, 8 << 20)));
    while a.traffic().sent_bytes < 2 * BYTES_PER_S {
        assert!(a.send("b", Lane::Data(3), "fresh".into()));
        assert_eq!(b.take(1).await, ["fresh"]);
        assert_eq!(a.call("b", "control".into(), DEADLINE).await.unwrap(), "control");
    }
    // A busy machine only sends less.
    let (sent_bytes, allowed) = (a.traffic().sent_bytes, began.elapsed() + Duration::from_millis(200));
    assert!(sent_bytes as f64 <= allowed.as_secs_f64() * BYTES_PER_S as f64, "{sent_bytes} in {allowed:?}");
}
