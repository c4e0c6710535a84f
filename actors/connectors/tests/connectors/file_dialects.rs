//! Files as people save them.

use std::io::Write;

use flate2::write::GzEncoder;
use garua_record::FieldType;
use garua_stage::{Opening, SourceEvent};

use crate::driver::{Folder, as_json, assert_refused, read_all, read_now, records_of, request};

pub(crate) fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(content.as_ref()).unwrap();
    packer.finish().unwrap()
}

pub(crate) fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

fn read(name: &str, content: impl AsRef<[u8]>, keys: &str) -> Vec<String> {
    let folder = Folder::new();
    folder.write(name, content);
    let (mut source, schema) = folder.open_source("file", &format!("path = '{name}'\n{keys}"));
    read_all(&mut *source, &schema)
}

#[test]
fn they_give_what_a_clean_one_gives() {
    let clean = "ts,city,temp\n2024-03-01 10:00:00,Zürich,1.5\n2024-03-13 14:30:00,Oslo,2\n";
    let dated = |first, second| {
        clean.replace("2024-03-01 10:00:00", first).replace("2024-03-13 14:30:00", second).into_bytes()
    };
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let apart = "Date;Time;city;temp\n01/03/2024;10.00.00;Zürich;1,5\n13/03/2024;14.30.00;Oslo;2\n";
    let cases = [
        ("a.csv.gz", gzip(clean), ""),
        ("a.csv", [gzip(&clean[..20]), gzip(&clean[20..])].concat(), ""),
        ("a.csv", utf16(&marked, u16::to_le_bytes), ""),
        ("a.csv", utf16(&marked, u16::to_be_bytes), "encoding = 'windows-1252'"),
        ("a.csv", utf16(clean, u16::to_le_bytes), ""),
        ("a.tsv.gz", gzip(utf16(&clean.replace(',', "\t"), u16::to_be_bytes)), ""),
        ("a.csv", clean.chars().map(|sign| sign as u8).collect(), ""),
        (
            "a.csv",
            clean.replace('ü', "\u{9f}").chars().map(|sign| sign as u8).collect(),
            "encoding = 'macintosh'",
        ),
        ("a.csv", format!("Readings,,\nMarch 2024,,\n,,\n{clean}").into(), ""),
        ("a.csv", dated("01/03/2024 10:00", "13/03/2024 14:30"), ""),
        ("a.csv", dated("3/1/2024 10:00:00 AM", "3/13/2024 2:30:00 PM"), ""),
        ("a.csv", dated("01.03.2024 10:00:00", "13.03.2024 14:30:00"), ""),
        ("a.csv", apart.into(), "combine = { ts = ['date', 'time'] }"),
    ];
    let expected = read("a.csv", clean, "");
    assert_eq!(expected[0], r#"{"ts":"2024-03-01T10:00:00Z","city":"Zürich","temp":1.5}"#);
    for schema in ["", "time.field = 'ts'", "schema = { ts = 'timestamp', city = 'text', temp = 'float' }"] {
        for (at, (name, content, keys)) in cases.iter().enumerate() {
            assert_eq!(read(name, content, &format!("{keys}\n{schema}")), expected, "case {at}, {schema}");
        }
    }
}

#[test]
fn each_file_has_its_own_title_and_spelling() {
    let folder = Folder::new();
    folder.write("1.csv", "air_temp,n\n1.5,1\n");
    folder.write("2.csv", "Report\nAir Temp,N\n2.5,2\n");
    folder.write("1.jsonl", r#"{"AIR_TEMP":0,"air_temp":1.5,"n":1}"#);
    folder.write("2.jsonl", r#"{"Air Temp":2.5,"N":2}"#);
    for keys in ["path = '*.csv'", "path = '*.jsonl'\nschema = { air_temp = 'float', n = 'int' }"] {
        let (mut source, schema) = folder.open_source("file", keys);
        assert_eq!(
            read_all(&mut *source, &schema),
            [r#"{"air_temp":1.5,"n":1}"#, r#"{"air_temp":2.5,"n":2}"#]
        );
    }
}

#[test]
fn a_packed_file_goes_on_from_any_position_and_is_known_again() {
    let text: String = (0..3000).map(|n| format!("línea 😀 {n}\n")).collect();
    for pack in [|text: &str| gzip(text), |text: &str| utf16(text, u16::to_le_bytes)] {
        let folder = Folder::new();
        folder.write("a.txt", pack(&text));
        let (definition, _) = folder.source("file", "path = 'a.txt'").unwrap();
        let open = |position: Option<&[u8]>| (definition.open)(&Opening { position, ..folder.opening() });
        let (mut source, mut lines) = (open(None).unwrap(), Vec::new());
        while lines.len() < 3000 {
            lines.extend(as_json(&definition.schema, &records_of(read_now(&mut *source, &request(700)))));
            source = open(Some(&source.position())).unwrap();
        }
        assert_eq!(lines, Vec::from_iter(text.lines().map(|line| format!("{{\"line\":\"{line}\"}}"))));
        folder.write("a.txt", pack(&text.replace("2999", "9992")));
        assert_refused(open(Some(&source.position())), &["a.txt is not the file"]);
    }
}

#[test]
fn damage_in_a_packed_file_is_never_passed_over() {
    let folder = Folder::new();
    let mut packed = gzip("{\"n\":1}\n".repeat(100));
    folder.write("cut.jsonl.gz", &packed[..packed.len() - 9]);
    *packed.iter_mut().nth_back(5).unwrap() ^= 1;
    folder.write("flipped.jsonl.gz", packed);
    for (name, word) in [("cut.jsonl.gz", "cut short"), ("flipped.jsonl.gz", "damaged")] {
        assert_refused(folder.source("file", &format!("path = '{name}'")), &[name, word]);
        let (mut source, _) =
            folder.open_source("file", &format!("path = '{name}'\nschema = {{ n = 'int' }}"));
        assert_refused(read_now(&mut *source, &request(1000)), &[name, word]);
    }
    let half_a_pair =
        [utf16("ab\nc", u16::to_le_bytes), vec![0x3D, 0xD8], utf16("\nd\ne", u16::to_le_bytes), vec![b'f']];
    folder.write("a.txt", half_a_pair.concat());
    let (mut source, schema) = folder.open_source("file", "path = 'a.txt'");
    let records = records_of(read_now(&mut *source, &request(10)));
    assert_eq!(as_json(&schema, &records), [r#"{"line":"ab"}"#, r#"{"line":"d"}"#]);
    assert_eq!(Vec::from_iter(records.rejects.iter().map(|reject| &*reject.origin)), ["a.txt:2", "a.txt:4"]);
}

#[test]
fn day_and_month_are_settled_by_any_file_or_else_by_a_setting() {
    let folder = Folder::new();
    folder.write("1.csv", format!("ts,n\n{}", "01/02/2024,1\n".repeat(200)));
    let first = |keys: &str| {
        let (mut source, schema) = folder.open_source("file", &format!("path = '*.csv'\n{keys}"));
        read_all(&mut *source, &schema).remove(0)
    };
    for keys in ["time.field = 'ts'", "schema = { ts = 'timestamp' }"] {
        let words = ["\"01/02/2024\" is ambiguous", "`time.format` to \"%d/%m/%Y\" or \"%m/%d/%Y\""];
        assert_refused(folder.source("file", &format!("path = '*.csv'\n{keys}")), &words);
    }
    assert_eq!(first(""), r#"{"ts":"01/02/2024","n":1}"#);
    assert_eq!(
        first("time = { field = 'ts', format = '%d/%m/%Y' }"),
        r#"{"ts":"2024-02-01T00:00:00Z","n":1}"#
    );
    folder.write("2.csv", "ts,n\n01/13/2024,2\n");
    assert_eq!(first("time.field = 'ts'"), r#"{"ts":"2024-01-02T00:00:00Z","n":1}"#);
}

#[test]
fn a_decimal_that_no_sample_meets_is_read_and_a_wide_integer_stays_exact() {
    let padded = |line: &str, count| format!("{}\n", line.replace('_', &"p".repeat(1000))).repeat(count);
    let csv = format!(
        "a;b;c;p\n{}2,5;2,5;ERR;p\n1;9007199254740993;1;p\n{}",
        padded("1;1;1;_", 1100),
        padded("1;1;1;_", 900)
    );
    let line = r#"{"a":1,"b":1,"c":1,"p":"_"}"#;
    let json = padded(line, 1100) + "{\"a\":2.5,\"b\":2.5}\n{\"b\":9007199254740993}\n" + &padded(line, 900);
    for (name, content) in [("a.csv", csv), ("a.jsonl", json)] {
        let folder = Folder::new();
        folder.write(name, content);
        let (mut source, schema) = folder.open_source("file", &format!("path = '{name}'"));
        let kinds = Vec::from_iter(schema.fields()[..3].iter().map(|field| field.kind));
        assert_eq!(kinds, [FieldType::Float, FieldType::Json, FieldType::Int], "{name}");
        assert!(
            read_all(&mut *source, &schema).iter().any(|record| record.contains(r#""b":9007199254740993"#))
        );
        assert!(matches!(read_now(&mut *source, &request(1)), Ok(SourceEvent::Ended)));
    }
}

#[test]
fn a_spreadsheets_count_of_days_is_not_taken_for_milliseconds() {
    let folder = Folder::new();
    folder.write("a.csv", "TS;n\n45361,4375;1\n45362;2\n");
    assert_refused(
        folder.source("file", "path = 'a.csv'\ntime.field = 'ts'"),
        &["`ts`", "count of days", "`time.unit`"],
    );
    let (mut source, schema) =
        folder.open_source("file", "path = 'a.csv'\ntime = { field = 'ts', unit = 's' }");
    assert_eq!(read_all(&mut *source, &schema)[1], r#"{"ts":"1970-01-01T12:36:02Z","n":2}"#);
}

#[test]
fn wrong_reading_keys_are_refused() {
    let folder = Folder::new();
    folder.write("a.csv", "Report\nDate,Time\n2024-03-01,10:00\n");
    for (keys, words) in [
        ("encoding = 'ansi-x'", &["key `encoding`", "windows-1250"][..]),
        ("time.field = ['Date', 'Time']", &["key `time.field`", r#"combine = { ts = ["Date", "Time"] }"#]),
        ("combine = ['Date', 'Time']", &["key `combine`", "write it like"]),
        ("combine.ts = ['Date']", &["key `combine.ts`", "two columns"]),
        ("combine.ts = ['Date', 'Hour']", &["no column \"Hour\""]),
        ("skip_lines = 0", &["line 1 is \"Report\"", "set `skip_lines`"]),
    ] {
        assert_refused(folder.source("file", &format!("path = 'a.csv'\n{keys}")), words);
    }
}

/// The reason for the first rejection.
fn rejection(name: &str, content: &str, keys: &str) -> Result<(), String> {
    let folder = Folder::new();
    folder.write(name, content);
    let (mut source, _) = folder.open_source("file", &format!("path = '{name}'\n{keys}"));
    records_of(read_now(&mut *source, &request(100)))
        .rejects
        .first()
        .map_or(Ok(()), |it| Err(it.reason.to_string()))
}

fn refusal(content: &str, keys: &str, words: &[&str]) {
    let folder = Folder::new();
    folder.write("a.csv", content);
    assert_refused(folder.source("file", &format!("path = 'a.csv'\n{keys}")), words);
}

#[test]
fn a_file_settles_its_own_decimal_mark() {
    let expected = [r#"{"a":4.216,"b":18.4}"#, r#"{"a":5.36,"b":0.418}"#].repeat(20);
    for (header, rows) in
        [("a;b\n", "4,216;18,400\n5,360;0,418\n"), ("a,b\n", "\"4,216\",\"18,4\"\n\"5,36\",\"0,418\"\n")]
    {
        for keys in ["", "schema = { a = 'float', b = 'float' }"] {
            assert_eq!(read("a.csv", header.to_owned() + &rows.repeat(20), keys), expected);
        }
    }
    assert_eq!(read("a.csv", "a,b\n\"1,2\",0.5\n", ""), [r#"{"a":"1,2","b":0.5}"#]);
    assert_refused(rejection("a.csv", "a;b\n4,216;0.5\n1;2,5\n", ""), &["\"4,216\" is ambiguous"]);

    for keys in ["", "schema = { n = 'int', k = 'text' }"] {
        refusal("n;k\n950;a\n1.200;b\n12.000;c\n", keys, &["\"1.200\" is ambiguous", "`decimal"]);
    }
    assert_refused(rejection("a.csv", "n;k\n12.000;c\n", "schema = { n = 'int' }"), &["`decimal"]);
    assert_eq!(read("a.csv", "n;k\n12.000;c\n", "decimal = '.'\nschema = { n = 'int' }"), [r#"{"n":12}"#]);
    let late = format!("n;k\n{}2,5;a\n{}", "1.200;a\n".repeat(30_000), "1.200;a\n".repeat(12_000));
    refusal(&late, "schema = { n = 'float' }", &["line 30002", "`decimal`"]);
}

#[test]
fn json_keys_may_change_their_spelling_unless_both_have_a_meaning() {
    for before in [1, 3000] {
        let content = "{\"temp\":1}\n".repeat(before) + &"{\"Temp\":2}\n".repeat(20);
        let expected = [[r#"{"temp":1}"#].repeat(before), [r#"{"temp":2}"#].repeat(20)].concat();
        for keys in ["", "schema = { temp = 'int' }"] {
            assert_eq!(read("a.jsonl", &content, keys), expected);
        }
    }
    let both = "{\"t\":1,\"T\":2}\n{\"T\":3}\n";
    assert_eq!(read("a.jsonl", both, "schema = { t = 'int' }"), [r#"{"t":1}"#, r#"{"t":null}"#]);
}

#[test]
fn rows_may_all_end_in_a_delimiter_but_data_is_no_header() {
    assert_eq!(read("a.csv", format!("k,n\n{}", "a,1,\n".repeat(30)), ""), [r#"{"k":"a","n":1}"#; 30]);
    for content in ["k,n\na,1,\nb,2,\nc,3,4\n", "k,n\na,1\nb,2\nc,d,\n"] {
        assert_refused(rejection("a.csv", content, ""), &["more cells than the 2"]);
    }
    for content in ["1,2.5\n3,4\n", "2024-03-01 10:00:00,a,1\n2024-03-01 11:00:00,a,2\n"] {
        refusal(content, "", &["looks like data", "`header = false`"]);
    }
    assert_eq!(read("a.csv", "2023,2024\n3,4\n", "header = true"), [r#"{"2023":3,"2024":4}"#]);
}

#[test]
fn markers_of_missing_values_are_null_and_other_words_are_rejected() {
    for marker in ["-", "--", "None", "nil", "\\N", ".", "<NA>", "#NV", "#DIV/0!", "NA"] {
        let expected = [r#"{"k":"a","v":1.5}"#.to_owned(), format!(r#"{{"k":{marker:?},"v":null}}"#)];
        assert_eq!(read("a.csv", format!("k,v\na,1.5\n{marker},{marker}\n"), ""), expected);
        assert_eq!(
            read("a.jsonl", format!("{}\n{{\"k\":{marker:?},\"v\":{marker:?}}}\n", expected[0]), ""),
            expected
        );
    }
    let json = "{\"v\":1}\n{\"v\":\"\"}\n{\"v\":-999}\n{\"v\":\"ERR\"}\n";
    let values = read("a.jsonl", json.repeat(9), "missing = [-999, 'ERR']");
    assert_eq!(values, [r#"{"v":1}"#, r#"{"v":null}"#, r#"{"v":null}"#, r#"{"v":null}"#].repeat(9));
    for (name, content) in [("a.jsonl", json), ("a.csv", "v\nERR\n")] {
        assert_refused(
            rejection(name, content, "schema = { v = 'float' }"),
            &["\"ERR\" is not a number", "`missing`"],
        );
    }
}

#[test]
fn the_time_of_day_may_take_another_form_from_row_to_row() {
    let expected =
        ["12T00:00:00", "12T10:00:00", "13T10:00:30"].map(|it| format!(r#"{{"ts":"2024-03-{it}Z"}}"#));
    for keys in ["", "time = { field = 'ts', format = '%d/%m/%Y %H:%M:%S' }"] {
        assert_eq!(read("a.csv", "ts\n12/03/2024\n12/03/2024 10:00\n13/03/2024 10:00:30\n", keys), expected);
    }
    let mixed = "ts\n2024-03-01\n2024-03-02\n12/03/2024 23:59\n";
    assert_refused(rejection("a.csv", mixed, ""), &["to \"%d/%m/%Y %H:%M\" or \"%m/%d/%Y %H:%M\""]);
}

#[test]
fn files_that_differ_in_the_order_of_day_and_month_are_refused() {
    let folder = Folder::new();
    folder.write("1.csv", "ts\n13/03/2024\n");
    folder.write("2.csv", "ts\n03/12/2024\n03/14/2024\n");
    assert_refused(
        folder.source("file", "path = '*.csv'\ntime.field = 'ts'"),
        &["2.csv", "%m/%d/%Y", "`time.format`"],
    );
}

#[test]
fn a_date_and_a_time_apart_get_a_word_on_combine() {
    let content = "Date,Time\n2024-03-01,10:00:00\n";
    refusal(content, "time.field = 'ts'", &[r#"combine = { ts = ["Date", "Time"] }"#]);
    assert_refused(rejection("a.csv", content, "time.field = 'time'"), &["has no date", "`combine"]);
}

#[test]
fn zeros_may_pad_a_gzip_file() {
    let padded = [gzip("n\n1\n"), vec![0; 100], gzip("2\n"), vec![0; 40_000]].concat();
    assert_eq!(read("a.csv.gz", padded, ""), [r#"{"n":1}"#, r#"{"n":2}"#]);
}

#[test]
fn the_time_field_shows_the_header_under_a_title_as_wide() {
    let records = read("a.csv", "Station,Milan\nts,v\n2024-03-01,1\n", "time.field = 'ts'");
    assert_eq!(records, [r#"{"ts":"2024-03-01T00:00:00Z","v":1}"#]);
}
