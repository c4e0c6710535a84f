//! What lies beyond the plan and outlives its instances: the sinks' output, and the feed of a live source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::Epoch;
use garua_record::{Batch, Schema, Value};
use garua_stage::Source;
use parking_lot::{Mutex, MutexGuard};

use crate::dice::Dice;
use crate::{Path, Tally};

#[derive(Clone, Default)]
pub(crate) struct Outside(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    /// The node whose job or instance is running, and so may open a sink.
    pub(crate) here: usize,
    /// The epoch of the instance that has run last, and the latest in which each stage has.
    pub(crate) epoch: Epoch,
    pub(crate) epochs: BTreeMap<usize, Epoch>,
    /// By the sink's position, and by the node that has the file unless all see it.
    pub(crate) files: BTreeMap<(usize, Option<usize>), File>,
    pub(crate) lines_written: u64,
    /// The sinks that take nothing for now, and those that fail; once for each fault.
    pub(crate) stalled: Vec<usize>,
    pub(crate) failing: Vec<usize>,
    /// What every instance of the live source that reached the end had read, with those that it goes on from.
    pub(crate) surely_read: Option<BTreeSet<i64>>,
    pub(crate) feed: Option<Arc<Mutex<Box<dyn Source>>>>,
    pub(crate) tally: Tally,
}

#[derive(Default)]
pub(crate) struct File {
    pub(crate) lines: Vec<Line>,
    /// So many outlive a power cut.
    pub(crate) settled: usize,
    /// A replay has found other lines than it was about to write.
    pub(crate) has_differed: bool,
}

pub(crate) struct Line {
    pub(crate) row: Row,
    /// Its place among all that were ever written.
    pub(crate) serial: u64,
    pub(crate) writer: usize,
    pub(crate) epoch: Epoch,
    pub(crate) is_torn: bool,
}

/// A record, as far as the checks need it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row {
    pub(crate) key: i64,
    /// Its `n`, or its window's start. It rises within a key.
    pub(crate) id: i64,
    /// Its field `seen`: how many records of its key an operator had had by then.
    pub(crate) seen: Option<i64>,
    digest: u64,
}

impl Outside {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    /// An instance of `stage` is about to run.
    pub(crate) fn enter(&mut self, node: usize, stage: usize, epoch: Epoch) {
        (self.here, self.epoch) = (node, epoch);
        let latest = self.epochs.entry(stage).or_default();
        *latest = epoch.max(*latest);
    }

    /// The sink's lines in all its files, in the order in which they were written.
    pub(crate) fn lines(&self, sink: usize, only_settled: bool) -> Vec<&Line> {
        let files = self.files.iter().filter(|((stage, _), _)| *stage == sink).map(|(_, file)| file);
        let mut lines: Vec<&Line> = files
            .flat_map(|file| &file.lines[..if only_settled { file.settled } else { file.lines.len() }])
            .collect();
        lines.sort_by_key(|line| line.serial);
        lines
    }

    pub(crate) fn cut_power(&mut self, node: usize, dice: &mut Dice) {
        for file in self.files.values_mut() {
            let own = file.lines[file.settled..].iter().rev().take_while(|line| line.writer == node).count();
            if own > 0 {
                let lost = dice.below(own) + 1;
                file.lines.truncate(file.lines.len() - lost + 1);
                match file.lines.last_mut().filter(|_| dice.chance(0.5)) {
                    Some(last) => last.is_torn = true,
                    None => drop(file.lines.pop()),
                }
                self.tally.count(Path::OutputLost);
            }
        }
    }
}

impl Row {
    pub(crate) fn all(schema: &Schema, batch: &Batch) -> Vec<Self> {
        let [key, n, start, seen] = ["key", "n", "window_start", "seen"].map(|name| schema.index_of(name));
        let row = |row| {
            let number = |column: Option<usize>| match batch.columns[column?].value(row) {
                Value::Int(number) | Value::Timestamp(number) => Some(number),
                _ => None,
            };
            let digest = batch.columns.iter().map(|column| column.value(row)).fold(0, digest);
            let (key, id) = number(key).zip(number(n.or(start))).expect("every plan's sinks get these");
            Self { key, id, seen: number(seen), digest }
        };
        (0..batch.len()).map(row).collect()
    }
}

fn digest(so_far: u64, value: Value<'_>) -> u64 {
    let mix = |so_far: u64, more: u64| (so_far ^ more).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23);
    match value {
        Value::Null | Value::Image(_) => mix(so_far, u64::MAX),
        Value::Bool(value) => mix(so_far, value.into()),
        Value::Int(value) | Value::Timestamp(value) => mix(so_far, value as u64),
        Value::Float(value) => mix(so_far, value.to_bits()),
        // Noise differs from its first bytes on.
        Value::Text(text) | Value::Json(text) => {
            text.bytes().take(16).map(u64::from).fold(mix(so_far, text.len() as u64), mix)
        }
    }
}
