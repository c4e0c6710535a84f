//! The `postgres` sink.

use std::collections::{HashMap, HashSet};

use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::suggest::quote;
use garua_record::{FieldType, Schema, Value};
use garua_stage::{Define, Host, Keys, SinkDefinition, StageType, fields};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, Transaction};

use super::{Table, describe, exists, identifier, quoted};
use crate::courier::{self, Item, Load, Packing};
use crate::driven::Driven;
use crate::{Destination, Fault, Link};

pub(crate) const TYPE: StageType = StageType {
    name: "postgres",
    summary: "Inserts or updates rows of a PostgreSQL table.",
    keys: &[
        super::TABLE_KEYS,
        &[
            optional(
                "upsert",
                Kind::Fields,
                "[\"sensor\"]",
                "The columns of a unique index; a row with the same values there is updated.",
            ),
            optional("create", Kind::Bool, "true", "Whether it makes the table if that is missing.")
                .by_default("false"),
        ],
        crate::LOGIN_KEYS,
    ],
    define: Define::Sink(define),
    inspect: Some(super::inspect),
};

/// It lies in the schema of the sink's table.
const PROGRESS: &str = "garua_progress";

#[derive(Clone)]
struct Statements {
    create: Option<String>,
    /// Its beginning and its end. What lies between depends on the table.
    insert: [String; 2],
    fields: Schema,
    progress: String,
}

struct Inserter {
    table: Table,
    statements: Statements,
    host: Host,
    /// With the statement that inserts.
    client: Option<(Driven<Client>, String)>,
    /// How many of the refusals are those of a commit whose answer has not come.
    unconfirmed: usize,
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let (table, key) = (Table::read(settings)?, fields::list(settings, "upsert", input)?);
    let statements = Statements::new(settings, input, &table, &key)?;
    let (upserts, others) = (!key.is_empty(), input.is_open().then(|| input.fields().len() - 1));
    let packing = Packing::json(input).addressed(move |columns, row| {
        if let Some(Value::Json(object)) = others.map(|at| columns[at].value(row)) {
            return Err(format!(
                "the record has fields that the plan does not name, {}; declare the source's `schema`, or choose the fields with `keep`",
                quote(object)
            ));
        }
        let key = Vec::from_iter(key.iter().map(|at| columns[*at].slice(row, 1)));
        let is_whole = !key.is_empty() && key.iter().all(|column| column.value(0) != Value::Null);
        Ok(is_whole.then(|| Keys::new(&key, 1).get(0).bytes.to_vec()))
    });
    let definition = courier::define(packing, move |opening| {
        let (table, statements, host) = (table.clone(), statements.clone(), opening.host.clone());
        let link = Link::new(opening, &table.peer);
        Ok((Inserter { table, statements, host, client: None, unconfirmed: 0 }, link))
    });
    Ok(SinkDefinition { single: upserts.then_some("an older row could overtake a newer one"), ..definition })
}

impl Statements {
    fn new(settings: &Settings, input: &Schema, table: &Table, key: &[usize]) -> Result<Self, PlanError> {
        let (setting, name): (Setting, _) = (settings.require("table", "")?, &table.name);
        let columns: Vec<String> =
            input.names().map(|name| identifier(name, &setting)).collect::<Result<_, _>>()?;
        if columns.is_empty() {
            return Err(settings
                .error("its records have no named field")
                .with_fix("declare the source's `schema`"));
        }
        let (all, keys) =
            (columns.join(", "), Vec::from_iter(key.iter().map(|at| &*columns[*at])).join(", "));
        let rest = columns.iter().enumerate().filter(|(at, _)| !key.contains(at));
        let updates =
            Vec::from_iter(rest.map(|(_, column)| format!("{column} = excluded.{column}"))).join(", ");
        let on_conflict = match (keys.is_empty(), updates.is_empty()) {
            (true, _) => String::new(),
            (false, true) => format!(" ON CONFLICT ({keys}) DO NOTHING"),
            (false, false) => format!(" ON CONFLICT ({keys}) DO UPDATE SET {updates}"),
        };
        let declared = columns
            .iter()
            .zip(input.fields())
            .map(|(column, field)| format!("{column} {}", sql_type(field.kind)));
        let declared = declared.chain((!keys.is_empty()).then(|| format!("PRIMARY KEY ({keys})")));
        let creates = settings.get("create")?.unwrap_or(false);
        Ok(Self {
            create: bool::then(creates, || Vec::from_iter(declared).join(", ")),
            insert: [format!("INSERT INTO {name} ({all})"), on_conflict],
            fields: input.clone(),
            progress: format!("{}{PROGRESS}", table.schema_prefix),
        })
    }

