//! Windows by the clocks of a time zone.

use garua_record::Value;
use garua_record::time::{HOUR, MINUTE, format_rfc3339};

use crate::harness::{Instance, instant};

/// Each window's start, end and count.
fn windows(size: &str, slide: &str, zone: &str, times: &[i64]) -> Vec<(i64, i64, i64)> {
    let settings =
        format!("size = '{size}'\nslide = '{slide}'\nzone = '{zone}'\naggregate = {{ n = 'count(*)' }}");
    let records: Vec<String> = times.iter().map(|time| format_rfc3339(*time) + "|").collect();
    let instance = Instance::new("window", &settings, "v:int").feed(&records).finish();
    let mut windows = Vec::new();
    for batch in &instance.emitted {
        for row in 0..batch.len() {
            let [Value::Timestamp(start), Value::Timestamp(end), Value::Int(count)] =
                [0, 1, 2].map(|column| batch.columns[column].value(row))
            else {
                panic!("a result has its bounds and a count");
            };
            windows.push((start, end, count));
        }
    }
    windows
}

fn utc(minute: &str) -> i64 {
    instant(&format!("{minute}:00Z"))
}

#[test]
fn tumbling_windows_follow_the_wall_clock() {
    for (size, zone, time, start, minutes) in [
        ("1d", "Europe/Rome", "2024-03-31T12:00", "2024-03-30T23:00", 23 * 60),
        ("1d", "Europe/Rome", "2024-10-27T22:30", "2024-10-26T22:00", 25 * 60),
        ("1h", "Europe/Rome", "2024-10-27T00:30", "2024-10-27T00:00", 60),
        ("1h", "Europe/Rome", "2024-10-27T01:30", "2024-10-27T01:00", 60),
        ("1h", "Europe/Rome", "2024-03-31T00:30", "2024-03-31T00:00", 60),
        ("6h", "Europe/Rome", "2024-10-27T01:30", "2024-10-26T22:00", 7 * 60),
        ("1h", "Asia/Kolkata", "2024-01-01T00:00", "2023-12-31T23:30", 60),
        ("1d", "+05:30", "1960-01-01T00:00", "1959-12-31T18:30", 24 * 60),
        // Clocks go back by half an hour.
        ("1h", "Australia/Lord_Howe", "2024-04-06T15:10", "2024-04-06T14:00", 90),
        // Midnight comes twice, and then not at all.
        ("1d", "America/Havana", "2023-11-05T05:30", "2023-11-05T04:00", 25 * 60),
        ("1d", "America/Havana", "2024-03-10T05:30", "2024-03-10T05:00", 23 * 60),
        // The next day is skipped.
        ("1d", "Pacific/Apia", "2011-12-30T09:00", "2011-12-29T10:00", 24 * 60),
        ("1w", "UTC", "2024-01-07T23:59", "2024-01-01T00:00", 7 * 24 * 60),
        ("1 month", "Europe/Rome", "2024-02-29T23:00", "2024-02-29T23:00", 31 * 24 * 60 - 60),
        ("3mo", "UTC", "1969-11-15T00:00", "1969-10-01T00:00", 92 * 24 * 60),
        ("1 Year", "UTC", "2024-06-01T00:00", "2024-01-01T00:00", 366 * 24 * 60),
    ] {
        let expected = (utc(start), utc(start) + minutes * MINUTE, 1);
        assert_eq!(windows(size, size, zone, &[utc(time)]), [expected], "{size} in {zone} at {time}");
    }
}

#[test]
fn sliding_windows_follow_it_too() {
    let time = [utc("2024-10-27T01:10")];
    let window = |start, hours| (utc(start), utc(start) + hours * HOUR, 1);
    let hourly = [window("2024-10-27T00:30", 1), window("2024-10-27T01:00", 1)];
    assert_eq!(windows("1h", "30m", "Europe/Rome", &time), hourly);
    let daily = [window("2024-10-25T22:00", 49), window("2024-10-26T22:00", 49)];
    assert_eq!(windows("2d", "1d", "Europe/Rome", &time), daily);
    assert_eq!(windows("8h", "1d", "Europe/Rome", &time), [window("2024-10-26T22:00", 9)]);
}

#[test]
fn around_any_change_of_the_clocks_a_window_holds_exactly_the_records_within_its_bounds() {
    let changes = [
        ("Europe/Rome", "2024-03-31T01:00"),
        ("Europe/Rome", "2024-10-27T01:00"),
        ("Australia/Lord_Howe", "2024-04-06T15:00"),
        ("Australia/Lord_Howe", "2024-10-05T15:30"),
        ("America/Sao_Paulo", "2018-02-18T02:00"),
        ("Pacific/Apia", "2011-12-30T10:00"),
    ];
    let shapes = [("45m", "45m"), ("1h", "1h"), ("2h", "2h"), ("1h", "25m"), ("5h", "2h"), ("1d", "30m")];
    for (zone, change) in changes {
        let mut times: Vec<i64> = (-50..50).map(|step| utc(change) + step * 5 * MINUTE).collect();
        for (size, slide) in shapes {
            let found = windows(size, slide, zone, &times);
            for (start, end, count) in &found {
                let within = times.iter().filter(|time| (start..end).contains(time)).count();
                assert_eq!(
                    *count,
                    within as i64,
                    "{size} by {slide} in {zone} from {}",
                    format_rfc3339(*start)
                );
            }
            if size == slide {
                assert!(found.windows(2).all(|pair| pair[0].1 == pair[1].0), "{size} in {zone}");
            }
            times.reverse();
            assert_eq!(windows(size, slide, zone, &times), found);
        }
    }
}
