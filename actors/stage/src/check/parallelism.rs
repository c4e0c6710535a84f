//! How many instances each stage has.

use garua_plan::{Plan, PlanError, Port};

use super::{downstream, key_of, needs_order, waits_for_time};
use crate::{Behaviour, Facts, Graph};

const MAX_INSTANCES: usize = 4096;
const MAX_CHANNELS: usize = 65_536;

/// A stage that names no parallelism has one instance, unless its source's files can be read side by side
/// with no effect on results. The stateless stages right behind such a source then run beside each reader.
pub(super) fn decide(graph: &mut Graph, plan: &Plan, facts: &[Facts], readers: u32) -> Result<(), PlanError> {
    let ordered = downstream(graph, needs_order);
    let waits = downstream(graph, waits_for_time);
    let mut automatic = vec![1; graph.stages.len()];
    for (position, planned) in plan.stages.iter().enumerate() {
        let stage = &graph.stages[position];
        if let Some(parallelism) = planned.parallelism {
            if let Some(reason) = stage.single().filter(|_| parallelism.max > 1) {
                let error =
                    planned.settings.error_at("parallelism", format!("it must be 1, because {reason}"));
                return Err(error.with_fix("remove the key"));
            }
            graph.stages[position].instances = parallelism.min;
            continue;
        }
        automatic[position] = match (&stage.behaviour, &planned.inputs[..]) {
            (Behaviour::Source(source, timing), _)
                if source.single.is_none() && timing.event_time.is_some() && timing.rate.is_none() =>
            {
                let files = facts.get(position).map_or(1, |facts| facts.files.len());
                if waits[position] && !ordered[position] {
                    files.clamp(1, readers.max(1) as usize) as u32
                } else {
                    1
                }
            }
            (Behaviour::Operator(_), [input])
                if key_of(stage).is_none() && input.grouping.is_none() && input.port == Port::Main =>
            {
                plan.position(&input.stage).map_or(1, |from| automatic[from])
            }
            _ => 1,
        };
        graph.stages[position].instances = automatic[position];
    }
    Ok(())
}

pub(super) fn check_limits(graph: &Graph, plan: &Plan) -> Result<(), PlanError> {
    let (mut instances, mut channels) = (0, 0);
    for (position, (stage, planned)) in graph.stages.iter().zip(&plan.stages).enumerate() {
        instances += stage.instances as usize;
        for edge in graph.edges.iter().filter(|edge| edge.to == position) {
            channels += graph.stages[edge.from].instances as usize * graph.receivers(edge, 0).len();
        }
        if instances > MAX_INSTANCES || channels > MAX_CHANNELS {
            let cause = format!(
                "the plan passes the limit of {MAX_INSTANCES} instances and {MAX_CHANNELS} channels between them"
            );
            return Err(planned.settings.error_at("parallelism", cause).with_fix("lower the parallelism"));
        }
    }
    Ok(())
}
