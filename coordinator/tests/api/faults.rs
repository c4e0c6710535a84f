//! Panics, and nodes and coordinators that go away.

use std::net::TcpListener;

use garua_coordinator::api::{InstanceState, LogQuery, NodeStatus, OperationState, PlanState};

use crate::cluster::{Cluster, counted, counting, gated, instance, refused, wait_for};
use crate::stages::ClosedGate;

#[test]
fn a_panic_fails_its_plan_and_spares_its_node_and_other_plans() {
    let cluster = Cluster::start(&["a"]);
    cluster.put("good", &counting("rate = 200", "")).unwrap();
    let bad = "[sources.in]\ntype = 'generator'\n[operators.boom]\ntype = 'panic'\ninputs = ['in']\n\
               [sinks.out]\ntype = 'gated'\ngate = ''\ninputs = ['boom']";
    cluster.put("bad", bad).unwrap();
    let plan = cluster.await_state("bad", PlanState::Failed);
    let reason = plan.reason.as_deref().unwrap();
    assert!(reason.contains("`boom` failed on node `a`") && reason.contains("own fault"), "{reason}");
    assert_eq!((instance(&plan, "boom").state, &plan.ended_at), (InstanceState::Failed, &None));
    assert!(cluster.event_kinds("bad").contains(&"region-restarted".to_owned()));
    cluster.await_flow("good");
    cluster.await_state("good", PlanState::Running);
}

#[test]
fn data_flows_without_the_coordinator_which_then_picks_its_plans_up() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.put("done", &counting("count = 3", "").replace("out.csv", "done.csv")).unwrap();
    let done = cluster.await_state("done", PlanState::Finished);
    let run = cluster.put("p", &counting("count = 50000\nrate = 200", "start_on = 'b'")).unwrap().run;

    cluster.stop_coordinator();
    let written = cluster.lines("a", "out.csv").len();
    wait_for("records flow", || (cluster.lines("a", "out.csv").len() > written + 10).then_some(()));
    cluster.start_coordinator();

    assert_eq!(cluster.plan("done").unwrap().ended_at, done.ended_at);
    assert_eq!(cluster.outcome(&cluster.migrate("p", "sum", 0, "a").unwrap()).state, OperationState::Done);
    cluster.set_rate("p", "numbers", None).unwrap();
    assert_eq!(cluster.await_state("p", PlanState::Finished).run, run);
    assert!(cluster.lines("a", "out.csv") == counted(50_000));
    assert!(cluster.put("done", &gated("", "a")).unwrap().run > run);
}

#[test]
fn moves_settle_across_a_restart_of_the_coordinator() {
    let mut cluster = Cluster::start(&["a", "b", "c"]);
    cluster.put("p", &gated("restart", "a")).unwrap();
    let gate = ClosedGate::new("restart");
    let asked = ["b", "c"].map(|to| cluster.migrate("p", "out", 0, to).unwrap());
    wait_for("the move is under way", || gate.is_reached().then_some(()));
    cluster.stop_coordinator();
    drop(gate);
    cluster.start_coordinator();
    for operation in asked.map(|operation| cluster.outcome(&operation)) {
        assert!(operation.state == OperationState::Done && operation.state_bytes.is_some(), "{operation:?}");
    }
    assert_eq!(instance(&cluster.plan("p").unwrap(), "out").node, "c");
    cluster.await_flow("p");
}

#[test]
fn a_move_settles_when_its_target_or_its_host_goes_away() {
    let mut cluster = Cluster::start(&["a", "b", "c"]);
    let to = "c";
    for gone in ["c", "b"] {
        cluster.put("p", &gated("death", "b")).unwrap();
        let gate = ClosedGate::new("death");
        let operation = cluster.migrate("p", "out", 0, to).unwrap();
        wait_for("the move is under way", || gate.is_reached().then_some(()));
        // A node waits for what it is opening before it stops, but has hung up by then.
        std::thread::scope(|scope| {
            let client = (*cluster).clone();
            scope.spawn(move || {
                wait_for("it is missed", || {
                    client.nodes().unwrap().iter().find(|it| it.status != NodeStatus::Up).map(drop)
                });
                drop(gate);
            });
            cluster.stop_node(gone);
        });
        cluster.start_node(gone);
        let state = cluster.outcome(&operation).state;
        cluster.await_flow("p");
        let node = instance(&cluster.await_state("p", PlanState::Running), "out").node.clone();
        assert!(state == OperationState::Failed || node == to, "{state} with the instance on {node}");
        cluster.delete("p").unwrap();
    }
}

#[test]
fn a_plan_waits_for_a_node_that_it_cannot_do_without() {
    let mut cluster = Cluster::start(&["a", "b"]);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let listening = format!(
        "[sources.in]\ntype = 'tcp'\nlisten = '{port}'\nformat = 'json'\nstart_on = 'a'\n\
         [sinks.out]\ntype = 'gated'\ngate = ''\ninputs = ['in']\nstart_on = 'b'"
    );
    cluster.put("p", &gated("", "b").replace("start_on = 'b'", "place = { node = 'b' }")).unwrap();
    cluster.put("deleted", &listening).unwrap();
    cluster.stop_node("b");
    let plan = wait_for("it is down", || {
        Some(cluster.plan("p").unwrap()).filter(|plan| plan.reason.as_deref() == Some("node `b` is down"))
    });
    assert_eq!((plan.state, instance(&plan, "out").state), (PlanState::Degraded, InstanceState::Unreachable));
    assert_eq!(cluster.nodes().unwrap()[1].status, NodeStatus::Down);
    refused(cluster.migrate("p", "numbers", 0, "b"), 409, "node `b` is down");
    refused(cluster.put("q", &gated("", "b")), 422, "node `b` is down");
    cluster.delete("deleted").unwrap();
    TcpListener::bind(port).unwrap();

    cluster.start_node("b");
    cluster.await_state("p", PlanState::Running);
    cluster.await_flow("p");
    let events = cluster.events(None, LogQuery::default()).unwrap();
    let of_node: Vec<_> = events
        .iter()
        .filter(|event| event.node.as_deref() == Some("b") && event.kind.starts_with("node-"))
        .map(|it| &it.kind)
        .collect();
    assert_eq!(of_node[of_node.len() - 2..], ["node-down", "node-up"]);
    let runs = || std::fs::read_dir(cluster.folder("data-b").join("store/runs")).unwrap().count();
    wait_for("the deleted plan's files are gone", || (runs() == 1).then_some(()));
}
