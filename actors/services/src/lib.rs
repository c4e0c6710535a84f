//! Sources and sinks for MQTT, PostgreSQL and HTTP, and what any stage that talks to a server is built from.
//!
//! A source is a [`Feed`] of messages, which an [`intake`] decodes, hands on and acknowledges. A sink is a
//! [`Destination`], to which a [`courier`] takes each batch until it is there. Both tell how their connection
//! fares through a [`Link`].

pub mod courier;
mod credentials;
mod driven;
mod http;
pub mod intake;
mod link;
mod lookup;
mod mqtt;
mod peer;
mod postgres;
mod tls;

pub use courier::Destination;
pub use credentials::{Credentials, LOGIN_KEYS, inspect_credentials};
pub use intake::Feed;
pub use link::{Fault, Link};
pub use tls::Tls;

pub const STAGE_TYPES: &[garua_stage::StageType] = &[
    mqtt::source::TYPE,
    mqtt::sink::TYPE,
    postgres::source::TYPE,
    postgres::sink::TYPE,
    http::source::TYPE,
    http::sink::TYPE,
    lookup::TYPE,
];
