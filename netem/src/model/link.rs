//! What one direction of a link does to each packet.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::jitter::Jitter;
use crate::link::Link;

const MIN_HOLD_BACK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Lost,
    /// The queue was full.
    Dropped,
    Delivered {
        at: Duration,
        duplicate_at: Option<Duration>,
    },
}

/// The state of one direction of a link. A packet meets loss, then the queue and the bandwidth, then the delay.
#[derive(Clone, Debug)]
pub(crate) struct LinkModel {
    rng: Xoshiro256PlusPlus,
    jitter: Jitter,
    in_burst: bool,
    /// When the last queued packet will have left.
    busy_until: Duration,
    last_in_order: Duration,
}

impl LinkModel {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let jitter = Jitter::new(&mut rng);
        Self { rng, jitter, in_burst: false, busy_until: Duration::ZERO, last_in_order: Duration::ZERO }
    }

    /// Decides about a packet of `bytes`, headers included. `link` may differ from call to call.
    pub(crate) fn send(&mut self, link: &Link, now: Duration, bytes: usize) -> Fate {
        let (begin, end) = link.burst_transitions();
        self.in_burst = if self.in_burst { begin > 0.0 && !self.chance(end) } else { self.chance(begin) };
        if self.in_burst || self.chance(link.loss) {
            return Fate::Lost;
        }
        let Some(at) = self.carry(link, now, bytes) else { return Fate::Dropped };
        let duplicate_at = if self.chance(link.duplicate) { self.carry(link, now, bytes) } else { None };
        Fate::Delivered { at, duplicate_at }
    }

    fn chance(&mut self, share: f64) -> bool {
        share > 0.0 && self.rng.random::<f64>() < share
    }

    fn carry(&mut self, link: &Link, now: Duration, bytes: usize) -> Option<Duration> {
        let left_at = self.enqueue(link, now, bytes)?;
        let mut delay = link.delay;
        if !link.jitter.is_zero() {
            // Both tails are cut alike, so that the delay is never negative and its mean stays put.
            let mean_s = link.delay.as_secs_f64();
            let offset_s = self.jitter.offset_s(left_at, link.jitter, &mut self.rng).clamp(-mean_s, mean_s);
            delay = Duration::from_secs_f64(mean_s + offset_s);
        }
        self.last_in_order = self.last_in_order.max(left_at + delay);
        let held_back =
            if self.chance(link.reorder) { MIN_HOLD_BACK.max(link.delay / 4) } else { Duration::ZERO };
        Some(self.last_in_order + held_back)
    }

    /// When the packet's last bit leaves, if the queue has room for it.
    fn enqueue(&mut self, link: &Link, now: Duration, bytes: usize) -> Option<Duration> {
        let Some(bits_per_s) = link.bits_per_s else { return Some(now) };
        let bytes_per_s = bits_per_s.max(1) as f64 / 8.0;
        let queued_bytes = self.busy_until.saturating_sub(now).as_secs_f64() * bytes_per_s;
        if queued_bytes + bytes as f64 > link.queue_limit_bytes() as f64 {
            return None;
        }
        self.busy_until = self.busy_until.max(now) + Duration::from_secs_f64(bytes as f64 / bytes_per_s);
        Some(self.busy_until)
    }
}
