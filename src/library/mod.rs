//! Users' own stages. Their records, settings and state are plain serde types, so that nothing of the runtime shows.

mod operator;
mod sink;
mod source;

use std::process::ExitCode;

use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Field, FieldType, Schema};
use garua_stage::StageType;
use serde::de::DeserializeOwned;

use crate::failure::Failure;
pub use operator::Operator;
pub use sink::Sink;
pub use source::{Read, Source};

const CONFIG: Key = optional("config", Kind::Any, "{ limit = 3 }", "Its own settings.");

/// Any error. Its text is shown to whoever runs the plan.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The type of a field, as in a plan's `schema`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    Bool,
    Int,
    Float,
    Text,
    /// RFC 3339 text, or milliseconds since the Unix epoch. A stage is given the text.
    Timestamp,
    Json,
}

/// The whole command line, with stages of your own beside the built-in ones.
///
/// A name has letters, digits, `-` and `_`, and serves for at most one source, one operator and one sink.
#[derive(Default)]
#[must_use]
pub struct Garua {
    types: Vec<StageType>,
}

impl Garua {
    pub fn new() -> Self {
        Self::default()
    }

    /// Plans can then have an operator with `type = name`. It takes the place of a built-in one of that name, so a
    /// later release cannot change what your plans mean.
    pub fn operator<O: Operator>(self, name: &'static str) -> Self {
        self.with(operator::stage_type::<O>(name))
    }

    /// As [`Self::operator`], for a source.
    pub fn source<S: Source>(self, name: &'static str) -> Self {
        self.with(source::stage_type::<S>(name))
    }

    /// As [`Self::operator`], for a sink.
    pub fn sink<S: Sink>(self, name: &'static str) -> Self {
        self.with(sink::stage_type::<S>(name))
    }

    fn with(mut self, added: StageType) -> Self {
        self.types.push(added);
        self
    }

    /// Does what the process's arguments say. Call it from a plain `main`: it starts its own async runtime, sets
    /// the process's `tracing` subscriber, and may run this binary again with other arguments.
    #[must_use]
    pub fn main(self) -> ExitCode {
        match self.check_names() {
            Ok(()) => crate::command_line::main(self.types),
            Err(cause) => Failure::usage(format!("this binary's own stages: {cause}")).report(),
        }
    }

    fn check_names(&self) -> Result<(), String> {
        for (at, added) in self.types.iter().enumerate() {
            garua_plan::validate_name(added.name)?;
            if self.types[..at].iter().any(|other| other.name == added.name && other.role() == added.role()) {
                return Err(format!("two {}s have the name `{}`", added.role(), added.name));
            }
        }
        Ok(())
    }
}

fn schema_of(fields: &[(&str, Type)]) -> Schema {
    let kind = |kind| match kind {
        Type::Bool => FieldType::Bool,
        Type::Int => FieldType::Int,
        Type::Float => FieldType::Float,
        Type::Text => FieldType::Text,
        Type::Timestamp => FieldType::Timestamp,
        Type::Json => FieldType::Json,
    };
    Schema::new(fields.iter().map(|(name, own)| Field::new(*name, kind(*own))))
}

/// A stage's `config` table, which is known to be a `C`.
#[derive(Clone)]
struct Config(serde_json::Value);

impl Config {
    fn read<C: DeserializeOwned>(settings: &Settings) -> Result<Self, PlanError> {
        let written = settings.setting("config").map(|setting| setting.json());
        // With no table, `C` may be `()` or a struct whose fields all have defaults.
        let none = || {
            if C::deserialize(&serde_json::Value::Null).is_ok() { ().into() } else { serde_json::json!({}) }
        };
        let config = Self(written.unwrap_or_else(none));
        config.get::<C>().map_err(|error| settings.error_at("config", error.to_string()))?;
        Ok(config)
    }

    fn get<C: DeserializeOwned>(&self) -> Result<C, Error> {
        Ok(C::deserialize(&self.0)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Nowhere;

    impl Sink for Nowhere {
        type Config = ();
        type Input = ();

        fn open((): ()) -> Result<Self, Error> {
            Ok(Self)
        }

        fn write(&mut self, _: Vec<()>) -> Result<(), Error> {
            Ok(())
        }
    }

    #[test]
    fn a_name_may_be_a_built_in_one_but_neither_an_inner_one_nor_given_twice() {
        let with = |names: &[&'static str]| {
            names.iter().copied().fold(Garua::new(), Garua::sink::<Nowhere>).check_names()
        };
        assert_eq!(with(&["file", "mine"]), Ok(()));
        assert_eq!(with(&["mine", "mine"]), Err("two sinks have the name `mine`".to_owned()));
        assert!(with(&["@outbox"]).is_err_and(|cause| cause.contains("@outbox")));
    }
}
