//! The changes that seeds choose from. None alters what the plan's own sinks should get.

use garua_stage::check::{self, Seating};
use garua_stage::{Behaviour, Graph, KEY_GROUPS};

use crate::Path;
use crate::dice::Dice;
use crate::outside::Outside;
use crate::scenario::{Scenario, check_plan};
use crate::{feed, sinks};

/// The start of the name of a sink that was added beside `out`, or else `windows`.
pub(crate) const ADDED_SINK: &str = "added";

/// How an edition differs from the scenario's plan.
#[derive(Clone, Default)]
pub(crate) struct Variant {
    /// Sources, operators and sinks have other settings to the same effect.
    is_reworded: bool,
    /// Records take a further stage on their way to the last sink.
    has_detour: bool,
    /// Its number, and whether it spools.
    added_sink: Option<(u32, bool)>,
    pub(crate) seating: Seating,
}

impl Variant {
    pub(crate) fn first(scenario: &Scenario, outside: &Outside) -> Self {
        let mut variant = Self::default();
        variant.seating = Seating::of(&variant.cut_alone(scenario, outside));
        variant
    }

    /// `used` has every number that the run has given out.
    pub(crate) fn choose_next(
        &self,
        edition: u32,
        used: &Seating,
        scenario: &Scenario,
        outside: &Outside,
        dice: &mut Dice,
    ) -> (Self, Path) {
        let mut next = self.clone();
        let is_scalable = |name: &str| ["totals", "far", "seconds", "merged"].contains(&name);
        let seat = dice.pick_any(next.seating.seats.iter_mut().filter(|seat| is_scalable(&seat.name)));
        let path = match (dice.below(8), seat) {
            (0..3, Some(seat)) => {
                seat.instances = dice.pick(&[1, 2, 3, 4]);
                Path::Rescaled
            }
            (3 | 4, Some(seat)) if seat.instances > 1 => {
                let groups = (0..KEY_GROUPS).filter(|_| dice.chance(0.3)).collect();
                seat.owners.give(groups, dice.below(seat.instances as usize) as u32);
                Path::Regrouped
            }
            _ => {
                next.is_reworded ^= dice.chance(0.5);
                next.has_detour ^= dice.chance(0.4);
                if dice.chance(0.5) {
                    next.added_sink = next.added_sink.xor(Some((edition, dice.chance(0.4))));
                }
                Path::PlanChanged
            }
        };
        let mut before = if path == Path::Regrouped { next.seating.clone() } else { self.seating.clone() };
        before.skip_those_of(used);
        next.seating = before
            .successor(edition, &next.cut_alone(scenario, outside), |_| true)
            .expect("it has few stages");
        (next, path)
    }

    pub(crate) fn build(&self, scenario: &Scenario, outside: &Outside) -> Graph {
        let mut graph = self.seating.arrange(self.check(scenario, outside)).expect("its seating fits");
        sinks::replace(&mut graph, outside, scenario.is_folder_shared);
        graph
    }

    fn cut_alone(&self, scenario: &Scenario, outside: &Outside) -> Graph {
        let mut graph = self.check(scenario, outside);
        let pins: Vec<_> = graph.stages.iter().map(|stage| stage.place.clone()).collect();
        check::cut(&mut graph, &pins);
        graph
    }

    fn check(&self, scenario: &Scenario, outside: &Outside) -> Graph {
        let mut graph = check_plan(&self.text(&scenario.plan), &|stage| self.seating.instances(stage));
        feed::replace(&mut graph, outside);
        for stage in &mut graph.stages {
            if let Behaviour::Source(source, _) = &mut stage.behaviour {
                source.repeats &= scenario.do_sources_repeat;
            }
        }
        graph
    }

    fn text(&self, plan: &str) -> String {
        let mut text = plan.to_owned();
        let sink =
            plan.lines().rfind(|line| line.starts_with("sinks.out") || line.starts_with("sinks.windows"));
        if let Some((sink, (_, settings))) = sink.and_then(|line| Some((line, line.split_once(" = ")?))) {
            if let Some((number, spools)) = self.added_sink {
                let spooling = if spools && !settings.contains("when_full") {
                    r#"{ when_full = "spool", "#
                } else {
                    "{ "
                };
                text += &format!("sinks.{ADDED_SINK}{number} = {}\n", settings.replacen("{ ", spooling, 1));
            }
            if let Some(inputs) = sink.find("inputs").zip(sink.find(']')).filter(|_| self.has_detour) {
                let inputs = &sink[inputs.0..=inputs.1];
                text = text.replacen(sink, &sink.replace(inputs, r#"inputs = ["detour"]"#), 1);
                text += &format!("operators.detour = {{ type = \"filter\", where = \"true\", {inputs} }}\n");
            }
        }
        if self.is_reworded {
            text = text
                .replace("n % 3", "(n + 3) % 3")
                .replace("count(*)", "count(*) + 0")
                .replace("out.jsonl", "./out.jsonl");
        }
        text
    }
}
