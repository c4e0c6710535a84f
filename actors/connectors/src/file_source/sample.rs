//! Inferring or checking a schema with a bounded sample of the files.

use std::io;
use std::path::Path;

use garua_formats::{CsvColumns, Format, ReadOptions, infer_each, loosely, survey_csv};
use garua_record::limits::MAX_RECORD_BYTES;
use garua_record::{Field, FieldType, Schema};

use super::content::Content;
use super::listing::unreadable;
use super::widening::widen;
use super::{stage_error, times};
use crate::dialect::Dialect;

/// Of all heads together.
const HEADS_BYTES: usize = 1 << 20;
const MIN_HEAD_BYTES: usize = 64 << 10;
const MAX_SAMPLED_FILES: usize = 256;

/// The first few long files are also probed at even steps, the last of which is at the end.
const MAX_PROBED_FILES: usize = 4;
const PROBES_A_FILE: u64 = 4;
const PROBE_BYTES: usize = 8 << 10;

/// A declared schema is checked against this many of the first files, and as many of the last.
const CHECKED_FILES_AN_END: usize = 4;

/// How many of a head's last lines must each be a JSON object, for any line to be taken for a record.
const TELLING_LINES: usize = 8;

struct Sample<'a> {
    path: &'a str,
    bytes: Vec<u8>,
    is_whole: bool,
}

/// `None` if there was no record to look at. The time field is a timestamp.
pub(super) fn schema(
    files: &[String],
    dialect: &Dialect,
    time_field: Option<&str>,
) -> Result<Option<Schema>, String> {
    let mut samples = collect(files, (HEADS_BYTES / files.len().max(1)).max(MIN_HEAD_BYTES), dialect)?;
    let is_all =
        |samples: &[Sample<'_>]| samples.len() == files.len() && samples.iter().all(|it| it.is_whole);
    let mut schema = infer_from(&samples, dialect, time_field)?;
    // The records may be longer than the heads were.
    if schema.is_none() && samples.iter().any(|sample| !sample.is_whole) {
        samples = collect(files, 2 * MAX_RECORD_BYTES, dialect)?;
        schema = infer_from(&samples, dialect, time_field)?;
    }
    let Some(mut schema) = schema else { return Ok(None) };
    if let Some(time_field) = time_field.filter(|field| schema.index_of(field).is_none()) {
        schema = respelled(&schema, time_field);
    }
    if !is_all(&samples) {
        widen(&mut schema, time_field, files, dialect)?;
    }
    if let Some(field) = time_field.filter(|field| schema.index_of(field).is_some()) {
        schema.set(Field::new(field, FieldType::Timestamp));
    }
    if dialect.options.format != Format::Text {
        times::recognise(&mut schema, files, dialect)?;
    }
    Ok(Some(schema))
}

/// `schema` with `name` for the first field that differs from it only in case and spaces.
fn respelled(schema: &Schema, name: &str) -> Schema {
    let mut fields = schema.fields().to_vec();
    if let Some(field) = fields.iter_mut().find(|field| loosely(&field.name) == loosely(name)) {
        field.name = name.to_owned();
    }
    Schema::new(fields)
}

/// The CSV headers of the first and last files, since columns come and go over time.
pub(super) fn headers(
    files: &[String],
    dialect: &Dialect,
    schema: &Schema,
) -> Result<Vec<CsvColumns>, String> {
    if dialect.options.format != Format::Csv {
        return Ok(Vec::new());
    }
    let (first, rest) = files.split_at(files.len().min(CHECKED_FILES_AN_END));
    let ends = [first, &rest[rest.len().saturating_sub(CHECKED_FILES_AN_END)..]].concat();
    survey(&collect(&ends, MIN_HEAD_BYTES, dialect)?, dialect, schema)
}

/// The fields in the first JSON records. Nothing is sure about those, so a fault is left to the reading.
pub(super) fn first_json_fields(files: &[String], dialect: &Dialect) -> Option<Schema> {
    let first = files.get(..1).filter(|_| dialect.options.format == Format::Json)?;
    infer_from(&collect(first, MIN_HEAD_BYTES, dialect).ok()?, dialect, None).ok()?
}

fn survey(samples: &[Sample<'_>], dialect: &Dialect, schema: &Schema) -> Result<Vec<CsvColumns>, String> {
    let columns = samples.iter().filter_map(|Sample { path, bytes, is_whole }| {
        let surveyed = survey_csv(&dialect.options_for(schema, bytes), schema, bytes, *is_whole);
        surveyed.map_err(|error| format!("{path}: {error}")).transpose()
    });
    columns.collect()
}

fn infer_from(
    samples: &[Sample<'_>],
    dialect: &Dialect,
    time_field: Option<&str>,
) -> Result<Option<Schema>, String> {
    // The time field shows where the header is, even under a title that could be one.
    let known = Schema::new(time_field.map(|name| Field::new(name, FieldType::Timestamp)));
    let options_of = |sample: &Sample<'_>| match dialect.options_for(&Schema::default(), &sample.bytes) {
        options if options.csv.skip_lines > 0 || options.csv.header == Some(false) => options,
        _ => dialect.options_for(&known, &sample.bytes),
    };
    let options: Vec<ReadOptions> = samples.iter().map(options_of).collect();
    let inputs: Vec<_> = samples
        .iter()
        .zip(&options)
        .map(|(sample, options)| (options, &sample.bytes[..], sample.is_whole))
        .collect();
    let schema = infer_each(&inputs).map_err(|error| {
        let at_fault = samples.iter().zip(&inputs).find(|(_, input)| infer_each(&[**input]).is_err());
        at_fault.map_or_else(|| error.to_string(), |(sample, _)| format!("{}: {error}", sample.path))
    })?;
    if dialect.options.format == Format::Csv {
        survey(samples, dialect, &schema)?;
    }
    Ok(Some(schema).filter(|schema| !schema.fields().is_empty()))
}

fn collect<'a>(files: &'a [String], head_bytes: usize, dialect: &Dialect) -> Result<Vec<Sample<'a>>, String> {
    let (mut samples, mut bytes_taken, mut probed) = (Vec::new(), 0, 0);
    for path in files.iter().take(MAX_SAMPLED_FILES) {
        let unreadable = |error: io::Error| stage_error(unreadable(Path::new(path), &error)).0;
        let mut content = Content::open(Path::new(path), dialect.encoding, false).map_err(unreadable)?;
        let mut bytes = content.read(0, head_bytes).map_err(unreadable)?;
        let is_whole = bytes.len() < head_bytes;
        bytes_taken += bytes.len();
        if !is_whole && probed < MAX_PROBED_FILES && !content.is_packed() {
            probed += 1;
            probe(&mut content, dialect.options.format, &mut bytes).map_err(unreadable)?;
        }
        samples.push(Sample { path, bytes, is_whole });
        if bytes_taken >= HEADS_BYTES {
            break;
        }
    }
    Ok(samples)
}

