//! One running instance of a stage: its channels, its work, and the actor that drives it.
//!
//! [`Instance`] is a state machine with no thread, socket or clock: frames, [`Order`]s and the time go in, and
//! frames and [`Notice`]s come out through [`Links`]. [`InstanceHandle`] runs one on an arbiter. Any frame may be
//! lost, repeated or overtaken on its way, since channels number their messages (see `channel`). That is also
//! what lets an instance be saved between two batches and go on elsewhere.

mod actor;
mod chain;
mod channel;
mod epoch;
mod frontier;
mod held_watermark;
mod id;
mod inputs;
mod instance;
mod latency;
mod lease;
mod meter;
mod orders;
mod outputs;
mod part;
mod ration;
mod rejects;
mod routing;
mod segment;
mod sink;
mod source;
mod standby;
mod status;
mod tap;
mod work;

pub use actor::InstanceHandle;
pub use chain::Chain;
pub use channel::{Frame, Links};
pub use epoch::Epoch;
pub use id::InstanceId;
pub use instance::{Clock, Instance, LEAST_PARCEL_BYTES, Recovery, SPAN_TARGET, Step, Surroundings};
pub use latency::Latencies;
pub use meter::{Levels, Readings, Tallies, Times, Traffic};
pub use orders::{Notice, Order, Parcel, Rest, Transfer};
pub use part::{Part, Settle, Snapshot, Stance};
pub use ration::{OVER_MEMORY, Ration};
pub use segment::{Chunk, Content, Log, LogKind, Segment, SegmentId, Series};
pub use standby::{ReadSegment, Standby};
pub use status::{Counts, InstanceStatus, Phase};
pub use tap::{Sampled, Side};
