//! Garua as a library: its whole command line, with sources, operators and sinks of your own.
//!
//! Implement [`Source`], [`Operator`] or [`Sink`], and hand them to [`Garua`] in your `main`. The binary that
//! results serves as coordinator, node and client. `examples/own_stages.rs` has one of each.
//!
//! A stage's `Config`, `Input` and `Output` are read and written as JSON would be, a record as one object.

mod check;
mod client;
mod command_line;
mod demo;
mod doctor;
mod failure;
mod flags;
mod infer;
mod library;
mod logging;
mod main_thread;
mod plan_file;
mod plan_test;
mod restore;
mod run;
mod serve;
mod settings;
mod signals;
mod terminal;
mod testbed;
mod uplink;

pub use library::{Error, Garua, Operator, Read, Sink, Source, Type};