    /// Each value is read as its column's type, and no other column is touched.
    async fn fitted_insert(&self, client: &Client, table: &str) -> Result<String, Fault> {
        let ask = "SELECT attname::text, format_type(atttypid, -1) FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0";
        let rows = client.query(ask, &[&table]).await?;
        let types: HashMap<String, String> =
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_, Error>>()?;
        let (mut values, mut declared) = (Vec::new(), Vec::new());
        for (name, field) in self.fields.names().zip(self.fields.fields()) {
            let missing = || {
                Fault::refusal(format!(
                    "{table} has no column {}; add it, or drop the field in a `map` stage",
                    quoted(name)
                ))
            };
            let (column, kind) = (quoted(name), types.get(name).ok_or_else(missing)?.as_str());
            // `1.0` is no integer to the server, and a cast would round `1.5`.
            let is_whole = field.kind != FieldType::Int && ["smallint", "integer", "bigint"].contains(&kind);
            values.push(if is_whole {
                format!("trim_scale({column})::text::{kind}")
            } else {
                column.clone()
            });
            declared.push(format!("{column} {}", if is_whole { "numeric" } else { kind }));
        }
        let ([start, end], values, declared) = (&self.insert, values.join(", "), declared.join(", "));
        Ok(format!("{start} SELECT {values} FROM json_to_recordset($1::json) AS it({declared}){end}"))
    }
}

fn sql_type(kind: FieldType) -> &'static str {
    match kind {
        FieldType::Bool => "boolean",
        FieldType::Int => "bigint",
        FieldType::Float => "double precision",
        FieldType::Text | FieldType::Image => "text",
        FieldType::Timestamp => "timestamptz",
        FieldType::Json => "jsonb",
    }
}

impl Destination for Inserter {
    const COMMITS: bool = true;

    fn place(&self) -> String {
        self.table.identity()
    }

    async fn deliver(&mut self, load: &mut Load) -> Result<(), Fault> {
        let (mut client, statement) = match self.client.take() {
            Some(client) => client,
            None => self.connect(load.ledger.is_some()).await?,
        };
        let transaction = client.transaction().await?;
        let progress = &self.statements.progress;
        if let Some(ledger) = &mut load.ledger {
            // It locks the writer's row too, which makes another copy of this sink wait.
            let read = format!(
                "INSERT INTO {progress} AS it VALUES ($1, 0, now()) ON CONFLICT (writer) DO UPDATE SET written_at = now() RETURNING it.records"
            );
            loop {
                let stored = transaction.query_typed(&read, &[(&ledger.writer(), Type::TEXT)]).await?;
                let stored = stored.first().map_or(Ok(0), |row| row.try_get(0))?;
                if ledger.pass_over(stored, &mut load.items) {
                    break;
                }
            }
        }
        if let (false, items) = (load.items.is_empty(), load.items.make_contiguous()) {
            load.refused.truncate(load.refused.len() - std::mem::take(&mut self.unconfirmed));
            let refused = Self::insert(&transaction, &statement, items).await?;
            self.unconfirmed = refused.len();
            load.refused.extend(refused);
        }
        if let Some(ledger) = &load.ledger {
            let write = format!("UPDATE {progress} SET records = greatest(records, $2) WHERE writer = $1");
            transaction
                .query_typed(&write, &[(&ledger.writer(), Type::TEXT), (&ledger.count(), Type::INT8)])
                .await?;
        }
        transaction.commit().await?;
        load.items.clear();
        (self.client, self.unconfirmed) = (Some((client, statement)), 0);
        Ok(())
    }
}

