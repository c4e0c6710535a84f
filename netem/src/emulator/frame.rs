//! What a tunnel and the hub say to each other, one frame a datagram.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The kind, an IPv6 or IPv4-mapped address, a port, and the length of a segment.
pub(crate) const FRAME_HEADER_BYTES: usize = 21;
/// Holds any frame from the hub, which carries one packet within the MTU.
pub(crate) const MAX_DELIVERY_BYTES: usize = FRAME_HEADER_BYTES + crate::link::MTU_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// To the hub: the host named in the body has a socket at the address.
    Hello,
    Welcome,
    UnknownHost,
    /// Datagrams, end to end in the body. The address is their destination, or from the hub their source.
    Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub(crate) kind: Kind,
    pub(crate) address: SocketAddr,
    /// Zero if the body is one datagram.
    pub(crate) segment_bytes: u16,
    pub(crate) body: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(crate) fn new(kind: Kind, address: SocketAddr, body: &'a [u8]) -> Self {
        Self { kind, address, segment_bytes: 0, body }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(FRAME_HEADER_BYTES + self.body.len());
        bytes.push(self.kind as u8);
        bytes.extend(as_ipv6(self.address.ip()).octets());
        bytes.extend(self.address.port().to_be_bytes());
        bytes.extend(self.segment_bytes.to_be_bytes());
        bytes.extend_from_slice(self.body);
        bytes
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (kind, rest) = bytes.split_first()?;
        let (ip, rest) = rest.split_first_chunk::<16>()?;
        let (port, rest) = rest.split_first_chunk()?;
        let (segment_bytes, body) = rest.split_first_chunk()?;
        Some(Self {
            kind: *[Kind::Hello, Kind::Welcome, Kind::UnknownHost, Kind::Data].get(usize::from(*kind))?,
            address: SocketAddr::new(Ipv6Addr::from(*ip).to_canonical(), u16::from_be_bytes(*port)),
            segment_bytes: u16::from_be_bytes(*segment_bytes),
            body,
        })
    }

    pub(crate) fn datagrams(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let length = if self.segment_bytes == 0 { usize::MAX } else { self.segment_bytes.into() };
        self.body.chunks(length).chain(self.body.is_empty().then_some(self.body))
    }
}

pub(crate) fn as_ipv6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}
