//! The plans that seeds choose from.
//!
//! Every sink gets a `key` and an `n` or a window, and within a key the order of records is fixed.

use crate::dice::Dice;

/// What a plan's stages are chosen with.
pub(crate) struct Draft<'a> {
    dice: &'a mut Dice,
    text: String,
    /// A source's records a second, and how many it makes.
    rate: i64,
    count: i64,
    noise_bytes: i64,
    keys: i64,
}

pub(crate) type Shape = fn(&mut Draft<'_>);

pub(crate) const SHAPES: &[Shape] = &[one_region, relay, relay, round_trip, two_sites, keyed, spooling, live];

/// Those in which site `a` has a sink of its own.
pub(crate) const SHAPES_TO_CUT: &[Shape] = &[round_trip, two_sites];

const AT_A: &str = r#"place = { site = "a" }"#;
const AT_B: &str = r#"place = { site = "b" }"#;
const IN_CLOUD: &str = r#"place = { label = "cloud" }"#;

/// A plan whose sources take `seconds`.
pub(crate) fn write(shape: Shape, seconds: i64, dice: &mut Dice) -> String {
    let guarantee =
        dice.pick(&["exactly-once", "exactly-once", "exactly-once", "at-least-once", "at-most-once"]);
    let is_long = seconds > 60;
    let every = if is_long { "1s" } else { dice.pick(&["200ms", "500ms", "1s", "1s"]) };
    let rate = if is_long { 2 } else { dice.pick(&[5, 10, 20]) };
    // Some are enough to seal journals, and a few to use up a channel's credit.
    let bytes = match dice.below(if is_long { 2 } else { 12 }) {
        0 => 16_000_000,
        1..5 => 1_000_000,
        _ => 0,
    };
    let lenience = match dice.below(16) {
        0 => "wait_for_sites = \"2s\"\n",
        1 => "when_full = \"drop\"\n",
        _ => "",
    };
    let text = format!("guarantee = \"{guarantee}\"\ncheckpoint_every = \"{every}\"\n{lenience}");
    let (count, keys) = (rate * seconds, dice.pick(&[2, 6, 40]));
    let mut draft = Draft { dice, text, rate, count, noise_bytes: bytes / count, keys };
    shape(&mut draft);
    draft.text
}

impl Draft<'_> {
    fn stage(&mut self, name: &str, settings: &[&str]) {
        let settings: Vec<&str> = settings.iter().copied().filter(|setting| !setting.is_empty()).collect();
        self.text += &format!("{name} = {{ {} }}\n", settings.join(", "));
    }

    fn source(&mut self, name: &str, first_key: i64, more: &str) {
        let Self { rate, count, noise_bytes, keys, .. } = *self;
        let settings = format!(
            r#"type = "generator", count = {count}, rate = {rate}, interval = "100ms", time = {{ field = "ts" }}, set = {{ key = "n % {keys} + {first_key}", group = "n % 3", noise = "repeat(CAST(n + 1000000000 AS text), {})" }}"#,
            noise_bytes / 10
        );
        self.stage(&format!("sources.{name}"), &[&settings, more]);
    }

    fn operator(&mut self, name: &str, inputs: &[&str], most_instances: i64, settings: &str, more: &str) {
        let wiring =
            format!("inputs = {inputs:?}, parallelism = {}", self.dice.within(1..most_instances + 1));
        self.stage(&format!("operators.{name}"), &[settings, &wiring, more]);
    }

    fn running(&mut self, name: &str, inputs: &[&str], most_instances: i64, more: &str) {
        let keeps_noise = self.noise_bytes > 0 && self.dice.chance(0.3);
        let noise = if keeps_noise { r#", noise = "first(noise)""# } else { "" };
        let settings = format!(
            r#"type = "running", key = ["key"], aggregate = {{ seen = "count(*)", sum = "sum(n)"{noise} }}"#
        );
        let standby =
            self.dice.pick(&["", "", "", r#", recover_within = "2s""#, r#", recover_within = "1m""#]);
        self.operator(name, inputs, most_instances, &(settings + standby), more);
    }

    fn window(&mut self, name: &str, inputs: &[&str], most_instances: i64) {
        let by_group = format!("{name}_key");
        self.operator(
            &by_group,
            inputs,
            1,
            r#"type = "map", set = { key = "\"group\"" }, keep = ["key", "n"]"#,
            "",
        );
        let settings = r#"type = "window", key = ["key"], size = "1s", aggregate = { records = "count(*)", sum = "sum(n)" }"#;
        self.operator(name, &[&by_group], most_instances, settings, "");
    }

    fn sink(&mut self, name: &str, inputs: &[&str], more: &str) {
        let kind = if self.dice.chance(0.75) {
            r#"type = "file", path = "out.jsonl""#
        } else {
            r#"type = "stdout""#
        };
        self.stage(&format!("sinks.{name}"), &[kind, &format!("inputs = {inputs:?}"), more]);
    }
}

fn one_region(draft: &mut Draft<'_>) {
    draft.source("numbers", 0, "");
    draft.running("totals", &["numbers"], 2, "");
    draft.sink("out", &["totals"], "");
}

/// From one site to another. A stage that merges two instances cannot repeat itself.
fn relay(draft: &mut Draft<'_>) {
    draft.source("numbers", 0, AT_A);
    draft.running("totals", &["numbers"], 2, "");
    let merges = draft.dice.chance(0.6);
    if merges {
        draft.operator("merged", &["totals"], 1, r#"type = "filter", where = "n % 11 != 3""#, "");
    }
    draft.sink("out", &[if merges { "merged" } else { "totals" }], AT_B);
}

/// Two regions that feed each other.
fn round_trip(draft: &mut Draft<'_>) {
    draft.source("numbers", 0, AT_A);
    draft.operator("near", &["numbers"], 1, r#"type = "map", set = { key = "key + 1000" }"#, "");
    draft.running("far", &["numbers"], 2, IN_CLOUD);
    draft.sink("out", &["near", "far"], AT_A);
}

fn two_sites(draft: &mut Draft<'_>) {
    draft.source("at_a", 0, AT_A);
    draft.source("at_b", 1000, AT_B);
    draft.sink("kept_at_a", &["at_a"], AT_A);
    draft.window("seconds", &["at_a", "at_b"], 2);
    draft.sink("windows", &["seconds"], "");
    if draft.dice.chance(0.5) {
        draft.running("totals", &["at_a", "at_b"], 1, "");
        draft.sink("out", &["totals"], AT_B);
    }
}

fn keyed(draft: &mut Draft<'_>) {
    let place = draft.dice.pick(&["", AT_A]);
    draft.source(
        "numbers",
        0,
        &format!("parallelism = 2{}{place}", if place.is_empty() { "" } else { ", " }),
    );
    draft.running("totals", &["numbers"], 3, "");
    draft.window("seconds", &["totals"], 2);
    draft.sink("out", &["totals"], "");
    let place = draft.dice.pick(&["", AT_B]);
    draft.sink("windows", &["seconds"], place);
}

fn spooling(draft: &mut Draft<'_>) {
    draft.source("numbers", 0, "");
    draft.running("totals", &["numbers"], 2, "");
    draft.sink("spooled", &["totals"], r#"when_full = "spool""#);
    let when_full = draft.dice.pick(&["", r#"when_full = "drop""#]);
    draft.sink("out", &["totals"], when_full);
}

fn live(draft: &mut Draft<'_>) {
    let places = [draft.dice.pick(&["", AT_A]), draft.dice.pick(&["", AT_B])];
    draft.source("live", 0, places[0]);
    draft.running("totals", &["live"], 2, "");
    draft.sink("out", &["totals"], places[1]);
}
