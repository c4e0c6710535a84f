//! What the nodes of a region say to each other.
//!
//! The leader sends a [`Directive`] whenever its wishes for a member change, and the member a [`Status`] whenever
//! its state does. Pings show who is alive, and their answers show whether either of those was lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use garua_instance::{Chain, Epoch, Frame, InstanceId, Parcel, Part, Rest, Segment, SegmentId, Transfer};
use serde::{Deserialize, Serialize};

use crate::segment_set::SegmentSet;
use crate::{CheckpointId, Copying, Location, Locations, Manifest, NodeName, Term};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub(crate) region: u32,
    pub(crate) body: Body,
}

/// A *reign* is the epoch in which a leader's process took the lead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Ping {
        term: u32,
        reign: Epoch,
        number: u64,
    },
    /// With the serials of the last directive taken and the last status sent in that reign.
    Pong {
        reign: Epoch,
        number: u64,
        boot: u64,
        directive: u64,
        status: u64,
    },
    /// To a leader that speaks in an earlier term.
    NewTerm(Term),
    Directive(Box<Directive>),
    Status {
        reign: Epoch,
        boot: u64,
        serial: u64,
        status: Box<Status>,
    },
    /// A host's parts of a checkpoint.
    Parts(CheckpointId, Vec<(InstanceId, Part)>),
    Fetch(SegmentId),
    Supply(Segment),
    /// With the sender's term, since it may lack the segment for being no holder any more.
    Denial(SegmentId, Term),
    /// Parcels count from 0. The chunks that end a transfer may be spread over several.
    Parcel {
        of: Consignment,
        number: u64,
        parcel: Parcel,
        is_last: bool,
    },
    /// So many parcels are taken in. With none, it asks for the transfer to begin.
    Receipt(Consignment, u64),
    /// A frame that came for an instance after it had departed.
    Relay(Consignment, Frame),
    Handover(Box<Handover>),
}

/// A transfer of an instance's state, within one life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Consignment {
    pub(crate) epoch: Epoch,
    pub(crate) from: InstanceId,
    pub(crate) transfer: Transfer,
}

/// From a leader to its successor: a life that is well, and that it has stopped directing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    /// The successor's.
    pub(crate) term: Term,
    pub(crate) epoch: Epoch,
    pub(crate) placement: Locations,
    pub(crate) boots: BTreeMap<NodeName, u64>,
    pub(crate) moves: u32,
    /// The latest checkpoint begun.
    pub(crate) taken: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Directive {
    /// The process that it is meant for.
    pub(crate) boot: u64,
    pub(crate) term: Term,
    pub(crate) reign: Epoch,
    pub(crate) serial: u64,
    /// Otherwise it builds on the one before, and the next three are left out if they are the same.
    pub(crate) is_whole: bool,
    pub(crate) hold: Option<Arc<Manifest>>,
    pub(crate) locations: Option<Arc<Locations>>,
    pub(crate) origin: Option<Origin>,
    /// Old segments that no holder has any more. They must not keep later checkpoints from replacing them.
    pub(crate) lost: SegmentSet,
    /// A holder is to say which checkpoint it has.
    pub(crate) wants_offer: bool,
    /// `None` ends whatever instances it has, unless the leader has yet to see whether it can take them over.
    pub(crate) life: Option<Life>,
    pub(crate) is_taking_over: bool,
    /// For a standby: the state of its instances in the latest checkpoint.
    pub(crate) spares: Vec<(InstanceId, Chain)>,
}

/// What a host's instances start from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Origin {
    Nothing,
    Checkpoint { number: u64, has_fallen_back: bool, parts: BTreeMap<InstanceId, (NodeName, Part)> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Life {
    pub(crate) epoch: Epoch,
    pub(crate) instances: Vec<InstanceId>,
    /// Those of them that were added during the life, and so have no past.
    pub(crate) newcomers: Vec<(InstanceId, Location)>,
    /// That of the leader's editions. A host with earlier ones can open nothing.
    pub(crate) serial: u32,
    /// The latest checkpoints begun and committed.
    pub(crate) taken: u64,
    pub(crate) committed: u64,
    pub(crate) may_run: bool,
    pub(crate) has_room: bool,
    pub(crate) moving: Option<Moving>,
    pub(crate) rest: Rest,
    /// A checkpoint has committed in which it rests wholly, or none can for now.
    pub(crate) may_leave: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Moving {
    pub(crate) instance: InstanceId,
    pub(crate) from: NodeName,
    pub(crate) to: Location,
    pub(crate) is_handing_over: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    /// The checkpoint that it was told to hold, once that is on its disk.
    pub(crate) holds: Option<CheckpointId>,
    /// It lacks little of that checkpoint.
    pub(crate) is_close: bool,
    pub(crate) offer: Option<Offer>,
    pub(crate) has_room: bool,
    pub(crate) disk_problem: Option<String>,
    pub(crate) hosting: Option<Hosting>,
    pub(crate) is_leaving: bool,
    /// The instances whose state it keeps up with, as their standby.
    pub(crate) spares: Vec<InstanceId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) manifest: Option<Arc<Manifest>>,
    /// It had a later one, which is damaged.
    pub(crate) is_second_best: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hosting {
    pub(crate) epoch: Epoch,
    /// All its instances are open.
    pub(crate) is_up: bool,
    pub(crate) failure: Option<Failure>,
    /// The checkpoint whose parts it has sent.
    pub(crate) taken: u64,
    /// The checkpoint after which an instance has changed, and whether the next is urgent.
    pub(crate) wish: Option<(u64, bool)>,
    /// With the number of the move.
    pub(crate) moving: Option<(u32, MoveProgress)>,
    /// Of the key groups that its instances are to get.
    pub(crate) gifts: Copying,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) instance: InstanceId,
    pub(crate) kind: FailureKind,
    pub(crate) cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FailureKind {
    Opening,
    Running,
    /// No holder has this segment.
    Lost(SegmentId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum MoveProgress {
    Copying(Copying),
    Arrived {
        state_bytes: u64,
    },
    /// The instance has not gone on at the target, and never will in this move.
    Refused(String),
}

impl Message {
    /// Bulk shares the link with records, and the messages of one such lane wait for no other. All else should
    /// go ahead of them.
    pub fn bulk_lane(&self) -> Option<u8> {
        match self.body {
            Body::Supply(..) => Some(0),
            Body::Parcel { .. } | Body::Relay(..) => Some(1),
            _ => None,
        }
    }
}
