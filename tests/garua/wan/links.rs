//! What the runtime does on a bad link.

use crate::harness::Scratch;

/// `scenario` must pass on a plan that goes from site `b` to site `c`. The coordinator is at a third.
fn from_b_to_c(link: &str, source: &str, scenario: &str) {
    let scratch = Scratch::new();
    let plan = format!(
        r#"sources.in = {{ type = "generator", interval = "1s", place = {{ site = "b" }}, {source} }}
           sinks.out = {{ type = "file", inputs = ["in"], path = "out.jsonl", place = {{ site = "c" }} }}"#
    );
    let network =
        format!("sites = {{ a = {{}}, b = {{}}, c = {{}} }}\nlinks = [{{ between = ['b', 'c'], {link} }}]");
    scratch.write("p.toml", plan).write("net.toml", network);
    scratch
        .write("s.toml", format!("network = 'net.toml'\nplans = ['p.toml']\ntimeout = '100s'\n{scenario}"));
    scratch.garua("testbed run s.toml").assert_passed();
}

#[test]
fn records_are_compressed_where_the_link_is_the_limit() {
    from_b_to_c(
        "delay = '30ms', bandwidth = '1Mbit/s'",
        r#"count = 3000, set = { kilobyte = "repeat('all is well on line ', 50)" }"#,
        "[expect]\nstate = 'finished'\noutput = { order = 'same' }\nwan_bytes = { from = 'b', to = 'c', at_most = '1MB' }",
    );
}

#[test]
fn a_link_that_breaks_between_two_healthy_nodes_degrades_the_plan_and_loses_nothing() {
    let scenario = r#"
        timeline = [
            { when = { stage = "out", records = 10 }, partition = { between = ["b", "c"] } },
            { when = { state = "degraded" }, heal = true },
            { when = { state = "running" }, rate = { stage = "in", to = "unlimited" } },
        ]
        expect = { state = "finished", output = { order = "same" } }"#;
    from_b_to_c("delay = '5ms'", "count = 10000, rate = 100", scenario);
}
