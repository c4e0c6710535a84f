//! The `generator` source, whose records are computed from their numbers.

mod noise;
mod recipe;

use std::sync::Arc;
use std::task::{Context, Poll};

use garua_plan::PlanError;
use garua_plan::form::{Kind, optional};
use garua_record::Column;
use garua_record::encoding::{decode, encode};
use garua_record::limits::{BATCH_BYTES, BATCH_RECORDS, MAX_COLUMN_BYTES, MAX_RECORD_BYTES};
use garua_stage::{
    Define, Opening, PartitionId, ReadRequest, Source, SourceDefinition, SourceEvent, SourceSetup,
    StageError, StageType,
};
use serde::{Deserialize, Serialize};

use recipe::Recipe;

const PARTITION: PartitionId = 0;

/// Until the size of its records is known, a batch has no more than fit a column however long they are.
const FIRST_BATCH_RECORDS: usize = MAX_COLUMN_BYTES / MAX_RECORD_BYTES;

pub(crate) const TYPE: StageType = StageType {
    name: "generator",
    summary: "Makes up records, each with a number `n` and a time `ts`.",
    keys: &[&[
        optional(
            "count",
            Kind::Integer,
            "1000",
            "How many records, over all instances; by default there is no end.",
        ),
        optional(
            "set",
            Kind::Computed,
            "{ sensor = \"n % 8\" }",
            "More fields, as SQL over n, ts and those set earlier.",
        ),
        optional("keep", Kind::Fields, r#"["n", "ts"]"#, "The fields to emit, in order; by default all."),
        optional(
            "interval",
            Kind::Duration,
            "\"1s\"",
            "The step of ts; by default ts is when a record is due.",
        ),
        optional("start", Kind::Text, "\"2026-01-01T00:00:00Z\"", "The first ts.")
            .by_default("\"2025-01-01T00:00:00Z\"")
            .only_with("interval", &[]),
        optional(
            "noise",
            Kind::Integer,
            "100",
            "Adds a text field noise of this many bytes, which cannot be compressed.",
        ),
    ]],
    define: Define::Source(define),
    inspect: None,
};

struct Generator {
    recipe: Arc<Recipe>,
    first: u64,
    step: u64,
    /// How many records this instance makes in all.
    share: u64,
    position: Position,
    /// How many records fill a batch, judged by the last one.
    batch_records: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    made: u64,
    ended: bool,
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (recipe, schema) = Recipe::read(setup.settings)?;
    let recipe = Arc::new(recipe);
    Ok(SourceDefinition {
        schema,
        replayable: true,
        is_fleeting: false,
        rereads: false,
        acknowledges: false,
        caveat: None,
        repeats: !recipe.reads_clock(),
        single: None,
        tied: None,
        origin: TYPE.name.to_owned(),
        endpoint: None,
        adapt: None,
        open: Box::new(move |opening| Ok(Box::new(Generator::open(recipe.clone(), opening)?))),
    })
}

impl Generator {
    fn open(recipe: Arc<Recipe>, opening: &Opening<'_>) -> Result<Self, StageError> {
        let (first, step) = (u64::from(opening.index), u64::from(opening.instances.max(1)));
        let end = recipe.count.unwrap_or(i64::MAX.unsigned_abs());
        let share = end.saturating_sub(first).div_ceil(step);
        let mut position: Position = opening.position.map(decode).transpose()?.unwrap_or_default();
        // A change of plan may have raised `count`.
        position.ended &= position.made >= share;
        Ok(Self {
            first,
            step,
            share,
            position,
            batch_records: (BATCH_BYTES / recipe.noise_bytes.max(1)).clamp(1, FIRST_BATCH_RECORDS),
            recipe,
        })
    }
}

impl Source for Generator {
    fn partitions(&self) -> Vec<PartitionId> {
        if self.position.ended { Vec::new() } else { vec![PARTITION] }
    }

    fn poll_read(
        &mut self,
        _: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        let made = self.position.made;
        let mut rows =
            self.share.saturating_sub(made).min(request.max_records.min(self.batch_records) as u64);
        if rows == 0 && !request.peek {
            let reported = std::mem::replace(&mut self.position.ended, true);
            let event = if reported { SourceEvent::Ended } else { SourceEvent::PartitionEnded(PARTITION) };
            return Poll::Ready(Ok(event));
        }
        let records = loop {
            let numbers = (made..made + rows).map(|nth| (self.first + nth * self.step) as i64).collect();
            match self.recipe.make(numbers, request)? {
                Some(records) => break records,
                None => rows /= 2,
            }
        };
        let bytes: usize = records.columns.iter().map(Column::size_bytes).sum();
        if let Some(record_bytes) = bytes.checked_div(records.lines.len()) {
            self.batch_records = (BATCH_BYTES / record_bytes.max(1)).clamp(1, BATCH_RECORDS);
        }
        if !request.peek {
            self.position.made += rows;
        }
        Poll::Ready(Ok(SourceEvent::Records(records)))
    }

    fn position(&self) -> Vec<u8> {
        encode(&self.position)
    }

    fn progress(&self) -> Option<(u64, u64)> {
        self.recipe.count.map(|_| (self.position.made, self.share.max(self.position.made)))
    }
}
