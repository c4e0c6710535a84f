use std::time::Duration;

use bytes::Bytes;

use super::{
    cluster::{Cluster, Node, eventually, loopback, noise},
    proxy::Proxy,
};
use crate::{transport::Settings, *};

fn numbered(lane: u64, number: u64, padding: usize) -> Bytes {
    [&lane.to_le_bytes()[..], &number.to_le_bytes(), &noise(number, padding)].concat().into()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_lane_keeps_its_order_while_its_stream_closes_and_reopens() {
    let (a, b) = Cluster::new().pair(Settings { lane_idle: Duration::ZERO, ..Settings::default() }).await;
    let sizes = &[0, 1, 100, 4080, 4081, 0, 70_000, 5];
    let messages =
        move |lane| (0..120).map(move |number| numbered(lane, number, sizes[number as usize % sizes.len()]));
    let senders = [Lane::Control, Lane::Data(u64::MAX), Lane::Bulk(u64::MAX)].into_iter().zip(0..).map(
        |(lane, tag)| {
            let a = a.transport.clone();
            std::thread::spawn(move || messages(tag).all(|message| a.send("b", lane, message)))
        },
    );
    let senders: Vec<_> = senders.collect();
    let received = b.take(360).await;
    assert!(senders.into_iter().all(|sender| sender.join().unwrap()));
    for tag in 0..3 {
        assert!(received.iter().filter(|message| message[0] == tag as u8).cloned().eq(messages(tag)));
    }
    eventually("only the control lane is open", || a.peers().link("b").unwrap().outbox.open_lanes() == 1)
        .await;
    assert!(a.send("b", Lane::Data(1), Bytes::new()));
    assert_eq!(b.take(1).await, [""]);
    assert_eq!(a.link_events(), [true]);
}

#[tokio::test]
async fn thousands_of_lanes_are_open_at_once() {
    const LANES: u64 = 3000;
    let (a, b) =
        Cluster::new().pair(Settings { lane_idle: Duration::from_secs(3600), ..Settings::default() }).await;
    assert!((0..LANES).all(|lane| a.send("b", Lane::Data(lane), lane.to_be_bytes().to_vec().into())));
    let mut received = b.take(LANES as usize).await;
    received.sort();
    assert!(received.into_iter().eq((0..LANES).map(|lane| lane.to_be_bytes().to_vec())));
    assert_eq!(a.peers().link("b").unwrap().outbox.open_lanes(), LANES as usize);
}

#[tokio::test]
async fn lanes_and_messages_have_limits() {
    let (a, _b) = Cluster::new().pair(Settings::default()).await;
    assert!(!a.send("b", Lane::Data(0), vec![0; MAX_MESSAGE_BYTES + 1].into()));
    assert!(a.send("b", Lane::Data(0), vec![0; MAX_MESSAGE_BYTES].into()));
    let opened = (0..).take_while(|&lane| a.send("b", Lane::Data(lane), Bytes::new())).count();
    assert_eq!(opened, lane::MAX_LANES);
    assert!(a.send("b", Lane::Control, Bytes::new()));
}

#[tokio::test]
async fn a_full_data_queue_refuses_data_until_it_is_acknowledged_but_takes_control() {
    let cluster = Cluster::new();
    let settings = Settings { data_queue_bytes: 100_000, ..Settings::default() };
    let (a, b) = (Node::start(cluster.identity("a"), loopback(), settings), cluster.node("b"));
    let proxy = Proxy::to(b.local_addr(), Duration::ZERO).await;
    a.connect(&b, proxy.address).await;
    proxy.set_cut(true);
    for number in 0..12 {
        assert_eq!(a.send("b", Lane::Data(number), noise(number, 10_000)), number < 10);
        tokio::task::yield_now().await;
    }
    assert!(a.send("b", Lane::Control, "control".into()));
    proxy.set_cut(false);
    assert_eq!(b.take(11).await.len(), 11);
    eventually("the queue is empty", || a.link("b").unwrap().queued_bytes == 0).await;
    assert!(a.send("b", Lane::Data(0), noise(0, 1 << 20)));
    assert_eq!(b.take(1).await, [noise(0, 1 << 20)]);
}

#[tokio::test]
async fn control_overtakes_a_backlog_of_data() {
    let (a, b) = Cluster::new().pair(Settings::default()).await;
    let data = noise(0, 1 << 20);
    assert!(a.send("b", Lane::Data(0), data.clone()) && a.send("b", Lane::Control, "control".into()));
    assert_eq!(b.take(2).await, ["control".into(), data]);
}

#[tokio::test]
async fn data_is_compressed_only_behind_a_backlog() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.node("a"), cluster.node("b"));
    let proxy = Proxy::to(b.local_addr(), Duration::from_millis(25)).await;
    a.connect(&b, proxy.address).await;
    let text = |number: u64| Bytes::from(format!("reading {number:04};").repeat(1000));
    let sent_bytes = || a.link("b").unwrap().sent_bytes as usize;

    let before = sent_bytes();
    assert!(a.send("b", Lane::Data(0), text(0)));
    assert_eq!(b.take(1).await, [text(0)]);
    assert!(sent_bytes() - before > text(0).len());

    let before = sent_bytes();
    let backlog: Vec<_> = (0..500).map(|n| if n % 100 == 0 { noise(n, 5000) } else { text(n) }).collect();
    assert!(backlog.iter().all(|message| a.send("b", Lane::Data(0), message.clone())));
    assert!(b.take(backlog.len()).await == backlog);
    assert!(sent_bytes() - before < backlog.iter().map(Bytes::len).sum::<usize>() / 2);
}

#[test]
fn compression_never_grows_a_message() {
    assert_eq!(frame::compress(noise(0, 5000)), (frame::Kind::Plain, noise(0, 5000)));
}
