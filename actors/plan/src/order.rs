//! Putting stages after their inputs, which finds unknown inputs and cycles.

use garua_record::suggest::fix_for;

use crate::{PlanError, Port, Role, StagePlan};

pub(crate) fn inputs_first(mut waiting: Vec<StagePlan>) -> Result<Vec<StagePlan>, PlanError> {
    check_inputs_exist(&waiting)?;
    let mut ordered: Vec<StagePlan> = Vec::with_capacity(waiting.len());
    let mut placed = std::collections::HashSet::new();
    while !waiting.is_empty() {
        let is_ready = |stage: &StagePlan| stage.inputs.iter().all(|input| placed.contains(&input.stage));
        let Some(ready) = waiting.iter().position(is_ready) else { return Err(cycle_among(&waiting)) };
        placed.insert(waiting[ready].name.clone());
        ordered.push(waiting.remove(ready));
    }
    Ok(ordered)
}

fn check_inputs_exist(stages: &[StagePlan]) -> Result<(), PlanError> {
    for stage in stages {
        for input in &stage.inputs {
            match stages.iter().find(|other| other.name == input.stage) {
                Some(other) if other.role == Role::Sink && input.port == Port::Main => {
                    let error =
                        input.setting.error(format!("`{}` is a sink, and has no output", input.stage));
                    return Err(error.with_fix("take that sink's own inputs"));
                }
                Some(_) => {}
                None => {
                    let others =
                        stages.iter().filter(|other| other.role != Role::Sink && other.name != stage.name);
                    let fix = match input.stage.split_once('.') {
                        Some((name, _)) => format!("the only side output is `{name}.rejected`"),
                        None => fix_for(&input.stage, others.map(|other| other.name.as_str())),
                    };
                    return Err(input
                        .setting
                        .error(format!("unknown input `{}`", input.stage))
                        .with_fix(fix));
                }
            }
        }
    }
    Ok(())
}

/// Every stage of `stuck` has an input among them, so following inputs must come round to a stage again.
fn cycle_among(stuck: &[StagePlan]) -> PlanError {
    let mut path = vec![&stuck[0]];
    loop {
        let inputs = &path[path.len() - 1].inputs;
        let next = inputs.iter().find_map(|input| stuck.iter().find(|stage| stage.name == input.stage));
        let next = next.expect("a stuck stage waits for another");
        if let Some(start) = path.iter().position(|stage| stage.name == next.name) {
            let flow: Vec<&str> = path[start..].iter().rev().map(|stage| stage.name.as_str()).collect();
            let cause = format!("the stages form a cycle: {} -> {}", next.name, flow.join(" -> "));
            return next.settings.error_at("inputs", cause).with_fix("remove one of these inputs");
        }
        path.push(next);
    }
}
