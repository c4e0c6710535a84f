//! The queue between a feed and its source, bounded in bytes.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Event, MAX_MESSAGE_BYTES};
use crate::{Fault, Link};

const MAX_QUEUED_BYTES: usize = MAX_MESSAGE_BYTES + EVENT_BYTES;

/// What an event costs beyond its payload.
const EVENT_BYTES: usize = 256;

pub(super) type Queued<Mark> = (Event<Mark>, OwnedSemaphorePermit);

pub struct Queue<Mark> {
    pub link: Link,
    sender: UnboundedSender<Queued<Mark>>,
    room: Arc<Semaphore>,
    runtime: Handle,
}

/// Dropping it lets go of those who wait for room.
pub(super) struct Room(Arc<Semaphore>);

/// The source is gone, or has failed.
#[derive(Debug)]
pub struct Closed;

impl<Mark> Queue<Mark> {
    pub(super) fn new(link: Link) -> (Self, UnboundedReceiver<Queued<Mark>>, Room) {
        let ((sender, queued), room) = (unbounded_channel(), Arc::new(Semaphore::new(MAX_QUEUED_BYTES)));
        (Self { link, sender, room: room.clone(), runtime: Handle::current() }, queued, Room(room))
    }

    pub async fn send(&self, event: Event<Mark>) -> Result<(), Closed> {
        self.send_from(&mut Some(event)).await
    }

    /// If it is cancelled, the event stays where it is.
    pub(crate) async fn send_from(&self, event: &mut Option<Event<Mark>>) -> Result<(), Closed> {
        let payload_bytes = match event {
            Some(Event::Message(message)) => {
                message.payload.as_ref().map_or(0, |payload| payload.len()) + message.details.size_bytes()
            }
            _ => 0,
        };
        let cost = (payload_bytes + EVENT_BYTES).min(MAX_QUEUED_BYTES) as u32;
        let permit = self.room.clone().acquire_many_owned(cost).await.map_err(|_| Closed)?;
        event.take().map_or(Ok(()), |event| self.sender.send((event, permit)).map_err(|_| Closed))
    }

    /// Notes the fault, and waits until it is time to try again.
    pub async fn recover(&self, fault: &Fault) -> Result<(), Closed> {
        tokio::time::sleep(self.pause_after(fault).await?).await;
        Ok(())
    }

    async fn pause_after(&self, fault: &Fault) -> Result<Duration, Closed> {
        match self.link.fails(fault) {
            Ok(pause) => Ok(pause),
            Err(error) => self.send(Event::Failed(error)).await.and(Err(Closed)),
        }
    }

    /// For a feed that has a thread of its own.
    pub fn send_blocking(&self, event: Event<Mark>) -> Result<(), Closed> {
        self.runtime.block_on(self.send(event))
    }

    pub fn recover_blocking(&self, fault: &Fault) -> Result<(), Closed> {
        std::thread::sleep(self.runtime.block_on(self.pause_after(fault))?);
        self.check()
    }

    pub fn check(&self) -> Result<(), Closed> {
        if self.sender.is_closed() { Err(Closed) } else { Ok(()) }
    }
}

impl<Mark> Clone for Queue<Mark> {
    fn clone(&self) -> Self {
        let Self { link, sender, room, runtime } = self;
        Self { link: link.clone(), sender: sender.clone(), room: room.clone(), runtime: runtime.clone() }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.close();
    }
}
