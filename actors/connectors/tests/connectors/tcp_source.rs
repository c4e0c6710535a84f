//! Reading from sockets.

use std::future::poll_fn;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::task::Poll;

use garua_record::Schema;
use garua_record::limits::MAX_RECORD_BYTES;
use garua_stage::{Records, Source, SourceEvent};
use tokio::io::AsyncWriteExt;

use crate::driver::{
    Folder, address_in, as_json, assert_refused, in_time, records_of, request, reserved_port,
};

fn listening(keys: &str) -> (Box<dyn Source>, Schema, String) {
    let (source, schema) = Folder::new().open_source("tcp", &format!("listen = '127.0.0.1:0'\n{keys}"));
    let address = address_in(source.status());
    (source, schema, address)
}

fn sender(address: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

async fn next(source: &mut dyn Source, max_records: usize) -> SourceEvent {
    in_time(poll_fn(|task| source.poll_read(task, &request(max_records)))).await.unwrap()
}

async fn next_records(source: &mut dyn Source, max_records: usize) -> Records {
    records_of(Ok(next(source, max_records).await))
}

#[tokio::test]
async fn each_connection_is_a_partition_with_its_own_header() {
    let (mut source, schema, address) =
        listening("format = 'csv'\nschema = { a = 'int', b = 'int' }\nuntil_closed = true");
    let mut first = sender(&address, "a,b\n1,2\n3,");
    let records = next_records(&mut *source, 10).await;
    assert_eq!(*records.partition_name, first.local_addr().unwrap().to_string());
    assert_eq!(
        (as_json(&schema, &records), source.raw(0)),
        (vec![r#"{"a":1,"b":2}"#.into()], Some(&b"1,2"[..]))
    );

    drop(sender(&address, "b;a\n5;6"));
    let other = next_records(&mut *source, 10).await;
    assert_eq!(as_json(&schema, &other), [r#"{"a":6,"b":5}"#]);
    assert!(matches!(next(&mut *source, 10).await, SourceEvent::PartitionEnded(id) if id == other.partition));

    first.write_all(b"4").unwrap();
    drop(first);
    let last = next_records(&mut *source, 10).await;
    assert_eq!((as_json(&schema, &last), last.lines), (vec![r#"{"a":3,"b":4}"#.into()], vec![3]));
    assert!(
        matches!(next(&mut *source, 10).await, SourceEvent::PartitionEnded(id) if id == records.partition)
    );
    assert!(matches!(next(&mut *source, 10).await, SourceEvent::Ended));
}

#[tokio::test]
async fn connections_are_served_in_turn() {
    let (mut source, _, address) = listening("format = 'text'");
    let _senders = [(); 2].map(|()| sender(&address, "x\n".repeat(2000)));
    let first = next_records(&mut *source, 1).await.partition;
    while next_records(&mut *source, 1).await.partition == first {
        tokio::task::yield_now().await;
    }
    for turn in 0..10 {
        assert_eq!(next_records(&mut *source, 1).await.partition == first, turn % 2 == 0);
    }
}

#[tokio::test]
async fn an_unreadable_connection_is_closed_and_the_source_goes_on() {
    let (mut source, schema, address) = listening("");
    let mut packed = sender(&address, b"\x1F\x8B\x08\0\0\0\0\0\0\0");
    assert!(next_records(&mut *source, 10).await.rejects[0].reason.contains("gzip"));
    assert!(matches!(next(&mut *source, 10).await, SourceEvent::PartitionEnded(_)));
    assert_eq!(packed.read(&mut [0]).unwrap_or(0), 0);
    assert!(source.status().unwrap().contains("gzip"));

    drop(sender(&address, ""));
    let _good = sender(&address, "{\"a\":1}\n");
    assert_eq!(as_json(&schema, &next_records(&mut *source, 10).await), [r#"{"a":1}"#]);
}

#[tokio::test]
async fn a_half_line_of_a_broken_connection_is_rejected() {
    let (mut source, _, address) = listening("format = 'text'");
    let stream = sender(&address, "whole\nhal");
    assert_eq!(next_records(&mut *source, 10).await.lines, [1]);
    socket2::SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(stream);
    let records = next_records(&mut *source, 10).await;
    assert_eq!((records.lines.len(), &*records.rejects[0].raw_text()), (0, "hal"));
}

#[tokio::test]
async fn a_record_that_is_too_long_is_rejected_alone() {
    let (mut source, _, address) = listening("format = 'text'\nuntil_closed = true");
    let longest = "x".repeat(MAX_RECORD_BYTES);
    let writer =
        std::thread::spawn(move || drop(sender(&address, format!("{longest}\n{longest}{longest}\nlast\n"))));
    let (mut lines, mut rejects) = (Vec::new(), 0);
    while let SourceEvent::Records(records) = next(&mut *source, 10).await {
        lines.extend(records.lines);
        rejects += records.rejects.len();
    }
    assert_eq!((lines, rejects), (vec![1, 3], 1));
    writer.join().unwrap();
}

#[tokio::test]
async fn a_slow_plan_pushes_back_on_its_sender() {
    let (mut source, _, address) = listening("format = 'text'");
    let mut stream = sender(&address, "x\n");
    stream.set_nonblocking(true).unwrap();
    let lines = "x\n".repeat(32 << 10);
    for _ in 0..2000 {
        next_records(&mut *source, 1).await;
        if let Err(error) = stream.write(lines.as_bytes()) {
            return assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }
    }
    panic!("the source took more than 100 MiB that nobody had asked for");
}

#[tokio::test]
async fn a_connection_beyond_the_limit_waits_its_turn() {
    let (mut source, _, address) = listening("format = 'text'");
    let mut idle = Vec::new();
    for _ in 0..256 {
        idle.push(sender(&address, "x\n"));
        next_records(&mut *source, 10).await;
    }
    let _waiting = sender(&address, "x\n");
    assert!(poll_fn(|task| Poll::Ready(source.poll_read(task, &request(10)).is_pending())).await);
    assert!(source.status().unwrap().ends_with("256 connected, which is the limit"));
    idle.pop();
    assert!(matches!(next(&mut *source, 10).await, SourceEvent::PartitionEnded(255)));
    assert_eq!(next_records(&mut *source, 10).await.partition, 256);
}

#[tokio::test]
async fn it_connects_when_the_server_comes_and_again_when_it_hangs_up() {
    let (socket, address) = reserved_port();
    let (mut source, _) =
        Folder::new().open_source("tcp", &format!("connect = '{address}'\nformat = 'text'"));
    in_time(poll_fn(|task| {
        assert!(source.poll_read(task, &request(10)).is_pending());
        if source.status().unwrap().contains("refused") { Poll::Ready(()) } else { Poll::Pending }
    }))
    .await;
    let server = socket.listen(8).unwrap();
    for partition in 0..2 {
        let serve = async { server.accept().await.unwrap().0.write_all(b"x\n").await.unwrap() };
        assert_eq!(tokio::join!(next_records(&mut *source, 10), serve).0.partition, partition);
        assert!(source.status().unwrap().starts_with("connected to"));
        assert!(matches!(next(&mut *source, 10).await, SourceEvent::PartitionEnded(_)));
    }

    let (mut once, _) =
        Folder::new().open_source("tcp", &format!("connect = '{address}'\nuntil_closed = true"));
    let serve = async { drop(server.accept().await.unwrap()) };
    assert!(matches!(tokio::join!(next(&mut *once, 10), serve).0, SourceEvent::Ended));
}

#[test]
fn wrong_addresses_are_refused() {
    let folder = Folder::new();
    for (keys, words) in [
        ("", &["`listen`, `connect`"][..]),
        ("listen = 'a:1'\nconnect = 'a:1'", &["exclude each other"]),
        ("listen = '9000'", &["no port", "0.0.0.0:9000"]),
        ("listen = ':9000'", &["the host"]),
        ("connect = 'tcp://a:1'", &["the host"]),
        ("connect = '300.0.0.1:1'", &["the host"]),
        ("connect = 'a:70000'", &["65535"]),
        ("connect = 'a:0'", &["port 0"]),
        ("connect = '[::1]:1'\nformat = 'csv'\nheader = false", &["`schema`"]),
    ] {
        assert_refused(folder.source("tcp", keys), words);
    }
    let (_holder, _, address) = listening("");
    let (definition, _) = folder.source("tcp", &format!("listen = '{address}'")).unwrap();
    assert!(!definition.replayable && definition.single.is_some() && definition.tied.is_some());
    assert_refused((definition.open)(&folder.opening()), &["cannot listen on", &address, "another port"]);
}
