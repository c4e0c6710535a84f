//! A change that goes to some sites first.

use serde_json::{Value, json};

use super::{share, with_shops};
use crate::harness::{Cluster, Finished, field, wait_for, wait_until};

fn apply(cluster: &Cluster, expression: &str, flags: &str) -> Finished {
    let plan = format!(
        r#"checkpoint_every = "100ms"
           sources.in = {{ type = "generator", each.label = "shop", rate = 200, keep = ["n"] }}
           operators.work = {{ type = "map", each.label = "shop", inputs = ["in"], set.m = "{expression}" }}
           sinks.out = {{ type = "file", inputs = ["work"], path = "out.jsonl" }}"#
    );
    cluster.apply_file(&plan, flags)
}

fn versions(cluster: &Cluster) -> Value {
    field(cluster.get("/v1/plans/p")["sites"].as_array().unwrap(), "version")
}

fn halted(cluster: &Cluster) -> String {
    wait_for("the halt", || cluster.get("/v1/plans/p")["rollout"]["halted"].as_str().map(String::from))
}

#[test]
fn a_rollout_halts_on_rising_rejects_and_on_a_failure_and_can_be_rolled_back_or_continued() {
    let mut cluster = with_shops(&[("a", "--var k=1"), ("b", "--label canary --var k=2"), ("c", "")]);
    apply(&cluster, "n", "--rollout canary").expect(2, &["only a change is rolled out"]);
    apply(&cluster, "n", "").expect(0, &[]);
    apply(&cluster, "n + 1", "--rollout canry").expect(2, &["no site of the plan has the label"]);

    apply(&cluster, "n / (n % 2)", "--rollout canary --watch 1h").expect(0, &[]);
    assert!(halted(&cluster).starts_with("site `b` rejects"));
    cluster.restart_coordinator();
    cluster.wait_for_nodes();
    // If the halt had not reached the disk, it is found again.
    halted(&cluster);
    assert!(cluster.garua("status p").stdout.contains("halted; use `garua continue`"));
    assert_eq!(versions(&cluster), json!([1, 2, 1]));
    cluster.garua("rollback p").expect(0, &[]);
    assert_eq!(
        (versions(&cluster), &cluster.get("/v1/plans/p")["rollout"]),
        (json!([3, 3, 3]), &Value::Null)
    );

    // The first wave does well, and the second has the site that lacks the variable.
    let foreseen = apply(&cluster, "n + ${site.k}", "--dry-run").stdout;
    assert!(foreseen.contains("changed `work`") && foreseen.contains("site `c` would fail"), "{foreseen}");
    apply(&cluster, "n + ${site.k}", "--rollout 30%,100% --watch 200ms").expect(0, &[]);
    assert!(halted(&cluster).contains("site `c` has no variable `k`"));
    assert_eq!(share(&cluster.get("/v1/plans/p"), "c")["state"], "running");
    cluster.garua("site c --var k=3").expect(0, &[]);
    cluster.garua("continue p").expect(0, &[]);
    wait_until("all sites to have it", || versions(&cluster) == json!([4, 4, 4]));
    cluster.garua("continue p").expect(1, &["is not being rolled out"]);
    assert!(cluster.garua("versions p 2").stdout.contains("n / (n % 2)"));
}

#[test]
fn a_rollback_passes_over_the_versions_of_rollouts_that_never_ended() {
    let cluster = with_shops(&[("a", "--label canary"), ("b", "")]);
    apply(&cluster, "n + 1", "").expect(0, &[]);
    for unproven in ["n + 2", "n + 3"] {
        apply(&cluster, unproven, "--rollout canary --watch 1h").expect(0, &[]);
    }
    assert_eq!(versions(&cluster), json!([3, 1]));
    cluster.garua("rollback p").expect(0, &[]);
    assert_eq!(versions(&cluster), json!([4, 4]));
    assert!(cluster.garua("versions p 4").stdout.contains("n + 1"));
}
