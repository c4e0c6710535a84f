//! What the parsers must do with any input, judged by other parsers. The fuzz targets call these too.

use garua_formats::{Format, ReadOptions, TimeGuess, infer, senml_to_json_lines, title_lines};
use garua_record::number::{parse_float, parse_int};
use garua_record::time::{RANGE, TimeFormat, format_rfc3339};
use serde_json::{Map, Value, json};

use crate::reading::{read_in_steps, read_with, schema};

const NOW_MICROS: i64 = 1_700_000_000_000_000;
/// So that a line is far enough from the end of the input for the fastest path.
const PADDING: &[u8] = &[b'\n'; 80];

/// Each record as JSON, or `None` if it is rejected.
fn values(format: Format, fields: &str, input: &[u8]) -> Vec<Option<Value>> {
    let input = [input, PADDING].concat();
    let records =
        read_in_steps(&ReadOptions::new(format), &schema(fields), &input, (input.len(), usize::MAX, false));
    records.unwrap().iter().map(|record| serde_json::from_str(record.outcome.as_ref().ok()?).ok()).collect()
}

/// However it is cut, an input gives the same records under the schema that is inferred from it.
fn is_read_alike_in_pieces(format: Format, input: &[u8]) {
    let options = ReadOptions::new(format);
    let inferred = infer(&options, &[(input, true)]).unwrap_or_default();
    let _ = read_with(&options, &inferred.opened(), input);
}

pub(crate) fn json(input: &[u8]) {
    is_read_alike_in_pieces(Format::Json, input);
    for line in input.split(|byte| b"\r\n".contains(byte)).filter(|line| line.starts_with(b"{")) {
        // The second time it is read by its shape.
        let read = values(Format::Json, "a *", &[b"{}", line, line].join(&b'\n'));
        let text = String::from_utf8_lossy(line);
        let is_beyond_the_standard =
            text.contains("NaN") || text.contains("nan") || text.matches(['[', '{']).count() > 64;
        let expected = match serde_json::from_slice::<Value>(line) {
            _ if is_beyond_the_standard => continue,
            Err(error) if error.to_string().contains("out of range") => continue,
            reference => reference.ok().map(|mut object| {
                object["a"] = object["a"].take();
                object
            }),
        };
        assert_eq!(read[1..], [expected.clone(), expected], "{text}");
    }
}

/// Rows that are all accepted are the rows that the `csv` crate finds, and what that crate writes is accepted.
pub(crate) fn csv(input: &[u8]) {
    is_read_alike_in_pieces(Format::Csv, input);
    assert!(title_lines(&Default::default(), &schema(""), input) <= input.len());
    // These are dropped around a cell here, and kept there.
    let text = String::from_utf8_lossy(input).replace([' ', '\t', '\u{feff}'], "_");
    let read = |rows: &[u8]| values(Format::Csv, "a:text b:text c:text", &[b"a,b,c\n", rows].concat());
    let expect = |rows: Vec<Vec<&str>>| -> Vec<Option<Value>> {
        let data = rows.iter().filter(|row| row.iter().any(|cell| !cell.is_empty()));
        let object = |row: &Vec<&str>| {
            ["a", "b", "c"].into_iter().zip(row.iter().map(|it| (!it.is_empty()).then_some(*it))).collect()
        };
        data.map(|row| Some(object(row))).collect()
    };
    if text.contains("a,b,c") {
        return;
    }
    let found = read(text.as_bytes());
    if found.iter().all(Option::is_some) {
        let mut reader =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
        let rows: Vec<csv::StringRecord> = reader.records().map(Result::unwrap).collect();
        assert_eq!(found, expect(rows.iter().map(|row| row.iter().collect()).collect()), "{text:?}");
    }
    let cells: Vec<&str> = text.split('|').filter(|cell| *cell != "a").collect();
    let (rows, mut writer) = (cells.as_chunks::<3>().0, csv::Writer::from_writer(Vec::new()));
    rows.iter().for_each(|row| writer.write_record(row).unwrap());
    assert_eq!(
        read(&writer.into_inner().unwrap()),
        expect(rows.iter().map(|row| row.to_vec()).collect()),
        "{text:?}"
    );
}

pub(crate) fn number(text: &str) {
    let reference = text.parse::<f64>().ok();
    match parse_float(text) {
        Ok(number) => assert_eq!(
            number.map(f64::to_bits),
            reference.filter(|it| !it.is_nan()).map(f64::to_bits),
            "{text}"
        ),
        Err(_) => assert!(reference.is_none_or(f64::is_infinite), "{text}"),
    }
    match (parse_int(text), text.parse::<i64>()) {
        (whole, Ok(expected)) => assert_eq!(whole, Ok(expected)),
        (Ok(whole), _) => assert_eq!(Some(whole as f64), reference, "{text}"),
        _ => {}
    }
    if !text.is_empty() && text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)) {
        let cell = format!("v\n0\n{text}");
        let [float, int] =
            ["v:float", "v:int"].map(|field| values(Format::Csv, field, cell.as_bytes()).remove(1));
        if ["-", "--", "."].contains(&text) {
            return assert_eq!([float, int], [(); 2].map(|()| Some(json!({ "v": null }))), "{text}");
        }
        assert_eq!(float, reference.filter(|it| it.is_finite()).map(|it| json!({ "v": it })), "{text}");
        assert_eq!(int, parse_int(text).ok().map(|it| json!({ "v": it })), "{text}");
    }
}

