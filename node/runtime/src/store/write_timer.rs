//! How much of the time the store waits for its disk.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Writes that overlap count once.
#[derive(Default)]
pub(crate) struct WriteTimer(Mutex<Writes>);

#[derive(Default)]
struct Writes {
    under_way: usize,
    busy_since: Option<Instant>,
    earlier: Duration,
}

impl WriteTimer {
    pub(super) fn time<T>(&self, write: impl FnOnce() -> T) -> T {
        {
            let mut writes = self.0.lock();
            writes.under_way += 1;
            writes.busy_since.get_or_insert_with(Instant::now);
        }
        let outcome = write();
        let writes = &mut *self.0.lock();
        writes.under_way -= 1;
        if let Some(since) = writes.busy_since.take_if(|_| writes.under_way == 0) {
            writes.earlier += since.elapsed();
        }
        outcome
    }

    /// With the writes that are under way, since a disk may hang.
    pub(crate) fn busy_time(&self) -> Duration {
        let writes = self.0.lock();
        writes.earlier + writes.busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
