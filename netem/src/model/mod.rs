//! State machines with no clock or socket. Time is a `Duration` since any start, and never steps back.

mod jitter;
mod link;
mod nat;
#[cfg(test)]
mod tests;
mod wan;

pub(crate) use nat::NatTable;
pub(crate) use wan::WanModel;
