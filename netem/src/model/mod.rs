//! State machines with no clock or socket. Time is a `Duration` since any start, and never steps back.

mod jitter;
mod link;
mod nat;
mod wan;

pub use link::{Fate, LinkModel};
pub(crate) use nat::NatTable;
pub use wan::{Arrival, WanModel};
