//! A checkpoint of one region.

use std::collections::BTreeMap;

use garua_instance::{Epoch, InstanceId, Part, SegmentId};
use garua_stage::Editions;
use serde::{Deserialize, Serialize};

use crate::NodeName;
use crate::segment_set::SegmentSet;

/// A rollback gives numbers out again, but in another epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckpointId {
    pub epoch: Epoch,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: CheckpointId,
    /// The committed checkpoint that it follows.
    pub parent: Option<CheckpointId>,
    /// With the node that each was taken on.
    pub parts: BTreeMap<InstanceId, (NodeName, Part)>,
    /// It stands in for a later one that is lost.
    pub has_fallen_back: bool,
    /// The latest loss of checkpoints. It is handed down, so that no restart keeps it from being reported.
    pub loss: Option<Incident>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// The one that followed from it.
    pub epoch: Epoch,
    pub cause: String,
}

/// Otherwise the part is of an earlier instance under this number, or from before a change that is over.
pub(crate) fn is_in_force(id: InstanceId, part: &Part, editions: &Editions) -> bool {
    editions.get(part.stance.edition).is_some_and(|graph| id.is_in(graph))
}

impl Manifest {
    pub fn is_finished(&self) -> bool {
        self.parts.values().all(|(_, part)| part.is_finished)
    }

    pub fn is_drained(&self) -> bool {
        self.parts.values().all(|(_, part)| part.is_drained)
    }

    /// That of the latest editions that any of its instances had heard of.
    pub(crate) fn serial(&self) -> u32 {
        self.parts.values().map(|(_, part)| part.stance.serial).max().unwrap_or(0)
    }

    pub fn segment_ids(&self) -> impl Iterator<Item = SegmentId> + use<> {
        self.segments().into_ids()
    }

    pub(crate) fn segments(&self) -> SegmentSet {
        SegmentSet::of(self.parts.values().flat_map(|(_, part)| part.logs()))
    }
}
