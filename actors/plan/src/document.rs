//! TOML and JSON as one tree of values that know their lines.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use crate::{PlanError, PlanText, Syntax};

const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub(crate) line: usize,
    pub(crate) value: Value,
    /// For a text that has had variables put in: the same with each as an SQL literal.
    pub(crate) sql: Option<String>,
}

impl Item {
    pub(crate) fn new(line: usize, value: Value) -> Self {
        Self { line, value, sql: None }
    }

    pub(crate) fn entries_mut(&mut self) -> Option<&mut Vec<(String, Item)>> {
        if let Value::Table(entries) = &mut self.value { Some(entries) } else { None }
    }

    /// With its keys in order. A number that JSON lacks becomes text, which is as wrong as the number was.
    pub(crate) fn to_json(&self) -> String {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        match &self.value {
            Value::Bool(value) => value.to_string(),
            Value::Int(number) => number.to_string(),
            Value::Float(number) if number.is_finite() => format!("{number:?}"),
            Value::Float(number) => quoted(&number.to_string()),
            Value::Text(text) => quoted(text),
            Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(Self::to_json)).join(",")),
            Value::Table(entries) => {
                let members = entries.iter().map(|(key, item)| format!("{}:{}", quoted(key), item.to_json()));
                format!("{{{}}}", Vec::from_iter(members).join(","))
            }
        }
    }
}

/// A null member counts as absent.
impl From<serde_json::Value> for Item {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let value = match json {
            Json::Bool(value) => Value::Bool(value),
            Json::Number(number) => {
                number.as_i64().map_or_else(|| Value::Float(number.as_f64().unwrap_or(0.0)), Value::Int)
            }
            Json::String(text) => Value::Text(text),
            Json::Array(items) => Value::List(items.into_iter().map(Self::from).collect()),
            Json::Object(members) => {
                let present = members.into_iter().filter(|(_, member)| !member.is_null());
                Value::Table(present.map(|(key, member)| (key, member.into())).collect())
            }
            Json::Null => Value::Table(Vec::new()),
        };
        Self::new(1, value)
    }
}

/// Where it stands makes no difference.
impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Item>),
    Table(Vec<(String, Item)>),
}

pub(crate) fn parse(plan: &PlanText) -> Result<Item, PlanError> {
    let reader = Reader::new(&plan.text);
    match plan.syntax {
        Syntax::Toml => {
            let table = DeTable::parse(&plan.text).map_err(|error| reader.toml_error(&error))?;
            reader.toml(&DeValue::Table(table.into_inner()), 0, 0)
        }
        Syntax::Json => {
            let raw = serde_json::from_str(&plan.text).map_err(|error| {
                PlanError::new(format!("invalid JSON: {error}")).at_line(error.line().max(1))
            })?;
            reader.json(raw, 0)
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|end| *end < offset)
    }

    fn toml_error(&self, error: &toml::de::Error) -> PlanError {
        let line = self.line_at(error.span().map_or(0, |span| span.start));
        let source = self.text.lines().nth(line - 1).unwrap_or_default();
        let invalid = PlanError::new(format!("invalid TOML: {}", error.message().trim())).at_line(line);
        if source.contains(['“', '”', '‘', '’']) {
            invalid.with_fix("use straight quotes")
        } else if source.contains(['\u{a0}', '\u{200b}', '\u{202f}']) {
            invalid.with_fix("the line has a no-break or zero-width space; type it anew")
        } else if source.starts_with("```") {
            invalid.with_fix("remove the Markdown fence")
        } else if source.contains('\\') {
            invalid.with_fix("put text that has backslashes in 'single quotes'")
        } else {
            invalid
        }
    }

    fn toml(&self, value: &DeValue<'_>, offset: usize, depth: usize) -> Result<Item, PlanError> {
        let line = self.line_at(offset);
        check_depth(depth, line)?;
        let value = match value {
            DeValue::Boolean(value) => Value::Bool(*value),
            DeValue::Integer(number) => {
                Value::Int(i64::from_str_radix(number.as_str(), number.radix()).or(Err(too_large(line)))?)
            }
            DeValue::Float(number) => Value::Float(number.as_str().parse().or(Err(too_large(line)))?),
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(items) => {
                let items = items.iter().map(|item| self.toml(item.get_ref(), item.span().start, depth + 1));
                Value::List(items.collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let entries = table.iter().map(|(key, item)| {
                    Ok((key.get_ref().to_string(), self.toml(item.get_ref(), key.span().start, depth + 1)?))
                });
                Value::Table(entries.collect::<Result<_, PlanError>>()?)
            }
        };
        Ok(Item::new(line, value))
    }

    /// Raw values are slices of the text, which gives their lines.
    fn json(&self, raw: &RawValue, depth: usize) -> Result<Item, PlanError> {
        let text = raw.get();
        let line = self.line_at(text.as_ptr() as usize - self.text.as_ptr() as usize);
        check_depth(depth, line)?;
        let invalid =
            |error: serde_json::Error| PlanError::new(format!("invalid JSON: {error}")).at_line(line);
        let value = match text.as_bytes().first() {
            Some(b'{') => self.json_object(serde_json::from_str(text).map_err(invalid)?, depth)?,
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
                Value::List(
                    items.into_iter().map(|item| self.json(item, depth + 1)).collect::<Result<_, _>>()?,
                )
            }
            Some(b'"') => Value::Text(serde_json::from_str(text).map_err(invalid)?),
            Some(b't' | b'f') => Value::Bool(text == "true"),
            Some(b'n') => return Err(PlanError::new("null is not allowed here").at_line(line)),
            _ if text.contains(['.', 'e', 'E']) => Value::Float(text.parse().or(Err(too_large(line)))?),
            _ => Value::Int(text.parse().or(Err(too_large(line)))?),
        };
        Ok(Item::new(line, value))
    }

    /// A null member counts as absent.
    fn json_object(&self, Members(members): Members<'_>, depth: usize) -> Result<Value, PlanError> {
        let mut seen = std::collections::HashSet::new();
        let mut entries = Vec::new();
        for (key, raw) in members.into_iter().filter(|(_, raw)| raw.get() != "null") {
            let item = self.json(raw, depth + 1)?;
            if !seen.insert(key.clone()) {
                return Err(PlanError::new(format!("the key `{key}` appears twice")).at_line(item.line));
            }
            entries.push((key, item));
        }
        Ok(Value::Table(entries))
    }
}

fn check_depth(depth: usize, line: usize) -> Result<(), PlanError> {
    match depth <= MAX_DEPTH {
        true => Ok(()),
        false => {
            Err(PlanError::new(format!("the plan nests deeper than the limit of {MAX_DEPTH}")).at_line(line))
        }
    }
}

fn too_large(line: usize) -> PlanError {
    PlanError::new("the number does not fit 64 bits").at_line(line)
}

/// An object's members in order, repeated keys included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
