//! Typed reading of a plan's tables. Every error names its line, stage and key.

use std::ops::RangeInclusive;
use std::time::Duration;

use garua_record::suggest::{fix_for, quote};
use garua_record::time::{format_duration, parse_duration};
use garua_units::parse_size;

use crate::PlanError;
use crate::document::{Item, Value};

/// One value of a plan, and where it stands.
#[derive(Clone, Debug)]
pub struct Setting {
    stage: Option<String>,
    key: Option<String>,
    item: Item,
}

/// A table of a plan: a stage's, or one nested in it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Stands for the table itself, emptied.
    place: Setting,
    entries: Vec<(String, Item)>,
}

/// A type that a setting can be read as.
pub trait FromSetting: Sized {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError>;
}

/// A duration, written like `"10s"`, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Micros(pub i64);

/// A size, written like `"100MB"`, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size(pub u64);

impl From<Micros> for Duration {
    fn from(Micros(micros): Micros) -> Self {
        Self::from_micros(micros.unsigned_abs())
    }
}

impl Setting {
    pub(crate) fn root(item: Item) -> Self {
        Self { stage: None, key: None, item }
    }

    /// The same value as a stage's table, from which keys are counted anew.
    pub(crate) fn into_stage(self, name: &str) -> Self {
        Self { stage: Some(name.to_owned()), key: None, item: self.item }
    }

    pub fn read<T: FromSetting>(&self) -> Result<T, PlanError> {
        T::from_setting(self)
    }

    pub fn is_table(&self) -> bool {
        matches!(self.item.value, Value::Table(_))
    }

    /// The text of an SQL expression. Unlike plain text, it has a site's variables as literals.
    pub fn sql(&self) -> Result<String, PlanError> {
        self.item.sql.clone().map_or_else(|| self.read(), Ok)
    }

    /// Variables are text, and so stand in quotes even where a number is due.
    fn filled_in<T: std::str::FromStr>(&self) -> Option<T> {
        self.item.sql.as_ref().and(self.read::<String>().ok()?.parse().ok())
    }

    /// A number or truth value as it would be written.
    pub fn literal(&self) -> Option<String> {
        match self.item.value {
            Value::Bool(value) => Some(value.to_string()),
            Value::Int(number) => Some(number.to_string()),
            Value::Float(number) if number.is_finite() => Some(format!("{number:?}")),
            _ => None,
        }
    }

    /// The value as it could be written, whatever the syntax and layout of its plan.
    pub fn words(&self) -> String {
        if let Ok(table) = self.read::<Settings>() {
            let entries = table.entries().map(|(key, value)| format!("{key} = {}", value.words()));
            return format!("{{ {} }}", Vec::from_iter(entries).join(", "));
        }
        let text = || self.read::<String>().ok().map(|text| serde_json::Value::from(text).to_string());
        let list =
            |items: Vec<Self>| format!("[{}]", Vec::from_iter(items.iter().map(Self::words)).join(", "));
        self.literal().or_else(text).or_else(|| self.read().ok().map(list)).unwrap_or_default()
    }

