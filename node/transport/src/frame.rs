//! A message on a stream: a kind, a little-endian 32-bit length, and that many bytes.

use std::{io, sync::Arc};

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::budget::Budget;

/// The largest message, request or response.
pub const MAX_MESSAGE_BYTES: usize = 96 << 20;

pub(crate) const HEADER_BYTES: usize = 5;
/// What a claimed length is trusted for. Beyond it the buffer doubles as bytes arrive.
const FIRST_READ_BYTES: usize = 64 << 10;
const MIN_COMPRESSED_MESSAGE_BYTES: usize = 128;
/// No lz4 block expands by more.
const MAX_LZ4_RATIO: usize = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain = 0,
    /// The message's length, then an lz4 block.
    Compressed = 1,
    /// The sender is done with this stream.
    End = 2,
}

/// `length` is at most [`MAX_MESSAGE_BYTES`].
pub(crate) fn header(kind: Kind, length: usize) -> [u8; HEADER_BYTES] {
    let [a, b, c, d] = (length as u32).to_le_bytes();
    [kind as u8, a, b, c, d]
}

/// Compresses the message if that shrinks it.
pub(crate) fn compress(message: Bytes) -> (Kind, Bytes) {
    if message.len() >= MIN_COMPRESSED_MESSAGE_BYTES {
        let mut packed = lz4_flex::block::compress_prepend_size(&message);
        if packed.len() < message.len() {
            packed.shrink_to_fit();
            return (Kind::Compressed, packed.into());
        }
    }
    (Kind::Plain, message)
}

/// Reads one message, or `None` for [`Kind::End`]. Its bytes count against `arriving` until it is whole.
pub(crate) async fn read(
    stream: &mut (impl AsyncRead + Unpin),
    arriving: &Arc<Budget>,
) -> io::Result<Option<Bytes>> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).await?;
    let [kind, length @ ..] = header;
    let length = checked_length(length)?;
    match kind {
        _ if kind == Kind::Plain as u8 => Ok(Some(read_body(stream, length, arriving).await?.into())),
        _ if kind == Kind::Compressed as u8 => {
            decompress(&read_body(stream, length, arriving).await?).map(Some)
        }
        _ if kind == Kind::End as u8 => Ok(None),
        _ => Err(invalid(format!("a frame has the unknown kind {kind}"))),
    }
}

async fn read_body(
    stream: &mut (impl AsyncRead + Unpin),
    length: usize,
    arriving: &Arc<Budget>,
) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    let mut charge = arriving.empty_charge();
    while body.len() < length {
        let missing = length - body.len();
        if body.len() == body.capacity() {
            body.reserve_exact(missing.min(body.len().max(FIRST_READ_BYTES)));
        }
        match stream.read_buf(&mut (&mut body).limit(missing)).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read if !charge.grow(read) => return Err(invalid("too many bytes of unfinished messages")),
            _ => {}
        }
    }
    Ok(body)
}

fn decompress(body: &[u8]) -> io::Result<Bytes> {
    let damaged = || invalid("a compressed frame is damaged");
    let (&length, block) = body.split_first_chunk().ok_or_else(damaged)?;
    let length = checked_length(length)?;
    if length > block.len().saturating_mul(MAX_LZ4_RATIO) {
        return Err(damaged());
    }
    let mut message = vec![0; length];
    match lz4_flex::block::decompress_into(block, &mut message) {
        Ok(written) if written == length => Ok(message.into()),
        _ => Err(damaged()),
    }
}

fn checked_length(bytes: [u8; 4]) -> io::Result<usize> {
    match u32::from_le_bytes(bytes) as usize {
        length @ ..=MAX_MESSAGE_BYTES => Ok(length),
        length => Err(invalid(format!("a frame of {length} bytes is over the limit of {MAX_MESSAGE_BYTES}"))),
    }
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
