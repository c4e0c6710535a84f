//! SenML packs (RFC 8428, and the form of its drafts) as flat records.

use std::collections::{HashMap, HashSet};

use garua_record::limits::{BATCH_RECORDS, MAX_RECORD_BYTES};
use garua_record::number::{parse_float, write_float, write_int};
use garua_record::suggest::quote;
use garua_record::time::{RANGE, now, write_rfc3339};

use crate::json::string::write_string;
use crate::json::syntax::{Kind, Token, for_each_member, skip_space};

const BASE_NAME_FIELD: &str = "base_name";
const TIME_FIELD: &str = "ts";
/// A smaller time counts from the pack's arrival.
const FIRST_ABSOLUTE_SECONDS: f64 = (1 << 28) as f64;
/// As seconds this is past the year 5000, so senders that write such times count milliseconds.
const FIRST_MILLISECONDS: f64 = 1e11;
/// That of RFC 8428, and the same with the further units of RFC 8798.
const VERSIONS: [std::ops::RangeInclusive<f64>; 2] = [0.0..=10.0, 26.0..=26.0];
/// A base name is written once in a pack, but in each of its records.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_RECORD_BYTES;

/// Appends a JSON object and a line break for each base name and time in `pack`, or nothing if the pack is
/// at fault. Relative times count from the pack's `epoch_ms,` prefix, or else from `now_micros`.
pub fn senml_to_json_lines(pack: &[u8], now_micros: i64, out: &mut Vec<u8>) -> Result<(), String> {
    let text = simdutf8::basic::from_utf8(pack).map_err(|_| "the SenML pack is not UTF-8")?;
    let (arrival, text) = split_prefix(text.trim_start_matches('\u{feff}').trim_ascii());
    let mut resolver = Resolver { arrival: arrival.unwrap_or(now_micros), ..Resolver::default() };
    let entries = match text.as_bytes().first() {
        Some(b'[') => text,
        Some(b'{') => {
            let head = resolver.take_bases(text)?;
            head.entries.ok_or("a SenML pack is an array, or an object with an array \"e\"")?.text
        }
        _ => {
            return Err(format!(
                "{} is not a SenML pack, which is written like [{{\"n\":\"temp\",\"v\":20.5}}]",
                quote(text)
            ));
        }
    };
    for_each_item(entries, |entry| resolver.add(entry))?;
    for record in resolver.records {
        out.extend_from_slice(&record.text);
        out.extend_from_slice(b"}\n");
    }
    Ok(())
}

/// The records of a pack that has arrived just now, a line each.
pub(crate) fn records_of(pack: &str) -> Result<String, String> {
    let mut lines = Vec::new();
    senml_to_json_lines(pack.as_bytes(), now(), &mut lines)?;
    String::from_utf8(lines).map_err(|error| error.to_string())
}

fn split_prefix(text: &str) -> (Option<i64>, &str) {
    let split = text.split_once(',').and_then(|(millis, pack)| {
        Some((Some(millis.parse::<i64>().ok()?.saturating_mul(1000)), pack.trim_ascii_start()))
    });
    split.unwrap_or((None, text))
}

fn for_each_item(array: &str, mut visit: impl FnMut(&str) -> Result<(), String>) -> Result<(), String> {
    let bytes = array.as_bytes();
    let whole = Token::at(array, 0).map_err(|fault| fault.describe(bytes))?;
    if !array.starts_with('[') || whole.text.len() < array.len() {
        return Err(format!("{} is not one array of SenML records", quote(array)));
    }
    let mut at = skip_space(bytes, 1);
    while at < bytes.len() - 1 {
        let item = Token::at(array, at).map_err(|fault| fault.describe(bytes))?;
        visit(item.text)?;
        at = skip_space(bytes, skip_space(bytes, at + item.text.len()) + 1);
    }
    Ok(())
}

/// The base fields in force, and the records so far.
#[derive(Default)]
struct Resolver {
    arrival: i64,
    base_name: String,
    base_unit: String,
    base_time: f64,
    base_value: Option<Number>,
    base_sum: Option<Number>,
    records: Vec<Record>,
    /// The number of each base name, so that a long one is not hashed for every measurement.
    base_numbers: HashMap<String, usize>,
    base_number: usize,
    /// The latest record of each base name and time.
    latest: HashMap<(usize, i64), usize>,
    output_bytes: usize,
}

