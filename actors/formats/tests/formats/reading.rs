//! Reading a whole input as a source does, into something easy to compare.

use garua_formats::{Decoder, Format, FormatError, ReadOptions, record_json};
use garua_record::limits::MAX_RECORD_BYTES;
use garua_record::{Field, FieldType, Schema, encoding};

/// From `"a:int b:text *"`.
pub(crate) fn schema(fields: &str) -> Schema {
    Schema::new(fields.split_whitespace().map(|field| {
        let (name, kind) = field.split_once(':').unwrap_or((field, "json"));
        Field::new(name, FieldType::ALL.into_iter().find(|known| known.name() == kind).unwrap())
    }))
}

#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub line: i64,
    pub raw: Vec<u8>,
    /// As JSON, or the reason for its rejection.
    pub outcome: Result<String, String>,
}

/// Gives the decoder `step` more bytes whenever it asks, and if `resume`, replaces it after every call.
pub(crate) fn read_in_steps(
    options: &ReadOptions,
    schema: &Schema,
    input: &[u8],
    (step, max_records, resume): (usize, usize, bool),
) -> Result<Vec<Record>, FormatError> {
    let mut decoder = Decoder::new(options, schema);
    let (mut records, mut start, mut end) = (Vec::new(), 0, step.min(input.len()));
    while start < input.len() {
        let bytes = &input[start..end];
        let decoded = decoder.decode(bytes, end == input.len(), max_records)?;
        assert!(decoded.lines.len() + decoded.failures.len() <= max_records);
        assert!(decoded.columns.iter().all(|column| column.len() == decoded.lines.len()));
        let good = decoded.lines.iter().zip(decoded.spans).enumerate().map(|(row, (line, span))| {
            (span, *line, Ok(String::from_utf8(record_json(schema, &decoded.columns, row)).unwrap()))
        });
        let mut all: Vec<_> = good
            .chain(decoded.failures.into_iter().map(|bad| (bad.span, bad.line, Err(bad.reason))))
            .collect();
        all.sort_by_key(|(span, ..)| span.start);
        for (span, line, outcome) in all {
            assert!(span.end as usize <= decoded.consumed);
            records.push(Record {
                line,
                raw: bytes[span.start as usize..span.end as usize].to_vec(),
                outcome,
            });
        }
        if decoded.consumed == 0 {
            assert!(end < input.len() && bytes.len() <= MAX_RECORD_BYTES, "stuck at byte {start}");
            end = input.len().min(end + step);
        }
        start += decoded.consumed;
        if resume {
            let position = encoding::decode(&encoding::encode(&decoder.position())).unwrap();
            decoder = Decoder::resume(options, schema, &position);
        }
    }
    Ok(records)
}

/// Reads `input` at once, and checks that reading it in small pieces gives the same.
pub(crate) fn read_with(
    options: &ReadOptions,
    schema: &Schema,
    input: &[u8],
) -> Result<Vec<Record>, FormatError> {
    let whole = read_in_steps(options, schema, input, (input.len(), usize::MAX, false));
    let pieces = read_in_steps(options, schema, input, (1 + input.len() / 100, 1, true));
    assert!(whole == pieces, "cutting changes {:?}", String::from_utf8_lossy(&input[..input.len().min(500)]));
    whole
}

pub(crate) fn read(format: Format, fields: &str, input: impl AsRef<[u8]>) -> Vec<Record> {
    read_with(&ReadOptions::new(format), &schema(fields), input.as_ref()).unwrap()
}

/// Each expectation is a record as JSON, or `!` and a part of the reason for its rejection.
#[track_caller]
pub(crate) fn expect(records: &[Record], expected: &[&str]) {
    let outcomes: Vec<_> = records.iter().map(|record| &record.outcome).collect();
    let agree = outcomes.iter().zip(expected).all(|(outcome, expected)| {
        match (outcome, expected.strip_prefix('!')) {
            (Err(reason), Some(part)) => reason.contains(part),
            (outcome, _) => outcome.as_deref() == Ok(*expected),
        }
    });
    assert!(agree && outcomes.len() == expected.len(), "got {outcomes:#?}, expected {expected:#?}");
}

pub(crate) fn lines(records: &[Record]) -> Vec<i64> {
    records.iter().map(|record| record.line).collect()
}
