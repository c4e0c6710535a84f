//! The `tcp` source and sink. Either may listen or connect.

mod address;
mod dialler;
mod endpoint;
mod listener;
mod outlet;
pub(crate) mod sink;
pub(crate) mod source;
