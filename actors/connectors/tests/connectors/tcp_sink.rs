//! Writing to sockets.

use std::future::poll_fn;
use std::task::Poll;

use garua_stage::Sink;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::driver::{Folder, address_in, batch, close, flush, in_time, reserved_port, send};

fn connecting(address: std::net::SocketAddr) -> Box<dyn Sink> {
    Folder::new().open_sink("tcp", &format!("connect = '{address}'\nformat = 'csv'"))
}

async fn read_to_end(mut stream: TcpStream) -> String {
    let mut text = String::new();
    in_time(stream.read_to_string(&mut text)).await.unwrap();
    text
}

async fn accept(server: &TcpListener) -> TcpStream {
    in_time(server.accept()).await.unwrap().0
}

/// Polls the sink until its status has `words` in it, and gives whether it is then flushed.
async fn poll_until(sink: &mut dyn Sink, words: &str) -> bool {
    in_time(poll_fn(|task| {
        let flushed = sink.poll_flush(task).is_ready();
        if sink.status().unwrap().contains(words) { Poll::Ready(flushed) } else { Poll::Pending }
    }))
    .await
}

#[tokio::test]
async fn it_waits_for_its_server_and_reconnects_after_a_cancelled_move() {
    let (socket, address) = reserved_port();
    close(&mut *connecting(address)).await.unwrap();
    let mut sink = connecting(address);
    flush(&mut *sink).await.unwrap();
    sink.write(&batch(0..1, "a")).unwrap();
    assert!(!poll_until(&mut *sink, "refused").await);

    let server = socket.listen(8).unwrap();
    let (closed, text) = tokio::join!(close(&mut *sink), async { read_to_end(accept(&server).await).await });
    assert_eq!((closed, &*text), (Ok(()), "n,note\n0,a\n"));

    // This time the server never closes, and the sink still does.
    send(&mut *sink, &batch(1..2, "b")).await.unwrap();
    close(&mut *sink).await.unwrap();
    assert_eq!(read_to_end(accept(&server).await).await, "n,note\n1,b\n");
}

#[tokio::test]
async fn nothing_is_written_to_a_peer_that_has_closed() {
    let (socket, address) = reserved_port();
    let (server, mut sink) = (socket.listen(8).unwrap(), connecting(address));
    assert!(poll_until(&mut *sink, "connected to").await);
    send(&mut *sink, &batch(0..1, "a")).await.unwrap();
    let mut first = accept(&server).await;
    first.write_all(b"bye\n").await.unwrap();
    first.shutdown().await.unwrap();
    assert!(poll_until(&mut *sink, "closed by the peer").await);

    send(&mut *sink, &batch(1..2, "b")).await.unwrap();
    drop(sink);
    assert_eq!(read_to_end(first).await, "n,note\n0,a\n");
    assert_eq!(read_to_end(accept(&server).await).await, "n,note\n1,b\n");
}

#[tokio::test]
async fn after_a_break_it_goes_on_from_the_record_that_was_cut() {
    let (socket, address) = reserved_port();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let (server, mut sink) = (socket.listen(8).unwrap(), connecting(address));
    // More than the kernel buffers, and most line breaks lie within a record.
    let note = ("x".repeat(99) + "\n").repeat(100);
    sink.write(&batch(0..1000, &note)).unwrap();
    assert!(!poll_until(&mut *sink, "connected to").await);

    let peer = async {
        let mut first = accept(&server).await;
        first.read_exact(&mut vec![0; 50_000]).await.unwrap();
        first.shutdown().await.unwrap();
        let second = accept(&server).await;
        (50_000 + read_to_end(first).await.len(), read_to_end(second).await)
    };
    let (closed, (first_bytes, second)) = tokio::join!(close(&mut *sink), peer);
    closed.unwrap();
    let whole: String = (0..1000).map(|n| format!("{n},\"{note}\"\n")).collect();
    let cut_record = whole[..first_bytes - "n,note\n".len()].rfind("\n\"\n").unwrap() + 3;
    assert!(second == format!("n,note\n{}", &whole[cut_record..]));
}

#[tokio::test]
async fn every_client_gets_every_record_from_when_it_connects() {
    let folder = Folder::new();
    let (definition, _) = folder.sink("tcp", "listen = 'localhost:0'\nformat = 'csv'").unwrap();
    assert!(definition.single.is_some() && definition.tied.is_some());
    let mut sink = (definition.open)(&folder.opening()).unwrap();
    let address = address_in(sink.status());
    let connect = async || TcpStream::connect(&address).await.unwrap();

    drop(connect().await);
    assert!(poll_until(&mut *sink, "last error").await);
    sink.write(&batch(0..1, "a")).unwrap();
    assert!(!poll_until(&mut *sink, "0 connected").await);
    let early = connect().await;
    flush(&mut *sink).await.unwrap();
    let (late, leaving) = (connect().await, connect().await);
    poll_until(&mut *sink, "3 connected").await;
    send(&mut *sink, &batch(1..2, "b")).await.unwrap();
    drop(leaving);
    send(&mut *sink, &batch(2..3, "c")).await.unwrap();

    let (closed, early, late) = tokio::join!(close(&mut *sink), read_to_end(early), read_to_end(late));
    assert_eq!((closed, &*early, &*late), (Ok(()), "n,note\n0,a\n1,b\n2,c\n", "n,note\n1,b\n2,c\n"));
}
