//! The `stream` source.

use std::sync::Arc;
use std::task::{Context, Poll};

use garua_expr::Failures;
use garua_plan::PlanError;
use garua_plan::form::{Kind, optional};
use garua_record::encoding::{decode, encode};
use garua_record::{Batch, Origin, Schema};
use garua_stage::{
    Define, ReadRequest, Records, STREAM_TYPE, Source, SourceDefinition, SourceEvent, SourceSetup,
    StageError, StageType, Stamps, running,
};

use crate::conform::{self, Conformer};
use crate::log::{Position, Read, Start, Subscriber};
use crate::{Streams, keys};

pub(crate) const TYPE: StageType = StageType {
    name: STREAM_TYPE,
    summary: "Subscribes to a named stream, which another plan writes.",
    keys: &[&[
        keys::NAME,
        optional(
            "subscription",
            Kind::Text,
            "\"archive\"",
            "The name under which its place is kept; by default PLAN.STAGE.",
        ),
        optional("start", Kind::Choice, "\"latest\"", "Where a new subscription begins.")
            .by_default("\"earliest\"")
            .among(&["earliest", "latest"]),
        optional(
            "schema",
            Kind::Schema,
            r#"{ ts = "timestamp", sensor = "text", temp = "float" }"#,
            "The fields to read; by default the stream's.",
        ),
    ]],
    define: Define::Source(define),
    inspect: Some(keys::inspect),
};

pub(crate) struct StreamSource {
    subscriber: Subscriber,
    schema: Schema,
    /// For the records last read.
    conformer: Option<(Arc<Schema>, Conformer)>,
    stamps: Option<Stamps>,
    /// `None` if the source has a `time` key, and so its own event times.
    watermark: Option<i64>,
    told_lost: u64,
    /// Its positions in the latest checkpoint taken, and in the latest committed.
    taken: Position,
    committed: Option<Position>,
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let settings = setup.settings;
    let name = keys::stream_name(settings)?;
    let planned = setup.facts.stream.as_ref().and_then(|stream| stream.subscription.clone());
    let subscription = keys::subscription(settings)?.or(planned);
    let start = settings.choose("start", &[("earliest", Start::Oldest), ("latest", Start::Latest)])?;
    let schema = match &setup.facts.sampled {
        Some(published) if !settings.has("schema") => published.clone(),
        _ => setup.schema()?,
    };
    let keeps_times = !settings.has("time");
    let origin = format!("stream {name}, as {}", subscription.as_deref().unwrap_or_default());
    let adapted = schema.clone();
    Ok(SourceDefinition {
        schema: schema.clone(),
        replayable: true,
        is_fleeting: false,
        rereads: false,
        acknowledges: false,
        caveat: None,
        repeats: true,
        single: Some("a stream is one partition"),
        tied: Some(keys::TIED),
        endpoint: Some(origin.clone()),
        origin,
        adapt: Some(Box::new(move |source| {
            let source: &mut StreamSource = running(source)?;
            (source.schema, source.conformer) = (adapted.clone(), None);
            source.watermark = keeps_times.then(|| source.watermark.unwrap_or(i64::MIN));
            Ok(())
        })),
        open: Box::new(move |opening| {
            let saved = opening.position.map(decode).transpose()?;
            let open = || {
                let subscription = subscription.as_deref().ok_or("the subscription has no name")?;
                let log = Streams::of(opening.host)?.log(&name)?;
                Subscriber::new(log, subscription, start.unwrap_or(Start::Oldest), saved)
            };
            Ok(Box::new(StreamSource::new(open().map_err(StageError)?, schema.clone(), keeps_times)))
        }),
    })
}

impl StreamSource {
    pub(crate) fn new(subscriber: Subscriber, schema: Schema, keeps_times: bool) -> Self {
        Self {
            schema,
            conformer: None,
            stamps: None,
            watermark: keeps_times.then_some(i64::MIN),
            told_lost: subscriber.position.cursor.lost,
            taken: subscriber.position,
            committed: None,
            subscriber,
        }
    }

    fn records(&mut self, first: u64, mut batch: Batch, stored: &Arc<Schema>) -> Result<Records, StageError> {
        let stream: Arc<str> = self.subscriber.log.name.as_str().into();
        let conformer = match self.conformer.take().filter(|(known, _)| Arc::ptr_eq(known, stored)) {
            Some((_, conformer)) => conformer,
            None => Conformer::new(stored, &self.schema).map_err(|cause| {
                StageError(format!(
                    "from record {} of stream `{stream}` on, {cause}; delete the plan, and apply it with that type",
                    first + 1
                ))
            })?,
        };
        let lines = (first..first + batch.len() as u64).map(|number| (number + 1).cast_signed()).collect();
        batch.origin = Some(Origin { partition: stream.clone(), lines });
        let mut failures = Failures::default();
        let columns = conformer.apply(&batch, &mut failures);
        self.conformer = Some((stored.clone(), conformer));
        let (records, stamps) = conform::records(stream, &batch, stored, columns, &failures);
        self.stamps = self.watermark.map(|watermark| stamps.raised_to(watermark));
        Ok(records)
    }

    fn hear(&mut self, watermark: i64) {
        self.watermark = self.watermark.map(|known| known.max(watermark));
    }
}

impl Source for StreamSource {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        match self.subscriber.read(request.max_records, task.waker()).map_err(StageError)? {
            Read::Records { first, batch, schema, watermark } => {
                self.hear(watermark);
                Poll::Ready(self.records(first, batch, &schema).map(SourceEvent::Records))
            }
            Read::CaughtUp { watermark } => {
                self.hear(watermark);
                Poll::Pending
            }
        }
    }

    fn position(&self) -> Vec<u8> {
        encode(&self.subscriber.position)
    }

    fn take_stamps(&mut self) -> Option<Stamps> {
        self.stamps.take()
    }

    fn watermark(&self) -> Option<i64> {
        self.watermark
    }

    fn take_missed(&mut self) -> u64 {
        let lost = self.subscriber.position.cursor.lost;
        lost - std::mem::replace(&mut self.told_lost, lost)
    }

    fn checkpoint(&mut self) {
        self.taken = self.subscriber.position;
    }

    fn commit(&mut self) {
        if let Some(before) = self.committed.replace(self.taken) {
            self.subscriber.acknowledge(before);
        }
    }

    /// Or else a publisher that waits for room would wait for ever, once all is read.
    fn awaits_checkpoint(&self) -> bool {
        self.subscriber.keeps(self.taken)
    }
}
