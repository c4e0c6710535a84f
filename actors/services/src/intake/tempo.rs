//! When a source reads, and when it asks for a checkpoint, under a steady stream of small messages.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// A peer that has sent nothing for this long may be waiting for acknowledgements.
const LULL: Duration = Duration::from_millis(2);

/// After this many small batches in quick succession, messages are left to gather for a moment, since a batch costs far
/// more than a record. A light load never waits.
const RUSH_BATCHES: u32 = 8;
const RUSH_GAP: Duration = Duration::from_micros(250);
const SMALL_BATCH_MESSAGES: usize = 64;
const GATHER: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Tempo {
    last_batch_at: Option<Instant>,
    rushed: u32,
    alarm: Option<Pin<Box<Sleep>>>,
    pub(super) is_lull: bool,
}

impl Tempo {
    pub(super) fn note_batch(&mut self, messages: usize) {
        let now = Instant::now();
        let is_quick = self.last_batch_at.replace(now).is_some_and(|before| now - before < RUSH_GAP);
        // One that has gathered many shows that the rush goes on.
        let goes_on = self.rushed >= RUSH_BATCHES && messages >= RUSH_BATCHES as usize;
        self.rushed = if messages < SMALL_BATCH_MESSAGES && (is_quick || goes_on) {
            self.rushed.saturating_add(1)
        } else {
            0
        };
        self.is_lull = false;
    }

    /// Ready once it is time to read.
    pub(super) fn poll_gathered(&mut self, task: &mut Context<'_>) -> Poll<()> {
        if self.rushed < RUSH_BATCHES { Poll::Ready(()) } else { self.poll_since_batch(GATHER, task) }
    }

    /// There was nothing to read.
    pub(super) fn watch_for_lull(&mut self, task: &mut Context<'_>) {
        self.is_lull = self.poll_since_batch(LULL, task).is_ready();
    }

    fn poll_since_batch(&mut self, time: Duration, task: &mut Context<'_>) -> Poll<()> {
        let Some(until) = self.last_batch_at.map(|at| at + time).filter(|until| Instant::now() < *until)
        else {
            return Poll::Ready(());
        };
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(sleep(time)));
        alarm.as_mut().reset(until);
        alarm.as_mut().poll(task)
    }
}
