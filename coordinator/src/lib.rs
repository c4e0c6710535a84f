//! The coordinator of a cluster: it admits nodes, places plans on them, orders moves, and serves the REST API.
//!
//! Nodes report their whole state every second, and that is all the coordinator goes by, so it can restart
//! at any time while data flows. All that it knows is one `state`, under one lock, which it keeps in the `store`.
//! Methods of `State` never wait. Those of `Cluster` talk to the nodes, and never hold the lock meanwhile.
//!
//! | folder | holds |
//! | --- | --- |
//! | `nodes` | their names, reports and sites |
//! | `plans` | what callers do with a plan, from checking and placing its text to watching and deleting it |
//! | `run` | one application of a plan, and the task that sees it through moves and failures |
//! | `changes`, `elasticity`, `drains`, `fleets`, `savepoints`, `streams`, `saved`, `access` | one feature each |
//! | `api`, `http`, `view`, `client` | the REST API's types, its handlers, the state in those types, and its client |
//!
//! Coordinators that share an `etcd` hold an `election`. Taking over from another is the same as restarting.

mod access;
pub mod api;
mod backup;
mod changes;
pub mod client;
mod cluster;
mod coordinator;
mod credentials;
mod drains;
mod elasticity;
mod election;
mod etcd;
mod events;
mod fleets;
mod folder;
mod history;
mod http;
mod nodes;
mod operations;
mod plans;
mod refusal;
mod restored;
mod run;
#[cfg(test)]
mod samples;
mod saved;
mod savepoints;
mod seat;
mod state;
mod store;
mod streams;
mod tls;
mod view;

pub use backup::{BACKUP_MAGIC, Backup, BackupError, MAX_BACKUP_BYTES};
pub use coordinator::{Coordinator, CoordinatorError, CoordinatorOptions};
pub use drains::MAX_DRAIN_DEADLINE;
pub use etcd::EtcdOptions;
pub use savepoints::{SAVEPOINT_MAGIC, SavepointError, verify_savepoint};
