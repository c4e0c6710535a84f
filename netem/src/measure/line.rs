//! Probes between two hosts' sockets.

use std::{
    io,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use crate::{
    link::{HEADER_BYTES, MTU_BYTES},
    socket::HostSocket,
};

/// The phase, the probe's number, and when it was sent.
pub(super) const PROBE_BYTES: usize = 13;
const RECEIVE_WAIT: Duration = Duration::from_millis(20);
const OPENING_PROBES: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Opening,
    RoundTrip,
    Loss,
    Bandwidth,
}

/// A run of evenly spaced probes.
#[derive(Clone, Copy)]
pub(super) struct Phase {
    purpose: Purpose,
    pub(super) count: u32,
    per_s: f64,
    payload_bytes: usize,
}

impl Phase {
    pub(super) fn new(purpose: Purpose, per_s: f64, seconds: f64, payload_bytes: usize) -> Self {
        Self { purpose, count: ((per_s * seconds) as u32).max(3), per_s, payload_bytes }
    }
}

pub(super) struct Probe {
    pub(super) number: u32,
    sent_at: Duration,
    received_at: Duration,
    source: SocketAddr,
}

pub(super) struct Line {
    pub(super) sender: HostSocket,
    pub(super) receiver: HostSocket,
    pub(super) receiver_behind_nat: bool,
    pub(super) start: Instant,
    pub(super) quiet: Duration,
}

impl Line {
    pub(super) fn round_trip(&self, phase: Phase) -> io::Result<Option<Duration>> {
        let mut times: Vec<_> =
            self.run(phase)?.iter().map(|p| p.received_at.saturating_sub(p.sent_at)).collect();
        times.sort_unstable();
        Ok(times.get(times.len() / 2).copied())
    }

    pub(super) fn bandwidth(&self, offered_bits_per_s: f64, seconds: f64) -> io::Result<f64> {
        let packet_bits = 8.0 * MTU_BYTES as f64;
        let phase = Phase::new(
            Purpose::Bandwidth,
            offered_bits_per_s / packet_bits,
            seconds,
            MTU_BYTES - HEADER_BYTES,
        );
        Ok(match self.run(phase)?.as_slice() {
            [first, between @ .., last] => {
                (between.len() + 1) as f64 * packet_bits
                    / (last.received_at - first.received_at).as_secs_f64()
            }
            _ => 0.0,
        })
    }

    /// Sends a phase, and returns the probes that arrived or, for round trips, came back.
    pub(super) fn run(&self, phase: Phase) -> io::Result<Vec<Probe>> {
        let Some(destination) = self.destination()? else { return Ok(Vec::new()) };
        if phase.purpose != Purpose::RoundTrip {
            return self.exchange(phase, &self.sender, destination, &self.receiver);
        }
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let echo = scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    if let Some((payload, source)) = self.receiver.receive(RECEIVE_WAIT)? {
                        self.receiver.send_to(&payload, source)?;
                    }
                }
                io::Result::Ok(())
            });
            let probes = self.exchange(phase, &self.sender, destination, &self.sender);
            done.store(true, Ordering::Relaxed);
            echo.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(probes)
        })
    }

    /// The receiver's address. Behind a NAT it has one only once it has sent something.
    fn destination(&self) -> io::Result<Option<SocketAddr>> {
        if !self.receiver_behind_nat {
            return self.receiver.address().map(Some);
        }
        let phase = Phase {
            purpose: Purpose::Opening,
            count: OPENING_PROBES,
            per_s: 200.0,
            payload_bytes: PROBE_BYTES,
        };
        let probes = self.exchange(phase, &self.receiver, self.sender.address()?, &self.sender)?;
        Ok(probes.last().map(|probe| probe.source))
    }

    fn exchange(
        &self,
        phase: Phase,
        from: &HostSocket,
        to: SocketAddr,
        at: &HostSocket,
    ) -> io::Result<Vec<Probe>> {
        // On a slow link, one packet's own time is no silence.
        let quiet = self.quiet + Duration::from_secs_f64(2.0 / phase.per_s);
        thread::scope(|scope| {
            let sending = scope.spawn(|| self.send(phase, from, to));
            let mut probes = Vec::new();
            let mut last_activity = Instant::now();
            while last_activity.elapsed() < quiet {
                let received = at.receive(RECEIVE_WAIT)?;
                if received.is_some() || !sending.is_finished() {
                    last_activity = Instant::now();
                }
                probes
                    .extend(received.and_then(|(payload, source)| self.read_probe(phase, &payload, source)));
                if phase.purpose == Purpose::Opening && !probes.is_empty() {
                    break;
                }
            }
            sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| probes)
        })
    }

    fn send(&self, phase: Phase, from: &HostSocket, to: SocketAddr) -> io::Result<()> {
        let mut due = Instant::now();
        let mut payload = Vec::with_capacity(phase.payload_bytes);
        for number in 0..phase.count {
            // After a stall the schedule slips, since a burst to catch up would overflow the link's queue.
            let now = Instant::now();
            thread::sleep(due.saturating_duration_since(now));
            due = due.max(now - RECEIVE_WAIT) + Duration::from_secs_f64(1.0 / phase.per_s);
            payload.clear();
            payload.push(phase.purpose as u8);
            payload.extend(number.to_be_bytes());
            payload.extend((self.start.elapsed().as_nanos() as u64).to_be_bytes());
            payload.resize(phase.payload_bytes, 0);
            from.send_to(&payload, to)?;
        }
        Ok(())
    }

    fn read_probe(&self, phase: Phase, payload: &[u8], source: SocketAddr) -> Option<Probe> {
        let (number, rest) = payload.strip_prefix(&[phase.purpose as u8])?.split_first_chunk()?;
        Some(Probe {
            number: u32::from_be_bytes(*number),
            sent_at: Duration::from_nanos(u64::from_be_bytes(*rest.first_chunk()?)),
            received_at: self.start.elapsed(),
            source,
        })
    }
}
