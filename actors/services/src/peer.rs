//! A server's `url`, and connecting to it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use garua_plan::{PlanError, Settings};
use garua_record::hide_passwords;
use garua_stage::Host;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::{Credentials, Fault, Tls};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_URL_BYTES: usize = 2048;

/// Its name, its usual port, and whether it means TLS.
pub(crate) type Scheme = (&'static str, u16, bool);

#[derive(Clone)]
pub(crate) struct Peer {
    scheme: &'static str,
    /// An IPv6 address has no brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// The path and the query, as written.
    pub(crate) rest: String,
    pub(crate) credentials: Credentials,
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

impl Peer {
    /// No error repeats the `url`, which may hold a password.
    pub(crate) fn read(settings: &Settings, schemes: &[Scheme], example: &str) -> Result<Self, PlanError> {
        let url: String = settings.require("url", &format!("{example:?}"))?;
        let wrong =
            |cause: &str| settings.error_at("url", cause).with_fix(format!("write it like {example:?}"));
        if url.len() > MAX_URL_BYTES || !url.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(wrong(&format!(
                "it has a space, a sign beyond ASCII, or over {MAX_URL_BYTES} bytes"
            )));
        }
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let Some(&(scheme, usual_port, is_tls)) = schemes.iter().find(|it| it.0.eq_ignore_ascii_case(scheme))
        else {
            let names = Vec::from_iter(schemes.iter().map(|it| it.0));
            return Err(wrong(&format!("it does not begin with {}://", names.join(":// or "))));
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, place) = authority.rsplit_once('@').map_or((None, authority), |it| (Some(it.0), it.1));
        if user.is_some_and(|user| user.contains(':')) {
            let error =
                settings.error_at("url", "it holds a password, which everyone who reads the plan would see");
            return Err(error.with_fix("name it instead, as in `password = { env = \"MY_SECRET\" }`"));
        }
        let (host, port) =
            split_port(place, usual_port).ok_or_else(|| wrong("it has no valid host and port"))?;

        let mut credentials = Credentials::read(settings)?;
        credentials.user = credentials.user.or(user.map(unescaped));
        credentials.tls = credentials.tls.or(is_tls.then(Tls::default));
        if credentials.password.is_some() && credentials.user.is_none() {
            return Err(settings.error_at("password", "it goes with a `user`").with_fix("add one"));
        }
        Ok(Self { scheme, host: host.to_owned(), port, rest: rest.to_owned(), credentials })
    }

    /// The host and the port, as in a URL.
    pub(crate) fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub(crate) async fn connect(&self, host: &Host) -> Result<Box<dyn Stream>, Fault> {
        let config = self.credentials.tls.as_ref().map(|tls| tls.client(host)).transpose();
        let config = config.map_err(Fault::refusal)?;
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((&*self.host, self.port))).await??;
        stream.set_nodelay(true)?;
        let Some(config) = config else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(self.host.clone()).map_err(Fault::refusal)?;
        let securing = TlsConnector::from(Arc::new(config)).connect(name, stream);
        Ok(Box::new(timeout(CONNECT_TIMEOUT, securing).await??))
    }
}

pub(crate) fn unescaped(part_of_url: &str) -> String {
    percent_encoding::percent_decode_str(part_of_url).decode_utf8_lossy().into_owned()
}

fn split_port(place: &str, usual_port: u16) -> Option<(&str, u16)> {
    let (host, port) = match place.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => place.split_at(place.find(':').unwrap_or(place.len())),
    };
    let port = if port.is_empty() { usual_port } else { port.strip_prefix(':')?.parse().ok()? };
    (!host.is_empty() && port > 0).then_some((host, port))
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hide_passwords(&format!("{}://{}{}", self.scheme, self.authority(), self.rest)))
    }
}
