//! The connectors, polled directly, on real files and loopback sockets.

mod changes;
mod conformance;
mod driver;
mod file_dialects;
mod file_following;
mod file_listing;
mod file_rolling;
mod file_sink;
mod file_source;
mod generator;
mod stdout;
mod tcp_sink;
mod tcp_source;
