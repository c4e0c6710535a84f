//! What an instance does with its turn: read, compute or write.

use std::task::Context;

use garua_plan::Guarantee;
use garua_stage::{Behaviour, END_OF_TIME, HostedOperator, KeyGroups, Opening, Output, Stage, StageError};
use serde::{Deserialize, Serialize};

use crate::frontier::{Flow, Frontier};
use crate::inputs::Inputs;
use crate::latency::Due;
use crate::sink::{SavedSink, SinkWork};
use crate::source::{SavedSource, SourceWork};
use crate::{Clock, Counts, Step};

pub(crate) enum Work {
    Source(Box<SourceWork>),
    Operator(Box<dyn HostedOperator>),
    Sink(Box<SinkWork>),
}

/// An operator's state is saved by key group instead.
#[derive(Serialize, Deserialize)]
pub(crate) enum SavedWork {
    Source(SavedSource),
    Operator,
    Sink(SavedSink),
}

/// How far the work has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Of its output.
    pub(crate) frontier: Frontier,
    /// Of the input in hand.
    pub(crate) due: Due,
    pub(crate) counts: Counts,
    pub(crate) last_record_at: Option<i64>,
}

/// What holds for one step of a source.
#[derive(Clone, Copy)]
pub(crate) struct ReadTerms {
    /// The most records that it may read.
    pub(crate) allowance: u64,
    /// While it is quiet, its clock moves in steps of this length.
    pub(crate) tick: i64,
    /// As [`garua_plan::Plan::run_on`].
    pub(crate) run_on: i64,
}

impl Progress {
    pub(crate) fn count_in(&mut self, records: usize, clock: Clock) {
        self.counts.records_in += records as u64;
        self.last_record_at = (records > 0).then_some(clock.wall).or(self.last_record_at);
    }
}

impl Work {
    pub(crate) fn open(
        stage: &Stage,
        opening: Opening<'_>,
        saved: Option<SavedWork>,
    ) -> Result<Self, StageError> {
        let (saved_source, saved_sink) = match saved {
            Some(SavedWork::Source(source)) => (Some(source), SavedSink::default()),
            Some(SavedWork::Sink(sink)) => (None, sink),
            _ => (None, SavedSink::default()),
        };
        Ok(match &stage.behaviour {
            Behaviour::Source(source, timing) => {
                Self::Source(Box::new(SourceWork::open(source, timing, opening, saved_source)?))
            }
            Behaviour::Operator(operator) => {
                let mut operator = operator.instantiate();
                operator.open(&opening)?;
                Self::Operator(operator)
            }
            Behaviour::Sink(sink) => {
                Self::Sink(Box::new(SinkWork::new((sink.open)(&opening)?, saved_sink, stage)))
            }
        })
    }

    /// Whether it could go on as `new`, as far as that shows without disturbing it.
    pub(crate) fn rehearse(&self, old: &Stage, new: &Stage, opening: Opening<'_>) -> Result<(), StageError> {
        match (self, &new.behaviour) {
            _ if new.works_like(old) || new.keeps_endpoint_of(old) => Ok(()),
            (Self::Source(source), Behaviour::Source(definition, _)) => {
                source.reopen(definition, opening).map(drop)
            }
            (Self::Sink(_), Behaviour::Sink(definition)) => (definition.open)(&opening).map(drop),
            (Self::Operator(_), Behaviour::Operator(definition)) => definition.instantiate().open(&opening),
            _ => Ok(()),
        }
    }

    /// For a plan without checkpoints. Says whether anything was waiting for one.
    pub(crate) fn commit_at_once(&mut self) -> bool {
        match self {
            Self::Source(work) if work.source.awaits_checkpoint() => {
                work.source.checkpoint();
                work.source.commit();
            }
            Self::Sink(work) if work.sink.awaits_checkpoint() => {
                work.sink.checkpoint();
                work.sink.commit();
            }
            _ => return false,
        }
        true
    }

    /// It goes on as `new`. A sink that changes holds nothing.
    pub(crate) fn change(
        &mut self,
        old: &Stage,
        new: &Stage,
        guarantee: Guarantee,
        opening: Opening<'_>,
    ) -> Result<(), StageError> {
        match (self, &new.behaviour) {
            (Self::Sink(sink), _) => sink.change(old, new, guarantee, &opening),
            _ if new.works_like(old) => Ok(()),
            (Self::Source(source), Behaviour::Source(definition, timing)) => {
                source.change(definition, timing, new.keeps_endpoint_of(old), opening)
            }
            (Self::Operator(operator), Behaviour::Operator(definition)) => {
                let mut before = std::mem::replace(operator, definition.instantiate());
                operator.open(&opening)?;
                if new.is_keyed() { operator.take_over(&mut *before, KeyGroups::ALL) } else { Ok(()) }
            }
            _ => Err(StageError("it has changed into another kind of stage".to_owned())),
        }
    }

    /// Does about a batch's worth.
    pub(crate) fn step(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        (stage, terms): (&Stage, ReadTerms),
        inputs: &mut Inputs,
        progress: &mut Progress,
        output: &mut Output,
    ) -> Result<Step, StageError> {
        match self {
            Self::Source(source) => source.step(task, clock, terms, progress, output),
            Self::Operator(operator) => {
                compute(operator.as_mut(), task, stage, clock, inputs, progress, output)
            }
            Self::Sink(sink) => sink.step(task, clock, inputs, progress, output),
        }
    }
}

/// The first half of an aggregate keeps nothing back from a second that will not wait for it, or will change.
pub(crate) fn has_totals_to_give_up(operator: &dyn HostedOperator, stage: &Stage, inputs: &Inputs) -> bool {
    stage.is_first_half()
        && (inputs.frontier.flow == Flow::Idle || inputs.are_closed())
        && operator.keys().0 > 0
}

fn compute(
    operator: &mut dyn HostedOperator,
    task: &mut Context<'_>,
    stage: &Stage,
    clock: Clock,
    inputs: &mut Inputs,
    progress: &mut Progress,
    output: &mut Output,
) -> Result<Step, StageError> {
    // The output's frontier trails the inputs' for as long as timers are due, and no input is taken till then.
    if progress.frontier == inputs.frontier && !has_totals_to_give_up(operator, stage, inputs) {
        let watermark = inputs.frontier.watermark;
        let message = match stage.operator().is_some_and(|operator| operator.waits_for_outside) {
            true => inputs.take_if(clock.steady, |next| operator.poll_ready(task, next))?,
            false => inputs.take(clock.steady),
        };
        let Some(message) = message else { return Ok(Step::Wait(None)) };
        progress.due = message.due;
        if let Some(batch) = &message.batch {
            progress.count_in(batch.len(), clock);
            operator.process(batch, watermark, output);
        }
    }
    let Frontier { watermark, flow } = inputs.frontier;
    output.watermark = watermark;
    let fires_all = flow == Flow::Ended || has_totals_to_give_up(operator, stage, inputs);
    progress.frontier = match operator.fire_timers(if fires_all { END_OF_TIME } else { watermark }, output) {
        None => inputs.frontier,
        Some(next) => {
            let reached = next.saturating_sub(1).min(watermark);
            Frontier { watermark: reached.max(progress.frontier.watermark), flow: Flow::Active }
        }
    };
    Ok(Step::Again)
}
