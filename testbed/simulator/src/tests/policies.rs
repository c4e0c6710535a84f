//! Tests of what a plan asks for when a site or a sink falls behind, of the backlog then, and of its pace.

use garua_instance::{Counts, LogKind};
use garua_record::time::SECOND;
use garua_region::FileName;

use crate::dice::Dice;
use crate::faults::{Fault, Planned, Victim};
use crate::scenario::Scenario;
use crate::world::World;

const AT_A: Victim = Victim::Node(1);

/// It reads for 30 s.
fn source(name: &str, site: &str, noise_bytes: usize) -> String {
    format!(
        r#"sources.{name} = {{ type = "generator", count = 300, rate = 10, interval = "100ms", time = {{ field = "ts" }}, set = {{ key = "0", noise = "repeat('0123456789', {})" }}, place = {{ site = "{site}" }} }}
"#,
        noise_bytes / 10
    )
}

/// One node at each site, with these faults from 3 s to 25 s.
fn scenario(plan: String, faults: &[Fault]) -> Scenario {
    let faults = faults.iter().map(|fault| Planned::new(*fault, AT_A, 3 * SECOND, 22 * SECOND)).collect();
    Scenario { faults, calm_at: 3 * SECOND, ..Scenario::calm(plan, [1, 1, 1]) }
}

fn counts(world: &World<'_>, stage: &str) -> Counts {
    let position = world.agenda.graph.position(stage).unwrap() as u32;
    world.statuses().find(|(id, ..)| id.stage == position).unwrap().2.counts
}

/// The counts of `stages` just before the faults end, and once the plan has finished and passed its checks.
fn run<const N: usize>(scenario: &Scenario, stages: [&str; N]) -> [[Counts; N]; 2] {
    let mut world = World::new(scenario, Dice::new(1), false);
    world.run_until(24 * SECOND).unwrap();
    let during = stages.map(|stage| counts(&world, stage));
    world.run().unwrap();
    [during, stages.map(|stage| counts(&world, stage))]
}

#[test]
fn event_time_waits_for_a_cut_off_site_only_as_long_as_the_plan_says() {
    let plan = source("at_a", "a", 0)
        + &source("at_b", "b", 0)
        + r#"operators.seconds = { type = "window", inputs = ["at_a", "at_b"], key = ["key"], size = "1s", aggregate = { records = "count(*)" } }
        sinks.out = { type = "file", path = "out.jsonl", inputs = ["seconds"] }"#;
    let [[during], [after]] = run(&scenario(plan.clone(), &[Fault::CutSite]), ["seconds"]);
    assert!(during.records_out <= 3, "{during:?}");
    assert_eq!((after.records_out, after.late), (30, 0));

    let [[during], [after]] =
        run(&scenario(format!("wait_for_sites = '5s'\n{plan}"), &[Fault::CutSite]), ["seconds"]);
    assert!(during.records_out >= 20, "{during:?}");
    assert_eq!((after.records_in, after.records_out), (600, 30));
    assert!((180..240).contains(&after.late), "{after:?}");
}

#[test]
fn a_quiet_site_that_can_be_reached_is_waited_for() {
    let plan = source("at_a", "a", 0).replace("count = 300, rate = 10", "count = 3, rate = 0.1")
        + &source("at_b", "b", 0)
        + r#"operators.seconds = { type = "window", inputs = ["at_a", "at_b"], key = ["key"], size = "1s", aggregate = { records = "count(*)" } }
        sinks.out = { type = "file", path = "out.jsonl", inputs = ["seconds"] }"#;
    let [[during], [after]] = run(&scenario(format!("wait_for_sites = '1s'\n{plan}"), &[]), ["seconds"]);
    assert_eq!((during.records_out, after.records_out, after.late), (0, 30, 0));
}

