//! Following files, while the source runs and while it is down.

use std::fs::{self, File};
use std::future::poll_fn;
use std::io::Write;
use std::time::{Duration, SystemTime};

use garua_stage::{Opening, Source, SourceDefinition, SourceEvent};

use crate::driver::{Folder, as_json, assert_refused, in_time, request};
use crate::file_dialects::{gzip, utf16};

struct Follower {
    folder: Folder,
    definition: SourceDefinition,
    source: Box<dyn Source>,
    /// Whether it is opened anew from its position before each look at the files.
    restarts: bool,
    /// Each write gets a later time, all long ago.
    writes: u64,
    events: Vec<String>,
}

impl Follower {
    fn new(keys: &str, restarts: bool) -> Self {
        let folder = Folder::new();
        let (definition, _) = folder.source("file", &format!("follow = true\n{keys}")).unwrap();
        let source = (definition.open)(&folder.opening()).unwrap();
        Self { folder, definition, source, restarts, writes: 0, events: Vec::new() }
    }

    fn append(&mut self, name: &str, content: impl AsRef<[u8]>) {
        let mut file = File::options().append(true).create(true).open(self.folder.path.join(name)).unwrap();
        file.write_all(content.as_ref()).unwrap();
        self.writes += 1;
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(self.writes)).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.folder.path.join(from), self.folder.path.join(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.folder.path.join(name)).unwrap();
    }

    fn copy_and_truncate(&mut self, from: &str, to: &str) {
        self.append(to, self.folder.read(from));
        self.folder.write(from, "");
    }

    /// The next records have these values in their only field, and no others come between them.
    async fn expect(&mut self, expected: &str) {
        if self.restarts {
            let position = self.source.position();
            self.source =
                (self.definition.open)(&Opening { position: Some(&position), ..self.folder.opening() })
                    .unwrap();
        }
        let mut values = Vec::new();
        while values.len() < expected.split(' ').count() {
            match in_time(poll_fn(|task| self.source.poll_read(task, &request(2)))).await.unwrap() {
                SourceEvent::Records(records) => {
                    assert_eq!(records.rejects, []);
                    let value = |record: &String| {
                        record.split_once(':').unwrap().1.trim_matches(['"', '}']).to_owned()
                    };
                    values.extend(as_json(&self.definition.schema, &records).iter().map(value));
                }
                SourceEvent::PartitionBegan(id, name) => self.events.push(format!("{id} began as {name}")),
                SourceEvent::PartitionEnded(id) => self.events.push(format!("{id} ended")),
                SourceEvent::Ended => panic!("it never ends"),
            }
        }
        assert_eq!(values.join(" "), expected, "restarts: {}", self.restarts);
    }
}

/// With a `path` that names the rotated files too and with one that does not, each running and down meanwhile.
fn all_ways() -> impl Iterator<Item = Follower> {
    let ways = [("app.log", false), ("app.log", true), ("app.log*", false), ("app.log*", true)];
    ways.into_iter()
        .map(|(path, restarts)| Follower::new(&format!("path = '{path}'\nformat = 'text'"), restarts))
}

#[tokio::test]
async fn files_grow_and_appear_and_half_a_line_waits() {
    for restarts in [false, true] {
        let mut follower = Follower::new("path = '*.csv'\nschema = { n = 'int' }", restarts);
        assert_eq!(follower.source.status().unwrap(), "waiting for a file");
        follower.append("a.csv", "n,x\n1,a\n2");
        follower.append("b.csv", "Report\n");
        follower.append("c.txt", "n\n0\n");
        follower.expect("1").await;
        follower.append("a.csv", "0,a\n");
        follower.append("b.csv", "x;N\nb;3\n");
        follower.append("c.csv", utf16("n\n4\n5", u16::to_le_bytes));
        follower.expect("20 3 4").await;
        follower.append("c.csv", utf16("0\n", u16::to_le_bytes));
        follower.append("d.csv", gzip("n\n6"));
        follower.expect("50 6").await;
        assert_eq!(follower.source.status().unwrap(), "following 4 files");
    }
}

