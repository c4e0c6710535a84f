//! A camera's Gaussians on the GPU.

use std::ops::Range;
use std::sync::Arc;

use garua_record::{Image, ImageShape};
use garua_shaders::{Buffer, Gpu, Job, Shader};

use super::exposure::{MAX_GAIN, SAMPLES};
use super::gaussians::Gaussians;
use super::kernel::LANES;
use crate::gpu_image;

/// Vulkan promises a shader no more than 128 MiB of one buffer.
const BAND_BLOCKS: usize = if cfg!(test) { 64 } else { 1 << 15 };

pub(super) struct Resident {
    pub(super) gpu: Arc<Gpu>,
    /// With the blocks that each has.
    bands: Vec<(Range<usize>, Buffer)>,
}

impl Resident {
    pub(super) fn new(gpu: &Arc<Gpu>, gaussians: &Gaussians) -> Result<Self, String> {
        let upload = |first: usize| {
            let (blocks, mut job) = (first..gaussians.blocks().min(first + BAND_BLOCKS), Job::begin(gpu)?);
            let bytes = blocks.len() * gaussians.block_bytes();
            let buffer = job.upload(bytes, |bytes| gaussians.write_blocks(blocks.clone(), bytes))?;
            job.submit().map(|()| (blocks, buffer))
        };
        let bands = (0..gaussians.blocks()).step_by(BAND_BLOCKS).map(upload).collect::<Result<_, _>>()?;
        Ok(Self { gpu: gpu.clone(), bands })
    }

    /// What cannot be read stays as it is there: older, but a model still.
    pub(super) fn copy_to(&self, gaussians: &mut Gaussians) {
        let mut copy = |(blocks, buffer): &(Range<usize>, Buffer)| {
            self.gpu.read(buffer, |bytes| gaussians.read_blocks(blocks.clone(), bytes))
        };
        if let Err(cause) = self.bands.iter().try_for_each(&mut copy) {
            tracing::warn!("a background model is as it was when last saved: {cause}");
        }
    }

    pub(super) fn learn(&self, frame: &Image, rate: f32, follows_exposure: bool) -> Result<Image, String> {
        let shape = frame.shape();
        let figures = |blocks: &Range<usize>| {
            [blocks.start * LANES, blocks.len() * LANES, shape.pixels(), shape.channels()].map(|it| it as u32)
        };
        gpu_image::compute(&self.gpu, frame, ImageShape { has_colour: false, ..shape }, |job, frame| {
            let (gain, mask) = (job.filled(1, 1_f32.to_bits())?, job.buffer(shape.pixels())?);
            if follows_exposure {
                let ratios = job.filled(SAMPLES, 0)?;
                for (blocks, planes) in &self.bands {
                    job.run(Shader::Ratios, SAMPLES, &[&frame, planes, &ratios], figures(blocks))?;
                }
                job.run(Shader::Median, 1, &[&ratios, &gain], [MAX_GAIN.to_bits()])?;
            }
            for (blocks, planes) in &self.bands {
                let [first, lanes, pixels, channels] = figures(blocks);
                let figures = [first, lanes, pixels, channels, rate.to_bits()];
                job.run(Shader::Mixture, lanes as usize, &[&frame, &gain, planes, &mask], figures)?;
            }
            Ok(mask)
        })
    }
}
