//! Applying, watching and deleting plans.

use std::fs;
use std::net::TcpListener;

use garua_coordinator::api::{InstanceState, LogQuery, PlanState};

use crate::cluster::{Cluster, counted, counting, instance, refused, wait_for};

fn copying(source: &str, sink: &str) -> String {
    format!("[sources.in]\ntype = 'file'\n{source}\n[sinks.out]\ntype = 'file'\ninputs = ['in']\n{sink}\n")
}

#[test]
fn a_plan_runs_across_nodes_and_keeps_its_last_status() {
    let cluster = Cluster::start(&["a", "x"]);
    let nodes = cluster.nodes().unwrap();
    let seen = nodes.iter().map(|node| (&*node.site, node.dial_only, node.address.is_some()));
    assert!(seen.eq([("site-a", false, true), ("site-x", true, false)]));

    cluster.put("p", &counting("count = 1000", "place = { label = 'label-x' }")).unwrap();
    let plan = cluster.await_state("p", PlanState::Finished);
    assert_eq!(cluster.lines("a", "out.csv"), counted(1000));
    let (sum, out) = (instance(&plan, "sum"), instance(&plan, "out"));
    assert_eq!(
        (&*sum.node, sum.state, sum.records_in, sum.records_out),
        ("x", InstanceState::Finished, 1000, 1000)
    );
    assert!(out.latency_ms.is_some() && out.latency_buckets.is_none() && sum.latency_ms.is_none());
    assert!(plan.started_at.is_some() && plan.ended_at.is_some());

    let buckets =
        instance(&cluster.plan_with_histograms("p").unwrap(), "out").latency_buckets.clone().unwrap();
    assert_eq!(buckets.iter().map(|(_, count)| count).sum::<u64>(), 1000);
    assert_eq!(cluster.plans().unwrap()[0].state, PlanState::Finished);
    let metrics = cluster.metrics().unwrap();
    assert!(metrics.contains("garua_plan_state{plan=\"p\",state=\"finished\"} 1\n"));
    let site = format!("site-{}", instance(&plan, "out").node);
    let series =
        format!(r#"garua_instance_records_out_total{{plan="p",stage="out",index="0",site="{site}"}}"#);
    assert!(metrics.contains(&format!("{series} 1000\n")), "{metrics}");

    assert_eq!(cluster.event_kinds("p"), ["plan-applied", "plan-finished"]);
    let page = cluster.events(None, LogQuery { after: Some(1), limit: Some(2), before: None }).unwrap();
    assert!(page.iter().map(|event| event.id).eq([2, 3]));
}

#[test]
fn applying_again_changes_nothing_changes_the_run_or_starts_another() {
    let cluster = Cluster::start(&["a"]);
    let endless = counting("rate = 100", "");
    let first = cluster.put("p", &endless).unwrap().run;
    assert_eq!(cluster.put("p", &endless).unwrap().run, first);
    refused(cluster.put("p", &counting("rate = 100", "colour = 1")), 422, "colour");
    cluster.await_flow("p");
    assert_eq!(cluster.plan("p").unwrap().run, first);

    let brief = counting("count = 3", "").replace("out.csv", "brief.csv");
    let changed = cluster.put("p", &counting("rate = 200", "")).unwrap();
    assert_eq!((changed.run, changed.version), (first, 2));
    cluster.delete("p").unwrap();
    for run in [first + 1, first + 2] {
        assert_eq!(cluster.put("p", &brief).unwrap().run, run);
        cluster.await_state("p", PlanState::Finished);
    }
    assert_eq!(cluster.lines("a", "brief.csv"), [&counted(3)[..], &counted(3)[1..]].concat());
    let kinds = "plan-applied change-started change-done plan-stopped plan-deleted";
    assert_eq!(
        cluster.event_kinds("p").join(" "),
        kinds.to_owned() + &" plan-applied plan-finished".repeat(2)
    );
    cluster.delete("p").unwrap();
    refused(cluster.plan("p"), 404, "no plan");
}

#[test]
fn a_plan_that_is_wrong_or_fits_no_node_is_refused_before_anything_runs() {
    let cluster = Cluster::start(&["a", "x", "y"]);
    let problem =
        refused(cluster.put("p", &counting("", "").replace("['k']", "['kk']")), 422, "line 10, stage `sum`");
    assert_eq!(problem.line, Some(10));
    assert_eq!([problem.stage, problem.key, problem.fix].map(Option::unwrap)[..2], ["sum", "key"]);

    fs::write(cluster.folder("a").join("in.csv"), "n\n1\n").unwrap();
    let cases = [
        (format!("name = 'q'\n{}", counting("", "")), "the URL names `p`"),
        (counting("", "place = { site = 'site-b' }"), "no node matches site `site-b`"),
        (counting("", "start_on = 'nobody'"), "there is no node \"nobody\""),
        (counting("", "start_on = 'a'\nplace = { node = 'x' }"), "does not satisfy `place`"),
        (copying("path = 'missing.csv'", "path = 'out.csv'"), "no node can run it"),
        (copying("path = 'missing.csv'", "path = 'out.csv'\nformat = 'xml'"), "stage `out`, key `format`"),
        (copying("path = 'in.csv'", "path = '../out.csv'"), "--allow-path"),
        (copying("path = 'in.csv'", "path = 'in.csv'"), "the source `in` uses"),
    ];
    for (plan, words) in cases {
        refused(cluster.put("p", &plan), 422, words);
    }
    assert!(cluster.plans().unwrap().is_empty() && !cluster.folder("a").join("out.csv").exists());
    refused(Cluster::start(&[]).put("p", &copying("path = 'a.csv'", "path = 'b.csv'")), 422, "no node is up");
}

#[test]
fn a_source_goes_to_its_files_and_its_rejects_outlast_the_run() {
    let cluster = Cluster::start(&["a", "b"]);
    let records = format!("{{\"n\": \n{}", "{\"n\": 1}\n".repeat(500));
    fs::write(cluster.folder("b").join("in.jsonl"), records).unwrap();
    let plan =
        cluster.put("p", &copying("path = 'in.jsonl'\nrate = 1\nparallelism = 2", "path = 'out.jsonl'"));
    assert!(plan.unwrap().instances.iter().all(|instance| instance.node == "b"));
    let while_running = wait_for("a record is rejected", || cluster.rejected("p").unwrap().pop());
    assert!(while_running.stage == "in" && while_running.origin.ends_with("in.jsonl:1"), "{while_running:?}");

    refused(cluster.set_rate("p", "out", Some(5.0)), 422, "not a source");
    refused(cluster.set_rate("p", "in", Some(-1.0)), 422, "a rate of -1");
    refused(cluster.set_rate("p", "inn", None), 404, "did you mean `in`");
    // At its first rate it would take minutes.
    cluster.set_rate("p", "in", None).unwrap();
    cluster.await_state("p", PlanState::Finished);
    assert_eq!(cluster.lines("b", "out.jsonl").len(), 500);
    assert_eq!(cluster.rejected("p").unwrap(), [while_running]);
    refused(cluster.set_rate("p", "in", None), 409, "not running");
}

#[test]
fn a_node_that_cannot_open_its_share_stops_the_run_everywhere() {
    let cluster = Cluster::start(&["a", "b"]);
    let [free, taken] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let plan = format!(
        "[sources.in]\ntype = 'tcp'\nlisten = '{}'\nformat = 'json'\nstart_on = 'a'\n\
         [sinks.out]\ntype = 'tcp'\nlisten = '{}'\nformat = 'json'\ninputs = ['in']\nstart_on = 'b'\n",
        free.local_addr().unwrap(),
        taken.local_addr().unwrap()
    );
    drop(free);
    refused(cluster.put("p", &plan), 422, "on node `b`");
    refused(cluster.plan("p"), 404, "no plan");
    // Each of these needs the ports that the run before had.
    drop(taken);
    cluster.put("p", &plan).unwrap();
    cluster.put("p", &format!("{plan}# changed")).unwrap();
    cluster.delete("p").unwrap();
    cluster.put("q", &plan).unwrap();
}
