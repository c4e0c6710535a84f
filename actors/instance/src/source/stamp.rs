//! Giving a source's records their event times.

use arrow_array::Array;
use arrow_buffer::ScalarBuffer;
use garua_expr::Failures;
use garua_record::time::{DAY, TimeFormat, format_duration, format_rfc3339};
use garua_record::{Column, Value};
use garua_stage::EventTime;

/// The start of 2020. A clock before that was never set, and cannot say that a record is from the future.
const EARLIEST_SET_CLOCK: i64 = 18_262 * DAY;

/// The times in `column`. Rows with no time, or one too far ahead of `arrival`, fail.
pub(super) fn event_times(
    column: &Column,
    time: &EventTime,
    format: &TimeFormat,
    arrival: i64,
    failures: &mut Failures,
) -> ScalarBuffer<i64> {
    let times = match column {
        Column::Timestamp(array) if array.null_count() == 0 => array.values().clone(),
        _ => {
            let read = |row| match column.value(row) {
                Value::Timestamp(micros) => Ok(micros),
                Value::Int(count) => format.of_int(count),
                Value::Float(count) => format.of_float(count),
                Value::Text(text) => format.parse(text),
                _ => Err("it is missing or null".to_owned()),
            };
            let or_fail = |row| {
                read(row).unwrap_or_else(|cause| {
                    failures.add(row, format!("the time field `{}`: {cause}", time.field));
                    i64::MIN
                })
            };
            (0..column.len()).map(or_fail).collect()
        }
    };
    let limit = if arrival < EARLIEST_SET_CLOCK { i64::MAX } else { arrival + time.max_skew };
    if times.iter().max().is_some_and(|latest| *latest > limit) {
        for (row, ahead) in times.iter().enumerate().filter(|(_, micros)| **micros > limit) {
            let (ahead, skew) = (format_rfc3339(*ahead), format_duration(time.max_skew));
            failures.add(
                row,
                format!("its time {ahead} is ahead of its arrival by more than `time.max_skew`, {skew}"),
            );
        }
    }
    times
}

/// Moves a partition's `watermark` over its records' `times`. Gives their read marks, if any record is behind.
pub(super) fn read_marks(times: &[i64], lateness: i64, watermark: &mut i64) -> Option<ScalarBuffer<i64>> {
    let (before, mut mark, mut any_behind) = (*watermark, *watermark, false);
    for time in times {
        any_behind |= *time < mark;
        mark = mark.max(time - lateness);
    }
    *watermark = mark;
    any_behind.then(|| {
        let mut mark = before;
        let marks = times.iter().map(|time| {
            mark = mark.max(time - lateness);
            mark.max(*time)
        });
        marks.collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_marked_with_the_watermark_that_it_was_behind() {
        let mut watermark = i64::MIN;
        assert_eq!(read_marks(&[10, 9, 20], 2, &mut watermark), None);
        assert_eq!(read_marks(&[17, 30, 5], 2, &mut watermark).as_deref(), Some(&[18, 30, 28][..]));
        assert_eq!(watermark, 28);
    }
}
