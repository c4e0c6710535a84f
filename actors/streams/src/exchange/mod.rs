//! Taking records from the shares of a plan with `each` to its core, which are runs of their own.
//!
//! A share commits them to an *outbox*: a log like a stream's, on a node of its site. The core's *inbox* asks each
//! outbox for what follows a position, and keeps those positions in its checkpoints. So either end rolls back,
//! changes or is cut off by itself, and any note between them may be lost or repeated.

mod dispatch;
mod duties;
mod inbox;
mod notes;
mod outbox;
mod portion;
mod supplier;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use garua_stage::Host;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::{Allowance, Streams};
pub use duties::{Duties, Member, OutboxDuty, Roster};
pub(crate) use inbox::TYPE as INBOX;
pub use notes::Note;
use notes::{Ask, Body, Parcel};
pub(crate) use outbox::TYPE as OUTBOX;

/// An outbox has this one.
const SUBSCRIPTION: &str = "core";

/// How a node reaches the others, and itself.
pub trait Wire: Send + Sync {
    /// Never waits. Says whether the note is on its way.
    fn send(&self, node: &str, note: Note) -> bool;
}

/// A node's outboxes, and its inboxes' way to those of others.
pub struct Exchange {
    path: PathBuf,
    logs: Arc<Streams>,
    written: Arc<Counted>,
    wire: Box<dyn Wire>,
    runtime: Handle,
    duties: Mutex<Arc<Duties>>,
    /// By outbox: the latest ask, with the node that it is from.
    asks: Mutex<BTreeMap<u64, watch::Sender<(String, Ask)>>>,
    /// Those of the open inboxes, by their tickets.
    mailboxes: Mutex<BTreeMap<u64, Arc<Mutex<Mailbox>>>>,
}

/// What has come for one open inbox.
#[derive(Default)]
struct Mailbox {
    /// By outbox: the number of the ask that is awaited, and its answer. No other is let in.
    slots: BTreeMap<u64, (u64, Option<Parcel>)>,
    /// The nodes with a new connection, whose asks may be lost.
    renewed: BTreeSet<String>,
    waker: Option<Waker>,
}

/// What a node tells the coordinator of its exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeStatus {
    /// The digest of its duties.
    pub duties: u64,
    /// By outbox: the records that the core may yet need.
    pub backlogs: BTreeMap<u64, u64>,
    /// The outboxes that have ended, and of which the core needs nothing more.
    pub drained: BTreeSet<u64>,
    /// To all outboxes, since the node started.
    pub written_bytes: u64,
}

struct Counted {
    allowance: Arc<dyn Allowance>,
    bytes: AtomicU64,
}

impl Exchange {
    /// Its tasks run on the caller's runtime. It waits for the disk.
    pub fn open(
        path: &Path,
        allowance: Arc<dyn Allowance>,
        wire: Box<dyn Wire>,
    ) -> Result<Arc<Self>, String> {
        let written = Arc::new(Counted { allowance, bytes: AtomicU64::new(0) });
        let logs = Streams::open(path, written.clone())?;
        written.bytes.store(0, Relaxed);
        let (duties, runtime) = (Mutex::new(Arc::new(Duties::load(path))), Handle::current());
        let (path, asks, mailboxes) = (path.to_owned(), Mutex::default(), Mutex::default());
        Ok(Arc::new(Self { path, logs, written, wire, runtime, duties, asks, mailboxes }))
    }

    fn of(host: &Host) -> Result<Arc<Self>, String> {
        let exchange = Streams::of(host).ok().and_then(|streams| streams.exchange.get());
        exchange.cloned().ok_or_else(|| "records pass between sites only on a cluster".to_owned())
    }

    pub fn duties(&self) -> Arc<Duties> {
        self.duties.lock().clone()
    }

    /// It waits for the disk.
    pub fn take_on(&self, duties: Duties) -> Result<(), String> {
        duties.save(&self.path)?;
        *self.duties.lock() = Arc::new(duties);
        self.tell_inboxes(|_| {});
        self.tend();
        Ok(())
    }

    /// As [`Streams::tend`], and removes the outboxes that are over. It waits for the disk.
    pub fn tend(&self) {
        let duties = self.duties();
        self.asks.lock().retain(|outbox, _| duties.outboxes.contains_key(outbox));
        for name in self.logs.names() {
            if name
                .parse()
                .is_ok_and(|outbox| outbox <= duties.horizon && !duties.outboxes.contains_key(&outbox))
            {
                // One that is still open is removed in a later round.
                let _ = self.logs.delete(&name);
            }
        }
        self.logs.tend();
    }

    pub fn status(&self) -> ExchangeStatus {
        let (duties, written_bytes) = (self.duties(), self.written.bytes.load(Relaxed));
        let mut status = ExchangeStatus { duties: duties.digest, written_bytes, ..ExchangeStatus::default() };
        for (outbox, duty) in &duties.outboxes {
            let log = self.logs.existing(&outbox.to_string());
            let backlog = log.map_or(Ok((0, false)), |log| log?.backlog(SUBSCRIPTION));
            status.backlogs.extend(backlog.iter().map(|(records, _)| (*outbox, *records)));
            status.drained.extend((duty.has_ended && backlog == Ok((0, false))).then_some(*outbox));
        }
        status
    }

    pub fn receive(self: &Arc<Self>, from: &str, Note { outbox, body }: Note) {
        match body {
            Body::Ask(ask) => self.hear_ask(from, outbox, ask),
            Body::Keep(position) => self.keep(from, outbox, position),
            Body::Parcel(parcel) => {
                let Some(mailbox) = self.mailboxes.lock().get(&parcel.to.inbox).cloned() else {
                    return;
                };
                let mut mailbox = mailbox.lock();
                if let Some((_, slot)) = mailbox.slots.get_mut(&outbox).filter(|it| it.0 == parcel.to.number)
                {
                    *slot = Some(parcel);
                    mailbox.waker.take().into_iter().for_each(Waker::wake);
                }
            }
        }
    }

    /// The connection to `node` is new.
    pub fn doubt_link(&self, node: &str) {
        self.tell_inboxes(|mailbox| mailbox.renewed.extend([node.to_owned()]));
    }

    fn tell_inboxes(&self, tell: impl Fn(&mut Mailbox)) {
        for mailbox in self.mailboxes.lock().values() {
            let mut mailbox = mailbox.lock();
            tell(&mut mailbox);
            mailbox.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Allowance for Counted {
    fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.allowance.add(bytes);
    }

    fn subtract(&self, bytes: u64) {
        self.allowance.subtract(bytes);
    }

    fn is_spent(&self) -> bool {
        self.allowance.is_spent()
    }
}
