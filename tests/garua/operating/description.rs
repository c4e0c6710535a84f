//! schemathesis holds the API to its OpenAPI document.

use std::process::Command;

use super::EVENS;
use crate::harness::{Cluster, server};

#[test]
fn schemathesis_finds_no_fault() {
    let Some(program) = server("schemathesis") else { return };
    let cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", EVENS);
    cluster.scratch.write("schemathesis.toml", include_str!("schemathesis.toml"));
    let examples = std::env::var("GARUA_TEST_EXAMPLES").unwrap_or("3".into());
    let mut command = Command::new(program);
    command.current_dir(cluster.scratch.path("")).env("TOKEN", cluster.file("coordinator", "admin.token"));
    command.args([
        "run",
        &format!("{}/openapi.json", cluster.file("coordinator", "api.url")),
        "--max-examples",
        &examples,
    ]);
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{report}");
    assert!(output.status.success());
}
