//! The decoders against reference parsers.

use garua_formats::{Format, ReadOptions};
use garua_record::time::{TimeFormat, format_rfc3339};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::reading::{Record, read_in_steps, schema};
use crate::{references, seeded};

fn read_at_once(format: Format, fields: &str, input: &[u8]) -> Vec<Record> {
    read_in_steps(&ReadOptions::new(format), &schema(fields), input, (input.len(), usize::MAX, false))
        .unwrap()
}

fn value_of(record: &Record) -> Option<Value> {
    record.outcome.as_ref().ok().map(|json| serde_json::from_str(json).unwrap())
}

const SCALARS: &[&str] = &[
    "null",
    "true",
    "false",
    "0",
    "-12",
    "1700000000000",
    "20.5",
    "-0.125",
    "1.5e3",
    r#""""#,
    r#""s-01""#,
    r#""a, \"b\": {c}""#,
    r#""é\u00e9\ud83d\ude00\\""#,
    r#""longer than sixteen bytes""#,
];
const KEYS: &[&str] =
    &["a", "b", "c", "d", r"\u0061", "a:b", "", "a_name_of_more_than_16_bytes", "a_name_of_more_than_17"];

fn object(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (vec((select(KEYS), value), 0..5), select(&["", "", " ", " \t"][..])).prop_map(|(members, space)| {
        let members: Vec<_> =
            members.iter().map(|(key, value)| format!("\"{key}\":{space}{value}")).collect();
        format!("{{{}}}", members.join(&format!(",{space}")))
    })
}

/// Objects, of which some have a byte replaced, added or removed.
fn json_line() -> impl Strategy<Value = Vec<u8>> {
    let value = select(SCALARS).prop_map(str::to_owned).prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(|items| format!("[{}]", items.join(", "))),
            object(inner)
        ]
    });
    let mutation = (0..9, any::<Index>(), select(&b"{}[]\",:\\ 0.-+u\0\xFF\x0B"[..]));
    (object(value), mutation).prop_map(|(line, (how, at, byte))| {
        let mut line = line.into_bytes();
        let at = at.index(line.len());
        match how {
            0 => line[at] = byte,
            1 => line.insert(at, byte),
            2 => drop(line.remove(at)),
            _ => {}
        }
        line
    })
}

