//! Finding how a source's files write their times, where `time.format` does not say.
//!
//! The files are read from their start until that is settled. So every instance, on any node, comes to the same
//! answer, even after the files have grown.

use std::ops::{ControlFlow, Range};

use garua_formats::{Format, TimeGuess};
use garua_record::{Field, FieldType, Schema, Value};

use super::scan::{FIRST_RECORDS, scan};
use crate::dialect::Dialect;

/// The years 2000 to 2050, as a spreadsheet counts days.
const DAY_COUNTS: Range<f64> = 36_526.0..54_789.0;

/// What one field's values say.
#[derive(Default)]
pub(super) struct Finding {
    pub(super) guess: TimeGuess,
    /// Of its first values, how many are times that need a pattern, and how many are not.
    times: usize,
    others: usize,
    /// Of the others, the numbers within [`DAY_COUNTS`].
    day_counts: usize,
}

impl Finding {
    fn is_mostly_times(&self) -> bool {
        self.times > self.others
    }
}

/// A finding for each field of `schema`. Only those that pass `is_wanted` are looked at.
pub(super) fn survey(
    files: &[String],
    dialect: &Dialect,
    schema: &Schema,
    is_wanted: impl Fn(&Field) -> bool,
) -> Result<Vec<Finding>, String> {
    let mut findings: Vec<Finding> = schema.fields().iter().map(|_| Finding::default()).collect();
    let wanted: Vec<bool> = schema.fields().iter().map(&is_wanted).collect();
    if dialect.options.time.pattern.is_some()
        || dialect.options.format == Format::Senml
        || !wanted.contains(&true)
    {
        return Ok(findings);
    }
    let as_text = |field: &Field| {
        let is_nested = field.kind == FieldType::Json;
        Field::new(&field.name, if is_nested { FieldType::Json } else { FieldType::Text })
    };
    let mut records = 0;
    scan(files, dialect, &Schema::new(schema.fields().iter().map(as_text)), |decoded| {
        let first_rows = FIRST_RECORDS.saturating_sub(records);
        records += decoded.lines.len() + decoded.failures.len();
        let columns = findings.iter_mut().zip(&decoded.columns).zip(&wanted);
        for ((finding, column), _) in columns.filter(|(_, is_wanted)| **is_wanted) {
            for row in 0..column.len() {
                let is_open = finding.is_mostly_times() && finding.guess.pattern().is_none();
                if row >= first_rows && !is_open {
                    break;
                }
                let Value::Text(text) = column.value(row) else { continue };
                let is_time = finding.guess.observe(text);
                finding.day_counts +=
                    usize::from(text.replace(',', ".").parse().is_ok_and(|days| DAY_COUNTS.contains(&days)));
                *(if is_time { &mut finding.times } else { &mut finding.others }) +=
                    usize::from(row < first_rows);
            }
        }
        let is_open = |finding: &Finding| finding.is_mostly_times() && finding.guess.pattern().is_none();
        match records < FIRST_RECORDS || findings.iter().any(is_open) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    })?;
    findings.iter_mut().filter(|it| !it.is_mostly_times()).for_each(|it| it.guess = TimeGuess::default());
    Ok(findings)
}

/// The one pattern of the timestamp fields, if they need one and settle it. Otherwise why they do not, if it is
/// for lack of a telling day.
pub(super) fn pattern_of(
    files: &[String],
    dialect: &Dialect,
    schema: &Schema,
) -> Result<Option<String>, String> {
    // A file that cannot be read is reported when it is its turn.
    let findings =
        survey(files, dialect, schema, |field| field.kind == FieldType::Timestamp).unwrap_or_default();
    if let Some(pattern) = findings.iter().find_map(|finding| finding.guess.pattern()) {
        return Ok(Some(pattern.to_owned()));
    }
    let mut named = findings.iter().zip(schema.fields());
    let ambiguity = named
        .find_map(|(finding, field)| Some(format!("field `{}`: {}", field.name, finding.guess.ambiguity()?)));
    ambiguity.map_or(Ok(None), Err)
}

/// The first timestamp field of a CSV input whose numbers look like a spreadsheet's count of days. As milliseconds
/// they would all lie in the first minute of 1970.
pub(super) fn day_counts(files: &[String], dialect: &Dialect, schema: &Schema) -> Option<String> {
    let findings = survey(files, dialect, schema, |field| field.kind == FieldType::Timestamp).ok()?;
    let counts_days =
        |finding: &Finding| dialect.options.format == Format::Csv && 2 * finding.day_counts > finding.others;
    findings.iter().position(counts_days).map(|at| schema.fields()[at].name.clone())
}

/// Makes timestamps of the inferred text fields that are written in the pattern which the source will read.
pub(super) fn recognise(schema: &mut Schema, files: &[String], dialect: &Dialect) -> Result<(), String> {
    let findings =
        survey(files, dialect, schema, |field| matches!(field.kind, FieldType::Text | FieldType::Timestamp))?;
    let fields = schema.fields().to_vec();
    let of_kind = |kind| fields.iter().zip(&findings).filter(move |(field, _)| field.kind == kind);
    let mut in_order = of_kind(FieldType::Timestamp).chain(of_kind(FieldType::Text));
    let Some(pattern) = in_order.find_map(|(_, finding)| finding.guess.pattern()) else { return Ok(()) };
    for (field, finding) in of_kind(FieldType::Text) {
        if finding.others == 0 && finding.guess.pattern() == Some(pattern) {
            schema.set(Field::new(&field.name, FieldType::Timestamp));
        }
    }
    Ok(())
}
