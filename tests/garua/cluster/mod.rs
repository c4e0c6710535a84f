//! Clusters whose nodes and coordinators come, go and fail.

mod backups;
mod draining;
mod failover;
mod identities;
mod joining;
mod recovery;
mod standbys;
pub(crate) mod streams;
