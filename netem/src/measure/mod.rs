//! Measures the way between two hosts with plain UDP, and sets the result beside the description.

mod line;

use std::{
    collections::HashSet,
    fmt, io,
    time::{Duration, Instant},
};

use self::line::{Line, PROBE_BYTES, Phase, Purpose};
use crate::{
    emulation::Emulation,
    error::{Error, Result},
    link::HEADER_BYTES,
    network::Route,
};

const PINGS_PER_S: f64 = 50.0;
const MAX_PROBES_PER_S: f64 = 10_000.0;
/// One thread cannot be relied on to overfill a faster link, so its bandwidth is not measured.
const MAX_MEASURED_BITS_PER_S: u64 = 300_000_000;
/// How much more than its bandwidth a link is offered.
const OVERLOAD: f64 = 1.3;
const MAX_PHASE: Duration = Duration::from_secs(600);
/// Beyond twice the round trip, how long the line must be quiet before the rest counts as lost.
const QUIET: Duration = Duration::from_millis(300);

/// Described and measured figures, from one host to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    /// `None` across a partition.
    pub described_round_trip: Option<Duration>,
    /// The median; `None` if nothing came back.
    pub round_trip: Option<Duration>,
    pub described_loss: f64,
    /// One way, of small packets well within the bandwidth.
    pub loss: f64,
    /// Three standard deviations of `loss` by chance alone; a longer measurement narrows it.
    pub loss_margin: f64,
    pub loss_probes: u32,
    pub described_bits_per_s: Option<u64>,
    /// One way, headers included; `None` where the description gives no limit, or one above 300 Mbit/s.
    pub bits_per_s: Option<f64>,
}

impl Measurement {
    /// Within 5% or 1 ms.
    pub fn round_trip_agrees(&self) -> bool {
        match (self.described_round_trip, self.round_trip) {
            (Some(described), Some(measured)) => {
                measured.abs_diff(described) <= (described / 20).max(Duration::from_millis(1))
            }
            (described, measured) => described == measured,
        }
    }

    /// Within 10%, or within what chance explains if there were too few probes to tell.
    pub fn loss_agrees(&self) -> bool {
        (self.loss - self.described_loss).abs() <= (self.described_loss / 10.0).max(self.loss_margin)
    }

    /// Within 10%, if it was measured.
    pub fn bandwidth_agrees(&self) -> bool {
        let both = self.bits_per_s.zip(self.described_bits_per_s);
        both.is_none_or(|(measured, described)| (measured / described as f64 - 1.0).abs() <= 0.1)
    }

    pub fn agrees(&self) -> bool {
        self.round_trip_agrees() && self.loss_agrees() && self.bandwidth_agrees()
    }
}

/// A table of three rows.
impl fmt::Display for Measurement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ms = |time: Option<Duration>| {
            time.map_or("none".into(), |t| format!("{:.2} ms", t.as_secs_f64() * 1e3))
        };
        let percent = |share: f64| format!("{:.3}%", share * 100.0);
        let mbit = |bits_per_s: f64| format!("{:.2} Mbit/s", bits_per_s / 1e6);
        let verdict = |agrees: bool| if agrees { "ok" } else { "MISS" }.to_owned();
        let chance = format!(" ({} probes, +/-{} by chance)", self.loss_probes, percent(self.loss_margin));
        write!(formatter, "{:<10} {:>15} {:>15}", "", "described", "measured")?;
        for (name, described, measured, verdict) in [
            (
                "round trip",
                ms(self.described_round_trip),
                ms(self.round_trip),
                verdict(self.round_trip_agrees()),
            ),
            ("loss", percent(self.described_loss), percent(self.loss), verdict(self.loss_agrees()) + &chance),
            (
                "bandwidth",
                self.described_bits_per_s.map_or("unlimited".into(), |bits_per_s| mbit(bits_per_s as f64)),
                self.bits_per_s.map_or("-".into(), mbit),
                self.bits_per_s.map_or("not measured".into(), |_| verdict(self.bandwidth_agrees())),
            ),
        ] {
            write!(formatter, "\n{name:<10} {described:>15} {measured:>15}  {verdict}")?;
        }
        Ok(())
    }
}

