//! Tests that start the `garua` binary.

mod backups;
mod bad_plans;
mod bad_records;
mod checkpoints;
mod cluster;
mod draining;
mod event_time;
mod failover;
mod groupings;
mod harness;
mod identities;
mod manual;
mod moves;
mod public_suites;
mod recovery;
mod running;
mod savepoints;
mod spooling;
mod stored_checkpoints;
mod stored_formats;
mod stored_streams;
mod streams;
mod testbed;
mod wan;
