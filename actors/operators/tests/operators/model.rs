//! Windows, against a model that keeps every record and computes each result from scratch.

use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::harness::Instance;
use crate::streams::{FIELDS, Record, Step, config, in_steps, or_empty, records, schedule};

const SETTINGS: &str = "key = ['k']
    aggregate = { n = 'count(*)', total = 'sum(i)', least = 'min(x)', most = 'max(s)', a = 'first(s)', z = 'last(i)' }";

/// A window's end, its key with null last, and its start: the order of results.
type Windows<'a> = BTreeMap<(i64, u8, i64), Vec<&'a Record>>;

fn key(record: &Record) -> u8 {
    record.key.unwrap_or(u8::MAX)
}

fn results(windows: Windows<'_>, by_time: bool) -> Vec<String> {
    let result = |((end, _, start), mut records): ((i64, u8, i64), Vec<&Record>)| {
        if by_time {
            records.sort_by_key(|record| record.time);
        }
        let ints = || records.iter().filter_map(|record| record.int);
        let texts = || records.iter().filter_map(|record| record.text);
        let least = records.iter().filter_map(|record| record.float).reduce(f64::min);
        let values = [
            or_empty(ints().reduce(|a, b| a + b)),
            or_empty(least.map(|least| format!("{least:?}"))),
            or_empty(texts().max()),
            or_empty(texts().next()),
            or_empty(ints().next_back()),
        ];
        format!("{}|{start}|{end}|{}|{}", or_empty(records[0].key), records.len(), values.join("|"))
    };
    windows.into_iter().map(result).collect()
}

fn run(shape: &str, records: &[Record], steps: &[Step]) -> Instance {
    in_steps(Instance::new("window", &format!("{shape}\n{SETTINGS}"), FIELDS), records, steps)
}

/// A stream with late records, or one so shuffled that a key has hundreds of windows open.
fn streams() -> impl Strategy<Value = Vec<Record>> {
    prop_oneof![2 => records(100, 15, 6, false), 1 => records(500, 900, 800, false)]
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn time_windows(records in streams(), steps in schedule(), size in 1..12_i64, slide in 1..12_i64) {
        let (mut windows, mut late) = (Windows::new(), 0);
        for record in &records {
            let starts = || (record.time - size + 1..=record.time).filter(|start| start % slide == 0);
            late += u64::from(starts().next_back().is_some_and(|last| last + size <= record.mark));
            for start in starts().filter(|start| start + size > record.mark) {
                windows.entry((start + size, key(record), start)).or_default().push(record);
            }
        }
        let instance = run(&format!("size = '{size}s'\nslide = '{slide}s'"), &records, &steps);
        prop_assert_eq!(instance.rows(), results(windows, true));
        prop_assert_eq!((instance.output.late, instance.output.rejects.len() as u64), (late, late));
    }

    #[test]
    fn sessions(records in streams(), steps in schedule(), gap in 1..9_i64) {
        let mut timely: Vec<&Record> = records.iter().filter(|record| record.time >= record.mark).collect();
        timely.sort_by_key(|record| (key(record), record.time));
        let windows: Windows<'_> = timely
            .chunk_by(|a, b| a.key == b.key && b.time < a.time + gap)
            .map(|session| ((session[session.len() - 1].time + gap, key(session[0]), session[0].time), session.to_vec()))
            .collect();
        let instance = run(&format!("gap = '{gap}s'"), &records, &steps);
        prop_assert_eq!(instance.rows(), results(windows, true));
        prop_assert_eq!(instance.output.late as usize, records.len() - timely.len());
    }

    #[test]
    fn count_windows(records in records(100, 15, 6, false), steps in schedule(), count in 1..7_i64) {
        let (mut windows, mut seen) = (Windows::new(), [0; 256]);
        for record in &records {
            let start = seen[usize::from(key(record))] / count * count;
            seen[usize::from(key(record))] += 1;
            windows.entry((start + count, key(record), start)).or_default().push(record);
        }
        let (mut rows, mut expected) = (run(&format!("count = {count}"), &records, &steps).rows(), results(windows, false));
        rows.sort();
        expected.sort();
        prop_assert_eq!(rows, expected);
    }
}
