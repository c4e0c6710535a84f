//! The two sockets that QUIC sees: the real one, metered and rid of relayed packets, and one made of those.

use std::{
    fmt,
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit},
};
use tokio::sync::mpsc;

use crate::{
    meter::Meter,
    quic,
    relay::{self, Datagram, Errand, PeerId, Switchboard},
};

/// Beyond these, they are lost as on any full link.
const MAX_WAITING_PACKETS: usize = 4096;

type Arrival = (SocketAddr, Vec<u8>);

pub(crate) struct DirectSocket {
    real: Arc<dyn AsyncUdpSocket>,
    meter: Arc<Meter>,
    switchboard: Arc<Switchboard>,
    is_relay: bool,
    arrivals: mpsc::Sender<Arrival>,
}

pub(crate) struct RelayedSocket {
    direct: Arc<DirectSocket>,
    arrivals: Mutex<mpsc::Receiver<Arrival>>,
}

pub(crate) fn pair(
    real: Arc<dyn AsyncUdpSocket>,
    meter: Arc<Meter>,
    switchboard: Arc<Switchboard>,
    is_relay: bool,
) -> (Arc<DirectSocket>, Arc<RelayedSocket>) {
    let (sender, arrivals) = mpsc::channel(MAX_WAITING_PACKETS);
    let direct = Arc::new(DirectSocket { real, meter, switchboard, is_relay, arrivals: sender });
    (direct.clone(), Arc::new(RelayedSocket { direct, arrivals: Mutex::new(arrivals) }))
}

impl DirectSocket {
    fn send(&self, Datagram { to, from, bytes }: &Datagram) -> io::Result<()> {
        self.try_send(&Transmit {
            destination: *to,
            ecn: None,
            contents: bytes,
            segment_size: None,
            src_ip: *from,
        })
    }

    /// The kernel may have joined packets of both kinds. Those of QUIC close ranks, which keeps their stride.
    fn take_relayed(&self, buffer: &mut [u8], meta: &mut RecvMeta) {
        let (mut kept, stride) = (0, meta.stride.max(1));
        for start in (0..meta.len).step_by(stride) {
            let packet = start..meta.len.min(start + stride);
            if relay::is_relayed(&buffer[packet.clone()]) {
                self.pass_on(meta.addr, &buffer[packet]);
                continue;
            }
            if kept < start {
                buffer.copy_within(packet.clone(), kept);
            }
            kept += packet.len();
        }
        meta.len = kept;
    }

    fn pass_on(&self, source: SocketAddr, datagram: &[u8]) {
        match self.switchboard.sort(source, datagram, self.is_relay) {
            Some(Errand::Deliver { from, packet }) => drop(self.arrivals.try_send((from, packet))),
            Some(Errand::Forward(onward)) if !self.meter.is_overdrawn() && self.send(&onward).is_ok() => {
                self.meter.count_relayed(onward.bytes.len())
            }
            _ => {}
        }
    }
}

impl AsyncUdpSocket for DirectSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.real.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.real.try_send(transmit)?;
        let bytes = transmit.contents.len();
        self.meter.count_sent(transmit.destination, bytes, transmit.segment_size.unwrap_or(bytes));
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.real.poll_recv(context, buffers, metas))?;
        for (buffer, meta) in buffers.iter_mut().zip(metas).take(count) {
            self.meter.count_received(meta.addr, meta.len, meta.stride);
            self.take_relayed(buffer, meta);
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.real.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.real.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.real.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.real.may_fragment()
    }
}

/// It leaves `may_fragment` true, so packets stay at 1,200 bytes, which with their header fit any route.
impl AsyncUdpSocket for RelayedSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.direct.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let Some(peer) = PeerId::at(transmit.destination) else { return Ok(()) };
        self.direct
            .switchboard
            .dispatch(peer, transmit.contents)
            .iter()
            .try_for_each(|it| self.direct.send(it))
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut arrived = Vec::new();
        ready!(self.arrivals.lock().poll_recv_many(context, &mut arrived, buffers.len().min(metas.len())));
        for ((addr, packet), (buffer, meta)) in arrived.iter().zip(buffers.iter_mut().zip(metas)) {
            let len = packet.len().min(buffer.len());
            buffer[..len].copy_from_slice(&packet[..len]);
            *meta = RecvMeta { addr: *addr, len, stride: len, ..RecvMeta::default() };
        }
        Poll::Ready(Ok(arrived.len()))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(quic::ANY_IPV6)
    }
}

impl fmt::Debug for DirectSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.real.fmt(f)
    }
}

impl fmt::Debug for RelayedSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RelayedSocket").field(&self.direct).finish()
    }
}
