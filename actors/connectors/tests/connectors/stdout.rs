//! Standard output belongs to the process, so these tests run a copy of themselves to do the writing.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::driver::{Folder, batch, send};

const CHILD: &str = "GARUA_TEST_STDOUT_CHILD";
const NOTE_BYTES: usize = 1000;

/// Three sinks write at once until their output is closed.
async fn write_until_closed() -> ! {
    let folder = Folder::new();
    let write = async |letter: &str| {
        let (mut sink, note) = (folder.open_sink("stdout", ""), letter.repeat(NOTE_BYTES));
        for start in (0..).step_by(100) {
            if let Err(error) = send(&mut *sink, &batch(start..start + 100, &note)).await {
                return eprintln!("{error}");
            }
        }
    };
    println!();
    tokio::join!(write("a"), write("b"), write("c"));
    drop(folder);
    std::process::exit(0)
}

#[tokio::test]
async fn lines_never_interleave_and_a_closed_pipe_is_named() {
    if std::env::var_os(CHILD).is_some() {
        write_until_closed().await;
    }
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "stdout::lines_never_interleave_and_a_closed_pipe_is_named", "--nocapture"])
        .env(CHILD, "1")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut counts = [0; 3];
    for line in lines.skip_while(|line| !line.starts_with('{')).take(1500) {
        let expected = |sink: usize| {
            format!("{{\"n\":{},\"note\":\"{}\"}}", counts[sink], ["a", "b", "c"][sink].repeat(NOTE_BYTES))
        };
        counts[(0..3).find(|sink| expected(*sink) == line).expect("a whole line, in its order")] += 1;
    }
    assert_eq!(counts.iter().sum::<i32>(), 1500);
    let errors = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert_eq!(errors, "standard output was closed\n".repeat(3));
}

#[test]
fn with_csv_it_is_single() {
    let folder = Folder::new();
    assert!(folder.sink("stdout", "format = 'csv'").unwrap().0.single.is_some());
    assert!(folder.sink("stdout", "").unwrap().0.single.is_none());
}
