//! How much of a transfer may be on its way: enough to fill the link, and no more than the target can load.
//!
//! The time from a parcel to its receipt is least when nothing waits. Once a round trip, the window shrinks if even
//! the quickest parcel took much longer than that, and grows otherwise. The transport keeps the link's queue short.

use garua_record::time::MILLISECOND;

const LEAST_WINDOW_BYTES: usize = 32 << 10;
const MOST_WINDOW_BYTES: usize = 16 << 20;
const MOST_PARCEL_BYTES: usize = 64 << 10;

/// With one and a half round trips on top, which is what a lost packet costs.
const TOLERATED_QUEUE: i64 = 2 * MILLISECOND;

pub(super) struct Pacing {
    pub(super) window_bytes: usize,
    least_delay: i64,
    /// When the present round began, its least delay, and the bytes that it has brought receipts for.
    round: (i64, i64, usize),
    /// No queue has shown yet.
    is_starting: bool,
}

impl Pacing {
    pub(super) fn new(now: i64) -> Self {
        Self {
            window_bytes: LEAST_WINDOW_BYTES,
            least_delay: i64::MAX,
            round: (now, i64::MAX, 0),
            is_starting: true,
        }
    }

    pub(super) fn parcel_bytes(&self) -> usize {
        (self.window_bytes / 4).min(MOST_PARCEL_BYTES)
    }

    pub(super) fn hear_receipt(&mut self, sent_at: i64, bytes: usize, now: i64) {
        let (began_at, delay, received) = &mut self.round;
        (*delay, *received) = ((now - sent_at).min(*delay), *received + bytes);
        if sent_at < *began_at {
            return;
        }
        let (_, delay, received) = std::mem::replace(&mut self.round, (now, i64::MAX, 0));
        self.least_delay = self.least_delay.min(delay);
        let tolerated = self.least_delay * 5 / 2 + TOLERATED_QUEUE;
        if delay <= tolerated {
            let growth = if self.is_starting { self.window_bytes } else { self.window_bytes / 8 };
            self.window_bytes += if received >= self.window_bytes / 2 { growth } else { 0 };
        } else if self.window_bytes == LEAST_WINDOW_BYTES {
            // The queue is not of its making, and must not starve it.
            self.least_delay = delay;
        } else {
            let share = (tolerated as f64 / delay as f64).max(0.5);
            (self.window_bytes, self.is_starting) = ((self.window_bytes as f64 * share) as usize, false);
        }
        self.window_bytes = self.window_bytes.clamp(LEAST_WINDOW_BYTES, MOST_WINDOW_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Gives the share of the link that is used, and the longest queue in milliseconds once it has settled.
    fn fill(bytes_per_micro: f64, round_trip: i64) -> (f64, i64) {
        let (mut pacing, mut now, mut free_at) = (Pacing::new(0), 0, 0);
        let (mut on_their_way, mut sent, mut longest) = (VecDeque::<(i64, usize, i64)>::new(), 0, 0);
        while now < 20_000 * MILLISECOND {
            while on_their_way.iter().map(|parcel| parcel.1).sum::<usize>() < pacing.window_bytes {
                let bytes = pacing.parcel_bytes();
                longest = if now > 5000 * MILLISECOND { longest.max(free_at - now) } else { 0 };
                free_at = free_at.max(now) + (bytes as f64 / bytes_per_micro) as i64;
                on_their_way.push_back((now, bytes, free_at + round_trip));
                sent += bytes;
            }
            let (sent_at, bytes, receipt_at) = on_their_way.pop_front().unwrap();
            now = receipt_at;
            pacing.hear_receipt(sent_at, bytes, now);
        }
        (sent as f64 / bytes_per_micro / now as f64, longest / MILLISECOND)
    }

    #[test]
    fn it_fills_a_link_and_bounds_what_waits() {
        for (bytes_per_micro, round_trip) in [(2.5, 20), (12.0, 80), (25.0, 40), (100.0, 1)] {
            let (share, queue) = fill(bytes_per_micro, round_trip * MILLISECOND);
            assert!(
                share > 0.7 && queue < 15 + 3 * round_trip,
                "{bytes_per_micro}, {round_trip}: {share}, {queue}"
            );
        }
    }
}
