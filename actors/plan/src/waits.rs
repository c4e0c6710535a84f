//! How long stages keep records before they give results, by their settings alone.

use garua_record::time::{DAY, MINUTE};

use crate::{Micros, OUTBOX_TYPE, Plan, Role, Setting, Settings, StagePlan};

/// The time of a share's quiet source runs on in steps of at most this.
pub const RUN_ON_STEP: i64 = MINUTE;

/// In microseconds: how far beyond a record the last timer lies that these stages may set for it.
pub fn longest_wait<'a>(stages: impl IntoIterator<Item = &'a StagePlan>) -> i64 {
    let keys = ["size", "gap", "within", "after", "corrections"];
    let operators = stages.into_iter().filter(|stage| stage.role == Role::Operator);
    let settings = operators.flat_map(|stage| keys.iter().filter_map(|key| stage.settings.setting(key)));
    settings.map(|setting| length(&setting)).fold(0, i64::saturating_add)
}

fn length(setting: &Setting) -> i64 {
    if let Ok(table) = setting.read::<Settings>() {
        return table.entries().map(|(_, inner)| length(&inner)).max().unwrap_or(0);
    }
    setting.read().map(|Micros(length)| length).unwrap_or_else(|_| {
        let text = setting.read::<String>().unwrap_or_default().to_lowercase();
        // Months and years have no fixed length, and a site's variable that is yet to be put in has none known.
        let count = text.trim().trim_end_matches(char::is_alphabetic).trim().parse::<i64>();
        let unit = if text.contains('y') { 366 * DAY } else { 31 * DAY };
        count.map_or(if text.contains('$') { RUN_ON_STEP } else { 0 }, |count| count.saturating_mul(unit))
    })
}

impl Plan {
    /// How far the time of a quiet source runs on, in microseconds. Only that of a share does, if its core goes by
    /// event time: the core passes a quiet site over, and what the site's open windows held would then be late.
    pub fn run_on(&self) -> i64 {
        let is_timed = |stage: &StagePlan| {
            stage.type_name == OUTBOX_TYPE && matches!(stage.settings.get("timed"), Ok(Some(true)))
        };
        if self.stages.iter().any(is_timed) { longest_wait(&self.stages) } else { 0 }
    }
}
