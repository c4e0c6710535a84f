//! Where a peer is dialled: an IP address, or a host name that is resolved when it is needed.

use std::{
    fmt, io,
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    str::FromStr,
    sync::Arc,
};

const MAX_HOST_CHARS: usize = 253;
/// Of one host name, for each of IPv4 and IPv6.
const MAX_ADDRESSES: usize = 4;

/// Blocks.
pub(crate) type LookUp = Arc<dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Ip(SocketAddr),
    Host(String, u16),
}

impl Address {
    /// At least one address, with IPv4 and IPv6 in turns. It waits for the name server.
    pub async fn resolve(&self) -> Result<Vec<SocketAddr>, String> {
        self.clone().resolve_with(Arc::new(look_up)).await
    }

    pub(crate) async fn resolve_with(self, look_up: LookUp) -> Result<Vec<SocketAddr>, String> {
        let (host, port) = match self {
            Self::Ip(address) => return Ok(vec![address]),
            Self::Host(host, port) => (host, port),
        };
        let name = host.clone();
        let found = tokio::task::spawn_blocking(move || look_up(&name, port)).await;
        match found.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(found) if found.is_empty() => Err(format!("cannot resolve {host}: it has no address")),
            Ok(found) => Ok(in_turns(&found)),
            Err(error) => Err(format!("cannot resolve {host}: {error}")),
        }
    }
}

pub(crate) fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((host, port).to_socket_addrs()?.collect())
}

/// IPv4 goes first, so that `localhost` means the same everywhere.
fn in_turns(found: &[SocketAddr]) -> Vec<SocketAddr> {
    let nth = |turn, is_ipv6| found.iter().filter(|it| it.is_ipv6() == is_ipv6).nth(turn).copied();
    (0..MAX_ADDRESSES).flat_map(|turn| [nth(turn, false), nth(turn, true)]).flatten().collect()
}

pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Whether a socket that is bound to `local` has a route to `remote`. Asking the kernel sends nothing.
pub(crate) fn has_route(local: SocketAddr, remote: SocketAddr) -> bool {
    let from = match local.ip() == Ipv6Addr::UNSPECIFIED && remote.is_ipv4() {
        true => crate::quic::ANY_IPV4,
        false => SocketAddr::new(local.ip(), 0),
    };
    from.is_ipv4() == remote.is_ipv4() && UdpSocket::bind(from).is_ok_and(|it| it.connect(remote).is_ok())
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |cause: &str| Err(format!("{text:?} is no HOST:PORT: {cause}"));
        let (host, port) = text.rsplit_once(':').unwrap_or((text, ""));
        let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        match (text.parse(), port.parse()) {
            (_, Err(_) | Ok(0)) => invalid("it must end in a port from 1 to 65535"),
            (Ok(address), _) => Ok(Self::Ip(address)),
            _ if host.contains(':') => invalid("write an IPv6 address as [2001:db8::1]:7400, and no scheme"),
            _ if !(1..=MAX_HOST_CHARS).contains(&host.len()) || !host.chars().all(is_name) => {
                invalid("a host name has up to 253 letters, digits, '-', '_' and '.'")
            }
            (_, Ok(port)) => Ok(Self::Host(host.to_owned(), port)),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Host(host, port) => write!(f, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_they_are_written_and_bad_ones_explained() {
        for text in ["10.0.0.1:7400", "[2001:db8::1]:7400", "hub-1.example.org:1"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        let bad = [("hub", "port"), ("hub:0", "port"), ("::1:7400", "IPv6"), (":1", "253"), ("a b:1", "253")];
        for (text, cause) in bad {
            assert!(text.parse::<Address>().unwrap_err().contains(cause), "{text}");
        }
    }
}
