//! Expressions through their public interface.

mod aggregates;
mod errors;
mod functions;
mod interface;
mod json;
mod limits;
mod operators;
mod properties;
mod table;
