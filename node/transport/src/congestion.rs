//! Congestion control after BBR's model: the window follows the measured delivery rate times the base round trip.
//!
//! Cubic takes random loss for congestion, and starves on a lossy link. quinn's BBR keeps such a link full, but
//! its estimate of the rate never falls and its window grows without bound while the load is light, so it
//! overruns the bottleneck's queue and sends everything twice, which a metered link cannot afford.
//!
//! Here the window is a little more than the pipe holds, which finds new bandwidth, plus headroom for jitter.
//! Only the headroom yields to loss, so random loss cannot starve the link. quinn paces by the window.

use std::{
    any::Any,
    sync::Arc,
    time::{Duration, Instant},
};

use quinn::congestion::{Controller, ControllerFactory};
use quinn_proto::RttEstimator;

const PACKET_BYTES: f64 = 1500.0;
const INITIAL_WINDOW_BYTES: f64 = 64.0 * PACKET_BYTES;
const MIN_WINDOW_BYTES: f64 = 4.0 * PACKET_BYTES;
/// Window per byte of the pipe. It outgrows random loss of up to a fifth.
const GAIN: f64 = 1.25;
const HEADROOM_GAIN: f64 = 0.75;
const MIN_HEADROOM_BYTES: f64 = 8.0 * PACKET_BYTES;
/// On a path this short the scheduler, not the distance, decides how much has to be in flight.
const SHORT_PATH_RTT: Duration = Duration::from_millis(2);
const SHORT_PATH_HEADROOM_BYTES: f64 = 512.0 * 1024.0;
const HEADROOM_REGAINED_PER_ROUND: f64 = 0.05;
/// Shares of a round's bytes: more loss than the first is taken for a full queue, and more than the second
/// for a link that has slowed.
const OVERFLOW_LOSS: f64 = 0.04;
const SLOWDOWN_LOSS: f64 = 0.25;
const MIN_OVERFLOW_BYTES: f64 = 3.0 * PACKET_BYTES;
/// The rate is the best of this many rounds that the window limited.
const RATE_ROUNDS: usize = 10;
const BASE_RTT_LIFETIME: Duration = Duration::from_secs(10);
/// Our own queue doubles the round trip at most, so beyond this the path has probably changed.
const SUSPECT_RTT_RATIO: u32 = 3;
const SUSPECT_BASE_RTT_LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct RateWindowFactory;

impl ControllerFactory for RateWindowFactory {
    fn build(self: Arc<Self>, now: Instant, _mtu: u16) -> Box<dyn Controller> {
        Box::new(RateWindow::new(now))
    }
}

/// Lasts until a packet sent within it is acknowledged.
#[derive(Clone)]
struct Round {
    start: Instant,
    acked_bytes: f64,
    lost_bytes: f64,
    min_rtt: Duration,
    /// The sender ran out of data, so the link may be faster than this round shows.
    app_limited: bool,
}

impl Round {
    fn new(start: Instant) -> Self {
        Self { start, acked_bytes: 0.0, lost_bytes: 0.0, min_rtt: Duration::MAX, app_limited: false }
    }
}

#[derive(Clone)]
struct RateWindow {
    round: Round,
    /// Bytes a second, the newest first.
    rates: [f64; RATE_ROUNDS],
    base_rtt: Duration,
    base_rtt_measured: Instant,
    /// How much of the headroom is in use, from 0 to 1.
    headroom_share: f64,
    /// Until the link has been full once, the rate says too little to go below the initial window.
    was_full: bool,
    /// For this round the window is half the pipe, to see the round trip without our own queue.
    draining: bool,
}

impl RateWindow {
    fn new(now: Instant) -> Self {
        Self {
            round: Round::new(now),
            rates: [0.0; RATE_ROUNDS],
            base_rtt: Duration::MAX,
            base_rtt_measured: now,
            headroom_share: 1.0,
            was_full: false,
            draining: false,
        }
    }

    fn acknowledge(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool) {
        let rtt = now.saturating_duration_since(sent).max(Duration::from_micros(1));
        if rtt <= self.base_rtt {
            (self.base_rtt, self.base_rtt_measured) = (rtt, now);
        }
        self.round.acked_bytes += bytes as f64;
        self.round.min_rtt = self.round.min_rtt.min(rtt);
        self.round.app_limited |= app_limited;
        // Never over less than a round trip, since acknowledgements come in bursts.
        let elapsed = now.saturating_duration_since(self.round.start).max(self.base_rtt);
        let rate = self.round.acked_bytes / elapsed.as_secs_f64();
        self.rates[0] = self.rates[0].max(rate);
        if sent >= self.round.start {
            self.end_round(now, rtt, rate);
        }
    }

    fn end_round(&mut self, now: Instant, last_rtt: Duration, rate: f64) {
        let round = std::mem::replace(&mut self.round, Round::new(now));
        let loss = round.lost_bytes / (round.lost_bytes + round.acked_bytes);
        if loss > OVERFLOW_LOSS && round.lost_bytes >= MIN_OVERFLOW_BYTES {
            self.was_full = true;
            self.headroom_share /= 2.0;
            if loss > SLOWDOWN_LOSS {
                self.rates = self.rates.map(|old| old.min(rate.max(old * (1.0 - SLOWDOWN_LOSS))));
            }
        } else {
            self.headroom_share = (self.headroom_share + HEADROOM_REGAINED_PER_ROUND).min(1.0);
        }
        if !round.app_limited && !self.draining {
            self.was_full |= self.rates[RATE_ROUNDS / 2] > 0.0;
            self.rates.rotate_right(1);
            self.rates[0] = 0.0;
        }

        let suspect = round.min_rtt > self.base_rtt.saturating_mul(SUSPECT_RTT_RATIO);
        let lifetime = if suspect { SUSPECT_BASE_RTT_LIFETIME } else { BASE_RTT_LIFETIME };
        let expired = now.saturating_duration_since(self.base_rtt_measured) > lifetime;
        if self.draining || (expired && round.app_limited) {
            (self.base_rtt, self.base_rtt_measured) = (last_rtt, now);
            self.draining = false;
        } else {
            self.draining = expired;
        }
    }
}

