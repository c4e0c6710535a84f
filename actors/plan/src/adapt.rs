//! What a plan lets the cluster do to it unasked.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{FromSetting, PlanError, Setting};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Adapt {
    #[default]
    On,
    /// What would be done is only recommended.
    Advise,
    Off,
}

impl FromSetting for Adapt {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        match (setting.read::<bool>(), setting.read::<String>().as_deref()) {
            (Ok(true), _) => Ok(Self::On),
            (Ok(false), _) => Ok(Self::Off),
            (_, Ok("advise")) => Ok(Self::Advise),
            _ => Err(setting.error("unknown value").with_fix("use true, false or \"advise\"")),
        }
    }
}

impl fmt::Display for Adapt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::On => "true",
            Self::Advise => "advise",
            Self::Off => "false",
        })
    }
}
