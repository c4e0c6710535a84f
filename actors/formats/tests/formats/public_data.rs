//! Published files, found through `GARUA_TEST_DATA`.

use std::fs;
use std::path::PathBuf;

use garua_formats::{Decoder, Format, ReadOptions, infer};
use garua_record::FieldType;
use serde_json::Value;

use crate::reading::{expect, read};

/// Enough of one line that each reader meets it.
const COPIES: usize = 4;

fn data(path: &str) -> Option<PathBuf> {
    let root = std::env::var_os("GARUA_TEST_DATA");
    if root.is_none() {
        eprintln!("skipped: GARUA_TEST_DATA is not set");
    }
    Some(PathBuf::from(root?).join(path))
}

#[test]
fn every_document_of_the_json_test_suite_is_read() {
    let Some(folder) = data("suites/jsontestsuite") else { return };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| Format::of_extension(path) == Some(Format::Json)).collect();
    assert_eq!(paths.len(), 95);
    for path in paths {
        let document = fs::read_to_string(&path).unwrap();
        let input =
            format!("{{\"v\": {}}}\n", document.replace(['\n', '\r'], " ")).repeat(COPIES) + &" ".repeat(64);
        expect(&read(Format::Json, "a:int", &input), &[r#"{"a":null}"#; COPIES]);
        let expected: Value = serde_json::from_str(&document).unwrap();
        let as_text = expected.is_string().then_some("v:text");
        for fields in ["v:json", "*"].into_iter().chain(as_text) {
            let values: Vec<Value> = read(Format::Json, fields, &input)
                .into_iter()
                .map(|record| serde_json::from_str::<Value>(&record.outcome.unwrap()).unwrap()["v"].take())
                .collect();
            assert_eq!(values, vec![expected.clone(); COPIES], "{}", path.display());
        }
    }
}

#[test]
fn sensor_files_are_read_whole_with_no_settings() {
    let Some(folder) = data("sensors") else { return };
    for (file, rows, field, kind) in [
        ("AirQualityUCI.csv", 9357, "CO(GT)", FieldType::Float),
        ("household_power_2006-12.txt", 5472, "Voltage", FieldType::Float),
        ("household_power_2010-07.txt", 3286, "Voltage", FieldType::Float),
        ("nyc_taxi_2019-03.csv", 6500, "tpep_pickup_datetime", FieldType::Timestamp),
        ("telosb_multihop_labelled.csv", 18_760, "mote_id", FieldType::Int),
    ] {
        let (bytes, options) = (fs::read(folder.join(file)).unwrap(), ReadOptions::new(Format::Csv));
        let schema = infer(&options, &[(&bytes[..50_000], false)]).unwrap().opened();
        assert_eq!(schema.fields()[schema.index_of(field).unwrap()].kind, kind, "{file}");
        let decoded = Decoder::new(&options, &schema).decode(&bytes, true, usize::MAX).unwrap();
        assert_eq!((decoded.lines.len(), decoded.failures.first()), (rows, None), "{file}");
    }
}
