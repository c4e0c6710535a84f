//! One direction of a link, the profiles, and edits to a link.

use std::time::Duration;

use garua_units::{parse_bandwidth, parse_duration, parse_share, parse_size};

use crate::error::{quoted, unknown};

/// The largest IP packet that any link carries.
pub(crate) const MTU_BYTES: usize = 1500;
/// The IPv4 and UDP headers, which count towards bandwidth and counters.
pub(crate) const HEADER_BYTES: usize = 28;
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(60);
/// Up to this share, bursts of any mean length can be that frequent.
pub(crate) const MAX_BURST_LOSS: f64 = 0.5;
const MAX_BURST_PACKETS: f64 = 1e6;
const MAX_QUEUE_BYTES: u64 = 1 << 30;
const MIN_DEFAULT_QUEUE_BYTES: u64 = 32 * 1024;

/// One direction of a link. Shares lie between 0 and 1; the default is a perfect link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub delay: Duration,
    /// The standard deviation of the delay.
    pub jitter: Duration,
    /// The share of packets lost one by one.
    pub loss: f64,
    /// The share of packets lost in bursts.
    pub burst_loss: f64,
    /// The mean length of a burst.
    pub burst_packets: f64,
    pub reorder: f64,
    pub duplicate: f64,
    /// `None` is unlimited.
    pub bits_per_s: Option<u64>,
    /// `None` is 100 ms at the link's bandwidth, and at least 32 KiB.
    pub queue_bytes: Option<u64>,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            delay: Duration::ZERO,
            jitter: Duration::ZERO,
            loss: 0.0,
            burst_loss: 0.0,
            burst_packets: 5.0,
            reorder: 0.0,
            duplicate: 0.0,
            bits_per_s: None,
            queue_bytes: None,
        }
    }
}

impl Link {
    /// Random and burst loss together.
    pub(crate) fn total_loss(&self) -> f64 {
        1.0 - (1.0 - self.loss) * (1.0 - self.burst_loss)
    }

    pub(crate) fn queue_limit_bytes(&self) -> u64 {
        let tenth_of_a_second = self.bits_per_s.map_or(MAX_QUEUE_BYTES, |bits_per_s| bits_per_s / 80);
        self.queue_bytes.unwrap_or(tenth_of_a_second.clamp(MIN_DEFAULT_QUEUE_BYTES, MAX_QUEUE_BYTES))
    }

    /// The chances, at each packet, that a burst begins and that it ends (Gilbert and Elliott's p and r).
    pub(crate) fn burst_transitions(&self) -> (f64, f64) {
        let share = self.burst_loss.clamp(0.0, MAX_BURST_LOSS);
        let end = 1.0 / self.burst_packets.max(1.0);
        (end * share / (1.0 - share), end)
    }
}

/// A direction of a site's access link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Out of the site.
    Up,
    /// Into the site.
    Down,
}

/// A typical kind of link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Profile {
    Lan,
    Fibre,
    Lte,
    Satellite,
}

impl Profile {
    const NAMES: [(&str, Self); 4] =
        [("lan", Self::Lan), ("fibre", Self::Fibre), ("lte", Self::Lte), ("satellite", Self::Satellite)];

    fn link(self, direction: Direction) -> Link {
        let (delay_us, jitter_us, loss, burst_loss, up_mbit_per_s, down_mbit_per_s) = match self {
            Self::Lan => (100, 0, 0.0, 0.0, 1000, 1000),
            Self::Fibre => (2_000, 100, 0.0, 0.0, 300, 1000),
            Self::Lte => (25_000, 5_000, 0.002, 0.003, 10, 40),
            Self::Satellite => (300_000, 10_000, 0.005, 0.005, 3, 20),
        };
        let mbit_per_s: u64 = if direction == Direction::Up { up_mbit_per_s } else { down_mbit_per_s };
        Link {
            delay: Duration::from_micros(delay_us),
            jitter: Duration::from_micros(jitter_us),
            loss,
            burst_loss,
            bits_per_s: Some(mbit_per_s * 1_000_000),
            ..Link::default()
        }
    }
}

