//! What can be told of a file with no plan: how to read it, and its records.

use std::ops::ControlFlow;
use std::path::Path;

use garua_formats::{
    Combination, DecimalMark, Decoded, Decoder, Format, TimeGuess, infer, loosely, record_json,
};
use garua_record::time::{DAY, TimeFormat, TimeUnit, now};
use garua_record::{Field, FieldType, Schema, Value};
use garua_stage::Host;

use super::content::Content;
use super::scan::scan;
use super::{decimal_marks, listing, sample, stage_error, times};
use crate::dialect::{Dialect, HEAD_BYTES};
use crate::format_keys::is_tsv;

/// A whole number in a field with such a name may count from the Unix epoch.
const TIME_NAMES: [&str; 6] = ["ts", "t", "time", "timestamp", "epoch", "datetime"];
/// The years 2000 to 2100, in which such a number must lie.
const LIKELY_TIMES: std::ops::Range<i64> = 10_957 * DAY..47_482 * DAY;
/// Numbers that instruments write when they have no reading.
const LIKELY_MARKERS: [f64; 9] = [-99.0, -99.9, -200.0, -999.0, -999.9, -9999.0, -32768.0, 9999.0, 99999.0];

type NamedUnit = (&'static str, TimeUnit);

/// The files that a path names, read with no settings.
pub struct FileTable {
    files: Vec<String>,
    dialect: Dialect,
    /// As inferred. It is empty if there is no record.
    pub schema: Schema,
}

/// The settings that read a file, and what reading it with them gave.
pub struct Description {
    pub format: Format,
    pub schema: Schema,
    pub combine: Vec<Combination>,
    pub has_decimal_commas: bool,
    pub time: Option<TimeField>,
    /// What the data leaves open, each with the setting that settles it.
    pub doubts: Vec<String>,
    /// Numbers that probably stand for missing values.
    pub likely_markers: Vec<f64>,
    pub records: u64,
    pub rejected: u64,
    pub first_rejection: Option<String>,
    /// The counts are of all the file, and not of its start.
    pub is_whole: bool,
}

pub struct TimeField {
    pub name: String,
    pub pattern: Option<String>,
    pub unit: Option<&'static str>,
    /// How far a record is behind an earlier one at most, in microseconds.
    pub disorder: i64,
}

impl FileTable {
    /// The format is told from the content, where the extension leaves room.
    pub fn open(path: &str, host: &Host) -> Result<Self, String> {
        let files = listing::list(path, host).map_err(|problem| stage_error(problem).0)?;
        let first = Path::new(&files[0]);
        let head = Content::open(first, None, false).and_then(|mut content| content.read(0, 4 * HEAD_BYTES));
        let head = head.map_err(|error| stage_error(listing::unreadable(first, &error)).0)?;
        let mut dialect = Dialect::by_default(format_of(first, &head));
        dialect.options.csv.delimiter = is_tsv(first).then_some(b'\t');
        let mut table = Self { files, dialect, schema: Schema::default() };
        table.infer().map(|()| table)
    }

    fn infer(&mut self) -> Result<(), String> {
        self.schema = sample::schema(&self.files, &self.dialect, None)?.unwrap_or_default();
        Ok(())
    }

    pub fn format(&self) -> Format {
        self.dialect.options.format
    }

    /// Gives `visit` each record as a JSON object of `schema`'s fields. A record that cannot be read is an error.
    pub fn read(&self, schema: &Schema, mut visit: impl FnMut(Vec<u8>)) -> Result<(), String> {
        // With no field to fill, a text file's decoder would fail before it finds that there is no line.
        let (fallback, mut dialect, mut failure) =
            (Schema::new([Field::new("line", FieldType::Text)]), self.dialect.clone(), None);
        let schema =
            if schema.fields().is_empty() && self.format() == Format::Text { &fallback } else { schema };
        dialect.options.time.pattern = times::pattern_of(&self.files, &dialect, schema)?;
        let is_whole = scan(&self.files, &dialect, schema, |decoded| {
            (0..decoded.lines.len()).for_each(|row| visit(record_json(schema, &decoded.columns, row)));
            failure = first_failure(&decoded);
            if failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let too_long = || format!("it is longer than the limit of {} bytes", super::scan::MAX_SCANNED_BYTES);
        if is_whole { Ok(()) } else { Err(failure.unwrap_or_else(too_long)) }
    }

    /// Each field's first value, as it is written.
    fn first_values(&self) -> Result<Vec<String>, String> {
        let is_flat = |field: &Field| field.kind != FieldType::Json;
        let as_text = |it: &Field| Field::new(&it.name, if is_flat(it) { FieldType::Text } else { it.kind });
        let mut values = Vec::new();
        scan(
            &self.files,
            &self.dialect,
            &Schema::new(self.schema.fields().iter().map(as_text)),
            |decoded| {
                let first = decoded.columns.iter().map(|column| {
                    let mut texts = (0..column.len()).map(|row| column.value(row));
                    texts.find_map(
                        |value| if let Value::Text(text) = value { Some(text.to_owned()) } else { None },
                    )
                });
                values = first.map(Option::unwrap_or_default).collect();
                ControlFlow::Break(())
            },
        )?;
        Ok(values)
    }

    /// A column of dates and, right before or after it, one of times of day.
    fn date_and_clock(&self) -> Result<Option<Combination>, String> {
        let is_time = |text: &str| {
            TimeFormat::default().parse_standard(text).is_some() || TimeGuess::default().observe(text)
        };
        let values = self.first_values()?;
        let is_pair = |pair: &[usize; 2]| {
            let [date, clock] = pair.map(|at| &values[at]);
            is_time(date) && !clock.is_empty() && is_time(&format!("{date} {clock}"))
        };
        let neighbours =
            (1..values.len()).map(|at| [at - 1, at]).chain((1..values.len()).map(|at| [at, at - 1]));
        let at = neighbours.into_iter().find(is_pair).filter(|_| self.format() == Format::Csv);
        let is_free = |name: &&str| self.schema.names().all(|taken| loosely(taken) != loosely(name));
        let field = ["ts", "date_time"].into_iter().find(is_free).map(str::to_owned);
        let parts = |pair: [usize; 2]| pair.map(|at| self.schema.fields()[at].name.clone()).into();
        Ok(at.zip(field).map(|(at, field)| Combination { field, parts: parts(at) }))
    }

    /// The first field that counts from the Unix epoch, with its unit.
    fn epoch_field(&self) -> Result<Option<(String, NamedUnit)>, String> {
        let unit_of = |text: &str| {
            let is_likely = |unit| {
                let micros = TimeFormat { unit, ..TimeFormat::default() }.parse(text);
                micros.is_ok_and(|micros| LIKELY_TIMES.contains(&micros))
            };
            TimeUnit::NAMED.into_iter().find(|(_, unit)| is_likely(*unit))
        };
        let is_named = |field: &Field| {
            let name = field.name.to_lowercase();
            matches!(field.kind, FieldType::Int | FieldType::Float)
                && name.split(['_', ' ']).any(|word| TIME_NAMES.contains(&word))
        };
        let mut numbers =
            self.schema.fields().iter().zip(self.first_values()?).filter(|(it, _)| is_named(it));
        Ok(numbers.find_map(|(field, value)| Some((field.name.clone(), unit_of(&value)?))))
    }

    /// Dates whose day and month cannot be told apart stay text.
    fn doubts(&mut self) -> Result<Vec<String>, String> {
        let is_wanted = |field: &Field| matches!(field.kind, FieldType::Text | FieldType::Timestamp);
        let findings = times::survey(&self.files, &self.dialect, &self.schema, is_wanted)?;
        let mut doubts = Vec::new();
        for (field, finding) in self.schema.fields().to_vec().into_iter().zip(findings) {
            if let Some(ambiguity) = finding.guess.ambiguity() {
                doubts.push(format!(
                    "`{}` is left as text: {ambiguity}, and its type to \"timestamp\"",
                    field.name
                ));
                self.schema.set(Field::new(field.name, FieldType::Text));
            }
        }
        Ok(doubts)
    }
}

fn first_failure(decoded: &Decoded) -> Option<String> {
    decoded.failures.first().map(|failure| format!("line {}: {}", failure.line, failure.reason))
}

/// Files named `.txt` or `.csv` hold all kinds of things.
fn format_of(path: &Path, head: &[u8]) -> Format {
    let is_whole = head.len() < 4 * HEAD_BYTES;
    let fits = |format, least_fields| {
        let options = Dialect::by_default(format).options_for(&Schema::default(), head);
        let schema = infer(&options, &[(head, is_whole)]).unwrap_or_default();
        let decoded = Decoder::new(&options, &schema).decode(head, is_whole, usize::MAX);
        let has_values = schema.fields().iter().any(|field| field.kind != FieldType::Text);
        schema.fields().len() >= least_fields
            && (format != Format::Csv || has_values)
            && decoded.is_ok_and(|decoded| decoded.lines.len() > 4 * decoded.failures.len())
    };
    match Format::of_extension(path) {
        // Any array of objects would pass for an empty pack.
        _ if fits(Format::Senml, 2) && is_only_senml(head, is_whole) => Format::Senml,
        Some(format) if format != Format::Text => format,
        _ if fits(Format::Json, 1) => Format::Json,
        _ if fits(Format::Csv, 2) => Format::Csv,
        _ => Format::Text,
    }
}

/// Whether, read as plain JSON, it has no key but SenML's, and one that names its measurements.
fn is_only_senml(head: &[u8], is_whole: bool) -> bool {
    const LABELS: &str = "bn bt bu bv bs bver ver e n u v vs vb vd sv s t ut";
    let keys = infer(&Dialect::by_default(Format::Json).options, &[(head, is_whole)]).unwrap_or_default();
    keys.names().all(|key| LABELS.split(' ').any(|label| label == key))
        && (keys.fields().is_empty() || keys.names().any(|key| ["e", "n", "bn"].contains(&key)))
}

/// What reading one field through has shown.
#[derive(Clone, Default)]
struct Profile {
    nulls: u64,
    latest: Option<i64>,
    disorder: i64,
    /// How often each of [`LIKELY_MARKERS`] came, and the least and greatest of the other numbers.
    markers: [u64; LIKELY_MARKERS.len()],
    range: Option<(f64, f64)>,
}

impl Profile {
    fn add(&mut self, value: Value<'_>) {
        let number = match value {
            Value::Null => {
                self.nulls += 1;
                return;
            }
            Value::Timestamp(micros) => {
                let latest = self.latest.map_or(micros, |latest| latest.max(micros));
                (self.latest, self.disorder) = (Some(latest), self.disorder.max(latest - micros));
                return;
            }
            Value::Int(whole) => whole as f64,
            Value::Float(number) => number,
            _ => return,
        };
        match LIKELY_MARKERS.iter().position(|marker| *marker == number) {
            Some(marker) => self.markers[marker] += 1,
            None => {
                self.range = Some(
                    self.range.map_or((number, number), |(low, high)| (low.min(number), high.max(number))),
                )
            }
        }
    }

    /// Whether the marker came more than once, and far from all other values.
    fn has_marker(&self, marker: usize) -> bool {
        let value = LIKELY_MARKERS[marker];
        let is_far =
            |(low, high): (f64, f64)| if value < 0.0 { low > value / 2.0 } else { high < value / 2.0 };
        self.markers[marker] > 1 && self.range.is_none_or(is_far)
    }
}

/// Works out how to read the files that `path` names, and tries it on them.
pub fn describe_file(path: &str, host: &Host) -> Result<Description, String> {
    let mut table = FileTable::open(path, host)?;
    if table.schema.fields().is_empty() {
        return Err(format!("{path} has no record to infer from"));
    }
    if let Some(combination) = table.date_and_clock()? {
        table.dialect.options.csv.combine.push(combination);
        table.infer()?;
    }
    let doubts = table.doubts()?;
    let has_times = table.schema.fields().iter().any(|field| field.kind == FieldType::Timestamp);
    let epoch = if has_times { None } else { table.epoch_field()? };
    if let Some((name, (_, unit))) = &epoch {
        table.schema.set(Field::new(name, FieldType::Timestamp));
        table.dialect.options.time.unit = *unit;
    }
    let FileTable { files, mut dialect, mut schema } = table;
    dialect.options.time.pattern = times::pattern_of(&files, &dialect, &schema)?;
    decimal_marks::refuse_late_commas(&files, &dialect, &schema)?;
    let marks = Vec::from_iter(decimal_marks::marks(&files, &dialect, &schema).map(|(_, mark)| mark));
    let has_decimal_commas = !marks.is_empty() && marks.iter().all(|mark| *mark == DecimalMark::Comma);
    dialect.options.csv.decimal_comma = has_decimal_commas.then_some(true);

    let mut profiles = vec![Profile::default(); schema.fields().len()];
    let (mut records, mut rejected, mut first_rejection) = (0, 0, None);
    let is_whole = scan(&files, &dialect, &schema, |decoded| {
        records += decoded.lines.len() as u64;
        rejected += decoded.failures.len() as u64;
        first_rejection = first_rejection.take().or_else(|| first_failure(&decoded));
        for (profile, column) in profiles.iter_mut().zip(&decoded.columns) {
            (0..column.len()).for_each(|row| profile.add(column.value(row)));
        }
        ControlFlow::Continue(())
    })?;

    // As the time field, one with nulls or times to come would have its records rejected.
    let can_be_time =
        |profile: &Profile| profile.nulls == 0 && profile.latest.is_some_and(|latest| latest < now() + DAY);
    let time =
        schema.fields().iter().zip(&profiles).find(|(_, it)| can_be_time(it)).map(|(field, profile)| {
            TimeField {
                name: field.name.clone(),
                pattern: dialect.options.time.pattern.clone(),
                unit: epoch.as_ref().map(|(_, (unit, _))| *unit),
                disorder: profile.disorder,
            }
        });
    if let Some((name, _)) = epoch.filter(|_| time.is_none()) {
        // Without a `time` key nothing says its unit.
        schema.set(Field::new(name, FieldType::Json));
    }
    let is_likely = |marker: &usize| {
        dialect.options.missing.is_some() && profiles.iter().any(|it| it.has_marker(*marker))
    };
    Ok(Description {
        likely_markers: (0..LIKELY_MARKERS.len()).filter(is_likely).map(|at| LIKELY_MARKERS[at]).collect(),
        format: dialect.options.format,
        combine: dialect.options.csv.combine,
        has_decimal_commas,
        schema,
        time,
        doubts,
        records,
        rejected,
        first_rejection,
        is_whole,
    })
}