impl Inserter {
    async fn connect(&self, is_exact: bool) -> Result<(Driven<Client>, String), Fault> {
        let client = self.table.connect(&self.host).await?;
        if let Some(columns) = &self.statements.create {
            create_if_missing(&client, &self.table.name, columns).await?;
        } else if !exists(&client, &self.table.name).await? {
            return Err(Fault::refusal(format!(
                "there is no table {}; make it, or set `create = true`",
                self.table.name
            )));
        }
        if is_exact {
            let columns = "writer text PRIMARY KEY, records bigint NOT NULL, written_at timestamptz NOT NULL";
            create_if_missing(&client, &self.statements.progress, columns).await.map_err(|fault| Fault {
                cause: format!("to write exactly once it needs the table {PROGRESS}: {}", fault.cause),
                ..fault
            })?;
        }
        let statement = self.statements.fitted_insert(&client, &self.table.name).await?;
        Ok((client, statement))
    }

    /// Gives the rows that the server refuses. They are found by halving, each try under a savepoint.
    async fn insert(
        transaction: &Transaction<'_>,
        statement: &str,
        items: &[Item],
    ) -> Result<Vec<(usize, String)>, Error> {
        let (mut parts, mut refused) = (vec![items], Vec::new());
        while let Some(part) = parts.pop() {
            let rows = as_array(part);
            let parameters = [(&rows as _, Type::TEXT)];
            // These go out together. A deferred constraint would otherwise fail the whole commit.
            let (begun, inserted, released) = futures_util::future::join3(
                transaction.batch_execute("SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT part"),
                transaction.query_typed(statement, &parameters),
                transaction.batch_execute("RELEASE part"),
            )
            .await;
            begun?;
            match inserted {
                Ok(_) => released?,
                Err(error) if is_about_a_row(&error) => {
                    transaction.batch_execute("ROLLBACK TO part; RELEASE part").await?;
                    match (part, part.split_at(part.len() / 2)) {
                        ([only], _) => {
                            refused.push((only.row, format!("PostgreSQL refuses it: {}", describe(&error))))
                        }
                        (_, (first, second)) => parts.extend([second, first]),
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(refused)
    }
}

/// One statement cannot upsert a key twice, so only the last of each goes.
fn as_array(items: &[Item]) -> String {
    let mut keys = HashSet::new();
    let last = items.iter().rev().filter(|item| item.address.as_ref().is_none_or(|key| keys.insert(key)));
    let mut objects = Vec::from_iter(last.map(|item| String::from_utf8_lossy(&item.body)));
    objects.reverse();
    format!("[{}]", objects.join(","))
}

/// Cardinality, data, constraints, a view's check, limits, what a trigger raises, and a row's security policy.
fn is_about_a_row(error: &Error) -> bool {
    error.as_db_error().is_some_and(|said| said.routine() == Some("ExecWithCheckOptions"))
        || error.code().is_some_and(|state| {
            ["21", "22", "23", "44", "54", "P0"].iter().any(|it| state.code().starts_with(it))
        })
}

/// `IF NOT EXISTS` needs the right to create even where the table is there, and fails in a race.
async fn create_if_missing(client: &Client, name: &str, columns: &str) -> Result<(), Fault> {
    if !exists(client, name).await?
        && let Err(error) = client.batch_execute(&format!("CREATE TABLE {name} ({columns})")).await
        && !exists(client, name).await?
    {
        return Err(error.into());
    }
    Ok(())
}
