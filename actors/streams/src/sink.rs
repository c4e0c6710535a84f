//! The `stream` sink.

use std::sync::Arc;
use std::task::{Context, Poll};

use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::encoding::{decode, encode};
use garua_record::{Batch, Schema};
use garua_stage::{
    Define, Fence, Host, MAY_REPEAT, Resumption, STREAM_TYPE, Sink, SinkDefinition, StageError, StageType,
    running,
};

use crate::log::{Log, Publisher};
use crate::{Budget, Streams, keys, random};

pub(crate) const TYPE: StageType = StageType {
    name: STREAM_TYPE,
    summary: "Publishes to a named stream, which other plans read.",
    keys: &[&[
        keys::NAME,
        optional("budget", Kind::Size, "\"10GB\"", "The most that the stream keeps on disk.")
            .by_default("\"1GB\""),
        optional("when_spent", Kind::Choice, "\"drop-oldest\"", "What happens once that is full.")
            .by_default("\"wait\"")
            .among(&["wait", "drop-oldest"]),
    ]],
    define: Define::Sink(define),
    inspect: Some(keys::inspect),
};

pub(crate) struct StreamSink {
    publisher: Publisher,
    /// Kept in its fences, to tell whether the records beyond one are its own.
    identity: u64,
    /// How many of the records to come the stream has from before a crash.
    written_already: u64,
    waits_because: Option<&'static str>,
    may_repeat: bool,
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    if let Some(cause) = image_in(input) {
        let error = settings.error(format!("{cause}, which a stream does not hold"));
        return Err(error.with_fix("drop the field in a `map` stage"));
    }
    let (name, budget) = (keys::stream_name(settings)?, Budget::from_settings(settings)?);
    Ok(publishing(format!("stream {name}"), input, budget, move |host| Streams::of(host)?.log(&name)))
}

pub(crate) fn image_in(schema: &Schema) -> Option<String> {
    let field = schema.fields().iter().find(|field| field.kind == garua_record::FieldType::Image)?;
    Some(format!("`{}` is an image", field.name))
}

/// A sink that appends to the log that `find` gives.
pub(crate) fn publishing(
    endpoint: String,
    input: &Schema,
    budget: Budget,
    find: impl Fn(&Host) -> Result<Arc<Log>, String> + Send + Sync + 'static,
) -> SinkDefinition {
    let (schema, adapted) = (input.clone(), input.clone());
    SinkDefinition {
        commits: true,
        is_remote: false,
        single: Some("a stream has one publisher"),
        tied: Some(keys::TIED),
        endpoint: Some(endpoint),
        header: Vec::new(),
        adapt: Some(Box::new(move |sink| {
            let StreamSink { publisher, .. } = running(sink)?;
            publisher.change(adapted.clone(), budget).map_err(StageError)
        })),
        open: Box::new(move |opening| {
            let open = || Publisher::new(find(opening.host)?, schema.clone(), budget);
            Ok(Box::new(StreamSink::new(open().map_err(StageError)?)))
        }),
    }
}

impl StreamSink {
    pub(crate) fn new(publisher: Publisher) -> Self {
        Self { publisher, identity: random(), written_already: 0, waits_because: None, may_repeat: false }
    }
}

impl Sink for StreamSink {
    fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        let cause = self.publisher.lacks_room(task.waker()).map_err(StageError)?;
        self.waits_because = cause.filter(|_| self.written_already == 0);
        if self.waits_because.is_some() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        let skipped = self.written_already.min(batch.len() as u64) as usize;
        self.written_already -= skipped as u64;
        self.publisher.append(&batch.slice(skipped, batch.len() - skipped)).map_err(StageError)?;
        Ok(Vec::new())
    }

    /// It needs no room for that.
    fn poll_close(&mut self, _task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        let end = self.publisher.end().map_err(StageError)? - self.written_already;
        let log = self.publisher.log.clone();
        let settle = Box::new(move || log.tend().map_err(StageError));
        Ok(Some(Fence { position: encode(&(self.identity, end)), settle }))
    }

    /// Records beyond those that the checkpoint holds may come out differently this time, so they are written
    /// again rather than passed over.
    fn resume(&mut self, position: &[u8], how: Resumption) -> Result<(), StageError> {
        let (identity, fence): (u64, u64) = decode(position)?;
        self.identity = identity;
        let is_own = self.publisher.claim(identity).map_err(StageError)?;
        let beyond = self.publisher.end().map_err(StageError)?.saturating_sub(fence);
        if how.replays {
            self.written_already = if is_own { beyond.min(how.held_records) } else { 0 };
            self.may_repeat = beyond > self.written_already;
        }
        Ok(())
    }

    fn advance(&mut self, watermark: i64) {
        self.publisher.advance(watermark);
    }

    fn status(&self) -> Option<String> {
        let repeats =
            self.may_repeat.then(|| format!("{MAY_REPEAT}: the stream has more than the checkpoint"));
        let waits = self.waits_because.map(|cause| format!("waits: {cause}"));
        repeats.into_iter().chain(waits).reduce(|repeats, waits| format!("{repeats}; {waits}"))
    }
}
