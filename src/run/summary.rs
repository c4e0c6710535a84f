//! What `garua run` says at its end.

use std::time::Duration;

use garua_instance::{Counts, InstanceId};
use garua_node::protocol::InstanceReport;
use garua_record::Reject;
use garua_record::suggest::printable;
use garua_stage::{Behaviour, Graph};

use crate::terminal::{grouped, table};

const REJECTS_SHOWN: usize = 5;
const RAW_CHARS_SHOWN: usize = 200;

pub(super) fn summary(
    graph: &Graph,
    reports: &[InstanceReport],
    rejects: &[(InstanceId, Reject)],
    elapsed: Duration,
) -> String {
    let sum = |stage: Option<usize>, count: fn(&Counts) -> u64| -> u64 {
        let of_stage =
            reports.iter().filter(|report| stage.is_none_or(|stage| report.id.stage as usize == stage));
        of_stage.map(|report| count(&report.status.counts)).sum()
    };
    let (mut rows, mut read, mut written) = (Vec::new(), 0, 0);
    for (position, stage) in graph.stages.iter().enumerate() {
        let counts = [
            |counts: &Counts| counts.records_in,
            |counts: &Counts| counts.records_out,
            |counts: &Counts| counts.rejected,
        ]
        .map(|count| sum(Some(position), count));
        match stage.behaviour {
            Behaviour::Source(..) => read += counts[0],
            Behaviour::Operator(_) => {}
            Behaviour::Sink(_) => written += counts[1],
        }
        rows.push([stage.name.clone()].into_iter().chain(counts.map(grouped)).collect());
    }
    let seconds = elapsed.as_secs_f64();
    let mut lines = vec![
        table(&["stage", "in", "out", "rejected"], &rows),
        format!(
            "{}: read {} records and wrote {} in {seconds:.2} s",
            graph.name,
            grouped(read),
            grouped(written)
        ),
    ];
    let dropped = sum(None, |counts| counts.dropped);
    lines.extend((dropped > 0).then(|| format!("{} more were dropped, to keep up", grouped(dropped))));
    let (rejected, late) = (sum(None, |counts| counts.rejected), sum(None, |counts| counts.late));
    if rejected > 0 {
        let late = if late > 0 {
            format!(" ({late} late; a longer `time.lateness` would wait for them)")
        } else {
            String::new()
        };
        lines
            .push(format!("{rejected} {} rejected{late}:", if rejected == 1 { "record" } else { "records" }));
        for (id, reject) in first_of_each_stage(rejects) {
            let raw: String = reject.raw_text().chars().take(RAW_CHARS_SHOWN).collect();
            lines.push(format!("  {}\n    {}", describe(graph, *id, reject), printable(&raw)));
        }
        if rejected > REJECTS_SHOWN as u64 {
            lines.push("  To get them all, add a sink with inputs = [\"STAGE.rejected\"].".to_owned());
        }
    }
    lines.join("\n")
}

pub(super) fn latest_reject(graph: &Graph, rejects: &[(InstanceId, Reject)], count: u64) -> String {
    let example = rejects.last().map(|(id, reject)| format!(", such as {}", describe(graph, *id, reject)));
    format!("warning: {count} rejected so far{}", example.unwrap_or_default())
}

/// The first few, taken from the stages in turn so that one noisy stage does not hide another.
fn first_of_each_stage(rejects: &[(InstanceId, Reject)]) -> Vec<&(InstanceId, Reject)> {
    let by_stage = rejects.chunk_by(|a, b| a.0.stage == b.0.stage);
    let mut ranked: Vec<_> = by_stage.flat_map(|of_stage| of_stage.iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.truncate(REJECTS_SHOWN);
    ranked.sort_by_key(|(_, (id, _))| id.stage);
    ranked.into_iter().map(|(_, reject)| reject).collect()
}

fn describe(graph: &Graph, id: InstanceId, reject: &Reject) -> String {
    printable(&format!(
        "{}, stage `{}`: {}",
        reject.origin, graph.stages[id.stage as usize].name, reject.reason
    ))
}
