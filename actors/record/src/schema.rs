//! The names and types of a record's fields.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name of the last field of an *open* schema, one that was inferred and not declared. It holds,
/// as one JSON object, the fields of the record that the schema lacks, or null if there are none.
pub const OTHER_FIELDS: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FieldType {
    Bool,
    Int,
    Float,
    Text,
    Timestamp,
    /// Any JSON value, nested or not. Its type is known only record by record.
    Json,
    Image,
}

impl FieldType {
    /// Those that a plan may declare.
    pub const ALL: [Self; 6] = [Self::Bool, Self::Int, Self::Float, Self::Text, Self::Timestamp, Self::Json];

    /// The name that plans use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Float => "float",
            Self::Text => "text",
            Self::Timestamp => "timestamp",
            Self::Json => "json",
            Self::Image => "image",
        }
    }
}

impl fmt::Display for FieldType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A field. Any field may be null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub kind: FieldType,
}

impl Field {
    pub fn new(name: impl Into<String>, kind: FieldType) -> Self {
        Self { name: name.into(), kind }
    }
}

/// Fields in order, each name once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    fields: Vec<Field>,
}

impl Schema {
    /// Of fields with one name, the last gives the type.
    pub fn new(fields: impl IntoIterator<Item = Field>) -> Self {
        let mut schema = Self::default();
        fields.into_iter().for_each(|field| schema.set(field));
        schema
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    /// The names that a user can refer to.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str()).filter(|name| *name != OTHER_FIELDS)
    }

    /// Replaces the field of that name, or adds it after the other named fields.
    pub fn set(&mut self, field: Field) {
        match self.index_of(&field.name) {
            Some(index) => self.fields[index] = field,
            None => self.fields.insert(self.fields.len() - usize::from(self.is_open()), field),
        }
    }

    /// Whether the last field is [`OTHER_FIELDS`].
    pub fn is_open(&self) -> bool {
        self.fields.last().is_some_and(|field| field.name == OTHER_FIELDS)
    }

    /// This schema with [`OTHER_FIELDS`] at its end.
    pub fn opened(mut self) -> Self {
        self.set(Field::new(OTHER_FIELDS, FieldType::Json));
        self
    }
}
