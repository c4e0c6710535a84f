//! What holds for every source that can move: wherever it is reopened, and however it is read, it gives the
//! same records.

use std::collections::BTreeMap;

use garua_stage::{Opening, PartitionId, ReadRequest, Source, SourceDefinition, SourceEvent};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::driver::{Folder, as_json, read_now, records_of, request};

#[derive(Clone, Debug)]
struct Step {
    max_records: usize,
    /// Picks among the partitions that have not ended.
    partition: Option<usize>,
    peek_first: bool,
    move_first: bool,
}

#[derive(Debug, Default, PartialEq)]
struct Partition {
    good: Vec<String>,
    rejected: Vec<garua_record::Reject>,
    ends: usize,
}

fn transcript(
    folder: &Folder,
    definition: &SourceDefinition,
    instances: u32,
    steps: &[Step],
) -> BTreeMap<PartitionId, Partition> {
    let open = |position: Option<&[u8]>| -> Box<dyn Source> {
        (definition.open)(&Opening { index: instances - 1, instances, position, ..folder.opening() }).unwrap()
    };
    let mut source = open(None);
    let mut partitions: BTreeMap<_, Partition> = BTreeMap::new();
    for step in steps.iter().cycle() {
        if step.move_first {
            let (position, before) = (source.position(), (source.partitions(), source.progress()));
            source = open(Some(&position));
            assert_eq!((source.partitions(), source.progress()), before);
        }
        let unended = source.partitions();
        let partition = step.partition.filter(|_| !unended.is_empty()).map(|at| unended[at % unended.len()]);
        let asked = ReadRequest { partition, ..request(step.max_records) };
        let mut peeked = None;
        if step.peek_first && partition.is_some() {
            let before = source.position();
            let records = records_of(read_now(&mut *source, &ReadRequest { peek: true, ..asked }));
            peeked = as_json(&definition.schema, &records).into_iter().next();
            assert_eq!(source.position(), before);
        }
        match read_now(&mut *source, &asked).unwrap() {
            SourceEvent::Records(records) => {
                assert_eq!(records.partition, partition.unwrap_or(unended[0]));
                assert!(records.lines.len() + records.rejects.len() <= step.max_records);
                let seen = partitions.entry(records.partition).or_default();
                for (row, json) in as_json(&definition.schema, &records).into_iter().enumerate() {
                    assert_eq!(peeked.take().as_ref().unwrap_or(&json), &json);
                    let raw = source.raw(row).map(String::from_utf8_lossy);
                    seen.good
                        .push(format!("{}:{} {json} {raw:?}", records.partition_name, records.lines[row]));
                }
                seen.rejected.extend(records.rejects);
            }
            SourceEvent::PartitionEnded(id) => partitions.entry(id).or_default().ends += 1,
            SourceEvent::PartitionBegan(..) => {}
            SourceEvent::Ended => break,
        }
    }
    let (done, total) = source.progress().unwrap();
    assert_eq!((done, source.partitions()), (total, vec![]));
    partitions
}

#[test]
fn a_movable_source_gives_the_same_records_wherever_it_is_reopened() {
    let folder = Folder::new();
    let long = "x".repeat(9000);
    for file in 0..20 {
        let json = |n| format!("{{\"n\":{n},\"file\":{file}}}\n");
        folder.write(format!("json/{file}.jsonl"), (0..file % 5).map(json).collect::<String>());
    }
    folder.write(
        "json/odd.jsonl",
        format!("\u{feff}{{\"n\":1}}\r\n\n{{\"n\n{{\"s\":\"{long}\"}}\n{{\"n\":2}}"),
    );
    folder.write("json/array.json", "[\n {\"n\": 1},\n {\n  \"n\": 2\n },\n {\"n\": 3}\n]\n");
    folder.write("csv/a.csv", format!("title\nn;s\r\n1;\"two\r\nlines\"\r\n2\r\n3;{long}\r\n4;é"));
    folder.write("csv/b.csv", "title\ns,n\nb,5\nc,6\n");
    folder.write("notes.log", b"one\n\xFF\n\ntwo\rthree");
    let sources = [
        ("file", "path = 'json'"),
        ("file", "path = 'csv'\nskip_lines = 1"),
        ("file", "path = 'notes.log'"),
        ("generator", "count = 50\ninterval = '1s'\nnoise = 9\nset = { q = '10 / (n % 7)' }"),
    ];

    let step = (prop_oneof![1..4_usize, Just(8192)], any::<(Option<usize>, bool, bool)>()).prop_map(
        |(max_records, (partition, peek_first, move_first))| Step {
            max_records,
            partition,
            peek_first,
            move_first,
        },
    );
    let config =
        Config { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    for (kind, keys) in sources {
        let (definition, _) = folder.source(kind, keys).unwrap();
        assert!(definition.replayable && definition.tied.is_none());
        let plain = [Step { max_records: 8192, partition: None, peek_first: false, move_first: false }];
        let whole = transcript(&folder, &definition, 1, &plain);
        assert!(whole.values().all(|partition| partition.ends == 1), "{keys}");
        assert!(
            whole.values().any(|partition| partition.good.len() > 1 && !partition.rejected.is_empty()),
            "{keys}"
        );

        let cases = (1..3_u32, prop::collection::vec(step.clone(), 1..12));
        let same = |(instances, steps): (u32, Vec<Step>)| {
            let expected = transcript(&folder, &definition, instances, &plain);
            prop_assert_eq!(transcript(&folder, &definition, instances, &steps), expected);
            Ok(())
        };
        TestRunner::new(config.clone()).run(&cases, same).unwrap();
    }
}