fn senml_pack() -> impl Strategy<Value = String> {
    let bases = select(
        &[
            r#""bn":"a/","#,
            r#""bn":"b\"","#,
            r#""bn":"","#,
            r#""bt":1.6e9,"#,
            r#""bt":-5,"#,
            r#""bv":0.25,"#,
            "",
            "",
            "",
        ][..],
    );
    let time = select(&["", "", r#""t":1,"#, r#""t":-0.5,"#, r#""t" : 1500000000 ,"#][..]);
    let value = select(&[r#""v":1"#, r#""v":-2.5,"u":"Cel""#, r#""vs":"\u00e9""#, r#""vb":false"#][..]);
    vec((bases, time, "[a-c]", value), 0..8).prop_map(|entries| {
        let entries = entries
            .iter()
            .map(|(base, time, name, value)| format!("{{{base}{time}\"n\":\"{name}\",{value}}}"));
        format!("[{}]", Vec::from_iter(entries).join(", "))
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn csv_rows_agree_with_the_csv_crate(
        rows in vec("(([x1é;]{0,3}|\"([x,|\r\n]|\"\"){0,4}\"|x\"|\"|\\|),){2}[x|]{0,3}(\n|\r\n|\r)", 0..5),
    ) {
        references::csv(rows.concat().as_bytes());
    }

    #[test]
    fn senml_agrees_with_the_rules_of_its_rfc(pack in senml_pack(), at: Index, byte in select(&b"{}[]\",:0-e "[..])) {
        prop_assert!(references::senml(pack.as_bytes()));
        let mut changed = pack.into_bytes();
        *at.get_mut(&mut changed) = byte;
        references::senml(&changed);
    }

    #[test]
    fn odd_numbers_agree_with_the_standard_library(text in "[-+]?[0-9]{0,21}(\\.[0-9]{0,3}0{0,20})?([eE][-+]?[0-9]{0,3})?") {
        references::number(&text);
    }

    #[test]
    fn times_agree_with_jiff(
        date in "(19|20|00|99)[0-9]{2}-(0[0-9]|1[0-3])-[0-3][0-9]",
        clock in "([Tt ][0-2][0-9]:[0-6][0-9](:[0-6][0-9]([.,][0-9]{0,10})?)?(Z|z|[-+][0-2][0-9]:?[0-6]0)?)?",
    ) {
        references::time(&(date + &clock));
    }

    #[test]
    fn any_json_line_agrees_with_serde_json(line in json_line()) {
        references::json(&line);
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn json_lines_agree_with_serde_json(lines in vec(json_line(), 100)) {
        let input = [b"{}".to_vec(), lines.join(&b'\n')].join(&b'\n');
        for fields in ["a b", "a b *"] {
            let records = read_at_once(Format::Json, fields, &input);
            prop_assert_eq!(records.len(), 1 + lines.len());
            for (record, line) in records[1..].iter().zip(&lines) {
                let reference = serde_json::from_slice::<Value>(line);
                if reference.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
                    continue;
                }
                let expected = reference.ok().filter(Value::is_object).map(|all| {
                    let mut kept = if fields.ends_with('*') { all.clone() } else { json!({}) };
                    (kept["a"], kept["b"]) = (all["a"].clone(), all["b"].clone());
                    kept
                });
                prop_assert_eq!(value_of(record), expected, "{}", String::from_utf8_lossy(line));
            }
        }
    }

    /// A run of equal lines is read by its shape, and the lines after it may half fit that shape.
    #[test]
    fn a_line_among_others_gives_what_it_gives_alone(
        orders in vec(Just(vec![r#""a":-1.5"#, r#""b": "x""#, r#""c":7"#, r#""d":null"#]).prop_shuffle(), 10),
        odd_line in json_line(),
        mutations in vec((any::<Index>(), select(&b"{}\",: 1.e-\\"[..])), 30),
    ) {
        let mut lines: Vec<Vec<u8>> =
            orders.iter().map(|members| format!("{{{}}}", members.join(",")).into()).collect();
        lines.insert(0, odd_line);
        let usual = lines.iter().find(|line| serde_json::from_slice::<Value>(line).is_ok()).unwrap().clone();
        for (at, byte) in mutations {
            let mut changed = usual.clone();
            changed[at.index(usual.len())] = byte;
            lines.splice(0..0, [usual.clone(), changed]);
        }
        lines.insert(0, b"{}".to_vec());
        for fields in ["a:float b:text", "a:float b:text c:int d *"] {
            let records = read_at_once(Format::Json, fields, &lines.join(&b'\n'));
            prop_assert_eq!(records.len(), lines.len());
            for (record, line) in records.iter().zip(&lines) {
                let alone = read_at_once(Format::Json, fields, &[b"{}\n", &line[..]].concat());
                prop_assert_eq!(&record.outcome, &alone[1].outcome);
            }
        }
    }

    #[test]
    fn numbers_agree_with_the_standard_library(
        numbers in vec("-?(0|[1-9][0-9]{0,3}|[1-9][0-9]{0,21})(\\.[0-9]{1,4}|\\.[0-9]{1,18})?", 100),
    ) {
        let json: String = numbers.iter().map(|number| format!("{{\"v\":{number}}}\n")).collect();
        let csv = format!("v\n{}\n", numbers.join("\n"));
        for (format, input) in [(Format::Json, json), (Format::Csv, csv)] {
            let [floats, ints] = ["v:float", "v:int"].map(|field| read_at_once(format, field, input.as_bytes()));
            for (index, number) in numbers.iter().enumerate() {
                prop_assert_eq!(value_of(&floats[index]).unwrap()["v"].as_f64(), number.parse().ok());
                if !number.contains('.') {
                    let int = value_of(&ints[index]).and_then(|record| record["v"].as_i64());
                    prop_assert_eq!(int, number.parse().ok());
                }
            }
        }
    }

    #[test]
    fn times_of_one_day_agree_with_the_general_parser(
        offset in "(Z|\\+05:30|-01:00)?",
        clocks in vec("[0-2][0-9]:[0-6][0-9]:[0-6][0-9](\\.[0-9]{0,10})?Z{0,1}", 100),
    ) {
        let times: Vec<_> = clocks.iter().map(|clock| format!("2024-02-29T{clock}{offset}")).collect();
        let json: String = times.iter().map(|time| format!("{{\"v\":\"{time}\"}}\n")).collect();
        for (format, input) in [(Format::Json, json), (Format::Csv, format!("v\n{}\n", times.join("\n")))] {
            let records = read_at_once(format, "v:timestamp", input.as_bytes());
            for (index, time) in times.iter().enumerate() {
                let expected = TimeFormat::default().parse(time).ok().map(format_rfc3339);
                let expected = expected.map(|text| json!({ "v": text }));
                prop_assert_eq!(value_of(&records[index]), expected, "{}", time);
            }
        }
    }
}
