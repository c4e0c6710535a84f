//! The keys of the two `stream` stages.

use garua_plan::form::{Key, Kind, required};
use garua_plan::{PlanError, Role, Settings, Size, StagePlan, validate_name};
use garua_stage::{Facts, Host, STREAM_TYPE, StreamUse};
use serde::{Deserialize, Serialize};

use crate::Streams;

pub(crate) const NAME: Key = required("name", Kind::Text, "\"readings\"", "The stream's name.");

const DEFAULT_BUDGET_BYTES: u64 = 1_000_000_000;
const LEAST_BUDGET_BYTES: u64 = 64_000;
const MOST_BUDGET_BYTES: u64 = 1_000_000_000_000;

/// Why neither stage can move.
pub(crate) const TIED: &str = "its stream is on that node";

/// How much a stream keeps. Its latest publisher sets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub bytes: u64,
    /// Once it is spent the oldest records go, and the publisher does not wait.
    pub drops_oldest: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: DEFAULT_BUDGET_BYTES, drops_oldest: false }
    }
}

impl Budget {
    pub fn from_settings(sink: &Settings) -> Result<Self, PlanError> {
        let Size(bytes) = sink.get("budget")?.unwrap_or(Size(DEFAULT_BUDGET_BYTES));
        if !(LEAST_BUDGET_BYTES..=MOST_BUDGET_BYTES).contains(&bytes) {
            return Err(
                sink.error_at("budget", format!("a budget of {bytes} bytes is not from 64kB to 1000GB"))
            );
        }
        let drops_oldest = sink.choose("when_spent", &[("wait", false), ("drop-oldest", true)])?;
        Ok(Self { bytes, drops_oldest: drops_oldest.unwrap_or(false) })
    }
}

/// `None` for a stage of another type.
pub fn stream_use(plan: &str, stage: &StagePlan) -> Result<Option<StreamUse>, PlanError> {
    if stage.type_name != STREAM_TYPE {
        return Ok(None);
    }
    // No name that a user gives has a dot, so this one is no other's.
    let subscription = subscription(&stage.settings)?.unwrap_or_else(|| format!("{plan}.{}", stage.name));
    let subscription = (stage.role == Role::Source).then_some(subscription);
    Ok(Some(StreamUse { name: stream_name(&stage.settings)?, subscription }))
}

pub(crate) fn stream_name(settings: &Settings) -> Result<String, PlanError> {
    let name: String = settings.require("name", "\"readings\"")?;
    validate_name(&name).map_err(|cause| settings.error_at("name", cause))?;
    Ok(name)
}

pub(crate) fn subscription(source: &Settings) -> Result<Option<String>, PlanError> {
    let name: Option<String> = source.get("subscription")?;
    name.as_deref().map_or(Ok(()), validate_name).map_err(|cause| source.error_at("subscription", cause))?;
    Ok(name)
}

pub(crate) fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    Streams::of(host).map(|_| Facts::default()).map_err(|cause| {
        settings.error_at("type", cause).with_fix("run the plan on a cluster, with `garua apply`")
    })
}
