//! Moving instances.

use std::fs;

use garua_coordinator::api::{OperationState, PlanState};

use crate::cluster::{Cluster, counted, counting, gated, instance, refused, wait_for};
use crate::stages::ClosedGate;

#[test]
fn twenty_moves_asked_for_at_once_take_turns_and_lose_nothing() {
    let cluster = Cluster::start(&["a", "b", "x"]);
    cluster.put("p", &counting("count = 50000\nrate = 200", "")).unwrap();
    let targets = ["b", "x", "x", "a"].into_iter().cycle().take(21);
    let asked: Vec<_> = targets.map(|to| cluster.migrate("p", "sum", 0, to).unwrap()).collect();
    let mut at = Some("a".to_owned());
    for operation in asked.iter().map(|operation| cluster.outcome(operation)) {
        assert_eq!((operation.state, &operation.from), (OperationState::Done, &at), "{operation:?}");
        assert_eq!(operation.state_bytes.unwrap() > 0, operation.to != at);
        at = operation.to;
    }
    assert_eq!(instance(&cluster.plan("p").unwrap(), "sum").node, "b");
    assert_eq!(cluster.migrate("p", "sum", 0, "b").unwrap().state, OperationState::Done);
    assert_eq!(cluster.event_kinds("p")[1..], ["move-started", "move-done"].repeat(16));

    // At its first rate it would take minutes, so the new one has to reach the source as it moves.
    cluster.migrate("p", "numbers", 0, "b").unwrap();
    cluster.set_rate("p", "numbers", None).unwrap();
    cluster.await_state("p", PlanState::Finished);
    assert!(cluster.lines("a", "out.csv") == counted(50_000));
    refused(cluster.migrate("p", "sum", 0, "a"), 409, "not running");
}

#[test]
fn a_move_that_cannot_be_made_is_refused_with_the_reason() {
    let cluster = Cluster::start(&["a", "x", "y"]);
    cluster.put("p", &counting("rate = 10", "start_on = 'x'")).unwrap();
    let tcp = "[sources.in]\ntype = 'tcp'\nlisten = '127.0.0.1:0'\nformat = 'json'\nstart_on = 'a'\n\
               [sinks.out]\ntype = 'gated'\ngate = ''\ninputs = ['in']";
    cluster.put("tcp", tcp).unwrap();
    let cases = [
        ("q", "sum", 0, "a", 404, "no plan"),
        ("p", "summ", 0, "a", 404, "did you mean `sum`"),
        ("p", "sum", 1, "a", 404, "no instance 1"),
        ("p", "sum", 0, "nobody", 422, "no node \"nobody\""),
        ("p", "out", 0, "x", 422, "`place`"),
        ("tcp", "in", 0, "x", 422, "cannot move, because"),
    ];
    for (plan, stage, index, to, status, words) in cases {
        refused(cluster.migrate(plan, stage, index, to), status, words);
    }
}

#[test]
fn a_move_that_the_target_refuses_is_cancelled_and_the_plan_goes_on() {
    let cluster = Cluster::start(&["a", "b"]);
    fs::write(cluster.folder("a").join("in.csv"), format!("n\n{}", "1\n".repeat(100_000))).unwrap();
    let plan = "[sources.in]\ntype = 'file'\npath = 'in.csv'\nrate = 100\n\
                [sinks.out]\ntype = 'gated'\ngate = ''\ninputs = ['in']";
    cluster.put("p", plan).unwrap();
    let operation = cluster.outcome(&cluster.migrate("p", "in", 0, "b").unwrap());
    assert!(operation.error.as_ref().unwrap().contains("in.csv"), "{operation:?}");
    assert_eq!(cluster.event_kinds("p"), ["plan-applied", "move-started", "move-cancelled"]);
    cluster.await_flow("p");
    assert_eq!(instance(&cluster.plan("p").unwrap(), "in").node, "a");
}

#[test]
fn queued_moves_are_bounded_checked_again_and_failed_by_a_delete() {
    let cluster = Cluster::start(&["a", "x", "y"]);
    cluster.put("p", &gated("queue", "a")).unwrap();
    let gate = ClosedGate::new("queue");
    let first = cluster.migrate("p", "out", 0, "x").unwrap();
    wait_for("the move is under way", || gate.is_reached().then_some(()));
    let overtaken = cluster.migrate("p", "numbers", 0, "y").unwrap();
    cluster.drain("y", None).unwrap();
    drop(gate);
    assert_eq!(cluster.outcome(&first).state, OperationState::Done);
    assert!(cluster.outcome(&overtaken).error.unwrap().contains("draining"));

    let gate = ClosedGate::new("queue");
    let mut asked = vec![cluster.migrate("p", "out", 0, "a").unwrap()];
    wait_for("the move is under way", || gate.is_reached().then_some(()));
    asked.extend((0..128).map(|_| cluster.migrate("p", "out", 0, "x").unwrap()));
    refused(cluster.migrate("p", "out", 0, "x"), 409, "limit of 128 operations");
    cluster.delete("p").unwrap();
    assert!(
        asked
            .iter()
            .all(|operation| cluster.operation(operation.id).unwrap().state == OperationState::Failed)
    );
}

#[test]
fn a_running_move_is_cancelled_unless_its_handover_has_begun() {
    let cluster = Cluster::start(&["a", "b"]);
    cluster.put("p", &gated("cancel", "a")).unwrap();
    let gate = ClosedGate::new("cancel");
    let held = cluster.migrate("p", "out", 0, "b").unwrap();
    wait_for("the handover is under way", || gate.is_reached().then_some(()));
    assert_eq!(cluster.cancel(held.id).unwrap().state, OperationState::Running);
    drop(gate);
    assert_eq!(cluster.outcome(&held).state, OperationState::Done);

    let mut at = "b";
    for _ in 0..20 {
        let to = if at == "a" { "b" } else { "a" };
        let asked = cluster.migrate("p", "out", 0, to).unwrap();
        let _ = cluster.cancel(asked.id);
        match cluster.outcome(&asked).state {
            OperationState::Done => at = to,
            state => assert_eq!(state, OperationState::Cancelled),
        }
        assert_eq!(instance(&cluster.plan("p").unwrap(), "out").node, at);
    }
    assert!(cluster.event_kinds("p").iter().any(|kind| kind == "move-cancelled"));
    cluster.await_flow("p");
}

#[test]
fn a_drain_goes_on_after_a_restart_of_the_coordinator() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.put("p", &gated("drain", "a")).unwrap();
    let gate = ClosedGate::new("drain");
    let drain = cluster.drain("a", None).unwrap();
    wait_for("its last move is under way", || gate.is_reached().then_some(()));
    assert_eq!(cluster.drain("a", None).unwrap().id, drain.id);
    cluster.stop_coordinator();
    cluster.start_coordinator();
    drop(gate);
    let ended = cluster.outcome(&drain);
    assert_eq!((ended.state, ended.moved), (OperationState::Done, Some(2)), "{ended:?}");
    assert_eq!(cluster.plan("p").unwrap().regions[0].leader, "b");
}
