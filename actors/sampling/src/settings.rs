//! The numbers that samplers are set up with.

use std::ops::RangeInclusive;

use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Setting, Settings};

pub(crate) const SEED: Key =
    optional("seed", Kind::Integer, "7", "The same seed gives the same choices.").by_default("0");

pub(crate) fn seed(settings: &Settings) -> Result<u64, PlanError> {
    Ok(settings.get("seed")?.unwrap_or(0))
}

pub(crate) fn share(setting: &Setting, range: RangeInclusive<f64>) -> Result<f64, PlanError> {
    let (share, least, most) = (setting.read()?, range.start(), range.end());
    match range.contains(&share) {
        true => Ok(share),
        false => {
            Err(setting.error(format!("{share} is not from {least} to {most}")).with_fix("write 1% as 0.01"))
        }
    }
}

pub(crate) fn optional_share(
    settings: &Settings,
    key: &str,
    default: f64,
    range: RangeInclusive<f64>,
) -> Result<f64, PlanError> {
    settings.setting(key).map_or(Ok(default), |setting| share(&setting, range))
}

pub(crate) fn positive(setting: &Setting) -> Result<u64, PlanError> {
    match setting.read()? {
        0 => Err(setting.error("it cannot be 0").with_fix("use 1 or more")),
        number => Ok(number),
    }
}
