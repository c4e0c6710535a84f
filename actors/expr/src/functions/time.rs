//! Functions on timestamps. Calendars are those of UTC unless a zone is given.

use std::borrow::Cow;

use garua_record::FieldType::{self, Float, Int, Json, Text, Timestamp};
use garua_record::Value;
use garua_record::suggest::{fix_for, quote};
use garua_record::time::{self, DAY, HOUR, MILLISECOND, MINUTE, SECOND, TimeFormat, TimeUnit, TimeZone};
use jiff::civil::{Date, DateTime};

use super::Body::{Custom, Rows};
use super::{Built, Call, Function, function};
use crate::kernels::cast;
use crate::node::{Node, Op};
use crate::rows::{Arguments, Outcome};
use crate::{ExprError, json, syntax};

pub(super) const FUNCTIONS: &[Function] = &[
    function("now", "", 0..=0, Custom(|_| Ok(Node::new(Op::Now, Vec::new(), Timestamp, "now()")))),
    function("extract date_part", "'part', time[, zone]", 2..=3, Custom(extract)),
    function(
        "year month day hour minute second",
        "time[, zone]",
        1..=2,
        Custom(|call| part(&call.name.clone(), call)),
    ),
    function("date_trunc", "'unit', time[, zone]", 2..=3, Custom(truncate)),
    function(
        "to_timestamp",
        "seconds or text[, format]",
        1..=2,
        Custom(|call| read(call, TimeUnit::Seconds)),
    ),
    function("to_timestamp_millis", "milliseconds", 1..=1, Custom(|call| read(call, TimeUnit::Milliseconds))),
    function("epoch", "time", 1..=1, Custom(epoch)),
    function("epoch_ms", "time", 1..=1, Rows(&[Timestamp], Int, epoch_millis)),
    function("strftime format_time", "time, format[, zone]", 2..=3, Custom(format)),
    function(syntax::INTERVAL, "'5 minutes'", 1..=1, Custom(interval)),
];

type Part = fn(DateTime) -> i64;

const PARTS: [(&str, Part); 13] = [
    ("year", |local| local.year().into()),
    ("quarter", |local| i64::from(local.month() + 2) / 3),
    ("month", |local| local.month().into()),
    ("week", |local| local.date().iso_week_date().week().into()),
    ("day", |local| local.day().into()),
    ("dow", |local| local.weekday().to_sunday_zero_offset().into()),
    ("isodow", |local| local.weekday().to_monday_one_offset().into()),
    ("doy", |local| local.day_of_year().into()),
    ("hour", |local| local.hour().into()),
    ("minute", |local| local.minute().into()),
    ("second", |local| local.second().into()),
    ("millisecond", |local| local.millisecond().into()),
    ("microsecond", |local| (local.subsec_nanosecond() / 1000).into()),
];

#[derive(Clone, Copy)]
enum Unit {
    Micros(i64),
    Day,
    Week,
    Months(i8),
}

const UNITS: [(&str, Unit); 9] = [
    ("year", Unit::Months(12)),
    ("quarter", Unit::Months(3)),
    ("month", Unit::Months(1)),
    ("week", Unit::Week),
    ("day", Unit::Day),
    ("hour", Unit::Micros(HOUR)),
    ("minute", Unit::Micros(MINUTE)),
    ("second", Unit::Micros(SECOND)),
    ("millisecond", Unit::Micros(MILLISECOND)),
];

/// Takes the first argument, which must be constant text.
fn take_constant(call: &mut Call, example: &str) -> Result<String, ExprError> {
    let first = call.arguments.remove(0);
    first.constant_text().map(str::to_owned).ok_or_else(|| {
        let message = format!("in `{}`, `{}` is not constant text", call.label, first.label);
        ExprError::new(message).with_fix(format!("write it in single quotes, like '{example}'"))
    })
}

fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Result<T, ExprError> {
    let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
    table.iter().find(|(known, _)| known.eq_ignore_ascii_case(singular)).map(|(_, found)| *found).ok_or_else(
        || {
            let fix = fix_for(name, table.iter().map(|(known, _)| *known));
            ExprError::new(format!("{} is not a part of a time", quote(name))).with_fix(fix)
        },
    )
}

/// Builds a function whose first parameter is a time and whose last is an optional zone. A constant zone
/// is looked up once.
fn zoned(
    mut call: Call,
    parameters: &[FieldType],
    kind: FieldType,
    body: impl for<'a> Fn(jiff::Timestamp, &TimeZone, Arguments<'a>, &'a mut String) -> Outcome<'a>
    + Send
    + Sync
    + 'static,
) -> Built {
    let arguments = call.typed(parameters)?;
    let zone_index = parameters.len() - 1;
    let constant_zone = match arguments.get(zone_index) {
        None => Some(TimeZone::UTC),
        Some(zone) => zone.constant_text().map(time::parse_zone).transpose().map_err(ExprError::new)?,
    };
    Ok(Node::each_row(arguments, kind, &call.label, move |row, out| {
        let zone = match &constant_zone {
            Some(zone) => Cow::Borrowed(zone),
            None => Cow::Owned(time::parse_zone(row.text(zone_index))?),
        };
        body(
            jiff::Timestamp::from_microsecond(row.int(0)).map_err(|cause| cause.to_string())?,
            &zone,
            row,
            out,
        )
    }))
}

