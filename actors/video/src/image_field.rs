//! The `field` key, which names the image that a stage takes.

use garua_plan::{PlanError, Settings};
use garua_record::{Batch, FieldType, Image, Schema, Value};
use garua_stage::fields;

#[derive(Clone)]
pub(crate) struct ImageField {
    pub(crate) name: String,
    pub(crate) position: usize,
}

impl ImageField {
    pub(crate) fn read(settings: &Settings, input: &Schema, default: &str) -> Result<Self, PlanError> {
        let name = settings.get("field")?.unwrap_or_else(|| default.to_owned());
        let position = match settings.setting("field") {
            Some(setting) => Some(fields::find(&name, input, &setting)?),
            None => input.index_of(&name),
        };
        match position.filter(|at| input.fields()[*at].kind == FieldType::Image) {
            Some(position) => Ok(Self { name, position }),
            None => Err(settings
                .error_at("field", format!("its input has no image `{name}`"))
                .with_fix("set `field` to an image, such as the `frame` of a `video` source")),
        }
    }

    pub(crate) fn get<'a>(&self, batch: &'a Batch, row: usize) -> Result<&'a Image, String> {
        match batch.columns[self.position].value(row) {
            Value::Image(image) => Ok(image),
            _ => Err(format!("the image `{}` is null", self.name)),
        }
    }
}
