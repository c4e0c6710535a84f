//! `lookup`: adds to each record the fields of its key's row in a table, which each instance keeps in memory.

mod table;

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use garua_expr::{Expr, Failures};
use garua_plan::form::{Kind, optional, required};
use garua_plan::{Micros, PlanError, Setting, Settings};
use garua_record::time::SECOND;
use garua_record::{Batch, Column, Field, FieldType, Schema, Value};
use garua_stage::{
    Context, Define, Facts, Host, KeyedState, Keys, Opening, Operator, OperatorDefinition, StageError,
    StageType, fields,
};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::Link;
use table::{Origin, Table};

pub(crate) const TYPE: StageType = StageType {
    name: "lookup",
    summary: "Adds to each record the other fields of its key's row in a table.",
    keys: &[&[
        required(
            "from",
            Kind::Any,
            r#"{ type = "file", path = "sensors.csv", schema = { sensor = "text", room = "text" } }"#,
            "The table: the keys of a file source, or of a postgres one with its schema.",
        ),
        required("key", Kind::Fields, "[\"sensor\"]", "Fields that the records and the table both have."),
        optional(
            "refresh",
            Kind::Duration,
            "\"5m\"",
            "How often the table is read again; by default only at a start or move.",
        ),
        optional("unmatched", Kind::Choice, "\"drop\"", "What becomes of a record that has no row.")
            .by_default("\"keep\"")
            .among(&["keep", "drop", "reject"]),
    ]],
    define: Define::Informed(define),
    inspect: Some(|settings, host| Origin::inspect(&from(settings)?, host)),
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unmatched {
    Keep,
    Drop,
    Reject,
}

#[derive(Clone)]
struct Recipe {
    origin: Origin,
    /// The record's key, in the types of the table's.
    key: Vec<Expr>,
    /// Positions in the table.
    table_key: Vec<usize>,
    added: Vec<usize>,
    /// Where in the output the added fields go.
    insert_at: usize,
    refresh: Option<Duration>,
    unmatched: Unmatched,
}

struct Lookup {
    recipe: Recipe,
    surroundings: Option<(Host, Link)>,
    table: Option<Table>,
    /// With the table that it has read last, until that is taken.
    loader: Option<(JoinHandle<()>, Loaded)>,
}

type Loaded = Arc<Mutex<Option<Result<Table, StageError>>>>;

fn from(settings: &Settings) -> Result<Settings, PlanError> {
    settings.require("from", "{ type = \"file\", path = \"sensors.csv\" }")
}

fn define(settings: &Settings, input: &Schema, facts: &Facts) -> Result<OperatorDefinition, PlanError> {
    let origin = Origin::read(&from(settings)?, facts)?;
    let listed: Vec<Setting> = settings.require("key", "[\"sensor\"]")?;
    let (mut key, mut table_key) = (Vec::new(), Vec::new());
    for (position, setting) in fields::key(settings, input)?.into_iter().zip(&listed) {
        let name = &input.fields()[position].name;
        let in_table = origin.schema.index_of(name).ok_or_else(|| {
            let fix = garua_record::suggest::fix_for(name, origin.schema.names());
            setting.error(format!("the table has no field `{name}`")).with_fix(fix)
        })?;
        let converted = match (input.fields()[position].kind, origin.schema.fields()[in_table].kind) {
            // A cast would round.
            (FieldType::Float | FieldType::Json | FieldType::Text, FieldType::Int) => {
                let name = format!("\"{}\"", name.replace('"', "\"\""));
                Expr::compile(
                    &format!("CASE WHEN CAST({name} AS float) % 1 = 0 THEN CAST({name} AS int) END"),
                    input,
                )
            }
            (_, kind) => Expr::field(input, position).cast(kind),
        };
        key.push(converted.map_err(|error| fields::expression_error(setting, error))?);
        table_key.push(in_table);
    }
    if key.is_empty() {
        return Err(settings.error_at("key", "it is empty").with_fix("name the fields that both have"));
    }
    let added = Vec::from_iter((0..origin.schema.names().count()).filter(|at| !table_key.contains(at)));
    let mut schema = input.clone();
    for Field { name, kind } in added.iter().map(|at| &origin.schema.fields()[*at]) {
        if input.index_of(name).is_some() {
            let error = settings.error_at("from", format!("the records have a field `{name}` too"));
            return Err(error.with_fix("leave it out of `from.schema`, or drop it in a `map` stage"));
        }
        schema.set(Field::new(name, *kind));
    }
    let refresh = match settings.get("refresh")? {
        Some(Micros(..SECOND)) => return Err(settings.error_at("refresh", "it is shorter than \"1s\"")),
        refresh => refresh.map(Duration::from),
    };
    let choices = [("keep", Unmatched::Keep), ("drop", Unmatched::Drop), ("reject", Unmatched::Reject)];
    let unmatched = settings.choose("unmatched", &choices)?.unwrap_or(Unmatched::Keep);
    let recipe =
        Recipe { origin, key, table_key, added, insert_at: input.names().count(), refresh, unmatched };
    let make = move || Lookup { recipe: recipe.clone(), surroundings: None, table: None, loader: None };
    let mut definition = OperatorDefinition::new(schema, make);
    (definition.waits_for_outside, definition.varies) = (true, true);
    Ok(definition)
}

impl Operator for Lookup {
    type State = ();

    fn open(&mut self, opening: &Opening<'_>) -> Result<(), StageError> {
        self.surroundings = Some((opening.host.clone(), Link::new(opening, &self.recipe.origin)));
        Ok(())
    }

    /// Only the first load is waited for. Until a later one has succeeded, the table before it serves.
    fn poll_ready(
        &mut self,
        task: &mut task::Context<'_>,
        _: &Batch,
        _: &KeyedState<()>,
    ) -> Poll<Result<(), StageError>> {
        let Some((host, link)) = &self.surroundings else { return Poll::Pending };
        link.watch(task);
        let (_, loaded) = self.loader.get_or_insert_with(|| {
            let (Recipe { origin, table_key, refresh, .. }, host, link) =
                (self.recipe.clone(), host.clone(), link.clone());
            let (loaded, waker) = (Loaded::default(), task.waker().clone());
            let latest = loaded.clone();
            let load = async move {
                loop {
                    let table = origin.load(&table_key, &host, &link).await;
                    let pause = refresh.filter(|_| table.is_ok());
                    *latest.lock() = Some(table);
                    waker.wake_by_ref();
                    let Some(pause) = pause else { return };
                    tokio::time::sleep(pause).await;
                }
            };
            (tokio::spawn(load), loaded)
        });
        self.table = loaded.lock().take().transpose()?.or(self.table.take());
        if self.table.is_some() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        let (Some(table), recipe) = (&self.table, &self.recipe) else { return };
        // A value that cannot take the table's type is null here, and matches no row.
        let convert = |part: &Expr| part.evaluate(&batch.columns, batch.len(), &mut Failures::default());
        let key = Vec::from_iter(recipe.key.iter().map(convert));
        let keys = Keys::new(&key, batch.len());
        let (mut kept, mut found, mut bytes) = (Vec::new(), Vec::new(), 0);
        for row in 0..batch.len() {
            let is_whole = key.iter().all(|part| part.value(row) != Value::Null);
            match (table.get(keys.get(row).bytes).filter(|_| is_whole), recipe.unmatched) {
                (None, Unmatched::Drop) => {}
                (None, Unmatched::Reject) => {
                    context.output.reject(batch, row, "the table has no row for its key")
                }
                (matched, _) => {
                    kept.push(row as u32);
                    found.push(matched);
                    bytes += matched.map_or(0, |matched| matched.size_bytes());
                }
            }
            if row + 1 == batch.len() || bytes >= garua_record::limits::MAX_COLUMN_BYTES / 16 {
                let mut output = batch.take(std::mem::take(&mut kept));
                let added = recipe.added.iter().map(|at| {
                    let values =
                        found.iter().map(|it| it.and_then(|it| it.values().nth(*at)).unwrap_or(Value::Null));
                    Column::from_values(recipe.origin.schema.fields()[*at].kind, values)
                });
                output.columns.splice(recipe.insert_at..recipe.insert_at, added);
                context.output.emit(output);
                (found, bytes) = (Vec::new(), 0);
            }
        }
    }

    fn is_stuck(&self) -> bool {
        self.table.is_none() && self.surroundings.as_ref().is_some_and(|(_, link)| link.is_broken())
    }

    fn status(&self) -> Option<String> {
        self.surroundings.as_ref().map(|(_, link)| link.status())
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        self.loader.iter().for_each(|(task, _)| task.abort());
    }
}
