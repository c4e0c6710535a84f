//! Guessing a schema from the first records of an input.

use std::collections::HashMap;

use garua_record::limits::MAX_FIELDS;
use garua_record::suggest::quote;
use garua_record::time::TimeFormat;
use garua_record::{Field, FieldType, OTHER_FIELDS, Schema};

use crate::csv::cell::{CellRules, Mark, with_ascii_minus};
use crate::csv::framer::DELIMITERS;
use crate::csv::header::Header;
use crate::csv::title::is_name;
use crate::framer::Framer;
use crate::json::syntax::{Kind, Token, for_each_member};
use crate::missing::{Markers, is_null_marker};
use crate::{DecoderPosition, Format, FormatError, ReadOptions, loosely, senml};

/// JSON strings are strays in a numeric field if they are rarer than one in this many values,
const VALUES_PER_STRAY: usize = 50;
/// or if there is only one in at least this many.
const VALUES_FOR_ONE_STRAY: usize = 10;
/// In a CSV column, a minority of words are strays if there are no more than this many different ones,
const MAX_STRAY_WORDS: usize = 3;
/// or if they are rarer than one in this many cells.
const CELLS_PER_STRAY: usize = 10;
/// A plus sign and this many digits is a telephone number.
const TELEPHONE_DIGITS: usize = 8;

/// The fields of the heads of one or more inputs, in the order first seen. Each sample comes with whether it
/// is the whole input. The schema is not open, and is empty if there is no record.
pub fn infer(options: &ReadOptions, samples: &[(&[u8], bool)]) -> Result<Schema, FormatError> {
    infer_each(&Vec::from_iter(samples.iter().map(|&(bytes, is_whole)| (options, bytes, is_whole))))
}

/// The same for samples of one format that differ in other options, such as the length of their titles.
pub fn infer_each(samples: &[(&ReadOptions, &[u8], bool)]) -> Result<Schema, FormatError> {
    let Some((options, ..)) = samples.first() else { return Ok(Schema::default()) };
    let mut fields = Fields::default();
    for &(options, bytes, is_whole) in samples {
        let mut framer = Framer::new(options, &Schema::default(), DecoderPosition::default());
        match options.format {
            Format::Json | Format::Senml => fields.survey_json(&mut framer, bytes, is_whole, options)?,
            Format::Csv => fields.survey_csv(&mut framer, bytes, is_whole, options)?,
            Format::Text if framer.next(bytes, &mut 0, is_whole)?.is_some() => {
                return Ok(Schema::new([Field::new("line", FieldType::Text)]));
            }
            Format::Text => {}
        }
    }
    // A SenML value is a float, however whole it happens to be.
    fields.tallies.iter_mut().for_each(|tally| tally.has_decimals |= options.format == Format::Senml);
    let kept = fields.tallies.iter().filter(|tally| !tally.is_unnamed || tally.values > 0);
    Ok(Schema::new(kept.map(|tally| Field::new(&tally.name, tally.kind(options.format)))))
}

#[derive(Default)]
struct Fields {
    tallies: Vec<Tally>,
    indices: HashMap<String, usize>,
    /// The first field of each loose name.
    loose: HashMap<String, usize>,
}

impl Fields {
    /// The index of `name`, which is added if new. One place is left for opening the schema.
    fn index_of(&mut self, name: &str) -> Option<usize> {
        if let Some(index) = self.indices.get(name) {
            return Some(*index);
        }
        (name != OTHER_FIELDS && self.tallies.len() < MAX_FIELDS - 1).then(|| {
            self.indices.insert(name.to_owned(), self.tallies.len());
            self.loose.entry(loosely(name)).or_insert(self.tallies.len());
            self.tallies.push(Tally { name: name.to_owned(), ..Tally::default() });
            self.tallies.len() - 1
        })
    }

    /// The field of each column. One that an earlier input spelled another way is the same field. The parts of
    /// a combined field have none.
    fn indices_of(&mut self, header: &Header, options: &ReadOptions) -> Vec<Option<usize>> {
        let known: Vec<String> = self.tallies.iter().map(|tally| tally.name.clone()).collect();
        let combined: Vec<_> = options
            .csv
            .combine
            .iter()
            .map(|it| (&it.field, header.find_parts(it).unwrap_or_default()))
            .collect();
        let columns = header.names().into_iter().zip(header.match_fields(&known)).enumerate();
        let index_of_column = |(column, (name, known)): (usize, (String, Option<usize>))| {
            let mut is_part = false;
            for (field, _) in combined.iter().filter(|(_, parts)| parts.contains(&column)) {
                self.index_of(field).into_iter().for_each(|index| self.tallies[index].is_combined = true);
                is_part = true;
            }
            if is_part { None } else { known.or_else(|| self.index_of(&name)) }
        };
        columns.map(index_of_column).collect()
    }

