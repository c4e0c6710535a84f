//! Reading a lookup's table, from files or from PostgreSQL.

use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::TryStreamExt;
use garua_formats::{Decoder, Format, ReadOptions};
use garua_plan::form::names;
use garua_plan::{PlanError, Settings};
use garua_record::limits::BATCH_RECORDS;
use garua_record::{Column, Row, Schema};
use garua_stage::{
    Define, Facts, Host, Keys, Opening, ReadRequest, SourceDefinition, SourceEvent, SourceSetup, StageError,
    StageType, Timing,
};

use crate::{Fault, Link, postgres};

const MAX_TABLE_BYTES: usize = 256 << 20;

/// What a row costs beyond its values and its key.
const ROW_OVERHEAD_BYTES: usize = 64;

#[derive(Clone)]
pub(super) struct Origin {
    pub(super) schema: Schema,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Files(Arc<SourceDefinition>, String),
    Postgres(Box<postgres::Table>),
}

#[derive(Default)]
pub(super) struct Table {
    rows: HashMap<Box<[u8]>, Row>,
    bytes: usize,
    /// Rows whose key a later row has too.
    replaced: usize,
}

/// The `file` source if `from` is of that type, provided that it takes all the keys.
fn file_type(from: &Settings) -> Result<Option<&'static StageType>, PlanError> {
    let is_file = from
        .require::<garua_plan::Setting>("type", "\"file\"")?
        .choose(&[("file", true), ("postgres", false)])?;
    let mut types = garua_connectors::STAGE_TYPES.iter().filter(|_| is_file);
    let file = types.find(|it| it.name == "file" && matches!(it.define, Define::Source(_)));
    let keys = match file {
        Some(file) => names(file.own_keys()),
        None => [names(postgres::TABLE_KEYS), names(crate::LOGIN_KEYS), vec!["schema"]].concat(),
    };
    from.allow_only(&Vec::from_iter(keys.into_iter().filter(|key| *key != "follow").chain(["type"])))?;
    Ok(file)
}

impl Origin {
    pub(super) fn inspect(from: &Settings, host: &Host) -> Result<Facts, PlanError> {
        file_type(from)?.and_then(|file| file.inspect).unwrap_or(postgres::inspect)(from, host)
    }

    pub(super) fn read(from: &Settings, facts: &Facts) -> Result<Self, PlanError> {
        let lacks_fields =
            || from.error("nothing tells the table's fields").with_fix("declare them in its `schema`");
        if let Some(Define::Source(define)) = file_type(from)?.map(|file| file.define) {
            let source = define(&SourceSetup::alone(from, &Timing::default(), facts))?;
            source.schema.names().next().ok_or_else(lacks_fields)?;
            return Ok(Self {
                schema: source.schema.clone(),
                place: Place::Files(Arc::new(source), from.require("path", "")?),
            });
        }
        let schema = SourceSetup::declared_schema(from)?.ok_or_else(lacks_fields)?;
        Ok(Self { schema, place: Place::Postgres(Box::new(postgres::Table::read(from)?)) })
    }

    /// Tries until it succeeds. One row that cannot be read fails the whole, since its key would pass for unknown.
    pub(super) async fn load(&self, key: &[usize], host: &Host, link: &Link) -> Result<Table, StageError> {
        loop {
            let loaded = match &self.place {
                Place::Postgres(table) => query(table, &self.schema, key, host).await,
                Place::Files(source, _) => {
                    let (source, key, host) = (source.clone(), key.to_vec(), host.clone());
                    let read = tokio::task::spawn_blocking(move || read_files(&source, &key, &host)).await;
                    read.map_err(|error| StageError(error.to_string()))?
                }
            };
            match loaded {
                Ok(table) => {
                    link.works_as(format!("has {} rows of {self}", table.rows.len()));
                    if table.replaced > 0 {
                        link.report(&format!(
                            "{} rows have the key of a later one, which counts",
                            table.replaced
                        ));
                    }
                    return Ok(table);
                }
                Err(fault) => tokio::time::sleep(link.fails(&fault)?).await,
            }
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Files(_, path) => formatter.write_str(path),
            Place::Postgres(table) => write!(formatter, "{} at {}", table.name, table.peer),
        }
    }
}

impl Table {
    pub(super) fn get(&self, key: &[u8]) -> Option<&Row> {
        self.rows.get(key)
    }

    fn add(&mut self, columns: &[Column], rows: usize, key: &[usize]) -> Result<(), Fault> {
        let keys = Keys::of_fields(columns, key, rows);
        for row in 0..rows {
            let (key, values) = (keys.get(row).bytes, Row::of(columns, row));
            self.bytes += ROW_OVERHEAD_BYTES + key.len() + values.size_bytes();
            self.replaced += usize::from(self.rows.insert(key.into(), values).is_some());
        }
        match self.bytes <= MAX_TABLE_BYTES {
            true => Ok(()),
            false => {
                Err(Fault::refusal(format!("the table needs more than the limit of {MAX_TABLE_BYTES} bytes")))
            }
        }
    }
}

fn read_files(definition: &SourceDefinition, key: &[usize], host: &Host) -> Result<Table, Fault> {
    let (mut source, mut table) =
        ((definition.open)(&Opening::alone(host)).map_err(Fault::refusal)?, Table::default());
    let request =
        ReadRequest { max_records: BATCH_RECORDS, partition: None, peek: false, due: 0, spacing: 0.0 };
    while let Poll::Ready(event) = source.poll_read(&mut Context::from_waker(Waker::noop()), &request) {
        match event.map_err(Fault::refusal)? {
            SourceEvent::Records(records) => {
                if let Some(reject) = records.rejects.first() {
                    return Err(Fault::refusal(format!("{}: {}", reject.origin, reject.reason)));
                }
                table.add(&records.columns, records.lines.len(), key)?;
            }
            SourceEvent::Ended => return Ok(table),
            _ => {}
        }
    }
    Err(Fault::refusal("its files have no end"))
}

async fn query(
    origin: &postgres::Table,
    schema: &Schema,
    key: &[usize],
    host: &Host,
) -> Result<Table, Fault> {
    let (client, mut table) = (origin.connect(host).await?, Table::default());
    let columns = Vec::from_iter(schema.names().map(postgres::quoted)).join(", ");
    let statement = format!("SELECT to_json(it.*)::text FROM (SELECT {columns} FROM {}) it", origin.name);
    let mut rows = pin!(client.query_raw(&statement, [0_i32; 0]).await?);
    let mut decoder = Decoder::new(&ReadOptions::new(Format::Json), schema);
    while let Some(row) = rows.try_next().await? {
        let line = row.try_get::<_, &str>(0)?.replace(['\n', '\r'], " ") + "\n";
        let decoded = decoder.decode(line.as_bytes(), true, usize::MAX).map_err(Fault::refusal)?;
        if let Some(failure) = decoded.failures.first() {
            return Err(Fault::refusal(format!("a row cannot be read: {}", failure.reason)));
        }
        table.add(&decoded.columns, decoded.lines.len(), key)?;
    }
    Ok(table)
}
