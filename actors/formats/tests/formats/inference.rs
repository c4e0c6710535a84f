//! Schemas guessed from samples.

use garua_formats::{Format, ReadOptions, infer};
use garua_record::Schema;
use garua_record::limits::MAX_FIELDS;

use crate::reading::schema;

fn inferred(format: Format, input: &str) -> Schema {
    infer(&ReadOptions::new(format), &[(input.as_bytes(), true)]).unwrap()
}

#[test]
fn json_values_decide_the_type() {
    let ones = |count: usize, rest: &str| "1 ".repeat(count) + rest;
    for (values, kind) in [
        ("true null false", "bool"),
        ("1 -2 99999999999999999999", "int"),
        ("1 2.5 NaN \"3\"", "float"),
        ("9007199254740993 2.5", "json"),
        ("9007199254740992 2.5", "float"),
        ("\"2024-03-01T12:00:00Z\" \"2024-03-02\"", "timestamp"),
        ("\"2024-03-01T12:00:00Z\" \"soon\"", "text"),
        ("\"12\" \"13\"", "text"),
        ("null null", "json"),
        ("1 [2]", "json"),
        ("true \"x\"", "json"),
        ("1 2 {cut", "int"),
        (&ones(8, "\"err\""), "json"),
        (&ones(9, "\"err\""), "int"),
        (&ones(98, "\"err\" \"err\""), "json"),
        (&ones(99, "\"err\" \"err\""), "int"),
    ] {
        let input: String = values.split(' ').map(|value| format!("{{\"v\":{value}}}\n")).collect();
        assert_eq!(inferred(Format::Json, &input), schema(&format!("v:{kind}")), "{values}");
    }
}

#[test]
fn csv_cells_decide_the_type() {
    for (cells, kind) in [
        ("TRUE false NA", "bool"),
        ("1 ? +2 0", "int"),
        ("1 2,5 0.5", "float"),
        ("1,234 2,345", "float"),
        ("\u{2212}1 \u{2212}2,5", "float"),
        ("12 007", "text"),
        ("+390212345678", "text"),
        ("12 A1", "text"),
        ("inf", "text"),
        ("9 10 ERR", "int"),
        ("kWh 1.5 2 #DIV/0! 3", "float"),
        ("1 2 3 4 5 A1 B2 C3 D4", "text"),
        ("1 on off", "text"),
        ("2024-03-01 2024-03-02 Total", "timestamp"),
        ("1 2 3 4 5 6 7 8 9 ERR", "int"),
        ("2024-03-01T12:00:00 N/A", "timestamp"),
        ("NA NA", "json"),
    ] {
        let rows: String = cells.split(' ').map(|cell| format!("x;{cell};\n")).collect();
        let expected = schema(&format!("k:text v:{kind}"));
        assert_eq!(inferred(Format::Csv, &format!("k;v;\n{rows}")), expected, "{cells}");
    }
}

#[test]
fn samples_are_merged_and_a_cut_record_is_left_out() {
    let samples = [(&b"b,a\n1,1\n2,x"[..], false), (b"a;c\n2,5;x", true), (b"", true)];
    assert_eq!(infer(&ReadOptions::new(Format::Csv), &samples), Ok(schema("b:int a:float c:text")));
}

#[test]
fn names_are_made_up_where_needed() {
    assert_eq!(inferred(Format::Csv, ",a,a\n1,2,3\n"), schema("column_1:int a:int a_2:int"));
    assert_eq!(inferred(Format::Text, "hello"), schema("line:text"));
    let mut options = ReadOptions::new(Format::Csv);
    options.csv.header = Some(false);
    assert_eq!(
        infer(&options, &[(b"1,5;;2,5\n", true)]),
        Ok(schema("column_1:float column_2 column_3:float"))
    );
}

#[test]
fn no_record_gives_no_fields() {
    for (format, input) in [(Format::Json, "\n[]"), (Format::Csv, "a,b\n"), (Format::Text, "\n")] {
        assert_eq!(inferred(format, input), Schema::default());
    }
}

#[test]
fn the_schema_can_always_be_opened() {
    let input: String = (0..2 * MAX_FIELDS).map(|id| format!("{{\"k{id}\":1,\"*\":1}}\n")).collect();
    let schema = inferred(Format::Json, &input);
    assert!(!schema.is_open());
    assert_eq!(schema.opened().fields().len(), MAX_FIELDS);
}

#[test]
fn a_title_is_not_taken_for_the_header() {
    let error = infer(&ReadOptions::new(Format::Csv), &[(b"Report\na,b\n1,2\n", true)]).unwrap_err();
    assert!(error.to_string().contains("`skip_lines`"), "{error}");
}

#[test]
fn a_title_that_every_row_fits_is_not_taken_for_the_header() {
    for (input, lines) in [
        ("Report,,\nts,sensor,v\n1,a,2\n", 1),
        ("Report;\nMarch;\n\nts;v\n1;2\n", 3),
        ("Report\nts;v\n1;2\n", 1),
    ] {
        let error = infer(&ReadOptions::new(Format::Csv), &[(input.as_bytes(), true)]).unwrap_err();
        assert!(error.to_string().contains(&format!("`skip_lines = {lines}`")), "{error}");
    }
    assert_eq!(inferred(Format::Csv, "name,\na,1\nb,c\nd,2\n"), schema("name:text column_2:int"));
}