    fn survey_json(
        &mut self,
        framer: &mut Framer,
        bytes: &[u8],
        is_whole: bool,
        options: &ReadOptions,
    ) -> Result<(), FormatError> {
        let (mut at, missing) = (0, Markers::new(options));
        while let Some(mut frame) = framer.next(bytes, &mut at, is_whole)? {
            match framer.text(&mut frame, bytes) {
                Ok(pack) if options.format == Format::Senml => {
                    let records = senml::records_of(&pack).unwrap_or_default();
                    records.lines().for_each(|record| self.add_object(record, options, &missing));
                }
                Ok(record) => self.add_object(&record, options, &missing),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn add_object(&mut self, record: &str, options: &ReadOptions, missing: &Markers) {
        let (mut members, mut scratch, mut expected) = (Vec::new(), String::new(), 0);
        if for_each_member(record, |key, value| members.push((key, value))).is_err() {
            return;
        }
        for &(key, value) in &members {
            let name = key.content(&mut scratch);
            let is_expected = self.tallies.get(expected).is_some_and(|tally| tally.name == name);
            let known = is_expected.then_some(expected).or_else(|| self.indices.get(name).copied());
            let respelled = || self.respelled(name, &members).filter(|_| options.format == Format::Json);
            if let Some(index) = known.or_else(respelled).or_else(|| self.index_of(name)) {
                self.tallies[index].add_json(value, &options.time, missing, &mut scratch);
                expected = index + 1;
            }
        }
    }

    /// The field of which the key `name` is another spelling. Keys that share a record are different fields.
    fn respelled(&self, name: &str, members: &[(Token<'_>, Token<'_>)]) -> Option<usize> {
        let (index, mut scratch) = (*self.loose.get(&loosely(name))?, String::new());
        let is_there = |(key, _): &(Token<'_>, _)| key.content(&mut scratch) == self.tallies[index].name;
        (members.len() < MAX_FIELDS && !members.iter().any(is_there)).then_some(index)
    }

    fn survey_csv(
        &mut self,
        framer: &mut Framer,
        bytes: &[u8],
        is_whole: bool,
        options: &ReadOptions,
    ) -> Result<(), FormatError> {
        let (mut at, mut scratch) = (0, String::new());
        let (mut columns, mut first_failure, mut failures) = (None, None, 0);
        let mut may_be_title = options.csv.header != Some(false);
        while let Some(mut frame) = framer.next(bytes, &mut at, is_whole)? {
            let (record, header) = match (framer.text(&mut frame, bytes), &framer.position.header) {
                (Ok(record), Some(header)) => (record, header),
                (text, _) => {
                    first_failure = first_failure.or(text.err().map(|reason| (frame.line, reason)));
                    failures += 1;
                    continue;
                }
            };
            let record = &*record;
            may_be_title = may_be_title && header.titles.iter().skip(1).all(String::is_empty);
            if may_be_title {
                let mut cells: Vec<String> =
                    framer.csv.cells.iter().map(|cell| cell.text(record, &mut scratch).to_owned()).collect();
                // A title of one cell hides the delimiter too.
                if header.titles.len() == 1 && options.csv.delimiter.is_none() && !record.starts_with('"') {
                    cells = record.split(DELIMITERS.map(char::from)).map(str::to_owned).collect();
                }
                cells.retain(|cell| !cell.is_empty());
                if cells.len() > 1 && cells.iter().all(|cell| is_name(cell)) {
                    let problem = format!(
                        "looks like a title, and line {} like the header: {}; set `skip_lines = {}`, or else declare `schema`",
                        frame.line,
                        quote(record),
                        frame.line - 1
                    );
                    return Err(FormatError::Header { line: framer.csv.header_line, problem });
                }
                // A title may have a second line.
                may_be_title = cells.len() == 1 && header.titles.len() > 1;
            }
            let (indices, rules) = columns.get_or_insert_with(|| {
                let indices = self.indices_of(header, options);
                for (index, title) in indices.iter().zip(&header.titles) {
                    if let Some(index) = index {
                        self.tallies[*index].is_unnamed =
                            title.is_empty() && options.csv.header != Some(false);
                    }
                }
                (indices, CellRules::new(options, header.delimiter))
            });
            for (cell, index) in framer.csv.cells.iter().zip(&*indices) {
                if let Some(index) = index {
                    self.tallies[*index].add_cell(cell.text(record, &mut scratch), rules);
                }
            }
        }
        match (columns, first_failure, &framer.position.header) {
            (None, Some((line, reason)), Some(header)) if failures > 1 => Err(FormatError::Header {
                line: framer.csv.header_line,
                problem: format!(
                    "is {}, and no row fits it (line {line}: {reason}); set `skip_lines` if a title comes first",
                    quote(header.titles.join(&char::from(header.delimiter).to_string()))
                ),
            }),
            _ => Ok(()),
        }
    }
}

/// What was seen in one field.
#[derive(Default)]
struct Tally {
    name: String,
    /// A CSV column with no name, which is dropped if it also has no values.
    is_unnamed: bool,
    /// It is made of several CSV columns, which hold a date and a time.
    is_combined: bool,
    /// All but nulls.
    values: usize,
    bools: usize,
    numbers: usize,
    /// Values that a numeric field copes with, but that do not make a field numeric: `"12"`, or `inf`.
    near_numbers: usize,
    times: usize,
    strings: usize,
    /// Different CSV cells that are neither numbers nor times, up to one more than [`MAX_STRAY_WORDS`].
    words: Vec<String>,
    /// JSON strings that are null unless the field is text. They are not among `values`.
    has_marker_strings: bool,
    has_nested: bool,
    has_decimals: bool,
    /// A whole number that a float would round.
    has_wide_int: bool,
    /// Digits that would lose something as a number, such as `007`.
    has_code: bool,
}

impl Tally {
    fn add_json(&mut self, value: Token<'_>, time: &TimeFormat, missing: &Markers, scratch: &mut String) {
        if matches!(value.kind, Kind::String { .. }) {
            let text = value.content(scratch).trim_ascii();
            if is_null_marker(text) || missing.has(text) {
                self.has_marker_strings = true;
                return;
            }
        }
        self.values += usize::from(value.kind != Kind::Null);
        match value.kind {
            Kind::Null => {}
            Kind::Bool => self.bools += 1,
            Kind::Number => {
                self.numbers += 1;
                self.note_digits(value.text);
            }
            Kind::Nested { .. } => self.has_nested = true,
            Kind::String { .. } => {
                let text = value.content(scratch);
                self.strings += 1;
                match fast_float2::parse::<f64, _>(text) {
                    Ok(number) => {
                        self.near_numbers += 1;
                        if number.is_finite() {
                            self.note_digits(text);
                        }
                    }
                    Err(_) => self.note_time(text, time),
                }
            }
        }
    }

    fn add_cell(&mut self, cell: &str, rules: &CellRules) {
        let negative = with_ascii_minus(cell.trim_ascii());
        let text = negative.as_deref().unwrap_or(cell.trim_ascii());
        if rules.is_missing(cell) || is_null_marker(text) {
            return;
        }
        self.values += 1;
        let number = match rules.mark(text) {
            // An ambiguous number keeps its field numeric, so that its rejection names the setting.
            Mark::Comma | Mark::Ambiguous => fast_float2::parse::<f64, _>(text.replace(',', ".")).ok(),
            _ => fast_float2::parse(text).ok(),
        };
        match (number, text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes()) {
            (Some(_), [b'0', b'0'..=b'9', ..]) => self.has_code = true,
            (Some(_), [b'0'..=b'9' | b'.' | b',', ..]) => {
                self.numbers += 1;
                self.has_code |=
                    text.starts_with('+') && text.len() > TELEPHONE_DIGITS && text.parse::<i128>().is_ok();
                self.note_digits(text);
            }
            (Some(_), _) => self.near_numbers += 1,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => self.bools += 1,
            _ if rules.time.parse_standard(text).is_some() => self.times += 1,
            _ if self.words.len() <= MAX_STRAY_WORDS && !self.words.iter().any(|word| word == text) => {
                self.words.push(text.to_owned())
            }
            _ => {}
        }
    }

    fn note_digits(&mut self, number: &str) {
        if !number.bytes().skip(usize::from(number.starts_with(['-', '+']))).all(|byte| byte.is_ascii_digit())
        {
            self.has_decimals = true;
        } else if number.len() > f64::DIGITS as usize {
            self.has_wide_int |=
                !number.parse::<i64>().is_ok_and(|whole| whole as f64 as i128 == i128::from(whole));
        }
    }

    fn note_time(&mut self, text: &str, time: &TimeFormat) {
        // After one value that is no time, the field is no timestamp.
        self.times += usize::from(self.times + 1 == self.values && time.parse_standard(text).is_some());
    }

    /// Whether all but `fitting` of the values are better rejected than given a wider type. Mixed JSON keeps
    /// each value's type, while mixed CSV becomes text, in which "9" is above "10".
    fn has_only_strays(&self, fitting: usize, format: Format) -> bool {
        let strays = self.values - fitting;
        match format {
            Format::Csv => {
                strays < fitting
                    && (self.words.len() <= MAX_STRAY_WORDS || strays * CELLS_PER_STRAY < self.values)
            }
            _ => {
                strays * VALUES_PER_STRAY < self.values || strays == 1 && self.values >= VALUES_FOR_ONE_STRAY
            }
        }
    }

    fn kind(&self, format: Format) -> FieldType {
        let strays_are_rare = self.has_only_strays(self.numbers + self.near_numbers, format);
        match self.values {
            _ if self.is_combined => FieldType::Timestamp,
            0 if self.has_marker_strings => FieldType::Text,
            0 => FieldType::Json,
            _ if self.has_nested => FieldType::Json,
            _ if self.has_code => FieldType::Text,
            all if all == self.bools => FieldType::Bool,
            all if all == self.times => FieldType::Timestamp,
            _ if format == Format::Csv && self.has_only_strays(self.times, format) => FieldType::Timestamp,
            _ if self.numbers > 0 && strays_are_rare => match (self.has_decimals, self.has_wide_int) {
                (false, _) => FieldType::Int,
                (true, false) => FieldType::Float,
                (true, true) => FieldType::Json,
            },
            all if all == self.strings || format == Format::Csv => FieldType::Text,
            _ => FieldType::Json,
        }
    }
}
