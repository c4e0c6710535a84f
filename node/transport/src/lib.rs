//! Mutually authenticated QUIC between the nodes and the coordinator of one cluster.
//!
//! The coordinator keeps the [`Authority`]. A node presents the [`JoinToken`] once, in [`join`], and gets an
//! [`Identity`]. With that it starts a [`Transport`], which reaches peers by name over one connection a pair,
//! whoever dialled, and hands what arrives to an [`Inbox`]. Two that only dial out meet at a relay.
//!
//! Messages are opaque bytes, ordered within a [`Lane`]. Those under way when a connection ends are lost, so the
//! layers above number what matters and repeat it on [`Inbox::link_changed`].

mod accept;
mod address;
mod authority;
mod boots;
mod budget;
mod call;
mod checkup;
mod congestion;
mod dial;
mod error;
mod expiry;
mod frame;
mod hello;
mod identity;
mod join;
mod lane;
mod link;
mod log_limit;
mod meter;
mod name;
mod pace;
mod peers;
mod quic;
mod relay;
mod revoked;
mod rival;
mod secret;
mod silence;
mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod transport;

pub use address::Address;
pub use authority::Authority;
pub use boots::{Boot, Boots};
pub use checkup::Checkup;
pub use error::TransportError;
pub use expiry::EARLIEST_SET_CLOCK;
pub use frame::MAX_MESSAGE_BYTES;
pub use hello::Claim;
pub use identity::Identity;
pub use join::{Admission, Admit, Denial, join};
pub use lane::Lane;
pub use link::LinkStats;
pub use meter::Traffic;
pub use name::{COORDINATOR, PeerName, validate_name};
pub use quic::WrapSocket;
pub use revoked::{KeyId, MAX_REVOKED_KEYS, RevokedKeys};
pub use rival::COPY_ADVICE;
pub use secret::{random_secret, secret_digest, secrets_match, write_private};
pub use token::JoinToken;
pub use transport::{Inbox, Transport, TransportOptions, Uplink};
