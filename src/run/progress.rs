//! The progress bar of `garua run`. It shows only on a terminal that the records do not go to.

use std::io::IsTerminal;

use garua_instance::InstanceStatus;
use garua_stage::Graph;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::terminal::{self, grouped};

/// Each instance of a source has an equal part of the bar, since they count in different units.
const STEPS: u64 = 10_000;

pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new(graph: &Graph, has_end: bool) -> Self {
        if std::io::stdout().is_terminal() && graph.stages.iter().any(|stage| stage.type_name == "stdout") {
            return Self(ProgressBar::hidden());
        }
        let template =
            if has_end { "{bar:30} {percent:>3}%  {msg}, {eta} left" } else { "{spinner} {elapsed}  {msg}" };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self(ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub(super) fn show<'a>(&self, sources: impl Iterator<Item = &'a InstanceStatus>, rejected: u64) {
        let (mut instances, mut done, mut records) = (0.0, 0.0, 0);
        for source in sources {
            instances += 1.0;
            done += source
                .progress
                .filter(|(_, all)| *all > 0)
                .map_or(1.0, |(read, all)| read as f64 / all as f64);
            records += source.counts.records_in;
        }
        let rate = (records as f64 / self.0.elapsed().as_secs_f64()) as u64;
        let rejected = if rejected > 0 { format!(", {} rejected", grouped(rejected)) } else { String::new() };
        self.0.set_message(format!("{} records, {} a second{rejected}", grouped(records), grouped(rate)));
        self.0.set_position((done / instances * STEPS as f64) as u64);
    }

    pub(super) fn note(&self, text: &str) {
        self.0.suspend(|| terminal::note(text));
    }
}
