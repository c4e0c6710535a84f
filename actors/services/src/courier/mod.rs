//! A sink made of a [`Destination`]. It takes each batch there, and tries again until that has it.

mod ledger;
mod packing;

use std::collections::VecDeque;
use std::mem::take;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use garua_plan::form::{Key, Kind, optional, required};
use garua_record::Batch;
use garua_record::encoding::{decode, encode};
use garua_stage::{Fence, MAY_REPEAT, Opening, Resumption, Sink, SinkDefinition, StageError};

use crate::{Fault, Link};
pub use ledger::Ledger;
pub use packing::{Item, Packing};

/// Of every sink that sends a message a record.
pub const PACKING_KEYS: &[Key] = &[
    optional(
        "format",
        Kind::Choice,
        "\"csv\"",
        "What a message is: the record, or as text or bytes one field.",
    )
    .by_default("\"json\"")
    .among(&["json", "csv", "text", "bytes"]),
    required("field", Kind::Field, "\"sensor\"", "The field to send.")
        .only_with("format", &["text", "bytes"]),
];

/// Where a sink's records go.
pub trait Destination: Send + 'static {
    /// It keeps the [`Load::ledger`]'s count together with the records.
    const COMMITS: bool = false;

    /// For one that commits: where the records go, so that a count is never used for another place.
    fn place(&self) -> String {
        String::new()
    }

    /// It removes the items that are there, or are refused. After a fault it is given the rest again.
    fn deliver(&mut self, load: &mut Load) -> impl Future<Output = Result<(), Fault>> + Send;
}

/// One batch on its way.
#[derive(Default)]
pub struct Load {
    pub items: VecDeque<Item>,
    /// Rows of the batch, with the reasons.
    pub refused: Vec<(usize, String)>,
    /// Only while it writes exactly once.
    pub ledger: Option<Ledger>,
}

type Trip<D> = BoxFuture<'static, Result<(D, Load), StageError>>;

struct Courier<D> {
    link: Link,
    packing: Packing,
    /// Absent during a trip.
    destination: Option<D>,
    trip: Option<Trip<D>>,
    refused: Vec<(usize, String)>,
    /// As of the last flush.
    ledger: Ledger,
    is_exact: bool,
}

/// The sink of the destinations that `open` makes, which connect only once they have something to deliver.
pub fn define<D: Destination>(
    packing: Packing,
    open: impl Fn(&Opening<'_>) -> Result<(D, Link), StageError> + Send + Sync + 'static,
) -> SinkDefinition {
    SinkDefinition {
        commits: D::COMMITS,
        is_remote: true,
        single: None,
        tied: None,
        endpoint: None,
        header: Vec::new(),
        adapt: None,
        open: Box::new(move |opening| {
            let (destination, link) = open(opening)?;
            Ok(Box::new(Courier {
                link,
                packing: packing.clone(),
                trip: None,
                refused: Vec::new(),
                ledger: Ledger::new(opening, &destination.place()),
                destination: Some(destination),
                is_exact: false,
            }))
        }),
    }
}

impl<D: Destination> Sink for Courier<D> {
    fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        self.link.watch(task);
        let Some(trip) = &mut self.trip else { return Poll::Ready(Ok(())) };
        let outcome = ready!(trip.as_mut().poll(task));
        self.trip = None;
        let (destination, load) = outcome?;
        (self.destination, self.refused) = (Some(destination), load.refused);
        if let Some(ledger) = load.ledger {
            self.ledger = ledger.settled();
        }
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        let busy = || StageError("the sink still has records to write".to_owned());
        let (mut destination, link) = (self.destination.take().ok_or_else(busy)?, self.link.clone());
        let (items, unpacked) = self.packing.pack(batch)?;
        let ledger = self.is_exact.then(|| self.ledger.with_batch(batch.len()));
        let mut load = Load { items, refused: Vec::new(), ledger };
        self.trip = Some(Box::pin(async move {
            while !load.items.is_empty() {
                match destination.deliver(&mut load).await {
                    Ok(()) => link.works(),
                    Err(fault) => tokio::time::sleep(link.fails(&fault)?).await,
                }
            }
            Ok((destination, load))
        }));
        Ok(unpacked)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn take_refused(&mut self) -> Vec<(usize, String)> {
        take(&mut self.refused)
    }

    fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        Ok(D::COMMITS
            .then(|| Fence { position: encode(self.ledger.position()), settle: Box::new(|| Ok(())) }))
    }

    fn resume(&mut self, position: &[u8], how: Resumption) -> Result<(), StageError> {
        self.ledger.resume(decode(position)?, how.held_records);
        self.is_exact = how.replays;
        Ok(())
    }

    fn status(&self) -> Option<String> {
        Some(match self.ledger.has_fallen_back() {
            true => {
                format!("{MAY_REPEAT}: it had written more than the checkpoint knows; {}", self.link.status())
            }
            false => self.link.status(),
        })
    }
}
