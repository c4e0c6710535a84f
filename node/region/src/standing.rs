//! How a region stands, as one node tells the coordinator.

use std::collections::BTreeSet;

use garua_instance::InstanceId;
use garua_record::time::SECOND;
use serde::{Deserialize, Serialize};

use crate::{Incident, Location, NodeName, Term};

/// Only a region's holders and its candidate have one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub term: Term,
    /// Those of the others among them that it does not hear, and those that it has not for a long while.
    pub silent: BTreeSet<NodeName>,
    pub long_silent: BTreeSet<NodeName>,
    pub lead: Option<Lead>,
}

/// What only the leader knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lead {
    pub condition: Condition,
    pub locations: Vec<(InstanceId, Location)>,
    /// Every instance is open.
    pub is_up: bool,
    /// It waits to go on with its predecessor's instances, which a further term would spoil.
    pub is_taking_over: bool,
    /// The number of the latest checkpoint committed.
    pub checkpoint: Option<u64>,
    /// In that checkpoint, every instance has finished.
    pub is_finished: bool,
    /// No checkpoint commits without the candidate any more; and it has the latest.
    pub needs_candidate: bool,
    pub has_candidate_joined: bool,
    pub last_restart: Option<Incident>,
    pub last_loss: Option<Incident>,
    /// It has begun a move that has no outcome yet.
    pub is_moving: bool,
    /// With the id of its order.
    pub last_move: Option<(u64, MoveOutcome)>,
    /// Likewise, of the moves that it was not ordered to make.
    pub last_own_move: Option<(u64, MoveOutcome)>,
    /// That of its charter, once it has no such move in hand.
    pub hush: Option<u64>,
    /// Of the move in hand, or of the key groups that change hands in the next edition.
    pub copying: Copying,
    pub uptake: Uptake,
    /// The instances whose standby has their state loaded.
    pub standing_by: Vec<InstanceId>,
}

/// How far state has been copied while its instances run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copying {
    pub keys_copied: u64,
    pub keys: u64,
    pub bytes: u64,
    /// Some copy has yet to get all its keys, or to show whether it can keep up.
    pub is_pending: bool,
    /// For how many microseconds an instance would stop, where changes outrun the link.
    pub pause: i64,
}

/// How far a region has come with its run's editions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uptake {
    /// That of the leader's. The rest is about these.
    pub serial: u32,
    /// The latest checkpoint has just their instances, and each has heard of them.
    pub is_saved: bool,
    /// In the latest two, each has turned to the next edition.
    pub has_turned: bool,
    /// Why some instance cannot.
    pub objection: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// Its instances are being opened, or restored.
    #[default]
    Starting,
    Running,
    /// It cannot commit or restart, until what this says has changed.
    Waiting(String),
    /// It has failed so many times in a row, and will be restarted.
    Failing {
        instance: Option<InstanceId>,
        cause: String,
        times: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveOutcome {
    /// With the bytes copied and the microseconds of the pause, unless it was there already.
    Moved(Option<(u64, u64)>),
    /// The instance is not at the target.
    Cancelled(String),
}

impl MoveOutcome {
    /// Why a leader's own move is cancelled when nothing is wrong with it.
    pub const OVERRULED: &str = "the plan has other work in hand";
}

impl Copying {
    /// An operation that would stop an instance for longer goes ahead only if it is forced.
    const MOST_PAUSE: i64 = 5 * SECOND;

    pub fn and(self, other: Self) -> Self {
        Self {
            keys_copied: self.keys_copied + other.keys_copied,
            keys: self.keys + other.keys,
            bytes: self.bytes + other.bytes,
            is_pending: self.is_pending || other.is_pending,
            pause: self.pause.max(other.pause),
        }
    }

    /// Why it should not go ahead unless it is forced.
    pub fn objection(self) -> Option<String> {
        (self.pause > Self::MOST_PAUSE).then(|| {
            let seconds = self.pause / SECOND;
            format!("the state changes faster than it can be copied, so it would pause for about {seconds} s; force it if that will do")
        })
    }
}

impl Standing {
    /// Whether the coordinator should hear of it at once. It need not of every checkpoint or parcel.
    pub fn is_news_after(&self, before: &Self) -> bool {
        let blurred = |standing: &Self| {
            let mut standing = standing.clone();
            if let Some(lead) = &mut standing.lead {
                lead.checkpoint = lead.checkpoint.min(Some(0));
                lead.copying = Copying { is_pending: lead.copying.is_pending, ..Copying::default() };
            }
            standing
        };
        blurred(self) != blurred(before)
    }
}
