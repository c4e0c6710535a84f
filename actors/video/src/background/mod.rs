//! `background`: tells what moves from what stays, by Zivkovic's adaptive mixture of Gaussians (2004).

mod exposure;
mod kernel;
mod model;

use std::num::NonZero;

use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Column, Field, FieldType, Image, Schema};
use garua_stage::{Context, Define, Keys, Operator, OperatorDefinition, StageType, StateLayout};

use self::model::Model;
use crate::image_field::ImageField;

pub(crate) const TYPE: StageType = StageType {
    name: "background",
    keys: &["field", "follow_exposure", "device"],
    define: Define::Operator(define),
    inspect: None,
};

const MASK: &str = "mask";

#[derive(Clone)]
struct Background {
    camera: usize,
    field: ImageField,
    /// Where the mask goes, and whether a field is there already.
    mask: (usize, bool),
    follows_exposure: bool,
    threads: usize,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let field = ImageField::read(settings, input, "frame")?;
    if settings.choose("device", &[("auto", false), ("cpu", false), ("gpu", true)])? == Some(true) {
        return Err(settings.error_at("device", "this version cannot use a GPU").with_fix("use \"auto\""));
    }
    let camera = input.index_of("camera").ok_or_else(|| {
        settings
            .error("its input has no field `camera`, which it keeps a model for")
            .with_fix("keep that field")
    })?;
    let mut schema = input.clone();
    schema.set(Field::new(MASK, FieldType::Image));
    let background = Background {
        camera,
        mask: input.index_of(MASK).map_or((input.names().count(), false), |position| (position, true)),
        follows_exposure: settings.get("follow_exposure")?.unwrap_or(true),
        threads: 1,
        field: field.clone(),
    };
    let make = move || Background {
        threads: std::thread::available_parallelism().map_or(1, NonZero::get),
        ..background.clone()
    };
    let mut definition = OperatorDefinition::new(schema, make);
    definition.layout =
        StateLayout { settings: vec![("field", field.name)], ..StateLayout::keyed(input, &[camera]) };
    (definition.key, definition.needs_order) = (Some(vec![camera]), true);
    (definition.overwrites, definition.batch_records) = (Some(vec![MASK.to_owned()]), 1);
    Ok(definition)
}

impl Background {
    /// A frame of another shape starts the model anew.
    fn subtract(&self, frame: &Image, model: &mut Option<Model>) -> Result<Image, String> {
        let model = match model {
            Some(model) if model.shape() == frame.shape() => model,
            _ => model.insert(Model::new(frame.shape())?),
        };
        let gain = if self.follows_exposure { exposure::gain(model, frame) } else { 1.0 };
        model.update(frame, gain, self.threads)
    }
}

impl Operator for Background {
    type State = Option<Model>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let cameras = Keys::of_fields(&batch.columns, &[self.camera], batch.len());
        for row in 0..batch.len() {
            let frame = self.field.get(batch, row);
            match frame.and_then(|frame| self.subtract(frame, &mut context.state.entry(cameras.get(row)))) {
                Ok(mask) => {
                    let (mut record, (at, is_taken)) = (batch.slice(row, 1), self.mask);
                    let mask = Column::Image([Some(mask)].into_iter().collect());
                    record.columns.splice(at..at + usize::from(is_taken), [mask]);
                    context.output.emit(record);
                }
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
    }
}

#[cfg(test)]
mod tests;
