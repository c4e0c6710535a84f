//! Inferring or checking a schema with a bounded sample of the files.

use std::fs::File;
use std::io;

use garua_formats::{CsvColumns, Format, ReadOptions, infer, survey_csv};
use garua_record::Schema;
use garua_record::limits::MAX_RECORD_BYTES;

use super::buffer::read_fully;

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

/// `None` if there was no record to look at.
pub(super) fn schema(files: &[String], options: &ReadOptions) -> Result<Option<Schema>, String> {
    let samples = collect(files, (HEADS_BYTES / files.len().max(1)).max(MIN_HEAD_BYTES), options.format)?;
    match infer_from(&samples, options)? {
        // The records may be longer than the heads were.
        None if samples.iter().any(|sample| !sample.is_whole) => {
            infer_from(&collect(files, 2 * MAX_RECORD_BYTES, options.format)?, options)
        }
        schema => Ok(schema),
    }
}

/// The CSV headers of the first and last files, since columns come and go over time.
pub(super) fn headers(
    files: &[String],
    options: &ReadOptions,
    schema: &Schema,
) -> Result<Vec<CsvColumns>, String> {
    if options.format != Format::Csv {
        return Ok(Vec::new());
    }
    let (first, rest) = files.split_at(files.len().min(CHECKED_FILES_AN_END));
    let ends = [first, &rest[rest.len().saturating_sub(CHECKED_FILES_AN_END)..]].concat();
    survey(&collect(&ends, MIN_HEAD_BYTES, options.format)?, options, schema)
}

fn survey(samples: &[Sample<'_>], options: &ReadOptions, schema: &Schema) -> Result<Vec<CsvColumns>, String> {
    let columns = samples.iter().filter_map(|Sample { path, bytes, is_whole }| {
        survey_csv(options, schema, bytes, *is_whole).map_err(|error| format!("{path}: {error}")).transpose()
    });
    columns.collect()
}

fn infer_from(samples: &[Sample<'_>], options: &ReadOptions) -> Result<Option<Schema>, String> {
    let inputs: Vec<(&[u8], bool)> =
        samples.iter().map(|sample| (&sample.bytes[..], sample.is_whole)).collect();
    let schema = infer(options, &inputs).map_err(|error| {
        let at_fault = samples.iter().zip(&inputs).find(|(_, input)| infer(options, &[**input]).is_err());
        at_fault.map_or_else(|| error.to_string(), |(sample, _)| format!("{}: {error}", sample.path))
    })?;
    if options.format == Format::Csv {
        survey(samples, options, &schema)?;
    }
    Ok(Some(schema).filter(|schema| !schema.fields().is_empty()))
}

fn collect(files: &[String], head_bytes: usize, format: Format) -> Result<Vec<Sample<'_>>, String> {
    let (mut samples, mut bytes_taken, mut probed) = (Vec::new(), 0, 0);
    for path in files.iter().take(MAX_SAMPLED_FILES) {
        let unreadable = |error: io::Error| format!("cannot read {path}: {error}; check its permissions");
        let file = File::open(path).map_err(unreadable)?;
        let mut bytes = read(&file, 0, head_bytes).map_err(unreadable)?;
        let is_whole = bytes.len() < head_bytes;
        bytes_taken += bytes.len();
        if !is_whole && probed < MAX_PROBED_FILES {
            probed += 1;
            probe(&file, format, &mut bytes).map_err(unreadable)?;
        }
        samples.push(Sample { path, bytes, is_whole });
        if bytes_taken >= HEADS_BYTES {
            break;
        }
    }
    Ok(samples)
}

/// Adds whole lines from further on to `head`, provided that a line is a record.
fn probe(file: &File, format: Format, head: &mut Vec<u8>) -> io::Result<()> {
    let Some(last_break) = memchr::memrchr(b'\n', head) else { return Ok(()) };
    if !lines_are_records(format, &head[..last_break]) {
        return Ok(());
    }
    head.truncate(last_break + 1);
    let first = last_break as u64;
    let step = file.metadata()?.len().saturating_sub(first).div_ceil(PROBES_A_FILE);
    for end in (1..=PROBES_A_FILE).map(|nth| first + nth * step) {
        let length = step.min(PROBE_BYTES as u64);
        let bytes = read(file, end - length, length as usize)?;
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
        // Its schema is the same whatever its lines hold.
        Format::Text => false,
    }
}

fn read(file: &File, offset: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; max_bytes];
    let length = read_fully(file, &mut bytes, offset)?;
    bytes.truncate(length);
    bytes.shrink_to_fit();
    Ok(bytes)
}
