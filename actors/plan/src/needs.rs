//! What a stage declares that each of its instances takes of a node.

use garua_units::parse_bandwidth;
use serde::{Deserialize, Serialize};

use crate::form::{Key, Kind, names, optional};
use crate::{FromSetting, PlanError, Setting, Settings, Size};

pub(crate) const KEYS: &[Key] = &[
    optional("cpu", Kind::Number, "0.5", "Processor cores."),
    optional("memory", Kind::Size, "\"256MiB\"", "Memory, which no placement or move may lack."),
    optional("bandwidth", Kind::Text, "\"10Mbit/s\"", "Network bandwidth."),
    optional("gpu", Kind::Bool, "true", "Whether it runs only on a node with a GPU.").by_default("false"),
];

const MAX_CORES: f64 = 1024.0;

/// Zero is undeclared. Memory and the GPU are hard limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub cpu_cores: f64,
    pub memory_bytes: u64,
    pub bytes_per_s: u64,
    pub gpu: bool,
}

impl Needs {
    /// The label of a node that has a GPU.
    pub const GPU_LABEL: &str = "gpu";

    /// What an instance with this much state has yet to take of the memory that is kept for it.
    pub fn unused_memory_bytes(&self, state_bytes: u64) -> u64 {
        self.memory_bytes.saturating_sub(state_bytes)
    }
}

impl FromSetting for Needs {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        let example = "write it as { cpu = 0.5, memory = \"256MiB\" }";
        let table: Settings = setting.read().map_err(|error| error.with_fix(example))?;
        table.allow_only(&names(KEYS))?;
        let bandwidth = table.get::<String>("bandwidth").map_err(|error| error.with_fix(example))?;
        let bits_per_s = bandwidth.map_or(Ok(0), |text| parse_bandwidth(&text));
        let cpu_cores = table.get("cpu")?.unwrap_or(0.0);
        if !(0.0..=MAX_CORES).contains(&cpu_cores) {
            return Err(table.error_at("cpu", format!("{cpu_cores:?} is not from 0 to {MAX_CORES} cores")));
        }
        Ok(Self {
            cpu_cores,
            memory_bytes: table.get("memory")?.map_or(0, |Size(bytes)| bytes),
            bytes_per_s: bits_per_s.map_err(|cause| table.error_at("bandwidth", cause))? / 8,
            gpu: table.get("gpu")?.unwrap_or(false),
        })
    }
}
