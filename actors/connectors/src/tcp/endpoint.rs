//! Where a stage's connections come from, and what last went wrong with one.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use garua_stage::StageError;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::address::Address;
use super::dialler::Dialler;
use super::listener::Listener;

/// The most connections of a stage that listens. Others wait in the kernel until one closes.
const MAX_CONNECTIONS: usize = 256;

/// A peer that vanished without a word is noticed after about two minutes.
const KEEP_ALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct Endpoint {
    side: Side,
    last_error: Option<String>,
    logged_at: Option<Instant>,
}

enum Side {
    Listening(Listener),
    Dialling(Dialler),
}

pub(super) struct Connection {
    pub(super) stream: TcpStream,
    pub(super) peer: Arc<str>,
}

impl Endpoint {
    pub(super) fn open(address: &Address) -> Result<Self, StageError> {
        let side = match address {
            Address::Listen(address) => Side::Listening(Listener::open(address)?),
            Address::Connect(address) => Side::Dialling(Dialler::new(address.clone())),
        };
        Ok(Self { side, last_error: None, logged_at: None })
    }

    /// One more connection for a stage that has `open` of them. If it has all that it may have, this is
    /// pending and wakes nobody.
    pub(super) fn poll_connection(
        &mut self,
        task: &mut Context<'_>,
        open: usize,
    ) -> Poll<Result<Connection, StageError>> {
        loop {
            let (stream, action, address) = match &mut self.side {
                Side::Listening(listener) if open < MAX_CONNECTIONS => {
                    (ready!(listener.poll_accept(task))?, "accept on", listener.address())
                }
                Side::Dialling(dialler) if open == 0 => {
                    (ready!(dialler.poll_connect(task)), "connect to", dialler.address())
                }
                _ => return Poll::Pending,
            };
            match stream {
                Ok(stream) => return Poll::Ready(Ok(Connection::new(stream))),
                Err(error) => {
                    let error = format!("cannot {action} {address}: {error}");
                    self.report(error);
                }
            }
        }
    }

    /// Stops trying to connect, until polled again.
    pub(super) fn hang_up(&mut self) {
        if let Side::Dialling(dialler) = &mut self.side {
            dialler.reset();
        }
    }

    pub(super) fn report(&mut self, error: String) {
        if self.logged_at.is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
            self.logged_at = Some(Instant::now());
            tracing::warn!("{error}");
        }
        self.last_error = Some(error);
    }

    pub(super) fn status(&self, open: usize) -> String {
        let state = match &self.side {
            Side::Dialling(dialler) if open == 0 => format!("connecting to {}", dialler.address()),
            Side::Dialling(dialler) => format!("connected to {}", dialler.address()),
            Side::Listening(listener) => {
                let limit = if open < MAX_CONNECTIONS { "" } else { ", which is the limit" };
                format!("listening on {}, {open} connected{limit}", listener.address())
            }
        };
        match &self.last_error {
            Some(error) => format!("{state}; last error: {error}"),
            None => state,
        }
    }
}

impl Connection {
    /// A connection that is already broken still holds what its peer sent, so nothing here may fail.
    fn new(stream: TcpStream) -> Self {
        let _: io::Result<()> =
            stream.set_nodelay(true).and_then(|()| SockRef::from(&stream).set_tcp_keepalive(&KEEP_ALIVE));
        let peer = stream.peer_addr().map_or_else(|_| "a lost peer".into(), |peer| peer.to_string().into());
        Self { stream, peer }
    }
}
