//! Cases of CSV input.

use garua_formats::{Combination, CsvOptions, Format, ReadOptions, infer, title_lines};
use garua_record::limits::MAX_RECORD_BYTES;
use garua_record::time::parse_zone;

use crate::reading::{Record, expect, lines, read, read_with, schema};

const FIELDS: &str = "name:text temp:float";
const A: &str = r#"{"name":"a","temp":1.5}"#;
const B: &str = r#"{"name":"b","temp":2.0}"#;

fn with(csv: CsvOptions) -> ReadOptions {
    ReadOptions { csv, ..ReadOptions::new(Format::Csv) }
}

fn read_csv(csv: CsvOptions, input: &str) -> Vec<Record> {
    read_with(&with(csv), &schema(FIELDS), input.as_bytes()).unwrap()
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for input in [
        "name,temp\na,1.5\nb,2\n",
        "\u{feff}name,temp\r\na,1.5\r\nb,2",
        "name,temp\ra,1.5\rb,2\r",
        "\n,,\nname,temp\n\na,1.5\n , \n,,,,\nb,2\n\n",
        " Name , T EMP\n a , 1.5\n\t\"b\" ,2 \n",
        "name;temp;;\na;1,5;;\n;;;\nb;2\n",
        "temp\tnote, long\tname\n1.5\t\ta\n2\tx,y\tb\n",
        "name|temp\na|1,50\nb|+2\n",
        "sep=:\nname:temp\na:1.5\nb:2\n",
        "\"name\",\"temp\"\n\"a\",\"1.5\"\n\"b\",\"2\"\n",
        "name,temp\na,1.5\n\u{feff}name,temp\nname,temp\nb,2\n",
        "name,TEMP,temp,name\na,0,1.5,x\nb,0,2,y\n",
        "\"a\nnote\";name;temp\n5\" disk;a;1.5\n;b;2\n",
    ] {
        expect(&read(Format::Csv, FIELDS, input), &[A, B]);
    }
}

