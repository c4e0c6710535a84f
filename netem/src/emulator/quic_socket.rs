//! The socket that quinn drives in place of a real one.

use std::{
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use socket2::SockRef;
use tokio::io::ReadBuf;

use super::frame::{Frame, Kind, MAX_DELIVERY_BYTES, as_ipv6};

/// Packets that share one frame, and so one system call.
const MAX_SEGMENTS: usize = 16;

#[derive(Debug)]
pub(super) struct QuicSocket {
    /// Carries nothing; it keeps the host's address from being taken.
    reserved: std::net::UdpSocket,
    is_ipv6: bool,
    to_hub: tokio::net::UdpSocket,
}

impl QuicSocket {
    pub(super) fn new(reserved: std::net::UdpSocket, to_hub: std::net::UdpSocket) -> io::Result<Self> {
        to_hub.set_nonblocking(true)?;
        let is_ipv6 = reserved.local_addr()?.is_ipv6();
        Ok(Self { reserved, is_ipv6, to_hub: tokio::net::UdpSocket::from_std(to_hub)? })
    }

    fn unpack(&self, bytes: &[u8], buffer: &mut [u8]) -> Option<RecvMeta> {
        let frame =
            Frame::decode(bytes).filter(|frame| frame.kind == Kind::Data && !frame.body.is_empty())?;
        buffer.get_mut(..frame.body.len())?.copy_from_slice(frame.body);
        let mut source = frame.address;
        if self.is_ipv6 {
            source.set_ip(as_ipv6(source.ip()).into());
        }
        Some(RecvMeta {
            addr: source,
            len: frame.body.len(),
            stride: frame.body.len(),
            ..RecvMeta::default()
        })
    }
}

impl AsyncUdpSocket for QuicSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let segment_bytes = transmit.segment_size.and_then(|bytes| bytes.try_into().ok()).unwrap_or(0);
        let frame =
            Frame { segment_bytes, ..Frame::new(Kind::Data, transmit.destination, transmit.contents) };
        // Loopback never pushes back, and a hub that has gone is a dead network: either way, mere loss.
        _ = SockRef::from(&self.to_hub).send(&frame.encode());
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut bytes = [0; MAX_DELIVERY_BYTES];
        let mut count = 0;
        while let (Some(buffer), Some(meta)) = (buffers.get_mut(count), metas.get_mut(count)) {
            let mut read = ReadBuf::new(&mut bytes);
            let polled = self.to_hub.poll_recv(context, &mut read);
            if polled.is_pending() && count > 0 {
                break;
            }
            match ready!(polled) {
                Ok(()) => {
                    if let Some(received) = self.unpack(read.filled(), buffer) {
                        *meta = received;
                        count += 1;
                    }
                }
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(cause) => return Poll::Ready(Err(cause)),
            }
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.reserved.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        MAX_SEGMENTS
    }

    fn may_fragment(&self) -> bool {
        false
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