fn extract(mut call: Call) -> Built {
    let name = take_constant(&mut call, "hour")?;
    if name.eq_ignore_ascii_case("epoch") { epoch(call) } else { part(&name, call) }
}

fn part(name: &str, call: Call) -> Built {
    let part = look_up(&PARTS, name)?;
    zoned(call, &[Timestamp, Text], Int, move |instant, zone, _, _| {
        Ok(Value::Int(part(zone.to_datetime(instant))))
    })
}

fn epoch(mut call: Call) -> Built {
    match call.arguments[0].kind {
        // The difference of two times is in seconds already.
        Float => Ok(Node { is_interval: false, ..call.arguments.remove(0) }),
        _ => call.rows(&[Timestamp], Float, |row, _| Ok(Value::Float(row.int(0) as f64 / 1e6))),
    }
}

fn epoch_millis<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    Ok(Value::Int(row.int(0).div_euclid(MILLISECOND)))
}

fn truncate(mut call: Call) -> Built {
    let unit = look_up(&UNITS, &take_constant(&mut call, "hour")?)?;
    zoned(call, &[Timestamp, Text], Timestamp, move |instant, zone, _, _| {
        start_of(unit, instant, zone).map(Value::Timestamp).map_err(|cause| cause.to_string())
    })
}

fn start_of(unit: Unit, instant: jiff::Timestamp, zone: &TimeZone) -> Result<i64, jiff::Error> {
    let today = || zone.to_datetime(instant).date();
    let first_day = match unit {
        // Keeping the instant's own offset tells apart the two hours that repeat when clocks go back.
        Unit::Micros(length) => {
            let micros = instant.as_microsecond();
            return Ok(
                micros - (micros + i64::from(zone.to_offset(instant).seconds()) * SECOND).rem_euclid(length)
            );
        }
        Unit::Day => today(),
        Unit::Week => {
            let days = i64::from(today().weekday().to_monday_zero_offset());
            today().checked_sub(jiff::SignedDuration::from_micros(days * DAY))?
        }
        Unit::Months(months) => Date::new(today().year(), (today().month() - 1) / months * months + 1, 1)?,
    };
    Ok(zone.to_timestamp(first_day.into())?.as_microsecond())
}

fn read(mut call: Call, unit: TimeUnit) -> Built {
    let first = call.arguments[0].kind;
    if call.arguments.len() == 2 {
        return call.rows(&[Text, Text], Timestamp, |row, _| {
            cast::read_time(
                &TimeFormat { pattern: Some(row.text(1).to_owned()), ..TimeFormat::default() },
                row.text(0),
            )
        });
    }
    let kind = if matches!(first, Int | Text | Json | Timestamp) { first } else { Float };
    let format = TimeFormat { unit, ..TimeFormat::default() };
    let micros_each = if unit == TimeUnit::Seconds { SECOND } else { MILLISECOND };
    Ok(Node::each_row(call.typed(&[kind])?, Timestamp, &call.label, move |row, _| match row.value(0) {
        Value::Int(count) => Ok(Value::Timestamp(count.saturating_mul(micros_each))),
        Value::Float(count) => Ok(Value::Timestamp((count * micros_each as f64).round() as i64)),
        Value::Text(text) => cast::read_time(&format, text),
        Value::Json(json) => cast::read_time(&format, &json::text(json)?),
        time => Ok(time),
    }))
}

fn format(call: Call) -> Built {
    if let Some(pattern) = call.arguments[1].constant_text() {
        let invalid = |cause| ExprError::new(cause).with_fix("write a format such as '%Y-%m-%d %H:%M:%S'");
        formatted(jiff::Timestamp::UNIX_EPOCH, &TimeZone::UTC, pattern).map_err(invalid)?;
    }
    zoned(call, &[Timestamp, Text, Text], Text, |instant, zone, row, out| {
        *out = formatted(instant, zone, row.text(1))?;
        Ok(Value::Text(out))
    })
}

fn formatted(instant: jiff::Timestamp, zone: &TimeZone, pattern: &str) -> Result<String, String> {
    jiff::fmt::strtime::format(pattern, &instant.to_zoned_datetime(zone.clone()))
        .map_err(|cause| format!("{} is not a time format ({cause})", quote(pattern)))
}

fn interval(mut call: Call) -> Built {
    let text = take_constant(&mut call, "5 minutes")?;
    let (sign, length) = text.trim().strip_prefix('-').map_or((1, text.as_str()), |length| (-1, length));
    let fix = "an interval has a fixed length, in units from microseconds to weeks";
    let micros = time::parse_duration(length).map_err(|cause| ExprError::new(cause).with_fix(fix))?;
    let seconds =
        Node::literal(Float, Value::Float((sign * micros) as f64 / 1e6), &format!("INTERVAL '{text}'"));
    Ok(Node { is_interval: true, ..seconds })
}
