//! Sockets and QUIC settings, sized for long and lossy links.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use quinn::{
    AsyncUdpSocket, ClientConfig, Connection, ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig,
    Runtime, ServerConfig, TokioRuntime, TransportConfig, VarInt,
};
use ring::hmac;
use socket2::{Domain, Socket, Type};

use crate::{Identity, PeerName, TransportError, congestion::RateWindowFactory, name::dns_name, secret, tls};

/// Puts something, such as a link emulator, between QUIC and its socket.
pub type WrapSocket = Arc<dyn Fn(UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> + Send + Sync>;

pub(crate) const ANY_IPV4: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
pub(crate) const ANY_IPV6: SocketAddr = SocketAddr::new(std::net::IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0);

/// Requests that one peer can have open at another; further ones wait.
pub(crate) const MAX_OPEN_CALLS: u32 = 256;
/// QUIC keeps a slot for every stream it allows, so the allowance starts small and grows with use.
pub(crate) const INITIAL_LANE_STREAMS: u32 = 128;
/// How long a connection may take over its hello or its join request.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// QUIC's own retries grow further and further apart, so a fresh dial finds a returning peer sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Only a last resort: `silence` gives a link up sooner.
const IDLE_TIMEOUT_MS: u32 = 90_000;
/// Datagrams are only pings.
const DATAGRAM_BUFFER_BYTES: usize = 64;
pub(crate) const INITIAL_RTT: Duration = Duration::from_millis(100);
const STREAM_WINDOW_BYTES: u32 = 16 << 20;
/// Above what a peer's queues hold. A connection-wide window is taken in the order of writing, whatever
/// the priority, so one that data could fill would hold up control messages.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// All that a stranger can make us buffer.
const GREETING_WINDOW_BYTES: u32 = 8 << 10;
/// The kernel caps this, and uses memory only for packets that wait.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
const MAX_WAITING_HANDSHAKES: usize = 1024;
const MAX_HANDSHAKE_BYTES: u64 = 16 << 10;
const CONNECTION_ID_BYTES: usize = 8;
/// After a restart every peer needs a reset at about the same time.
const MIN_RESET_INTERVAL: Duration = Duration::from_millis(1);

/// Allows one small exchange and nothing else, until [`open_up`].
fn transport_config() -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(1_u32.into())
        .max_concurrent_uni_streams(0_u32.into())
        .receive_window(GREETING_WINDOW_BYTES.into())
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .send_window(CONNECTION_WINDOW_BYTES.into())
        .datagram_receive_buffer_size(Some(DATAGRAM_BUFFER_BYTES))
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .initial_rtt(INITIAL_RTT)
        .congestion_controller_factory(Arc::new(RateWindowFactory));
    Arc::new(config)
}

/// Lifts the limits on a connection whose peer has proved its name.
pub(crate) fn open_up(connection: &Connection) {
    connection.set_receive_window(CONNECTION_WINDOW_BYTES.into());
    connection.set_max_concurrent_bi_streams(MAX_OPEN_CALLS.into());
    connection.set_max_concurrent_uni_streams(INITIAL_LANE_STREAMS.into());
}

pub(crate) fn client_config(ca: &[u8], identity: Option<&Identity>) -> Result<ClientConfig, TransportError> {
    let mut config = ClientConfig::new(Arc::new(tls::client(ca, identity)?));
    config.transport_config(transport_config());
    Ok(config)
}

pub(crate) fn server_config(identity: &Identity, admits: bool) -> Result<ServerConfig, TransportError> {
    let mut config = ServerConfig::with_crypto(Arc::new(tls::server(identity, admits)?));
    config
        .transport_config(transport_config())
        .max_incoming(MAX_WAITING_HANDSHAKES)
        .incoming_buffer_size(MAX_HANDSHAKE_BYTES);
    Ok(config)
}

pub(crate) fn bind(
    address: SocketAddr,
    wrap: Option<&WrapSocket>,
) -> Result<Arc<dyn AsyncUdpSocket>, TransportError> {
    let open = || {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        // Each of these is an improvement that some kernels refuse.
        if address.is_ipv6() {
            let _ = socket.set_only_v6(false);
        }
        let _ = socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES);
        let _ = socket.set_send_buffer_size(SOCKET_BUFFER_BYTES);
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        match wrap {
            Some(wrap) => wrap(socket.into()),
            None => TokioRuntime.wrap_udp_socket(socket.into()),
        }
    };
    open().map_err(|error| TransportError::Socket { address, cause: error.to_string() })
}

/// The key for stateless resets comes from `private_key`, so a restarted process can tell its peers
/// that their connections are dead, and they need not wait for the idle timeout.
pub(crate) fn endpoint(
    socket: Arc<dyn AsyncUdpSocket>,
    private_key: &[u8],
    server: Option<ServerConfig>,
    client: ClientConfig,
) -> Result<(Endpoint, SocketAddr), TransportError> {
    let failed = |error: io::Error| TransportError::Socket { address: ANY_IPV4, cause: error.to_string() };
    let address = socket.local_addr().map_err(failed)?;
    let reset_key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, private_key), b"stateless reset");
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset_key.as_ref())));
    config.cid_generator(|| Box::new(RandomConnectionIds)).min_reset_interval(MIN_RESET_INTERVAL);
    // The fixed bit tells QUIC from relayed packets.
    config.grease_quic_bit(false);
    let mut endpoint =
        Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(TokioRuntime)).map_err(failed)?;
    endpoint.set_default_client_config(client);
    Ok((endpoint, address))
}

/// Succeeds only if the certificate at `address` names `peer`.
pub(crate) async fn connect(
    endpoint: &Endpoint,
    peer: &PeerName,
    address: SocketAddr,
) -> Result<Connection, TransportError> {
    let connecting = endpoint
        .connect(address, &dns_name(peer))
        .map_err(|error| TransportError::unreachable(peer, address, error))?;
    match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
        Ok(outcome) => outcome.map_err(|error| TransportError::handshake(peer, address, error)),
        Err(_) => {
            let cause = "no answer; check that it is running and that UDP gets through";
            Err(TransportError::unreachable(peer, address, cause))
        }
    }
}

/// quinn's own generator disowns the ids of an earlier process, and would send no reset for them.
struct RandomConnectionIds;

impl ConnectionIdGenerator for RandomConnectionIds {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&secret::random_bytes::<CONNECTION_ID_BYTES>())
    }

    fn cid_len(&self) -> usize {
        CONNECTION_ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
