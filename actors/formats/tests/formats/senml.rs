//! Cases of SenML input.

use garua_formats::{Decoder, Encoder, Format, ReadOptions, infer, senml_to_json_lines};

use crate::reading::{expect, lines, read_in_steps, schema};

fn records(pack: &str) -> Result<String, String> {
    let mut out = Vec::new();
    senml_to_json_lines(pack.as_bytes(), 1_700_000_000_000_000, &mut out)
        .map(|()| String::from_utf8(out).unwrap())
}

#[test]
fn a_pack_gives_a_record_for_each_base_name_and_time() {
    for (pack, expected) in [
        (
            r#"[{"bn":"a/","bt":1.7e9,"bv":10,"n":"v","v":1},{"n":"v","t":-0.5,"v":2.5},{"n":"on","vb":true},{"bn":"b/","n":"s","vs":"\""}]"#,
            &[
                r#"{"ts":"2023-11-14T22:13:20Z","base_name":"a/","v":11,"on":true}"#,
                r#"{"ts":"2023-11-14T22:13:19.500Z","base_name":"a/","v":12.5}"#,
                r#"{"ts":"2023-11-14T22:13:20Z","base_name":"b/","s":"\""}"#,
            ][..],
        ),
        (
            r#"[{"bu":"Cel"},{"v":1},{"u":"lat","v":2,"s":3}]"#,
            &[r#"{"ts":"2023-11-14T22:13:20Z","Cel":1,"lat":2,"lat_sum":3}"#],
        ),
        (
            r#"[{"n":"a","v":9007199254740993},{"n":"a","v":2}]"#,
            &[
                r#"{"ts":"2023-11-14T22:13:20Z","a":9007199254740993}"#,
                r#"{"ts":"2023-11-14T22:13:20Z","a":2}"#,
            ],
        ),
        (
            r#"{"e":[{"n":"id","sv":"x"},{"n":"t","v":"6.5"},{"n":"on","bv":false}],"bt":1422748800000}"#,
            &[r#"{"ts":"2015-02-01T00:00:00Z","id":"x","t":6.5,"on":false}"#],
        ),
        (r#"1422748800000,{"e":[{"v":1,"t":-60}]}"#, &[r#"{"ts":"2015-01-31T23:59:00Z","value":1}"#]),
        (" [ ] ", &[]),
    ] {
        assert_eq!(Vec::from_iter(records(pack).unwrap().lines()), expected, "{pack}");
    }
}

#[test]
fn a_pack_at_fault_is_refused_with_the_cause() {
    let long = format!("[{{\"bn\":\"{}\"}}{}]", "x".repeat(500_000), r#",{"v":1}"#.repeat(20));
    let many = format!("[{{}}{}]", r#",{"v":1}"#.repeat(8193));
    for (pack, cause) in [
        (r#"[{"n":"a","v":1},{"n":"b","v":"warm"}]"#, "\"warm\" is not a number"),
        (r#"[{"n":"a","v":1,"vs":"x"}]"#, "two values"),
        (r#"[{"n":"a","v":1,"x_":1}]"#, "must be understood"),
        (r#"[{"bver":11,"v":1}]"#, "version 11"),
        (r#"[{"n":"ts","v":1}]"#, "named `ts`"),
        (r#"[{"t":1e30,"v":1}]"#, "outside the years"),
        (r#"[{"n":"a","v":1}"#, "cut short"),
        (r#"{"n":"a","v":1}"#, "an array"),
        ("[1]", "not a JSON object"),
        ("20.5", "not a SenML pack"),
        (&long, "limit"),
        (&many, "limit"),
    ] {
        let error = records(pack).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(Encoder::new(Format::Senml, &schema("a")).is_err());
}

#[test]
fn a_file_has_a_pack_a_line_or_packs_over_several_lines() {
    let pack = "[\n{\"bt\":1e9,\"n\":\"a\",\"v\":1},\n{\"t\":1,\"n\":\"a\",\"v\":2}\n]\n";
    let one_line = pack.replace('\n', "") + "\n";
    let (options, good) = (ReadOptions::new(Format::Senml), [r#"{"a":1.0}"#, r#"{"a":2.0}"#]);
    for (input, expected, at) in [
        (pack.repeat(2), good.repeat(2), vec![1, 1, 5, 5]),
        (
            format!("{one_line}[{{\"n\":\"a\",\n{one_line}"),
            [&good[..], &["!cut short"], &good].concat(),
            vec![1, 1, 2, 3, 3],
        ),
    ] {
        assert_eq!(infer(&options, &[(input.as_bytes(), true)]), Ok(schema("ts:timestamp a:float")));
        for steps in [(input.len(), 100, false), (input.len(), 3, true), (1, 2, true)] {
            let records = read_in_steps(&options, &schema("a:float"), input.as_bytes(), steps).unwrap();
            expect(&records, &expected);
            assert_eq!(lines(&records), at);
        }
    }
    let decoded =
        Decoder::new(&options, &schema("a")).decode(one_line.repeat(2).as_bytes(), true, 1).unwrap();
    assert_eq!((decoded.lines, decoded.consumed), (vec![1, 1], one_line.len()), "a pack is never split");
}
