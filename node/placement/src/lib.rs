//! How nodes measure the network and place a plan's instances, with no socket, disk or clock.
//!
//! Each node has a [`Scout`], which keeps its coordinate, gossips, and measures round trips for whoever asks. Its
//! driver calls [`Scout::tick`] every [`TICK`] and carries its [`Message`]s, any of which may be lost, repeated or
//! overtaken. Each region's leader has a [`Planner`], which puts [`Questions`] to its node's scout and proposes
//! moves. Instances start where [`Rooms`] says.

mod advert;
mod coordinate;
mod first;
mod graph;
mod message;
mod planner;
mod probes;
mod scout;
mod survey;
mod view;
mod vivaldi;

pub use advert::{Advert, NodeId, Offer, Processors, Resources, Strain};
pub use coordinate::Coordinate;
pub use first::{Demand, Room, Rooms};
pub use garua_plan::{Aim, Placement, Policy};
pub use graph::{Graph, GraphError, Instance, InstanceId, Link, MAX_INSTANCES, MAX_LINKS};
pub use message::Message;
pub use planner::{Cost, Findings, Ground, Planner, Proposal, Situation, Verdict};
pub use probes::{MAX_PROBED_PEERS, Reading};
pub use scout::{Counters, Scout, TICK};
pub use survey::{Answers, Questions};
pub use view::MAX_KNOWN_NODES;
