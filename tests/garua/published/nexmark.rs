//! The Nexmark plans give what their models in `testbed/benchmarks` do.

use std::process::Command;

#[test]
fn the_seven_queries_are_right() {
    let work = tempfile::tempdir().unwrap();
    let output = Command::new("python3")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/testbed"))
        .args(["-B", "-m", "benchmarks", "nexmark", "--rounds", "1", "--nexmark-events", "20000"])
        .args(["--garua", env!("CARGO_BIN_EXE_garua"), "--work"])
        .arg(work.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches("all right").count(), 7);
}
