//! Looking for a decimal comma beyond a head in which every point could mark thousands.

use std::ops::ControlFlow;
use std::path::Path;

use garua_formats::{DecimalMark, Format, proves_decimal_comma};
use garua_record::suggest::quote;
use garua_record::{Field, FieldType, Schema, Value};

use super::content::Content;
use super::scan::scan;
use crate::dialect::{Dialect, HEAD_BYTES};

const MAX_JUDGED_FILES: usize = 256;
const MAX_SCANNED_FILES: usize = 4;

/// What the head of each of the first CSV files shows.
pub(super) fn marks<'a>(
    files: &'a [String],
    dialect: &'a Dialect,
    schema: &'a Schema,
) -> impl Iterator<Item = (&'a String, DecimalMark)> {
    let is_open = dialect.options.format == Format::Csv && dialect.options.csv.decimal_comma.is_none();
    files.iter().take(if is_open { MAX_JUDGED_FILES } else { 0 }).filter_map(|path| {
        let head = Content::open(Path::new(path), dialect.encoding, false).ok()?.read(0, HEAD_BYTES).ok()?;
        Some((path, dialect.options_for(schema, &head).csv.habits.decimal_mark))
    })
}

/// A decoder would read `1.200` as 1.2 until it met the first decimal comma.
pub(super) fn refuse_late_commas(files: &[String], dialect: &Dialect, schema: &Schema) -> Result<(), String> {
    let texts = Schema::new(schema.names().map(|name| Field::new(name, FieldType::Text)));
    let is_numeric =
        |field: &Field| matches!(field.kind, FieldType::Int | FieldType::Float | FieldType::Json);
    let doubtful = marks(files, dialect, schema).filter_map(|(path, mark)| match mark {
        DecimalMark::Doubtful(number) => Some((path, number)),
        _ => None,
    });
    for (path, number) in doubtful.take(MAX_SCANNED_FILES) {
        let mut comma = None;
        // A file that cannot be read is reported when it is its turn.
        let _ = scan(std::slice::from_ref(path), dialect, &texts, |decoded| {
            let mut columns = decoded.columns.iter().zip(schema.fields()).filter(|(_, it)| is_numeric(it));
            comma = columns.find_map(|(column, _)| {
                (0..column.len()).find_map(|row| match column.value(row) {
                    Value::Text(cell) if proves_decimal_comma(cell) => {
                        Some((decoded.lines[row], quote(cell)))
                    }
                    _ => None,
                })
            });
            if comma.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if let Some((line, cell)) = comma {
            return Err(format!(
                "{path}: {number} is ambiguous: line {line} has the decimal comma of {cell}, so its point may mark \
                 thousands; set `decimal` to \",\" or \".\", and numbers with the other mark are rejected"
            ));
        }
    }
    Ok(())
}
