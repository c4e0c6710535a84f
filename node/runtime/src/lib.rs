//! One machine: it runs its share of each plan, keeps checkpoints on its disk, and talks to its peers.
//!
//! A [`Node`] is a member of a cluster. An [`EmbeddedNode`] is the same runtime with one plan and no network,
//! as `garua run` uses it. Instances run on worker arbiters; the network and all control stay on the thread
//! that started the node, so that no backlog of records can starve them.

mod blueprint;
mod connections;
mod driver;
mod embedded;
mod envelope;
mod exchange;
mod inbox;
mod instance_watches;
mod leaving;
mod local_status;
mod logbook;
mod member;
mod memory;
mod monitor;
mod node;
mod ownership;
pub mod protocol;
mod reporter;
mod revocations;
mod run;
mod savepoints;
mod scouting;
mod steering;
mod store;
mod streams;
mod switching;
mod uplink;
mod watching;
mod workers;

pub use embedded::{CheckpointFolder, EmbeddedNode, Mishap, SavedPlan};
pub use local_status::{LocalInstance, LocalPlan, LocalProcess, LocalStatus};
pub use logbook::Logbook;
pub use memory::keep_releasing_memory;
pub use node::{Node, NodeError, NodeOptions};
pub use ownership::FolderOwner;
pub use store::StoreError;
