//! That a sink has written the right records.

use std::path::Path;

use garua_netem::Item;
use garua_plan::{Role, StagePlan};

use super::{Expectation, unobserved};
use crate::comparison::{Comparison, Order};
use crate::scenario::names::{Names, STAGE_KEYS};
use crate::scenario::values::{Read, optional};

pub(super) fn output(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    let [equals, order, key] = item.fields(["equals", "order", "key"], &STAGE_KEYS)?;
    let (order, in_order) =
        match (order.map(|order| order.choose("order", ["any", "same", "per-key"])).transpose()?, key) {
            (None | Some(0), None) => (Order::Any, String::new()),
            (Some(1), None) => (Order::Same, ", in order".to_owned()),
            (Some(2), Some(key)) => {
                let fields = key
                    .one_or_more()
                    .iter()
                    .map(|field| Ok(field.text()?.into_owned()))
                    .collect::<Read<Vec<_>>>()?;
                let words = format!(", in order for each {}", fields.join(", "));
                (Order::PerKey(fields), words)
            }
            _ => {
                return Err(
                    item.error("order = \"per-key\" and key = [\"FIELD\"] go together; give both or neither")
                );
            }
        };
    let given = optional(equals, |path| match names.folder.join(path) {
        path if path.is_file() => Ok(path),
        path => Err(format!("there is no file {}; its path starts at the scenario's folder", path.display())),
    })?;
    let mut sinks = names.sinks(item)?;
    sinks.retain(|(plan, sink)| plan.sink_file(Path::new(""), sink).is_some());
    if sinks.is_empty() || (given.is_some() && sinks.len() > 1) {
        return Err(item.error("name one sink that writes a file, with stage = \"NAME\""));
    }
    let mut expectations = Vec::new();
    for (plan, sink) in sinks {
        if let Some(source) = plan.plan.stages.iter().find(|stage| given.is_none() && is_unrepeatable(stage))
        {
            return Err(item.error(format!(
                "`garua run` cannot repeat the source {:?}; use a file or a generator with a count, or add equals = \"FILE\"",
                source.name
            )));
        }
        let sink = (plan.plan.name.clone(), sink.name.clone());
        let model = equals.map_or(Ok("that of `garua run`".into()), |path| path.text())?;
        let title = format!("the output of {} equals {model}{in_order}", names.label(&sink));
        let (given, order) = (given.clone(), order.clone());
        expectations.push(Expectation::new(title, move |evidence| {
            let plan = evidence.plans.iter().find(|each| each.plan.name == sink.0).ok_or_else(unobserved)?;
            if given.is_none() {
                (evidence.run_reference)(plan)?;
            }
            let expected = given.clone().or_else(|| plan.reference(&evidence.work, &sink.1));
            let (expected, found) =
                expected.zip(plan.output(&evidence.work, &sink.1)).ok_or_else(unobserved)?;
            let comparison = Comparison::of(&expected, &found, &order)?;
            let mut lines = vec![comparison.summary()];
            let state = evidence.recording.plans.get(&sink.0).map(|plan| plan.state);
            if let Some(state) = state.filter(|state| !state.has_ended() && !comparison.is_exact()) {
                lines.push(format!(
                    "the plan was still {state}, so records that it had yet to produce count as lost"
                ));
            }
            lines.extend(comparison.examples());
            Ok((comparison.is_exact(), lines.join("\n")))
        }));
    }
    Ok(expectations)
}

fn is_unrepeatable(stage: &StagePlan) -> bool {
    stage.role == Role::Source
        && stage.type_name != "file"
        && !(stage.type_name == "generator" && stage.settings.has("count"))
}
