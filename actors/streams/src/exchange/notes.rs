//! What an inbox and an outbox say to each other.

use std::sync::Arc;
use std::time::Duration;

use garua_record::{Batch, Schema};
use serde::{Deserialize, Serialize};

use crate::log::Position;

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub(super) outbox: u64,
    pub(super) body: Body,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    Ask(Ask),
    /// "No checkpoint of mine needs what lies before this."
    Keep(Position),
    Parcel(Parcel),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ticket {
    /// Differs for each opening of an inbox.
    pub(super) inbox: u64,
    pub(super) number: u64,
}

/// "Answer once you have records beyond `from`, or a later watermark, and after `patience` in any case."
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ask {
    pub(super) ticket: Ticket,
    /// `None` leaves that to the outbox.
    pub(super) from: Option<Position>,
    pub(super) watermark: i64,
    pub(super) patience: Duration,
    /// As in [`Body::Keep`], which may have been lost.
    pub(super) keep: Option<Position>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Parcel {
    pub(super) to: Ticket,
    pub(super) content: Result<Content, String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Content {
    pub(super) schemas: Vec<Arc<Schema>>,
    pub(super) pieces: Vec<Piece>,
    /// After all of them.
    pub(super) end: Position,
    pub(super) watermark: i64,
    /// More records are waiting.
    pub(super) is_full: bool,
    /// The share is running.
    pub(super) is_fed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    /// Before its records.
    pub(super) start: Position,
    pub(super) watermark: i64,
    /// Among those of the parcel.
    pub(super) schema: usize,
    pub(super) batch: Batch,
}

impl Note {
    /// For one with records: its outbox, and whether it is part of a backlog.
    pub fn cargo(&self) -> Option<(u64, bool)> {
        let Body::Parcel(Parcel { content: Ok(content), .. }) = &self.body else { return None };
        (!content.pieces.is_empty()).then_some((self.outbox, content.is_full))
    }
}
