//! Recording copies and shaders, to be run together.
#![expect(unsafe_code)]
// SAFETY, for each command here: vulkano validates its arguments, what it uses is added to `held`, a barrier comes
// before whatever reads, and copies write only to new buffers.

use std::sync::Arc;

use vulkano::buffer::{BufferCreateInfo, BufferUsage, Subbuffer};
use vulkano::command_buffer::{
    CommandBufferBeginInfo, CommandBufferLevel, CommandBufferUsage, CopyBufferInfo, RecordingCommandBuffer,
};
use vulkano::descriptor_set::{DescriptorSet, WriteDescriptorSet};
use vulkano::memory::allocator::{AllocationCreateInfo, MemoryTypeFilter};
use vulkano::pipeline::{Pipeline, PipelineBindPoint};
use vulkano::sync::{AccessFlags, DependencyInfo, MemoryBarrier, PipelineStages};

use crate::gpu::{Held, Submitted};
use crate::shader::GROUP_THREADS;
use crate::{Gpu, Shader, explain};

/// Bytes on the device that made it, padded to whole words.
#[derive(Clone)]
pub struct Buffer {
    memory: Subbuffer<[u8]>,
    pub(crate) bytes: usize,
}

pub struct Job<'a> {
    gpu: &'a Gpu,
    commands: RecordingCommandBuffer,
    held: Held,
    pub(crate) last_shader: Option<Shader>,
}

impl<'a> Job<'a> {
    pub fn begin(gpu: &'a Gpu) -> Result<Self, String> {
        gpu.loss().map_or(Ok(()), Err)?;
        let once = CommandBufferBeginInfo { usage: CommandBufferUsage::OneTimeSubmit, ..Default::default() };
        let family = gpu.queue.queue_family_index();
        let commands =
            RecordingCommandBuffer::new(gpu.commands.clone(), family, CommandBufferLevel::Primary, once);
        Ok(Self { gpu, commands: commands.map_err(explain)?, held: Vec::new(), last_shader: None })
    }

    /// For a shader to fill.
    pub fn buffer(&mut self, bytes: usize) -> Result<Buffer, String> {
        let usage = BufferUsage::STORAGE_BUFFER | BufferUsage::TRANSFER_SRC | BufferUsage::TRANSFER_DST;
        Ok(Buffer { memory: self.allocate(bytes, usage, MemoryTypeFilter::PREFER_DEVICE)?, bytes })
    }

    pub fn filled(&mut self, words: usize, word: u32) -> Result<Buffer, String> {
        let buffer = self.buffer(4 * words)?;
        unsafe { self.commands.fill_buffer(buffer.memory.reinterpret_ref(), word) }.map_err(explain)?;
        Ok(buffer)
    }

    /// A buffer with what `write` puts in. No barrier comes first, so the copy overlaps with earlier jobs.
    pub fn upload(&mut self, bytes: usize, write: impl FnOnce(&mut [u8])) -> Result<Buffer, String> {
        let near_host = MemoryTypeFilter::PREFER_HOST | MemoryTypeFilter::HOST_SEQUENTIAL_WRITE;
        let (staged, buffer) =
            (self.allocate(bytes, BufferUsage::TRANSFER_SRC, near_host)?, self.buffer(bytes)?);
        write(&mut staged.write().map_err(explain)?[..bytes]);
        unsafe { self.commands.copy_buffer(&CopyBufferInfo::buffers(staged, buffer.memory.clone())) }
            .map_err(explain)?;
        Ok(buffer)
    }

    /// `buffers` and `figures` are the shader's bindings and its `job`, in their order.
    pub fn run<const FIGURES: usize>(
        &mut self,
        shader: Shader,
        threads: usize,
        buffers: &[&Buffer],
        figures: [u32; FIGURES],
    ) -> Result<(), String> {
        let gpu = self.gpu;
        self.last_shader = Some(shader);
        let (pipeline, compute) = (&gpu.pipelines[shader as usize], PipelineBindPoint::Compute);
        let layout = pipeline.layout();
        let bindings =
            (0..).zip(buffers).map(|(at, buffer)| WriteDescriptorSet::buffer(at, buffer.memory.clone()));
        let set = DescriptorSet::new(gpu.descriptors.clone(), layout.set_layouts()[0].clone(), bindings, [])
            .map_err(explain)?;
        self.held.push(set.clone());
        self.barrier(PipelineStages::COMPUTE_SHADER, AccessFlags::SHADER_READ | AccessFlags::SHADER_WRITE)?;
        unsafe {
            (self.commands.bind_pipeline_compute(pipeline))
                .and_then(|it| it.bind_descriptor_sets(compute, layout, 0, &[set.as_raw()], &[]))
                .and_then(|it| it.push_constants(layout, 0, &figures))
                .and_then(|it| it.dispatch([threads.div_ceil(GROUP_THREADS) as u32, 1, 1]))
                .map(drop)
                .map_err(explain)
        }
    }

    /// It waits only if the device is many jobs behind.
    pub fn submit(self) -> Result<(), String> {
        self.send().map(drop)
    }

    pub(crate) fn send(self) -> Result<Arc<Submitted>, String> {
        self.gpu.submit(unsafe { self.commands.end() }.map_err(explain)?, self.held)
    }

    /// The copy can be read once the job is done.
    pub(crate) fn download(&mut self, buffer: &Buffer) -> Result<Subbuffer<[u8]>, String> {
        let near_host = MemoryTypeFilter::PREFER_HOST | MemoryTypeFilter::HOST_RANDOM_ACCESS;
        let copy = self.allocate(buffer.bytes, BufferUsage::TRANSFER_DST, near_host)?;
        self.held.push(buffer.memory.buffer().clone());
        self.barrier(PipelineStages::ALL_TRANSFER, AccessFlags::TRANSFER_READ)?;
        unsafe { self.commands.copy_buffer(&CopyBufferInfo::buffers(buffer.memory.clone(), copy.clone())) }
            .map_err(explain)?;
        self.barrier(PipelineStages::HOST, AccessFlags::HOST_READ)?;
        Ok(copy)
    }

    /// Those stages wait for all that came before, in earlier jobs too.
    fn barrier(&mut self, dst_stages: PipelineStages, dst_access: AccessFlags) -> Result<(), String> {
        let barrier = MemoryBarrier {
            src_stages: PipelineStages::COMPUTE_SHADER | PipelineStages::ALL_TRANSFER,
            src_access: AccessFlags::SHADER_WRITE | AccessFlags::TRANSFER_WRITE,
            dst_stages,
            dst_access,
            ..Default::default()
        };
        let info = DependencyInfo { memory_barriers: [barrier].into_iter().collect(), ..Default::default() };
        unsafe { self.commands.pipeline_barrier(&info) }.map(drop).map_err(explain)
    }

    fn allocate(
        &mut self,
        bytes: usize,
        usage: BufferUsage,
        memory_type_filter: MemoryTypeFilter,
    ) -> Result<Subbuffer<[u8]>, String> {
        let words = vulkano::buffer::Buffer::new_slice::<u32>(
            self.gpu.memory.clone(),
            BufferCreateInfo { usage, ..Default::default() },
            AllocationCreateInfo { memory_type_filter, ..Default::default() },
            bytes.div_ceil(4).max(1) as u64,
        )
        .map_err(|error| {
            format!("`{}` has no room for {bytes} bytes: {}", self.gpu.adapter.name, explain(error))
        })?;
        self.held.push(words.buffer().clone());
        Ok(words.into_bytes())
    }
}
