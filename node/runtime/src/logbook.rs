//! The latest lines that each instance has logged in this process, for the API to show.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{Debug, Write};

use garua_instance::InstanceId;
use garua_record::time::now;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::protocol::RunId;

const MAX_LINES: usize = 200;
const MAX_LINE_CHARS: usize = 2000;
/// Of all instances together. Beyond it the longest log gives way.
const MAX_BYTES: usize = 1 << 20;

/// A process has one subscriber, and so one of these.
static LOGS: Mutex<Logs> = Mutex::new(Logs { lines: BTreeMap::new(), bytes: 0 });

/// The layer that fills it, from the events within an instance's span.
pub struct Logbook;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    /// In microseconds of the node's wall clock.
    pub time: i64,
    pub level: String,
    pub message: String,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Author {
    run: RunId,
    stage: u64,
    index: u64,
}

struct Logs {
    lines: BTreeMap<Author, VecDeque<LogLine>>,
    bytes: usize,
}

#[derive(Default)]
struct Words(String);

/// Oldest first.
pub(crate) fn read(run: RunId, id: InstanceId) -> Vec<LogLine> {
    let author = Author { run, stage: id.stage.into(), index: id.index.into() };
    LOGS.lock().lines.get(&author).into_iter().flatten().cloned().collect()
}

impl Logs {
    fn add(&mut self, author: Author, line: LogLine) {
        self.bytes += line.size();
        let lines = self.lines.entry(author.clone()).or_default();
        lines.push_back(line);
        if lines.len() > MAX_LINES {
            self.forget_oldest(&author);
        }
        // Of equals, that of the earliest run.
        while self.bytes > MAX_BYTES
            && let Some((longest, _)) = self.lines.iter().rev().max_by_key(|(_, lines)| lines.len())
        {
            self.forget_oldest(&longest.clone());
        }
    }

    fn forget_oldest(&mut self, author: &Author) {
        let Some(lines) = self.lines.get_mut(author) else { return };
        self.bytes -= lines.pop_front().map_or(0, |line| line.size());
        if lines.is_empty() {
            self.lines.remove(author);
        }
    }
}

impl LogLine {
    fn size(&self) -> usize {
        2 * size_of::<Self>() + self.message.len()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Logbook {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) =
            context.span(id).filter(|span| span.metadata().target() == garua_instance::SPAN_TARGET)
        {
            let mut author = Author::default();
            attributes.record(&mut author);
            span.extensions_mut().insert(author);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut spans = context.event_scope(event).into_iter().flatten();
        let Some(author) = spans.find_map(|span| span.extensions().get::<Author>().cloned()) else { return };
        let mut words = Words::default();
        event.record(&mut words);
        let level = event.metadata().level().as_str().to_lowercase();
        let message = words.0.trim_start().chars().take(MAX_LINE_CHARS).collect();
        LOGS.lock().add(author, LogLine { time: now(), level, message });
    }
}

impl Visit for Author {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "run" => self.run = value,
            "stage_number" => self.stage = value,
            "index" => self.index = value,
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

impl Visit for Words {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.0, " {value:?}"),
            "plan" | "stage" => Ok(()),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_many_instances_stays_within_the_limit_and_spares_a_quiet_one() {
        let mut logs = Logs { lines: BTreeMap::new(), bytes: 0 };
        let line = LogLine { time: 0, level: "warn".into(), message: "x".repeat(MAX_LINE_CHARS) };
        logs.add(Author::default(), line.clone());
        for count in 0..3000 {
            logs.add(Author { index: 1 + count % 10, ..Author::default() }, line.clone());
        }
        assert!(logs.bytes <= MAX_BYTES && logs.lines[&Author::default()].len() == 1);
        assert_eq!(logs.bytes, logs.lines.values().flatten().map(LogLine::size).sum::<usize>());
    }
}
