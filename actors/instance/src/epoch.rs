//! Telling a region's lives apart.

use serde::{Deserialize, Serialize};

/// One life of a region's instances, from a start or a rollback to the next. Later ones are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch {
    /// Only the coordinator raises it, to replace a leader or a holder.
    pub term: u32,
    /// The region's leader raises it.
    pub step: u32,
}
