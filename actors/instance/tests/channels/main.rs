//! Whole plans through the instances' state machines, with faults and moves decided by a seed.

mod world;

use garua_instance::{LogKind, Segment};
use world::{World, Written};

const PLAN: &str = r#"
    [sources.numbers]
    type = "generator"
    count = 500
    rate = 1000
    interval = "100ms"
    set = { key = "hash(n) % 7", at = "to_timestamp_millis(epoch_ms(ts) - hash(n) % 3000)" }
    time = { field = "at", lateness = "1s" }

    [operators.inverse]
    type = "map"
    inputs = ["numbers"]
    set = { share = "100 / (n % 50)" }
    parallelism = 3

    [operators.so_far]
    type = "running"
    inputs = ["inverse"]
    key = ["key"]
    aggregate = { total = "sum(share)" }
    parallelism = 2

    [operators.sliding]
    type = "window"
    inputs = ["so_far"]
    key = ["key"]
    size = "2s"
    slide = "1s"
    aggregate = { records = "count(*)", most = "max(total)" }
    parallelism = 3

    [operators.causes]
    type = "map"
    inputs = ["inverse.rejected", "sliding.rejected"]
    keep = ["stage", "origin"]

    [sinks.totals]
    type = "stdout"
    inputs = ["so_far"]

    [sinks.windows]
    type = "stdout"
    inputs = ["sliding"]

    [sinks.rejects]
    type = "stdout"
    inputs = ["causes"]
"#;

/// Instances of one stage interleave freely. Running totals show any change of order within a key.
fn sorted(mut written: Written) -> Written {
    written.values_mut().for_each(|records| records.sort());
    written
}

#[test]
fn lost_frames_and_moves_of_any_instance_change_no_output() {
    let expected = sorted(World::new(PLAN).finish());
    assert_eq!(expected["totals"].len(), 490);
    assert!(expected["rejects"].len() > 10, "some records are late, beside the 10 divided by zero");

    let mut moves = 0;
    for seed in 1..=10 {
        let mut world = World::with_checkpoints(PLAN, seed);
        world.finish_through(0.025 * seed as f64, 0.0);
        assert!(sorted(world.finish()) == expected, "seed {seed}");
        moves += world.moves;
    }
    assert!(moves > 200, "only {moves} moves");
}

#[test]
fn crashes_at_any_point_of_a_checkpoint_change_no_output() {
    let expected = sorted(World::new(PLAN).finish());
    let mut crashes = 0;
    for seed in 1..=4 {
        let mut world = World::with_checkpoints(PLAN, seed);
        crashes += world.finish_through(0.02 * seed as f64, 0.02);
        assert!(sorted(world.finish()) == expected, "seed {seed}");
    }
    assert!(crashes > 20, "only {crashes} crashes");
}

#[test]
fn checkpoints_save_the_changes_and_keep_about_twice_the_live_state() {
    let plan = r#"
        sources.in = { type = "generator", rate = 2000, noise = 400, set = { key = "n % 10000" } }
        operators.latest = { type = "running", inputs = ["in"], key = ["key"], aggregate = { noise = "last(noise)" } }
        operators.none = { type = "filter", inputs = ["latest"], where = "false" }
        sinks.out = { type = "stdout", inputs = ["none"] }"#;
    let mut world = World::with_checkpoints(plan, 0);
    let latest = world.id("latest");
    while world.instances[&latest].status().keys < 10_000 {
        world.round(0.0, |_| true);
    }
    world.checkpoint();
    let sizes = |world: &World| -> Vec<usize> {
        let of_state =
            world.disk.segments.values().filter(|segment| segment.id.series.kind == LogKind::State);
        of_state.map(Segment::size_bytes).collect()
    };
    let live: usize = sizes(&world).iter().sum();
    for number in 3..150 {
        world.round(0.0, |_| true);
        world.checkpoint();
        let sizes = sizes(&world);
        let (new, all) = (sizes[sizes.len() - 1], sizes.iter().sum::<usize>());
        assert!(new < live / 10 && all < 3 * live, "checkpoint {number}: {new} and {all} bytes for {live}");
    }
    world.crash();
    assert_eq!(world.instances[&latest].status().keys, 10_000);
}

#[test]
fn a_backlog_of_single_records_is_worked_off_in_a_few_steps() {
    let plan = r#"
        sources.numbers = { type = "generator", count = 600, rate = 1000, keep = ["n"] }
        sinks.out = { type = "stdout", inputs = ["numbers"] }"#;
    let mut world = World::new(plan);
    let sink = world.id("out");
    (0..700).for_each(|_| world.round(0.0, |id| id != sink));
    (0..3).for_each(|_| world.round(0.0, |_| true));
    assert_eq!(world.instances[&sink].status().counts.records_out, 600);
    assert_eq!(world.finish()["out"], (0..600).map(|n| format!("[Int({n})]")).collect::<Vec<_>>());
}

#[test]
fn a_stalled_sink_stops_its_source_and_loses_nothing() {
    let plan = r#"
        [sources.numbers]
        type = "generator"
        count = 150000
        [sinks.out]
        type = "stdout"
        inputs = ["numbers"]
    "#;
    let mut world = World::new(plan);
    let (source, sink) = (world.id("numbers"), world.id("out"));
    (0..200).for_each(|_| world.round(0.0, |id| id != sink));

    let status = world.instances[&source].status();
    assert_eq!(status.blocked_by.as_deref(), Some("out[0]"));
    assert!(status.counts.records_out < 60_000, "{status:?}");
    assert_eq!(world.finish()["out"].len(), 150_000);
}

#[test]
fn a_source_far_ahead_in_event_time_waits_for_the_other() {
    let source = r#"type = "generator"
        count = 300000
        interval = "1s"
        time = { field = "ts" }"#;
    let plan = format!(
        r#"
        [sources.fast]
        {source}
        [sources.slow]
        {source}
        [operators.daily]
        type = "window"
        inputs = ["fast", "slow"]
        size = "1d"
        aggregate = {{ records = "count(*)" }}
        [sinks.out]
        type = "stdout"
        inputs = ["daily"]
    "#
    );
    let mut world = World::new(&plan);
    let (slow, daily) = (world.id("slow"), world.id("daily"));
    (0..200).for_each(|_| world.round(0.0, |id| id != slow));

    let status = world.instances[&daily].status();
    assert_eq!(status.watermark_held_by.as_deref(), Some("slow[0]"));
    assert!(status.counts.records_in < 30_000, "{status:?}");
    let days = &world.finish()["out"];
    assert_eq!(days.iter().filter(|day| day.ends_with("Int(172800)]")).count(), 3, "{days:?}");
}
