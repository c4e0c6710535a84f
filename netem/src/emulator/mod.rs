//! The back end that needs no privileges: sockets tunnel their datagrams over loopback through one hub.

pub(crate) mod frame;
mod hub;
mod quic_socket;
pub(crate) mod tunnel;

pub(crate) use hub::Emulator;
pub use tunnel::Tunnel;
