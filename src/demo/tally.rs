//! The running count, as the office in Virginia gets it, and the proof at the end that it is right.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use garua_plan::{Plan, PlanText};
use garua_testbed::{Comparison, Error, Order, Rehearsal};
use serde_json::Value;

use super::{Demo, FACTORIES, FACTORIES_PLAN, HARBOUR, TIMEOUT, say};
use crate::failure::Failure;
use crate::terminal::{self, grouped};

/// The names of the sources, and the values of `factory`.
const SOURCES: [&str; 2] = ["milan", "singapore"];
const SINK: &str = "office";
/// One reading in so many reaches the sink.
const REPORTED_EVERY: u64 = 25;
const SHOWN_EVERY: Duration = Duration::from_secs(5);
/// How long results may stand still before those that are absent count as lost.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Count {
    serial: u64,
    pub(super) counted: u64,
    missing: i64,
}

impl Demo {
    /// The latest result of each source. A line that is half written is no JSON.
    pub(super) fn counts(&self) -> [Count; 2] {
        let text = std::fs::read_to_string(self.output()).unwrap_or_default();
        SOURCES.map(|factory| {
            let mut results = text.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            results.find(|result| result["factory"] == factory).map_or_else(Count::default, |result| Count {
                serial: result["serial"].as_u64().unwrap_or(0),
                counted: result["counted"].as_u64().unwrap_or(0),
                missing: result["missing"].as_i64().unwrap_or(0),
            })
        })
    }

    /// Shows the count as it rises, for the time of `--watch` and at least once.
    pub(super) fn watch_count(&self) -> Result<(), Failure> {
        let started = Instant::now();
        loop {
            let before = self.counts();
            let [milan, singapore] = self.wait_for("the count to rise", || {
                self.status(FACTORIES)?;
                Ok(Some(self.counts())
                    .filter(|now| *now != before && now.iter().all(|count| count.counted > 0)))
            })?;
            say(&format!(
                "  counted: {:>7} from Milan, {:>6} from Singapore    missing: {}",
                grouped(milan.counted),
                grouped(singapore.counted),
                milan.missing.abs() + singapore.missing.abs()
            ))?;
            self.linger(SHOWN_EVERY.min(self.watch.saturating_sub(started.elapsed())))?;
            if started.elapsed() >= self.watch {
                return Ok(());
            }
        }
    }

    /// Leaves the plans paused.
    pub(super) fn check(&self) -> Result<(), Failure> {
        terminal::print(
            "\nPausing the sensors, and running the same plan on as many readings in one undisturbed process.",
        )?;
        for plan in [FACTORIES, HARBOUR] {
            self.cluster.client().pause(plan).map_err(Error::from)?;
        }
        let (made, counted) = self.settle()?;

        let limited = SOURCES.iter().zip(made).fold(FACTORIES_PLAN.to_owned(), |text, (source, count)| {
            text.replace(&format!("[sources.{source}]\n"), &format!("[sources.{source}]\ncount = {count}\n"))
        });
        let (text, work) = (PlanText::toml(&limited), self.cluster.work_folder());
        let rehearsal = Rehearsal::new(&text, Plan::parse(&text, None).map_err(Failure::running)?, &work)?;
        rehearsal.run_reference(&work, TIMEOUT, &self.stop)?;
        let reference = rehearsal.reference(&work, SINK).unwrap_or_default();
        let comparison =
            Comparison::of(&reference, &self.output(), &Order::PerKey(vec!["factory".to_owned()]))?;

        let made: u64 = made.iter().sum();
        say(&format!("{} readings were made, and {} counted.", grouped(made), grouped(counted)))?;
        say(&format!("The two outputs, compared one by one: {}.", comparison.summary()))?;
        if made != counted || !comparison.is_exact() {
            return Err(Failure::running(format!(
                "the output is wrong\n{}",
                comparison.examples().join("\n")
            )));
        }
        terminal::print("Nothing was lost or repeated.")
    }

    /// Waits until all that the paused sources have made is written, or nothing more comes. Gives what each made, and what was counted.
    fn settle(&self) -> Result<([u64; 2], u64), Error> {
        let (mut last, mut changed_at) = (None, Instant::now());
        self.wait_for("the last results", || {
            let plan = self.status(FACTORIES)?;
            let passed = |stage: &str| {
                plan.instances.iter().filter(|each| each.stage == stage).map(|each| each.records_out).sum()
            };
            let (made, counted, written): ([u64; 2], u64, _) =
                (SOURCES.map(passed), passed("tally"), self.counts());
            if last.replace((made, counted, written)) != last {
                changed_at = Instant::now();
            }
            let is_whole = counted == made.iter().sum::<u64>()
                && made.iter().zip(written).all(|(made, last)| last.serial == made - made % REPORTED_EVERY);
            // The pause takes a moment to reach the sources.
            let enough = if is_whole { Duration::from_secs(1) } else { SETTLING };
            Ok((changed_at.elapsed() >= enough).then_some((made, counted)))
        })
    }

    fn output(&self) -> PathBuf {
        self.cluster.work_folder().join("tally.jsonl")
    }
}