/// A JSON object that lacks its closing brace.
struct Record {
    text: Vec<u8>,
    names: HashSet<String>,
}

/// The fields of one entry that are not base fields.
#[derive(Default)]
struct Entry<'a> {
    name: String,
    unit: Option<String>,
    time: f64,
    number: Option<Number>,
    sum: Option<Number>,
    /// A string or a bool.
    other_value: Option<Token<'a>>,
    entries: Option<Token<'a>>,
}

#[derive(Clone, Copy)]
enum Number {
    Int(i64),
    Float(f64),
    Missing,
}

impl Resolver {
    fn take_bases<'a>(&mut self, object: &'a str) -> Result<Entry<'a>, String> {
        let (mut members, mut entry, mut scratch) = (Vec::new(), Entry::default(), String::new());
        for_each_member(object, |key, value| members.push((key, value)))?;
        for (key, value) in members.into_iter().filter(|(_, value)| value.kind != Kind::Null) {
            let label = key.content(&mut scratch);
            self.take_member(label, value, &mut entry)
                .map_err(|cause| format!("SenML label {}: {cause}", quote(label)))?;
        }
        Ok(entry)
    }

    fn take_member<'a>(
        &mut self,
        label: &str,
        value: Token<'a>,
        entry: &mut Entry<'a>,
    ) -> Result<(), String> {
        match label {
            "bn" => {
                self.base_name = text_of(value)?;
                let next = self.base_numbers.len() + 1;
                self.base_number = match self.base_name.is_empty() {
                    true => 0,
                    false => *self.base_numbers.entry(self.base_name.clone()).or_insert(next),
                };
            }
            "bu" => self.base_unit = text_of(value)?,
            "bt" => self.base_time = Number::of(value)?.as_float(),
            // The drafts had this label for a bool.
            "bv" | "vb" if value.kind == Kind::Bool => entry.other_value = Some(value),
            "vb" => return Err(format!("{} is neither true nor false", quote(value.text))),
            "bv" => self.base_value = Some(Number::of(value)?),
            "bs" => self.base_sum = Some(Number::of(value)?),
            "bver" => {
                let version = Number::of(value)?.as_float();
                if !VERSIONS.iter().any(|known| known.contains(&version)) {
                    return Err(format!("version {version} is later than that of RFC 8428"));
                }
            }
            "n" => entry.name = text_of(value)?,
            "u" => entry.unit = Some(text_of(value)?),
            "t" => entry.time = Number::of(value)?.as_float(),
            "v" => entry.number = Some(Number::of(value)?),
            "s" => entry.sum = Some(Number::of(value)?),
            "vs" | "vd" | "sv" => entry.other_value = text_of(value).map(|_| Some(value))?,
            "e" => entry.entries = Some(value),
            _ if label.ends_with('_') => return Err("it must be understood, and is unknown".to_owned()),
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, object: &str) -> Result<(), String> {
        let entry = self.take_bases(object)?;
        let name = [&entry.name, entry.unit.as_ref().unwrap_or(&self.base_unit)]
            .into_iter()
            .find(|name| !name.is_empty())
            .map_or("value", String::as_str);
        // An entry with base fields alone names no measurement, and a base unit may be long.
        let is_empty = entry.number.is_none() && entry.other_value.is_none() && entry.sum.is_none();
        if is_empty && entry.name.is_empty() {
            return Ok(());
        }
        let (name, time, mut value) = (name.to_owned(), self.resolve_time(entry.time)?, Vec::new());
        match (entry.number, entry.other_value) {
            (Some(_), Some(_)) => return Err(format!("the measurement {} has two values", quote(name))),
            (Some(number), None) => number.plus(self.base_value).write(&mut value)?,
            (None, Some(other)) => other.write_compact(&mut value),
            (None, None) if is_empty => self.base_value.unwrap_or(Number::Missing).write(&mut value)?,
            (None, None) => {}
        }
        if !value.is_empty() {
            self.set(time, &name, &value)?;
        }
        if let Some(sum) = entry.sum {
            value.clear();
            sum.plus(self.base_sum).write(&mut value)?;
            self.set(time, &format!("{name}_sum"), &value)?;
        }
        Ok(())
    }

    fn resolve_time(&self, time: f64) -> Result<i64, String> {
        let total = self.base_time + time;
        let unit = if total >= FIRST_MILLISECONDS { 1e3 } else { 1e6 };
        let origin = if total < FIRST_ABSOLUTE_SECONDS { self.arrival } else { 0 };
        let micros = [self.base_time, time].map(|part| (part * unit).round() as i64);
        let micros = micros.into_iter().try_fold(origin, i64::checked_add);
        micros
            .filter(|micros| total.is_finite() && RANGE.contains(micros))
            .ok_or_else(|| format!("the SenML time {total:?} is outside the years 1 to 9998"))
    }

    /// A name that the record of that time has already begins another record, so that no value is lost.
    fn set(&mut self, time: i64, name: &str, value: &[u8]) -> Result<(), String> {
        if [BASE_NAME_FIELD, TIME_FIELD].contains(&name) {
            return Err(format!("a measurement is named `{name}`, as a field of every SenML record is"));
        }
        let known = self.latest.get(&(self.base_number, time)).copied();
        let index = match known.filter(|index| !self.records[*index].names.contains(name)) {
            Some(index) => index,
            None => self.begin_record(time),
        };
        let record = &mut self.records[index];
        let before = record.text.len();
        record.text.push(b',');
        write_string(name, &mut record.text);
        record.text.push(b':');
        record.text.extend_from_slice(value);
        record.names.insert(name.to_owned());
        self.output_bytes += record.text.len() - before;
        match self.records.len() <= BATCH_RECORDS && self.output_bytes <= MAX_OUTPUT_BYTES {
            true => Ok(()),
            false => Err(format!(
                "the SenML pack gives more than the limit of {BATCH_RECORDS} records and {MAX_OUTPUT_BYTES} bytes"
            )),
        }
    }

    fn begin_record(&mut self, time: i64) -> usize {
        let mut text = format!("{{\"{TIME_FIELD}\":\"").into_bytes();
        write_rfc3339(time, &mut text);
        text.push(b'"');
        if !self.base_name.is_empty() {
            text.extend_from_slice(format!(",\"{BASE_NAME_FIELD}\":").as_bytes());
            write_string(&self.base_name, &mut text);
        }
        self.output_bytes += text.len();
        self.latest.insert((self.base_number, time), self.records.len());
        self.records.push(Record { text, names: HashSet::new() });
        self.records.len() - 1
    }
}

