//! The Vulkan devices of this machine, and which of them the process may use.

use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vulkano::VulkanLibrary;
use vulkano::device::physical::{PhysicalDevice, PhysicalDeviceType};
use vulkano::instance::{Instance, InstanceCreateInfo};
use vulkano::memory::MemoryHeapFlags;

use crate::explain;

/// Never dropped, since drivers do not all survive being unloaded.
static INSTANCE: Mutex<Option<Arc<Instance>>> = Mutex::new(None);
static ALLOWANCE: OnceLock<Allowance> = OnceLock::new();

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adapter {
    pub name: String,
    /// It runs on the processors, and is of use only for tests.
    pub software: bool,
    pub memory_bytes: u64,
}

/// Which devices count as a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Allowance {
    None,
    #[default]
    Hardware,
    /// Software too, where there is no hardware.
    Software,
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "none" => Ok(Self::None),
            "hardware" => Ok(Self::Hardware),
            "software" => Ok(Self::Software),
            _ => Err("expected none, hardware or software".to_owned()),
        }
    }
}

/// For the whole process. Only the first call counts.
pub fn allow(allowance: Allowance) {
    ALLOWANCE.get_or_init(|| allowance);
}

/// The best first.
pub fn adapters() -> Result<Vec<Adapter>, String> {
    Ok(devices()?.iter().map(|device| describe(device)).collect())
}

pub(crate) fn choose(takes_software: bool) -> Result<(Arc<PhysicalDevice>, Adapter), String> {
    let allowance = ALLOWANCE.get().copied().unwrap_or_default();
    if allowance == Allowance::None {
        return Err("`--gpu none` forbids it".to_owned());
    }
    let best = devices()?.into_iter().next().ok_or("Vulkan lists no device")?;
    match describe(&best) {
        Adapter { name, software: true, .. } if !takes_software && allowance != Allowance::Software => {
            Err(format!("Vulkan has only `{name}`, which is software"))
        }
        adapter => Ok((best, adapter)),
    }
}

fn devices() -> Result<Vec<Arc<PhysicalDevice>>, String> {
    let mut loaded = INSTANCE.lock();
    let instance = match &mut *loaded {
        Some(instance) => instance,
        empty => {
            let library = VulkanLibrary::new()
                .map_err(|error| format!("Vulkan is not installed ({})", explain(error)))?;
            let instance = Instance::new(library, InstanceCreateInfo::default())
                .map_err(|error| format!("Vulkan has no driver that works ({})", explain(error)))?;
            empty.insert(instance)
        }
    };
    let found = instance.enumerate_physical_devices();
    let mut devices = Vec::from_iter(found.map_err(|error| format!("Vulkan lists no device ({error})"))?);
    devices.sort_by_key(|device| match device.properties().device_type {
        PhysicalDeviceType::DiscreteGpu => 0,
        PhysicalDeviceType::Cpu => 2,
        _ => 1,
    });
    Ok(devices)
}

fn describe(device: &PhysicalDevice) -> Adapter {
    let heaps = device.memory_properties().memory_heaps.iter();
    let own = heaps.filter(|heap| heap.flags.intersects(MemoryHeapFlags::DEVICE_LOCAL));
    Adapter {
        name: device.properties().device_name.clone(),
        software: device.properties().device_type == PhysicalDeviceType::Cpu,
        memory_bytes: own.map(|heap| heap.size).max().unwrap_or(0),
    }
}
