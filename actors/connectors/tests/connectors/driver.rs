//! Checks a one-stage plan, opens the stage, and polls it as the runtime would.

use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use garua_formats::record_json;
use garua_plan::{Plan, PlanError, PlanText};
use garua_record::{Batch, Column, FieldType, Schema, Value};
use garua_stage::check::check;
use garua_stage::{
    Behaviour, Facts, Host, Opening, ReadRequest, Records, Registry, Sink, SinkDefinition, Source,
    SourceDefinition, SourceEvent, StageError,
};
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(60);

/// A folder of files, and the machine that it is on.
pub(crate) struct Folder {
    _guard: TempDir,
    pub(crate) path: PathBuf,
    pub(crate) host: Host,
}

impl Folder {
    /// Its own name looks like a pattern, which must never matter.
    pub(crate) fn new() -> Self {
        let guard = tempfile::Builder::new().prefix("data[1]").tempdir().unwrap();
        let path = guard.path().canonicalize().unwrap();
        Self { _guard: guard, host: Host::unrestricted(&path), path }
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path.join(name)).unwrap()
    }

    pub(crate) fn make_pipe(&self, name: &str) {
        rustix::fs::mkfifoat(rustix::fs::CWD, self.path.join(name), 0o600.into()).unwrap();
    }

    pub(crate) fn opening(&self) -> Opening<'_> {
        Opening::alone(&self.host)
    }

    pub(crate) fn source(&self, kind: &str, keys: &str) -> Result<(SourceDefinition, Facts), PlanError> {
        source_on(Some(&self.host), kind, keys)
    }

    pub(crate) fn open_source(&self, kind: &str, keys: &str) -> (Box<dyn Source>, Schema) {
        let (definition, _) = self.source(kind, keys).unwrap();
        ((definition.open)(&self.opening()).unwrap(), definition.schema)
    }

    /// Its input has the fields of [`batch`].
    pub(crate) fn sink(&self, kind: &str, keys: &str) -> Result<(SinkDefinition, Facts), PlanError> {
        self.sink_of("n = 'int', note = 'text'", kind, keys)
    }

    pub(crate) fn sink_of(
        &self,
        fields: &str,
        kind: &str,
        keys: &str,
    ) -> Result<(SinkDefinition, Facts), PlanError> {
        let source = format!("type = 'tcp'\nlisten = '127.0.0.1:0'\nschema = {{ {fields} }}");
        match define(Some(&self.host), &source, &format!("type = '{kind}'\n{keys}"))?.pop() {
            Some((Behaviour::Sink(sink), facts)) => Ok((sink, facts)),
            _ => panic!("the last stage is the sink"),
        }
    }

    pub(crate) fn open_sink(&self, kind: &str, keys: &str) -> Box<dyn Sink> {
        (self.sink(kind, keys).unwrap().0.open)(&self.opening()).unwrap()
    }
}

/// Without a host, nothing is inspected.
pub(crate) fn source_on(
    host: Option<&Host>,
    kind: &str,
    keys: &str,
) -> Result<(SourceDefinition, Facts), PlanError> {
    match define(host, &format!("type = '{kind}'\n{keys}"), "type = 'stdout'")?.swap_remove(0) {
        (Behaviour::Source(source, _), facts) => Ok((source, facts)),
        _ => panic!("the first stage is the source"),
    }
}

fn define(host: Option<&Host>, source: &str, sink: &str) -> Result<Vec<(Behaviour, Facts)>, PlanError> {
    let text = format!("name = 'p'\n[sources.in]\n{source}\n[sinks.out]\ninputs = ['in']\n{sink}");
    let plan = Plan::parse(&PlanText::toml(text), None)?;
    let registry = Registry::new(garua_connectors::STAGE_TYPES.iter().copied());
    let inspect = |stage| host.map_or_else(|| Ok(Facts::default()), |host| registry.inspect(stage, host));
    let facts = plan.stages.iter().map(inspect).collect::<Result<Vec<_>, _>>()?;
    let graph = check(&plan, &registry, &facts, 1)?;
    Ok(graph.stages.into_iter().map(|stage| stage.behaviour).zip(facts).collect())
}

#[track_caller]
pub(crate) fn assert_refused<T>(outcome: Result<T, impl ToString>, words: &[&str]) {
    let message = outcome.err().expect("it is refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

pub(crate) fn request(max_records: usize) -> ReadRequest {
    ReadRequest { max_records, partition: None, peek: false, due: 0, spacing: 0.0 }
}

/// For sources that never wait.
pub(crate) fn read_now(source: &mut dyn Source, request: &ReadRequest) -> Result<SourceEvent, StageError> {
    match source.poll_read(&mut Context::from_waker(Waker::noop()), request) {
        Poll::Ready(event) => event,
        Poll::Pending => panic!("the source waits"),
    }
}

#[track_caller]
pub(crate) fn records_of(event: Result<SourceEvent, StageError>) -> Records {
    match event.unwrap() {
        SourceEvent::Records(records) => records,
        _ => panic!("something ended"),
    }
}

pub(crate) fn as_json(schema: &Schema, records: &Records) -> Vec<String> {
    let json = |row| String::from_utf8(record_json(schema, &records.columns, row)).unwrap();
    (0..records.lines.len()).map(json).collect()
}

/// The good records of a source that never waits.
pub(crate) fn read_all(source: &mut dyn Source, schema: &Schema) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        match read_now(source, &request(8192)).unwrap() {
            SourceEvent::Records(records) => all.extend(as_json(schema, &records)),
            SourceEvent::PartitionBegan(..) | SourceEvent::PartitionEnded(_) => {}
            SourceEvent::Ended => return all,
        }
    }
}

/// The deadline does not poll the future once more, so a missing wake-up fails the test.
pub(crate) async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        () = tokio::time::sleep(DEADLINE) => panic!("the deadline passed"),
        outcome = future => outcome,
    }
}

pub(crate) async fn flush(sink: &mut dyn Sink) -> Result<(), StageError> {
    in_time(poll_fn(|task| sink.poll_flush(task))).await
}

pub(crate) async fn close(sink: &mut dyn Sink) -> Result<(), StageError> {
    in_time(poll_fn(|task| sink.poll_close(task))).await
}

pub(crate) async fn send(sink: &mut dyn Sink, batch: &Batch) -> Result<(), StageError> {
    flush(sink).await?;
    assert_eq!(sink.write(batch)?, []);
    flush(sink).await
}

pub(crate) fn batch(numbers: std::ops::Range<i64>, note: &str) -> Batch {
    let columns = vec![
        Column::from_values(FieldType::Int, numbers.clone().map(Value::Int)),
        Column::from_values(FieldType::Text, numbers.clone().map(|_| Value::Text(note))),
    ];
    Batch::new(columns, numbers.collect::<Vec<_>>())
}

/// The address in a status that starts `listening on`.
pub(crate) fn address_in(status: Option<String>) -> String {
    status.unwrap().strip_prefix("listening on ").unwrap().split(',').next().unwrap().to_owned()
}

/// A port that refuses connections until it is listened on, and that no other test can take meanwhile.
pub(crate) fn reserved_port() -> (tokio::net::TcpSocket, std::net::SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
