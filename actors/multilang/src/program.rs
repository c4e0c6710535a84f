//! The keys that bolts and spouts share.

use std::time::Duration;

use garua_plan::form::{Key, Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::Schema;
use garua_record::time::{HOUR, MILLISECOND};
use garua_stage::{Facts, Host, SourceSetup};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

pub(crate) const KEYS: &[Key] = &[
    required(
        "command",
        Kind::Texts,
        r#"["python3", "split.py"]"#,
        "The program and its arguments, which no shell reads.",
    ),
    required(
        "schema",
        Kind::Schema,
        "{ word = \"text\" }",
        "The values of the tuples that it emits, in order.",
    ),
    optional("config", Kind::Any, "{ threshold = 3 }", "Its conf."),
    optional("timeout", Kind::Duration, "\"1m\"", "How long it may take to answer.").by_default("\"30s\""),
];

#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) command: Vec<String>,
    pub(crate) config: Map<String, Value>,
    /// For each answer.
    pub(crate) timeout: Duration,
    /// Of the tuples that it emits.
    pub(crate) schema: Schema,
}

fn read_command(settings: &Settings) -> Result<Vec<String>, PlanError> {
    let words: Vec<String> = settings.require("command", "[\"python3\", \"split.py\"]")?;
    if words.is_empty()
        || words
            .iter()
            .any(|word| word.is_empty() || word.contains(|it: char| it.is_whitespace() || it == '\0'))
    {
        let error =
            settings.error_at("command", "it is a list of words without spaces, which no shell reads");
        return Err(
            error.with_fix("write it like [\"python3\", \"split.py\"], and pass other values in `config`")
        );
    }
    Ok(words)
}

pub(crate) fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    host.command(&read_command(settings)?).map_err(|cause| settings.error_at("command", cause))?;
    Ok(Facts::default())
}

impl Program {
    pub(crate) fn read(settings: &Settings) -> Result<Self, PlanError> {
        settings.require::<Setting>("schema", "{ word = \"text\" }")?;
        let timeout = settings.duration_within("timeout", 100 * MILLISECOND..=HOUR)?;
        let config: Option<Settings> = settings.get("config")?;
        Ok(Self {
            command: read_command(settings)?,
            config: config
                .iter()
                .flat_map(Settings::entries)
                .map(|(key, value)| (key.to_owned(), value.json()))
                .collect(),
            timeout: timeout.map_or(Duration::from_secs(30), Duration::from),
            schema: SourceSetup::declared_schema(settings)?.unwrap_or_default(),
        })
    }

    /// A tuple as a JSON object on one line.
    pub(crate) fn object(&self, tuple: &[Box<RawValue>]) -> Result<String, String> {
        let (values, fields) = (tuple.len(), self.schema.fields().len());
        if values != fields {
            return Err(format!("it emitted {values} values, but `schema` has {fields} fields"));
        }
        let members =
            self.schema.names().zip(tuple).map(|(name, value)| format!("{}:{value}", Value::from(name)));
        Ok(format!("{{{}}}", Vec::from_iter(members).join(",")).replace(['\n', '\r'], " "))
    }
}
