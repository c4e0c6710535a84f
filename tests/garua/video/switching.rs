//! A stage that cannot reach its rate tries the GPU by itself.

use serde_json::json;

use crate::harness::{Cluster, Process, Scratch, wait_for, wait_until};

/// The stage decodes the frames too, so it is what holds the plan up, and no machine gives it this rate.
const PLAN: &str = r#"
    placement = "r-storm"
    sources.cam = { type = "video", path = "in.mjpeg", loop = true, compress = 80 }
    operators.moving = { type = "background", inputs = ["cam"], min_fps = 1_000_000 }
    operators.things = { type = "blobs", inputs = ["moving"], keep_empty = true, max_blobs = 1 }
    sinks.out = { type = "file", inputs = ["things"], path = "out.jsonl" }
    "#;

fn record(scratch: &Scratch) {
    super::ffmpeg(scratch, "-f lavfi -i testsrc=size=320x240 -frames:v 20 in.mjpeg");
}

#[test]
fn the_events_show_the_bottleneck_the_switch_and_its_outcome_and_no_frame_is_lost() {
    let mut cluster = Cluster::start(&[]);
    cluster.start_node("a", "--listen 127.0.0.1:0 --allow-path . --gpu software");
    assert_eq!(cluster.node("a")["labels"], json!(["gpu"]));
    record(&cluster.scratch);
    cluster.apply("p", PLAN);
    let kinds = wait_for("the outcome", || {
        let events = cluster.get("/v1/events");
        let own = events.as_array().unwrap().iter().filter(|event| event["details"]["stage"] == "moving");
        let own = Vec::from_iter(own.map(|event| (event["kind"].clone(), event["details"].clone())));
        own.iter().any(|(_, details)| details["gpu_fps"].is_number()).then_some(own)
    });
    let switch =
        kinds.iter().position(|(kind, details)| kind == "device-switched" && details["device"] == "gpu");
    assert!(kinds[..switch.unwrap()].iter().any(|(kind, _)| kind == "bottleneck-found"), "{kinds:?}");
    cluster.wait_for_output("out.jsonl");
    assert!(cluster.scratch.rows("out.jsonl").iter().zip(0..).all(|(row, number)| row["n"] == number));
}

#[test]
fn a_plan_that_runs_alone_tries_too_and_says_when_there_is_no_gpu() {
    let scratch = Scratch::new();
    record(&scratch);
    let run = Process::start(scratch.write("p.toml", PLAN).command("run p.toml --gpu none"));
    wait_until("the try", || run.stderr().contains("cannot switch to a GPU: `--gpu none` forbids it"));
    run.interrupt().expect(0, &[]);
}
