//! How fast bulk lanes may send on one connection, so that other lanes' messages do not queue behind them.
//!
//! Congestion control fills a link, and its queue too. The rate here backs off as soon as the round trip grows, and
//! creeps up around where that last happened. Loss does not lengthen the round trip, so a lossy link is filled too.

use std::time::{Duration, Instant};

/// With a sixteenth of the round trip on top.
const TOLERATED_QUEUE: Duration = Duration::from_millis(2);
/// A delay that stays near the least rate is jitter, or others' doing. It is tolerated so many times over, and fades.
const JITTER_MARGIN: f64 = 2.0;
const JITTER_HALF_LIFE: Duration = Duration::from_secs(20);
/// Timers are no finer, so this much may go at once.
const TICK: Duration = Duration::from_millis(1);
const SLICE_BYTES: std::ops::RangeInclusive<usize> = 2 << 10..=256 << 10;

/// Shares of the rate at which a queue showed.
const BACK_OFF: f64 = 0.75;
const COME_BACK: f64 = 0.8;
/// From there on, what a round adds to the rate at first, and how that grows.
const FIRST_STEP: f64 = 1.0 / 128.0;
const STEP_GROWTH: f64 = 1.15;
/// Jitter hides a queue until it is long, so the rate must not be far too high by then.
const MOST_STEP_IN_JITTER: f64 = 1.0 / 32.0;
/// Shares of what congestion control allows. The least keeps a queue of others' making from starving it.
const LEAST_SHARE: f64 = 1.0 / 8.0;
const MOST_SHARE: f64 = 2.0;

/// What QUIC knows of the connection.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    /// Smoothed.
    pub(crate) round_trip: Duration,
    pub(crate) window_bytes: u64,
}

pub(crate) struct Pace {
    /// These two are in bytes a second.
    rate: f64,
    queued_at: f64,
    step: f64,
    base_round_trip: Duration,
    /// At most the base.
    jitter: Duration,
    next_at: Instant,
    /// Until then the round trip tells of the rate before the last back-off.
    deaf_until: Instant,
    /// When the present round began, the round trip then, and the bytes sent since.
    round: (Instant, Duration, usize),
}

impl Path {
    fn rate(self) -> f64 {
        self.window_bytes as f64 / self.round_trip.max(TICK).as_secs_f64()
    }
}

impl Pace {
    pub(crate) fn new(now: Instant, path: Path) -> Self {
        let (rate, base_round_trip) = (path.rate(), path.round_trip);
        Self {
            rate,
            queued_at: 0.0,
            step: 1.0,
            base_round_trip,
            jitter: Duration::ZERO,
            next_at: now,
            deaf_until: now,
            round: (now, base_round_trip, 0),
        }
    }

    /// Gives how many of `bytes` to send next, and when.
    pub(crate) fn reserve(&mut self, bytes: usize, now: Instant, path: Path) -> (usize, Instant) {
        self.observe(now, path);
        let slice =
            ((self.rate * TICK.as_secs_f64()) as usize).clamp(*SLICE_BYTES.start(), *SLICE_BYTES.end());
        let (bytes, at) = (bytes.min(slice), self.next_at.max(now.checked_sub(2 * TICK).unwrap_or(now)));
        self.next_at = at + Duration::from_secs_f64(bytes as f64 / self.rate);
        self.round.2 += bytes;
        (bytes, at)
    }

