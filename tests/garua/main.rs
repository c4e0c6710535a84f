//! Tests that start the `garua` binary.
//!
//! They start in the order of their names. Keep long ones out of `wan`, or they end alone with the other cores idle.

mod changing;
mod cluster;
mod connectors;
mod fleet;
mod gateways;
mod harness;
mod manual;
mod operating;
mod placing;
mod plans;
mod published;
mod stored;
mod testbed;
mod video;
mod wan;
