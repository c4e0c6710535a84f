//! The report as one HTML page, which needs no script and no other file.

use std::cmp::Reverse;

use garua_plan::Role;
use garua_record::suggest::printable;
use garua_units::show::{bandwidth, bytes, milliseconds, short_count};

use super::chart::{COLOURS, Line, Scale, TimeAxis};
use super::{Counts, EventReport, LatencyInterval, Report};
use crate::recording::Span;

const STYLE: &str = include_str!("style.css");
/// The page shows this much; the JSON has everything.
const MAX_LATENCY_PLOTS: usize = 8;
const MAX_LANES: usize = 128;
const MAX_EVENTS: usize = 500;
/// A rate over a shorter time, as at the very end, says nothing.
const MIN_RATE_INTERVAL_S: f64 = 0.04;

pub(super) fn render(report: &Report) -> String {
    let steps =
        (1..).zip(&report.steps).filter_map(|(number, step)| Some((number, step.at_s?, step.to_string())));
    let events = report.events.iter().take(MAX_EVENTS).map(|event| (event.at_s, event_words(event)));
    let axis =
        TimeAxis { end_s: report.duration_s.max(0.01), steps: steps.collect(), events: events.collect() };
    let (name, verdict) = (escape(&report.scenario), badge(report.passed, "passed", "missed"));
    let facts = format!(
        "{} nodes for {:.1} s, on {}",
        report.nodes.len(),
        report.duration_s,
        escape(&report.shaping)
    );
    let sections = [
        verdicts(report),
        timeline(report),
        latency(report, &axis),
        throughput(report, &axis),
        wan(report, &axis),
        placement(report, &axis),
        event_list(report),
    ];
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name} · Garua testbed</title><style>{STYLE}</style></head>
<body><header><h1>{name} {verdict}</h1><p>{facts}</p></header>
{}</body></html>
"#,
        sections.concat()
    )
}

pub(super) fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

fn section(title: &str, note: &str, body: &str) -> String {
    match body.is_empty() {
        true => String::new(),
        false => {
            format!("<section><h2>{} <small>{}</small></h2>{body}</section>\n", escape(title), escape(note))
        }
    }
}

fn table(rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|cells| format!("<tr>{cells}</tr>")).collect();
    if rows.is_empty() { rows } else { format!("<table>{rows}</table>") }
}

