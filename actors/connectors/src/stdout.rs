//! The `stdout` sink.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use garua_plan::{PlanError, Settings};
use garua_record::Schema;
use garua_stage::{Define, SinkDefinition, StageError, StageType, running};
use parking_lot::Mutex;

use crate::format_keys::{ESCAPE_FORMULAS, LINE_FORMAT};
use crate::lines::LineFormat;
use crate::threaded_sink::{ThreadedSink, WriterThread};

const NAME: &str = "standard output";

pub(crate) const TYPE: StageType = StageType {
    name: "stdout",
    summary: "Writes records to its process's standard output.",
    keys: &[&[LINE_FORMAT, ESCAPE_FORMULAS]],
    define: Define::Sink(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let format = LineFormat::read(settings, input, None)?;
    let new_format = format.clone();
    Ok(SinkDefinition {
        commits: false,
        is_remote: false,
        single: format.has_header().then_some("each instance would write a CSV header"),
        tied: None,
        endpoint: Some(NAME.to_owned()),
        header: Vec::new(),
        adapt: Some(Box::new(move |sink| running::<ThreadedSink>(sink)?.adapt(new_format.encoder()?))),
        open: Box::new(move |_| {
            Ok(Box::new(ThreadedSink::new(NAME.to_owned(), shared_thread()?, format.encoder()?)))
        }),
    })
}

/// All of a process's sinks write through one thread, so their lines never interleave.
fn shared_thread() -> Result<WriterThread, StageError> {
    static THREAD: Mutex<Option<WriterThread>> = Mutex::new(None);
    let mut shared = THREAD.lock();
    if let Some(thread) = &*shared {
        return Ok(thread.clone());
    }
    // A descriptor of its own bypasses the standard library's line buffer.
    let thread = WriterThread::spawn(|| io::stdout().as_fd().try_clone_to_owned().map(File::from))?;
    Ok(shared.insert(thread).clone())
}