impl Controller for RateWindow {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, _: &RttEstimator) {
        self.acknowledge(now, sent, bytes, app_limited);
    }

    fn on_congestion_event(&mut self, _now: Instant, _sent: Instant, _persistent: bool, lost_bytes: u64) {
        self.round.lost_bytes += lost_bytes as f64;
    }

    fn on_mtu_update(&mut self, _mtu: u16) {}

    fn window(&self) -> u64 {
        let pipe_bytes = self.rates.into_iter().fold(0.0, f64::max) * self.base_rtt.as_secs_f64();
        if self.draining {
            return (pipe_bytes / 2.0).max(MIN_WINDOW_BYTES) as u64;
        }
        let least_headroom =
            if self.base_rtt < SHORT_PATH_RTT { SHORT_PATH_HEADROOM_BYTES } else { MIN_HEADROOM_BYTES };
        let headroom = self.headroom_share * (HEADROOM_GAIN * pipe_bytes).max(least_headroom);
        (GAIN * pipe_bytes + headroom).max(if self.was_full {
            MIN_WINDOW_BYTES
        } else {
            INITIAL_WINDOW_BYTES
        }) as u64
    }

    fn initial_window(&self) -> u64 {
        INITIAL_WINDOW_BYTES as u64
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[derive(Debug, Clone, Copy)]
    struct Path {
        mbit_per_s: f64,
        rtt_ms: u64,
        queue_ms: u64,
        loss: f64,
    }

    const WAN: Path = Path { mbit_per_s: 20.0, rtt_ms: 100, queue_ms: 100, loss: 0.01 };

    /// A sender that always has data, on virtual time.
    struct Simulation {
        controller: RateWindow,
        now: Instant,
        link_free: Instant,
        /// When each packet was sent, when its fate is known, and whether it arrived.
        in_flight: VecDeque<(Instant, Instant, bool)>,
        random: u64,
    }

    impl Simulation {
        fn new() -> Self {
            let now = Instant::now();
            Self {
                controller: RateWindow::new(now),
                now,
                link_free: now,
                in_flight: VecDeque::new(),
                random: 1,
            }
        }

        /// Returns the share of the link that was used, and the share of packets that overran its queue.
        fn run(&mut self, path: Path, seconds: u64) -> (f64, f64) {
            let packet_time = Duration::from_secs_f64(PACKET_BYTES * 8e-6 / path.mbit_per_s);
            let (mut delivered, mut overran) = (0.0, 0.0);
            for _ in 0..seconds * 1000 {
                self.now += Duration::from_millis(1);
                while let Some((sent, _, arrived)) =
                    self.in_flight.pop_front_if(|packet| packet.1 <= self.now)
                {
                    if arrived {
                        delivered += 1.0;
                        self.controller.acknowledge(self.now, sent, PACKET_BYTES as u64, false);
                    } else {
                        self.controller.on_congestion_event(self.now, sent, false, PACKET_BYTES as u64);
                    }
                }
                let window = (self.controller.window() as f64 / PACKET_BYTES) as usize;
                let paced = (1.25 * window as f64 / path.rtt_ms as f64).ceil() as usize;
                for _ in 0..paced.min(window.saturating_sub(self.in_flight.len())) {
                    self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                    let full = self.link_free > self.now + Duration::from_millis(path.queue_ms);
                    let arrives = !full && self.random as f64 >= path.loss * u64::MAX as f64;
                    overran += f64::from(full);
                    self.link_free = self.link_free.max(self.now) + packet_time * u32::from(arrives);
                    let known = self.link_free + Duration::from_millis(path.rtt_ms);
                    self.in_flight.push_back((self.now, known, arrives));
                }
            }
            (delivered * packet_time.as_secs_f64() / seconds as f64, overran / (overran + delivered))
        }

        fn assert_settles_on(&mut self, path: Path) {
            self.run(path, 10);
            let (used, overran) = self.run(path, 30);
            assert!(used > 0.9 && overran < 0.1, "{path:?}: used {used:.2}, overran {overran:.2}");
        }
    }

    #[test]
    fn lossy_links_are_filled_and_not_overrun() {
        for path in [
            WAN,
            Path { queue_ms: 20, ..WAN },
            Path { loss: 0.1, ..WAN },
            Path { mbit_per_s: 0.5, queue_ms: 500, ..WAN },
            Path { mbit_per_s: 200.0, ..WAN },
            Path { rtt_ms: 600, queue_ms: 300, ..WAN },
        ] {
            Simulation::new().assert_settles_on(path);
        }
    }

    #[test]
    fn the_window_follows_a_link_that_changes() {
        let mut simulation = Simulation::new();
        for (mbit_per_s, rtt_ms) in [(20.0, 10), (20.0, 200), (2.0, 200), (50.0, 200), (50.0, 20)] {
            simulation.assert_settles_on(Path { mbit_per_s, rtt_ms, ..WAN });
        }
    }

    #[test]
    fn a_deep_queue_is_left_short() {
        let mut simulation = Simulation::new();
        simulation.run(Path { queue_ms: 10_000, loss: 0.0, ..WAN }, 65);
        assert!(simulation.link_free - simulation.now < Duration::from_millis(2 * WAN.rtt_ms));
    }
}
