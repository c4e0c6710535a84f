//! Writing to a pipe, a terminal or a device. Any of them may block, so a thread does it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread;
use std::time::Duration;

use garua_record::Batch;
use garua_stage::{Sink, StageError};
use tokio::sync::{mpsc, oneshot};

use crate::adapting::require_flushed;
use crate::lines::LineEncoder;

/// A sink has at most one batch in the queue, so only sinks that share a thread ever fill it.
const MAX_QUEUED_BATCHES: usize = 16;

/// How long to wait for room in a descriptor that another program has made non-blocking.
const RETRY_AFTER: Duration = Duration::from_millis(1);

/// The lines come back once written, so that their buffer is used again.
type Outcome = io::Result<Vec<u8>>;

/// A thread that writes one batch after another. It ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct WriterThread {
    queue: mpsc::Sender<(Vec<u8>, oneshot::Sender<Outcome>)>,
}

pub(crate) struct ThreadedSink {
    /// What errors call the output.
    name: String,
    thread: WriterThread,
    encoder: LineEncoder,
    /// Not yet given to the thread.
    lines: Vec<u8>,
    writing: Option<Pin<Box<dyn Future<Output = Outcome> + Send>>>,
}

impl WriterThread {
    /// The thread calls `open`, because opening a named pipe waits for its reader.
    pub(crate) fn spawn(open: impl Fn() -> io::Result<File> + Send + 'static) -> Result<Self, StageError> {
        let (queue, mut queued) = mpsc::channel::<(Vec<u8>, oneshot::Sender<Outcome>)>(MAX_QUEUED_BATCHES);
        let run = move || {
            let mut file = open();
            while let Some((lines, done)) = queued.blocking_recv() {
                let outcome = match &mut file {
                    Ok(file) => write_patiently(file, &lines).map(|()| lines),
                    Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
                };
                // The sink may have been dropped meanwhile.
                let _ = done.send(outcome);
            }
        };
        match thread::Builder::new().name("garua-writer".to_owned()).spawn(run) {
            Ok(_) => Ok(Self { queue }),
            Err(error) => Err(StageError(format!("cannot start a thread to write with: {error}"))),
        }
    }

    async fn write(self, lines: Vec<u8>) -> Outcome {
        let stopped = || io::Error::other("its writing thread has stopped");
        let (done, outcome) = oneshot::channel();
        self.queue.send((lines, done)).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

fn write_patiently(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY_AFTER),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl ThreadedSink {
    pub(crate) fn new(name: String, thread: WriterThread, encoder: LineEncoder) -> Self {
        Self { name, thread, lines: encoder.header(), encoder, writing: None }
    }

    pub(crate) fn adapt(&mut self, encoder: LineEncoder) -> Result<(), StageError> {
        require_flushed(self.writing.is_none())?;
        if encoder.header() != self.encoder.header() {
            self.lines.extend(encoder.header());
        }
        self.encoder = encoder;
        Ok(())
    }
}

impl Sink for ThreadedSink {
    fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        if self.writing.is_none() && !self.lines.is_empty() {
            self.writing = Some(Box::pin(self.thread.clone().write(take(&mut self.lines))));
        }
        let Some(writing) = &mut self.writing else { return Poll::Ready(Ok(())) };
        let outcome = ready!(writing.as_mut().poll(task));
        self.writing = None;
        self.lines = outcome.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => StageError(format!("{} was closed", self.name)),
            _ => StageError(format!("cannot write to {}: {error}", self.name)),
        })?;
        self.lines.clear();
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        Ok(self.encoder.encode(batch, &mut self.lines))
    }
}
