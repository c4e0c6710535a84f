//! A TOML value that knows its place, so that every complaint about it can point there.

use std::{borrow::Cow, fmt::Display, path::Path};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::source::{Source, read_text};
use crate::error::{Error, Result, unknown};

/// A value in a description, or in a file that is written like one.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    source: Source<'a>,
    pub key: &'a str,
    key_offset: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    /// Gives the whole of a TOML file to `read`.
    pub fn read_file<T>(path: &Path, read: impl FnOnce(Item) -> Result<T>) -> Result<T> {
        Item::read_source(Source::new(path, &read_text(path)?), read)
    }

    pub(super) fn read_source<T>(source: Source, read: impl FnOnce(Item) -> Result<T>) -> Result<T> {
        let table = DeTable::parse(source.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            source.error(offset, format!("not valid TOML: {}", error.message()))
        })?;
        let value = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        read(Item { source, key: "the file", key_offset: 0, value: &value })
    }

    pub fn error(&self, message: impl Display) -> Error {
        self.source.error(self.value.span().start, message.to_string())
    }

    pub fn key_error(&self, message: impl Display) -> Error {
        self.source.error(self.key_offset, message.to_string())
    }

    fn mistyped(&self, wanted: &str) -> Error {
        let found = self.value.get_ref().type_str();
        self.error(format!("{} must be {wanted}, but this is of the type {found}", self.key.escape_debug()))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn as_bool(&self) -> Option<bool> {
        self.value.get_ref().as_bool()
    }

    /// A table's entries, in the file's order.
    pub fn entries(&self) -> Result<Vec<Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.mistyped("a table"))?;
        let entries = table.iter().map(|(key, value)| Self {
            source: self.source,
            key: key.get_ref(),
            key_offset: key.span().start,
            value,
        });
        Ok(entries.collect())
    }

    /// The values of `keys`. The table may have no others, except those of `also`.
    pub fn fields<const N: usize>(&self, keys: [&str; N], also: &[&str]) -> Result<[Option<Self>; N]> {
        let mut fields = [None; N];
        for entry in self.entries()? {
            match keys.iter().position(|key| *key == entry.key) {
                Some(index) => fields[index] = Some(entry),
                None if also.contains(&entry.key) => {}
                None => {
                    return Err(entry.key_error(unknown("key", entry.key, keys.iter().chain(also).copied())));
                }
            }
        }
        Ok(fields)
    }

    pub fn elements(&self) -> Result<Vec<Self>> {
        let array = self.value.get_ref().as_array().ok_or_else(|| self.mistyped("a list"))?;
        Ok(array.iter().map(|value| Self { value, ..*self }).collect())
    }

    /// A list's elements, or else the value as a list of one.
    pub fn one_or_more(&self) -> Vec<Self> {
        self.elements().unwrap_or_else(|_| vec![*self])
    }

    /// The position of this name among `known`, or an error here that says which was probably meant.
    pub fn choose<'k>(&self, kind: &str, known: impl IntoIterator<Item = &'k str>) -> Result<usize> {
        let (name, known) = (self.text()?, Vec::from_iter(known));
        known.iter().position(|known| *known == name).ok_or_else(|| self.error(unknown(kind, &name, known)))
    }

    /// A string, or a number or boolean as text, so that `delay = 40` is told that it lacks a unit.
    pub fn text(&self) -> Result<Cow<'a, str>> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(Cow::Borrowed(text)),
            DeValue::Integer(number) => Ok(number.to_string().into()),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(value) => Ok(value.to_string().into()),
            _ => Err(self.mistyped("a string")),
        }
    }

    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        parse(&self.text()?).map_err(|problem| self.error(format!("{}: {problem}", self.key)))
    }
}
