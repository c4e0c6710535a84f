//! Two files of records, compared record by record. Only their hashes are kept in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use crate::error::{Error, Result};

const MAX_EXAMPLES: usize = 3;
const MAX_EXAMPLE_CHARS: usize = 200;
/// A longer line is compared in pieces.
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Any,
    Same,
    /// The same among the JSON records that agree in these fields.
    PerKey(Vec<String>),
}

#[derive(Debug, Default)]
pub struct Comparison {
    expected: u64,
    lost: Faults,
    repeated: Faults,
    unexpected: Faults,
    /// Records that came before one that should precede them.
    early: Faults,
}

#[derive(Debug, Default)]
struct Faults {
    count: u64,
    /// The first few, each with its line.
    examples: Vec<String>,
}

/// The lines at which one record is expected, and how many of them have been matched.
#[derive(Default)]
struct Occurrences {
    lines: Vec<u64>,
    matched: usize,
}

struct Record<'a> {
    line: u64,
    text: &'a [u8],
    hash: u128,
    key: u128,
}

impl Comparison {
    /// A record is a line. JSON objects are equal whatever their spacing and the order of their keys.
    pub fn of(expected: &Path, found: &Path, order: &Order) -> Result<Self> {
        let mut comparison = Self::default();
        let mut known: HashMap<u128, Occurrences> = HashMap::new();
        read(expected, order, |record| {
            comparison.expected += 1;
            known.entry(record.hash).or_default().lines.push(record.line);
        })?;
        // For each key, the latest line of the expected file that has been matched, and what matched it.
        let mut latest: HashMap<u128, (u64, Option<String>)> = HashMap::new();
        let mut matched = 0;
        read(found, order, |record| {
            let Some(occurrences) = known.get_mut(&record.hash) else {
                return comparison.unexpected.add(&record);
            };
            let Some(&line) = occurrences.lines.get(occurrences.matched) else {
                return comparison.repeated.add(&record);
            };
            occurrences.matched += 1;
            matched += 1;
            if *order != Order::Any {
                let example = (comparison.early.examples.len() < MAX_EXAMPLES).then(|| record.example());
                if let Some((_, overtaker)) =
                    latest.insert(record.key, (line, example)).filter(|last| last.0 > line)
                {
                    comparison.early.count += 1;
                    comparison.early.examples.extend(overtaker);
                }
            }
        })?;
        if matched < comparison.expected {
            read(expected, order, |record| {
                let first_missing = known.get(&record.hash).and_then(|all| all.lines.get(all.matched));
                if first_missing.is_some_and(|first| *first <= record.line) {
                    comparison.lost.add(&record);
                }
            })?;
        }
        Ok(comparison)
    }

    pub fn is_exact(&self) -> bool {
        self.faults().iter().all(|(_, faults)| faults.count == 0)
    }

    pub fn summary(&self) -> String {
        let Self { expected, lost, repeated, unexpected, early } = self;
        let order = if early.count > 0 { format!(", {} out of order", early.count) } else { String::new() };
        format!(
            "of {expected} records, {} lost, {} repeated, {} unexpected{order}",
            lost.count, repeated.count, unexpected.count
        )
    }

    pub fn examples(&self) -> Vec<String> {
        let named = |(name, faults): (&str, &Faults)| -> Vec<String> {
            faults.examples.iter().take(MAX_EXAMPLES).map(|example| format!("{name} {example}")).collect()
        };
        self.faults().into_iter().flat_map(named).collect()
    }

    fn faults(&self) -> [(&'static str, &Faults); 4] {
        [
            ("lost, expected at", &self.lost),
            ("repeated at", &self.repeated),
            ("unexpected at", &self.unexpected),
            ("too early at", &self.early),
        ]
    }
}

impl Faults {
    fn add(&mut self, record: &Record) {
        self.count += 1;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(record.example());
        }
    }
}

impl Record<'_> {
    fn example(&self) -> String {
        let text = String::from_utf8_lossy(self.text);
        let start: String = text.chars().take(MAX_EXAMPLE_CHARS).collect();
        format!("line {}: {start}{}", self.line, if start.len() < text.len() { "..." } else { "" })
    }
}

fn read(path: &Path, order: &Order, mut take: impl FnMut(Record)) -> Result<()> {
    let mut file = BufReader::new(File::open(path).map_err(Error::file("read", path))?);
    let mut bytes = Vec::new();
    for line in 1.. {
        bytes.clear();
        if (&mut file)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .map_err(Error::file("read", path))?
            == 0
        {
            break;
        }
        let text = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let mut object = text
            .trim_ascii_start()
            .starts_with(b"{")
            .then(|| serde_json::from_slice::<Value>(text).ok())
            .flatten();
        object.iter_mut().for_each(Value::sort_all_objects);
        let hash_of = |value: &Value| xxh3_128(value.to_string().as_bytes());
        let key = match (order, &object) {
            (Order::PerKey(fields), Some(object)) => {
                let missing = |field| {
                    Error::Failed(format!("line {line} of {} has no field {field:?}", path.display()))
                };
                let values =
                    fields.iter().map(|field| object.get(field).cloned().ok_or_else(|| missing(field)));
                hash_of(&values.collect::<Result<Value>>()?)
            }
            (Order::PerKey(_), None) => {
                return Err(Error::Failed(format!(
                    "line {line} of {} is no JSON object, so it has no key",
                    path.display()
                )));
            }
            _ => 0,
        };
        take(Record { line, text, hash: object.as_ref().map_or_else(|| xxh3_128(text), hash_of), key });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(expected: &str, found: &str, order: Order) -> Comparison {
        let folder = tempfile::tempdir().unwrap();
        let [expected, found] = [("expected", expected), ("found", found)].map(|(name, words)| {
            std::fs::write(folder.path().join(name), words.replace(' ', "\n")).unwrap();
            folder.path().join(name)
        });
        Comparison::of(&expected, &found, &order).unwrap()
    }

    #[test]
    fn tells_lost_from_repeated_from_unexpected() {
        let comparison = compare("a b b c d", "d b a a x", Order::Any);
        assert_eq!(comparison.summary(), "of 5 records, 2 lost, 1 repeated, 1 unexpected");
        let examples = [
            "lost, expected at line 3: b",
            "lost, expected at line 4: c",
            "repeated at line 4: a",
            "unexpected at line 5: x",
        ];
        assert_eq!(comparison.examples(), examples);
    }

    #[test]
    fn order_counts_only_where_it_is_asked_for() {
        let (a1, a2, b1) = (r#"{"k":"a","n":1}"#, r#"{"k":"a","n":2}"#, r#"{"k":"b","n":1}"#);
        let exact = |found: [&str; 3]| {
            [Order::Any, Order::PerKey(vec!["k".into()]), Order::Same]
                .map(|order| compare(&[a1, a2, b1].join(" "), &found.join(" "), order).is_exact())
        };
        assert_eq!(exact([r#"{"n":1,"k":"a"}"#, a2, b1]), [true, true, true]);
        assert_eq!(exact([b1, a1, a2]), [true, true, false]);
        assert_eq!(exact([a2, a1, b1]), [true, false, false]);
        assert_eq!(compare("a b c", "c a b", Order::Same).examples(), ["too early at line 1: c"]);
    }
}
