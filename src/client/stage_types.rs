//! `garua stages` and `garua fields`.

use std::path::PathBuf;

use garua_coordinator::api::{Check, Field, KeyForm, KeyNeed, StageType, StageTypes};
use garua_record::suggest::{fix_for, quote};
use garua_stage::Registry;

use super::{Options, Session, inert};
use crate::failure::Failure;
use crate::plan_file;
use crate::settings::Settings;
use crate::terminal::{self, table};

#[derive(clap::Args)]
pub(crate) struct StagesArguments {
    /// Show this type's keys
    #[arg(value_name = "TYPE")]
    name: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub(crate) struct FieldsArguments {
    /// A .toml or .json file
    plan: PathBuf,
    #[command(flatten)]
    options: Options,
}

/// Where no coordinator is named, they are this binary's.
pub(crate) fn stages(
    arguments: StagesArguments,
    settings: &Settings,
    registry: &Registry,
) -> Result<(), Failure> {
    let StagesArguments { name, options: Options { json, connection } } = arguments;
    let mut all = match connection.is_named(settings)? {
        true => connection.client(settings)?.stage_types()?,
        false => StageTypes::of(registry),
    };
    if let Some(name) = &name {
        let fix = fix_for(name, all.types.iter().map(|known| &*known.name));
        all.types.retain(|known| known.name == *name);
        if all.types.is_empty() {
            return Err(Failure::usage(format!("there is no type of stage {}; {fix}", quote(name))));
        }
    }
    let row = |known: &StageType| vec![known.name.clone(), known.role.to_string(), known.summary.clone()];
    terminal::print(&match name {
        _ if json => inert(serde_json::to_string_pretty(&all))?,
        None => table(&["type", "role", "summary"], &Vec::from_iter(all.types.iter().map(row))),
        Some(_) => Vec::from_iter(all.types.iter().map(|known| describe(known, &all))).join("\n\n"),
    })
}

fn describe(known: &StageType, all: &StageTypes) -> String {
    let StageType { name, role, summary, keys } = known;
    let shared = Vec::from_iter(all.keys_of(*role).iter().map(|key| &*key.name)).join(", ");
    let keys = table(&["key", "kind", "default", "example", "meaning"], &rows(keys, ""));
    format!("{role} `{name}`: {summary}\n\n{keys}\n\nEvery {role} takes these too: {shared}.")
}

fn rows(keys: &[KeyForm], prefix: &str) -> Vec<Vec<String>> {
    let alternatives = keys.iter().filter(|key| key.need == KeyNeed::Alternative);
    let alternatives = Vec::from_iter(alternatives.map(|key| &*key.name)).join(" or ");
    let with_inner = |key: &KeyForm| {
        let default = match key.need {
            KeyNeed::Required => "(required)".to_owned(),
            KeyNeed::Alternative => format!("({alternatives})"),
            KeyNeed::Optional => key.default.clone().unwrap_or_else(|| "-".to_owned()),
        };
        let mut meaning = key.help.clone();
        if !key.choices.is_empty() {
            meaning += &format!(" It takes {}.", Vec::from_iter(key.choices.iter().map(quote)).join(", "));
        }
        if let Some(other) = &key.only_with {
            meaning +=
                &format!(" Only with {}.", format!("{} {}", other.key, other.words.join(", ")).trim_end());
        }
        let name = format!("{prefix}{}", key.name);
        let inner = rows(&key.keys, &format!("{name}."));
        [vec![name, key.kind.to_string(), default, key.example.clone(), meaning]].into_iter().chain(inner)
    };
    keys.iter().flat_map(with_inner).collect()
}

pub(super) fn fields(
    FieldsArguments { plan, options }: FieldsArguments,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    let (text, session) = (plan_file::read_text(&plan)?, open(options)?);
    let check = session.client.check(&text)?;
    session.show(&check, field_table)?;
    check
        .problem
        .map_or(Ok(()), |problem| Err(Failure::usage(format!("{}: {}", plan.display(), problem.detail))))
}

fn field_table(check: &Check) -> String {
    let list = |fields: &[Field]| {
        Vec::from_iter(fields.iter().map(|it| format!("{} {}", it.name, it.kind))).join(", ")
    };
    let rows = check.stages.iter().map(|stage| {
        let problem = stage.problem.as_ref().map(|problem| problem.cause.clone()).unwrap_or_default();
        vec![stage.name.clone(), list(stage.emits.as_ref().unwrap_or(&stage.takes)), problem]
    });
    let notes = String::from_iter(check.notes.iter().map(|note| format!("\nnote: {note}")));
    table(&["stage", "fields", "problem"], &Vec::from_iter(rows)) + &notes
}
