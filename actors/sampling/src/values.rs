//! The `field` whose values a stage tells apart.

use garua_expr::{Expr, Failures};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Batch, Column, FieldType, Schema, Value};
use garua_stage::fields;

/// Values go by their text, so that `17` and `"17"` are one, whichever type a source gives the field.
#[derive(Clone)]
pub(crate) struct ValueField {
    pub(crate) name: String,
    pub(crate) kind: FieldType,
    text: Expr,
}

pub(crate) struct Values(Column);

impl ValueField {
    pub(crate) fn from_settings(settings: &Settings, input: &Schema) -> Result<Self, PlanError> {
        let setting: Setting = settings.require("field", "\"user\"")?;
        let name: String = setting.read()?;
        Self::at(input, fields::find(&name, input, &setting)?, &setting)
    }

    pub(crate) fn at(input: &Schema, position: usize, setting: &Setting) -> Result<Self, PlanError> {
        let (name, kind) = (input.fields()[position].name.clone(), input.fields()[position].kind);
        if kind == FieldType::Image {
            return Err(setting.error(format!("`{name}` is an image")).with_fix("name another field"));
        }
        let text = Expr::field(input, position).cast(FieldType::Text);
        Ok(Self { name, kind, text: text.map_err(|error| fields::expression_error(setting, error))? })
    }

    /// Any value has a text, so none fails.
    pub(crate) fn of(&self, batch: &Batch) -> Values {
        Values(self.text.evaluate(&batch.columns, batch.len(), &mut Failures::default()))
    }
}

impl Values {
    /// Null is a byte that no text has.
    pub(crate) fn get(&self, row: usize) -> &[u8] {
        if let Value::Text(text) = self.0.value(row) { text.as_bytes() } else { &[0xFF] }
    }
}
