//! The `postgres` source, which polls a table for rows beyond the last value of a rising column.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Setting};
use garua_record::Row;
use garua_record::encoding::{decode, encode};
use garua_record::limits::BATCH_BYTES;
use garua_record::time::{DAY, MILLISECOND};
use garua_stage::{Define, Host, SourceDefinition, SourceSetup, StageType};
use tokio::time::sleep;
use tokio_postgres::Client;

use super::{Table, identifier, quoted};
use crate::intake::{self, Event, Message, Outcome, Queue, Reading};
use crate::{Fault, Feed, Link};

pub(crate) const TYPE: StageType = StageType {
    name: "postgres",
    summary: "Polls a PostgreSQL table for new rows.",
    keys: &[
        super::TABLE_KEYS,
        &[
            required("column", Kind::Text, "\"id\"", "A column whose values rise with each new row."),
            optional(
                "schema",
                Kind::Schema,
                r#"{ ts = "timestamp", sensor = "text", temp = "float" }"#,
                "The columns to read, and their types.",
            ),
            optional("every", Kind::Duration, "\"5s\"", "The pause between two polls.").by_default("\"1s\""),
            optional("start", Kind::Choice, "\"latest\"", "Where it begins when it first runs.")
                .by_default("\"earliest\"")
                .among(&["earliest", "latest"]),
        ],
        crate::LOGIN_KEYS,
    ],
    define: Define::Source(define),
    inspect: Some(super::inspect),
};

/// A page goes on to the last row that has the value of its last.
const PAGE_ROWS: usize = 2000;

const LOCK_POLL: Duration = Duration::from_millis(50);

/// Who writes to the table, or to those under a view or a partitioned table.
const WRITERS: &str = "WITH RECURSIVE tables AS (
        SELECT to_regclass($1)::oid AS id UNION
        SELECT part FROM tables JOIN (
            SELECT inhparent AS whole, inhrelid AS part FROM pg_inherits UNION ALL
            SELECT ev_class, refobjid FROM pg_rewrite JOIN pg_depend ON objid = pg_rewrite.oid AND classid = 'pg_rewrite'::regclass
        ) parts ON whole = id)
    SELECT virtualtransaction FROM pg_locks JOIN tables ON relation = id
    WHERE mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

struct TableFeed {
    poller: Poller,
    host: Host,
}

#[derive(Clone)]
struct Poller {
    table: Table,
    column: String,
    /// What to select of a row.
    wanted: String,
    every: Duration,
    starts_at_end: bool,
    /// The value of the last row given, as text. The outer `None` is a source that has not begun.
    last: Option<Option<String>>,
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (settings, table) = (setup.settings, Table::read(setup.settings)?);
    let setting: Setting = settings.require("column", "\"id\"")?;
    let every = settings.duration_within("every", 10 * MILLISECOND..=DAY)?;
    let schema = setup.schema()?;
    let named = Vec::from_iter(schema.names().map(|name| format!("it.{}", quoted(name))));
    let poller = Poller {
        wanted: if schema.is_open() { "it.*".to_owned() } else { named.join(", ") },
        column: identifier(&setting.read::<String>()?, &setting)?,
        every: every.map_or(Duration::from_secs(1), Duration::from),
        starts_at_end: settings.choose("start", &[("earliest", false), ("latest", true)])?.unwrap_or(false),
        last: None,
        table,
    };
    let origin = format!("{} of {}", poller.column, poller.table.identity());
    Ok(intake::define(Reading::of_objects(setup, schema), origin, move |opening| {
        let last = opening.position.map(decode).transpose()?.flatten();
        let feed = TableFeed { poller: Poller { last, ..poller.clone() }, host: opening.host.clone() };
        Ok((feed, Link::new(opening, &poller.table.peer)))
    }))
}

impl Feed for TableFeed {
    type Mark = Option<String>;

    const PATIENCE: Option<usize> = None;

    fn run(&mut self, queue: Queue<Self::Mark>) -> impl Future<Output = ()> + Send + 'static {
        let (mut poller, host) = (self.poller.clone(), self.host.clone());
        async move {
            while let Err(fault) = poller.poll(&host, &queue).await
                && queue.recover(&fault).await.is_ok()
            {}
        }
    }

    fn took(&mut self, value: &mut Self::Mark, _: Outcome) {
        self.poller.last = Some(value.take());
    }

    fn position(&self, _: &[Self::Mark]) -> Vec<u8> {
        encode(&self.poller.last)
    }
}

