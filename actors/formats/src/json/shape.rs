//! Reading lines that have the same keys as an earlier one, in the same order.

use garua_record::time::TimeFormat;

use super::keys::{HEAD_BYTES, Head, Key};
use super::value::{read_any, read_plain};
use crate::buffer::ColumnBuffer;
use crate::words::Window;

/// A line with its values left out. As it names no field twice, a line that fits needs no such check.
#[derive(Default)]
pub(crate) struct Shape {
    steps: Vec<Step>,
    /// The columns that it has no value for.
    absent: Vec<usize>,
}

/// Fixed text, such as `,"temp":`, and what follows it.
struct Step {
    text: Head,
    length: usize,
    /// False for the first parts of a long key.
    has_value: bool,
    /// Past the last column if the value is ignored.
    column: usize,
}

impl Shape {
    pub(crate) fn new(keys: &[&Key], field_count: usize, column_count: usize) -> Self {
        let mut steps = Vec::new();
        let mut is_absent = vec![true; column_count];
        for (index, key) in keys.iter().enumerate() {
            let column = if key.name < field_count { key.name } else { column_count };
            if let Some(is_absent) = is_absent.get_mut(column) {
                *is_absent = false;
            }
            let text = [if index == 0 { b"{" } else { b"," }, &key.spelling[..]].concat();
            let last = (text.len() - 1) / HEAD_BYTES;
            steps.extend(text.chunks(HEAD_BYTES).enumerate().map(|(index, part)| Step {
                text: Head::of(part),
                length: part.len(),
                has_value: index == last,
                column,
            }));
        }
        Self { steps, absent: (0..column_count).filter(|column| is_absent[*column]).collect() }
    }

    /// Reads the object at `at` as `row` if it fits, and returns where it ends.
    #[inline(always)]
    pub(crate) fn read(
        &self,
        text: &str,
        at: usize,
        columns: &mut [ColumnBuffer],
        row: usize,
        time: &TimeFormat,
        scratch: &mut String,
    ) -> Option<usize> {
        let mut rest = text.as_bytes().get(at..)?;
        for step in &self.steps {
            let ahead = rest.first_chunk::<{ HEAD_BYTES + size_of::<Window>() }>()?;
            if !step.text.is_at(ahead, 0) {
                return None;
            }
            let length = step.length.min(HEAD_BYTES);
            rest = &rest[length..];
            if step.has_value {
                rest = match read_plain(ahead[length..].first_chunk()?, columns.get_mut(step.column), time) {
                    Some(length) => rest.get(length..)?,
                    None => {
                        let (at, column) = (text.len() - rest.len(), columns.get_mut(step.column));
                        text.as_bytes().get(read_any(text, at, column, row, time, scratch)?..)?
                    }
                };
            }
        }
        self.absent.iter().for_each(|column| columns[*column].push_null());
        Some(text.len() - rest.strip_prefix(b"}")?.len())
    }
}
