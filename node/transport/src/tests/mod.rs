//! Tests on loopback sockets. They live inside the crate because some peers must break the protocol.

mod calls;
mod cluster;
mod connecting;
mod joining;
mod keys;
mod lanes;
mod naming;
mod proxy;
mod relaying;
mod renewal;
mod rivals;
mod strangers;
mod uplinks;