#[tokio::test]
async fn a_renamed_file_is_read_to_its_end_and_then_the_new_one() {
    for mut follower in all_ways() {
        follower.append("app.log", "start\n");
        follower.expect("start").await;
        follower.append("app.log", "a\nb");
        follower.rename("app.log", "app.log.1");
        follower.append("app.log", "start\nc\n");
        follower.expect("a b start c").await;
        assert!(
            follower.events.ends_with(&["1 began as app.log".into(), "0 ended".into()]),
            "{:?}",
            follower.events
        );

        // Twice at once, so that one file is never seen under its first name.
        follower.append("app.log", "d\n");
        for next in ["e\n", "f\n"] {
            for number in
                (1..3).rev().filter(|number| follower.folder.path.join(format!("app.log.{number}")).exists())
            {
                follower.rename(&format!("app.log.{number}"), &format!("app.log.{}", number + 1));
            }
            follower.rename("app.log", "app.log.1");
            follower.append("app.log", next);
        }
        follower.expect("d e f").await;
        follower.append("app.log", "end\n");
        follower.expect("end").await;
    }
}

#[tokio::test]
async fn a_truncated_file_goes_on_in_its_copy() {
    for mut follower in all_ways() {
        follower.append("app.log", "a\n");
        follower.expect("a").await;
        follower.append("app.log", "b\n");
        follower.copy_and_truncate("app.log", "app.log.1");
        follower.append("app.log", "longer\nd\n");
        follower.expect("b longer d").await;

        // A line is written, and read, between the copy and the truncation.
        follower.append("app.log.2", follower.folder.read("app.log"));
        follower.append("app.log", "e\n");
        follower.expect("e").await;
        follower.folder.write("app.log", "");
        follower.append("app.log", "f\n");
        follower.expect("f").await;
        follower.append("app.log", "end\n");
        follower.expect("end").await;
    }
}

#[tokio::test]
async fn a_file_that_was_empty_when_last_seen_is_found_in_its_copy() {
    for restarts in [false, true] {
        let mut follower = Follower::new("path = '*.log'", restarts);
        follower.append("app.log.9", "old\n");
        follower.append("app.log", "");
        follower.append("other.log", "a\n");
        follower.expect("a").await;
        follower.append("app.log", "b\n");
        follower.copy_and_truncate("app.log", "app.log.1");
        follower.expect("b").await;
    }
}

#[tokio::test]
async fn a_file_that_was_compressed_or_removed_is_read_to_its_end() {
    for mut follower in all_ways() {
        follower.append("app.log", "a\n");
        follower.expect("a").await;
        follower.remove("app.log");
        follower.append("app.log.1.gz", gzip("a\nb\n"));
        follower.append("app.log", "c\n");
        follower.expect("b c").await;
        follower.append("app.log", "d\n");
        follower.remove("app.log");
        follower.append("app.log", "end\n");
        follower.expect(if follower.restarts { "end" } else { "d end" }).await;
    }
}

#[tokio::test]
async fn a_file_that_a_link_has_left_holds_event_time_back_no_longer() {
    let mut follower = Follower::new("path = 'current.log'", false);
    for name in ["a", "b"] {
        follower.append(name, format!("{name}\n"));
        std::os::unix::fs::symlink(name, follower.folder.path.join("link")).unwrap();
        follower.rename("link", "current.log");
        follower.expect(name).await;
    }
    assert_eq!(follower.events, ["0 began as a", "1 began as b", "0 ended"]);
}

