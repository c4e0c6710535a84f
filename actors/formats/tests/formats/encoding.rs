//! What the encoders write, and that it reads back.

use garua_formats::{Decoder, Encoder, Format, ReadOptions};
use garua_record::time::RANGE;
use garua_record::{Column, FieldType, Schema, Value};
use proptest::option::of;
use proptest::prelude::*;

use crate::reading::schema;
use crate::seeded;

fn encode(mut encoder: Encoder, columns: &[Column]) -> (String, Vec<(usize, String)>) {
    let mut out = Vec::new();
    encoder.header(&mut out);
    let unwritten = encoder.encode(columns, columns[0].len(), &mut out);
    (String::from_utf8(out).unwrap(), unwritten)
}

fn encode_values(format: Format, schema: &Schema, rows: &[&[Value<'_>]]) -> (String, Vec<(usize, String)>) {
    let fields = schema.fields().iter().enumerate();
    let columns =
        fields.map(|(index, field)| Column::from_values(field.kind, rows.iter().map(|row| row[index])));
    encode(Encoder::new(format, schema).unwrap(), &columns.collect::<Vec<_>>())
}

#[test]
fn other_fields_are_spliced_into_json_and_refused_by_csv() {
    let schema = schema("a:int *");
    let rows: [&[Value<'_>]; 3] = [
        &[Value::Int(1), Value::Json(r#"{"a":9,"b":[2]}"#)],
        &[Value::Null, Value::Null],
        &[Value::Int(3), Value::Json("4")],
    ];
    assert_eq!(
        encode_values(Format::Json, &schema, &rows).0,
        "{\"a\":1,\"b\":[2]}\n{\"a\":null}\n{\"a\":3,\"*\":4}\n"
    );
    let (csv, unwritten) = encode_values(Format::Csv, &schema, &rows);
    assert_eq!((csv.as_str(), unwritten[0].0, unwritten[1].0), ("a\n\"\"\n", 0, 2));
    assert!(unwritten[0].1.contains("`keep`"));
}

#[test]
fn csv_text_stays_text() {
    let texts = ["=1+1", "-5", "-x", "@a,b", "\tx", "a\"b", " a"].map(Value::Text);
    let (schema, columns) = (schema("=n:text"), [Column::from_values(FieldType::Text, texts)]);
    let mut encoder = Encoder::new(Format::Csv, &schema).unwrap();
    encoder.set_escape_formulas(false);
    assert_eq!(encode(encoder, &columns).0, "=n\n=1+1\n-5\n-x\n\"@a,b\"\n\"\tx\"\n\"a\"\"b\"\n\" a\"\n");
    let escaped = encode(Encoder::new(Format::Csv, &schema).unwrap(), &columns).0;
    assert_eq!(escaped, "'=n\n'=1+1\n-5\n'-x\n\"'@a,b\"\n\"'\tx\"\n\"a\"\"b\"\n\" a\"\n");
}

#[test]
fn json_values_are_plain_in_csv() {
    let rows: [&[Value<'_>]; 3] =
        [&[Value::Json(r#""\u003d1""#)], &[Value::Json("[1,2]")], &[Value::Json("-1")]];
    assert_eq!(encode_values(Format::Csv, &schema("j"), &rows).0, "j\n'=1\n\"[1,2]\"\n-1\n");
}

#[test]
fn text_is_one_field_and_one_line() {
    let error = Encoder::new(Format::Text, &schema("a:int b:int")).err().unwrap();
    assert!(error.to_string().contains("`keep`"));
    let rows: [&[Value<'_>]; 3] = [&[Value::Text("=a,b")], &[Value::Text("a\nb")], &[Value::Null]];
    let (text, unwritten) = encode_values(Format::Text, &schema("line:text"), &rows);
    assert_eq!((text.as_str(), unwritten.len(), unwritten[0].0), ("=a,b\n\n", 1, 1));
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn what_is_written_reads_back(rows in prop::collection::vec((
        any::<i64>(),
        of(any::<bool>()),
        of(prop_oneof![prop::num::f64::NORMAL, (-99_999..99_999).prop_map(|cents| f64::from(cents) / 100.0)]),
        of("[a-c ,;\"\\\\\r\n\t\0=é😀\u{feff}]{1,20}"),
        of(prop_oneof![RANGE, 0..100_000_000_000_i64, Just(0)]),
    ), 1..20)) {
        let schema = schema("t:text i:int b:bool f:float at:timestamp");
        let values = rows.iter().map(|(int, bool, float, text, time)| [
            text.as_deref().map_or(Value::Null, Value::Text),
            Value::Int(*int),
            bool.map_or(Value::Null, Value::Bool),
            float.map_or(Value::Null, Value::Float),
            time.map_or(Value::Null, Value::Timestamp),
        ]);
        let columns: Vec<_> = (schema.fields().iter().enumerate())
            .map(|(index, field)| Column::from_values(field.kind, values.clone().map(|row| row[index])))
            .collect();
        for format in [Format::Json, Format::Csv] {
            let mut encoder = Encoder::new(format, &schema).unwrap();
            encoder.set_escape_formulas(false);
            let (text, _) = encode(encoder, &columns);
            let mut decoder = Decoder::new(&ReadOptions::new(format), &schema);
            let decoded = decoder.decode(text.as_bytes(), true, 100).unwrap();
            prop_assert_eq!(&decoded.columns, &columns, "{}", text);
            if format == Format::Json {
                prop_assert!(text.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
            }
        }
    }
}
