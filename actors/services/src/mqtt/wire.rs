//! The packets that Garua uses, in either version of the protocol.
//!
//! Only rumqttc's codecs are used. Its event loop replays acknowledgements into a new session, where they could
//! stand for other messages, and cannot get past a message that is too long.

use bytes::{Bytes, BytesMut};
use rumqttc::mqttbytes::{self as three, v4};
use rumqttc::v5::mqttbytes::{self as five, v5};

use crate::Fault;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V3,
    V5,
}

pub(super) struct Hello {
    pub(super) client_id: String,
    pub(super) login: Option<(String, String)>,
    /// In seconds. `None` asks for a session that ends with the connection.
    pub(super) keep_session: Option<u32>,
    pub(super) keep_alive_s: u16,
    pub(super) max_unacknowledged: u16,
}

/// What the broker has granted. Only version 5 tells its limits.
#[derive(Clone, Default)]
pub(super) struct Welcome {
    pub(super) has_session: bool,
    pub(super) max_unacknowledged: Option<u16>,
    pub(super) max_packet_bytes: Option<u32>,
    pub(super) keep_alive_s: Option<u16>,
}

pub(super) struct Publish {
    pub(super) topic: String,
    pub(super) payload: Bytes,
    /// None at QoS 0.
    pub(super) id: Option<u16>,
    pub(super) is_retained: bool,
    pub(super) is_redelivered: bool,
}

