//! Output as a series of files.

use std::fs::{self, File};
use std::io::Read;

use garua_record::{Batch, Column, FieldType, Value};
use garua_stage::{Resumption, Sink};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::driver::{Folder, assert_refused, batch, close, flush, send};

fn names(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(&folder.path).unwrap();
    let mut names: Vec<String> = entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn parquet_rows(folder: &Folder, name: &str) -> Vec<parquet::record::Row> {
    let reader = SerializedFileReader::new(File::open(folder.path.join(name)).unwrap()).unwrap();
    reader.get_row_iter(None).unwrap().map(Result::unwrap).collect()
}

/// The numbers in each visible file.
fn published(folder: &Folder) -> Vec<Vec<i64>> {
    let numbers = |name: String| {
        if name.ends_with(".parquet") {
            let first = |row: &parquet::record::Row| row.get_column_iter().next().unwrap().1.to_string();
            return parquet_rows(folder, &name).iter().map(|row| first(row).parse().unwrap()).collect();
        }
        let (file, mut text) = (File::open(folder.path.join(&name)).unwrap(), String::new());
        let mut reader: Box<dyn Read> =
            if name.ends_with(".gz") { Box::new(flate2::read::GzDecoder::new(file)) } else { Box::new(file) };
        reader.read_to_string(&mut text).unwrap();
        let rows = text.strip_prefix("n,note\n").expect("each file has the header").lines();
        rows.map(|row| row.split(',').next().unwrap().parse().unwrap()).collect()
    };
    names(folder).into_iter().filter(|name| !name.starts_with('.')).map(numbers).collect()
}

fn checkpoint(sink: &mut dyn Sink) -> Vec<u8> {
    sink.checkpoint();
    let fence = sink.fence().unwrap().unwrap();
    (fence.settle)().unwrap();
    fence.position
}

/// As the runtime does it: the new sink sets a fence of its own first.
fn resume(folder: &Folder, keys: &str, fence: &[u8], replays: bool, held_records: u64) -> Box<dyn Sink> {
    let mut sink = folder.open_sink("file", keys);
    sink.fence().unwrap();
    sink.resume(fence, Resumption { replays, is_elsewhere: false, held_records }).unwrap();
    sink
}

const PATHS: [&str; 3] = ["o.csv", "o.csv.gz", "o.parquet"];

#[tokio::test]
async fn a_file_appears_only_when_it_is_full_and_committed() {
    for path in PATHS {
        let folder = Folder::new();
        let mut sink = folder.open_sink("file", &format!("path = '{path}'\nroll.records = 2"));
        send(&mut *sink, &batch(0..3, "a")).await.unwrap();
        assert!(sink.awaits_checkpoint());
        checkpoint(&mut *sink);
        send(&mut *sink, &batch(3..5, "a")).await.unwrap();
        assert_eq!(published(&folder).len(), 0);
        sink.commit();
        flush(&mut *sink).await.unwrap();
        drop(sink);
        assert_eq!(published(&folder), [[0, 1]]);
        assert_eq!(names(&folder).pop().unwrap(), path.replacen('.', "-000001.", 1));
    }
}

#[tokio::test]
async fn a_crash_at_any_step_shows_each_record_once() {
    for (path, steps) in PATHS.into_iter().flat_map(|path| (0..4).map(move |steps| (path, steps))) {
        let (folder, keys) = (Folder::new(), format!("path = '{path}'\nroll.records = 3"));
        let mut sink = folder.open_sink("file", &keys);
        send(&mut *sink, &batch(0..4, "a")).await.unwrap();
        // This checkpoint holds the next four records back.
        let fence = checkpoint(&mut *sink);
        for step in 0..steps {
            match step {
                0 => sink.commit(),
                1 => send(&mut *sink, &batch(4..8, "a")).await.unwrap(),
                _ => close(&mut *sink).await.unwrap(),
            }
        }
        drop(sink);
        // It crashes once more, after a checkpoint that still holds them.
        let fence = checkpoint(&mut *resume(&folder, &keys, &fence, true, 4));
        let mut sink = resume(&folder, &keys, &fence, true, 4);
        send(&mut *sink, &batch(4..10, "a")).await.unwrap();
        close(&mut *sink).await.unwrap();
        checkpoint(&mut *sink);
        assert_eq!(published(&folder).concat(), Vec::from_iter(0..10), "{path} after {steps} steps");
        assert_eq!(names(&folder).len(), 4, "nothing stays hidden");
    }
}

#[tokio::test]
async fn a_fence_that_was_set_during_a_move_holds_too() {
    for closes_again in [false, true] {
        let (folder, keys) = (Folder::new(), "path = 'o.csv'\nroll.records = 9");
        let mut sink = folder.open_sink("file", keys);
        send(&mut *sink, &batch(0..1, "a")).await.unwrap();
        close(&mut *sink).await.unwrap();
        let fence = checkpoint(&mut *sink);
        send(&mut *sink, &batch(1..3, "a")).await.unwrap();
        if closes_again {
            close(&mut *sink).await.unwrap();
        }
        drop(sink);
        let mut sink = resume(&folder, keys, &fence, true, 2);
        send(&mut *sink, &batch(1..4, "a")).await.unwrap();
        close(&mut *sink).await.unwrap();
        assert_eq!(published(&folder).concat(), [0, 1, 2, 3]);
    }
}

#[tokio::test]
async fn a_file_that_its_reader_took_away_is_not_written_again() {
    let (folder, keys) = (Folder::new(), "path = 'o.csv'\nroll.records = 3");
    let mut sink = folder.open_sink("file", keys);
    let fence = checkpoint(&mut *sink);
    send(&mut *sink, &batch(0..2, "a")).await.unwrap();
    close(&mut *sink).await.unwrap();
    fs::remove_file(folder.path.join("o-000001.csv")).unwrap();
    let mut sink = resume(&folder, keys, &fence, true, 2);
    send(&mut *sink, &batch(0..3, "a")).await.unwrap();
    close(&mut *sink).await.unwrap();
    assert_eq!((names(&folder), published(&folder)), (vec!["o-000002.csv".to_owned()], vec![vec![2]]));

    let (elsewhere, how) = (Folder::new(), Resumption { replays: true, is_elsewhere: true, held_records: 0 });
    assert_refused(elsewhere.open_sink("file", keys).resume(&fence, how), &["its own node"]);
}

#[tokio::test]
async fn what_a_crash_left_hidden_is_published_without_its_torn_end() {
    for (path, resumes) in PATHS.into_iter().flat_map(|path| [(path, true), (path, false)]) {
        let (folder, keys) = (Folder::new(), format!("path = '{path}'\nroll.every = '1h'"));
        let mut sink = folder.open_sink("file", &keys);
        let fence = checkpoint(&mut *sink);
        send(&mut *sink, &batch(0..2, "a")).await.unwrap();
        send(&mut *sink, &batch(2..3, "a")).await.unwrap();
        drop(sink);
        let part = File::options().write(true).open(folder.path.join(&names(&folder)[0])).unwrap();
        part.set_len(part.metadata().unwrap().len() - 2).unwrap();
        let mut sink =
            if resumes { resume(&folder, &keys, &fence, false, 0) } else { folder.open_sink("file", &keys) };
        send(&mut *sink, &batch(7..8, "a")).await.unwrap();
        close(&mut *sink).await.unwrap();
        assert_eq!(published(&folder), [vec![0, 1], vec![7]], "{path}");
    }
}

#[tokio::test]
async fn files_roll_by_size_within_a_batch() {
    let folder = Folder::new();
    let mut sink = folder.open_sink("file", "path = 'o.csv'\nroll.size = '10 kB'");
    send(&mut *sink, &batch(1000..4000, "abcd")).await.unwrap();
    close(&mut *sink).await.unwrap();
    let sizes = Vec::from_iter(names(&folder).iter().map(|name| folder.read(name).len()));
    assert_eq!((sizes, published(&folder).concat()), (vec![10_007; 3], Vec::from_iter(1000..4000)));
}

#[tokio::test]
async fn no_file_is_overwritten() {
    let folder = Folder::new();
    folder.write("o-000004.csv", "n,note\n4,mine\n");
    let mut sink = folder.open_sink("file", "path = 'o.csv'\nroll.records = 9");
    send(&mut *sink, &batch(0..1, "a")).await.unwrap();
    folder.write("o-000005.csv", "n,note\n5,mine\n");
    close(&mut *sink).await.unwrap();
    assert_eq!(names(&folder), ["o-000004.csv", "o-000005-2.csv", "o-000005.csv"]);
    assert_eq!(published(&folder), [[4], [0], [5]]);

    for path in &PATHS[1..] {
        let folder = Folder::new();
        for records in [0, 2] {
            let mut sink = folder.open_sink("file", &format!("path = '{path}'"));
            send(&mut *sink, &batch(0..records, "a")).await.unwrap();
            close(&mut *sink).await.unwrap();
        }
        assert_eq!(names(&folder), [path.replacen('.', "-000001.", 1), path.to_string()]);
        assert_eq!(published(&folder), [vec![0, 1], vec![]]);
    }
}

#[tokio::test]
async fn parquet_keeps_every_type_and_null() {
    use parquet::record::Field;

    let folder = Folder::new();
    let values = [
        Value::Bool(true),
        Value::Int(i64::MAX),
        Value::Float(0.1),
        Value::Text("é"),
        Value::Timestamp(-1),
        Value::Json("[1]"),
    ];
    let columns = FieldType::ALL
        .iter()
        .zip(values)
        .map(|(kind, value)| Column::from_values(*kind, [Value::Null, value]));
    let fields = FieldType::ALL.map(|kind| format!("{kind} = '{kind}'")).join(", ");
    let (definition, _) = folder.sink_of(&fields, "file", "path = 'o'\nformat = 'parquet'").unwrap();
    let mut sink = (definition.open)(&folder.opening()).unwrap();
    send(&mut *sink, &Batch::new(columns.collect(), vec![0, 0])).await.unwrap();
    close(&mut *sink).await.unwrap();
    let cells =
        |row: &parquet::record::Row| Vec::from_iter(row.get_column_iter().map(|(_, cell)| cell.clone()));
    let expected = vec![
        Field::Bool(true),
        Field::Long(i64::MAX),
        Field::Double(0.1),
        Field::Str("é".into()),
        Field::TimestampMicros(-1),
        Field::Str("[1]".into()),
    ];
    assert_eq!(
        Vec::from_iter(parquet_rows(&folder, "o").iter().map(cells)),
        [vec![Field::Null; 6], expected]
    );
}

#[test]
fn wrong_keys_are_refused() {
    let folder = Folder::new();
    for (keys, words) in [
        ("path = 'o.csv'\nroll = '1h'", &["key `roll`", "write it like"][..]),
        ("path = 'o.csv'\nroll = {}", &["key `roll`", "empty"]),
        ("path = 'o.csv'\nroll.record = 1", &["did you mean `records`?"]),
        ("path = 'o.csv'\nroll.records = 0", &["at least 1"]),
        ("path = 'o.csv'\nroll.every = '0s'", &["key `roll.every`"]),
        ("path = 'o.csv'\nroll.size = 'big'", &["key `roll.size`", "not a number with a unit"]),
        ("path = 'o.parquet.gz'", &["remove `.gz`"]),
        ("path = 'o'\nformat = 'parqet'", &["did you mean `parquet`?"]),
        ("path = '/dev/null'\nroll.records = 1", &["a pipe or a device"]),
    ] {
        assert_refused(folder.sink("file", keys), words);
    }
}
