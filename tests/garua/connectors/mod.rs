//! The sources and sinks that talk to servers, against real ones, over TLS and with credentials.

mod conformance;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lookup;
mod mqtt;
mod peers;
mod postgres;
mod secrets;