#[test]
fn settings_settle_what_cannot_be_guessed() {
    let default = CsvOptions::default;
    for (csv, input) in [
        (CsvOptions { skip_lines: 3, ..default() }, "A \"title\r\n\r\n\u{e9}\r\nname,temp\na,1.5\nb,2\n"),
        (CsvOptions { header: Some(false), ..default() }, "a;1,5\nb;2\n"),
        (CsvOptions { delimiter: Some(b' '), ..default() }, "name temp\na 1.5\nb 2\n"),
        (CsvOptions { decimal_comma: Some(true), ..default() }, "name;temp\na;1,500\nb;2,000\n"),
        (CsvOptions { decimal_comma: Some(true), ..default() }, "name,temp\na,\"1,5\"\nb,2\n"),
    ] {
        expect(&read_csv(csv, input), &[A, B]);
    }
    expect(&read_csv(CsvOptions { header: Some(false), ..default() }, "cut\na;1,5\n"), &["!only 1 of 2", A]);
    let missing = ReadOptions { missing: Some(vec!["-200".into(), "none".into()]), ..with(default()) };
    expect(
        &read_with(&missing, &schema(FIELDS), b"name;temp\nnone;-200\n-200;-200,0\n").unwrap(),
        &[r#"{"name":null,"temp":null}"#; 2],
    );
}

#[test]
fn a_doubtful_decimal_mark_is_rejected() {
    for (decimal_comma, input, reason) in [
        (None, "name;temp\na;1,234\n", "!\"1,234\" is ambiguous"),
        (None, "name,temp\na,\"1,5\"\n", "!`decimal = \",\"`"),
        (None, "name;temp\na;1.234,5\n", "!not a number"),
        (Some(false), "name;temp\na;1,5\n", "!`decimal = \",\"`"),
        (Some(true), "name;temp\na;1.234\n", "!`decimal` is"),
    ] {
        expect(&read_csv(CsvOptions { decimal_comma, ..CsvOptions::default() }, input), &[reason]);
    }
    expect(
        &read(Format::Csv, "a:int b:float", "a;b\n1;0,125\n1,5;1\n"),
        &[r#"{"a":1,"b":0.125}"#, "!\"1,5\" is not"],
    );
}

#[test]
fn cells_take_their_fields_types() {
    let input = "t,n,j\nNA,NA,NA\n,?,12\nx,n/a,007\n\"a,\"\"b\"\"\r\nc\",007,true\nz,NaN,\"{\"\n";
    let records = read(Format::Csv, "t:text n:int j:json", input);
    let expected = [
        r#"{"t":"NA","n":null,"j":null}"#,
        r#"{"t":null,"n":null,"j":12}"#,
        r#"{"t":"x","n":null,"j":"007"}"#,
        r#"{"t":"a,\"b\"\r\nc","n":7,"j":true}"#,
        r#"{"t":"z","n":null,"j":"{"}"#,
    ];
    expect(&records, &expected);
    assert_eq!(lines(&records), [2, 3, 4, 5, 7]);
    expect(&read(Format::Csv, FIELDS, "name;temp\na;\u{2212}1,5\n"), &[r#"{"name":"a","temp":-1.5}"#]);
}

#[test]
fn a_bad_row_is_rejected_alone() {
    for (row, reason) in [
        (&b"x"[..], "!only 1 of 2 cells"),
        (b"x,1,2", "!more cells than the 2"),
        (b"x,warm", "!field \"temp\": \"warm\" is not a number"),
        (b"x,inf", "!not a finite number"),
        (b"\"x,1", "!unclosed quote"),
        (b"x,\"1", "!unclosed quote"),
        (b"\"x\"y,1", "!after a closing quote"),
        (b"\xE9,1", "!invalid UTF-8"),
        (b"x\xFFy,1", "!`encoding`"),
        (b"x\xC3\x28,1", "!`encoding`"),
        (b"caf\xC3\xA9 \xE9t\xE9,1", "!`encoding`"),
        (b"it\xE2\x80s,1", "!`encoding`"),
        (b"\xCC\xEE\xF1\xEA\xE2\xE0,1", "!`encoding`"),
        (&vec![b'x'; MAX_RECORD_BYTES + 1], "!longer than the limit"),
    ] {
        for last in [&b"b,2"[..], b"\"b\",2"] {
            let records = read(Format::Csv, FIELDS, [b"name,temp\na,1.5", row, b"a,1.5", last].join(&b'\n'));
            expect(&records, &[A, reason, A, B]);
            assert_eq!(lines(&records), [2, 3, 4, 5]);
        }
    }
}

#[test]
fn an_unclosed_quote_does_not_swallow_a_long_file() {
    let input = format!("name,temp,x\n\"x,1,\n{}", format!("a,1.5,{}\n", "x".repeat(100_000)).repeat(11));
    expect(&read(Format::Csv, FIELDS, input), &[&["!unclosed quote"][..], &[A; 11]].concat());
}

#[test]
fn an_open_schema_keeps_the_other_columns() {
    let records = read(Format::Csv, "a:int *", "a,b,,b\n1,,,\n2,x,3,007\n3,,,\n");
    expect(&records, &[r#"{"a":1}"#, r#"{"a":2,"b":"x","column_3":3,"b_2":"007"}"#, r#"{"a":3}"#]);
}

#[test]
fn a_useless_header_is_an_error() {
    for (input, part) in [
        (&b"\nMonthly report\nname,temp\n"[..], "line 2 is \"Monthly report\", which has none of the fields"),
        (b"a,1.5\n", "`header = false`"),
        (b"name,temp \xFFC\n", "`encoding`"),
        (b"name,\"temp\na,1\n", "unclosed quote"),
        (b"sep=x\nname\n", "cannot be a CSV delimiter"),
    ] {
        let error = read_with(&ReadOptions::new(Format::Csv), &schema(FIELDS), input).unwrap_err();
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn local_times_follow_a_change_of_offset_within_a_day() {
    let mut options = ReadOptions::new(Format::Csv);
    options.time.zone = parse_zone("Europe/Rome").ok();
    let records =
        read_with(&options, &schema("t:timestamp"), b"t\n2024-03-31 01:00:00\n2024-03-31 04:00:00\n");
    expect(&records.unwrap(), &[r#"{"t":"2024-03-31T00:00:00Z"}"#, r#"{"t":"2024-03-31T02:00:00Z"}"#]);
}

#[test]
fn a_point_that_may_mark_thousands_is_rejected_among_decimal_commas() {
    let input = format!("a;b\n1;2\n1.200;21,5\n35.000;3\n0.125;1.5\n{}", "\n".repeat(64));
    for fields in ["a:float b:float", "a:json b:float"] {
        let records = read(Format::Csv, fields, &input);
        expect(&records[1..], &["!set `decimal`", "!set `decimal`", r#"{"a":0.125,"b":1.5}"#]);
    }
    expect(&read(Format::Csv, "a:int b:float", "a;b\n35.000;3,25\n"), &["!set `decimal`"]);
    expect(&read(Format::Csv, "a:float b:text", "a;b\n1.200;21,5\n"), &[r#"{"a":1.2,"b":"21,5"}"#]);
    let commas = with(CsvOptions { decimal_comma: Some(true), ..CsvOptions::default() });
    expect(&read_with(&commas, &schema("a:json"), b"a\n1.200\n").unwrap(), &["!`decimal` is"]);
}

#[test]
fn windows_1252_is_read_unless_utf8_is_declared() {
    let input = b"citt\xE0;\xB0C\n\"S\xC3O; 5 \x80\";1,5\ncitt\xE0;\xB0C\nZ\xFCrich;2\n";
    let expected = [r#"{"città":"SÃO; 5 €","°C":1.5}"#, r#"{"città":"Zürich","°C":2.0}"#];
    expect(&read(Format::Csv, "città:text °C:float", input), &expected);
    expect(&read(Format::Text, "line:text", b"caf\xE9\n\xFF\n"), &[r#"{"line":"café"}"#, "!`encoding`"]);
    expect(&read(Format::Json, "a:text", b"{\"a\":\"caf\xE9\"}"), &["!`encoding`"]);
    let strict = with(CsvOptions { is_only_utf8: true, ..CsvOptions::default() });
    expect(&read_with(&strict, &schema(FIELDS), b"name,temp\ncaf\xE9,1\n").unwrap(), &["!invalid UTF-8"]);
}

#[test]
fn a_title_is_found_only_where_it_can_be_nothing_else() {
    for (input, fields, title) in [
        ("Report\na,b\n1,2\n", "", 1),
        ("\u{feff}Report;;\r\nSite:;Milan;\r\n;;\r\nts;v;w\r\n1;2,5;3\r\n", "", 3),
        ("Report, March\r-----\rts;v\r1;2\r", "", 2),
        ("Report\nname,city\nada,rome\n", "name city", 1),
        ("Report\nv\n1\n", "v", 1),
        ("Export, plant 3, March 2024\nts,k,v\n1,a,2\n", "ts k v", 1),
        ("2024-03-14\nts,v\n1,2\n", "ts v", 1),
        ("2024-03-14\nts,v\n1,2\n", "", 1),
        ("# exported\n# by x, y, z\nts,v\n1,2\n", "ts v", 2),
        ("# exported\n# by x, y, z\nts,v\n1,2\n", "", 2),
        ("Station,Milan\nts,v\n1,2\n", "ts v", 1),
        ("Export;;2024-03-14\nts;k;v\n1;a;2\n", "ts k v", 1),
        ("Export;;2024-03-14\nts;k;v\n1;a;2\n", "", 1),
        ("a,b\n1,2\nts,v\n3,4\n", "ts v", 0),
        ("kind,value\ntemp,21\nwind,3\n", "temp", 0),
        ("a,b\n1,2\nc,d\n3,4\n", "", 0),
        ("a,b,,\nx,y,z,w\n1,2,3,4\n", "", 0),
        ("a,\n1,\nx,y\n3,4\n", "", 0),
        ("name,\nada,rome\nbob,oslo\n", "", 0),
        ("name,city\nname,city\n", "name", 0),
        ("\"a\nb\",c\n1,2\n", "", 0),
        ("sep=;\na;b\n1;2\n", "", 0),
    ] {
        assert_eq!(title_lines(&CsvOptions::default(), &schema(fields), input.as_bytes()), title, "{input}");
    }
}

#[test]
fn a_date_and_a_time_in_two_columns_make_one_field() {
    let combine = vec![Combination { field: "ts".into(), parts: vec!["date".into(), "time".into()] }];
    let options = with(CsvOptions { combine, ..CsvOptions::default() });
    let input = b"n,Time,Date\n1,12:00:00,2024-03-01\n2,,2024-03-01\n3,noon,2024-03-01\n";
    let inferred = infer(&options, &[(input, true)]).unwrap();
    assert_eq!(inferred, schema("n:int ts:timestamp"));
    let expected = [r#"{"n":1,"ts":"2024-03-01T12:00:00Z"}"#, r#"{"n":2,"ts":null}"#, "!2024-03-01 noon"];
    expect(&read_with(&options, &inferred.opened(), input).unwrap(), &expected);
    let error = read_with(&options, &schema("n:int"), b"n,date,tme\n").unwrap_err().to_string();
    assert!(error.contains("no column \"time\" for `combine`; did you mean `tme`?"), "{error}");
}

#[test]
fn a_day_that_may_be_a_month_is_rejected_with_the_setting_that_settles_it() {
    let records = read(Format::Csv, "t:timestamp", "t\n01/02/2024 10:00\n");
    expect(&records, &["!the day or the month may come first; set `time.format`"]);
}
