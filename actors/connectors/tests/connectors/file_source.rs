//! Reading files.

use garua_record::limits::{BATCH_BYTES, MAX_RECORD_BYTES};
use garua_stage::{Opening, ReadRequest, SourceEvent};

use crate::driver::{Folder, as_json, assert_refused, read_all, read_now, records_of, request};

#[test]
fn instances_share_the_files_and_name_them_briefly() {
    let folder = Folder::new();
    for name in ["a/x.txt", "a/y.txt", "b/x.txt"] {
        folder.write(name, "line\n");
    }
    let (definition, _) = folder.source("file", "path = '*/*.txt'").unwrap();
    let events = |index| {
        let mut source = (definition.open)(&Opening { index, instances: 2, ..folder.opening() }).unwrap();
        let events = std::iter::from_fn(|| match read_now(&mut *source, &request(10)).unwrap() {
            SourceEvent::Records(records) => {
                Some(format!("{} {}", records.partition, records.partition_name))
            }
            SourceEvent::PartitionEnded(id) => Some(format!("{id} ended")),
            SourceEvent::PartitionBegan(id, _) => Some(format!("{id} began")),
            SourceEvent::Ended => None,
        });
        events.collect::<Vec<_>>()
    };
    assert_eq!(events(0), ["0 a/x.txt", "0 ended", "2 b/x.txt", "2 ended"]);
    assert_eq!(events(1), ["1 y.txt", "1 ended"]);
}

