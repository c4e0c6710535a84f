//! One connection to a broker.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use garua_stage::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::wire::{Hello, Incoming, Outgoing, Publish, Version, Welcome};
use super::{Broker, MAX_TEXT_BYTES};
use crate::Fault;
use crate::intake::MAX_MESSAGE_BYTES;
use crate::peer::{CONNECT_TIMEOUT, Stream};

const KEEP_ALIVE_S: u16 = 60;

/// What a version 5 broker may send before the first is acknowledged.
const MAX_UNACKNOWLEDGED: u16 = 8192;

const READ_BYTES: usize = 16 << 10;
const PUBLISH: u8 = 3;

pub(super) struct Session {
    pub(super) welcome: Welcome,
    version: Version,
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    inbound: BytesMut,
    outbound: BytesMut,
    is_flushed: bool,
    /// What is left of a message that is too long.
    skipping: usize,
    /// Every byte counts, since a long message takes its time on a slow link.
    pub(super) heard_at: tokio::time::Instant,
}

impl Session {
    pub(super) async fn open(
        broker: &Broker,
        host: &Host,
        client_id: &str,
        keep_session: Option<u32>,
    ) -> Result<Self, Fault> {
        let credentials = &broker.peer.credentials;
        let password = credentials.password(host)?.unwrap_or_default();
        let hello = Hello {
            client_id: client_id.to_owned(),
            login: credentials.user.clone().map(|user| (user, password)),
            keep_session,
            keep_alive_s: KEEP_ALIVE_S,
            max_unacknowledged: MAX_UNACKNOWLEDGED,
        };
        for version in
            [Version::V5, Version::V3].into_iter().filter(|it| broker.version.is_none_or(|only| only == *it))
        {
            let (reader, writer) = tokio::io::split(broker.peer.connect(host).await?);
            let (welcome, inbound, outbound) = Default::default();
            let heard_at = tokio::time::Instant::now();
            let mut session = Self {
                welcome,
                version,
                reader,
                writer,
                inbound,
                outbound,
                is_flushed: true,
                skipping: 0,
                heard_at,
            };
            session.send(Outgoing::Connect(&hello))?;
            match timeout(CONNECT_TIMEOUT, session.exchange(true)).await?? {
                Incoming::Welcome(welcome) => return Ok(Self { welcome, ..session }),
                Incoming::WrongVersion => {}
                _ => return Err(Fault::refusal("it does not answer as an MQTT broker does")),
            }
        }
        Err(Fault::refusal("the broker does not speak this `version` of MQTT"))
    }

    pub(super) fn keep_alive(&self) -> Duration {
        Duration::from_secs(self.welcome.keep_alive_s.filter(|it| *it > 0).unwrap_or(KEEP_ALIVE_S).into())
    }

    /// It leaves with the next [`Self::exchange`].
    pub(super) fn send(&mut self, packet: Outgoing<'_>) -> Result<(), Fault> {
        self.version.write(packet, &mut self.outbound)
    }

    /// Writes what waits, and if it `reads`, gives the next packet. Cancelling it loses nothing.
    pub(super) async fn exchange(&mut self, reads: bool) -> Result<Incoming, Fault> {
        loop {
            if reads && let Some(packet) = self.next_packet()? {
                return Ok(packet);
            }
            self.inbound.reserve(READ_BYTES);
            let Self { reader, writer, inbound, outbound, is_flushed, .. } = self;
            let has_output = !outbound.is_empty() || !*is_flushed;
            let write = async {
                if !outbound.is_empty() {
                    writer.write_buf(outbound).await?;
                    *is_flushed = false;
                } else {
                    writer.flush().await?;
                    *is_flushed = true;
                }
                std::io::Result::Ok(())
            };
            tokio::select! {
                biased;
                written = write, if has_output => written?,
                read = reader.read_buf(inbound), if reads => match read? {
                    0 => return Err(Fault::passing("the broker closed the connection")),
                    _ => self.heard_at = tokio::time::Instant::now(),
                },
                else => std::future::pending().await,
            }
        }
    }

    fn next_packet(&mut self) -> Result<Option<Incoming>, Fault> {
        let skipped = self.skipping.min(self.inbound.len());
        self.inbound.advance(skipped);
        self.skipping -= skipped;
        let Some((header_bytes, body_bytes)) = lengths(&self.inbound)? else { return Ok(None) };
        if body_bytes <= MAX_MESSAGE_BYTES {
            let whole =
                (self.inbound.len() >= header_bytes + body_bytes).then_some(header_bytes + body_bytes);
            return whole.map(|length| self.version.read(self.inbound.split_to(length))).transpose();
        }
        let first = self.inbound[0];
        if first >> 4 != PUBLISH {
            return Err(Fault::passing("it sent a packet that is too long"));
        }
        // Its topic and its id lie within these.
        let Some(mut head) = self.inbound.get(header_bytes..header_bytes + MAX_TEXT_BYTES + 4) else {
            return Ok(None);
        };
        let topic_bytes = head.get_u16().into();
        let topic = String::from_utf8_lossy(&head.copy_to_bytes(topic_bytes)).into_owned();
        let id = (first & 0b110 != 0).then(|| head.get_u16());
        self.skipping = header_bytes + body_bytes;
        let publish = Publish { topic, payload: Bytes::new(), id, is_retained: false, is_redelivered: false };
        Ok(Some(Incoming::TooLong(publish, body_bytes)))
    }
}

/// Those of the first packet's fixed header, and of what follows that.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>, Fault> {
    let mut body_bytes = 0;
    for (at, byte) in bytes.iter().skip(1).take(4).enumerate() {
        body_bytes |= usize::from(byte & 0x7F) << (7 * at);
        if byte & 0x80 == 0 {
            return Ok(Some((at + 2, body_bytes)));
        }
    }
    if bytes.len() < 5 { Ok(None) } else { Err(Fault::passing("it sent a packet that is not MQTT")) }
}
