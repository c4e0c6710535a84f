//! A frame on its way between nodes.

use bytes::Bytes;
use garua_instance::{Frame, InstanceId};
use garua_record::encoding::{DecodeError, decode_next, encode, encode_into};
use garua_transport::Lane;
use serde::{Deserialize, Serialize};

use crate::protocol::RunId;

/// The address in front of an encoded frame. A node routes by it, and never decodes the frame itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) run: RunId,
    pub(crate) from: InstanceId,
    /// The step of the sender's location. So a moved instance makes its new node known by speaking.
    pub(crate) from_step: u64,
    pub(crate) to: InstanceId,
    /// How many nodes have passed it on.
    pub(crate) forwards: u8,
    pub(crate) channel_lane: Option<u64>,
}

impl Envelope {
    pub(crate) fn wrap(&self, frame: &Frame) -> Bytes {
        let mut bytes = encode(self);
        encode_into(frame, &mut bytes);
        bytes.into()
    }

    pub(crate) fn wrap_encoded(&self, frame: &[u8]) -> Bytes {
        [&encode(self), frame].concat().into()
    }

    pub(crate) fn unwrap(message: &Bytes) -> Result<(Self, Bytes), DecodeError> {
        let mut rest = &message[..];
        Ok((decode_next(&mut rest)?, message.slice_ref(rest)))
    }

    /// Two channels that come to share a lane only wait for each other.
    pub(crate) fn lane(&self) -> Lane {
        self.channel_lane.map_or(Lane::Control, |lane| Lane::Data(self.run.rotate_left(32) ^ lane))
    }
}
