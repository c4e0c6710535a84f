//! The generator's records.

use garua_record::limits::BATCH_BYTES;
use garua_record::{Column, Value};
use garua_stage::{Opening, ReadRequest};

use crate::driver::{Folder, as_json, assert_refused, read_all, read_now, records_of, request};

#[test]
fn instances_share_the_numbers_and_compute_fields_in_order() {
    let folder = Folder::new();
    let keys =
        "count = 5\ninterval = '1m'\nset = { twice = 'n * 2', next = 'twice + 1' }\nkeep = ['next', 'ts']";
    let (definition, _) = folder.source("generator", keys).unwrap();
    let mut source = (definition.open)(&Opening { index: 1, instances: 2, ..folder.opening() }).unwrap();
    assert_eq!(source.progress(), Some((0, 2)));
    assert_eq!(
        read_all(&mut *source, &definition.schema),
        [r#"{"next":3,"ts":"2025-01-01T00:01:00Z"}"#, r#"{"next":7,"ts":"2025-01-01T00:03:00Z"}"#]
    );
}

#[test]
fn without_an_interval_a_record_has_its_due_time() {
    let (mut source, schema) = Folder::new().open_source("generator", "");
    let records =
        records_of(read_now(&mut *source, &ReadRequest { due: 1_000_000, spacing: 2e6, ..request(2) }));
    let expected = [r#"{"n":0,"ts":"1970-01-01T00:00:01Z"}"#, r#"{"n":1,"ts":"1970-01-01T00:00:03Z"}"#];
    assert_eq!(as_json(&schema, &records), expected);
    assert_eq!(source.progress(), None);
}

#[test]
fn a_record_that_cannot_be_computed_is_rejected_alone() {
    let (mut source, _) = Folder::new().open_source("generator", "count = 3\nset = { q = '6 / (n - 1)' }");
    let records = records_of(read_now(&mut *source, &request(10)));
    assert_eq!((records.lines, records.columns[0].value(1)), (vec![1, 3], Value::Int(2)));
    assert_eq!((&*records.rejects[0].origin, &*records.rejects[0].raw_text()), ("generator:2", r#"{"n":1}"#));
}

#[test]
fn noise_does_not_compress_and_batches_stay_small() {
    let (mut source, schema) = Folder::new().open_source("generator", "noise = 203\nkeep = ['n']");
    assert_eq!(schema.names().collect::<Vec<_>>(), ["n", "noise"]);
    records_of(read_now(&mut *source, &request(8192)));
    let records = records_of(read_now(&mut *source, &request(8192)));
    let Column::Text(noise) = &records.columns[1] else { panic!("noise is text") };
    let bytes = noise.value_data();
    assert_eq!(bytes.len(), 203 * records.lines.len());
    assert!((BATCH_BYTES / 2..=BATCH_BYTES).contains(&bytes.len()));
    assert!(lz4_flex::compress(bytes).len() >= bytes.len());
}

#[test]
fn wrong_settings_are_refused() {
    let folder = Folder::new();
    for (keys, words) in [
        ("start = '2025-01-01'", &["key `start`", "interval"][..]),
        ("start = 'soon'\ninterval = '1s'", &["key `start`", "soon"]),
        ("count = 9000000000000000000\ninterval = '1s'", &["key `count`", "9998"]),
        ("noise = 2000000", &["key `noise`", "1048576"]),
        ("keep = []", &["key `keep`"]),
        ("set = { a = 'b', b = 'n' }", &["key `set.a`"]),
    ] {
        assert_refused(folder.source("generator", keys), words);
    }
    let (mut source, _) = folder.open_source("generator", "start = '9998-12-31'\ninterval = '1h'");
    assert_refused(read_now(&mut *source, &request(50)), &["9998", "set `count`"]);
}

#[test]
fn no_record_is_rejected_for_the_text_of_its_batch() {
    let keys = "count = 200\nset = { long = \"repeat('a', 1000000)\" }\nkeep = ['n']";
    let (mut source, schema) = Folder::new().open_source("generator", keys);
    let mut made = Vec::new();
    while made.len() < 200 {
        let records = records_of(read_now(&mut *source, &request(8192)));
        assert!(records.rejects.is_empty());
        made.extend(as_json(&schema, &records));
    }
    assert_eq!(made, Vec::from_iter((0..200).map(|n| format!("{{\"n\":{n}}}"))));
}
