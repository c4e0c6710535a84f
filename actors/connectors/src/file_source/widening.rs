//! Finding the decimals in a column whose sample had only whole numbers.

use std::ops::ControlFlow;

use garua_formats::Format;
use garua_record::number::{parse_float, parse_int};
use garua_record::{Column, Field, FieldType, Schema, Value};

use super::scan::scan;
use crate::dialect::Dialect;

/// Widens the int fields of `schema` that have a decimal further on, but for the time field.
pub(super) fn widen(
    schema: &mut Schema,
    time_field: Option<&str>,
    files: &[String],
    dialect: &Dialect,
) -> Result<(), String> {
    let is_doubtful = |field: &&Field| field.kind == FieldType::Int && Some(&*field.name) != time_field;
    let names: Vec<String> = schema.fields().iter().filter(is_doubtful).map(|it| it.name.clone()).collect();
    if names.is_empty() {
        return Ok(());
    }
    // Without a header, cells are told apart by their places. With one, a file may lack all the doubtful columns.
    let is_read = |name: &&str| dialect.options.format == Format::Csv || names.iter().any(|it| it == name);
    let all_as = |kind| {
        let kind_of = |name| if names.iter().any(|it| it == name) { kind } else { FieldType::Text };
        Schema::new(schema.names().filter(is_read).map(|name| Field::new(name, kind_of(name))))
    };
    // Reading them as ints is several times faster, and mostly all that is needed.
    let mut has_misfit = false;
    scan(files, dialect, &all_as(FieldType::Int), |decoded| {
        has_misfit = decoded.failures.iter().any(|failure| failure.reason.starts_with("field "));
        if has_misfit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let (texts, mut seen) = (all_as(FieldType::Text), vec![Seen::default(); names.len()]);
    if has_misfit {
        scan(files, dialect, &texts, |decoded| {
            let columns = names.iter().filter_map(|name| decoded.columns.get(texts.index_of(name)?));
            seen.iter_mut().zip(columns).for_each(|(seen, column)| seen.add(column));
            ControlFlow::Continue(())
        })?;
    }
    for (name, seen) in names.iter().zip(seen).filter(|(_, seen)| seen.has_decimals) {
        schema.set(Field::new(name, if seen.has_wide_int { FieldType::Json } else { FieldType::Float }));
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct Seen {
    has_decimals: bool,
    /// A whole number that a float would round.
    has_wide_int: bool,
}

impl Seen {
    fn add(&mut self, column: &Column) {
        for row in 0..column.len() {
            let Value::Text(text) = column.value(row) else { continue };
            match parse_int(text.trim()) {
                Ok(whole) => self.has_wide_int |= whole as f64 as i128 != i128::from(whole),
                Err(_) if self.has_decimals => {}
                Err(_) => {
                    let number = parse_float(&text.trim().replace(',', ".")).ok().flatten();
                    self.has_decimals = number.is_some_and(|number| number.fract() != 0.0);
                }
            }
        }
    }
}