#[tokio::test]
async fn it_moves_to_a_machine_with_copies_of_its_files() {
    let mut follower = Follower::new("path = '*.csv'\nschema = { ts = 'timestamp' }", true);
    follower.append("a.csv", "ts\n13/01/2024\n");
    follower.expect("2024-01-13T00:00:00Z").await;
    follower.append("copy", "ts\n13/01/2024\n01/02/2024\n");
    follower.rename("copy", "a.csv");
    follower.expect("2024-02-01T00:00:00Z").await;
    assert!(
        follower.definition.rereads && !follower.definition.replayable && follower.definition.tied.is_none()
    );
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_reported_and_stops_no_other() {
    let mut follower = Follower::new("path = '*.csv'\nschema = { n = 'int' }", false);
    follower.append("a.csv", b"PK\x03\x04\x14\0\0\0");
    follower.append("b.csv", "n\n1\n");
    follower.expect("1").await;
    assert!(follower.source.status().unwrap().contains("a.csv: the input is a zip archive"));
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let folder = Folder::new();
    assert_refused(
        folder.source("file", "follow = true\npath = 'no/a.log'"),
        &["folder", "no does not exist"],
    );
    assert_refused(folder.source("file", "follow = true\npath = '.'"), &["set `format`"]);
    let (definition, _) = folder.source("file", "follow = true\npath = '*.log'").unwrap();
    (0..=1000).for_each(|file| folder.write(format!("{file}.log"), ""));
    assert_refused((definition.open)(&folder.opening()), &["limit of 1000 files"]);
}

#[tokio::test]
async fn a_copy_under_any_usual_name_is_not_read_but_a_file_that_only_begins_alike_is() {
    for restarts in [false, true] {
        let mut follower = Follower::new("path = '*'\nformat = 'text'", restarts);
        follower.append("app.log", "a\n");
        follower.append("old.log", "b\n");
        follower.append("old.log.gz", gzip("b\n"));
        follower.expect("a b").await;
        follower.append("app.1.log", "a\n");
        follower.append("other", "c\n");
        follower.expect("c").await;
        follower.folder.write("app.log", "");
        follower.remove("old.log");
        follower.append("app.log", "d\n");
        follower.expect("d").await;
        follower.append("app.log_2", "d\ne\n");
        follower.expect("d e").await;
        follower.append("other", "end\n");
        follower.expect("end").await;
    }
}

#[tokio::test]
async fn a_last_line_with_no_break_is_taken_if_it_is_whole_or_old_and_else_reported() {
    for restarts in [false, true] {
        let mut json = Follower::new("path = '*.jsonl'\nschema = { n = 'int' }", restarts);
        json.append("a.jsonl", "{\"n\":1}");
        json.expect("1").await;
        json.append("a.jsonl", "\n{\"n\":2}\n{\"n\":3,\"x\":{}");
        json.append("b.jsonl", "{\"n\":4}\n");
        json.expect("2 4").await;
        assert!(json.source.status().unwrap().contains("the last line of a.jsonl waits for its line break"));
        json.append("a.jsonl", "}");
        json.expect("3").await;

        let mut csv =
            Follower::new("path = '*.csv'\nschema = { n = 'int' }\nlast_line_after = '1h'", restarts);
        csv.append("a.csv", "n\n1\n2");
        csv.expect("1 2").await;
        csv.folder.write("b.csv", "n\n3\n4");
        csv.expect("3").await;
        csv.append("b.csv", "0");
        csv.expect("40").await;
    }
}

#[tokio::test]
async fn a_later_row_settles_day_and_month() {
    let mut follower = Follower::new("path = '*.csv'\nschema = { ts = 'timestamp' }", false);
    follower.append("a.csv", "ts\n12/03/2024 23:59\n");
    let first = loop {
        let event = in_time(poll_fn(|task| follower.source.poll_read(task, &request(2)))).await.unwrap();
        if let SourceEvent::Records(records) = event {
            break records;
        }
    };
    assert!(first.rejects[0].reason.contains("is ambiguous"));
    follower.append("a.csv", "13/03/2024 00:01\n01/04/2024 00:02\n");
    follower.expect("2024-03-13T00:01:00Z 2024-04-01T00:02:00Z").await;
}

#[tokio::test]
async fn a_later_file_with_day_and_month_the_other_way_is_reported() {
    let mut follower = Follower::new("path = '*.csv'\nschema = { ts = 'timestamp' }", false);
    follower.append("a.csv", "ts\n13/03/2024\n");
    follower.expect("2024-03-13T00:00:00Z").await;
    follower.append("b.csv", "ts\n03/12/2024\n03/14/2024\n");
    follower.append("c.csv", "ts\n01/04/2024\n");
    follower.expect("2024-04-01T00:00:00Z").await;
    assert!(follower.source.status().unwrap().contains("b.csv are like \"%m/%d/%Y\""));
}