pub(super) enum Outgoing<'a> {
    Connect(&'a Hello),
    Subscribe { filters: &'a [String], acknowledges: bool },
    Unsubscribe(&'a [String]),
    Publish(Publish),
    Acknowledge(u16),
    Ping,
}

pub(super) enum Incoming {
    Welcome(Welcome),
    WrongVersion,
    /// For each filter, why it was refused.
    Subscribed(Vec<Option<String>>),
    Publish(Publish),
    /// It has no payload, since that had this many bytes.
    TooLong(Publish, usize),
    /// With why the message was refused.
    Acknowledged(u16, Option<String>),
    Pong,
    Other,
}

impl Version {
    pub(super) fn write(self, packet: Outgoing<'_>, out: &mut BytesMut) -> Result<(), Fault> {
        match self {
            Self::V3 => to_three(packet).write(out, usize::MAX).map(drop).map_err(Fault::refusal),
            Self::V5 => to_five(packet).write(out, None).map(drop).map_err(Fault::refusal),
        }
    }

    /// `packet` is one whole packet. A payload is copied out of it, or each small one that waits in the queue would
    /// keep a whole read buffer.
    pub(super) fn read(self, mut packet: BytesMut) -> Result<Incoming, Fault> {
        let malformed = |error: String| Fault::passing(format!("it sent a packet that is not MQTT: {error}"));
        match (self, &packet[..]) {
            // The answer of a broker that knows only 3.1.1, in that version's form.
            (Self::V5, [0x20, 2, _, 1]) => Ok(Incoming::WrongVersion),
            (Self::V5, [0x20, 2, ..]) | (Self::V3, _) => {
                from_three(v4::Packet::read(&mut packet, usize::MAX).map_err(|it| malformed(it.to_string()))?)
            }
            (Self::V5, _) => {
                from_five(v5::Packet::read(&mut packet, None).map_err(|it| malformed(it.to_string()))?)
            }
        }
    }
}

fn to_three(packet: Outgoing<'_>) -> v4::Packet {
    let qos = |acknowledges| if acknowledges { three::QoS::AtLeastOnce } else { three::QoS::AtMostOnce };
    match packet {
        Outgoing::Connect(hello) => v4::Packet::Connect(v4::Connect {
            keep_alive: hello.keep_alive_s,
            clean_session: hello.keep_session.is_none(),
            login: hello.login.as_ref().map(|(user, password)| v4::Login::new(user, password)),
            ..v4::Connect::new(&hello.client_id)
        }),
        Outgoing::Subscribe { filters, acknowledges } => {
            let filters =
                filters.iter().map(|path| v4::SubscribeFilter::new(path.clone(), qos(acknowledges)));
            v4::Packet::Subscribe(v4::Subscribe { pkid: 1, filters: filters.collect() })
        }
        Outgoing::Unsubscribe(filters) => {
            v4::Packet::Unsubscribe(v4::Unsubscribe { pkid: 2, topics: filters.to_vec() })
        }
        Outgoing::Publish(Publish { topic, payload, id, is_retained, .. }) => {
            v4::Packet::Publish(v4::Publish {
                pkid: id.unwrap_or(0),
                retain: is_retained,
                ..v4::Publish::from_bytes(topic, qos(id.is_some()), payload)
            })
        }
        Outgoing::Acknowledge(id) => v4::Packet::PubAck(v4::PubAck::new(id)),
        Outgoing::Ping => v4::Packet::PingReq,
    }
}

fn to_five(packet: Outgoing<'_>) -> v5::Packet {
    let qos = |acknowledges| if acknowledges { five::QoS::AtLeastOnce } else { five::QoS::AtMostOnce };
    match packet {
        Outgoing::Connect(hello) => {
            let properties = v5::ConnectProperties {
                session_expiry_interval: hello.keep_session,
                receive_maximum: Some(hello.max_unacknowledged),
                ..v5::ConnectProperties::new()
            };
            let connect = v5::Connect {
                keep_alive: hello.keep_alive_s,
                client_id: hello.client_id.clone(),
                clean_start: hello.keep_session.is_none(),
                properties: Some(properties),
            };
            v5::Packet::Connect(
                connect,
                None,
                hello.login.as_ref().map(|(user, password)| v5::Login::new(user, password)),
            )
        }
        Outgoing::Subscribe { filters, acknowledges } => {
            let filters = filters.iter().map(|path| v5::Filter::new(path, qos(acknowledges)));
            v5::Packet::Subscribe(v5::Subscribe { pkid: 1, filters: filters.collect(), properties: None })
        }
        Outgoing::Unsubscribe(filters) => {
            v5::Packet::Unsubscribe(v5::Unsubscribe { pkid: 2, filters: filters.to_vec(), properties: None })
        }
        Outgoing::Publish(Publish { topic, payload, id, is_retained, .. }) => {
            v5::Packet::Publish(v5::Publish {
                pkid: id.unwrap_or(0),
                retain: is_retained,
                ..v5::Publish::new(topic, qos(id.is_some()), payload, None)
            })
        }
        Outgoing::Acknowledge(id) => v5::Packet::PubAck(v5::PubAck::new(id, None)),
        Outgoing::Ping => v5::Packet::PingReq(v5::PingReq),
    }
}

fn refused(code: impl std::fmt::Debug, is_passing: bool) -> Fault {
    let cause = format!("the broker refuses the connection: {code:?}");
    if is_passing {
        Fault::passing(cause)
    } else {
        Fault::refusal(format!("{cause}; check `user`, `password` and `client_id`"))
    }
}

fn from_three(packet: v4::Packet) -> Result<Incoming, Fault> {
    use v4::ConnectReturnCode as Code;
    Ok(match packet {
        v4::Packet::ConnAck(v4::ConnAck { code, session_present }) => match code {
            Code::Success => {
                Incoming::Welcome(Welcome { has_session: session_present, ..Welcome::default() })
            }
            Code::RefusedProtocolVersion => Incoming::WrongVersion,
            _ => return Err(refused(code, code == Code::ServiceUnavailable)),
        },
        v4::Packet::SubAck(answer) => {
            let refusal = |code| (code == v4::SubscribeReasonCode::Failure).then(|| "Failure".to_owned());
            Incoming::Subscribed(answer.return_codes.into_iter().map(refusal).collect())
        }
        v4::Packet::Publish(it) => Incoming::Publish(Publish {
            topic: it.topic,
            payload: Bytes::copy_from_slice(&it.payload),
            id: (it.pkid > 0).then_some(it.pkid),
            is_retained: it.retain,
            is_redelivered: it.dup,
        }),
        v4::Packet::PubAck(answer) => Incoming::Acknowledged(answer.pkid, None),
        v4::Packet::PingResp => Incoming::Pong,
        _ => Incoming::Other,
    })
}

fn from_five(packet: v5::Packet) -> Result<Incoming, Fault> {
    use v5::{ConnectReturnCode as Code, PubAckReason as Reason};
    Ok(match packet {
        v5::Packet::ConnAck(v5::ConnAck { code, session_present, properties }) => match code {
            Code::Success => Incoming::Welcome(Welcome {
                has_session: session_present,
                max_unacknowledged: properties.as_ref().and_then(|it| it.receive_max),
                max_packet_bytes: properties.as_ref().and_then(|it| it.max_packet_size),
                keep_alive_s: properties.as_ref().and_then(|it| it.server_keep_alive),
            }),
            Code::UnsupportedProtocolVersion | Code::RefusedProtocolVersion => Incoming::WrongVersion,
            Code::ServerUnavailable
            | Code::ServerBusy
            | Code::QuotaExceeded
            | Code::ConnectionRateExceeded => {
                return Err(refused(code, true));
            }
            _ => return Err(refused(code, false)),
        },
        v5::Packet::SubAck(answer) => {
            let refusal =
                |code| (!matches!(code, v5::SubscribeReasonCode::Success(_))).then(|| format!("{code:?}"));
            Incoming::Subscribed(answer.return_codes.into_iter().map(refusal).collect())
        }
        v5::Packet::Publish(it) => Incoming::Publish(Publish {
            topic: String::from_utf8_lossy(&it.topic).into_owned(),
            payload: Bytes::copy_from_slice(&it.payload),
            id: (it.pkid > 0).then_some(it.pkid),
            is_retained: it.retain,
            is_redelivered: it.dup,
        }),
        v5::Packet::PubAck(v5::PubAck { pkid, reason, .. }) => match reason {
            Reason::Success | Reason::NoMatchingSubscribers => Incoming::Acknowledged(pkid, None),
            Reason::NotAuthorized | Reason::TopicNameInvalid | Reason::PayloadFormatInvalid => {
                Incoming::Acknowledged(pkid, Some(format!("{reason:?}")))
            }
            _ => return Err(Fault::passing(format!("the broker cannot take a message: {reason:?}"))),
        },
        v5::Packet::PingResp(_) => Incoming::Pong,
        v5::Packet::Disconnect(it) if it.reason_code == v5::DisconnectReasonCode::SessionTakenOver => {
            return Err(Fault::passing(
                "another client has taken the session; give each its own `client_id`",
            ));
        }
        v5::Packet::Disconnect(it) => {
            return Err(Fault::passing(format!("the broker hung up: {:?}", it.reason_code)));
        }
        _ => Incoming::Other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_waits_does_not_keep_the_read_buffer() {
        for version in [Version::V3, Version::V5] {
            let (topic, payload, mut buffer) = ("t".to_owned(), "21.5".into(), BytesMut::with_capacity(1024));
            let sent = Publish { topic, payload, id: Some(1), is_retained: false, is_redelivered: false };
            version.write(Outgoing::Publish(sent), &mut buffer).unwrap();
            let Ok(Incoming::Publish(read)) = version.read(buffer.split()) else {
                panic!("it is no message")
            };
            assert!(buffer.try_reclaim(1024));
            assert_eq!(read.payload, "21.5");
        }
    }
}
