//! The most that a plan may take of any one node.

use std::fmt;

use crate::form::{Key, Kind, names, optional};
use crate::{FromSetting, PlanError, Setting, Settings, Size};

pub(crate) const KEYS: &[Key] = &[
    optional("cpu", Kind::Number, "0.5", "Processor cores, from 0.01."),
    optional(
        "memory",
        Kind::Size,
        "\"256MiB\"",
        "Memory for its state. Past that, it takes no more records.",
    ),
];

const CORES: std::ops::RangeInclusive<f64> = 0.01..=1024.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub cpu_cores: Option<f64>,
    /// Of its keyed state.
    pub memory_bytes: Option<u64>,
}

impl FromSetting for Limits {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        let example = "write it as { cpu = 0.5, memory = \"256MiB\" }";
        let table: Settings = setting.read().map_err(|error| error.with_fix(example))?;
        table.allow_only(&names(KEYS))?;
        let cpu_cores: Option<f64> = table.get("cpu")?;
        if let Some(cores) = cpu_cores.filter(|cores| !CORES.contains(cores)) {
            let (least, most) = CORES.into_inner();
            return Err(table.error_at("cpu", format!("{cores:?} is not from {least} to {most} cores")));
        }
        Ok(Self { cpu_cores, memory_bytes: table.get("memory")?.map(|Size(bytes)| bytes) })
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = self.cpu_cores.map(|cores| format!("{cores} cores"));
        let all = Vec::from_iter(cpu.into_iter().chain(self.memory_bytes.map(|it| format!("{it} bytes"))));
        formatter.write_str(&if all.is_empty() { "none".to_owned() } else { all.join(", ") })
    }
}
