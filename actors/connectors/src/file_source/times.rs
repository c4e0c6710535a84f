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

/// The years 2000 to 2100.
const SECONDS: Range<f64> = 946_684_800.0..4_102_444_800.0;
/// Of all files together, when each is asked for its own order of day and month.
const MAX_COMPARED_RECORDS: usize = 1_000_000;

/// What a number may be that, as milliseconds, lies in the first weeks of 1970.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    /// A spreadsheet's.
    DayCounts,
    /// `20240313`.
    Dates,
    Seconds,
}

impl Look {
    fn of(text: &str) -> Option<Self> {
        let is_date = |it: u32| {
            (1900..2100).contains(&(it / 10_000))
                && (1..=12).contains(&(it / 100 % 100))
                && (1..=31).contains(&(it % 100))
        };
        match text.replace(',', ".").parse().ok()? {
            number if DAY_COUNTS.contains(&number) => Some(Self::DayCounts),
            number if SECONDS.contains(&number) => Some(Self::Seconds),
            _ => text.parse().is_ok_and(is_date).then_some(Self::Dates),
        }
    }
}

/// What one field's values say.
#[derive(Default)]
pub(super) struct Finding {
    pub(super) guess: TimeGuess,
    /// Of its first values, how many are times that need a pattern, and how many are not.
    times: usize,
    others: usize,
    /// Of the others, those that have one.
    looks: Vec<Look>,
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
    survey_up_to(usize::MAX, files, dialect, schema, is_wanted)
}

fn survey_up_to(
    max_records: usize,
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
                finding.looks.extend((row < first_rows).then(|| Look::of(text)).flatten());
                *(if is_time { &mut finding.times } else { &mut finding.others }) +=
                    usize::from(row < first_rows);
            }
        }
        let is_open = |finding: &Finding| finding.is_mostly_times() && finding.guess.pattern().is_none();
        match records < FIRST_RECORDS || records < max_records && findings.iter().any(is_open) {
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
    let findings = survey(files, dialect, schema, is_timestamp).unwrap_or_default();
    if let Some(pattern) = findings.iter().find_map(|finding| finding.guess.pattern()) {
        if files.len() > 1 {
            check_order(files, dialect, schema, pattern)?;
        }
        return Ok(Some(pattern.to_owned()));
    }
    let mut named = findings.iter().zip(schema.fields());
    let ambiguity = named
        .find_map(|(finding, field)| Some(format!("field `{}`: {}", field.name, finding.guess.ambiguity()?)));
    ambiguity.map_or(Ok(None), Err)
}

/// A source has one pattern, which would swap the day and the month in a file that has them the other way.
fn check_order(files: &[String], dialect: &Dialect, schema: &Schema, pattern: &str) -> Result<(), String> {
    let swapped = match (pattern.get(..2), pattern.get(2..3), pattern.get(3..5)) {
        (Some(first @ ("%d" | "%m")), Some(sign @ ("/" | "-")), Some(second @ ("%d" | "%m"))) => {
            [second, sign, first].concat()
        }
        _ => return Ok(()),
    };
    let max_records = (MAX_COMPARED_RECORDS / files.len().max(1)).max(FIRST_RECORDS);
    for file in files.chunks(1) {
        let findings = survey_up_to(max_records, file, dialect, schema, is_timestamp).unwrap_or_default();
        if let Some(other) =
            findings.iter().find_map(|it| it.guess.pattern().filter(|it| it.starts_with(&swapped)))
        {
            return Err(format!(
                "the dates of {} are like {other:?}, and others like {pattern:?}; read such files in two sources, \
                 each with its `time.format`",
                file[0]
            ));
        }
    }
    Ok(())
}

/// The same for a file that comes after the pattern was found.
pub(super) fn check_newcomer(path: &String, dialect: &Dialect, schema: &Schema) -> Result<(), String> {
    let mut unsettled = dialect.clone();
    let pattern = unsettled.options.time.pattern.take().filter(|_| dialect.is_pattern_found);
    pattern.map_or(Ok(()), |pattern| check_order(std::slice::from_ref(path), &unsettled, schema, &pattern))
}

fn is_timestamp(field: &Field) -> bool {
    field.kind == FieldType::Timestamp
}

/// The timestamp fields whose numbers look like something else than milliseconds.
pub(super) fn numbers(files: &[String], dialect: &Dialect, schema: &Schema) -> Vec<(String, Look)> {
    let findings = survey(files, dialect, schema, is_timestamp).unwrap_or_default();
    let look_of = |(finding, field): (&Finding, &Field)| {
        let is_usual =
            |look: &Look| 2 * finding.looks.iter().filter(|it| *it == look).count() > finding.others;
        let look = [Look::DayCounts, Look::Dates, Look::Seconds].into_iter().find(is_usual)?;
        (look != Look::DayCounts || dialect.options.format == Format::Csv).then(|| (field.name.clone(), look))
    };
    findings.iter().zip(schema.fields()).filter_map(look_of).collect()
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
