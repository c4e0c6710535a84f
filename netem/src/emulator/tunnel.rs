//! A host's way to the hub.

use std::{
    fmt, io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    frame::{Frame, Kind, MAX_DELIVERY_BYTES},
    quic_socket::QuicSocket,
};
use crate::{
    error::{Error, quoted},
    socket::{bind_with_large_buffer, is_timeout},
};

const HELLO_INTERVAL: Duration = Duration::from_millis(200);
const HELLO_DEADLINE: Duration = Duration::from_secs(20);

/// Puts a process's sockets on an emulated network as one of its hosts. As text it is `127.0.0.1:PORT/HOST`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub(crate) hub: SocketAddr,
    pub(crate) host: String,
}

impl Tunnel {
    /// A socket for quinn that has the address of `socket`, but sends and receives only through the
    /// emulator. Call it inside a tokio runtime; it blocks for one round trip to the hub.
    pub fn wrap(&self, socket: UdpSocket) -> io::Result<Arc<dyn quinn::AsyncUdpSocket>> {
        let to_hub = self.open(Some(socket.local_addr()?))?;
        Ok(Arc::new(QuicSocket::new(socket, to_hub)?))
    }

    /// A socket connected to the hub, which knows it by `address`, or else by the socket's own.
    pub(crate) fn open(&self, address: Option<SocketAddr>) -> io::Result<UdpSocket> {
        let socket = bind_with_large_buffer(Ipv4Addr::LOCALHOST.into())?;
        socket.connect(self.hub)?;
        socket.set_read_timeout(Some(HELLO_INTERVAL))?;
        let hello =
            Frame::new(Kind::Hello, address.unwrap_or(socket.local_addr()?), self.host.as_bytes()).encode();
        let failed =
            |kind, cause: &str| io::Error::new(kind, format!("the emulated network at {} {cause}", self.hub));
        let start = Instant::now();
        let mut answer = [0; MAX_DELIVERY_BYTES];
        while start.elapsed() < HELLO_DEADLINE {
            match socket.send(&hello).and_then(|_| socket.recv(&mut answer)) {
                Ok(length) => match Frame::decode(&answer[..length]).map(|frame| frame.kind) {
                    Some(Kind::Welcome) => return Ok(socket),
                    Some(Kind::UnknownHost) => {
                        return Err(failed(
                            io::ErrorKind::NotFound,
                            &format!("has no host {}", quoted(&self.host)),
                        ));
                    }
                    _ => {}
                },
                Err(cause) if is_timeout(&cause) => {}
                Err(cause) => return Err(failed(cause.kind(), &format!("is not running: {cause}"))),
            }
        }
        Err(failed(io::ErrorKind::TimedOut, "does not answer"))
    }
}

impl fmt::Display for Tunnel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.hub, self.host)
    }
}

impl FromStr for Tunnel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parsed = text.split_once('/').and_then(|(hub, host)| {
            let hub = hub.parse().ok().filter(|hub: &SocketAddr| hub.ip() == Ipv4Addr::LOCALHOST)?;
            (!host.is_empty()).then(|| Self { hub, host: host.to_owned() })
        });
        parsed.ok_or_else(|| {
            Error::Invalid(format!(
                "{} names no emulated network; expected 127.0.0.1:PORT/HOST",
                quoted(text)
            ))
        })
    }
}
