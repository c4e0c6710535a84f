//! Writing files.

use std::fs;
use std::process::Command;
use std::task::{Context, Waker};

use garua_stage::{MAY_REPEAT, Resumption};

use crate::driver::{Folder, assert_refused, batch, close, flush, send};

#[tokio::test]
async fn a_moved_sink_appends_under_one_header() {
    let folder = Folder::new();
    let (definition, facts) = folder.sink("file", "path = 'new/out.csv'").unwrap();
    assert_eq!(facts.files, [folder.path.join("new/out.csv").to_str().unwrap()]);
    assert!(definition.single.is_some() && definition.tied.is_none() && !folder.path.join("new").exists());
    let mut sinks = [(); 2].map(|()| (definition.open)(&folder.opening()).unwrap());
    for (n, sink) in (0..).zip(&mut sinks) {
        send(&mut **sink, &batch(n..n + 1, "=a")).await.unwrap();
        close(&mut **sink).await.unwrap();
    }
    assert_eq!(folder.read("new/out.csv"), "n,note\n0,'=a\n1,'=a\n");
}

#[tokio::test]
async fn a_file_that_is_renamed_or_removed_is_begun_anew() {
    for replays in [false, true] {
        let folder = Folder::new();
        let mut sink = folder.open_sink("file", "path = 'new/out.csv'");
        let how = |held_records| Resumption { replays, is_elsewhere: false, held_records };
        let fence = sink.fence().unwrap().unwrap().position;
        sink.resume(&fence, how(0)).unwrap();
        send(&mut *sink, &batch(0..3, "a")).await.unwrap();
        let fence = sink.fence().unwrap().unwrap().position;

        fs::rename(folder.path.join("new/out.csv"), folder.path.join("old.csv")).unwrap();
        send(&mut *sink, &batch(3..4, "a")).await.unwrap();
        assert_eq!(folder.read("old.csv"), "n,note\n0,a\n1,a\n2,a\n");
        assert_eq!(folder.read("new/out.csv"), "n,note\n3,a\n");

        fs::remove_dir_all(folder.path.join("new")).unwrap();
        send(&mut *sink, &batch(4..5, "a")).await.unwrap();
        assert_eq!(folder.read("new/out.csv"), "n,note\n4,a\n");

        let mut restored = folder.open_sink("file", "path = 'new/out.csv'");
        restored.resume(&fence, how(2)).unwrap();
        assert_eq!(restored.status().unwrap().starts_with(MAY_REPEAT), replays);
    }
}

#[tokio::test]
async fn the_format_goes_by_the_extension_and_a_missing_newline_is_added() {
    let folder = Folder::new();
    folder.write("old.csv", "\u{feff}n,note\r\n7,x");
    for (name, keys, expected) in [
        ("out.dat", "", "{\"n\":1,\"note\":\"=a,b\"}\n"),
        ("out.tsv", "escape_formulas = false", "n\tnote\n1\t\"=a,b\"\n"),
        ("old.csv", "", "\u{feff}n,note\r\n7,x\n1,\"'=a,b\"\n"),
    ] {
        let mut sink = folder.open_sink("file", &format!("path = '{name}'\n{keys}"));
        send(&mut *sink, &batch(1..2, "=a,b")).await.unwrap();
        assert_eq!(folder.read(name), expected);
    }
    close(&mut *folder.open_sink("file", "path = 'none.csv'")).await.unwrap();
    assert_eq!(folder.read("none.csv"), "n,note\n");
}

#[test]
fn what_cannot_be_written_is_refused() {
    let folder = Folder::new();
    folder.write("in/other.csv", "n,notes\n1,a\n");
    assert_refused(folder.sink("file", "path = 'in'"), &["is a folder"]);
    assert_refused(folder.sink("file", "path = 'new/'"), &["names no file"]);
    assert_refused(folder.sink("file", "path = 'in/other.csv/a'"), &["other.csv/a"]);
    assert_refused(folder.sink("file", "path = 'a.txt'"), &["exactly one field"]);
    assert_refused(folder.sink("file", "path = 'a.json'\nescape_formulas = true"), &["csv"]);
    let (definition, _) = folder.sink("file", "path = 'in/other.csv'").unwrap();
    assert_refused((definition.open)(&folder.opening()), &["other.csv", "\"n,notes\"", "\"n,note\""]);
    assert_eq!(folder.read("in/other.csv"), "n,notes\n1,a\n");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn devices_are_no_facts_and_a_full_one_is_named() {
    let folder = Folder::new();
    assert!(folder.sink("file", "path = '/dev/null'").unwrap().1.files.is_empty());
    send(&mut *folder.open_sink("file", "path = '/dev/null'"), &batch(0..1, "")).await.unwrap();
    let outcome = send(&mut *folder.open_sink("file", "path = '/dev/full'"), &batch(0..1, "")).await;
    assert_refused(outcome, &["/dev/full", "No space left"]);
}

#[tokio::test]
async fn a_named_pipe_waits_for_its_reader_without_blocking() {
    let folder = Folder::new();
    folder.make_pipe("pipe.csv");
    let mut sink = folder.open_sink("file", "path = 'pipe.csv'");
    assert!(sink.poll_flush(&mut Context::from_waker(Waker::noop())).is_pending());
    let path = folder.path.join("pipe.csv");
    let reader = std::thread::spawn(|| fs::read_to_string(path).unwrap());
    flush(&mut *sink).await.unwrap();
    send(&mut *sink, &batch(0..1, "a")).await.unwrap();
    drop(sink);
    assert_eq!(reader.join().unwrap(), "n,note\n0,a\n");
}

/// A limit on the size of files stands for a full disk. It holds for a whole process, so a copy of this
/// test runs under it.
#[tokio::test]
async fn a_write_that_fails_half_way_leaves_whole_lines() {
    const LIMITED: &str = "GARUA_TEST_FILE_SIZE_LIMITED";
    if std::env::var_os(LIMITED).is_none() {
        let copy = Command::new("sh")
            .args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$@\"", "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "file_sink::a_write_that_fails_half_way_leaves_whole_lines"])
            .env(LIMITED, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&copy.stdout);
        return assert!(report.contains("1 passed"), "{report}");
    }
    let folder = Folder::new();
    let mut sink = folder.open_sink("file", "path = 'out.csv'");
    send(&mut *sink, &batch(0..1, "a")).await.unwrap();
    assert_refused(send(&mut *sink, &batch(1..1000, "b")).await, &["cannot write to", "out.csv"]);
    assert_eq!(folder.read("out.csv"), "n,note\n0,a\n");
}
