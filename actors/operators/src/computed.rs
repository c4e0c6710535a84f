//! Fields that an operator computes, and their places among its input's fields.

use garua_expr::{Expr, Failures};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Column, Field, OTHER_FIELDS, Schema};

/// A name and the expression that gives its value.
#[derive(Clone)]
pub(crate) struct ComputedField {
    pub(crate) name: String,
    pub(crate) expression: Expr,
}

impl ComputedField {
    pub(crate) fn check_name(name: &str, setting: &Setting) -> Result<(), PlanError> {
        if name == OTHER_FIELDS {
            let cause = format!("`{OTHER_FIELDS}` stands for the fields that a schema does not name");
            return Err(setting.error(cause).with_fix("choose another name"));
        }
        Ok(())
    }

    pub(crate) fn field(&self) -> Field {
        Field::new(&self.name, self.expression.kind())
    }

    pub(crate) fn evaluate(&self, columns: &[Column], rows: usize, failures: &mut Failures) -> Column {
        let mut own = Failures::default();
        let column = self.expression.evaluate(columns, rows, &mut own);
        failures.extend(&own, |reason| failure_of(&self.name, reason));
        column
    }
}

/// Why a record is rejected, when the field `name` cannot be computed for it.
pub(crate) fn failure_of(name: &str, reason: &str) -> String {
    format!("`{name}` cannot be computed: {reason}")
}

/// Where each field of an output comes from.
#[derive(Clone)]
pub(crate) struct Arrangement {
    sources: Vec<Source>,
}

#[derive(Clone, Copy)]
enum Source {
    Input(usize),
    Computed(usize),
}

impl Arrangement {
    /// Each field of `output` is the computed one of its name, or else the input's.
    pub(crate) fn new(input: &Schema, computed: &[ComputedField], output: &Schema) -> Self {
        let source = |field: &Field| {
            let computed = computed.iter().position(|computed| computed.name == field.name);
            computed.map(Source::Computed).or_else(|| input.index_of(&field.name).map(Source::Input))
        };
        Self { sources: output.fields().iter().filter_map(source).collect() }
    }

    pub(crate) fn columns(&self, input: &[Column], computed: &[Column]) -> Vec<Column> {
        let column = |source: &Source| match *source {
            Source::Input(position) => input[position].clone(),
            Source::Computed(position) => computed[position].clone(),
        };
        self.sources.iter().map(column).collect()
    }
}

/// `input`, with each computed field in place of the one of its name, or else added.
pub(crate) fn extended(input: &Schema, computed: &[ComputedField]) -> Schema {
    let mut schema = input.clone();
    computed.iter().for_each(|computed| schema.set(computed.field()));
    schema
}

/// Adds a field whose name is not the user's choice, and so must not replace one of theirs.
pub fn add_field(schema: &mut Schema, field: Field, settings: &Settings) -> Result<(), PlanError> {
    if schema.index_of(&field.name).is_some() {
        let error =
            settings.error(format!("it adds the field `{}`, which its input has already", field.name));
        return Err(error.with_fix("rename or drop that in a `map` stage"));
    }
    schema.set(field);
    Ok(())
}
