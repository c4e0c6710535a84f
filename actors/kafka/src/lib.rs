//! The `kafka` source and sink, through librdkafka. Its calls may wait, so each stage makes them on another thread.

mod aside;
mod cluster;
mod ear;
mod sink;
mod source;

pub const STAGE_TYPES: &[garua_stage::StageType] = &[source::TYPE, sink::TYPE];
