//! Tests on loopback sockets. They live inside the crate because some peers must break the protocol.

mod calls;
mod cluster;
mod connecting;
mod joining;
mod keys;
mod lanes;
mod relay;
mod rivals;
mod strangers;