/// Adds whole lines from further on to `head`, provided that a line is a record.
fn probe(content: &mut Content, format: Format, head: &mut Vec<u8>) -> io::Result<()> {
    let Some(last_break) = memchr::memrchr(b'\n', head) else { return Ok(()) };
    if !lines_are_records(format, &head[..last_break]) {
        return Ok(());
    }
    head.truncate(last_break + 1);
    let first = last_break as u64;
    let step = content.file.metadata()?.len().saturating_sub(first).div_ceil(PROBES_A_FILE);
    for end in (1..=PROBES_A_FILE).map(|nth| first + nth * step) {
        let length = step.min(PROBE_BYTES as u64);
        let bytes = content.read(end - length, length as usize)?;
        if let (Some(from), Some(to)) = (memchr::memchr(b'\n', &bytes), memchr::memrchr(b'\n', &bytes))
            && from < to
            && lines_are_records(format, &bytes[from + 1..to])
        {
            head.extend_from_slice(&bytes[from + 1..=to]);
        }
    }
    Ok(())
}

fn lines_are_records(format: Format, lines: &[u8]) -> bool {
    let mut lines =
        lines.rsplit(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    match format {
        Format::Json => lines.take(TELLING_LINES).all(|line| matches!(line, [b'{', .., b'}'])),
        // An odd number of quotes means a cell that goes on in the next line.
        Format::Csv => lines.all(|line| memchr::memchr_iter(b'"', line).count().is_multiple_of(2)),
        Format::Senml => {
            lines.take(TELLING_LINES).all(|line| matches!(line, [b'[' | b'{' | b'0'..=b'9', .., b']' | b'}']))
        }
        // Its schema is the same whatever its lines hold.
        Format::Text => false,
    }
}
