//! Checking the head of a CSV input against a schema, before any of it is read.

use garua_record::suggest::quote;
use garua_record::{FieldType, Schema};

use super::cell::{AMBIGUOUS_POINT, CellRules, THOUSANDS_POINT, holds_numbers, may_group_thousands};
use crate::framer::Framer;
use crate::{DecimalMark, DecoderPosition, FormatError, ReadOptions};

/// What a CSV input's header offers.
#[derive(Debug, PartialEq, Eq)]
pub struct CsvColumns {
    /// The positions in the schema of the fields that a column fills.
    pub filled: Vec<usize>,
    /// The names of the columns that fill no field.
    pub unused: Vec<String>,
}

/// `None` if the sample ends before its header. It fails if the sample has both decimal commas and numbers
/// like `1.200`: a decoder would misread those that come before the first comma.
pub fn survey_csv(
    options: &ReadOptions,
    schema: &Schema,
    bytes: &[u8],
    is_whole: bool,
) -> Result<Option<CsvColumns>, FormatError> {
    let mut framer = Framer::new(options, schema, DecoderPosition::default());
    let (mut at, mut scratch) = (0, String::new());
    let mut next = framer.next(bytes, &mut at, is_whole)?;
    let Some(header) = framer.position.header.clone() else { return Ok(None) };
    let targets = header.targets(&options.csv, schema);
    let rules = CellRules::new(options, header.delimiter);
    let (mut shows_commas, mut point) = (rules.shows_commas, None);
    while let Some(mut frame) =
        next.filter(|_| options.csv.decimal_comma.is_none() && header.delimiter != b',')
    {
        if let Ok(record) = framer.text(&mut frame, bytes) {
            for (cell, target) in framer.csv.cells.iter().zip(&targets) {
                let (cell, kind) =
                    (cell.text(&record, &mut scratch), target.map(|field| schema.fields()[field].kind));
                // A column that is not read still tells how the input writes its numbers.
                shows_commas |= rules.is_first_comma(cell, kind.unwrap_or(FieldType::Json));
                if point.is_none()
                    && kind.is_some_and(holds_numbers)
                    && may_group_thousands(cell.trim_ascii())
                    && !rules.is_missing(cell)
                {
                    point = Some(quote(cell));
                }
            }
        }
        if let Some(point) = point.as_ref().filter(|_| shows_commas) {
            return Err(FormatError::DecimalMark(format!("{point} {AMBIGUOUS_POINT}")));
        }
        next = framer.next(bytes, &mut at, is_whole)?;
    }
    if let DecimalMark::Thousands(number) = &options.csv.habits.decimal_mark
        && point.is_some()
    {
        return Err(FormatError::DecimalMark(format!("{number} {THOUSANDS_POINT}")));
    }
    let unused = header.names().into_iter().zip(&targets).filter(|(_, target)| target.is_none());
    let combined = options.csv.combine.iter().filter_map(|combination| schema.index_of(&combination.field));
    Ok(Some(CsvColumns {
        unused: unused.map(|(name, _)| name).collect(),
        filled: targets.into_iter().flatten().chain(combined).collect(),
    }))
}
