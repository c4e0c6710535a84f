//! The operators, driven as the runtime drives them.

mod aggregates;
mod conformance;
mod corrections;
mod errors;
mod halves;
mod harness;
mod inheritance;
mod joins;
mod kalman;
mod model;
mod per_key;
mod running;
mod sampling;
mod sketches;
mod stateless;
mod streams;
mod top;
mod windows;
mod zones;