impl Poller {
    /// Ends well only with the source.
    async fn poll(&mut self, host: &Host, queue: &Queue<Option<String>>) -> Result<(), Fault> {
        let (client, table, column) =
            (self.table.connect(host).await?, self.table.name.clone(), self.column.clone());
        let probe = client.prepare(&format!("SELECT {column} FROM {table}")).await?;
        let kind = probe.columns().first().map_or(0, |column| column.type_().oid());
        let kind: String = client.query_one("SELECT format_type($1, -1)", &[&kind]).await?.try_get(0)?;
        let greatest = format!(
            "SELECT it.{column}::text FROM {table} it WHERE it.{column} IS NOT NULL ORDER BY it.{column} DESC LIMIT 1"
        );
        let is_behind = format!("SELECT coalesce($1::text::{kind} < $2::text::{kind}, true)");
        let wanted = &self.wanted;
        let page = format!(
            "SELECT it.{column}::text, (SELECT to_json(wanted.*)::text FROM (SELECT {wanted}) wanted) FROM {table} it \
             WHERE ($1::text IS NULL OR it.{column} > $1::text::{kind}) AND it.{column} <= $2::text::{kind} \
             ORDER BY it.{column} FETCH FIRST {PAGE_ROWS} ROWS WITH TIES"
        );
        let name: Arc<str> = table.into();
        let message = |value, lines: String| {
            let (partition, payload) = ((0, name.clone()), Ok(lines.into()));
            Event::Message(Message { partition, number: None, payload, details: Row::default(), mark: value })
        };
        loop {
            let until: Option<String> =
                client.query_opt(&greatest, &[]).await?.map(|row| row.try_get(0)).transpose()?;
            if self.last.is_none() && self.starts_at_end {
                self.last = Some(until.clone());
                let Ok(()) = queue.send(message(until.clone(), "[]".to_owned())).await else {
                    return Ok(());
                };
            }
            let last = self.last.clone().flatten();
            if last.is_some()
                && last != until
                && client.query_one(&is_behind, &[&until, &last]).await?.try_get(0)?
            {
                queue.link.report("the table has no value as high as the last that was read, so new rows below that are passed over");
            } else if last != until {
                self.wait_for_writers(&client, queue).await?;
                while self.read_page(&client, &page, &until, &message, queue).await? >= PAGE_ROWS {}
            }
            queue.link.works();
            sleep(self.every).await;
        }
    }

    /// Gives how many rows there were. Those of one value go together, since no position lies between them; if
    /// they are too many, all but their last part leave the position before them.
    async fn read_page(
        &mut self,
        client: &Client,
        statement: &str,
        until: &Option<String>,
        message: &(impl Fn(Option<String>, String) -> Event<Option<String>> + Sync),
        queue: &Queue<Option<String>>,
    ) -> Result<usize, Fault> {
        let mut rows = pin!(client.query_raw(statement, [&self.last.clone().flatten(), until]).await?);
        let (mut count, mut value, mut lines) = (0, None::<String>, String::new());
        loop {
            let row = rows.try_next().await?;
            let next: Option<String> = row.as_ref().map(|row| row.try_get(0)).transpose()?;
            if value.is_some() && (next != value || lines.len() >= BATCH_BYTES) {
                self.last = Some(if next == value { self.last.take().flatten() } else { value });
                let event = message(self.last.clone().flatten(), std::mem::take(&mut lines));
                queue.send(event).await.map_err(|_| Fault::passing("its source is gone"))?;
            }
            let Some(row) = row else { return Ok(count) };
            lines.extend([row.try_get(1)?, "\n"]);
            (count, value) = (count + 1, next);
        }
    }

    /// A transaction that is still open may have drawn a lower value than one that is visible. It has locked the
    /// table before that, so once those that hold the lock now have ended, no lower value can come.
    async fn wait_for_writers(&self, client: &Client, queue: &Queue<Option<String>>) -> Result<(), Fault> {
        let writers = async || -> Result<Vec<String>, Fault> {
            client.query(WRITERS, &[&self.table.name]).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
        };
        let mut open = writers().await?;
        while !open.is_empty() {
            queue
                .link
                .works_as(format!("connected to {}, and waiting for a transaction to end", self.table.peer));
            sleep(LOCK_POLL.max(self.every / 4)).await;
            let now = writers().await?;
            open.retain(|writer| now.contains(writer));
        }
        Ok(())
    }
}
