//! The `multilang` operator and source: a bolt or a spout in a child process, which speaks Storm's protocol.
//!
//! A child's memory cannot move. What must is emitted to the stream `state`, which Garua keeps and gives back.

mod bolt;
mod child;
mod program;
mod runner;
mod spout;

pub const STAGE_TYPES: &[garua_stage::StageType] = &[bolt::TYPE, spout::TYPE];
