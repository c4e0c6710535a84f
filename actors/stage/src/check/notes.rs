//! What is valid in a plan but worth telling its author.

use garua_plan::{Plan, Port, Role, WhenFull};
use garua_record::time::format_duration;

use super::key_of;
use crate::{Behaviour, Facts, Graph, Route};

pub(super) fn of_stages(graph: &Graph, plan: &Plan, facts: &[Facts]) -> Vec<String> {
    let mut notes = Vec::new();
    for (position, (stage, planned)) in graph.stages.iter().zip(&plan.stages).enumerate() {
        let name = &stage.name;
        let mut readers =
            graph.edges.iter().filter(|edge| edge.from == position && edge.port == Port::Main).peekable();
        if planned.role != Role::Sink && readers.peek().is_none() {
            notes.push(format!("no stage reads `{name}`"));
        }
        if let Behaviour::Source(source, timing) = &stage.behaviour {
            match &timing.event_time {
                None if readers.any(|edge| edge.feeds_timers) => notes.push(format!(
                    "`{name}` names no `time` field, so later stages go by the clock and results differ from run to run"
                )),
                None => {}
                Some(time) => notes.extend(time.idle_after.filter(|_| !source.replayable).map(|quiet| {
                    let quiet = format_duration(quiet);
                    format!("after {quiet} of quiet `{name}` stops holding event time back, and what it sends then may be late")
                })),
            }
            if source.is_fleeting {
                notes.push(format!("`{name}` is a live camera: it leaves out frames that cannot be handled in time, and those of a crash or a move"));
            }
            notes.extend(source.caveat.map(|caveat| format!("`{name}` {caveat}")));
            if source.schema.is_open() && facts.get(position).is_none_or(|facts| facts.sampled.is_none()) {
                notes.push(format!("`{name}` has no `schema` and no record to infer one from, so its fields are checked record by record"));
            }
        }
        if stage.operator().is_some_and(|operator| operator.reads_clock) {
            notes.push(format!("`{name}` reads the clock, so its results differ from run to run"));
        }
        if stage.saves_rarely {
            notes.push(format!("`{name}` saves its models rarely, so after a crash they may be minutes old"));
        }
        if stage.when_full == Some(WhenFull::Drop) {
            notes.push(format!("`{name}` drops the records that it cannot take"));
        }
        let mut inputs = graph.edges.iter().filter(|edge| edge.to == position);
        if stage.instances > 1 && key_of(stage).is_some_and(<[usize]>::is_empty) {
            notes.push(format!("`{name}` has no `key`, so one of its instances does all the work"));
        } else if inputs.any(|edge| {
            matches!(edge.route, Route::Forward) && graph.stages[edge.from].instances < stage.instances
        }) {
            notes.push(format!("to keep records in order, not all instances of `{name}` get work; set its `grouping` to spread them"));
        }
    }
    if graph.sheds {
        notes.push(
            "records that wait for another region are dropped once a node's disk budget is spent".to_owned(),
        );
    }
    notes.extend(graph.wait_for_sites.map(|wait| {
        let wait = format_duration(wait);
        format!("a site that is cut off for {wait} stops holding event time back, and its backlog may then be late")
    }));
    notes
}
