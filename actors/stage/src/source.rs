//! Stages that bring records in.
//!
//! A source only reads. Its pace, event times, watermarks and idleness are the runtime's business.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow_buffer::ScalarBuffer;
use garua_plan::{PlanError, Settings};
use garua_record::limits::MAX_FIELDS;
use garua_record::{Column, Field, FieldType, OTHER_FIELDS, Reject, Schema};

use crate::{Facts, Opening, StageError, Timing};

/// Names a partition within one instance, across moves too.
pub type PartitionId = u64;

pub trait Source: Any + Send {
    /// The partitions that have not ended and are known before they are read, in reading order. Each holds
    /// event time back until it is read. Any other partition begins with its first records.
    fn partitions(&self) -> Vec<PartitionId> {
        Vec::new()
    }

    /// The next records of one partition. It never waits to fill a batch, and is called within a tokio runtime.
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>>;

    /// The bytes of a record of the latest read.
    fn raw(&self, _row: usize) -> Option<&[u8]> {
        None
    }

    /// What another node needs to go on after the last record given.
    fn position(&self) -> Vec<u8> {
        Vec::new()
    }

    /// For a source whose records have event times already: those of the latest read.
    fn take_stamps(&mut self) -> Option<Stamps> {
        None
    }

    /// For such a source: its watermark after the latest read.
    fn watermark(&self) -> Option<i64> {
        None
    }

    /// How many records it has passed over since the last call, because they were no longer there.
    fn take_missed(&mut self) -> u64 {
        0
    }

    /// Its present position goes into a checkpoint.
    fn checkpoint(&mut self) {}

    /// The latest checkpoint is committed. Its region may still fall back on the one before.
    fn commit(&mut self) {}

    /// It has something to acknowledge that takes a further checkpoint.
    fn awaits_checkpoint(&self) -> bool {
        false
    }

    /// A peer is held up until then, so that checkpoint should not wait for its regular time.
    fn is_hurried(&self) -> bool {
        false
    }

    /// How much is done and how much there is in all, in any one unit, if the source has a known end.
    fn progress(&self) -> Option<(u64, u64)> {
        None
    }

    /// Its connection and last error, in a few words.
    fn status(&self) -> Option<String> {
        None
    }
}

pub struct ReadRequest {
    /// Good and rejected records together. At least 1.
    pub max_records: usize,
    /// Which of [`Source::partitions`] to read. `None` leaves the choice to the source.
    pub partition: Option<PartitionId>,
    /// Give the records of `partition`, perhaps none, but stay before them. A peek ends nothing.
    pub peek: bool,
    /// When the first record is due, by the source's rate or else the clock.
    pub due: i64,
    /// Microseconds from one record's due time to the next one's; 0 without a rate.
    pub spacing: f64,
}

pub enum SourceEvent {
    /// May be empty, if what was read held no record.
    Records(Records),
    /// From now on it holds event time back, though it has given no record yet. It may be said again.
    PartitionBegan(PartitionId, Arc<str>),
    PartitionEnded(PartitionId),
    Ended,
}

pub struct Records {
    pub partition: PartitionId,
    /// For users: a path, a peer's address.
    pub partition_name: Arc<str>,
    pub columns: Vec<Column>,
    /// Each good record's line in the partition.
    pub lines: Vec<i64>,
    pub rejects: Vec<Reject>,
}

/// As in a [`garua_record::Batch`].
pub struct Stamps {
    pub times: ScalarBuffer<i64>,
    pub read_marks: Option<ScalarBuffer<i64>>,
}

impl Stamps {
    /// For records of a publisher that has begun behind the source's `watermark`.
    pub fn raised_to(self, watermark: i64) -> Self {
        let marks = self.read_marks.as_ref().unwrap_or(&self.times);
        let is_behind = marks.iter().any(|mark| *mark < watermark);
        let raised = is_behind.then(|| marks.iter().map(|mark| watermark.max(*mark)).collect());
        Self { read_marks: raised.or(self.read_marks), ..self }
    }
}

