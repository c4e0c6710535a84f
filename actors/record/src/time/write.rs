//! Timestamps as RFC 3339 text in UTC.

use super::{DAY, SECOND};

/// Appends `2023-11-14T22:13:20Z`, with three or six more digits if the second has a fraction. An instant
/// outside the years 0 to 9999 is written as the nearest one inside.
pub fn write_rfc3339(micros: i64, out: &mut Vec<u8>) {
    let micros = micros.clamp(-62_167_219_200 * SECOND, 253_402_300_800 * SECOND - 1);
    let (year, month, day) = date_of(micros.div_euclid(DAY));
    let second = (micros.rem_euclid(DAY) / SECOND) as u32;
    let fraction = micros.rem_euclid(SECOND) as u32;

    let mut text = *b"0000-00-00T00:00:00.000000Z";
    let pairs = [
        (0, year / 100),
        (2, year % 100),
        (5, month),
        (8, day),
        (11, second / 3600),
        (14, second / 60 % 60),
        (17, second % 60),
        (20, fraction / 10_000),
        (22, fraction / 100 % 100),
        (24, fraction % 100),
    ];
    for (at, pair) in pairs {
        text[at] += (pair / 10) as u8;
        text[at + 1] += (pair % 10) as u8;
    }
    let zone_at = match fraction {
        0 => 19,
        _ if fraction.is_multiple_of(1000) => 23,
        _ => 26,
    };
    text[zone_at] = b'Z';
    out.extend_from_slice(&text[..=zone_at]);
}

pub fn format_rfc3339(micros: i64) -> String {
    let mut text = Vec::new();
    write_rfc3339(micros, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// The Gregorian date of a day since 1970. Years are counted from March, which puts the leap day last,
/// and from the year -400, which keeps the arithmetic unsigned.
fn date_of(days: i64) -> (u32, u32, u32) {
    const DAYS_IN_400_YEARS: u32 = 146_097;
    let days = (days + 719_468) as i32 + DAYS_IN_400_YEARS as i32;
    let quarter_days = 4 * days as u32 + 3;
    let century = quarter_days / DAYS_IN_400_YEARS;
    let in_century = (quarter_days % DAYS_IN_400_YEARS) | 3;
    let day_of_year = in_century % 1461 / 4;
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    let year = 100 * century + in_century / 1461 + u32::from(month >= 10) - 400;
    (year, (month + 2) % 12 + 1, day)
}
