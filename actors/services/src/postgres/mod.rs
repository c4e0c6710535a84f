//! PostgreSQL. Rows travel as JSON in a parameter, so no value is ever part of a statement, and the server converts
//! each to its column's type.

pub(crate) mod sink;
pub(crate) mod source;

use std::error::Error as _;
use std::time::Duration;

use garua_plan::form::{Key, Kind, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::suggest::{printable, quote};
use garua_stage::{Facts, Host};
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Error, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::driven::Driven;
use crate::peer::{CONNECT_TIMEOUT, Peer, unescaped};
use crate::{Fault, Tls, inspect_credentials};

/// With [`LOGIN_KEYS`](crate::LOGIN_KEYS), they name a table.
pub(crate) const TABLE_KEYS: &[Key] = &[
    required(
        "url",
        Kind::Text,
        "\"postgres://garua@db.example.org/plant\"",
        "The server, user and database.",
    ),
    required("table", Kind::Text, "\"readings\"", "NAME or SCHEMA.NAME, exactly as written."),
];

/// A longer name would be cut, and could then stand for another.
const MAX_NAME_BYTES: usize = 63;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A connection that is silent for this long is probed, and given up if it stays so for as long again.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) peer: Peer,
    database: Option<String>,
    /// With its schema if that was given, as it stands in a statement.
    pub(crate) name: String,
    /// Empty, or the same with a dot after it.
    schema_prefix: String,
}

/// `name` as it stands in a statement.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The same, provided that PostgreSQL can have it.
fn identifier(name: &str, setting: &Setting) -> Result<String, PlanError> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains('\0') {
        let cause = format!(
            "{} cannot be a name in PostgreSQL, where one has 1 to {MAX_NAME_BYTES} bytes",
            quote(name)
        );
        return Err(setting.error(cause).with_fix("choose another"));
    }
    Ok(quoted(name))
}

impl Table {
    pub(crate) fn read(settings: &Settings) -> Result<Self, PlanError> {
        let schemes = [("postgres", 5432, false), ("postgresql", 5432, false)];
        let mut peer = Peer::read(settings, &schemes, "postgres://user@host:5432/database")?;
        let (path, query) = peer.rest.split_once('?').unwrap_or((&peer.rest, ""));
        let database = path.strip_prefix('/').filter(|name| !name.is_empty()).map(unescaped);
        match query {
            "" | "sslmode=disable" => {}
            "sslmode=require" | "sslmode=verify-ca" | "sslmode=verify-full" => {
                peer.credentials.tls.get_or_insert_with(Tls::default);
            }
            _ => {
                return Err(settings
                    .error_at("url", "it has parameters")
                    .with_fix("use the keys `user`, `password` and `tls`"));
            }
        }
        peer.rest = path.to_owned();
        if peer.credentials.user.is_none() {
            return Err(settings.error_at("url", "it names no user").with_fix("add one, or the key `user`"));
        }
        let setting: Setting = settings.require("table", "\"readings\"")?;
        let written: String = setting.read()?;
        let (schema_prefix, table) = match written.split_once('.') {
            Some((schema, table)) => (identifier(schema, &setting)? + ".", table),
            None => (String::new(), &*written),
        };
        Ok(Self {
            peer,
            database,
            name: schema_prefix.clone() + &identifier(table, &setting)?,
            schema_prefix,
        })
    }

    /// It outlasts a failover to another server.
    fn identity(&self) -> String {
        format!(
            "{} in {}",
            self.name,
            self.database.as_ref().or(self.peer.credentials.user.as_ref()).map_or("", |name| name)
        )
    }

    pub(crate) async fn connect(&self, host: &Host) -> Result<Driven<Client>, Fault> {
        let (credentials, mut config) = (&self.peer.credentials, Config::new());
        config.host(&self.peer.host).port(self.peer.port).application_name("garua");
        config.keepalives_idle(QUIET).keepalives_interval(QUIET / 3).tcp_user_timeout(2 * QUIET);
        credentials.user.iter().for_each(|user| _ = config.user(user));
        credentials.password(host)?.iter().for_each(|password| _ = config.password(password));
        self.database.iter().for_each(|name| _ = config.dbname(name));
        let client = match &credentials.tls {
            None => {
                let (client, connection) = timeout(CONNECT_TIMEOUT, config.connect(NoTls)).await??;
                Driven::new(client, connection)
            }
            Some(tls) => {
                let tls = MakeRustlsConnect::new(tls.client(host).map_err(Fault::refusal)?);
                let (client, connection) =
                    timeout(CONNECT_TIMEOUT, config.ssl_mode(SslMode::Require).connect(tls)).await??;
                Driven::new(client, connection)
            }
        };
        // A time with no zone is in UTC, and a writer that is cut off must not keep its locks.
        client.batch_execute("SET TimeZone = 'UTC'; SET idle_in_transaction_session_timeout = '60s'").await?;
        Ok(client)
    }
}

/// Refuses a stage that the server refuses, or whose table is missing. One that is away may be back in time.
pub(crate) fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let (facts, table) = (inspect_credentials(settings, host)?, Table::read(settings)?);
    let creates = settings.get("create")?.unwrap_or(false);
    let probe = async {
        let client = table.connect(host).await?;
        Ok::<_, Fault>(creates || exists(&client, &table.name).await?)
    };
    // The caller may be within a runtime, or outside any.
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        let outcome = runtime.block_on(async { timeout(PROBE_TIMEOUT, probe).await.ok() });
        runtime.shutdown_background();
        outcome
    };
    match std::thread::scope(|scope| scope.spawn(run).join()) {
        Ok(Some(Ok(false))) => {
            let error = settings.error_at("table", format!("there is no table {}", table.identity()));
            Err(error.with_fix("make it, or on a sink set `create = true`"))
        }
        Ok(Some(Err(fault))) if fault.is_refusal => Err(settings.error_at("url", printable(&fault.cause))),
        _ => Ok(facts),
    }
}

async fn exists(client: &Client, name: &str) -> Result<bool, Error> {
    client.query_one("SELECT to_regclass($1) IS NOT NULL", &[&name]).await?.try_get(0)
}

/// The server's own words, where it has spoken.
fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => {
            said.detail().map_or(said.message().to_owned(), |detail| format!("{}: {detail}", said.message()))
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        // Those of connections, deadlocks, resources, locks, shutdowns and the system.
        const PASSING_CLASSES: [&str; 7] = ["08", "25", "40", "53", "55", "57", "58"];
        let of_io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        let is_refusal = match (error.code(), of_io) {
            (Some(state), _) => !PASSING_CLASSES.iter().any(|class| state.code().starts_with(class)),
            (None, Some(cause)) => cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
            (None, None) => !error.is_closed(),
        };
        Self { is_refusal, ..Self::passing(describe(&error)) }
    }
}
