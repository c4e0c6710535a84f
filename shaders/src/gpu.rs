//! An open device, and its queue of jobs.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use vulkano::command_buffer::CommandBuffer;
use vulkano::command_buffer::allocator::StandardCommandBufferAllocator;
use vulkano::descriptor_set::allocator::StandardDescriptorSetAllocator;
use vulkano::device::{Device, DeviceCreateInfo, DeviceFeatures, Queue, QueueCreateInfo, QueueFlags};
use vulkano::memory::allocator::StandardMemoryAllocator;
use vulkano::pipeline::ComputePipeline;
use vulkano::sync::fence::Fence;
use vulkano::{VulkanError, VulkanObject};

use crate::{Adapter, Buffer, Job, adapters, explain, shader};

/// A further job waits for the oldest.
const MAX_JOBS: usize = 8;
/// A device that takes longer over a job is given up.
const PATIENCE: Duration = Duration::from_secs(10);
const SOFTWARE_PATIENCE: Duration = Duration::from_secs(120);

static SHARED: Mutex<Weak<Gpu>> = Mutex::new(Weak::new());

pub struct Gpu {
    pub adapter: Adapter,
    pub(crate) queue: Arc<Queue>,
    pub(crate) pipelines: Vec<Arc<ComputePipeline>>,
    pub(crate) memory: Arc<StandardMemoryAllocator>,
    pub(crate) descriptors: Arc<StandardDescriptorSetAllocator>,
    pub(crate) commands: Arc<StandardCommandBufferAllocator>,
    /// By shader: whether its outcomes are being read.
    pub(crate) are_read: [AtomicBool; shader::COUNT],
    /// The oldest first.
    running: Mutex<VecDeque<Arc<Submitted>>>,
    loss: OnceLock<String>,
}

/// What a job uses must outlive its work.
pub(crate) type Held = Vec<Arc<dyn Any + Send + Sync>>;

pub(crate) struct Submitted {
    fence: Fence,
    _held: (CommandBuffer, Held),
}

impl Gpu {
    /// The one that the process shares, for as long as anything uses it and it works. Opening it may take seconds.
    pub fn shared(takes_software: bool) -> Result<Arc<Self>, String> {
        adapters::choose(takes_software)?;
        let mut shared = SHARED.lock();
        if let Some(gpu) = shared.upgrade().filter(|gpu| gpu.loss().is_none()) {
            return Ok(gpu);
        }
        Self::open(takes_software).inspect(|gpu| *shared = Arc::downgrade(gpu))
    }

    pub fn open(takes_software: bool) -> Result<Arc<Self>, String> {
        let (physical, adapter) = adapters::choose(takes_software)?;
        let unusable = |cause: String| format!("`{}` cannot be used: {cause}", adapter.name);
        let mut families = physical.queue_family_properties().iter();
        let family = families.position(|family| family.queue_flags.contains(QueueFlags::COMPUTE));
        let family = family.ok_or_else(|| unusable("it does not compute".to_owned()))?;
        let options = DeviceCreateInfo {
            queue_create_infos: vec![QueueCreateInfo {
                queue_family_index: family as u32,
                ..Default::default()
            }],
            // So that no shader can reach beyond its buffers.
            enabled_features: DeviceFeatures { robust_buffer_access: true, ..DeviceFeatures::empty() },
            enabled_extensions: vulkano::device::DeviceExtensions {
                khr_storage_buffer_storage_class: physical
                    .supported_extensions()
                    .khr_storage_buffer_storage_class,
                ..Default::default()
            },
            ..Default::default()
        };
        let (device, mut queues) = Device::new(physical, options).map_err(explain).map_err(unusable)?;
        Ok(Arc::new(Self {
            queue: queues.next().ok_or_else(|| unusable("it has no queue".to_owned()))?,
            pipelines: shader::compile_all(&device).map_err(unusable)?,
            memory: Arc::new(StandardMemoryAllocator::new_default(device.clone())),
            descriptors: Arc::new(StandardDescriptorSetAllocator::new(device.clone(), Default::default())),
            commands: Arc::new(StandardCommandBufferAllocator::new(device, Default::default())),
            adapter,
            are_read: Default::default(),
            running: Mutex::default(),
            loss: OnceLock::new(),
        }))
    }

    /// Gives what all jobs so far leave in `buffer` to `take`.
    pub fn read<T>(&self, buffer: &Buffer, take: impl FnOnce(&[u8]) -> T) -> Result<T, String> {
        let mut job = Job::begin(self)?;
        let copy = job.download(buffer)?;
        self.wait_for(&*job.send()?)?;
        Ok(take(&copy.read().map_err(explain)?[..buffer.bytes]))
    }

    /// Why it no longer works, if so.
    pub fn loss(&self) -> Option<&str> {
        self.loss.get().map(String::as_str)
    }

    /// Nothing more is run on it, and what it holds is gone. Gives the first cause.
    pub fn give_up(&self, cause: &str) -> String {
        self.loss.get_or_init(|| format!("`{}` is lost: {cause}", self.adapter.name)).clone()
    }

    #[expect(unsafe_code)]
    pub(crate) fn submit(&self, commands: CommandBuffer, held: Held) -> Result<Arc<Submitted>, String> {
        let oldest =
            Some(self.running.lock()).filter(|it| it.len() >= MAX_JOBS).and_then(|it| it.front().cloned());
        oldest.map_or(Ok(()), |oldest| self.wait_for(&oldest))?;
        let device = self.queue.device();
        let fence = Fence::from_pool(device.clone()).map_err(explain)?;
        let handles = [commands.handle()];
        let info = ash::vk::SubmitInfo::default().command_buffers(&handles);
        let mut running = self.running.lock();
        while running.pop_front_if(|job| job.fence.is_signaled() == Ok(true)).is_some() {}
        // SAFETY: the queue is locked, the commands have their barriers, and all that they use is held until the
        // fence is signalled. vulkano submits only commands that it has synchronised itself, which allows no overlap.
        let outcome = self.queue.with(|_locked| unsafe {
            (device.fns().v1_0.queue_submit)(self.queue.handle(), 1, &raw const info, fence.handle())
        });
        outcome.result().map_err(|error| self.give_up(&VulkanError::from(error).to_string()))?;
        let job = Arc::new(Submitted { fence, _held: (commands, held) });
        running.push_back(job.clone());
        Ok(job)
    }

    pub(crate) fn wait_for(&self, job: &Submitted) -> Result<(), String> {
        let patience = if self.adapter.software { SOFTWARE_PATIENCE } else { PATIENCE };
        job.fence.wait(Some(patience)).map_err(|error| self.give_up(&error.to_string()))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let running = std::mem::take(&mut *self.running.lock());
        if !running.iter().all(|job| self.loss().is_none() && self.wait_for(job).is_ok()) {
            // A device that hangs may still be using it.
            std::mem::forget(running);
        }
    }
}
