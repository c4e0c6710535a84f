//! Plans that many tests run, and the checks of their output.

use serde_json::json;

use super::{Cluster, Scratch, field, sorted};

/// A number that takes far longer to compute than a record takes to make.
pub(crate) const COSTLY: &str = "length(reverse(repeat(concat(n, 'abc'), 400)))";

pub(crate) const CHAIN: &str = r#"
    [sources.in]
    type = "generator"
    count = 30000
    rate = 300
    interval = "25ms"
    set = { key = "'sensor-' || (hash(n) % 2000)", level = "hash(n) % 1000 / 7.0" }
    time = { field = "ts" }
    [operators.smooth]
    type = "kalman"
    inputs = ["in"]
    key = ["key"]
    field = "level"
    q = 0.1
    r = 2
    parallelism = 2
    [operators.sessions]
    type = "window"
    inputs = ["smooth"]
    key = ["key"]
    gap = "1m"
    aggregate = { n = "count(*)", last = "last(level)" }
    parallelism = 2
    [sinks.out]
    type = "file"
    inputs = ["sessions"]
    path = "out.jsonl"
"#;

/// Numbers from node `a` to a file on node `b`.
pub(crate) fn numbers(file: &str) -> String {
    format!(
        r#"sources.in = {{ type = "generator", count = 50000, rate = 200, keep = ["n"], place = {{ site = "a" }} }}
           operators.pass = {{ type = "filter", inputs = ["in"], where = "n >= 0" }}
           sinks.out = {{ type = "file", inputs = ["pass"], path = "{file}", place = {{ node = "b" }} }}"#
    )
}

pub(crate) fn assert_all_numbers(cluster: &Cluster, file: &str) {
    assert!(field(&cluster.scratch.rows(file), "n") == json!((0..50_000).collect::<Vec<_>>()));
}

/// What `garua run` writes to `out.jsonl` for this plan, at full speed.
pub(crate) fn in_one_process(plan: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&plan.replace("rate =", "# rate =")).expect(0, &[]);
    assert!(!scratch.read("out.jsonl").is_empty());
    scratch
}

pub(crate) fn assert_same_rows(cluster: &Cluster, plan: &str) {
    let [got, expected] = [&cluster.scratch, &in_one_process(plan)].map(|it| sorted(it.rows("out.jsonl")));
    let first_difference = got.iter().zip(&expected).find(|(got, expected)| got != expected);
    assert_eq!((got.len(), first_difference), (expected.len(), None));
}

/// The column `n`, from 0.
pub(crate) fn numbers_as_csv(count: u32) -> String {
    ["n\n".to_owned()].into_iter().chain((0..count).map(|n| format!("{n}\n"))).collect()
}
