//! The shaders. Each file in `wgsl/` says what its buffers and figures are.

use std::sync::Arc;

use vulkano::device::Device;
use vulkano::pipeline::compute::ComputePipelineCreateInfo;
use vulkano::pipeline::layout::PipelineDescriptorSetLayoutCreateInfo;
use vulkano::pipeline::{ComputePipeline, PipelineLayout, PipelineShaderStageCreateInfo};
use vulkano::shader::{ShaderModule, ShaderModuleCreateInfo};

use crate::explain;

/// Every shader's groups have so many threads.
pub(crate) const GROUP_THREADS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub enum Shader {
    Count,
    Median,
    Mixture,
    Ratios,
    Resize,
}

pub(crate) const COUNT: usize = 5;

/// In the order of [`Shader`].
const CODE: [&[u32]; COUNT] = [
    &include!(concat!(env!("OUT_DIR"), "/count.rs")),
    &include!(concat!(env!("OUT_DIR"), "/median.rs")),
    &include!(concat!(env!("OUT_DIR"), "/mixture.rs")),
    &include!(concat!(env!("OUT_DIR"), "/ratios.rs")),
    &include!(concat!(env!("OUT_DIR"), "/resize.rs")),
];

pub(crate) fn compile_all(device: &Arc<Device>) -> Result<Vec<Arc<ComputePipeline>>, String> {
    CODE.into_iter().map(|code| compile(device, code)).collect()
}

#[expect(unsafe_code)]
fn compile(device: &Arc<Device>, code: &[u32]) -> Result<Arc<ComputePipeline>, String> {
    // SAFETY: naga has validated the code.
    let module =
        unsafe { ShaderModule::new(device.clone(), ShaderModuleCreateInfo::new(code)) }.map_err(explain)?;
    let stage =
        PipelineShaderStageCreateInfo::new(module.entry_point("main").ok_or("a shader has no `main`")?);
    let layout = PipelineDescriptorSetLayoutCreateInfo::from_stages([&stage])
        .into_pipeline_layout_create_info(device.clone())
        .map_err(explain)?;
    let layout = PipelineLayout::new(device.clone(), layout).map_err(explain)?;
    ComputePipeline::new(device.clone(), None, ComputePipelineCreateInfo::stage_layout(stage, layout))
        .map_err(explain)
}
