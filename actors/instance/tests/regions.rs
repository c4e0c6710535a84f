//! How plans are cut into regions, and which journals lie between them. It takes the built-in stages.

use garua_plan::{Plan, PlanText};
use garua_stage::check::{self, Seating};
use garua_stage::{Graph, Registry, Release, Spool, Stage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TIMED: &str = r#"type = "generator", interval = "1s", time = { field = "ts" }"#;
const FILTER: &str = r#"type = "filter", where = "true""#;
const RUNNING: &str = r#"type = "running", key = ["n"], aggregate = { seen = "count(*)" }"#;
const WINDOW: &str = r#"type = "window", size = "1s", aggregate = { seen = "count(*)" }"#;
const FILE: &str = r#"type = "file", path = "out.jsonl""#;
const STDOUT: &str = r#"type = "stdout""#;

/// `@a` stands for a place at site `a`.
fn cut(text: &str) -> Graph {
    let text = text.replace("@a", "place = { site = 'a' }").replace("@b", "place = { site = 'b' }");
    let registry = Registry::new([garua_connectors::STAGE_TYPES, garua_operators::STAGE_TYPES].concat());
    let plan = Plan::parse(&PlanText::toml(&text), Some("test")).unwrap();
    let mut graph = check::check(&plan, &registry, &[], 1).unwrap();
    let pins: Vec<_> = graph.stages.iter().map(|stage| stage.place.clone()).collect();
    check::cut(&mut graph, &pins);
    graph
}

/// The stages `in`, `mid` and `out`, one after another.
fn chain(top: &str, source: &str, operator: &str, sink: &str) -> Graph {
    cut(&format!(
        "{top}
        sources.in = {{ {source} }}
        operators.mid = {{ {operator}, inputs = ['in'] }}
        sinks.out = {{ {sink}, inputs = ['mid'] }}"
    ))
}

fn regions(graph: &Graph) -> String {
    Vec::from_iter((0..graph.regions.len()).map(|region| graph.describe_region(region))).join("; ")
}

#[test]
fn a_stage_belongs_to_a_site_if_all_its_records_come_from_there_and_go_there() {
    for (source, operator, sink, expected) in [
        ("", "", "", "shared (in, mid, out)"),
        (", @a", "", ", @a", "site `a` (in, mid, out)"),
        (", @a", "", "", "site `a` (in); shared (mid, out)"),
        (", @a", "", ", @b", "site `a` (in); shared (mid); site `b` (out)"),
        (", @a", ", @b", ", @a", "site `a` (in); site `b` (mid); site `a` (out)"),
        (", @a", ", place = { label = 'gpu' }", ", @a", "site `a` (in); shared (mid); site `a` (out)"),
        ("", "", ", when_full = 'spool'", "shared (in, mid); shared (out)"),
    ] {
        let graph =
            chain("", &format!("{TIMED}{source}"), &format!("{FILTER}{operator}"), &format!("{FILE}{sink}"));
        assert_eq!(regions(&graph), expected);
        for edge in &graph.edges {
            assert_eq!(
                edge.journal.is_some(),
                graph.stages[edge.from].region != graph.stages[edge.to].region
            );
        }
    }
}

#[test]
fn a_stage_that_two_sites_feed_is_shared() {
    let graph = cut(&format!(
        "sources.one = {{ {TIMED}, @a }}
        sources.two = {{ {TIMED}, @b }}
        operators.mid = {{ {FILTER}, inputs = ['one', 'two'] }}
        sinks.out = {{ {FILE}, inputs = ['mid'], @a }}"
    ));
    assert_eq!(regions(&graph), "site `a` (one); site `b` (two); shared (mid); site `a` (out)");
    assert_eq!(graph.edges[2].journal.unwrap().release, Release::Committed);
}

#[test]
fn a_journal_releases_at_once_only_what_a_replay_repeats_or_nothing_needs_exactly() {
    use Release::*;
    let (live, by_clock) =
        ("type = 'tcp', listen = '127.0.0.1:0', schema = { n = 'int' }", "type = 'generator'");
    let (least, most) = ("guarantee = 'at-least-once'", "guarantee = 'at-most-once'");
    let (shuffled, timed_by_clock) =
        (&*format!("{FILTER}, parallelism = 2"), "type = 'generator', keep = ['n']");
    for (top, source, operator, sink, expected) in [
        ("", TIMED, RUNNING, FILE, [Replayed, Replayed]),
        ("", TIMED, WINDOW, FILE, [Replayed, Replayed]),
        ("", TIMED, shuffled, FILE, [Committed, Replayed]),
        ("", TIMED, "type = 'map', set = { at = 'now()' }", FILE, [Replayed, Committed]),
        ("", timed_by_clock, WINDOW, FILE, [Replayed, Committed]),
        ("wait_for_sites = '1m'", TIMED, WINDOW, FILE, [Replayed, Committed]),
        ("when_full = 'drop'", TIMED, FILTER, FILE, [Committed, Committed]),
        // What a commit has released is the same at every reading.
        ("", by_clock, RUNNING, STDOUT, [Committed, Replayed]),
        ("", by_clock, FILTER, STDOUT, [Renumbered, Renumbered]),
        (least, by_clock, RUNNING, FILE, [Renumbered, Renumbered]),
        (most, by_clock, FILTER, STDOUT, [Committed, Replayed]),
        ("", live, RUNNING, FILE, [Renumbered, Committed]),
    ] {
        let graph = chain(top, &format!("{source}, @a"), operator, &format!("{sink}, @b"));
        let releases = Vec::from_iter(graph.edges.iter().map(|edge| edge.journal.unwrap().release));
        assert_eq!(releases, expected, "{top}, {source}, {operator}, {sink}");
    }
}

#[test]
fn a_sender_spools_for_a_stalled_receiver_only_if_it_has_others_to_serve() {
    let own_sink = format!("sinks.own = {{ {STDOUT}, inputs = ['in'], @a }}");
    for (when_full, others, expected) in [
        ("", "", Spool::WhenCutOff),
        ("", &own_sink, Spool::WhenStalled),
        (", when_full = 'block'", &own_sink, Spool::WhenCutOff),
        (", when_full = 'spool'", "", Spool::Always),
    ] {
        let graph = cut(&format!(
            "sources.in = {{ {TIMED}, @a }}
            sinks.out = {{ {FILE}, inputs = ['in'], @b{when_full} }}
            {others}"
        ));
        let spools = Vec::from_iter(graph.edges.iter().filter_map(|edge| Some(edge.journal?.spool)));
        assert_eq!(spools, [expected], "{when_full}, {others}");
    }
}

/// For `in`, three operators and `out`: its place, its instances, and whether it keeps its state. With no instance,
/// an operator is left out and the sink spools.
fn edition(choices: [(usize, u32, bool); 5]) -> Graph {
    let place = |stage: usize| ["", ", @a", ", @b"][choices[stage].0];
    let (mut text, mut last) = (format!("sources.s0 = {{ {TIMED}{} }}\n", place(0)), 0);
    for stage in (1..4).filter(|stage| choices[*stage].1 > 0) {
        let settings = format!("parallelism = {}, inputs = ['s{last}']{}", choices[stage].1, place(stage));
        text += &format!(
            "operators.s{stage} = {{ {}, {settings} }}\n",
            RUNNING.replace("seen", &format!("seen{stage}"))
        );
        last = stage;
    }
    let spooling = if choices[4].1 == 0 { ", when_full = 'spool'" } else { "" };
    cut(&format!("{text}sinks.s4 = {{ {FILE}, inputs = ['s{last}']{}{spooling} }}", place(4)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_stage_keeps_its_seat_with_its_state_and_no_other_gets_it(
        editions in prop::collection::vec(prop::array::uniform5((0..3_usize, 0..4_u32, prop::bool::weighted(0.8))), 2..6),
    ) {
        let mut before = Seating::of(&edition(editions[0]));
        for (choices, number) in editions.into_iter().zip(0..).skip(1) {
            let is_kept = |stage: &Stage| choices[stage.name[1..].parse::<usize>().unwrap()].2;
            let seating = before.successor(number, &edition(choices), is_kept).unwrap();
            let graph = seating.arrange(edition(choices)).unwrap();
            for (old, new) in before.seats.iter().zip(&seating.seats) {
                prop_assert_eq!((&old.name, old.region), (&new.name, new.region));
                prop_assert!(old.instances != new.instances || old.owners == new.owners);
            }
            for (at, stage) in graph.stages.iter().enumerate().filter(|(_, stage)| stage.instances > 0) {
                match before.number(&stage.name).filter(|_| is_kept(stage)) {
                    Some(kept) => prop_assert_eq!(at, kept),
                    None => {
                        prop_assert!(at >= before.seats.len());
                        prop_assert!(!check::is_alone(stage) || graph.regions[stage.region].stages == [at]);
                    }
                }
            }
            for edge in &graph.edges {
                let [from, to] = [edge.from, edge.to].map(|at| &graph.stages[at]);
                prop_assert!(from.name < to.name && edge.journal.is_some() == (from.region != to.region));
            }
            before = seating;
        }
    }
}
