//! What a plan may say, and what its stages then do.

mod bad_records;
mod checkpoints;
mod event_time;
mod files;
mod groupings;
mod mistakes;
mod operators;
pub(crate) mod own_code;
mod running;
pub(crate) mod stage_keys;
mod testing;
