//! Runs the nodes' placement code on a round-trip matrix, from a seed and on virtual time.
//!
//! Only the simulated network reads the matrix. Nodes learn a round trip by timing their own probes.

mod first;
mod network;
mod problem;
pub mod reference;
mod simulation;

pub use first::NoRoom;
pub use network::Network;
pub use problem::Problem;
pub use simulation::{Conditions, CoordinateError, MAX_DURATION, Options, Simulation};
