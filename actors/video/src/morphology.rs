//! `morphology`: cleans a mask up. Each filter counts the pixels that are set in a square.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Image, ImageShape, Raster, Schema};
use garua_shaders::{Gpu, Shader};
use garua_stage::{Context, Define, DeviceStatus, Operator, OperatorDefinition, StageType, map_on_threads};

use crate::device::{Choice, Processor};
use crate::fields::ImageField;
use crate::widening::Widening;
use crate::{cores, gpu_image};

pub(crate) const TYPE: StageType = StageType {
    name: "morphology",
    summary: "Tidies a mask: removes specks and fills gaps.",
    keys: &[
        &[
            optional(
                "median",
                Kind::Integer,
                "5",
                "Gives each pixel the value of most within a square of this odd side.",
            ),
            optional("open", Kind::Integer, "3", "Removes what is smaller than a square of this odd side."),
            optional(
                "close",
                Kind::Integer,
                "7",
                "Fills gaps that are smaller than a square of this odd side.",
            ),
            crate::fields::MASK,
        ],
        crate::device::KEYS,
    ],
    define: Define::Stateless(define),
    inspect: None,
};

/// The pixels of such a square can be counted in a byte.
const MAX_SIDE: u8 = 15;

/// It sets a pixel if so many are set in the square around it. The mask's edges repeat outwards. A pixel is set from
/// 128 on, so a shadow is not.
#[derive(Clone, Copy)]
struct Filter {
    side: u8,
    least: u8,
}

struct Morphology {
    field: ImageField,
    widening: Widening,
    filters: Vec<Filter>,
    processor: Processor,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let side = |key| match settings.get::<u64>(key)? {
        Some(side) if side % 2 == 0 || side > MAX_SIDE.into() => Err(settings
            .error_at(key, format!("{side} is not an odd number of pixels up to {MAX_SIDE}"))
            .with_fix("use 3, 5 or 7")),
        side => Ok(side.map(|side| side as u8)),
    };
    let (erode, dilate) = (|side| Filter { side, least: side * side }, |side| Filter { side, least: 1 });
    let mut filters = Vec::from_iter(side("median")?.map(|side| Filter { side, least: side * side / 2 + 1 }));
    filters.extend(side("open")?.into_iter().flat_map(|side| [erode(side), dilate(side)]));
    filters.extend(side("close")?.into_iter().flat_map(|side| [dilate(side), erode(side)]));
    filters.extend(filters.is_empty().then(|| dilate(1)));
    let (field, choice) = (ImageField::read(settings, input, "mask")?, Choice::read(settings)?);
    let widening = Widening::by_image(input, &field.name);
    Ok(widening.clone().define(1, move || Morphology {
        field: field.clone(),
        widening: widening.clone(),
        filters: filters.clone(),
        processor: Processor::new(choice),
    }))
}

impl Operator for Morphology {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        for row in 0..batch.len() {
            let mask = self.field.mask(batch, row);
            let mask =
                mask.and_then(|mask| self.processor.run(batch, mask, |gpu| clean(mask, &self.filters, gpu)));
            self.widening.emit((batch, row), mask, context.output);
        }
    }

    fn device(&self) -> Option<DeviceStatus> {
        Some(self.processor.status())
    }

    fn use_gpu(&mut self, is_wanted: bool) {
        self.processor.use_gpu(is_wanted);
    }
}

fn clean(mask: &Image, filters: &[Filter], gpu: Option<&Arc<Gpu>>) -> Result<Image, String> {
    let shape = mask.shape();
    let Some(gpu) = gpu else {
        return filters
            .iter()
            .try_fold(crate::raster(mask)?, |mask, filter| filter.apply(&mask))
            .map(Image::Raster);
    };
    gpu_image::compute(gpu, mask, shape, |job, mask| {
        let (counts, result) = (job.buffer(shape.pixels())?, job.buffer(shape.pixels())?);
        for (filter, source) in filters.iter().zip([&mask].into_iter().chain([&result].into_iter().cycle())) {
            let figures =
                |least: u8| [shape.width as u32, shape.height as u32, (filter.side / 2).into(), least.into()];
            job.run(Shader::Count, shape.pixels().div_ceil(4), &[source, &counts], figures(0))?;
            job.run(Shader::Count, shape.pixels().div_ceil(4), &[&counts, &result], figures(filter.least))?;
        }
        Ok(result)
    })
}

