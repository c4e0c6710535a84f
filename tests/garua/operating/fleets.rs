//! Several people at one plan with `each`.

use serde_json::{Value, json};

use super::Caller;
use crate::harness::Cluster;

#[test]
fn two_people_cannot_overwrite_each_other_in_a_plan_with_each() {
    let cluster = Cluster::start(&["cloud"]);
    let [ann, bob] = ["ann", "bob"].map(|name| Caller::account(&cluster, name, "operator"));
    // Only its shares differ, so its core keeps its first version.
    let version = |rate: u32| {
        json!(format!(
            "sources.in = {{ type = 'generator', each.label = 'shop', rate = {rate} }}
             sinks.out = {{ type = 'file', inputs = ['in'], path = 'out.jsonl' }}"
        ))
    };
    let (put, tag) =
        ("PUT /v1/plans/p", || ann.send("GET /v1/plans/p", Value::Null).headers()["etag"].clone());
    let created = ann.with("if-none-match", "*").send(put, version(1));
    assert_eq!(created.headers()["etag"], tag());
    let first = created.headers()["etag"].to_str().unwrap();
    bob.with("if-none-match", "*").is_refused(412, "exists already", put, version(2));
    bob.is_refused(428, "version 1 of plan `p` was applied by `ann`", put, version(2));
    assert_eq!(bob.with("if-match", first).expect(200, put, version(2))["version"], 2);

    ann.with("if-match", first).is_refused(412, "by `bob`", put, version(3));
    ann.expect(428, "POST /v1/plans/p/rollback", Value::Null);
    ann.with("if-match", first).is_refused(412, "by `bob`", "DELETE /v1/plans/p", Value::Null);
    ann.with("if-match", tag().to_str().unwrap()).send("DELETE /v1/plans/p", Value::Null);
    ann.with("if-match", first).is_refused(412, "has been deleted", put, version(3));
}
