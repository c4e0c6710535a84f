//! What the checker and the coordinator know of the stages that publish or subscribe to a named stream.

use serde::{Deserialize, Serialize};

use crate::{Behaviour, Stage};

/// The `type` of both such stages.
pub const STREAM_TYPE: &str = "stream";

/// What a stage does with a stream.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamUse {
    pub name: String,
    /// `None` for the publisher.
    pub subscription: Option<String>,
}

impl Stage {
    /// It hands its records, and its watermark, on to other plans.
    pub fn publishes(&self) -> bool {
        let is_timed = || self.settings.iter().any(|(key, value)| key == "timed" && value == "true");
        (self.type_name == STREAM_TYPE || self.type_name == garua_plan::OUTBOX_TYPE && is_timed())
            && matches!(self.behaviour, Behaviour::Sink(_))
    }
}