fn badge(passed: bool, good: &str, bad: &str) -> String {
    if passed { format!(r#"<b class="ok">{good}</b>"#) } else { format!(r#"<b class="miss">{bad}</b>"#) }
}

fn shown(limit: usize, all: usize) -> String {
    if all > limit { format!("; {limit} of {all} shown") } else { String::new() }
}

fn stage_name(report: &Report, plan: &str, stage: &str) -> String {
    if report.plans.len() > 1 { format!("{plan}/{stage}") } else { stage.to_owned() }
}

fn verdicts(report: &Report) -> String {
    let rows = report.verdicts.iter().map(|verdict| {
        let details: String =
            verdict.details.iter().map(|line| format!("<code>{}</code>", escape(line))).collect();
        let [expectation, observed] = [&verdict.expectation, &verdict.observed].map(|text| escape(text));
        format!(
            r#"<td class="narrow">{}</td><td class="what">{expectation}</td><td>{observed}{details}</td>"#,
            badge(verdict.passed, "ok", "miss")
        )
    });
    let met = report.verdicts.iter().filter(|verdict| verdict.passed).count();
    section("Expectations", &format!("{met} of {} met", report.verdicts.len()), &table(rows))
}

fn timeline(report: &Report) -> String {
    let rows = (1..).zip(&report.steps).map(|(number, step)| {
        let at = step.at_s.map_or("never".to_owned(), |at_s| format!("{at_s:.1} s"));
        let (action, outcome, class) = (escape(&step.action), escape(&step.outcome), if step.passed { "" } else { "bad" });
        format!(r#"<td class="narrow"><b class="number">{number}</b></td><td class="at">{at}</td><td>{action} <span class="outcome {class}">{outcome}</span></td>"#)
    });
    section("Timeline", "numbered above each plot", &table(rows))
}

fn latency(report: &Report, axis: &TimeAxis) -> String {
    let plots = report.series.latency.iter().take(MAX_LATENCY_PLOTS).map(|sink| {
        let line = |name: &str, figure: fn(&LatencyInterval) -> Option<f64>| Line {
            name: name.to_owned(),
            values: sink.intervals.iter().map(|interval| (interval.span, figure(interval))).collect(),
        };
        let lines = [
            line("p50", |each| each.p50_ms),
            line("p99", |each| each.p99_ms),
            line("max", |each| each.max_ms),
        ];
        let silences = sink
            .intervals
            .chunk_by(|a, b| a.records == 0 && b.records == 0)
            .filter(|run| run[0].records == 0);
        let silences: Vec<Span> =
            silences.map(|run| Span { until_s: run[run.len() - 1].span.until_s, ..run[0].span }).collect();
        let title = format!("Latency at {}", stage_name(report, &sink.plan, &sink.stage));
        section(
            &title,
            "from when a record was due until it was written",
            &axis.plot(&lines, &silences, Scale::Logarithmic, milliseconds),
        )
    });
    plots.collect()
}

fn rate_line(name: String, counts: &Counts, factor: f64) -> Line {
    let intervals = counts.intervals.iter().filter(|each| each.span.seconds() >= MIN_RATE_INTERVAL_S);
    Line {
        name,
        values: intervals
            .map(|each| (each.span, Some(factor * each.count as f64 / each.span.seconds())))
            .collect(),
    }
}

fn throughput(report: &Report, axis: &TimeAxis) -> String {
    let ends = report.series.throughput.iter().filter(|stage| stage.role != Role::Operator.to_string());
    let lines = ends.clone().take(COLOURS).map(|each| {
        let name = format!(
            "{} {} ({})",
            each.role,
            stage_name(report, &each.plan, &each.stage),
            short_count(each.records.total as f64)
        );
        rate_line(name, &each.records, 1.0)
    });
    let note = format!("records a second{}", shown(COLOURS, ends.count()));
    section("Throughput", &note, &axis.plot(&Vec::from_iter(lines), &[], Scale::Linear, short_count))
}

fn wan(report: &Report, axis: &TimeAxis) -> String {
    let mut links = Vec::from_iter(&report.series.wan);
    links.sort_by_key(|link| Reverse(link.sent_bytes.total));
    let lines = links.iter().take(COLOURS).map(|link| {
        rate_line(
            format!("{} → {} ({})", link.from, link.to, bytes(link.sent_bytes.total as f64)),
            &link.sent_bytes,
            8.0,
        )
    });
    let total = bytes(links.iter().map(|link| link.sent_bytes.total).sum::<u64>() as f64);
    let note = format!(
        "{total} sent between sites, with headers and retransmissions{}",
        shown(COLOURS, links.len())
    );
    section("WAN traffic", &note, &axis.plot(&Vec::from_iter(lines), &[], Scale::Linear, bandwidth))
}

fn placement(report: &Report, axis: &TimeAxis) -> String {
    let all = &report.series.placement;
    let lanes = all.iter().take(MAX_LANES).map(|each| {
        (format!("{}[{}]", stage_name(report, &each.plan, &each.stage), each.instance), each.stays.as_slice())
    });
    section(
        "Placement",
        &format!("each instance's node{}", shown(MAX_LANES, all.len())),
        &axis.lanes(&Vec::from_iter(lanes)),
    )
}

fn event_words(EventReport { event, .. }: &EventReport) -> String {
    format!("{}: {}", event.kind, event.message)
}

fn event_list(report: &Report) -> String {
    let rows = report.events.iter().take(MAX_EVENTS).map(|EventReport { at_s, event }| {
        format!(
            r#"<td class="at">{at_s:.1} s</td><td class="narrow">{}</td><td>{}</td>"#,
            escape(&event.kind),
            escape(&event.message)
        )
    });
    section(
        "Cluster events",
        &format!("▲ below each plot{}", shown(MAX_EVENTS, report.events.len())),
        &table(rows),
    )
}
