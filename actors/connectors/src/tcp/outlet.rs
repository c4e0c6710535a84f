//! One connection of a sink.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::endpoint::Connection;

const DISCARD_BYTES: usize = 4096;

/// So that a peer that never stops talking cannot hold the thread.
const MAX_DISCARDS_A_TURN: usize = 64;

pub(super) struct Outlet {
    pub(super) connection: Connection,
    /// What goes before the next lines.
    header: Vec<u8>,
    header_sent: usize,
    /// How far into the sink's current lines it is.
    pub(super) sent: usize,
    shut_down: bool,
}

impl Outlet {
    pub(super) fn new(connection: Connection, header: Vec<u8>, sent: usize) -> Self {
        Self { connection, header, header_sent: 0, sent, shut_down: false }
    }

    /// The next lines have this header. One that is half sent is finished first.
    pub(super) fn announce(&mut self, header: &[u8]) {
        if self.header_sent == 0 || self.header_sent == self.header.len() {
            self.header.clear();
            self.header_sent = 0;
        }
        self.header.extend_from_slice(header);
    }

    /// Ready once the header and all of `lines` are sent. Nothing is sent to a peer known to have closed.
    pub(super) fn poll_send(&mut self, task: &mut Context<'_>, lines: &[u8]) -> Poll<io::Result<()>> {
        if let Poll::Ready(closed) = self.poll_closed(task) {
            return Poll::Ready(closed.and(Err(io::Error::other("closed by the peer"))));
        }
        ready!(poll_write_all(&mut self.connection.stream, task, &self.header, &mut self.header_sent))?;
        poll_write_all(&mut self.connection.stream, task, lines, &mut self.sent)
    }

    /// Tells the peer that nothing follows. Ready once the peer has closed too, and so has read everything.
    pub(super) fn poll_finish(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.shut_down {
            ready!(poll_write_all(&mut self.connection.stream, task, &self.header, &mut self.header_sent))?;
            SockRef::from(&self.connection.stream).shutdown(Shutdown::Write)?;
            self.shut_down = true;
        }
        self.poll_closed(task)
    }

    /// Ready once the peer has closed. What it sends is dropped, or else it might block and stop reading.
    fn poll_closed(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let stream = &mut self.connection.stream;
        let mut discarded = [0; DISCARD_BYTES];
        for _ in 0..MAX_DISCARDS_A_TURN {
            // The kernel is asked first, because the runtime learns of a close only on its next turn.
            let count = match (&*SockRef::from(&*stream)).read(&mut discarded) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let mut buffer = ReadBuf::new(&mut discarded);
                    ready!(Pin::new(&mut *stream).poll_read(task, &mut buffer))?;
                    buffer.filled().len()
                }
                outcome => outcome?,
            };
            if count == 0 {
                return Poll::Ready(Ok(()));
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }
}

fn poll_write_all(
    stream: &mut TcpStream,
    task: &mut Context<'_>,
    bytes: &[u8],
    sent: &mut usize,
) -> Poll<io::Result<()>> {
    while *sent < bytes.len() {
        match ready!(Pin::new(&mut *stream).poll_write(task, &bytes[*sent..]))? {
            0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
            count => *sent += count,
        }
    }
    Poll::Ready(Ok(()))
}
