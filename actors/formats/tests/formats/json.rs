//! Cases of JSON and text input.

use std::path::Path;

use garua_formats::{Format, ReadOptions};
use garua_record::limits::{MAX_JSON_DEPTH, MAX_RECORD_BYTES};

use crate::reading::{expect, lines, read, read_with, schema};

const ONE: &str = r#"{"a":1}"#;
const TWO: &str = r#"{"a":2}"#;

/// The first line is always parsed in full, and the later ones quickly if they can be.
#[track_caller]
fn expect_line(fields: &str, line: &str, expected: &str) {
    expect(&read(Format::Json, fields, format!("{line}\n").repeat(12)), &[expected; 12]);
}

#[test]
fn values_fit_their_fields_or_are_rejected() {
    for (kind, value, expected) in [
        ("int", "9007199254740993", "9007199254740993"),
        ("int", "-9223372036854775808", "-9223372036854775808"),
        ("int", "9223372036854775808", r#"!field "v": "9223372036854775808" does not fit"#),
        ("int", "18446744073709551617", "!does not fit"),
        ("int", "7.0", "7"),
        ("int", "7.5", "!not a whole number"),
        ("int", r#"" 12 ""#, "12"),
        ("int", r#""NaN""#, "null"),
        ("int", "true", "!not a whole number"),
        ("int", "007", "!invalid JSON at byte 6"),
        ("float", "-0.25", "-0.25"),
        ("float", "0.30000000000000004", "0.30000000000000004"),
        ("float", "1E2", "100.0"),
        ("float", "NaN", "null"),
        ("float", r#""NaN""#, "null"),
        ("float", "-Infinity", r#"!field "v": "-Infinity" is not a finite number"#),
        ("float", "1e999", "!not a finite number"),
        ("float", "1.", "!invalid JSON"),
        ("float", r#""warm""#, r#"!field "v": "warm" is not a number"#),
        ("float", "[1]", "!declare it as json"),
        ("bool", "false", "false"),
        ("bool", "2", "!neither true nor false"),
        ("text", "1.50", r#""1.50""#),
        ("text", "true", r#""true""#),
        ("text", r#""""#, r#""""#),
        ("text", r#""\u00e9\ud83d\ude00\n\/""#, r#""é😀\n/""#),
        ("text", r#""\ud83d""#, "!valid escape"),
        ("text", "\"a\tb\"", "!control character"),
        ("timestamp", "1700000000000", r#""2023-11-14T22:13:20Z""#),
        ("timestamp", r#""2023-11-15T03:43:20.5+05:30""#, r#""2023-11-14T22:13:20.500Z""#),
        ("timestamp", "1700000000000000000", "!time.unit"),
        ("timestamp", r#""01/02/2024""#, "!time.format"),
        ("json", r#" [ 1 , {"b c" : NaN} ] "#, r#"[1,{"b c":null}]"#),
        ("json", "123456789012345678901234567890", "123456789012345678901234567890"),
        ("json", "[1,]", "!expected a value"),
    ] {
        let expected =
            if expected.starts_with('!') { expected.to_owned() } else { format!("{{\"v\":{expected}}}") };
        expect_line(&format!("v:{kind}"), &format!("{{\"v\":{value}}}"), &expected);
    }
}

#[test]
fn fields_may_be_missing_extra_or_repeated() {
    for (fields, line, expected) in [
        ("a:int b:text", "{}", r#"{"a":null,"b":null}"#),
        ("a:int", r#"{"x":{"a":5},"\u0061":1,"y":NaN}"#, ONE),
        ("a:int", r#"{"a":"wrong","a":1}"#, ONE),
        ("a:int", r#"{"a":1,"x":[tru]}"#, r#"!field "x": invalid JSON"#),
        ("a:int", r#"{"a":1}{"a":2}"#, "!expected the end of the line"),
        ("a:int", "17", "!not a JSON object"),
        ("a:int", "[1,2]", "!not a JSON object"),
        ("a:int *", ONE, ONE),
        ("a:int *", r#"{"x": [1, 2], "a": 1, "*": null}"#, r#"{"a":1,"x":[1,2],"*":null}"#),
        ("a:int *", r#"{"x":1,"y":2,"\u0078":3}"#, r#"{"a":null,"y":2,"\u0078":3}"#),
        ("*", ONE, ONE),
    ] {
        expect_line(fields, line, expected);
    }
}

#[test]
fn a_broken_line_is_rejected_alone_wherever_it_is() {
    let line = r#"{"a":1,"b":["x",{"c":null}],"d":"é"}"#.as_bytes();
    for half in (1..line.len()).map(|length| &line[..length]) {
        let records = read(Format::Json, "a:int", [half, line, half, line, half].join(&b'\n'));
        expect(&records, &["!", ONE, "!", ONE, "!"]);
        assert_eq!((records[2].line, &records[2].raw[..]), (3, half));
    }
    let records = read(Format::Json, "a:int", b"{\"a\":1}\n{\"a\":1,\"x\":\"\xFF\"}\n{\"a\":2}\n");
    expect(&records, &[ONE, "!invalid UTF-8 at byte 13", TWO]);
}

#[test]
fn line_breaks_marks_and_blank_lines_do_not_matter() {
    let records =
        read(Format::Json, "a:int", "\u{feff}{\"a\":1}\r\n\r\n \t\n{\"a\":2}\r{\"a\":1} \n\u{feff}{\"a\":2}");
    expect(&records, &[ONE, TWO, ONE, TWO]);
    assert_eq!(lines(&records), [1, 4, 5, 6]);
}

#[test]
fn arrays_and_indented_objects_are_read() {
    for (input, expected) in [
        (r#"[{"a":1},{"a":2,"x":"]},"}]"#, &[ONE, TWO][..]),
        ("[\r\n {\r\n  \"a\": 1\r\n },\r\n {\"a\": 2}\r\n]\r\n", &[ONE, TWO]),
        ("{\n \"a\": 1,\n \"x\": [\n{},\n{}]\n}\n{\n \"a\": 2\n}", &[ONE, TWO]),
        ("[ ]", &[]),
        (r#"[{"a":1},7,[{}],{"a":2}]"#, &[ONE, "!not a JSON object", "!not a JSON object", TWO]),
        (
            "[\n{\"a\":1,\n{\"x\":\"cut\n{\"x\":[1},\n{\"a\":2},\n{\"a\":1\n]",
            &["!cut", "!cut", "!", TWO, "!cut"],
        ),
        ("[{\"a\":1}]\n{\"a\":\n{\"a\":2}\n", &[ONE, "!cut short", TWO]),
    ] {
        expect(&read(Format::Json, "a:int", input), expected);
    }
    assert_eq!(lines(&read(Format::Json, "a:int", "[\n{\n\"a\":1\n},\n{}]")), [2, 5]);
}

#[test]
fn nesting_has_a_limit() {
    let nested =
        |depth: usize| format!("{{\"a\":1,\"x\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    expect_line("a:int", &nested(MAX_JSON_DEPTH), ONE);
    expect_line("a:int", &nested(MAX_JSON_DEPTH + 1), "!limit of 64 levels");
    expect(&read(Format::Json, "x:json", nested(50_000)), &["!limit of 64 levels"]);
}

#[test]
fn a_record_that_is_too_long_is_skipped() {
    let of_length = |length: usize| format!("{{\"a\":1,\"x\":\"{}\"}}", "x".repeat(length - 14));
    let input = [MAX_RECORD_BYTES, MAX_RECORD_BYTES + 1, 3 * MAX_RECORD_BYTES].map(of_length).join("\n");
    let records = read(Format::Json, "a:int", input + "\n" + TWO);
    expect(&records, &[ONE, "!limit of 1048576 bytes", "!limit of 1048576 bytes", TWO]);
    assert_eq!(lines(&records), [1, 2, 3, 4]);

    let array = format!("[{},{TWO}]", of_length(MAX_RECORD_BYTES + 50_000));
    let options = ReadOptions::new(Format::Json);
    let records =
        crate::reading::read_in_steps(&options, &schema("a:int"), array.as_bytes(), (540_000, 1, true));
    expect(&records.unwrap(), &["!limit of 1048576 bytes", TWO]);
}

#[test]
fn keys_that_never_repeat_are_all_kept() {
    let input: Vec<String> =
        (0..5000).map(|id| format!("{{\"a\":1,\"a_long_device_name_{id}\":{id}}}")).collect();
    let options = ReadOptions::new(Format::Json);
    let steps = (1 << 20, 8192, false);
    let records =
        crate::reading::read_in_steps(&options, &schema("a:int *"), input.join("\n").as_bytes(), steps);
    assert!(records.unwrap().into_iter().map(|record| record.outcome.unwrap()).eq(input));
}

#[test]
fn binary_input_is_refused_with_its_kind() {
    for format in Format::ALL {
        for (input, kind) in [
            (&b"\x1F\x8B\x08\0\0\0\0\0\0"[..], "gzip"),
            (b"\xFF\xFEa\0,\0b\0", "UTF-16"),
            (b"{\0\"\0a\0\"\0", "UTF-16"),
            (b"PK\x03\x04", "zip"),
        ] {
            let error = read_with(&ReadOptions::new(format), &schema("a:text"), input).unwrap_err();
            assert!(error.to_string().contains(kind), "{error}");
        }
    }
}

#[test]
fn a_line_of_text_is_one_field() {
    let records = read(Format::Text, "line:text", b"\xEF\xBB\xBFa \"b\"\r\n\n NA\n\xFF\nlast");
    expect(&records, &[r#"{"line":"a \"b\""}"#, r#"{"line":" NA"}"#, "!invalid UTF-8", r#"{"line":"last"}"#]);
    expect(&read(Format::Text, "a:int *", "1\n 2\nx\n"), &[ONE, TWO, r#"!field "a": "x""#]);
    let error = read_with(&ReadOptions::new(Format::Text), &schema("a:int b:int"), b"1\n").unwrap_err();
    assert!(error.to_string().contains("`schema` has 2"));
}

#[test]
fn the_extension_names_the_format() {
    let formats =
        ["a.NDJSON", "a.tsv", "a.b.log", "a.gz", "json"].map(|path| Format::of_extension(Path::new(path)));
    assert_eq!(formats, [Some(Format::Json), Some(Format::Csv), Some(Format::Text), None, None]);
}