impl Emulation {
    /// Measures from one host to another, sending for about `duration`: a fifth of it for the round trip,
    /// three for loss and one for bandwidth. Other traffic on the same links disturbs it, and is disturbed.
    pub fn measure(&self, from: &str, to: &str, duration: Duration) -> Result<Measurement> {
        let network = self.network();
        let (from_site, to_site) = (network.site_of(from)?, network.site_of(to)?);
        let behind_nat = |site: usize| from_site != to_site && network.sites[site].nat.is_some();
        if from == to {
            return Err(Error::Invalid(format!("{from:?} is at both ends; name two different nodes")));
        }
        if behind_nat(from_site) && behind_nat(to_site) {
            return Err(Error::Invalid(format!(
                "{from:?} and {to:?} are both behind NAT and cannot reach each other; measure each against another node"
            )));
        }
        let described_round_trip = network.round_trip(from_site, to_site);
        let cut = Route { delay: Duration::ZERO, loss: 1.0, bits_per_s: None };
        let route = network.route(from_site, to_site).unwrap_or(cut);
        let (sender, receiver) = (self.bind(from)?, self.bind(to)?);
        let quiet = QUIET + 2 * described_round_trip.unwrap_or(route.delay);
        let line =
            Line { sender, receiver, receiver_behind_nat: behind_nat(to_site), start: Instant::now(), quiet };
        let phase_s = (duration / 5).min(MAX_PHASE).as_secs_f64();

        // Probes take half the narrower direction at most, so that they do not queue.
        let back = network.route(to_site, from_site).unwrap_or(cut);
        let fitting_per_s = |bits_per_s: Option<u64>| {
            bits_per_s.map_or(f64::MAX, |bits| bits as f64 / 16.0 / (HEADER_BYTES + PROBE_BYTES) as f64)
        };
        let probes_per_s = MAX_PROBES_PER_S.min(fitting_per_s(route.bits_per_s));
        let pings_per_s = PINGS_PER_S.min(probes_per_s).min(fitting_per_s(back.bits_per_s));
        let losses = Phase::new(Purpose::Loss, probes_per_s, 3.0 * phase_s, PROBE_BYTES);

        let run = || {
            let round_trip =
                line.round_trip(Phase::new(Purpose::RoundTrip, pings_per_s, phase_s, PROBE_BYTES))?;
            let arrived: HashSet<u32> = line.run(losses)?.iter().map(|probe| probe.number).collect();
            let limit = route.bits_per_s.filter(|bits_per_s| *bits_per_s <= MAX_MEASURED_BITS_PER_S);
            let offered = limit.map(|bits_per_s| bits_per_s as f64 * OVERLOAD / (1.0 - route.loss).max(0.25));
            let bits_per_s = offered.map(|offered| line.bandwidth(offered, phase_s)).transpose()?;
            io::Result::Ok((round_trip, arrived.len(), bits_per_s))
        };
        let (round_trip, arrived, bits_per_s) = run().map_err(Error::system("send probes"))?;

        // A burst loses many packets by one throw of the dice, which widens the spread.
        let links = network.links_on_route(from_site, to_site);
        let bursts = links.map(|link| link.burst_loss * 2.0 * (link.burst_packets - 1.0));
        let variance = (route.loss + bursts.sum::<f64>()) * (1.0 - route.loss) / f64::from(losses.count);
        Ok(Measurement {
            described_round_trip,
            round_trip,
            described_loss: route.loss,
            loss: 1.0 - arrived as f64 / f64::from(losses.count),
            loss_margin: 3.0 * variance.sqrt(),
            loss_probes: losses.count,
            described_bits_per_s: route.bits_per_s,
            bits_per_s,
        })
    }
}
