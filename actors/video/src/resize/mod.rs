//! `resize`: gives an image another size or other colours, and may compress it.

mod scaling;

use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Image, ImageShape, Schema};
use garua_stage::{Context, Define, DeviceStatus, Operator, OperatorDefinition, StageType};

pub(crate) use self::scaling::Scaling;
use crate::device::{Choice, Processor};
use crate::fields::{self, ImageField};
use crate::jpeg::Compression;
use crate::widening::Widening;

pub(crate) const TYPE: StageType = StageType {
    name: "resize",
    summary: "Scales frames, makes them grey, or compresses them.",
    keys: &[
        &[
            optional("width", Kind::Integer, "640", "In pixels; without height, the proportions are kept."),
            optional("height", Kind::Integer, "360", "In pixels; without width, the proportions are kept."),
            optional(
                "colour",
                Kind::Bool,
                "false",
                "Whether the result is in colour or grey; by default as it came.",
            ),
            crate::jpeg::COMPRESS,
            fields::FRAME,
        ],
        crate::device::KEYS,
    ],
    define: Define::Stateless(define),
    inspect: None,
};

const MAX_SIDE: u64 = 4096;

/// What is not set follows the image.
#[derive(Clone, Copy)]
struct Target {
    width: Option<usize>,
    height: Option<usize>,
    has_colour: Option<bool>,
    compression: Compression,
}

struct Resize {
    field: ImageField,
    widening: Widening,
    target: Target,
    /// That of the last image.
    scaling: Option<Scaling>,
    processor: Processor,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let side =
        |key| Ok::<_, PlanError>(settings.integer_within(key, 1..=MAX_SIDE)?.map(|side| side as usize));
    let (width, height, has_colour) = (side("width")?, side("height")?, settings.get("colour")?);
    if let Some((width, height)) = width.zip(height) {
        ImageShape { width, height, has_colour: false }
            .checked()
            .map_err(|cause| settings.error_at("height", cause))?;
    }
    let target = Target { width, height, has_colour, compression: Compression::read(settings)? };
    let (field, choice) = (ImageField::read(settings, input, "frame")?, Choice::read(settings)?);
    let widening = Widening::by_image(input, &field.name);
    Ok(widening.clone().define(1, move || Resize {
        field: field.clone(),
        widening: widening.clone(),
        target,
        scaling: None,
        processor: Processor::new(choice),
    }))
}

impl Target {
    fn of(self, from: ImageShape) -> Result<ImageShape, String> {
        let in_proportion = |side: usize, new: Option<usize>, old: usize| {
            new.map_or(side, |new| ((side * new + old / 2) / old).max(1))
        };
        ImageShape {
            width: self.width.unwrap_or_else(|| in_proportion(from.width, self.height, from.height)),
            height: self.height.unwrap_or_else(|| in_proportion(from.height, self.width, from.width)),
            has_colour: self.has_colour.unwrap_or(from.has_colour),
        }
        .checked()
    }
}

impl Resize {
    fn resize(&mut self, batch: &Batch, row: usize) -> Result<Image, String> {
        let image = self.field.get(batch, row)?;
        let (from, to) = (image.shape(), self.target.of(image.shape())?);
        if from == to {
            return self.target.compression.apply(image.clone());
        }
        self.scaling.take_if(|scaling| scaling.from != from);
        let scaling = self.scaling.get_or_insert_with(|| Scaling::new(from, to));
        self.target.compression.apply(self.processor.run(batch, image, |gpu| match gpu {
            Some(gpu) => scaling.apply_on(gpu, image),
            None => scaling.apply(&crate::raster(image)?).map(Image::Raster),
        })?)
    }
}

impl Operator for Resize {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        for row in 0..batch.len() {
            let image = self.resize(batch, row);
            self.widening.emit((batch, row), image, context.output);
        }
    }

    fn device(&self) -> Option<DeviceStatus> {
        Some(self.processor.status())
    }

    fn use_gpu(&mut self, is_wanted: bool) {
        self.processor.use_gpu(is_wanted);
    }
}
