//! The `listen` and `connect` keys.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use garua_plan::{PlanError, Setting, Settings};
use garua_record::suggest::quote;

const MAX_HOST_BYTES: usize = 253;

/// Each holds a well-formed `HOST:PORT`.
#[derive(Clone)]
pub(super) enum Address {
    Listen(String),
    Connect(String),
}

impl Address {
    pub(super) fn read(settings: &Settings) -> Result<Self, PlanError> {
        let (key, setting) = settings.one_of(&["listen", "connect"])?;
        let example = if key == "listen" { "0.0.0.0:9000" } else { "example.org:9000" };
        let with_fix =
            |error: PlanError| error.with_fix(format!("write it like \"{example}\" or \"[::1]:9000\""));
        let (text, port) = read_host_and_port(&setting).map_err(with_fix)?;
        match (key, port) {
            ("listen", _) => Ok(Self::Listen(text)),
            (_, 0) => Err(with_fix(setting.error("nothing listens on port 0"))),
            _ => Ok(Self::Connect(text)),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listen(address) => write!(formatter, "tcp listen {address}"),
            Self::Connect(address) => write!(formatter, "tcp connect {address}"),
        }
    }
}

fn read_host_and_port(setting: &Setting) -> Result<(String, u16), PlanError> {
    let text: String = setting.read()?;
    if let Some(address) = without_lookup(&text) {
        return Ok((text, address.port()));
    }
    let problem = |problem: &str| setting.error(format!("{} is not HOST:PORT: {problem}", quote(&text)));
    let (host, port) = text.rsplit_once(':').ok_or_else(|| problem("it has no port"))?;
    let port = port.parse().map_err(|_| problem("the port is not a number up to 65535"))?;
    let is_name = host.len() <= MAX_HOST_BYTES
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && !host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if !is_name {
        return Err(problem("the host is neither a name nor an IP address"));
    }
    Ok((text, port))
}

/// The address, if it takes no name server to tell.
pub(super) fn without_lookup(address: &str) -> Option<SocketAddr> {
    match address.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        None => address.parse().ok(),
    }
}
