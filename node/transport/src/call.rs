//! A request and its response on one stream. The request is led by a byte that says whether it is bulk.

use std::{io, sync::Arc};

use bytes::Bytes;
use quinn::{RecvStream, SendStream, VarInt};
use tokio::io::AsyncReadExt;

use crate::{
    Inbox,
    frame::{self, Kind, MAX_MESSAGE_BYTES},
    lane::Priority,
    link::Link,
    meter,
};

const ABANDONED: VarInt = VarInt::from_u32(0);
const RESPONSE_TOO_LARGE: VarInt = VarInt::from_u32(1);
/// A larger request or response keeps to the upload limit, as bulk does.
const MAX_UNLIMITED_BYTES: usize = 64 << 10;

/// A dropped stream would go on sending what it has buffered, though nobody waits for it any more.
struct ResetOnDrop(SendStream);

impl Drop for ResetOnDrop {
    fn drop(&mut self) {
        let _ = self.0.reset(ABANDONED);
    }
}

pub(crate) async fn ask(link: &Link, request: Bytes, priority: Priority) -> io::Result<Bytes> {
    let bulk = priority == Priority::Data;
    let _turn = if bulk { link.bulk_turns.acquire().await.ok() } else { None };
    let (send, mut receive) = link.connection.open_bi().await?;
    let mut send = ResetOnDrop(send);
    send.0.set_priority(priority as i32)?;
    write_message(link, &mut send.0, priority, &[u8::from(bulk)], request).await?;
    send.0.finish()?;
    read_message(link, &mut receive).await.map_err(|error| {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(&quinn::ReadError::Reset(RESPONSE_TOO_LARGE)) => {
                io::Error::other(format!("the response is over the limit of {MAX_MESSAGE_BYTES} bytes"))
            }
            _ => error,
        }
    })
}

/// The handler runs to its end even if the caller gives up, and holds one of the peer's streams meanwhile.
pub(crate) async fn answer(
    link: Arc<Link>,
    inbox: Arc<dyn Inbox>,
    mut send: SendStream,
    mut receive: RecvStream,
) -> io::Result<()> {
    let priority = if receive.read_u8().await? == 0 { Priority::Call } else { Priority::Data };
    let request = read_message(&link, &mut receive).await?;
    let Some(response) = link.while_current(|| inbox.request(&link.peer, request)) else { return Ok(()) };
    let response = response.await;
    if response.len() > MAX_MESSAGE_BYTES {
        return Ok(send.reset(RESPONSE_TOO_LARGE)?);
    }
    send.set_priority(priority as i32)?;
    write_message(&link, &mut send, priority, &[], response.into()).await?;
    Ok(send.finish()?)
}

async fn write_message(
    link: &Link,
    stream: &mut SendStream,
    priority: Priority,
    lead: &[u8],
    message: Bytes,
) -> io::Result<()> {
    let is_bulk = priority == Priority::Data || message.len() > MAX_UNLIMITED_BYTES;
    let (kind, body) = if link.outbox.is_dear { frame::compress(message) } else { (Kind::Plain, message) };
    let header = [lead, &frame::header(kind, body.len())].concat();
    meter::write(link.outbox.meter.as_deref().filter(|_| is_bulk), stream, &mut [header.into(), body]).await
}

async fn read_message(link: &Link, stream: &mut RecvStream) -> io::Result<Bytes> {
    let message = frame::read(stream, &link.arriving).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    // Reading the stream's end spares the peer a request to stop it.
    let _ = stream.read(&mut [0]).await;
    Ok(message)
}
