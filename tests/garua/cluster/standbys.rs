//! A standby takes over from a real node process.

use serde_json::json;

use crate::harness::plans::{CHAIN, assert_same_rows};
use crate::harness::{Cluster, LISTENING, wait_for};

#[test]
fn a_standby_at_another_site_takes_over_and_is_followed_by_another() {
    let mut cluster = Cluster::start(&["milan1"]);
    let plan = CHAIN.replacen("parallelism = 2", "recover_within = '5s'\nstart_on = 'milan1'", 1);
    cluster.apply("p", &plan);
    assert!(cluster.get("/v1/plans/p")["notes"].to_string().contains("`smooth` has no standby"));
    for name in ["milan2", "turin1", "turin2"] {
        cluster.start_node(name, LISTENING);
    }
    let ready_at = |cluster: &Cluster, site: &str| {
        wait_for("a standby", || {
            let standby = cluster.instance("p", "smooth", 0)["standby"].clone();
            standby["node"]
                .as_str()
                .filter(|node| node.starts_with(site) && standby["ready"] == true)
                .map(String::from)
        })
    };
    let standby = ready_at(&cluster, "turin");
    assert_eq!(cluster.instance("p", "sessions", 0)["standby"], json!(null));
    wait_for("a second holder", || cluster.get("/v1/plans/p")["regions"][0]["holders"].get(1).cloned());
    cluster.wait_for_progress("p", "sessions", 0);

    cluster.nodes.remove("milan1");
    ready_at(&cluster, "milan");
    assert_eq!(cluster.instance("p", "smooth", 0)["node"], standby);
    assert!(cluster.nodes[&standby].stderr().contains("goes on from its standby"));
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, &plan);
}