impl Filter {
    fn apply(self, mask: &Raster) -> Result<Raster, String> {
        let (shape, mut filtered) = (mask.shape(), vec![0; mask.pixels().len()]);
        // A pixel is so little work here that a thread pays only for large masks.
        let threads = cores::threads_for(shape.pixels() / 4);
        let rows = shape.height.div_ceil(threads);
        map_on_threads(threads, filtered.chunks_mut(rows * shape.width).enumerate(), |(band, filtered)| {
            dispatch!(Level::new(), _simd => self.apply_from(band * rows, mask.pixels(), shape, filtered));
        });
        Raster::new(shape, filtered)
    }

    /// It is inlined, to be vectorised for each level. The counts of the columns slide down from row to row.
    #[inline(always)]
    fn apply_from(self, first: usize, mask: &[u8], shape: ImageShape, filtered: &mut [u8]) {
        let (side, reach, width) = (usize::from(self.side), usize::from(self.side / 2), shape.width);
        let row =
            |shifted: usize| &mask[shifted.saturating_sub(reach).min(shape.height - 1) * width..][..width];
        let mut columns = vec![0_u8; width + 2 * reach];
        for shifted in first..first + side {
            for (count, pixel) in columns[reach..].iter_mut().zip(row(shifted)) {
                *count = count.wrapping_add(pixel >> 7);
            }
        }
        for (y, counts) in (first..).zip(filtered.chunks_exact_mut(width)) {
            let (left, right) = (columns[reach], columns[reach + width - 1]);
            columns[..reach].fill(left);
            columns[reach + width..].fill(right);
            for shift in 0..side {
                for (count, more) in counts.iter_mut().zip(&columns[shift..]) {
                    *count = count.wrapping_add(*more);
                }
            }
            for count in counts {
                *count = if *count >= self.least { 255 } else { 0 };
            }
            for (count, (old, new)) in columns[reach..].iter_mut().zip(row(y).iter().zip(row(y + side))) {
                *count = count.wrapping_add(new >> 7).wrapping_sub(old >> 7);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn on_either_device_filters_count_as_those_that_visit_each_neighbour_do() {
        let (mut random, gpu) = (Xoshiro256PlusPlus::seed_from_u64(1), Gpu::shared(true).unwrap());
        for _ in 0..200 {
            let (width, height) = (random.random_range(1..40_i32), random.random_range(1..12_i32));
            let shape = ImageShape { width: width as usize, height: height as usize, has_colour: false };
            let mut pixels = Vec::from_iter((0..shape.pixels()).map(|_| random.random::<u8>()));
            let (mask, mut filters) =
                (Image::Raster(Raster::new(shape, pixels.clone()).unwrap()), Vec::new());
            for _ in 0..random.random_range(1..3) {
                let reach = random.random_range(0..8_i32);
                let side = 2 * reach as u8 + 1;
                let least = random.random_range(1..=side * side);
                let is_set = |x: i32, y: i32| {
                    pixels[(y.clamp(0, height - 1) * width + x.clamp(0, width - 1)) as usize] > 127
                };
                pixels = Vec::from_iter((0..width * height).map(|at| {
                    let row = |dy: i32| {
                        (-reach..=reach).filter(|dx| is_set(at % width + dx, at / width + dy)).count()
                    };
                    if (-reach..=reach).map(row).sum::<usize>() >= least.into() { 255 } else { 0 }
                }));
                filters.push(Filter { side, least });
            }
            for gpu in [None, Some(&gpu)] {
                assert_eq!(crate::raster(&clean(&mask, &filters, gpu).unwrap()).unwrap().pixels(), pixels);
            }
        }
    }
}
