//! The `stdin` source.

use std::io::{self, Cursor, ErrorKind, Read};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::thread;

use encoding_rs::Encoding;
use garua_formats::{DecoderPosition, Format};
use garua_plan::{PlanError, Settings};
use garua_record::Schema;
use garua_stage::{
    Define, Facts, Host, ReadRequest, Source, SourceDefinition, SourceEvent, SourceSetup, StageError,
    StageType,
};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::mpsc;

use crate::dialect::{Dialect, HEAD_BYTES};
use crate::format_keys::{ENCODING, READING_KEYS, declared_format, read_options, read_schema, require_names};
use crate::inlet::Inlet;
use crate::unpacking::unpack;

const NAME: &str = "stdin";
const CHUNK_BYTES: usize = 128 << 10;
const MAX_QUEUED_CHUNKS: usize = 4;
/// A title, a header and a few rows.
const MAX_HEAD_LINES: usize = 40;

pub(crate) const TYPE: StageType = StageType {
    name: NAME,
    summary: "Reads standard input, under `garua run`.",
    keys: &[READING_KEYS, &[ENCODING]],
    define: Define::Source(define),
    inspect: Some(inspect),
};

/// Two readers would each get some of the bytes.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

struct StdinSource {
    dialect: Dialect,
    schema: Schema,
    /// Until the first lines have come, which tell the title and the spelling of keys.
    waiting: Option<Chunks>,
    inlet: Option<Inlet<Chunks>>,
}

/// What a thread has read. Reading standard input may block, whatever it is.
struct Chunks {
    queue: mpsc::Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let error = || settings.error_at("type", "a node gives no plan its standard input");
    host.is_attended()
        .then(Facts::default)
        .ok_or_else(|| error().with_fix("use `garua run`, or a `tcp` source"))
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let settings = setup.settings;
    let format = declared_format(settings)?.unwrap_or(Format::Json);
    let mut dialect = Dialect::new(settings, read_options(settings, format, false, &setup.timing.format)?)?;
    dialect.has_whole_heads = false;
    require_names(settings, &dialect.options)?;
    let schema = read_schema(setup, &dialect.options)?;
    let definition = SourceDefinition::live(schema.clone(), NAME.to_owned(), move |_| {
        if IS_TAKEN.swap(true, Ordering::Relaxed) {
            return Err(StageError("standard input has a reader already; use one `stdin` source".to_owned()));
        }
        let waiting = Some(Chunks::start(dialect.encoding)?);
        Ok(Box::new(StdinSource { dialect: dialect.clone(), schema: schema.clone(), waiting, inlet: None }))
    });
    Ok(SourceDefinition {
        tied: Some("it reads this process's standard input"),
        caveat: Some("cannot read a record again: its last moment of reading is lost in a crash"),
        ..definition
    })
}

impl Source for StdinSource {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        let failure = |cause: String| StageError(format!("cannot read standard input: {cause}"));
        if let Some(chunks) = &mut self.waiting {
            let is_enough = |head: &[u8]| is_telling(&self.dialect, &self.schema, head);
            ready!(chunks.poll_head(task, is_enough)).map_err(|error| failure(error.to_string()))?;
        }
        if let Some(chunks) = self.waiting.take() {
            let decoder =
                self.dialect.decoder(&self.schema, chunks.current.get_ref(), &DecoderPosition::default());
            self.inlet = Some(Inlet::new(0, NAME.into(), chunks, decoder));
        }
        let Some(inlet) = &mut self.inlet else { return Poll::Ready(Ok(SourceEvent::Ended)) };
        let records = ready!(inlet.poll_records(task, request.max_records.max(1), &self.schema));
        Poll::Ready(match inlet.error.take() {
            Some(cause) => Err(failure(cause)),
            None => Ok(records.map_or(SourceEvent::Ended, SourceEvent::Records)),
        })
    }

    fn raw(&self, row: usize) -> Option<&[u8]> {
        self.inlet.as_ref()?.raw(row)
    }
}

/// Whether no more input could show that `head` is a title. A first record is never kept waiting.
fn is_telling(dialect: &Dialect, schema: &Schema, head: &[u8]) -> bool {
    let has_record = || {
        let decoded =
            dialect.decoder(schema, head, &DecoderPosition::default()).decode(head, false, MAX_HEAD_LINES);
        decoded.is_ok_and(|decoded| !decoded.lines.is_empty())
    };
    match dialect.options.format {
        Format::Csv => {
            head.len() >= HEAD_BYTES
                || memchr::memchr_iter(b'\n', head).count() > MAX_HEAD_LINES
                || has_record()
        }
        _ => !head.is_empty(),
    }
}

impl Chunks {
    /// Joins the first chunks, until they are enough or there will be no more.
    fn poll_head(
        &mut self,
        task: &mut Context<'_>,
        is_enough: impl Fn(&[u8]) -> bool,
    ) -> Poll<io::Result<()>> {
        while !is_enough(self.current.get_ref()) {
            let Some(chunk) = ready!(self.queue.poll_recv(task)) else { break };
            self.current.get_mut().extend(chunk?);
        }
        Poll::Ready(Ok(()))
    }

    fn start(encoding: Option<&'static Encoding>) -> Result<Self, StageError> {
        let (sender, queue) = mpsc::channel(MAX_QUEUED_CHUNKS);
        let run = move || {
            if let Err(error) = forward(encoding, &sender) {
                // The source may have been dropped meanwhile.
                let _ = sender.blocking_send(Err(error));
            }
        };
        match thread::Builder::new().name("garua-stdin".to_owned()).spawn(run) {
            Ok(_) => Ok(Self { queue, current: Cursor::default() }),
            Err(error) => Err(StageError(format!("cannot start a thread to read with: {error}"))),
        }
    }

    /// Ready once the current chunk has bytes left, or there will be no more.
    fn poll_chunk(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Some(chunk) = ready!(self.queue.poll_recv(task))
        {
            self.current = Cursor::new(chunk?);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Chunks {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_chunk(task))?;
        Pin::new(&mut self.current).poll_read(task, out)
    }
}

fn forward(
    encoding: Option<&'static Encoding>,
    sender: &mpsc::Sender<io::Result<Vec<u8>>>,
) -> io::Result<()> {
    let (mut input, mut chunk) = (unpack(Box::new(io::stdin()), encoding, false)?, vec![0; CHUNK_BYTES]);
    loop {
        match input.read(&mut chunk) {
            Ok(length) if length > 0 && sender.blocking_send(Ok(chunk[..length].to_vec())).is_ok() => {}
            Ok(_) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
