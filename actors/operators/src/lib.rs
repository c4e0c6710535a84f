//! The built-in operators.
//!
//! Each is a module with one [`StageType`](garua_stage::StageType), listed in [`STAGE_TYPES`]. All of them
//! reject a record that cannot be computed before it changes any state, and give results that depend neither
//! on the size of batches nor on when watermarks arrive.

mod aggregate;
mod computed;
mod filter;
mod halves;
mod kalman;
mod map;
mod recent;
mod running;
mod ttl;
mod window;

pub const STAGE_TYPES: &[garua_stage::StageType] =
    &[filter::TYPE, map::TYPE, running::TYPE, window::TYPE, kalman::TYPE, recent::TYPE];
