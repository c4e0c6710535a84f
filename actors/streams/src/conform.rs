//! Fitting records to the fields of a subscriber, whichever publisher they are from.

use std::sync::Arc;

use garua_expr::{Expr, Failures};
use garua_formats::record_json;
use garua_record::limits::MAX_FIELDS;
use garua_record::{Batch, Column, Field, FieldType, OTHER_FIELDS, Schema, Value};
use garua_stage::{Output, Records, Stamps};

/// How each of a subscriber's fields is made from records of one schema.
pub(crate) struct Conformer(Vec<Fill>);

enum Fill {
    Null(FieldType),
    Field(Expr),
    /// Over the one column of the fields that the publisher did not name.
    Unnamed(Expr),
}

fn widens(from: FieldType, to: FieldType) -> bool {
    from == to || to == FieldType::Json || (from, to) == (FieldType::Int, FieldType::Float)
}

/// A stream's fields once `published` is among them. Those that it lacks stay, since old records have them.
pub fn merge_fields(known: &Schema, published: &Schema) -> Result<Schema, String> {
    let mut merged = known.clone();
    for field in published.fields() {
        match known.index_of(&field.name).map(|at| known.fields()[at].kind) {
            Some(kind) if widens(field.kind, kind) => {}
            Some(kind) if !widens(kind, field.kind) => {
                let Field { name, kind: new } = field;
                return Err(format!("the field `{name}` is {new}, but {kind} in the stream"));
            }
            _ => merged.set(field.clone()),
        }
    }
    match merged.names().count() <= MAX_FIELDS {
        true => Ok(merged),
        false => Err(format!("the stream would have more than the limit of {MAX_FIELDS} fields")),
    }
}

/// Whether a subscriber with the fields `wanted` can read records with the fields `stored`.
pub fn check_readable(stored: &Schema, wanted: &Schema) -> Result<(), String> {
    Conformer::new(stored, wanted).map(drop)
}

impl Conformer {
    pub(crate) fn new(stored: &Schema, wanted: &Schema) -> Result<Self, String> {
        let unnamed = Schema::new([Field::new("unnamed", FieldType::Json)]);
        let fill = |Field { name, kind }: &Field| {
            let fill = match stored.index_of(name).map(|at| Expr::field(stored, at)) {
                Some(field) if field.kind() == *kind => Ok(Fill::Field(field)),
                Some(field) if widens(field.kind(), *kind) => field.widen(*kind).map(Fill::Field),
                Some(field) if field.kind() == FieldType::Json => field.coerce(*kind).map(Fill::Field),
                Some(field) => {
                    let found = field.kind();
                    return Err(format!(
                        "the field `{name}` is {found} in the stream, but is read as {kind}"
                    ));
                }
                None if stored.is_open() => {
                    Expr::compile(&format!("unnamed['{}']", name.replace('\'', "''")), &unnamed)
                        .and_then(|member| member.coerce(*kind))
                        .map(Fill::Unnamed)
                }
                None => Ok(Fill::Null(*kind)),
            };
            fill.map_err(|error| format!("the field `{name}`: {error}"))
        };
        wanted.fields().iter().map(fill).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn apply(&self, batch: &Batch, failures: &mut Failures) -> Vec<Column> {
        let last = &batch.columns[batch.columns.len().saturating_sub(1)..];
        let column = |fill: &Fill| match fill {
            Fill::Null(kind) => Column::nulls(*kind, batch.len()),
            Fill::Field(field) => field.evaluate(&batch.columns, batch.len(), failures),
            Fill::Unnamed(member) => member.evaluate(last, batch.len(), failures),
        };
        self.0.iter().map(column).collect()
    }
}

/// Where `wanted` is open, puts the fields of `batch` that it does not name among the unnamed ones of `conformed`.
pub(crate) fn keep_unknown_fields(batch: &Batch, stored: &Schema, wanted: &Schema, conformed: &mut [Column]) {
    let is_named = |name: &str| name != OTHER_FIELDS && wanted.index_of(name).is_some();
    let Some(unnamed) = conformed.last_mut().filter(|_| wanted.is_open() && !stored.names().all(is_named))
    else {
        return;
    };
    let unknown = stored.fields().iter().cloned().zip(batch.columns.iter().cloned());
    let (fields, columns): (Vec<_>, Vec<_>) = unknown.filter(|(field, _)| !is_named(&field.name)).unzip();
    let schema = Schema::new(fields);
    let objects = Vec::from_iter((0..batch.len()).map(|row| record_json(&schema, &columns, row)));
    let values = objects.iter().map(|object| std::str::from_utf8(object).map_or(Value::Null, Value::Json));
    *unnamed = Column::from_values(FieldType::Json, values);
}

/// What a source gives for `batch`, whose conformed fields are `columns`. The rows that failed are rejected as stored.
pub(crate) fn records(
    partition_name: Arc<str>,
    batch: &Batch,
    stored: &Schema,
    columns: Vec<Column>,
    failures: &Failures,
) -> (Records, Stamps) {
    let rejects =
        failures.iter().map(|(row, reason)| Output::rejection(stored, batch, row, reason)).collect();
    let mut conformed = batch.with_columns(columns);
    if !failures.is_empty() {
        conformed = conformed.take(failures.survivors(batch.len()));
    }
    let Batch { columns, times, read_marks, origin } = conformed;
    let lines = origin.map(|origin| origin.lines.to_vec()).unwrap_or_default();
    (Records { partition: 0, partition_name, columns, lines, rejects }, Stamps { times, read_marks })
}

#[cfg(test)]
mod tests {
    use garua_record::FieldType::{Float, Int, Json, Text};

    use super::*;

    fn schema(fields: &[(&str, FieldType)]) -> Schema {
        Schema::new(fields.iter().map(|(name, kind)| Field::new(*name, *kind)))
    }

    #[test]
    fn a_publisher_may_add_drop_and_widen_fields_but_not_change_them() {
        let known = schema(&[("a", Int), ("b", Float), ("c", Text)]);
        assert_eq!(
            merge_fields(&known, &schema(&[("d", Text), ("b", Int), ("a", Float)])),
            Ok(schema(&[("a", Float), ("b", Float), ("c", Text), ("d", Text)]))
        );
        assert!(merge_fields(&known, &schema(&[("c", Int)])).unwrap_err().contains("`c` is int, but text"));
        assert!(check_readable(&known, &schema(&[("b", Int)])).unwrap_err().contains("`b` is float"));
    }

    #[test]
    fn fields_are_found_by_name_and_among_the_unnamed() {
        let columns = vec![
            Column::from_values(Int, [Value::Int(1), Value::Int(2), Value::Int(3)]),
            Column::from_values(
                Json,
                [Value::Json(r#"{"it's":7}"#), Value::Null, Value::Json(r#"{"it's":[]}"#)],
            ),
        ];
        let conformer =
            Conformer::new(&schema(&[("n", Int)]).opened(), &schema(&[("it's", Int), ("n", Float)])).unwrap();
        let mut failures = Failures::default();
        let made = conformer.apply(&Batch::new(columns, vec![0; 3]), &mut failures);
        assert_eq!([made[0].value(0), made[0].value(1)], [Value::Int(7), Value::Null]);
        assert_eq!((made[1].value(1), failures.survivors(3)), (Value::Float(2.0), vec![0, 1]));
    }
}
