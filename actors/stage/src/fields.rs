//! Settings that name fields or hold expressions.

use garua_expr::{Expr, ExprError};
use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::suggest::fix_for;
use garua_record::{FieldType, OTHER_FIELDS, Schema};

/// What [`key`] reads.
pub const KEY: Key = optional(
    "key",
    Kind::Fields,
    "[\"sensor\"]",
    "The fields that state is kept by; without them all records share one state.",
);

/// The position of the field `name`, which `setting` gave.
pub fn find(name: &str, schema: &Schema, setting: &Setting) -> Result<usize, PlanError> {
    schema.index_of(name).filter(|_| name != OTHER_FIELDS).ok_or_else(|| {
        let mut error =
            setting.error(format!("unknown field `{name}`")).with_fix(fix_for(name, schema.names()));
        error.unknown_field = Some(name.to_owned());
        error
    })
}

/// As [`find`], for a field that records are grouped by.
pub(crate) fn find_key(name: &str, schema: &Schema, setting: &Setting) -> Result<usize, PlanError> {
    let position = find(name, schema, setting)?;
    match schema.fields()[position].kind {
        FieldType::Image => Err(setting
            .error(format!("`{name}` is an image, which cannot be a key"))
            .with_fix("name another field, such as `camera`")),
        _ => Ok(position),
    }
}

/// The positions of the fields in the stage's `key`.
pub fn key(settings: &Settings, schema: &Schema) -> Result<Vec<usize>, PlanError> {
    for setting in settings.get::<Vec<Setting>>("key")?.unwrap_or_default() {
        find_key(&setting.read::<String>()?, schema, &setting)?;
    }
    list(settings, "key", schema)
}

/// The positions of the fields that `key` lists, each once; none if the key is absent.
pub fn list(settings: &Settings, key: &str, schema: &Schema) -> Result<Vec<usize>, PlanError> {
    let mut positions = Vec::new();
    for setting in settings.get::<Vec<Setting>>(key)?.unwrap_or_default() {
        let name: String = setting.read()?;
        let position = find(&name, schema, &setting)?;
        if positions.contains(&position) {
            return Err(setting.error(format!("`{name}` is listed twice")).with_fix("remove one"));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// The SQL expression in `setting`. A bare number or truth value is an expression too.
pub fn expression(setting: &Setting, schema: &Schema) -> Result<Expr, PlanError> {
    let sql = setting.sql().or_else(|error| setting.literal().ok_or(error))?;
    Expr::compile(&sql, schema).map_err(|error| expression_error(setting, error))
}

/// As [`expression`], for one that must give a value of type `kind`.
pub fn expression_of(kind: FieldType, setting: &Setting, schema: &Schema) -> Result<Expr, PlanError> {
    expression(setting, schema)?.coerce(kind).map_err(|error| expression_error(setting, error))
}

pub fn expression_error(setting: &Setting, error: ExprError) -> PlanError {
    let mut located = setting.error(error.message);
    located.fix = error.fix;
    located.unknown_field = error.unknown_field;
    located
}
