//! How a key of a plan describes itself, for forms and for `garua stages`.
//!
//! The list that describes a table's keys is also the one by which others are refused.
//!
//! ```
//! use garua_plan::form::{Key, Kind, optional, required};
//!
//! const KEYS: &[Key] = &[
//!     required("every", Kind::Duration, "\"10s\"", "The length of a period."),
//!     optional("limit", Kind::Integer, "5", "How many records of a period pass.").by_default("1"),
//! ];
//! ```

/// One key of a table. Its example and default are written in TOML.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub need: Need,
    pub example: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
    /// The words that it takes: all of them, or for a [`Kind::Bool`] those beside `true` and `false`.
    pub choices: &'static [&'static str],
    /// The keys of its table. With another kind than [`Kind::Table`], that table is its long form.
    pub keys: &'static [Key],
    /// It applies only if this other key is set, and to one of these words if there are any.
    pub only_with: Option<(&'static str, &'static [&'static str])>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Optional,
    Required,
    /// Exactly one of a table's alternatives must be set.
    Alternative,
}

/// What a key's value is. A lone value may stand for a list of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Texts,
    /// Where a node finds a password: `{ env = "NAME" }` or `{ file = "PATH" }`.
    Secret,
    Path,
    Integer,
    Number,
    Bool,
    Duration,
    Size,
    Choice,
    Expression,
    Expressions,
    /// An expression that is true or false.
    Condition,
    Field,
    Fields,
    /// A table of names and expressions.
    Computed,
    /// A table of names and expressions around aggregate functions.
    Aggregates,
    /// A table of names and types.
    Schema,
    Table,
    /// Only the example tells its shape.
    Any,
}

pub const fn optional(name: &'static str, kind: Kind, example: &'static str, help: &'static str) -> Key {
    let need = Need::Optional;
    Key { name, kind, need, example, default: None, help, choices: &[], keys: &[], only_with: None }
}

pub const fn required(name: &'static str, kind: Kind, example: &'static str, help: &'static str) -> Key {
    Key { need: Need::Required, ..optional(name, kind, example, help) }
}

pub const fn alternative(name: &'static str, kind: Kind, example: &'static str, help: &'static str) -> Key {
    Key { need: Need::Alternative, ..optional(name, kind, example, help) }
}

impl Key {
    pub const fn by_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn among(self, choices: &'static [&'static str]) -> Self {
        Self { choices, ..self }
    }

    pub const fn with_keys(self, keys: &'static [Self]) -> Self {
        Self { keys, ..self }
    }

    pub const fn only_with(self, key: &'static str, words: &'static [&'static str]) -> Self {
        Self { only_with: Some((key, words)), ..self }
    }
}

pub fn names<'k>(keys: impl IntoIterator<Item = &'k Key>) -> Vec<&'static str> {
    keys.into_iter().map(|key| key.name).collect()
}
