//! Any input gives the same records however it is cut, and wherever its decoder is replaced.

use garua_formats::{CsvOptions, Decoder, Format, ReadOptions, infer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::reading::{read_in_steps, schema};
use crate::seeded;

const JSON_PARTS: &[&[u8]] = &[
    b"{\"a\":1,\"b\":\"x\"}\n",
    b"{\"b\": \"\xC3\xA9\", \"c\": [1, {}]}\r\n",
    b"{\"a\":2.5}",
    b"{\n",
    b"\"a\":",
    b"\"c\":",
    b"1",
    b"[",
    b"]",
    b"{",
    b"}",
    b",",
    b"\"",
    b"\\",
    b" ",
    b"\n",
    b"\n",
    b"\r",
    b"\xEF\xBB\xBF",
    b"\xFF",
];
const CSV_PARTS: &[&[u8]] = &[
    b"1,x,2\n",
    b"2.5,\"y\",\r\n",
    b"1;x;2,5\n",
    b"a,b,c",
    b"1",
    b"1.5",
    b"x",
    b"NA",
    b",",
    b",",
    b";",
    b"\"",
    b"\"\"",
    b" ",
    b"\t",
    b"\n",
    b"\n",
    b"\r",
    b"\0",
    b"\xEF\xBB\xBF",
    b"\xC3\xA9",
    b"\xFF",
];

fn input(starts: &'static [&'static str], parts: &'static [&'static [u8]]) -> impl Strategy<Value = Vec<u8>> {
    // The quick readers look ahead, so they need bytes after the part that matters.
    let ends = select(vec![&b""[..], &[b'\n'; 64]]);
    (select(starts), vec(select(parts), 0..40), ends)
        .prop_map(|(start, parts, end)| [start.as_bytes(), &parts.concat(), end].concat())
}

/// Small steps give the quick readers too little to look ahead, so this also holds them to the full parsers.
fn check(options: &ReadOptions, fields: &str, input: &[u8], steps: (usize, usize, bool)) {
    let read = |steps| read_in_steps(options, &schema(fields), input, steps);
    assert_eq!(read(steps), read((input.len(), usize::MAX, false)));
    if let Ok(inferred) = infer(options, &[(input, true)]) {
        assert!(
            inferred.fields().is_empty() || read_in_steps(options, &inferred.opened(), input, steps).is_ok()
        );
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn json_and_text(
        input in input(&["", "{}\n", "[{}", "{\n\"a\":1}"], JSON_PARTS),
        steps in (1..20_usize, 1..4_usize, any::<bool>()),
    ) {
        check(&ReadOptions::new(Format::Json), "a:float b:text *", &input, steps);
        check(&ReadOptions::new(Format::Text), "line:text", &input, steps);
    }

    #[test]
    fn csv(
        input in input(&["", "a,b,c\n", "a,b,c\n", "sep=;\r\na;b;c\r\n", "b\n"], CSV_PARTS),
        fields in select(&["a:float b:text *", "a:text b:text c:text", "b:int"][..]),
        (header, decimal_comma) in any::<(Option<bool>, Option<bool>)>(),
        skip_lines in select(&[0, 0, 2][..]),
        steps in (1..20_usize, 1..4_usize, any::<bool>()),
    ) {
        let csv = CsvOptions { header, decimal_comma, skip_lines, ..CsvOptions::default() };
        check(&ReadOptions { csv, ..ReadOptions::new(Format::Csv) }, fields, &input, steps);
    }
}

#[test]
fn a_whole_line_is_given_out_without_waiting_for_more() {
    for (format, input) in
        [(Format::Json, "{}\n"), (Format::Json, "{}\r"), (Format::Csv, "a\n1\r"), (Format::Text, "1\n")]
    {
        let decoded = Decoder::new(&ReadOptions::new(format), &schema("a:int"))
            .decode(input.as_bytes(), false, 9)
            .unwrap();
        assert_eq!((decoded.lines.len(), decoded.consumed), (1, input.len()), "{input:?}");
    }
}
