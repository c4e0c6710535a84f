//! What an instance does with its turn: read, compute or write.

use std::task::{Context, Poll};

use garua_stage::{Behaviour, END_OF_TIME, HostedOperator, Opening, Output, Sink, Stage, StageError};
use serde::{Deserialize, Serialize};

use crate::frontier::{Flow, Frontier};
use crate::inputs::Inputs;
use crate::latency::{Due, LatencyRecorder};
use crate::source::{SavedSource, SourceWork};
use crate::{Clock, Counts, Step};

pub(crate) enum Work {
    Source(Box<SourceWork>),
    Operator(Box<dyn HostedOperator>),
    Sink(Box<dyn Sink>, LatencyRecorder),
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
        saved: Option<SavedSource>,
    ) -> Result<Self, StageError> {
        Ok(match &stage.behaviour {
            Behaviour::Source(source, timing) => {
                Self::Source(Box::new(SourceWork::open(source, timing, opening, saved)?))
            }
            Behaviour::Operator(operator) => Self::Operator(operator.instantiate()),
            Behaviour::Sink(sink) => Self::Sink((sink.open)(&opening)?, LatencyRecorder::new()),
        })
    }

    /// Does about a batch's worth.
    pub(crate) fn step(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        inputs: &mut Inputs,
        progress: &mut Progress,
        output: &mut Output,
    ) -> Result<Step, StageError> {
        match self {
            Self::Source(source) => source.step(task, clock, progress, output),
            Self::Operator(operator) => Ok(compute(operator.as_mut(), clock, inputs, progress, output)),
            Self::Sink(sink, latencies) => {
                write(sink.as_mut(), latencies, task, clock, inputs, progress, output)
            }
        }
    }
}

fn compute(
    operator: &mut dyn HostedOperator,
    clock: Clock,
    inputs: &mut Inputs,
    progress: &mut Progress,
    output: &mut Output,
) -> Step {
    // The output's frontier trails the inputs' for as long as timers are due, and no input is taken till then.
    if progress.frontier == inputs.frontier {
        let watermark = inputs.frontier.watermark;
        let Some(message) = inputs.take(clock.steady) else { return Step::Wait(None) };
        progress.due = message.due;
        if let Some(batch) = &message.batch {
            progress.count_in(batch.len(), clock);
            operator.process(batch, watermark, output);
        }
    }
    let Frontier { watermark, flow } = inputs.frontier;
    progress.frontier =
        match operator.fire_timers(if flow == Flow::Ended { END_OF_TIME } else { watermark }, output) {
            None => inputs.frontier,
            Some(next) => {
                let reached = next.saturating_sub(1).min(watermark);
                Frontier { watermark: reached.max(progress.frontier.watermark), flow: Flow::Active }
            }
        };
    Step::Again
}

fn write(
    sink: &mut dyn Sink,
    latencies: &mut LatencyRecorder,
    task: &mut Context<'_>,
    clock: Clock,
    inputs: &mut Inputs,
    progress: &mut Progress,
    output: &mut Output,
) -> Result<Step, StageError> {
    if inputs.frontier.flow == Flow::Ended {
        let Poll::Ready(()) = sink.poll_close(task)? else { return Ok(Step::Wait(None)) };
        progress.frontier = inputs.frontier;
        return Ok(Step::Again);
    }
    let Poll::Ready(()) = sink.poll_flush(task)? else { return Ok(Step::Wait(None)) };
    let Some(message) = inputs.take(clock.steady) else { return Ok(Step::Wait(None)) };
    progress.frontier.watermark = inputs.frontier.watermark;
    if let Some(batch) = &message.batch {
        progress.count_in(batch.len(), clock);
        let refused = sink.write(batch)?;
        progress.counts.records_out += (batch.len() - refused.len()) as u64;
        refused.into_iter().for_each(|(row, reason)| output.reject(batch, row, reason));
        latencies.record(message.due, batch.len(), clock.wall);
    }
    Ok(Step::Again)
}