#[test]
fn the_csv_keys_reach_the_decoder() {
    let folder = Folder::new();
    folder.write("a.csv", "title\n1,5|-999\n2,5|7\n");
    folder.write("b.tsv", "a,b,c\td\nx,y,z\t1\n");
    let keys = "path = 'a.csv'\nschema = { a = 'float', b = 'int' }\nheader = false\nskip_lines = 1\n\
                delimiter = '|'\ndecimal = ','\nmissing = [-999]";
    let (mut source, schema) = folder.open_source("file", keys);
    assert_eq!(read_all(&mut *source, &schema), [r#"{"a":1.5,"b":null}"#, r#"{"a":2.5,"b":7}"#]);
    let (mut source, schema) = folder.open_source("file", "path = 'b.tsv'");
    assert_eq!(read_all(&mut *source, &schema), [r#"{"a,b,c":"x,y,z","d":1}"#]);
}

#[test]
fn a_record_that_is_too_long_is_rejected_alone_and_batches_stay_small() {
    let folder = Folder::new();
    let (longest, short) = ("x".repeat(MAX_RECORD_BYTES), "s".repeat(999) + "\n");
    folder.write("a.txt", format!("{}{longest}\n{longest}{longest}\nlast", short.repeat(1500)));
    let (mut source, _) = folder.open_source("file", "path = 'a.txt'");
    let (mut lengths, mut rejects) = (Vec::new(), Vec::new());
    while let SourceEvent::Records(records) = read_now(&mut *source, &request(8192)).unwrap() {
        assert!(records.lines.len() * short.len() <= BATCH_BYTES + 8192);
        lengths.extend((0..records.lines.len()).map(|row| source.raw(row).unwrap().len()));
        rejects.extend(records.rejects);
    }
    assert_eq!(lengths, [vec![999; 1500], vec![MAX_RECORD_BYTES, 4]].concat());
    assert_eq!(rejects.iter().map(|reject| &*reject.origin).collect::<Vec<_>>(), ["a.txt:1502"]);
}

#[test]
fn another_file_under_the_same_name_is_refused() {
    let folder = Folder::new();
    folder.write("a.csv", "n\n1\n2\n3\n");
    let (definition, _) = folder.source("file", "path = 'a.csv'").unwrap();
    let mut source = (definition.open)(&folder.opening()).unwrap();
    records_of(read_now(&mut *source, &request(1)));
    records_of(read_now(&mut *source, &request(1)));
    let position = source.position();
    let reopen = || (definition.open)(&Opening { position: Some(&position), ..folder.opening() });

    for (content, word) in
        [("n\n9\n2\n3\n", "different"), ("n\n1\n9\n3\n", "different"), ("n\n1\n", "4 bytes")]
    {
        folder.write("a.csv", content);
        assert_refused(reopen(), &["a.csv is not the file", word]);
    }
    folder.write("a.csv", "n\n1\n2\n3\n4\n");
    assert_eq!(read_all(&mut *reopen().unwrap(), &definition.schema), [r#"{"n":3}"#, r#"{"n":4}"#]);
    assert_refused(
        (definition.open)(&Opening { position: Some(b"\x01\xFF"), ..folder.opening() }),
        &["saved state"],
    );
    std::fs::remove_file(folder.path.join("a.csv")).unwrap();
    assert_refused(reopen(), &["cannot read", "a.csv"]);
}

#[test]
fn a_file_that_is_emptied_while_it_is_read_does_not_end_quietly() {
    let folder = Folder::new();
    folder.write("a.txt", "line\n".repeat(10_000));
    let (mut source, _) = folder.open_source("file", "path = 'a.txt'");
    records_of(read_now(&mut *source, &request(100)));
    folder.write("a.txt", "");
    let mut events = (0..10_000).map(|_| read_now(&mut *source, &request(100)));
    let last = events.find(|event| !matches!(event, Ok(SourceEvent::Records(_)))).unwrap();
    assert_refused(last, &["a.txt", "it has 0 bytes"]);
}

#[test]
fn one_read_of_the_disk_serves_many_single_records() {
    let folder = Folder::new();
    folder.write("a.txt", "old\n".repeat(100_000));
    let (mut source, schema) = folder.open_source("file", "path = 'a.txt'");
    records_of(read_now(&mut *source, &request(1)));
    folder.write("a.txt", "new\n".repeat(100_000));
    let mut next = || as_json(&schema, &records_of(read_now(&mut *source, &request(1)))).remove(0);
    let buffered = std::iter::repeat_with(&mut next).take_while(|record| record.contains("old")).count();
    assert!((100..2000).contains(&buffered), "{buffered}");
}

#[test]
#[cfg(target_os = "linux")]
fn few_files_are_open_however_many_are_interleaved() {
    let folder = Folder::new();
    (0..300).for_each(|file| folder.write(format!("{file}.csv"), format!("n\n{file}\n{file}\n")));
    let (mut source, schema) = folder.open_source("file", "path = '.'");
    for id in source.partitions().repeat(2) {
        let records = records_of(read_now(&mut *source, &ReadRequest { partition: Some(id), ..request(1) }));
        assert_eq!(as_json(&schema, &records), [format!("{{\"n\":{id}}}")]);
    }
    let targets =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
    assert!((1..=16).contains(&targets.filter(|target| target.starts_with(&folder.path)).count()));
}

#[test]
fn a_declared_field_that_no_header_has_is_refused() {
    let folder = Folder::new();
    folder.write("a.csv", "ts,value\n1,2\n");
    let keys = "path = '*.csv'\nschema = { TS = 'int', val = 'float' }";
    assert_refused(
        folder.source("file", keys),
        &["`schema.val`", "no column `val`", "did you mean `value`?"],
    );
    folder.write("b.csv", "ts,val\n");
    assert!(folder.source("file", keys).is_ok());
}

#[test]
fn thousands_points_before_the_first_decimal_comma_are_refused() {
    let folder = Folder::new();
    folder.write("a.csv", "k;a;b\nx;1.200;21\ny;35;3,25\n");
    for schema in ["", "schema = { a = 'float' }"] {
        assert_refused(folder.source("file", &format!("path = 'a.csv'\n{schema}")), &["1.200", "`decimal`"]);
        assert!(folder.source("file", &format!("path = 'a.csv'\ndecimal = ','\n{schema}")).is_ok());
    }
    assert!(folder.source("file", "path = 'a.csv'\nschema = { a = 'text', b = 'float' }").is_ok());
}
