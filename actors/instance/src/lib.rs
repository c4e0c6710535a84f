//! One running instance of a stage: its channels, its work, and the actor that drives it.
//!
//! [`Instance`] is a state machine with no thread, socket or clock: frames and the time go in, frames come
//! out through [`Links`]. [`InstanceActor`] runs one on an arbiter. Any frame may be lost, repeated or
//! overtaken on its way, since channels number their messages (see `channel`). That is also what lets an
//! instance be frozen into [`Chunk`]s between two batches and go on elsewhere.

mod actor;
mod chain;
mod channel;
mod frontier;
mod inputs;
mod instance;
mod latency;
mod outputs;
mod rejects;
mod routing;
mod sink;
mod source;
mod status;
mod work;

pub use actor::{InstanceActor, InstanceHandle};
pub use channel::{Frame, Links};
pub use instance::{Chunk, Clock, Instance, InstanceId, Part, Snapshot, Step};
pub use latency::Latencies;
pub use status::{Counts, InstanceStatus, Phase};
