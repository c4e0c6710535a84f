//! The sources and sinks that talk to servers, against real ones, over TLS and with credentials.

mod conformance;
pub(crate) mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lookup;
mod mqtt;
pub(crate) mod peers;
mod postgres;
mod secrets;