pub(crate) fn time(text: &str) {
    let format = TimeFormat::default();
    TimeGuess::default().observe(text);
    let in_utc = |local: jiff::civil::DateTime| jiff::tz::TimeZone::UTC.to_timestamp(local).ok();
    let reference = text.parse::<jiff::Timestamp>().ok().or_else(|| in_utc(text.parse().ok()?));
    // Of the further forms that ISO 8601 has, some are numbers here, and a zone's name in brackets counts.
    if text.as_bytes().get(4) == Some(&b'-') && !text.contains('[') && text.trim() == text {
        let expected = reference.map(|instant| instant.as_nanosecond().div_euclid(1000) as i64);
        match (format.parse_standard(text), expected.filter(|micros| RANGE.contains(micros))) {
            (found, Some(expected)) => assert_eq!(found, Some(expected), "{text}"),
            // A fraction may have more digits than jiff takes.
            (Some(found), None) => assert!(
                !RANGE.contains(&found)
                    || text.ends_with(" UTC")
                    || text.split('.').nth(1).is_some_and(|it| it.len() > 9),
                "{text}"
            ),
            (None, None) => {}
        }
    }
    // After a time of the same day, only the clock is read.
    if let Some(day) =
        text.get(..11).filter(|_| !text.contains(|sign: char| sign.is_control() || "\"\\".contains(sign)))
    {
        for zone in ["Z", "", "+05:30"] {
            let lines = format!("{{}}\n{{\"v\":\"{day}12:00:00{zone}\"}}\n{{\"v\":\"{text}\"}}");
            let expected = format.parse(text).ok().map(|micros| json!({ "v": format_rfc3339(micros) }));
            let found = values(Format::Json, "v:timestamp", lines.as_bytes()).remove(2);
            let is_marker = expected.is_none() && text.trim_ascii().len() <= "#DIV/0!".len();
            assert_eq!(found.filter(|it| !is_marker || !it["v"].is_null()), expected, "{text}");
        }
    }
}

/// Says whether the pack was one that the reference resolves.
pub(crate) fn senml(pack: &[u8]) -> bool {
    let mut lines = b"kept\n".to_vec();
    let outcome = senml_to_json_lines(pack, NOW_MICROS, &mut lines);
    let lines = String::from_utf8(lines).unwrap();
    assert!(lines.starts_with("kept\n") && (outcome.is_ok() || lines == "kept\n"));
    let mut found = Vec::new();
    for line in lines.lines().skip(1) {
        let mut record: Map<String, Value> = serde_json::from_str(line).unwrap();
        let (time, base) = (record.remove("ts").unwrap(), record.remove("base_name").unwrap_or(json!("")));
        let plain = |value: Value| value.as_f64().map_or(value, |number| json!(number + 0.0));
        found.extend(
            record.into_iter().map(|(name, value)| json!([base, name, time, plain(value)]).to_string()),
        );
    }
    let Some(mut expected) = resolve_senml(pack) else { return false };
    assert_eq!(outcome, Ok(()), "{}", String::from_utf8_lossy(pack));
    found.sort();
    expected.sort();
    assert_eq!(found, expected, "{}", String::from_utf8_lossy(pack));
    true
}

/// Section 4.6 of RFC 8428, for packs of named measurements that use none of the leniencies.
fn resolve_senml(pack: &[u8]) -> Option<Vec<String>> {
    let entries: Vec<Map<String, Value>> = serde_json::from_slice(pack).ok()?;
    // A repeated label hides its first value from the reference.
    let labels: usize = entries.iter().map(Map::len).sum();
    (pack.iter().filter(|byte| **byte == b':').count() == labels).then_some(())?;
    let (mut base_name, mut base_time, mut base_value, mut resolved) = ("", 0.0, 0.0, Vec::new());
    for entry in &entries {
        let (mut name, mut time, mut values) = ("", 0.0, Vec::new());
        let exact = |value: &Value| value.as_f64().filter(|it| it.abs() < 4e9 && (it * 4.0).fract() == 0.0);
        for (label, value) in entry {
            match label.as_str() {
                "bn" => base_name = value.as_str()?,
                "bt" => base_time = exact(value)?,
                "bv" => base_value = exact(value)?,
                "n" => name = value.as_str()?,
                "t" => time = exact(value)?,
                "u" | "bu" => value.is_string().then_some(())?,
                "v" if exact(value).is_some() => values.push(value),
                "vs" if value.is_string() => values.push(value),
                "vb" if value.is_boolean() => values.push(value),
                _ => return None,
            }
        }
        let ([value], false) = (&values[..], ["", "ts", "base_name"].contains(&name)) else { return None };
        let value = value.as_f64().map_or((*value).clone(), |number| json!(number + base_value + 0.0));
        let seconds = base_time + time;
        let micros = (seconds * 1e6) as i64 + if seconds < f64::from(1 << 28) { NOW_MICROS } else { 0 };
        resolved.push(json!([base_name, name, format_rfc3339(micros), value]).to_string());
    }
    Some(resolved)
}
