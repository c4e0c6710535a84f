//! Clusters of real processes on one machine.
//!
//! A [`Cluster`] is a coordinator and nodes on an emulated network. A [`Scenario`] runs plans on one, disturbs
//! it by a timeline, and judges the outcome in a [`report::Report`]. The processes are of the current
//! executable, which must be `garua`.

pub mod child;
mod cluster;
mod comparison;
mod error;
mod recording;
mod rehearsal;
pub mod report;
mod scenario;
mod stall;
mod stop;

pub use cluster::{Cluster, ClusterOptions};
pub use comparison::{Comparison, Order};
pub use error::Error;
pub use recording::{Recording, Span};
pub use rehearsal::Rehearsal;
pub use scenario::{ReadPlan, Scenario};
pub use stop::Stop;
