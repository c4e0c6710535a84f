//! The coordinator of a cluster: it admits nodes, places plans on them, orders moves, and serves the REST API.
//!
//! Nodes report their whole state every second, and that is all the coordinator goes by, so it can restart
//! at any time while data flows. What the reports mean is decided in `placement`, `crew`, `health` and `moves`, which do
//! no I/O. `state` and `steps` apply those decisions under one lock, and a `driver` for each run does the
//! talking that they call for. A run takes one operation of its `queue` at a time: `moves`, or `changes`.
//!
//! Coordinators that share an `etcd` hold an `election`. Taking over from another is the same as restarting.

pub mod api;
mod apply;
mod arrangement;
mod availability;
mod backup;
mod bottlenecks;
mod cancel;
mod changes;
pub mod client;
mod cluster;
mod coordinator;
mod credentials;
mod crew;
mod deeds;
mod definition;
mod drains;
mod driver;
mod elasticity;
mod election;
mod etcd;
mod events;
mod explain;
mod filling;
mod fleets;
mod folder;
mod health;
mod holders;
mod http;
mod inspection;
mod launch;
mod moves;
mod names;
mod nodes;
mod operations;
mod outline;
mod pause;
mod placement;
mod plans;
mod prepare;
mod queries;
mod queue;
mod recovery;
mod refusal;
mod removal;
mod restored;
mod revocations;
mod rooms;
mod run;
#[cfg(test)]
mod samples;
mod savepoints;
mod seat;
mod sites;
mod standbys;
mod state;
mod steering;
mod steps;
mod store;
mod strays;
mod streams;
mod switches;
mod uplinks;
mod versions;
mod view;

pub use backup::{Backup, BackupError, MAX_BACKUP_BYTES};
pub use coordinator::{Coordinator, CoordinatorError, CoordinatorOptions};
pub use drains::MAX_DRAIN_DEADLINE;
pub use etcd::EtcdOptions;
pub use savepoints::{SavepointError, verify_savepoint};
