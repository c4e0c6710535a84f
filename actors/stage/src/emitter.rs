//! Records that users' own code gives as JSON objects.

use garua_formats::{Decoder, Format, ReadOptions};
use garua_record::{Batch, Schema};

use crate::Output;

pub struct Emitter {
    decoder: Decoder,
    lines: Vec<u8>,
    /// For each line, where it ends and the row of the input that it was made from.
    rows: Vec<(usize, u32)>,
}

impl Emitter {
    pub fn new(schema: &Schema) -> Self {
        let mut decoder = Decoder::new(&ReadOptions::new(Format::Json), schema);
        // Its first lines settle the layout.
        let _ = decoder.decode(b"{}\n{}\n{}\n", false, usize::MAX);
        Self { decoder, lines: Vec::new(), rows: Vec::new() }
    }

    /// `object` has no line break.
    pub fn push(&mut self, row: usize, object: &[u8]) {
        self.lines.extend_from_slice(object);
        self.lines.push(b'\n');
        self.rows.push((self.lines.len(), row as u32));
    }

    /// Emits what was pushed, each record with the time of its row of `input`. That row is rejected in place of a
    /// record that does not fit the schema.
    pub fn emit(&mut self, input: &Batch, output: &mut Output) {
        let mut at = 0;
        while at < self.lines.len()
            && let Ok(decoded) =
                self.decoder.decode(&self.lines[at..], true, garua_record::limits::BATCH_RECORDS)
        {
            let row =
                |start: u32| self.rows[self.rows.partition_point(|(end, _)| *end <= at + start as usize)].1;
            for failure in decoded.failures {
                output.reject(
                    input,
                    row(failure.span.start) as usize,
                    format!("what it gave does not fit: {}", failure.reason),
                );
            }
            let rows = decoded.spans.iter().map(|span| row(span.start)).collect();
            output.emit(input.with_columns(Vec::new()).take(rows).with_columns(decoded.columns));
            at += decoded.consumed.max(1);
        }
        self.lines.clear();
        self.rows.clear();
    }
}