#[test]
fn a_site_with_a_full_disk_waits_or_drops_as_the_plan_says() {
    let plan = source("numbers", "a", 50_000)
        + r#"sinks.near = { type = "file", path = "near.jsonl", inputs = ["numbers"], place = { site = "a" } }
        sinks.far = { type = "file", path = "far.jsonl", inputs = ["numbers"], place = { site = "b" } }"#;
    let (full, stages) = ([Fault::CutSite, Fault::ExceedBudget], ["numbers", "near", "far"]);

    let [[_, near, _], [_, _, far]] = run(&scenario(plan.clone(), &full[..1]), stages);
    assert!(near.records_out > 200 && far.records_out == 300, "with room it spools: {near:?}, {far:?}");

    let [[_, near, _], [_, _, far]] = run(&scenario(plan.clone(), &full), stages);
    assert!(near.records_out < 150 && far.records_out == 300, "without, it waits: {near:?}, {far:?}");

    let [[_, during, _], [numbers, near, far]] =
        run(&scenario(format!("when_full = 'drop'\n{plan}"), &full), stages);
    assert!(during.records_out > 200 && numbers.dropped > 100, "{during:?}, {numbers:?}");
    assert_eq!((near.records_out, far.records_out + numbers.dropped), (300, 300));
}

#[test]
fn a_stalled_sink_blocks_spools_or_drops_as_it_says() {
    let stalled = |when_full: &str| {
        let sink =
            format!(r#"sinks.out = {{ type = "stdout", inputs = ["numbers"], when_full = "{when_full}" }}"#);
        run(&scenario(source("numbers", "a", 50_000) + &sink, &[Fault::StallSink]), ["numbers", "out"])
    };
    let [[numbers, _], [_, out]] = stalled("block");
    assert!(numbers.records_out < 150 && out.records_out == 300, "{numbers:?}, {out:?}");

    let [[numbers, _], [_, out]] = stalled("spool");
    assert!(numbers.records_out > 220 && out.records_out == 300, "{numbers:?}, {out:?}");

    let [[numbers, _], [_, out]] = stalled("drop");
    assert!(numbers.records_out > 220 && (200..=220).contains(&out.dropped), "{numbers:?}, {out:?}");
    assert_eq!(out.records_out + out.dropped, 300);
}

#[test]
fn a_damaged_file_deep_in_a_backlog_costs_only_its_own_records() {
    let plan = "checkpoint_every = '10ms'\n".to_owned()
        + &source("numbers", "a", 70_000).replace("count = 300, rate = 10", "count = 420, rate = 20")
        + r#"sinks.out = { type = "file", path = "out.jsonl", inputs = ["numbers"], place = { site = "b" }, when_full = "spool" }"#;
    let scenario = scenario(plan, &[Fault::CutSite]);
    let mut world = World::new(&scenario, Dice::new(1), false);
    world.run_until(24 * SECOND).unwrap();
    let mut files = world.nodes[1].disk.files();
    let is_journal =
        |name: &FileName| matches!(name, FileName::Segment(id) if id.series.kind == LogKind::Journal(0));
    let name = files.all.keys().copied().filter(is_journal).nth(300).unwrap();
    files.damage(name);
    drop(files);
    world.hurt.damage(1, 0);
    world.run().unwrap();
    assert_eq!((counts(&world, "numbers").lost, counts(&world, "out").records_out), (1, 419));
}

#[test]
fn a_source_keeps_its_pace_through_changes() {
    let plan = source("numbers", "a", 0).replace(r#"key = "0""#, r#"key = "n % 40""#)
        + r#"operators.totals = { type = "running", inputs = ["numbers"], key = ["key"], aggregate = { seen = "count(*)" } }
        sinks.out = { type = "file", path = "out.jsonl", inputs = ["totals"], place = { site = "b" } }"#;
    for do_sources_repeat in [true, false] {
        // A source does wait for a commit that takes longer than its notice.
        let calm = Scenario { slow_disk_chance: 0.0, ..Scenario::calm(plan.clone(), [2, 1, 1]) };
        let scenario =
            Scenario { change_every: Some(SECOND), calm_at: 28 * SECOND, do_sources_repeat, ..calm };
        let mut world = World::new(&scenario, Dice::new(1), false);
        // A record is due every 100 ms.
        let read = Vec::from_iter((16..224).map(|eighths| {
            world.run_until(eighths * SECOND / 8).unwrap();
            counts(&world, "numbers").records_in
        }));
        assert!(read.is_sorted_by(|one, next| one < next), "{read:?}");
        assert!(world.agenda.graphs.len() > 8, "too few changes");
        world.run().unwrap();
    }
}
