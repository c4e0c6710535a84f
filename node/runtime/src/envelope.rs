//! What travels between nodes: an address, and behind it an encoded frame or message.

use bytes::Bytes;
use garua_instance::{Epoch, InstanceId};
use garua_record::encoding::{DecodeError, decode_next, encode, encode_into};
use garua_transport::Lane;
use serde::{Deserialize, Serialize};

use crate::protocol::RunId;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) run: RunId,
    pub(crate) content: Content,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Content {
    /// A node routes it by its address, and never decodes it.
    Frame(FrameAddress),
    /// A `garua_region::Message`.
    Region { bulk_lane: Option<u8> },
    /// What instances do, for their leader's planner.
    Flows,
    /// A `garua_placement::Message`, which is of no run.
    Scouting,
    /// A `garua_streams::Note`, which is of no run either.
    Note,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct FrameAddress {
    pub(crate) from: InstanceId,
    /// As in the sender's location. So an instance makes its new node known by speaking.
    pub(crate) epoch: Epoch,
    pub(crate) moves: u32,
    pub(crate) to: InstanceId,
    /// How many nodes have passed it on.
    pub(crate) forwards: u8,
    pub(crate) channel_lane: Option<u64>,
}

impl Envelope {
    pub(crate) fn wrap<T: Serialize>(&self, content: &T) -> Bytes {
        let mut bytes = encode(self);
        encode_into(content, &mut bytes);
        bytes.into()
    }

    pub(crate) fn wrap_encoded(&self, content: &[u8]) -> Bytes {
        [&encode(self), content].concat().into()
    }

    pub(crate) fn unwrap(message: &Bytes) -> Result<(Self, Bytes), DecodeError> {
        let mut rest = &message[..];
        Ok((decode_next(&mut rest)?, message.slice_ref(rest)))
    }

    /// Two channels that come to share a lane only wait for each other.
    pub(crate) fn lane(&self) -> Lane {
        let of_run = |lane: u64| self.run.rotate_left(32) ^ lane;
        let lane = match self.content {
            Content::Frame(address) => address.channel_lane.map(of_run).map(Lane::Data),
            Content::Region { bulk_lane } => bulk_lane.map(u64::from).map(of_run).map(Lane::Bulk),
            Content::Flows | Content::Scouting | Content::Note => None,
        };
        lane.unwrap_or(Lane::Control)
    }
}
