//! How nodes measure the network and place a plan's instances, with no socket, disk or clock.
//!
//! A driver keeps one [`Placer`] for each node. It calls [`Placer::tick`] every [`TICK`], hands it the
//! [`Message`]s that arrive, and carries out its [`Action`]s. Any message may be lost, repeated or overtaken.
//! Instances start where [`first_placement`] says.

mod agent;
mod coordinate;
mod first;
mod graph;
mod message;
mod placer;
mod policy;
mod probes;
mod view;
mod vivaldi;

pub use agent::{Alternative, Costs, Decision, Memory, Status};
pub use coordinate::Coordinate;
pub use first::{NoRoom, first_placement};
pub use graph::{Graph, GraphError, Instance, InstanceId, Link, MAX_INSTANCES, MAX_LINKS};
pub use message::{Action, Message, PlanId};
pub use placer::{Counters, Placer, TICK};
pub use policy::Policy;
pub use probes::{MAX_PROBED_PEERS, Reading};
pub use view::{Advert, MAX_KNOWN_NODES, NodeId, Resources};
