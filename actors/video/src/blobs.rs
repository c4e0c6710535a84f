//! `blobs`: a record for each connected patch of a mask, with its bounding box.

use std::cmp::Reverse;
use std::ops::Range;

use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Field, FieldType, Raster, Schema, Value};
use garua_stage::{Context, Define, Operator, OperatorDefinition, StageType};

use crate::fields::{self, BOX, ImageField};
use crate::widening::Widening;

pub(crate) const TYPE: StageType = StageType {
    name: "blobs",
    summary: "Gives a record with a box for each patch of a mask.",
    keys: &[&[
        optional("min_area", Kind::Integer, "2000", "Patches of fewer pixels do not count.").by_default("50"),
        optional("max_blobs", Kind::Integer, "10", "The most records a frame, up to 1,000.")
            .by_default("100"),
        optional("keep", Kind::Fields, "[\"frame\"]", "The images to pass on; by default none."),
        optional("keep_empty", Kind::Bool, "true", "Whether a frame with no blob gives a record too.")
            .by_default("false"),
        fields::MASK,
    ]],
    define: Define::Stateless(define),
    inspect: None,
};

#[derive(Clone)]
struct Blobs {
    field: ImageField,
    widening: Widening,
    min_area: u32,
    max_blobs: usize,
    keeps_empty: bool,
}

/// Its right and bottom lie just beyond it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Blob {
    top: u32,
    left: u32,
    bottom: u32,
    right: u32,
    area: u32,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let kept = garua_stage::fields::list(settings, "keep", input)?;
    let is_kept =
        |field: &Field| field.kind != FieldType::Image || kept.iter().any(|at| input.fields()[*at] == *field);
    let added =
        ["blobs", "blob"].into_iter().chain(BOX).chain(["area"]).map(|name| Field::new(name, FieldType::Int));
    let blobs = Blobs {
        field: ImageField::read(settings, input, "mask")?,
        widening: Widening::new(input, is_kept, &Vec::from_iter(added)),
        min_area: settings.integer_within("min_area", 1..=u32::MAX.into())?.unwrap_or(50) as u32,
        max_blobs: settings.integer_within("max_blobs", 1..=1000)?.unwrap_or(100) as usize,
        keeps_empty: settings.get("keep_empty")?.unwrap_or(false),
    };
    Ok(blobs.widening.clone().define(1, move || blobs.clone()))
}

impl Blobs {
    fn records(&self, batch: &Batch, row: usize) -> Result<Batch, String> {
        let mut blobs = find(&crate::raster(self.field.mask(batch, row)?)?);
        blobs.retain(|blob| blob.area >= self.min_area);
        blobs.sort_by_key(|blob| (Reverse(blob.area), *blob));
        let count = blobs.len() as u32;
        let mut records = Vec::from_iter((0..).zip(blobs).take(self.max_blobs).map(|(number, it)| {
            [count, number, it.left, it.top, it.right - it.left, it.bottom - it.top, it.area]
                .map(|it| Value::Int(it.into()))
        }));
        if records.is_empty() && self.keeps_empty {
            records.push(std::array::from_fn(|at| if at == 0 { Value::Int(0) } else { Value::Null }));
        }
        Ok(self.widening.apply(batch, vec![row as u32; records.len()], records.as_flattened()))
    }
}

impl Operator for Blobs {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        for row in 0..batch.len() {
            match self.records(batch, row) {
                Ok(records) => context.output.emit(records),
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
    }
}

/// Pixels that touch at a corner are connected. Each run of them joins the runs that it touches in the row above.
fn find(mask: &Raster) -> Vec<Blob> {
    let (mut blobs, mut parents) = (Vec::<Blob>::new(), Vec::<usize>::new());
    let mut above = Vec::<(Range<u32>, usize)>::new();
    for (y, row) in (0..).zip(mask.pixels().chunks(mask.shape().width)) {
        let (mut here, mut passed) = (Vec::new(), 0);
        for run in runs(row) {
            let own = blobs.len();
            let mut blob =
                Blob { top: y, left: run.start, bottom: y + 1, right: run.end, area: run.end - run.start };
            parents.push(own);
            passed += above[passed..].iter().take_while(|(other, _)| other.end < run.start).count();
            for (_, other) in above[passed..].iter().take_while(|(other, _)| other.start <= run.end) {
                let mut root = *other;
                while parents[root] != root {
                    root = std::mem::replace(&mut parents[root], own);
                }
                if root != own {
                    let Blob { top, left, right, area, .. } = blobs[root];
                    (blob.top, blob.left, blob.right) =
                        (blob.top.min(top), blob.left.min(left), blob.right.max(right));
                    (blob.area, parents[root]) = (blob.area + area, own);
                }
            }
            blobs.push(blob);
            here.push((run, own));
        }
        above = here;
    }
    (0..).zip(blobs).filter(|(at, _)| parents[*at] == *at).map(|(_, blob)| blob).collect()
}

fn runs(row: &[u8]) -> impl Iterator<Item = Range<u32>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        // Most of a mask is empty, and is passed over a word at a time.
        let words = row[end..].as_chunks().0.iter();
        end += 8 * words.take_while(|word| u64::from_ne_bytes(**word) & 0x8080_8080_8080_8080 == 0).count();
        let start = end + row[end..].iter().position(|pixel| *pixel > 127)?;
        end = start + row[start..].iter().take_while(|pixel| **pixel > 127).count();
        Some(start as u32..end as u32)
    })
}

#[cfg(test)]
mod tests {
    use garua_record::ImageShape;
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn flood(pixels: &mut [u8], width: u32, start: u32) -> Blob {
        let mut blob = Blob { top: u32::MAX, left: u32::MAX, bottom: 0, right: 0, area: 0 };
        let mut open = vec![(start % width, start / width)];
        while let Some((x, y)) = open.pop() {
            if x < width
                && pixels.get_mut((y * width + x) as usize).is_some_and(|it| std::mem::take(it) > 127)
            {
                (blob.top, blob.left, blob.area) = (blob.top.min(y), blob.left.min(x), blob.area + 1);
                (blob.bottom, blob.right) = (blob.bottom.max(y + 1), blob.right.max(x + 1));
                open.extend(
                    (0..9).map(|at| ((x + at % 3).saturating_sub(1), (y + at / 3).saturating_sub(1))),
                );
            }
        }
        blob
    }

    #[test]
    fn it_finds_what_flooding_does() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..300 {
            let shape = ImageShape {
                width: random.random_range(1..50),
                height: random.random_range(1..20),
                has_colour: false,
            };
            let share = random.random_range(0.0..0.6);
            let mut pixels = Vec::from_iter(
                (0..shape.pixels()).map(|_| if random.random_bool(share) { 255 } else { 127 }),
            );
            let mut found = find(&Raster::new(shape, pixels.clone()).unwrap());
            let mut flooded = Vec::from_iter(
                (0..shape.pixels() as u32).map(|at| flood(&mut pixels, shape.width as u32, at)),
            );
            flooded.retain(|blob| blob.area > 0);
            found.sort();
            flooded.sort();
            assert_eq!(found, flooded);
        }
    }
}
