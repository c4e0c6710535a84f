//! A run of records, as the unit that stages pass on.

use std::sync::Arc;

use arrow_array::{Array, BooleanArray, Int64Array, UInt32Array};
use arrow_buffer::ScalarBuffer;

use crate::Column;
use crate::column::gather;

/// Records in order: a column for each field of the stage's schema, and what the runtime knows of each
/// record. Cloning shares the buffers.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub columns: Vec<Column>,
    /// Each record's event time, in microseconds; its arrival if the source names no time field.
    pub times: ScalarBuffer<i64>,
    /// The greater of each record's time and its own partition's watermark when it was read. It is absent
    /// where that equals `times`. Lateness is judged by this, and so does not depend on speed or placement.
    pub read_marks: Option<ScalarBuffer<i64>>,
    /// Absent for records that a stage made up, such as a window's results.
    pub origin: Option<Origin>,
}

/// Where a batch's records were read.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    /// A file's path, a peer's address, or the like.
    pub partition: Arc<str>,
    /// Each record's line there, from 1.
    pub lines: ScalarBuffer<i64>,
}

impl Origin {
    /// As users see it: `readings.jsonl:17`.
    pub fn describe(partition: &str, line: i64) -> String {
        format!("{partition}:{line}")
    }
}

impl Batch {
    pub fn new(columns: Vec<Column>, times: impl Into<ScalarBuffer<i64>>) -> Self {
        Self { columns, times: times.into(), read_marks: None, origin: None }
    }

    /// The same records with other fields.
    pub fn with_columns(&self, columns: Vec<Column>) -> Self {
        Self {
            columns,
            times: self.times.clone(),
            read_marks: self.read_marks.clone(),
            origin: self.origin.clone(),
        }
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// The read marks, whether or not they differ from the times.
    pub fn marks(&self) -> &[i64] {
        self.read_marks.as_ref().unwrap_or(&self.times)
    }

    pub fn size_bytes(&self) -> usize {
        let sidecars = 1 + usize::from(self.read_marks.is_some()) + usize::from(self.origin.is_some());
        self.columns.iter().map(Column::size_bytes).sum::<usize>() + 8 * sidecars * self.len()
    }

    /// The part of its size that any one of its records has too.
    pub fn shared_bytes(&self) -> usize {
        self.columns
            .iter()
            .map(|it| if let Column::Image(images) = it { images.shared_bytes() } else { 0 })
            .sum()
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        self.reshape(|column| column.slice(offset, length), |values| values.slice(offset, length))
    }

    /// The records where `keep` is true; null counts as false.
    pub fn filter(&self, keep: &BooleanArray) -> Self {
        let kept = match keep.nulls() {
            Some(nulls) => keep.values() & nulls.inner(),
            None => keep.values().clone(),
        };
        let count = kept.count_set_bits();
        if count == self.len() {
            return self.clone();
        }
        let mut rows = Vec::with_capacity(count);
        rows.extend(kept.set_indices_u32());
        self.take(rows)
    }

    /// The records at `rows`, in that order.
    pub fn take(&self, rows: Vec<u32>) -> Self {
        let rows = UInt32Array::from(rows);
        // The time field usually shares its buffer with `times`, and should go on doing so.
        let times: ScalarBuffer<i64> = gather(&self.times, rows.values());
        self.reshape(
            |column| match self.is_times(column) {
                true => Column::Timestamp(Int64Array::new(times.clone(), None)),
                false => column.take(&rows),
            },
            |values| if values.ptr_eq(&self.times) { times.clone() } else { gather(values, rows.values()) },
        )
    }

    /// Whether they come from one partition, and so can be joined.
    pub fn shares_origin(&self, other: &Self) -> bool {
        self.origin.as_ref().map(|origin| &origin.partition)
            == other.origin.as_ref().map(|origin| &origin.partition)
    }

    /// Small batches of one schema and origin, as one. It copies value by value.
    pub fn join(mut parts: Vec<Self>) -> Option<Self> {
        let [first, _, ..] = &parts[..] else { return parts.pop() };
        let chained = |values: fn(&Self) -> &[i64]| {
            parts.iter().flat_map(values).copied().collect::<ScalarBuffer<i64>>()
        };
        let columns = first.columns.iter().enumerate().map(|(at, column)| {
            let values =
                parts.iter().flat_map(|part| (0..part.len()).map(move |row| part.columns[at].value(row)));
            Column::from_values(column.kind(), values)
        });
        Some(Self {
            columns: columns.collect(),
            times: chained(|part| &part.times),
            read_marks: parts.iter().any(|part| part.read_marks.is_some()).then(|| chained(Self::marks)),
            origin: first.origin.as_ref().map(|origin| Origin {
                partition: origin.partition.clone(),
                lines: chained(|part| part.origin.as_ref().map_or(&[], |origin| &origin.lines)),
            }),
        })
    }

    /// Whether `column` is the very buffer of the event times.
    pub(crate) fn is_times(&self, column: &Column) -> bool {
        matches!(column, Column::Timestamp(array)
            if array.values().ptr_eq(&self.times) && array.null_count() == 0)
    }

    fn reshape(
        &self,
        column: impl Fn(&Column) -> Column,
        sidecar: impl Fn(&ScalarBuffer<i64>) -> ScalarBuffer<i64>,
    ) -> Self {
        Self {
            columns: self.columns.iter().map(column).collect(),
            times: sidecar(&self.times),
            read_marks: self.read_marks.as_ref().map(&sidecar),
            origin: self
                .origin
                .as_ref()
                .map(|origin| Origin { partition: origin.partition.clone(), lines: sidecar(&origin.lines) }),
        }
    }
}
