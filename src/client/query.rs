//! `garua query`.

use garua_coordinator::api::RecordQuery;
use serde_json::{Map, Value};

use super::{Options, Session};
use crate::failure::Failure;
use crate::terminal::table;

#[derive(clap::Args)]
pub(crate) struct QueryArguments {
    plan: String,
    /// A `recent` stage
    stage: String,
    /// An SQL expression, such as "temp > 80"
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Show the latest so many [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(
    arguments: QueryArguments,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    let QueryArguments { plan, stage, condition, limit, options } = arguments;
    let session = open(options)?;
    let records = session.client.records(&plan, &stage, &RecordQuery { condition, limit })?;
    session.show(&records[..], |records| as_table(records, "no record is kept that meets this"))
}

pub(super) fn as_table(records: &[Map<String, Value>], if_empty: &str) -> String {
    let mut names: Vec<&str> = Vec::new();
    for name in records.iter().flat_map(Map::keys) {
        names.extend((!names.contains(&name.as_str())).then_some(name.as_str()));
    }
    let cell = |value: Option<&Value>| match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
    };
    let rows = Vec::from_iter(
        records.iter().map(|record| names.iter().map(|name| cell(record.get(*name))).collect()),
    );
    if rows.is_empty() { if_empty.to_owned() } else { table(&names, &rows) }
}