fn text_of(value: Token<'_>) -> Result<String, String> {
    match value.kind {
        Kind::String { .. } => Ok(value.content(&mut String::new()).to_owned()),
        _ => Err(format!("{} is not a string", quote(value.text))),
    }
}

impl Number {
    /// Some senders put their numbers in strings.
    fn of(value: Token<'_>) -> Result<Self, String> {
        let mut scratch = String::new();
        let text = value.content(&mut scratch).trim_ascii();
        Ok(match text.parse() {
            Ok(whole) => Self::Int(whole),
            Err(_) if text.is_empty() => Self::Missing,
            Err(_) => parse_float(text)?.map_or(Self::Missing, Self::Float),
        })
    }

    fn as_float(self) -> f64 {
        match self {
            Self::Int(whole) => whole as f64,
            Self::Float(number) => number,
            Self::Missing => f64::NAN,
        }
    }

    fn plus(self, base: Option<Self>) -> Self {
        match (self, base) {
            (_, None) => self,
            (Self::Missing, _) | (_, Some(Self::Missing)) => Self::Missing,
            (Self::Int(a), Some(Self::Int(b))) if a.checked_add(b).is_some() => Self::Int(a + b),
            (_, Some(base)) => Self::Float(self.as_float() + base.as_float()),
        }
    }

    fn write(self, out: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Int(whole) => write_int(whole, out),
            Self::Float(number) if number.is_finite() => write_float(number, out),
            Self::Float(_) => return Err("a SenML value and its base add up to infinity".to_owned()),
            Self::Missing => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}
