//! Runs the nodes' placement code on a round-trip matrix, from a seed and on virtual time.
//!
//! Only the simulated network reads the matrix. Nodes learn a round trip by timing their own probes.

mod network;
mod problem;
pub mod reference;
mod simulation;

pub use network::Network;
pub use problem::Problem;
pub use simulation::{CoordinateError, MAX_DURATION, Options, Simulation};
