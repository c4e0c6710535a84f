//! Checking a plan, which yields its [`Graph`].

mod journals;
mod notes;
mod order;
mod parallelism;
mod regions;
mod routes;
mod schemas;
mod seating;
mod spelling;
mod stand_ins;
mod survey;

use garua_plan::{Plan, PlanError, Role};

use crate::{Behaviour, Facts, Graph, Owners, Region, Registry, Stage};
pub use regions::{cut, is_alone};
pub(crate) use schemas::common_type;
pub use seating::{Seat, Seating};
pub use stand_ins::with_stand_ins;
pub use survey::{Surveyed, survey};

/// Checks `plan`. `facts` has what inspecting each stage found, in the order of the plan's stages; what is
/// missing counts as nothing found. A source with several files is read by up to `readers` instances unless
/// the plan says otherwise.
pub fn check(plan: &Plan, registry: &Registry, facts: &[Facts], readers: u32) -> Result<Graph, PlanError> {
    check_scaled(plan, registry, facts, readers, &|_| None)
}

/// As [`check`], where `instances` may overrule the plan's parallelism for the stage of a name.
pub fn check_scaled(
    plan: &Plan,
    registry: &Registry,
    facts: &[Facts],
    readers: u32,
    instances: &dyn Fn(&str) -> Option<u32>,
) -> Result<Graph, PlanError> {
    for stage in &plan.stages {
        registry.type_of(stage)?;
    }
    let (stages, edges) = schemas::define_all(plan, registry, facts)?;
    let mut graph = Graph {
        name: plan.name.clone(),
        edition: 0,
        guarantee: plan.guarantee,
        adapt: plan.adapt,
        placement: plan.placement,
        sheds: plan.sheds,
        wait_for_sites: plan.wait_for_sites,
        limits: plan.limits,
        run_on: plan.run_on(),
        regions: vec![Region { home: None, stages: (0..stages.len()).collect() }],
        stages,
        edges,
        checkpoint_every: plan.checkpoint_every,
        notes: Vec::new(),
    };
    parallelism::decide(&mut graph, plan, facts, readers)?;
    for stage in &mut graph.stages {
        stage.instances = instances(&stage.name).unwrap_or(stage.instances);
        stage.owners = Owners::even(stage.instances);
    }
    routes::decide(&mut graph, plan)?;
    parallelism::check_limits(&graph, plan)?;
    decide_alignment(&mut graph);
    for (is_fleeting, stage) in upstream(&graph, Stage::is_fleeting).into_iter().zip(&mut graph.stages) {
        stage.saves_rarely = is_fleeting && stage.rewrites_state();
    }
    graph.notes = [notes::of_stages(&graph, plan, facts), order::notes(&graph)].concat();
    Ok(graph)
}

/// Refuses a sink whose file another stage reads or writes. `share_disk` says whether two stages, by
/// position, were inspected on one machine.
pub fn check_files(
    plan: &Plan,
    facts: &[Facts],
    share_disk: impl Fn(usize, usize) -> bool,
) -> Result<(), PlanError> {
    let stages = || plan.stages.iter().zip(facts).enumerate();
    for (position, (sink, written)) in stages().filter(|(_, (stage, _))| stage.role == Role::Sink) {
        for (_, (other, used)) in
            stages().filter(|(other, _)| *other != position && share_disk(position, *other))
        {
            if let Some(file) = written.files.iter().find(|file| used.files.contains(file)) {
                let cause = format!("the {} `{}` uses {file} too", other.role, other.name);
                return Err(sink.settings.error_at("path", cause).with_fix("write to another file"));
            }
        }
    }
    Ok(())
}

/// Inputs are aligned where that bounds a later stage's state, and only if all can wait without harm.
fn decide_alignment(graph: &mut Graph) {
    let waits = downstream(graph, waits_for_time);
    let live = upstream(graph, goes_by_the_clock);
    let published = downstream(graph, Stage::publishes);
    let mut has_clock = vec![false; graph.stages.len()];
    for edge in &mut graph.edges {
        edge.feeds_timers = waits[edge.to] || published[edge.to];
        has_clock[edge.to] |= has_clock[edge.from] || edge.port == garua_plan::Port::Rejected;
    }
    for (position, stage) in graph.stages.iter_mut().enumerate() {
        stage.aligns_inputs = waits[position] && !live[position] && !has_clock[position];
    }
}

/// For each stage, whether it or any stage after it passes `test`. Edges are in the order of their receivers.
fn downstream(graph: &Graph, test: impl Fn(&Stage) -> bool) -> Vec<bool> {
    let mut found: Vec<bool> = graph.stages.iter().map(test).collect();
    for edge in graph.edges.iter().rev() {
        found[edge.from] |= found[edge.to];
    }
    found
}

/// For each stage, whether it or any stage before it passes `test`.
fn upstream(graph: &Graph, test: impl Fn(&Stage) -> bool) -> Vec<bool> {
    let mut found: Vec<bool> = graph.stages.iter().map(test).collect();
    for edge in &graph.edges {
        found[edge.to] |= found[edge.from];
    }
    found
}

/// It is a source whose watermarks depend on when its records arrive.
fn goes_by_the_clock(stage: &Stage) -> bool {
    matches!(&stage.behaviour, Behaviour::Source(source, timing) if !source.replayable || timing.event_time.is_none())
}

fn waits_for_time(stage: &Stage) -> bool {
    stage.operator().is_some_and(|operator| operator.waits_for_time)
}

fn needs_order(stage: &Stage) -> bool {
    stage.operator().is_some_and(|operator| operator.needs_order)
}

fn key_of(stage: &Stage) -> Option<&[usize]> {
    stage.operator()?.key.as_deref()
}
