//! What an operator that can use a GPU shows of it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceStatus {
    pub device: Device,
    /// The records a second below which its node should try the GPU. `None` if the plan has chosen the device.
    pub required_per_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    /// It works on the CPU meanwhile.
    Preparing,
    /// With its name.
    Gpu(String),
    /// It is on the CPU since it has found no GPU, or lost it; with the cause.
    NoGpu(String),
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(formatter, "cpu"),
            Self::Preparing => write!(formatter, "cpu (preparing the GPU)"),
            Self::Gpu(name) => write!(formatter, "gpu ({name})"),
            Self::NoGpu(cause) => write!(formatter, "cpu (no GPU: {cause})"),
        }
    }
}
