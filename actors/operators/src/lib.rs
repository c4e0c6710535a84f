//! The built-in operators.
//!
//! Each is a module with one [`StageType`](garua_stage::StageType), listed in [`STAGE_TYPES`]. All of them
//! reject a record that cannot be computed before it changes any state, and give results that depend neither
//! on the size of batches nor on when watermarks arrive.

mod aggregate;
mod bisecting;
mod computed;
mod deduplicate;
mod filter;
pub mod held;
mod join;
mod kalman;
mod map;
mod on_change;
mod previous;
mod recent;
mod running;
mod throttle;
mod timeout;
mod top;
mod ttl;
mod unnest;
mod window;

pub use computed::add_field;
pub use window::{SPLIT, Span, Tumbling, ZONE};

pub const STAGE_TYPES: &[garua_stage::StageType] = &[
    filter::TYPE,
    map::TYPE,
    running::TYPE,
    window::TYPE,
    kalman::TYPE,
    join::TYPE,
    top::TYPE,
    deduplicate::TYPE,
    unnest::TYPE,
    throttle::TYPE,
    on_change::TYPE,
    previous::TYPE,
    timeout::TYPE,
    recent::TYPE,
];
