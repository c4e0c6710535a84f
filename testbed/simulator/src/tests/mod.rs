//! They are all unit tests, so that this optimised crate is compiled once for them.

mod policies;
mod seeds;