    /// A number that JSON lacks is null.
    pub fn json(&self) -> serde_json::Value {
        let of = |item: &Item| Self::root(item.clone()).json();
        match &self.item.value {
            Value::Bool(value) => (*value).into(),
            Value::Int(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(of).collect(),
            Value::Table(entries) => entries.iter().map(|(key, item)| (key.as_str(), of(item))).collect(),
        }
    }

    /// The choice whose name this is.
    pub fn choose<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, PlanError> {
        let name: String = self.read()?;
        let choice = choices.iter().find(|(known, _)| *known == name).map(|(_, choice)| *choice);
        choice.ok_or_else(|| {
            self.error(format!("unknown value {}", quote(&name)))
                .with_fix(fix_for(&name, choices.iter().map(|(known, _)| *known)))
        })
    }

    /// An error at this value.
    pub fn error(&self, cause: impl Into<String>) -> PlanError {
        let mut error = PlanError::new(cause).at_line(self.item.line);
        error.stage = self.stage.clone();
        error.key = self.key.clone();
        error
    }

    fn wrong_type(&self, expected: &str) -> PlanError {
        let found = match &self.item.value {
            Value::Bool(value) => value.to_string(),
            Value::Int(number) => format!("the number {number}"),
            Value::Float(number) => format!("the number {number:?}"),
            Value::Text(text) => format!("the text {}", quote(text)),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
        };
        let error = self.error(format!("expected {expected}, but found {found}"));
        match &self.item.value {
            Value::Text(text) if text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok() => {
                error.with_fix("remove the quotes")
            }
            _ => error,
        }
    }
}

impl Settings {
    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, _)| name == key)
    }

    pub fn setting(&self, key: &str) -> Option<Setting> {
        self.entries.iter().find(|(name, _)| name == key).map(|(name, item)| self.child(name, item))
    }

    /// Every key with its value, in the order written.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Setting)> {
        self.entries.iter().map(|(name, item)| (name.as_str(), self.child(name, item)))
    }

    pub fn get<T: FromSetting>(&self, key: &str) -> Result<Option<T>, PlanError> {
        self.setting(key).map(|setting| setting.read()).transpose()
    }

    /// As [`Settings::get`], but a missing key is an error, whose fix is to add `key = example`.
    pub fn require<T: FromSetting>(&self, key: &str, example: &str) -> Result<T, PlanError> {
        self.get(key)?.ok_or_else(|| {
            self.error(format!("the key `{key}` is missing"))
                .with_fix(format!("add `{key} = {example}` or the like"))
        })
    }

    /// As [`Settings::get`], for a whole number in `range`.
    pub fn integer_within(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, PlanError> {
        match self.get(key)? {
            Some(number) if !range.contains(&number) => {
                Err(self.error_at(key, format!("{number} is not from {} to {}", range.start(), range.end())))
            }
            number => Ok(number),
        }
    }

    /// As [`Settings::get`], for a duration in `range`, which is in microseconds.
    pub fn duration_within(
        &self,
        key: &str,
        range: RangeInclusive<i64>,
    ) -> Result<Option<Micros>, PlanError> {
        match self.get(key)? {
            Some(Micros(micros)) if !range.contains(&micros) => {
                let [least, most] = [*range.start(), *range.end()].map(format_duration);
                Err(self.error_at(key, format!("it is not from \"{least}\" to \"{most}\"")))
            }
            duration => Ok(duration),
        }
    }

    /// The choice that the key names, if the key is there.
    pub fn choose<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, PlanError> {
        self.setting(key).map(|setting| setting.choose(choices)).transpose()
    }

    /// Refuses any key but these.
    pub fn allow_only(&self, keys: &[&str]) -> Result<(), PlanError> {
        match self.entries.iter().find(|(name, _)| !keys.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(self.error_at(name, "unknown key").with_fix(fix_for(name, keys.iter().copied())))
            }
            None => Ok(()),
        }
    }

    /// The one of `keys` that is there, with its value.
    pub fn one_of<'k>(&self, keys: &[&'k str]) -> Result<(&'k str, Setting), PlanError> {
        let mut present = keys.iter().filter_map(|key| Some((*key, self.setting(key)?)));
        match (present.next(), present.next()) {
            (Some(only), None) => Ok(only),
            (Some((first, _)), Some((second, setting))) => Err(setting
                .error(format!("`{first}` and `{second}` exclude each other"))
                .with_fix("remove one")),
            (None, _) => {
                Err(self.error("a key is missing").with_fix(format!("add one of `{}`", keys.join("`, `"))))
            }
        }
    }

    /// An error at this table.
    pub fn error(&self, cause: impl Into<String>) -> PlanError {
        self.place.error(cause)
    }

    /// An error at one of this table's keys, or at the table if it lacks the key.
    pub fn error_at(&self, key: &str, cause: impl Into<String>) -> PlanError {
        self.setting(key).as_ref().unwrap_or(&self.place).error(cause)
    }

    pub(crate) fn to_item(&self) -> Item {
        Item::new(self.place.item.line, Value::Table(self.entries.clone()))
    }

    fn child(&self, name: &str, item: &Item) -> Setting {
        let key = self.place.key.as_ref().map_or_else(|| name.to_owned(), |table| format!("{table}.{name}"));
        Setting { stage: self.place.stage.clone(), key: Some(key), item: item.clone() }
    }
}

impl FromSetting for Setting {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        Ok(setting.clone())
    }
}

impl FromSetting for Settings {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        let Value::Table(entries) = &setting.item.value else { return Err(setting.wrong_type("a table")) };
        let item = Item::new(setting.item.line, Value::Table(Vec::new()));
        let place = Setting { stage: setting.stage.clone(), key: setting.key.clone(), item };
        Ok(Self { place, entries: entries.clone() })
    }
}

impl FromSetting for String {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        match &setting.item.value {
            Value::Text(text) => Ok(text.clone()),
            _ => Err(setting.wrong_type("text in quotes")),
        }
    }
}

impl FromSetting for bool {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        match setting.item.value {
            Value::Bool(value) => Ok(value),
            _ => setting.filled_in().ok_or_else(|| setting.wrong_type("true or false")),
        }
    }
}

/// From 0 to `i64::MAX`.
impl FromSetting for u64 {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        match setting.item.value {
            Value::Int(number) if number >= 0 => Ok(number.unsigned_abs()),
            _ => (setting.filled_in().and_then(|number: i64| Self::try_from(number).ok()))
                .ok_or_else(|| setting.wrong_type("a whole number that is not negative")),
        }
    }
}

/// Always finite.
impl FromSetting for f64 {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        match setting.item.value {
            Value::Int(number) => Ok(number as f64),
            Value::Float(number) if number.is_finite() => Ok(number),
            _ => (setting.filled_in().filter(|number: &Self| number.is_finite()))
                .ok_or_else(|| setting.wrong_type("a finite number")),
        }
    }
}

impl FromSetting for Micros {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        match &setting.item.value {
            Value::Text(text) => parse_duration(text).map(Self).map_err(|cause| setting.error(cause)),
            Value::Int(0) => Ok(Self(0)),
            _ => Err(setting.wrong_type("a duration with its unit, such as \"10s\"")),
        }
    }
}

impl FromSetting for Size {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        match &setting.item.value {
            Value::Text(text) => parse_size(text).map(Self).map_err(|cause| setting.error(cause)),
            _ => Err(setting.wrong_type("a size with its unit, such as \"100MB\"")),
        }
    }
}

/// A lone value stands for a list of one.
impl<T: FromSetting> FromSetting for Vec<T> {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        let Value::List(items) = &setting.item.value else { return Ok(vec![setting.read()?]) };
        let read = |item: &Item| {
            Setting { stage: setting.stage.clone(), key: setting.key.clone(), item: item.clone() }.read()
        };
        items.iter().map(read).collect()
    }
}
