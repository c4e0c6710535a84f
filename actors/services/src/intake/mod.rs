//! A source made of a [`Feed`]. It decodes the feed's messages, and acknowledges each once a checkpoint has it.

mod payload;
mod queue;
mod reader;
mod reading;
mod seen;
mod tempo;

use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use garua_plan::form::{Key, Kind, optional};
use garua_record::encoding::{decode, encode};
use garua_record::limits::BATCH_BYTES;
use garua_record::{Row, Schema};
use garua_stage::{
    Opening, PartitionId, ReadRequest, Records, Source, SourceDefinition, SourceEvent, StageError,
};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;

use crate::Link;
pub use queue::{Closed, Queue};
use queue::{Queued, Room};
pub use reader::Outcome;
use reader::Reader;
pub use reading::{Detail, Reading};
use seen::Seen;
use tempo::Tempo;

/// Of every source that reads messages, beside its `details`.
pub const MESSAGE_KEYS: &[Key] = &[
    optional("format", Kind::Choice, "\"text\"", "What a message is.")
        .by_default("\"json\"")
        .among(&["json", "text", "bytes", "csv", "senml"]),
    optional(
        "schema",
        Kind::Schema,
        r#"{ ts = "timestamp", sensor = "text", temp = "float" }"#,
        "The fields to keep, and their types.",
    ),
    optional("header", Kind::Bool, "true", "Whether a message begins with the columns' names.")
        .by_default("false")
        .only_with("format", &["csv"]),
    optional(
        "id",
        Kind::Fields,
        r#"["sensor", "ts"]"#,
        "Fields that tell a record from all others; one that came before is dropped.",
    ),
    optional("remember", Kind::Integer, "100000", "How many of the latest ids are kept.")
        .by_default("10000")
        .only_with("id", &[]),
];

pub const DETAILS_KEY: Key = optional(
    "details",
    Kind::Texts,
    "[]",
    "Which facts about a message become fields; by default those that the plan names.",
);

/// The longest payload.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// With so many it asks for a checkpoint, though its peer still sends.
const MAX_UNSAVED_MESSAGES: usize = 2048;

/// Where a source's messages come from.
pub trait Feed: Send + 'static {
    /// What it needs to acknowledge a message, or to go on after it.
    type Mark: Send + 'static;

    /// How many unacknowledged messages may hold its peer up; with 1, each does. `None` if it acknowledges nothing.
    const PATIENCE: Option<usize>;

    /// What fills the queue. It starts with the first read, when no other copy of the source reads any more.
    fn run(&mut self, queue: Queue<Self::Mark>) -> impl Future<Output = ()> + Send + 'static;

    /// Whether the message is to be passed over, as one that was surely handed on before is.
    fn passes_over(&mut self, _mark: &Self::Mark) -> bool {
        false
    }

    /// The message's records are handed on.
    fn took(&mut self, _mark: &mut Self::Mark, _outcome: Outcome) {}

    /// Whether the mark must be kept for [`Self::acknowledge`]. The peer limits how many such there are.
    fn is_owed(_mark: &Self::Mark) -> bool {
        Self::PATIENCE.is_some()
    }

    /// A committed checkpoint has these messages' records.
    fn acknowledge(&mut self, _marks: Vec<Self::Mark>) {}

    /// `unsaved` are the owed messages taken since the latest checkpoint.
    fn position(&self, _unsaved: &[Self::Mark]) -> Vec<u8> {
        Vec::new()
    }
}

pub enum Event<Mark> {
    /// A partition that holds event time back from now on.
    Began(PartitionId, Arc<str>),
    Message(Message<Mark>),
    Ended,
    Failed(StageError),
}

pub struct Message<Mark> {
    pub partition: (PartitionId, Arc<str>),
    /// In its partition. Without one, messages are counted.
    pub number: Option<i64>,
    /// Or why there is none.
    pub payload: Result<Bytes, String>,
    /// A value for each of the source's [`Detail`]s.
    pub details: Row,
    pub mark: Mark,
}

struct Intake<F: Feed> {
    feed: F,
    link: Link,
    reader: Reader,
    seen: Seen,
    tempo: Tempo,
    running: Option<Running<F::Mark>>,
    /// It did not fit the batch before.
    next: Option<Event<F::Mark>>,
    messages: i64,
    repeats: u64,
    /// How many no checkpoint has yet, whether they are owed or not.
    unsaved_messages: usize,
    /// Of the owed ones: those that no checkpoint has yet, and those that the latest one has.
    unsaved: Vec<F::Mark>,
    uncommitted: Vec<F::Mark>,
}

struct Running<Mark> {
    task: JoinHandle<()>,
    queued: UnboundedReceiver<Queued<Mark>>,
    _room: Room,
}

