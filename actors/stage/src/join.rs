//! The input of a stage that keeps two inputs apart.
//!
//! An instance has one input schema. For a join it is the key fields, the left input's other fields, a marker, and
//! the right input's other fields. Each edge fills its own side, and leaves the other null.

use garua_expr::Expr;
use garua_plan::{PlanError, Settings};
use garua_record::{Field, FieldType, Schema};

use crate::check::common_type;
use crate::fields;

/// The bool field that says which side a record is from.
const MARKER: &str = "$is_right";

pub struct JoinInput {
    pub schema: Schema,
    /// How many fields the key has.
    pub key_fields: usize,
    /// The position of the marker, which is true for the right input.
    pub marker: usize,
    /// For the left and the right input: what goes before one of its names where that is not unique.
    pub prefixes: [String; 2],
    /// Each one's [`crate::Edge::conform`].
    pub(crate) conform: [Vec<Option<Expr>>; 2],
}

impl JoinInput {
    /// Each input is its stage's name and schema. Fields that a schema does not name are left out.
    pub fn new(settings: &Settings, inputs: [(&str, &Schema); 2]) -> Result<Self, PlanError> {
        let key_of = |(stage, schema): (&str, &Schema)| {
            fields::key(settings, schema).map_err(|error| match &error.unknown_field {
                Some(name) => {
                    let mut lack = settings
                        .error_at("key", format!("`{stage}` has no field `{name}`"))
                        .with_fix("both inputs need the key's fields; rename one in a `map` stage");
                    lack.unknown_field = Some(name.clone());
                    lack
                }
                None => error,
            })
        };
        let keys = [key_of(inputs[0])?, key_of(inputs[1])?];
        let (names, schemas) = (inputs.map(|(name, _)| name), inputs.map(|(_, schema)| schema));
        let invalid = |error| settings.error_at("inputs", format!("{error}"));
        let (mut all, mut conform) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (left, right) in keys[0].iter().zip(&keys[1]) {
            let (Field { name, kind }, other) =
                (&schemas[0].fields()[*left], schemas[1].fields()[*right].kind);
            // The json 7 would never meet the text "7".
            let can_meet = |_: &FieldType| *kind == other || ![*kind, other].contains(&FieldType::Text);
            let common = common_type(*kind, other).filter(can_meet).ok_or_else(|| {
                let cause =
                    format!("the field `{name}` is {kind} in `{}`, but {other} in `{}`", names[0], names[1]);
                settings.error_at("key", cause).with_fix("cast one in a `map` stage")
            })?;
            all.push(Field::new(name, common));
            for (side, position) in [*left, *right].into_iter().enumerate() {
                conform[side]
                    .push(Some(Expr::field(schemas[side], position).widen(common).map_err(invalid)?));
            }
        }
        let (prefixes, mut marker) = (names.map(|name| format!("{}_", name.replace('-', "_"))), 0);
        for (side, schema) in schemas.into_iter().enumerate() {
            if side == 1 {
                marker = all.len();
                all.push(Field::new(MARKER, FieldType::Bool));
                for (conform, flag) in conform.iter_mut().zip(["false", "true"]) {
                    conform.push(Some(Expr::compile(flag, schema).map_err(invalid)?));
                }
            }
            for (position, name) in schema.names().enumerate().filter(|(at, _)| !keys[side].contains(at)) {
                let prefix = if schemas[1 - side].index_of(name).is_some() { &*prefixes[side] } else { "" };
                all.push(Field::new(format!("{prefix}{name}"), schema.fields()[position].kind));
                conform[side].push(Some(Expr::field(schema, position)));
                conform[1 - side].push(None);
            }
        }
        Ok(Self {
            schema: Self::unique(settings, all)?,
            key_fields: keys[0].len(),
            marker,
            prefixes,
            conform,
        })
    }

    /// The schema of `fields`, unless two have one name.
    pub fn unique(settings: &Settings, fields: Vec<Field>) -> Result<Schema, PlanError> {
        let mut schema = Schema::default();
        for field in fields {
            if schema.index_of(&field.name).is_some() {
                let error =
                    settings.error_at("inputs", format!("two fields would be named `{}`", field.name));
                return Err(error.with_fix("rename one in a `map` stage"));
            }
            schema.set(field);
        }
        Ok(schema)
    }
}
