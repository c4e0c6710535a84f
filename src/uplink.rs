//! The flags that say how a node reaches other sites, and on what terms; and how that is put into words.

use std::collections::BTreeSet;
use std::str::FromStr;

use garua_node::protocol::{Favour, Terms};
use garua_transport::Address;
use garua_units::parse_bandwidth;

use crate::failure::Failure;
use crate::settings::Settings;

/// Below this a node's control messages would leave no room for records.
const MIN_UPLOAD_BITS_PER_S: u64 = 32_000;
/// A clock that is further out gets a mention.
const TOLERATED_SKEW_S: f64 = 5.0;

#[derive(clap::Args)]
#[command(next_help_heading = "Its link to other sites")]
pub(crate) struct UplinkArguments {
    /// The address that others reach --listen at, if that is another: behind a forwarded port, or in a container
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// Its bytes cost money: it says as little as it can, and does nothing for other sites
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    metered: Option<bool>,
    /// What it does not do for other sites: work, checkpoints, relaying; or none [default: all if metered, else none]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    refuse: Vec<Refused>,
    /// The most that it sends to other sites, such as 500kbit/s
    #[arg(long, value_name = "RATE")]
    upload_limit: Option<Rate>,
}

#[derive(Clone)]
struct Refused(Option<Favour>);

/// In bytes a second.
#[derive(Clone)]
struct Rate(Option<u64>);

impl UplinkArguments {
    pub(crate) fn settle(self, settings: &Settings) -> Result<(Option<Address>, Terms), Failure> {
        let is_metered = settings.pick(self.metered, "metered")?.unwrap_or(false);
        let named = settings.pick_all(self.refuse, "refuse")?;
        let refuses = match named.is_empty() && is_metered {
            true => Favour::ALL.into(),
            false => BTreeSet::from_iter(named.iter().filter_map(|it| it.0)),
        };
        if !refuses.is_empty() && named.iter().any(|it| it.0.is_none()) {
            return Err(Failure::usage("--refuse has `none` beside others; give one or the other"));
        }
        let upload_limit_bytes_per_s = settings.pick(self.upload_limit, "upload_limit")?.and_then(|it| it.0);
        Ok((
            settings.pick(self.advertise, "advertise")?,
            Terms { is_metered, refuses, upload_limit_bytes_per_s },
        ))
    }
}

/// Such as "3 minutes behind"; `None` if the clock is about right.
pub(crate) fn describe_skew(skew_s: f64) -> Option<String> {
    let units = [("years", 31_557_600.0), ("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
    let (unit, seconds) = units.into_iter().find(|it| skew_s.abs() >= 2.0 * it.1).unwrap_or(("seconds", 1.0));
    let way = if skew_s > 0.0 { "ahead" } else { "behind" };
    (skew_s.abs() > TOLERATED_SKEW_S).then(|| format!("{:.0} {unit} {way}", skew_s.abs() / seconds))
}

impl FromStr for Refused {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Favour::ALL.into_iter().find(|favour| favour.name() == text) {
            None if text != "none" => Err(format!("{text:?} is not work, checkpoints, relaying or none")),
            favour => Ok(Self(favour)),
        }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text != "unlimited").then(|| parse_bandwidth(text)).transpose()? {
            Some(..MIN_UPLOAD_BITS_PER_S) => Err(format!("{text:?} is too little; give at least 32kbit/s")),
            bits_per_s => Ok(Self(bits_per_s.map(|bits| bits / 8))),
        }
    }
}
