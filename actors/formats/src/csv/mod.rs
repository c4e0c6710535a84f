//! Reading CSV.

pub(crate) mod cell;
pub(crate) mod framer;
pub(crate) mod habits;
pub(crate) mod header;
pub(crate) mod reader;
mod split;
pub(crate) mod survey;
pub(crate) mod title;
