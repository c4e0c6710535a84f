//! How a plan wants its instances placed.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::form::{Key, Kind, names, optional};
use crate::{FromSetting, PlanError, Setting, Settings};

pub(crate) const KEYS: &[Key] = &[
    optional("policy", Kind::Choice, "\"auto\"", "How operators are placed.")
        .by_default("\"auto\"")
        .among(&["auto", "rizou", "pietzuch", "r-storm", "round-robin"]),
    optional("aim", Kind::Choice, "\"latency\"", "What the policy auto makes best.")
        .by_default("\"network\"")
        .among(&["network", "latency", "availability", "price"]),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub policy: Policy,
    pub aim: Aim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    #[default]
    Auto,
    Rizou,
    Pietzuch,
    RStorm,
    RoundRobin,
}

/// What [`Policy::Auto`] keeps low, or high.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aim {
    #[default]
    Network,
    Latency,
    Availability,
    Price,
}

const AIMS: [(&str, Aim); 4] = [
    ("network", Aim::Network),
    ("latency", Aim::Latency),
    ("availability", Aim::Availability),
    ("price", Aim::Price),
];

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
}

impl FromSetting for Policy {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        setting.choose(&Self::ALL.map(|policy| (policy.name(), policy)))
    }
}

/// A policy's name stands for the whole table.
impl FromSetting for Placement {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        if !setting.is_table() {
            return Ok(Self { policy: setting.read()?, aim: Aim::default() });
        }
        let table: Settings = setting.read()?;
        table.allow_only(&names(KEYS))?;
        let (policy, aim) = (table.get("policy")?.unwrap_or_default(), table.choose("aim", &AIMS)?);
        if policy != Policy::Auto && aim.is_some() {
            let error = table.error_at("aim", format!("the policy `{policy}` has no aim to choose"));
            return Err(error.with_fix("remove the key, or use the policy \"auto\""));
        }
        Ok(Self { policy, aim: aim.unwrap_or_default() })
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|policy| policy.name() == name);
        found.ok_or_else(|| format!("unknown policy; use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl fmt::Display for Aim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(AIMS[*self as usize].0)
    }
}
