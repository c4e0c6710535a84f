//! Shops that stop selling while others go on.

use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::with_shops;
use crate::harness::wait_until;

#[test]
fn the_last_window_of_a_shop_that_falls_quiet_reaches_the_core_before_that_passes_it_over() {
    let cluster = with_shops(&[("early", ""), ("late", "")]);
    let sell = |site: &str, cents: u64, ahead_ms: u128| {
        let ts = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() + ahead_ms;
        let path = cluster.scratch.path(&format!("{site}/in.jsonl"));
        let mut file = std::fs::File::options().append(true).create(true).open(path).unwrap();
        file.write_all(format!("{{\"ts\":{ts},\"cents\":{cents}}}\n").as_bytes()).unwrap();
    };
    sell("early", 700, 0);
    sell("late", 0, 0);
    cluster.apply(
        "p",
        r#"checkpoint_every = "100ms"
           sources.in = { type = "file", each.label = "shop", path = "in.jsonl", follow = true, schema = { ts = "timestamp", cents = "int" }, time = { field = "ts", idle_after = "500ms" } }
           operators.sums = { type = "window", each.label = "shop", inputs = ["in"], size = "1s", aggregate.cents = "sum(cents)" }
           operators.totals = { type = "window", inputs = ["sums"], size = "1s", aggregate.cents = "sum(cents)" }
           sinks.out = { type = "file", inputs = ["totals"], path = "out.jsonl" }"#,
    );
    // Its watermark, and so the core's, is then past the first window of both.
    sell("late", 0, 10_000);
    wait_until("a total", || !cluster.scratch.rows("out.jsonl").is_empty());
    let cents = |row: &Value| row["cents"].as_u64().unwrap();
    assert_eq!(cluster.scratch.rows("out.jsonl").iter().map(cents).sum::<u64>(), 700);
}
