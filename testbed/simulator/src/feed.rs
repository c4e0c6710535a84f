//! A live source: a generator that all its instances read from, so that no record comes twice.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};

use garua_record::encoding::{decode, encode};
use garua_stage::{Behaviour, Graph, Host, Opening, ReadRequest, Source, SourceEvent, StageError};
use parking_lot::Mutex;

use crate::outside::Outside;

struct Listener {
    feed: Arc<Mutex<Box<dyn Source>>>,
    outside: Outside,
    /// The runs of numbers that it and the instances that it goes on from have read.
    read: Vec<(i64, i64)>,
}

/// Makes the source named `live` one, if there is such a source.
pub(crate) fn replace(graph: &mut Graph, outside: &Outside) {
    let stage = graph.stages.iter_mut().find(|stage| stage.name == "live");
    let Some(Behaviour::Source(source, _)) = stage.map(|stage| &mut stage.behaviour) else { return };
    let host = Host::unrestricted(Path::new("/"));
    let opening = Opening::alone(&host);
    let open = || Arc::new(Mutex::new((source.open)(&opening).expect("a generator opens")));
    let feed = outside.lock().feed.get_or_insert_with(open).clone();
    let outside = outside.clone();
    (source.replayable, source.repeats) = (false, false);
    source.open = Box::new(move |opening| {
        let read = opening.position.map(decode).transpose()?.unwrap_or_default();
        Ok(Box::new(Listener { feed: feed.clone(), outside: outside.clone(), read }))
    });
}

impl Source for Listener {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        let event = std::task::ready!(self.feed.lock().poll_read(task, request))?;
        match &event {
            SourceEvent::Records(records) => {
                for &line in &records.lines {
                    let run = self.read.pop_if(|(_, end)| *end == line - 1);
                    self.read.push((run.map_or(line - 1, |(start, _)| start), line));
                }
            }
            SourceEvent::PartitionBegan(..) | SourceEvent::PartitionEnded(_) => {}
            SourceEvent::Ended => {
                let read: BTreeSet<i64> = self.read.iter().flat_map(|(start, end)| *start..*end).collect();
                let surely = &mut self.outside.lock().surely_read;
                *surely = Some(surely.as_ref().map_or(read.clone(), |others| others & &read));
            }
        }
        Poll::Ready(Ok(event))
    }

    fn position(&self) -> Vec<u8> {
        encode(&self.read)
    }
}
