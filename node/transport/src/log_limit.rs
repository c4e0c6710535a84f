//! A limit on the log lines that peers and strangers can cause.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: u32 = 20;

/// When the period began, and its lines so far.
#[derive(Default)]
pub(crate) struct LogLimit(Mutex<Option<(Instant, u32)>>);

impl LogLimit {
    pub(crate) fn allows(&self) -> bool {
        let mut period = self.0.lock();
        period.take_if(|(start, _)| start.elapsed() >= PERIOD);
        let (_, lines) = period.get_or_insert_with(|| (Instant::now(), 0));
        *lines = lines.saturating_add(1);
        *lines <= LINES_PER_PERIOD
    }
}
