//! From what a decoder gives to what a source gives.

use std::ops::Range;
use std::sync::Arc;

use garua_formats::{Decoded, Failure};
use garua_record::{Column, Origin, Reject, Schema};
use garua_stage::{PartitionId, ReadRequest, Records, SourceEvent};

/// Where the good records of the latest read lie in the source's buffer.
#[derive(Default)]
pub(crate) struct Spans {
    start: usize,
    spans: Vec<Range<u32>>,
}

impl Spans {
    pub(crate) fn get<'a>(&self, buffer: &'a [u8], row: usize) -> Option<&'a [u8]> {
        self.spans.get(row).and_then(|span| slice(buffer, self.start, span))
    }
}

fn slice<'a>(buffer: &'a [u8], start: usize, span: &Range<u32>) -> Option<&'a [u8]> {
    buffer.get(start + span.start as usize..start + span.end as usize)
}

/// Good and rejected records together.
pub(crate) fn count(decoded: &Decoded) -> usize {
    decoded.lines.len() + decoded.failures.len()
}

/// `decoded` was read from `buffer`, from `start` on.
pub(crate) fn from_decoded(
    partition: PartitionId,
    name: &Arc<str>,
    decoded: Decoded,
    buffer: &[u8],
    start: usize,
) -> (Records, Spans) {
    let reject = |Failure { line, span, reason }| {
        Reject::new(slice(buffer, start, &span).unwrap_or_default(), Origin::describe(name, line), reason)
    };
    let Decoded { columns, lines, spans, failures, .. } = decoded;
    let rejects = failures.into_iter().map(reject).collect();
    (Records { partition, partition_name: name.clone(), columns, lines, rejects }, Spans { start, spans })
}

/// The answer to a peek that has nothing to show.
pub(crate) fn empty_peek(request: &ReadRequest, schema: &Schema) -> SourceEvent {
    SourceEvent::Records(none(request.partition.unwrap_or(0), "".into(), schema))
}

pub(crate) fn none(partition: PartitionId, partition_name: Arc<str>, schema: &Schema) -> Records {
    let columns = schema.fields().iter().map(|field| Column::nulls(field.kind, 0)).collect();
    Records { partition, partition_name, columns, lines: Vec::new(), rejects: Vec::new() }
}
