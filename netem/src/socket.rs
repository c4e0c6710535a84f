//! A plain, blocking UDP socket on a host of either back end.

use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

use socket2::SockRef;

use crate::emulator::frame::{Frame, Kind, MAX_DELIVERY_BYTES};

/// Asked for, so that a reader that the scheduler holds up loses nothing. `net.core.rmem_max` caps it.
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;

pub(crate) fn bind_with_large_buffer(ip: IpAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((ip, 0))?;
    SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    Ok(socket)
}

pub(crate) fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut | io::ErrorKind::Interrupted)
}

/// A UDP socket on one of a network's hosts, from [`Emulation::bind`](crate::Emulation::bind).
#[derive(Debug)]
pub struct HostSocket {
    socket: UdpSocket,
    tunnelled: bool,
}

impl HostSocket {
    pub(crate) fn direct(socket: UdpSocket) -> Self {
        Self { socket, tunnelled: false }
    }

    pub(crate) fn tunnelled(socket: UdpSocket) -> Self {
        Self { socket, tunnelled: true }
    }

    /// Its address inside its site, which a NAT hides from the others.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn send_to(&self, payload: &[u8], destination: SocketAddr) -> io::Result<()> {
        if self.tunnelled {
            self.socket.send(&Frame::new(Kind::Data, destination, payload).encode()).map(drop)
        } else {
            self.socket.send_to(payload, destination).map(drop)
        }
    }

    /// The next datagram and its source; `None` if none came within `timeout`, or the wait was interrupted.
    pub fn receive(&self, timeout: Duration) -> io::Result<Option<(Vec<u8>, SocketAddr)>> {
        self.socket.set_read_timeout(Some(timeout.max(Duration::from_micros(1))))?;
        let mut buffer = [0; MAX_DELIVERY_BYTES];
        loop {
            let (length, source) = match self.socket.recv_from(&mut buffer) {
                Err(cause) if is_timeout(&cause) => return Ok(None),
                received => received?,
            };
            if !self.tunnelled {
                return Ok(Some((buffer[..length].to_vec(), source)));
            }
            if let Some(frame) = Frame::decode(&buffer[..length]).filter(|frame| frame.kind == Kind::Data) {
                return Ok(Some((frame.body.to_vec(), frame.address)));
            }
        }
    }
}
