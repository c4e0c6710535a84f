//! What a node measures of itself, its links and its instances, and the bottlenecks that it finds.
//!
//! Each watch is given its subject's counters at every [`BUCKET`]. Only [`Gauges::read`] looks at the system, and
//! nothing here has a clock.

mod density;
mod detector;
mod fuzzy;
mod gauges;
mod instance;
mod link;
mod load;
mod machine;
mod switcher;
mod symptoms;

use std::time::Duration;

pub use gauges::Gauges;
pub use instance::{Environment, InstanceWatch};
pub use link::{LinkCounters, LinkWatch};
pub use load::{Bottleneck, Cause, ChannelLoad, InstanceLoad, LinkLoad, NodeLoad, Pool, Quantiles};
pub use machine::MachineWatch;
pub use switcher::{Decision, Switch, SwitchKind, Switcher};

pub const BUCKET: Duration = Duration::from_millis(250);

/// How much a counter has grown a second. One that has begun anew counts as still.
fn per_second(now: u64, before: u64, elapsed: Duration) -> f64 {
    now.saturating_sub(before) as f64 / elapsed.as_secs_f64().max(1e-3)
}

/// The share of `elapsed` that a clock has gained.
fn share(now: Duration, before: Duration, elapsed: Duration) -> f64 {
    (now.saturating_sub(before).as_secs_f64() / elapsed.as_secs_f64().max(1e-3)).min(1.0)
}
