//! From one shape to another: by the mean of the area when shrinking, and linearly when growing.
//!
//! Rows are blended first and columns then, in whole numbers, so every device gives the same bytes.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use garua_record::{Image, ImageShape, Raster};
use garua_shaders::{Gpu, Job, Shader};
use garua_stage::map_on_threads;

use crate::{cores, gpu_image};

const WEIGHT_BITS: u32 = 12;
const HALF: u32 = 1 << (WEIGHT_BITS - 1);

pub(crate) struct Scaling {
    pub(super) from: ImageShape,
    to: ImageShape,
    across: Taps,
    down: Taps,
}

/// For each new position along a side: the first old one that it is made of, and then the weights of `span`.
struct Taps {
    span: usize,
    table: Vec<u32>,
}

impl Taps {
    fn new(old: usize, new: usize) -> Self {
        // Each is the mean over a stretch of at least one old pixel, which for exactly one is linear.
        let (step, whole) = (old as f64 / new as f64, f64::from(1 << WEIGHT_BITS));
        let length = step.max(1.0);
        let span = if old.is_multiple_of(new) { old / new } else { old.min(length.ceil() as usize + 1) };
        let entry = |position: usize| {
            let start = ((position as f64 + 0.5) * step - length / 2.0).min(old as f64 - length).max(0.0);
            let first = (start as usize).min(old - span);
            let before = move |at: usize| {
                ((((first + at) as f64 - start) / length).clamp(0.0, 1.0) * whole).round() as u32
            };
            [first as u32].into_iter().chain((0..span).map(move |at| before(at + 1) - before(at)))
        };
        Self { span, table: (0..new).flat_map(entry).collect() }
    }

    #[inline(always)]
    fn entries(&self) -> impl Iterator<Item = (usize, &[u32])> {
        self.table.chunks_exact(self.span + 1).map(|entry| (entry[0] as usize, &entry[1..]))
    }
}

impl Scaling {
    pub(crate) fn new(from: ImageShape, to: ImageShape) -> Self {
        Self { from, to, across: Taps::new(from.width, to.width), down: Taps::new(from.height, to.height) }
    }

    pub(crate) fn apply(&self, image: &Raster) -> Result<Raster, String> {
        let (mut pixels, threads) =
            (vec![0; self.to.bytes()], cores::threads_for(self.from.pixels().max(self.to.pixels())));
        let rows = self.to.height.div_ceil(threads);
        let bands = pixels.chunks_mut(rows * self.to.width * self.to.channels()).enumerate();
        map_on_threads(threads, bands, |(band, pixels)| {
            dispatch!(Level::new(), _simd => match self.from.has_colour {
                true => self.apply_from::<3>(band * rows, image.pixels(), pixels),
                false => self.apply_from::<1>(band * rows, image.pixels(), pixels),
            });
        });
        Raster::new(self.to, pixels)
    }

    /// It is inlined, to be vectorised for each level.
    #[inline(always)]
    fn apply_from<const CHANNELS: usize>(&self, first_row: usize, source: &[u8], result: &mut [u8]) {
        let (row_bytes, channels) = (self.from.width * CHANNELS, self.to.channels());
        let mut blended = vec![0; row_bytes];
        for (row, (top, weights)) in
            result.chunks_mut(self.to.width * channels).zip(self.down.entries().skip(first_row))
        {
            blended.fill(HALF);
            for (old, weight) in source[top * row_bytes..].chunks(row_bytes).zip(weights) {
                for (sum, byte) in blended.iter_mut().zip(old) {
                    *sum = sum.wrapping_add(weight.wrapping_mul((*byte).into()));
                }
            }
            for (pixel, (left, weights)) in row.chunks_exact_mut(channels).zip(self.across.entries()) {
                let mut sums = [HALF; CHANNELS];
                for (old, weight) in blended.as_chunks::<CHANNELS>().0[left..].iter().zip(weights) {
                    for (sum, old) in sums.iter_mut().zip(old) {
                        *sum += weight * (old >> WEIGHT_BITS);
                    }
                }
                let [red, green, blue] = [0, 1, 2].map(|channel| sums[channel % CHANNELS] >> WEIGHT_BITS);
                match pixel {
                    // By BT.601.
                    [grey] => *grey = ((77 * red + 150 * green + 29 * blue + 128) >> 8) as u8,
                    _ => pixel[..3].copy_from_slice(&[red as u8, green as u8, blue as u8]),
                }
            }
        }
    }

    pub(super) fn apply_on(&self, gpu: &Arc<Gpu>, image: &Image) -> Result<Image, String> {
        let Self { from, to, across, down } = self;
        let upload = |job: &mut Job<'_>, taps: &Taps| {
            job.upload(4 * taps.table.len(), |bytes| {
                bytes
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(&taps.table)
                    .for_each(|(bytes, word)| *bytes = word.to_le_bytes());
            })
        };
        let figures =
            [from.width, from.channels(), to.width, to.channels(), to.bytes(), across.span, down.span];
        gpu_image::compute(gpu, image, *to, |job, source| {
            let (across, down, result) = (upload(job, across)?, upload(job, down)?, job.buffer(to.bytes())?);
            let buffers = [&source, &across, &down, &result];
            job.run(Shader::Resize, to.bytes().div_ceil(4), &buffers, figures.map(|it| it as u32))?;
            Ok(result)
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn shrinking_takes_means_growing_is_linear_and_grey_is_brightness() {
        let scaled = |pixels: &[u8], has_colour, width| {
            let from =
                ImageShape { width: pixels.len() / if has_colour { 3 } else { 1 }, height: 1, has_colour };
            let scaling = Scaling::new(from, ImageShape { width, height: 1, has_colour: false });
            scaling.apply(&Raster::new(from, pixels.to_vec()).unwrap()).unwrap().pixels().to_vec()
        };
        assert_eq!(scaled(&[0, 100, 50, 60], false, 2), [50, 55]);
        assert_eq!(scaled(&[0, 90, 180], false, 2), [30, 150]);
        assert_eq!(scaled(&[0, 100], false, 4), [0, 25, 75, 100]);
        assert_eq!(scaled(&[255, 0, 0, 255, 255, 255], true, 2), [77, 255]);
    }

    #[test]
    fn the_devices_give_the_same_bytes_and_white_stays_white() {
        let (mut random, gpu) = (Xoshiro256PlusPlus::seed_from_u64(1), Gpu::shared(true).unwrap());
        for _ in 0..200 {
            let [from, to] = [(); 2].map(|()| ImageShape {
                width: random.random_range(1..50),
                height: random.random_range(1..20),
                has_colour: random.random(),
            });
            let scaling = Scaling::new(from, to);
            let image =
                Raster::new(from, Vec::from_iter((0..from.bytes()).map(|_| random.random::<u8>()))).unwrap();
            let on_gpu = scaling.apply_on(&gpu, &Image::Raster(image.clone())).unwrap();
            assert_eq!(crate::raster(&on_gpu), scaling.apply(&image));
            let white = scaling.apply(&Raster::new(from, vec![255; from.bytes()]).unwrap()).unwrap();
            assert_eq!(white.pixels(), vec![255; to.bytes()]);
        }
    }
}