type Open = dyn Fn(&Opening<'_>) -> Result<Box<dyn Source>, StageError> + Send + Sync;
type Adapt = dyn Fn(&mut dyn Source) -> Result<(), StageError> + Send + Sync;

pub struct SourceDefinition {
    pub schema: Schema,
    /// Its records wait where they are until read, as in a file. Such a source is never idle, and is held
    /// back when it runs ahead of others in event time.
    pub replayable: bool,
    /// It cannot replay, and its records are not worth a journal, as with a live camera's. It rolls back with its readers.
    pub is_fleeting: bool,
    /// It is not replayable, since it waits for its records, but it can go back to a position, as in a log. It rolls
    /// back with its readers.
    pub rereads: bool,
    /// Its peer sends again whatever it has not acknowledged.
    pub acknowledges: bool,
    /// What a fault may cost, in words that follow the stage's name.
    pub caveat: Option<&'static str>,
    /// Read again from a position, an instance gives the very same records in the same order.
    pub repeats: bool,
    /// Why it can have only one instance, if so.
    pub single: Option<&'static str>,
    /// Why it cannot move, if so.
    pub tied: Option<&'static str>,
    /// The settings that a [`Source::position`] depends on, in words. Definitions with equal origins can open
    /// each other's positions, given the same files and number of instances.
    pub origin: String,
    /// What it holds that must stay open and cannot be opened twice, in words.
    pub endpoint: Option<String>,
    pub open: Box<Open>,
    /// Makes a running source with the same `endpoint` one of this definition, between two reads. It keeps its
    /// connections and what it has half read, and must then be polled again.
    pub adapt: Option<Box<Adapt>>,
}

impl SourceDefinition {
    /// One instance that waits for its records, and can move. Set the other members where that is not all.
    pub fn live(
        schema: Schema,
        origin: String,
        open: impl Fn(&Opening<'_>) -> Result<Box<dyn Source>, StageError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            schema,
            replayable: false,
            is_fleeting: false,
            rereads: false,
            acknowledges: false,
            caveat: None,
            repeats: false,
            single: Some("its records cannot be shared out"),
            tied: None,
            origin,
            endpoint: None,
            open: Box::new(open),
            adapt: None,
        }
    }
}

/// What a source is defined from.
pub struct SourceSetup<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    pub timing: &'a Timing,
    pub facts: &'a Facts,
    /// The fields that later stages name, for a source that has neither a schema nor a sample.
    pub demanded: &'a [String],
}

impl<'a> SourceSetup<'a> {
    /// For a source that no stage reads.
    pub fn alone(settings: &'a Settings, timing: &'a Timing, facts: &'a Facts) -> Self {
        Self { name: "", settings, timing, facts, demanded: &[] }
    }

    /// The source's `schema` key; without one, an open schema of the fields sampled or demanded.
    pub fn schema(&self) -> Result<Schema, PlanError> {
        if let Some(declared) = Self::declared_schema(self.settings)? {
            return Ok(declared);
        }
        let demanded = || Schema::new(self.demanded.iter().map(|name| Field::new(name, FieldType::Json)));
        let mut schema = self.facts.sampled.clone().unwrap_or_else(demanded);
        if let Some(time) = &self.timing.event_time
            && (self.facts.sampled.is_none() || schema.index_of(&time.field).is_some())
        {
            schema.set(Field::new(&time.field, FieldType::Timestamp));
        }
        Ok(schema.opened())
    }

    pub fn declared_schema(settings: &Settings) -> Result<Option<Schema>, PlanError> {
        let Some(table) = settings.get::<Settings>("schema")? else { return Ok(None) };
        if !(1..=MAX_FIELDS).contains(&table.entries().count()) || table.has(OTHER_FIELDS) {
            return Err(table.error(format!(
                "a schema needs from 1 to {MAX_FIELDS} fields, none named `{OTHER_FIELDS}`"
            )));
        }
        let types = FieldType::ALL.map(|kind| (kind.name(), kind));
        let fields = table.entries().map(|(name, kind)| Ok(Field::new(name, kind.choose(&types)?)));
        Ok(Some(Schema::new(fields.collect::<Result<Vec<_>, PlanError>>()?)))
    }
}
