//! `background`: tells what moves from what stays, by Zivkovic's adaptive mixture of Gaussians (2004).

mod exposure;
mod gaussians;
mod kernel;
mod model;
mod resident;

use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{
    Context, Define, DeviceStatus, Keys, Operator, OperatorDefinition, StageType, StateLayout,
};

use self::model::Model;
use crate::device::{Choice, Processor};
use crate::fields::{self, ImageField};
use crate::widening::Widening;

pub(crate) const TYPE: StageType = StageType {
    name: "background",
    summary: "Adds a `mask` of what moves in each frame.",
    keys: &[
        &[
            fields::FRAME,
            optional(
                "follow_exposure",
                Kind::Bool,
                "false",
                "Whether each frame is first scaled to the background's brightness.",
            )
            .by_default("true"),
        ],
        crate::device::KEYS,
    ],
    define: Define::Operator(define),
    inspect: None,
};

struct Background {
    camera: usize,
    field: ImageField,
    widening: Widening,
    follows_exposure: bool,
    processor: Processor,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let (field, choice) = (ImageField::read(settings, input, "frame")?, Choice::read(settings)?);
    let (camera, widening) = (fields::camera(settings, input)?, Widening::by_image(input, "mask"));
    let follows_exposure = settings.get("follow_exposure")?.unwrap_or(true);
    let layout =
        StateLayout { settings: vec![("field", field.name.clone())], ..StateLayout::keyed(input, &[camera]) };
    let mut definition = widening.clone().define(1, move || Background {
        camera,
        field: field.clone(),
        widening: widening.clone(),
        follows_exposure,
        processor: Processor::new(choice),
    });
    (definition.key, definition.layout, definition.needs_order) = (Some(vec![camera]), layout, true);
    (definition.varies, definition.rewrites_state) = (choice != Choice::Cpu, true);
    Ok(definition)
}

impl Operator for Background {
    type State = Option<Model>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let cameras = Keys::of_fields(&batch.columns, &[self.camera], batch.len());
        for row in 0..batch.len() {
            let mask = self.field.get(batch, row).and_then(|frame| {
                let mut entry = context.state.entry(cameras.get(row));
                // A frame of another shape starts the model anew.
                let model = match &mut *entry {
                    Some(model) if model.shape() == frame.shape() => model,
                    other => other.insert(Model::new(frame.shape())?),
                };
                self.processor.run(batch, frame, |gpu| model.update(frame, self.follows_exposure, gpu))
            });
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

#[cfg(test)]
mod tests;
