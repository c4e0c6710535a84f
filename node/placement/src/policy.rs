//! The placement policies, by name.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    #[default]
    Auto,
    Rizou,
    Pietzuch,
    RStorm,
    RoundRobin,
}

impl Policy {
    pub const ALL: [Self; 5] = [Self::Auto, Self::Rizou, Self::Pietzuch, Self::RStorm, Self::RoundRobin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Rizou => "rizou",
            Self::Pietzuch => "pietzuch",
            Self::RStorm => "r-storm",
            Self::RoundRobin => "round-robin",
        }
    }

    /// Whether instances move after their first placement.
    pub fn adapts(self) -> bool {
        !matches!(self, Self::RStorm | Self::RoundRobin)
    }

    /// What a byte costs on a link with this round trip: its delay, or for a spring the square of that.
    pub(crate) fn cost_of(self, round_trip_s: f64) -> f64 {
        let delay_s = round_trip_s / 2.0;
        if self == Self::Pietzuch { delay_s * delay_s } else { delay_s }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|policy| policy.name() == name);
        found.ok_or_else(|| format!("unknown policy; use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
