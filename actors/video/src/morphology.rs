//! `morphology`: cleans a mask up. Each filter counts the pixels that are set in a square.

use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Column, Image, Schema};
use garua_stage::{Context, Define, Operator, OperatorDefinition, StageType};

use crate::image_field::ImageField;

pub(crate) const TYPE: StageType = StageType {
    name: "morphology",
    keys: &["field", "median", "open", "close"],
    define: Define::Stateless(define),
    inspect: None,
};

/// The pixels of such a square can be counted in a byte.
const MAX_SIDE: u8 = 15;
/// A shadow is not set.
const LEAST_SET: u8 = 128;

/// It sets a pixel if so many are set in the square around it. The mask's edges repeat outwards.
#[derive(Clone, Copy)]
struct Filter {
    side: u8,
    least: u8,
}

#[derive(Clone)]
struct Morphology {
    field: ImageField,
    filters: Vec<Filter>,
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
    let morphology = Morphology { field: ImageField::read(settings, input, "mask")?, filters };
    let overwrites = Some(vec![morphology.field.name.clone()]);
    let mut definition = OperatorDefinition::new(input.clone(), move || morphology.clone());
    (definition.overwrites, definition.batch_records) = (overwrites, 1);
    Ok(definition)
}

impl Morphology {
    fn clean(&self, mask: &Image) -> Result<Image, String> {
        let shape = mask.shape();
        if shape.has_colour {
            return Err(format!("`{}` is a {shape}, and a mask must be grey", self.field.name));
        }
        let bits = Vec::from_iter(mask.pixels().iter().map(|pixel| u8::from(*pixel >= LEAST_SET)));
        let mut pixels = self.filters.iter().fold(bits, |bits, filter| filter.apply(&bits, shape.width));
        pixels.iter_mut().for_each(|bit| *bit = bit.wrapping_neg());
        Image::new(shape, pixels)
    }
}

impl Operator for Morphology {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        for row in 0..batch.len() {
            match self.field.get(batch, row).and_then(|mask| self.clean(mask)) {
                Ok(mask) => {
                    let mut record = batch.slice(row, 1);
                    record.columns[self.field.position] = Column::Image([Some(mask)].into_iter().collect());
                    context.output.emit(record);
                }
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
    }
}

impl Filter {
    /// Each byte is 0 or 1.
    fn apply(self, bits: &[u8], width: usize) -> Vec<u8> {
        let (side, reach, height) = (usize::from(self.side), usize::from(self.side / 2), bits.len() / width);
        let add = |sums: &mut [u8], more: &[u8]| {
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.wrapping_add(*more))
        };
        let (mut filtered, mut columns) = (vec![0; bits.len()], vec![0; width + 2 * reach]);
        for (y, counts) in filtered.chunks_exact_mut(width).enumerate() {
            columns.fill(0);
            for near in (y..y + side).map(|near| near.saturating_sub(reach).min(height - 1)) {
                add(&mut columns[reach..], &bits[near * width..][..width]);
            }
            let (first, last) = (columns[reach], columns[reach + width - 1]);
            columns[..reach].fill(first);
            columns[reach + width..].fill(last);
            (0..side).for_each(|shift| add(counts, &columns[shift..]));
            counts.iter_mut().for_each(|count| *count = u8::from(*count >= self.least));
        }
        filtered
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_filter_counts_as_one_that_visits_each_neighbour_does() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..200 {
            let (width, height) = (random.random_range(1..40_i32), random.random_range(1..12_i32));
            let bits = Vec::from_iter((0..width * height).map(|_| random.random_range(0..2_u8)));
            let reach = random.random_range(0..8_i32);
            let side = 2 * reach as u8 + 1;
            let least = random.random_range(1..=side * side);
            let bit =
                |x: i32, y: i32| bits[(y.clamp(0, height - 1) * width + x.clamp(0, width - 1)) as usize];
            let expected = (0..width * height).map(|at| {
                let row =
                    |dy: i32| (-reach..=reach).map(|dx| bit(at % width + dx, at / width + dy)).sum::<u8>();
                u8::from((-reach..=reach).map(row).sum::<u8>() >= least)
            });
            assert_eq!(Filter { side, least }.apply(&bits, width as usize), Vec::from_iter(expected));
        }
    }
}