/// The source of the feeds that `open` makes. It gets the opening with the feed's own position.
pub fn define<F: Feed>(
    reading: Reading,
    origin: String,
    open: impl Fn(&Opening<'_>) -> Result<(F, Link), StageError> + Send + Sync + 'static,
) -> SourceDefinition {
    let schema: Schema = reading.schema.clone();
    let mut definition = SourceDefinition::live(schema, origin, move |opening| {
        let saved: Option<(Vec<u8>, Seen, i64)> = opening.position.map(decode).transpose()?;
        let position = saved.as_ref().map(|(position, ..)| &position[..]);
        let (feed, link) = open(&Opening { position, ..*opening })?;
        let (_, seen, messages) = saved.unwrap_or_default();
        Ok(Box::new(Intake {
            feed,
            link,
            reader: Reader::new(reading.clone()),
            seen,
            tempo: Tempo::default(),
            running: None,
            next: None,
            messages,
            repeats: 0,
            unsaved_messages: 0,
            unsaved: Vec::new(),
            uncommitted: Vec::new(),
        }))
    });
    (definition.acknowledges, definition.rereads) = (F::PATIENCE.is_some(), F::PATIENCE.is_none());
    definition
}

impl<F: Feed> Intake<F> {
    fn poll_event(&mut self, task: &mut Context<'_>) -> Poll<Event<F::Mark>> {
        if let Some(event) = self.next.take() {
            return Poll::Ready(event);
        }
        let running = self.running.get_or_insert_with(|| {
            let (queue, queued, room) = Queue::new(self.link.clone());
            Running { task: tokio::spawn(self.feed.run(queue)), queued, _room: room }
        });
        let stopped = || Event::Failed(StageError("its reader has stopped".to_owned()));
        running.queued.poll_recv(task).map(|next| next.map_or_else(stopped, |(event, _room)| event))
    }

    /// `first` and the messages of its partition that are there already.
    fn gather(&mut self, task: &mut Context<'_>, first: Message<F::Mark>, max_records: usize) -> Records {
        let partition = first.partition.clone();
        let (mut next, mut marks) = (Some(first), Vec::new());
        self.reader.clear();
        while let Some(Message { number, payload, details, mark, .. }) = next.take() {
            let is_passed = self.feed.passes_over(&mark);
            if !is_passed {
                self.messages += 1;
                self.reader.add(number.unwrap_or(self.messages), payload, details);
            }
            marks.push((mark, is_passed));
            let (lines, bytes) = self.reader.size();
            if lines.max(marks.len()) < max_records && bytes < BATCH_BYTES {
                match self.poll_event(task) {
                    Poll::Ready(Event::Message(more)) if more.partition.0 == partition.0 => next = Some(more),
                    Poll::Ready(other) => self.next = Some(other),
                    Poll::Pending => {}
                }
            }
        }
        self.tempo.note_batch(marks.len());
        let (records, outcomes) = self.reader.finish(partition, &mut self.seen);
        let mut outcomes = outcomes.into_iter();
        for (mut mark, is_passed) in marks {
            let outcome = if is_passed { Outcome::default() } else { outcomes.next().unwrap_or_default() };
            self.repeats += outcome.repeated;
            self.feed.took(&mut mark, outcome);
            self.unsaved_messages += usize::from(F::PATIENCE.is_some());
            self.unsaved.extend(Some(mark).filter(F::is_owed));
        }
        records
    }
}

impl<F: Feed> Source for Intake<F> {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        self.link.watch(task);
        std::task::ready!(self.tempo.poll_gathered(task));
        let event = self.poll_event(task);
        if event.is_pending() && self.awaits_checkpoint() {
            self.tempo.watch_for_lull(task);
        }
        event.map(|event| match event {
            Event::Began(id, name) => Ok(SourceEvent::PartitionBegan(id, name)),
            Event::Message(first) => Ok(SourceEvent::Records(self.gather(task, first, request.max_records))),
            Event::Ended => Ok(SourceEvent::Ended),
            Event::Failed(error) => Err(error),
        })
    }

    fn raw(&self, row: usize) -> Option<&[u8]> {
        self.reader.raw(row)
    }

    fn position(&self) -> Vec<u8> {
        encode(&(self.feed.position(&self.unsaved), &self.seen, self.messages))
    }

    fn take_missed(&mut self) -> u64 {
        take(&mut self.repeats)
    }

    fn checkpoint(&mut self) {
        self.unsaved_messages = 0;
        self.uncommitted.append(&mut self.unsaved);
    }

    fn commit(&mut self) {
        if !self.uncommitted.is_empty() {
            self.feed.acknowledge(take(&mut self.uncommitted));
        }
    }

    fn awaits_checkpoint(&self) -> bool {
        self.unsaved_messages > 0
    }

    fn is_hurried(&self) -> bool {
        F::PATIENCE.is_some_and(|patience| {
            let waiting = self.unsaved_messages;
            waiting >= patience && (self.tempo.is_lull || patience == 1) || waiting >= MAX_UNSAVED_MESSAGES
        })
    }

    fn status(&self) -> Option<String> {
        Some(self.link.status())
    }
}

impl<Mark> Drop for Running<Mark> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
