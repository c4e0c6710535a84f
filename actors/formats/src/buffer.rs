//! A column while it is being read, from which a half-read record can be taken back.

use arrow_array::{BooleanArray, Float64Array, Int64Array, StringArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, NullBuffer, OffsetBuffer};
use garua_record::number::{parse_bool, parse_float, parse_int};
use garua_record::time::TimeFormat;
use garua_record::{Column, FieldType};

use crate::plain::{self, RecentDay};
use crate::time_guess::parse_time;
use crate::words::{SHORT_TEXT_BYTES, Window};

pub(crate) struct ColumnBuffer {
    pub kind: FieldType,
    /// A word a row: the value, a float's bits, or where the row's text ends.
    values: Vec<i64>,
    /// What follows the last row's end is the next row's text so far.
    pub text: Vec<u8>,
    null_rows: Vec<usize>,
    recent_day: Option<RecentDay>,
}

impl ColumnBuffer {
    /// A column with as much room as `previous` needed, so that a steady input allocates once a batch.
    pub(crate) fn new(kind: FieldType, previous: Size) -> Self {
        let values = Vec::with_capacity(previous.rows + previous.rows / 16);
        let text = Vec::with_capacity(previous.text_bytes + previous.text_bytes / 8);
        Self { kind, values, text, null_rows: Vec::new(), recent_day: None }
    }

    pub(crate) fn size(&self) -> Size {
        Size { rows: self.len(), text_bytes: self.text.len() }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub(crate) fn push_null(&mut self) {
        self.null_rows.push(self.len());
        self.end_text();
    }

    /// Makes a row of what was appended to `text`.
    #[inline(always)]
    pub(crate) fn end_text(&mut self) {
        self.values.push(self.text.len() as i64);
    }

    #[inline]
    pub(crate) fn push_text(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
        self.end_text();
    }

    /// Pushes the short text from `at`. A copy of fixed length is a few instructions; any other is a call.
    #[inline(always)]
    pub(crate) fn push_short_text(&mut self, window: &Window, at: usize, length: usize) {
        let end = self.text.len() + length;
        self.text.extend_from_slice(&window[at..at + SHORT_TEXT_BYTES]);
        self.text.truncate(end);
        self.values.push(end as i64);
    }

    /// Pushes the plain number that `window` starts with, if it suits the column, and returns its length.
    #[inline(always)]
    pub(crate) fn push_plain_number(
        &mut self,
        window: &Window,
        point: u8,
        time: &TimeFormat,
    ) -> Option<usize> {
        let (value, length) = if self.kind == FieldType::Float {
            plain::float(window, point)?
        } else {
            let (value, length) = plain::int(window)?;
            match self.kind {
                FieldType::Int => (value, length),
                FieldType::Timestamp if time.pattern.is_none() => (time.of_int(value).ok()?, length),
                _ => return None,
            }
        };
        self.values.push(value);
        Some(length)
    }

    /// Pushes the time from `at` if it is of the same day as a recent one, and returns its length.
    #[inline(always)]
    pub(crate) fn push_plain_time(&mut self, window: &Window, at: usize) -> Option<usize> {
        let (micros, length) = self.recent_day.as_ref()?.time(window, at)?;
        self.values.push(micros);
        Some(length)
    }

    /// Pushes `text` as a value of the column's type. For a json column it must be compact JSON.
    pub(crate) fn push_parsed(&mut self, text: &str, time: &TimeFormat) -> Result<(), String> {
        let value = match self.kind {
            FieldType::Text | FieldType::Json => {
                self.text.extend_from_slice(text.as_bytes());
                Some(self.text.len() as i64)
            }
            FieldType::Image => return Err("text cannot be read as an image".to_owned()),
            FieldType::Bool => Some(i64::from(parse_bool(text.trim_ascii())?)),
            FieldType::Float => parse_float(text.trim_ascii())?.map(|value| value.to_bits() as i64),
            FieldType::Int => match parse_int(text.trim_ascii()) {
                Err(_) if parse_float(text.trim_ascii()) == Ok(None) => None,
                parsed => Some(parsed?),
            },
            FieldType::Timestamp => {
                let micros = parse_time(time, text)?;
                if time.pattern.is_none() {
                    self.recent_day = RecentDay::of(text.as_bytes(), micros, time.zone.is_some());
                }
                Some(micros)
            }
        };
        match value {
            Some(value) => self.values.push(value),
            None => self.push_null(),
        }
        Ok(())
    }

    /// Drops everything after the first `rows` rows.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.values.truncate(rows);
        while self.null_rows.pop_if(|row| *row >= rows).is_some() {}
        if matches!(self.kind, FieldType::Text | FieldType::Json) {
            self.text.truncate(self.values.last().map_or(0, |end| *end as usize));
        }
    }

    /// Makes nulls of the numbers that are among `markers`. Only [`Self::finish`] may follow.
    pub(crate) fn drop_numbers(&mut self, markers: &[f64]) {
        let number: fn(i64) -> f64 = match self.kind {
            FieldType::Int => |value| value as f64,
            FieldType::Float => |value| f64::from_bits(value as u64),
            _ => return,
        };
        self.null_rows
            .extend((0..self.values.len()).filter(|row| markers.contains(&number(self.values[*row]))));
        self.null_rows.sort_unstable();
        self.null_rows.dedup();
    }

    pub(crate) fn finish(mut self) -> Column {
        let rows = self.len();
        if self.null_rows.len() == rows {
            return Column::nulls(self.kind, rows);
        }
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.null_rows.iter().for_each(|row| valid.set_bit(*row, false));
            NullBuffer::new(valid.finish())
        });
        // A small batch after a large one must not hold the large one's memory while it waits in a queue.
        self.values.shrink_to(2 * rows);
        self.text.shrink_to(2 * self.text.len());
        let Self { kind, values, text, .. } = self;
        match kind {
            FieldType::Bool => Column::Bool(BooleanArray::new(
                BooleanBuffer::collect_bool(rows, |row| values[row] != 0),
                nulls,
            )),
            FieldType::Image => Column::nulls(kind, rows),
            FieldType::Int => Column::Int(Int64Array::new(values.into(), nulls)),
            FieldType::Timestamp => Column::Timestamp(Int64Array::new(values.into(), nulls)),
            FieldType::Float => Column::Float(Float64Array::new(Buffer::from_vec(values).into(), nulls)),
            FieldType::Text | FieldType::Json => {
                let offsets: Vec<i32> =
                    std::iter::once(0).chain(values.iter().map(|end| *end as i32)).collect();
                let array =
                    StringArray::new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(text), nulls);
                if kind == FieldType::Text { Column::Text(array) } else { Column::Json(array) }
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub rows: usize,
    text_bytes: usize,
}

/// Gives a null to each column that has no value for `row`.
#[inline]
pub(crate) fn fill_with_nulls(columns: &mut [ColumnBuffer], row: usize) {
    columns.iter_mut().filter(|column| column.len() == row).for_each(ColumnBuffer::push_null);
}
