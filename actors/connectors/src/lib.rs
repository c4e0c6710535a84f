//! The built-in sources and sinks.
//!
//! They are polled on a runtime that other instances share. So they read and write regular files in place,
//! but never wait for a peer, a pipe or a name server.

mod adapting;
mod dialect;
mod file_sink;
mod file_source;
mod format_keys;
mod generator;
mod inlet;
mod lines;
mod records;
mod stdin;
mod stdout;
mod tcp;
mod threaded_sink;
mod unpacking;

pub use file_source::{Description, FileTable, TimeField, describe_file, list_files};

pub const STAGE_TYPES: &[garua_stage::StageType] = &[
    file_source::TYPE,
    stdin::TYPE,
    tcp::source::TYPE,
    generator::TYPE,
    file_sink::TYPE,
    stdout::TYPE,
    tcp::sink::TYPE,
];

/// How a `stdout` sink fails when its reader has gone away.
pub const STDOUT_CLOSED: &str = "standard output was closed";
