//! What a stage's saved bytes depend on, in words that serve both to compare and to explain.
//!
//! The words are stored, so changing them is a change of the file's version.

use garua_plan::{Grouping, Input, Plan, PlanError, Port, Setting, StagePlan, is_structural};
use garua_record::Schema;
use garua_record::suggest::printable;
use garua_stage::check::is_alone;
use garua_stage::{Behaviour, Edge, Facts, Graph, Release, Route, written_name};
use serde::{Deserialize, Serialize};

/// Where records come from and how fast, standbys and splitting. These decide nothing about what the records are.
const FREE_KEYS: [&str; 6] = ["path", "listen", "connect", "rate", "recover_within", "split"];

const OVERLAP: &str = "the regions of this savepoint overlap, so only sinks, rates and placement may change";

/// What is compared, and its value.
type Traits = Vec<(String, String)>;

#[derive(Serialize, Deserialize)]
pub(super) struct Shape {
    pub(super) name: String,
    fixed: Traits,
    /// The settings that decide which records it gives, and that no saved byte depends on.
    logic: Traits,
}

impl Shape {
    pub(super) fn all(plan: &Plan, graph: &Graph, facts: &[Facts]) -> Vec<Self> {
        let shape = |(position, (written, facts)): (usize, (&StagePlan, _))| {
            Some(Self::of(graph, graph.position(&written.name)?, position, written, facts))
        };
        plan.stages.iter().zip(facts).enumerate().filter_map(shape).collect()
    }

    fn of(graph: &Graph, number: usize, position: usize, written: &StagePlan, facts: &Facts) -> Self {
        let stage = &graph.stages[number];
        let is_own = |key: &str| !is_structural(key) && !FREE_KEYS.contains(&key);
        let own = written.settings.entries().filter(|(key, _)| is_own(key) && stage.output().is_some());
        let is_saved = |key: &str| match &stage.behaviour {
            // A place in a file depends on how the file is decoded.
            Behaviour::Source(..) => !facts.files.is_empty() && key != "time",
            _ => stage.operator().is_some_and(|operator| operator.key.is_some()),
        };
        let (saved, logic): (Vec<_>, Vec<_>) = own.partition(|(key, _)| is_saved(key));
        let named = |(key, setting): (&str, Setting)| (format!("`{key}`"), setting.words());

        let mut fixed = vec![("its type".to_owned(), format!("{} {}", stage.type_name, written.role))];
        fixed.extend(saved.into_iter().map(named));
        let mut add = |what: &str, value: String| fixed.push((what.to_owned(), value));
        add("its number of instances", stage.instances.to_string());
        add("its input", fields(&stage.input));
        add("its output", stage.output().map(fields).unwrap_or_default());
        if let Behaviour::Source(_, timing) = &stage.behaviour {
            add(
                "its time",
                timing.event_time.as_ref().map_or("arrival".into(), |time| format!("`{}`", time.field)),
            );
        }
        add("the plan's guarantee", graph.guarantee.to_string());
        add("its position among the stages", (position + 1).to_string());
        add("whether it has a region of its own", is_alone(stage).to_string());
        let edges = graph.edges.iter().filter(|edge| edge.to == number);
        add(
            "its list of inputs",
            list(written.inputs.iter().zip(edges).map(|(input, edge)| way(input, edge))),
        );
        Self { name: stage.name.clone(), fixed, logic: logic.into_iter().map(named).collect() }
    }
}

/// The first difference that keeps `plan`, whose stages have the shapes `new`, from starting with the saved bytes.
pub(super) fn compare(
    plan: &Plan,
    new: &[Shape],
    saved: &[&Shape],
    has_overlap: bool,
) -> Result<(), PlanError> {
    let parts = |names: &mut dyn Iterator<Item = &str>| names.filter(|it| written_name(it) != *it).count();
    let saved_parts = parts(&mut saved.iter().map(|shape| &*shape.name));
    let fix = match (saved_parts, parts(&mut new.iter().map(|shape| &*shape.name))) {
        (0, 1..) => "its windows were whole: set `split = false` on them, or undo the change",
        (1.., 0) => "it has a window in parts: set `split = true` on that, or undo the change",
        _ => "undo the change, or apply the plan without the savepoint",
    };
    if let Some(gone) = saved.iter().find(|shape| plan.position(&shape.name).is_none()) {
        let cause = format!("the savepoint has a stage `{}`, and this plan has none", printable(&gone.name));
        return Err(PlanError::new(cause).with_fix(fix));
    }
    let pair = |(stage, new): (&StagePlan, &Shape)| {
        let saved = saved.iter().find(|shape| shape.name == new.name);
        saved.ok_or_else(|| stage.settings.error("the savepoint has no stage of this name").with_fix(fix))
    };
    let saved: Vec<_> = plan.stages.iter().zip(new).map(pair).collect::<Result<_, _>>()?;
    for ((stage, new), saved) in plan.stages.iter().zip(new).zip(saved) {
        let of_logic = difference(&new.logic, &saved.logic).filter(|_| has_overlap);
        if let Some(cause) =
            difference(&new.fixed, &saved.fixed).or(of_logic.map(|it| format!("{it}; {OVERLAP}")))
        {
            return Err(stage.settings.error(printable(&cause)).with_fix(fix));
        }
    }
    Ok(())
}

fn difference(new: &Traits, saved: &Traits) -> Option<String> {
    new.iter().chain(saved).find_map(|(what, _)| {
        let [here, there] = [new, saved].map(|traits| {
            traits.iter().find(|(other, _)| other == what).map_or("not set", |(_, value)| value)
        });
        (here != there).then(|| format!("{what} is {here} here, and {there} in the savepoint"))
    })
}

fn way(input: &Input, edge: &Edge) -> String {
    let port = if input.port == Port::Rejected { ".rejected" } else { "" };
    let route = match edge.route {
        Route::Forward => "forward",
        Route::Shuffle => "shuffled",
        Route::All => "to all",
        Route::Global => "to one",
        Route::Keys(_) => "by key",
        Route::Direct(_) => "direct",
    };
    let by = match &input.grouping {
        Some((Grouping::Fields(_) | Grouping::Direct(_) | Grouping::Custom(_), by)) => {
            format!(" {}", by.words())
        }
        _ => String::new(),
    };
    let journal = match edge.journal.map(|journal| journal.release) {
        None => "",
        Some(Release::Replayed) => " through a replayed journal",
        Some(Release::Committed) => " through a committed journal",
        Some(Release::Renumbered) => " through a renumbered journal",
    };
    format!("`{}{port}` {route}{by}{journal}", input.stage)
}

fn fields(schema: &Schema) -> String {
    let others = schema.is_open().then(|| "others".to_owned());
    list(schema.fields().iter().map(|field| format!("{}: {}", field.name, field.kind.name())).chain(others))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}
