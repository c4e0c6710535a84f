//! Named streams: one plan publishes, and others subscribe.
//!
//! A stream is a log in the data folder of one node, its home, and outlives the plans that use it. Its records
//! are numbered from 0, and a number is never used twice once a subscriber may have seen it. So the publisher's
//! fence and each subscription's cursor are just such numbers.

mod allowance;
mod conform;
mod exchange;
mod folder;
mod keys;
mod log;
mod sink;
mod source;
mod status;

pub use allowance::Allowance;
pub use conform::{check_readable, merge_fields};
pub use exchange::{Duties, Exchange, ExchangeStatus, Member, Note, OutboxDuty, Roster, Wire};
pub use folder::{MAX_STREAMS, Streams};
pub use keys::{Budget, stream_use};
pub use status::{Reading, StreamStatus, SubscriptionStatus};

pub const STAGE_TYPES: &[garua_stage::StageType] =
    &[source::TYPE, sink::TYPE, exchange::INBOX, exchange::OUTBOX];

/// For identities that must differ between processes too.
fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(garua_record::time::now())
}
