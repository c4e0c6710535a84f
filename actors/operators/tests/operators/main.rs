//! The operators, driven as the runtime drives them.

mod aggregates;
mod conformance;
mod errors;
mod halves;
mod harness;
mod inheritance;
mod kalman;
mod model;
mod running;
mod stateless;
mod streams;
mod windows;
mod zones;