    /// Also due a round trip after the last slice, since a short burst shows its queue only then.
    pub(crate) fn observe(&mut self, now: Instant, path: Path) {
        let (began, round_trip_then, sent) = self.round;
        self.base_round_trip = self.base_round_trip.min(path.round_trip);
        let elapsed = now.saturating_duration_since(began);
        if elapsed < self.base_round_trip.max(2 * TICK) {
            return;
        }
        self.round = (now, path.round_trip, 0);
        let least = LEAST_SHARE * path.rate();
        self.jitter = self.jitter.mul_f64(0.5_f64.powf(elapsed.div_duration_f64(JITTER_HALF_LIFE)));
        let delay = path.round_trip - self.base_round_trip;
        let has_queue = delay > self.jitter.max(self.base_round_trip / 16 + TOLERATED_QUEUE);
        let is_busy = sent as f64 >= 0.5 * self.rate * elapsed.as_secs_f64();
        // After a burst, the round trip stays as it was last measured.
        let is_lasting = path.round_trip > round_trip_then || is_busy && path.round_trip == round_trip_then;
        if has_queue && self.rate * BACK_OFF <= least && sent > 0 {
            self.jitter = delay.mul_f64(JITTER_MARGIN).min(self.base_round_trip);
            self.base_round_trip = self.base_round_trip.max(path.round_trip - self.jitter);
        } else if has_queue && is_lasting && now >= self.deaf_until {
            (self.queued_at, self.step) = (self.rate, FIRST_STEP);
            self.rate *= BACK_OFF;
            self.deaf_until = now + 2 * path.round_trip;
        } else if !has_queue && is_busy {
            self.rate = (self.rate * (1.0 + self.step)).max(COME_BACK * self.queued_at);
            let most = if self.jitter > TOLERATED_QUEUE { MOST_STEP_IN_JITTER } else { 1.0 };
            self.step = (self.step * STEP_GROWTH).min(most);
        }
        self.rate = self.rate.clamp(least, MOST_SHARE * path.rate()).max(*SLICE_BYTES.start() as f64);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Sends for `busy` of each second. Gives the share of the link used then, and the longest queue, once settled.
    fn fill(
        bytes_per_second: f64,
        round_trip: Duration,
        busy: Duration,
        jitter: Duration,
    ) -> (f64, Duration) {
        // It changes every 100 ms, as a radio's scheduling does.
        let delay =
            |at: Duration| jitter.mul_f64(((at.as_millis() / 100).pow(2) * 7919 % 101) as f64 / 100.0);
        let window_bytes = (2.0 * bytes_per_second * round_trip.as_secs_f64()) as u64;
        let (start, mut path) = (Instant::now(), Path { round_trip, window_bytes });
        let (mut pace, mut now, mut free_at) = (Pace::new(start, path), start, start);
        let (mut receipts, mut sent, mut longest) =
            (VecDeque::<(Instant, Duration)>::new(), 0, Duration::ZERO);
        while now < start + Duration::from_secs(30) {
            while let Some((_, taken)) = receipts.pop_front_if(|(at, _)| *at <= now) {
                path.round_trip = taken;
            }
            if (now - start).subsec_millis() as u128 >= busy.as_millis() {
                pace.observe(now, path);
                now += TICK;
                continue;
            }
            let (bytes, at) = pace.reserve(usize::MAX, now, path);
            now = now.max(at);
            free_at = free_at.max(now) + Duration::from_secs_f64(bytes as f64 / bytes_per_second);
            let back_at = free_at + round_trip + delay(now - start);
            receipts.push_back((back_at, back_at - now));
            if now > start + Duration::from_secs(10) {
                (sent, longest) = (sent + bytes, longest.max(free_at - now));
            }
        }
        (sent as f64 / bytes_per_second / (20.0 * busy.as_secs_f64()), longest)
    }

    #[test]
    fn it_fills_a_link_and_keeps_its_queue_short_for_bursts_too() {
        for (bytes_per_second, round_trip_ms) in [(2.5e6, 20), (12e6, 80), (62e6, 60), (100e6, 4)] {
            for busy_ms in [200, 1000] {
                let [round_trip, busy] = [round_trip_ms, busy_ms].map(Duration::from_millis);
                let (share, queue) = fill(bytes_per_second, round_trip, busy, Duration::ZERO);
                let is_short = queue < Duration::from_millis(10) + round_trip / 3;
                assert!(
                    share > 0.7 && is_short,
                    "{bytes_per_second} {round_trip:?} {busy:?}: {share} {queue:?}"
                );
            }
        }
    }

    #[test]
    fn jitter_is_not_taken_for_a_queue_for_long() {
        for (round_trip_ms, jitter_ms) in [(40, 15), (60, 40), (100, 20), (100, 80)] {
            let [round_trip, jitter] = [round_trip_ms, jitter_ms].map(Duration::from_millis);
            let (share, queue) = fill(2.5e6, round_trip, Duration::from_secs(1), jitter);
            assert!(share > 0.5 && queue < 3 * jitter, "{round_trip:?} {jitter:?}: {share} {queue:?}");
        }
    }
}