/// Some of a link's settings; the others stay as they are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkSettings {
    profile: Option<Profile>,
    delay: Option<Duration>,
    jitter: Option<Duration>,
    loss: Option<f64>,
    burst_loss: Option<f64>,
    burst_packets: Option<f64>,
    reorder: Option<f64>,
    duplicate: Option<f64>,
    bits_per_s: Option<Option<u64>>,
    queue_bytes: Option<u64>,
}

impl LinkSettings {
    /// Every key that a link has.
    pub const KEYS: [&str; 11] = [
        "profile",
        "delay",
        "round_trip",
        "jitter",
        "loss",
        "burst_loss",
        "burst_length",
        "reorder",
        "duplicate",
        "bandwidth",
        "queue",
    ];

    /// Reads pairs such as `("loss", "1%")`.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut settings = Self::default();
        pairs.into_iter().try_for_each(|(key, value)| settings.set(key, value))?;
        Ok(settings)
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let named = |problem: String| format!("{key}: {problem}");
        match key {
            "profile" => {
                let found = Profile::NAMES.iter().find(|(name, _)| *name == value);
                self.profile = Some(found.ok_or_else(|| unknown(key, value, Profile::NAMES.map(|p| p.0)))?.1);
            }
            "delay" | "round_trip" if self.delay.is_some() => {
                return Err("delay and round_trip say the same thing; keep one of them".to_owned());
            }
            "delay" => self.delay = Some(parse_delay(value).map_err(named)?),
            "round_trip" => self.delay = Some(parse_delay(value).map_err(named)? / 2),
            "jitter" => self.jitter = Some(parse_delay(value).map_err(named)?),
            "loss" => self.loss = Some(parse_share(value).map_err(named)?),
            "burst_loss" => self.burst_loss = Some(parse_burst_loss(value).map_err(named)?),
            "burst_length" => self.burst_packets = Some(parse_burst_length(value).map_err(named)?),
            "reorder" => self.reorder = Some(parse_share(value).map_err(named)?),
            "duplicate" => self.duplicate = Some(parse_share(value).map_err(named)?),
            "bandwidth" if value == "unlimited" => self.bits_per_s = Some(None),
            "bandwidth" => self.bits_per_s = Some(Some(parse_bandwidth(value).map_err(named)?)),
            "queue" => self.queue_bytes = Some(parse_queue(value).map_err(named)?),
            _ => return Err(unknown("key", key, Self::KEYS)),
        }
        Ok(())
    }

    pub(crate) fn sets_delay(&self) -> bool {
        self.delay.is_some() || self.profile.is_some()
    }

    /// A profile replaces the whole link, and the other settings then refine it.
    pub(crate) fn applied_to(&self, link: Link, direction: Direction) -> Link {
        let link = self.profile.map_or(link, |profile| profile.link(direction));
        Link {
            delay: self.delay.unwrap_or(link.delay),
            jitter: self.jitter.unwrap_or(link.jitter),
            loss: self.loss.unwrap_or(link.loss),
            burst_loss: self.burst_loss.unwrap_or(link.burst_loss),
            burst_packets: self.burst_packets.unwrap_or(link.burst_packets),
            reorder: self.reorder.unwrap_or(link.reorder),
            duplicate: self.duplicate.unwrap_or(link.duplicate),
            bits_per_s: self.bits_per_s.unwrap_or(link.bits_per_s),
            queue_bytes: self.queue_bytes.or(link.queue_bytes),
        }
    }
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|delay| *delay <= MAX_DELAY)
        .ok_or_else(|| format!("{} is above the limit of {MAX_DELAY:?}; check its unit", quoted(text)))
}

fn parse_burst_loss(text: &str) -> Result<f64, String> {
    Some(parse_share(text)?)
        .filter(|share| *share <= MAX_BURST_LOSS)
        .ok_or_else(|| format!("{} is above the limit of 50%; put the rest in loss", quoted(text)))
}

fn parse_burst_length(text: &str) -> Result<f64, String> {
    let packets = text.parse().ok().filter(|packets| (1.0..=MAX_BURST_PACKETS).contains(packets));
    packets
        .ok_or_else(|| format!("{} is not a number of packets from 1 to {MAX_BURST_PACKETS}", quoted(text)))
}

fn parse_queue(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|bytes| (MTU_BYTES as u64..=MAX_QUEUE_BYTES).contains(bytes))
        .ok_or_else(|| format!("{} is out of range; write 1500B (one packet) to 1GiB", quoted(text)))
}
