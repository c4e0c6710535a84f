//! Answering the asks that come for a node's outboxes.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::notes::{Ask, Body, Content, Note, Parcel, Piece};
use super::portion::Portion;
use super::{Exchange, SUBSCRIPTION};
use crate::log::{Log, Position, Read, Start, Subscriber};

const PARCEL_PIECES: usize = 1024;

pub(super) const MAX_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Exchange {
    fn log_for(&self, reader: &str, outbox: u64) -> Result<Arc<Log>, String> {
        if !self.duties().outboxes.get(&outbox).is_some_and(|duty| duty.readers.contains(reader)) {
            return Err(format!("its node has not been told that node `{reader}` may read it"));
        }
        self.logs.existing(&outbox.to_string()).ok_or("its node has no such outbox")?
    }

    pub(super) fn keep(&self, reader: &str, outbox: u64, position: Position) {
        let _runtime = self.runtime.enter();
        self.log_for(reader, outbox).iter().for_each(|log| log.keep(SUBSCRIPTION, position));
    }

    pub(super) fn hear_ask(self: &Arc<Self>, reader: &str, outbox: u64, ask: Ask) {
        if let Err(cause) = self.log_for(reader, outbox) {
            return self.answer(reader, outbox, &ask, Err(cause));
        }
        ask.keep.into_iter().for_each(|position| self.keep(reader, outbox, position));
        let (mut asks, latest) = (self.asks.lock(), (reader.to_owned(), ask));
        let Some(sender) = asks.get(&outbox) else {
            let (sender, receiver) = watch::channel(latest);
            asks.insert(outbox, sender);
            self.runtime.spawn(serve(Arc::downgrade(self), outbox, receiver));
            return;
        };
        let (other, earlier) = sender.send_replace(latest);
        drop(asks);
        // It may be the one that is to go on, and the new one a copy that was given up for dead.
        if earlier.ticket.inbox != ask.ticket.inbox {
            self.answer(&other, outbox, &earlier, Err("another inbox has asked since".to_owned()));
        }
    }

    fn answer(&self, reader: &str, outbox: u64, ask: &Ask, content: Result<Content, String>) {
        self.wire.send(reader, Note { outbox, body: Body::Parcel(Parcel { to: ask.ticket, content }) });
    }
}

/// Answers the latest ask, until the outbox is over.
async fn serve(
    exchange: Weak<Exchange>,
    outbox: u64,
    mut asks: watch::Receiver<(String, Ask)>,
) -> Option<()> {
    let (bell, mut subscriber, mut portion) = (Arc::new(Bell::default()), None, Portion::default());
    loop {
        let (reader, ask) = asks.borrow_and_update().clone();
        let deadline = Instant::now() + ask.patience.min(MAX_PATIENCE);
        loop {
            let (log, waker) = (exchange.upgrade()?.log_for(&reader, outbox), Waker::from(bell.clone()));
            let packing = tokio::task::spawn_blocking(move || {
                let content = log.and_then(|log| pack(log, &mut subscriber, &mut portion, &ask, &waker));
                (subscriber.filter(|_| content.is_ok()), portion, content)
            });
            let content;
            (subscriber, portion, content) = packing.await.ok()?;
            let is_stale = |it: &Content| Some(it.end) == ask.from && it.watermark <= ask.watermark;
            if !content.as_ref().is_ok_and(is_stale) || Instant::now() >= deadline {
                let sent_full_at = content.as_ref().is_ok_and(|it| it.is_full).then(Instant::now);
                exchange.upgrade()?.answer(&reader, outbox, &ask, content);
                asks.changed().await.ok()?;
                if let Some(at) = sent_full_at {
                    portion.took(at.elapsed());
                }
                break;
            }
            tokio::select! {
                changed = asks.changed() => break changed.ok()?,
                () = bell.0.notified() => {}
                () = tokio::time::sleep_until(deadline) => {}
            }
        }
    }
}

/// It waits for the disk.
fn pack(
    log: Arc<Log>,
    open: &mut Option<Subscriber>,
    portion: &mut Portion,
    ask: &Ask,
    waker: &Waker,
) -> Result<Content, String> {
    let subscriber = match open.take().filter(|it| Some(it.position) == ask.from) {
        Some(subscriber) => open.insert(subscriber),
        None => open.insert(Subscriber::new(log.clone(), SUBSCRIPTION, Start::Oldest, ask.from)?),
    };
    let (mut schemas, mut pieces, mut bytes, mut reached) = (Vec::new(), Vec::new(), 0, i64::MIN);
    let is_full = loop {
        let room = portion.room(bytes);
        if room == 0 || pieces.len() == PARCEL_PIECES {
            break true;
        }
        match subscriber.read(room, waker)? {
            Read::Records { first, batch, schema, watermark } => {
                if schemas.last() != Some(&schema) {
                    schemas.push(schema);
                }
                portion.see(batch.len(), batch.size_bytes());
                (bytes, reached) = (bytes + batch.size_bytes(), watermark);
                let start = subscriber.position.at(first);
                pieces.push(Piece { start, watermark, schema: schemas.len() - 1, batch });
            }
            Read::CaughtUp { watermark } => {
                reached = watermark;
                break false;
            }
        }
    };
    let is_fed = log.backlog(SUBSCRIPTION)?.1;
    Ok(Content { schemas, pieces, end: subscriber.position, watermark: reached, is_full, is_fed })
}
