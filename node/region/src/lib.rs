//! How a plan's regions checkpoint, recover and move their instances.
//!
//! A [`Share`] is one node's part in one run of a plan. It has no socket, disk, thread or clock: messages,
//! notices and the time go in, and [`Effect`]s come out. A node drives it, and so does the simulator.
//!
//! In each region a node may have several roles:
//!
//! | role | does |
//! | --- | --- |
//! | `leader` | says where the instances run, and orders checkpoints, restarts and moves |
//! | `holder` | keeps the latest two checkpoints on its disk; the leader is always one |
//! | `host` | runs instances, and sends their state to where they or their key groups go |
//! | `spares` | keeps the state of instances loaded, as their standby |
//!
//! The leader tells each member how things should be, and each answers how they are (see `message`), so nothing
//! depends on one message arriving. Only the coordinator names leaders and holders (see `succession`).

mod changes;
mod charter;
mod disk;
mod effect;
mod holder;
mod host;
mod leader;
mod manifest;
mod message;
mod pulse;
mod region;
mod segment_set;
mod share;
mod spares;
mod standing;
mod stock;
mod succession;
mod tempo;

pub use changes::{ChangeStep, has_settled, next_change_step};
pub use charter::{Charter, Location, Locations, MoveOrder, NodeName, Term};
pub use disk::{Disk, FileName, ReadError, read_segment, seal, unseal, write_first_manifest, write_segment};
pub use effect::{Done, Effect, Job};
pub use manifest::{CheckpointId, Incident, Manifest};
pub use message::Message;
pub use share::{Setting, Share};
pub use standing::{Condition, Copying, Lead, MoveOutcome, Standing, Uptake};
pub use succession::Circumstances;
pub use tempo::Tempo;
