//! Stages that turn records into other records.

use std::task::{self, Poll};

use garua_expr::Failures;
use garua_formats::record_json;
use garua_record::limits::BATCH_RECORDS;
use garua_record::time::format_rfc3339;
use garua_record::{Batch, Origin, Reject, Schema};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{DeviceStatus, Entry, HostedOperator, KeyedState, Opening, StageError, StateLayout, hosted};

/// The watermark once all inputs have ended. Every timer fires by then.
pub const END_OF_TIME: i64 = i64::MAX;

/// The operator itself holds only its settings and scratch space: it is made anew wherever it moves.
pub trait Operator: Send + 'static {
    /// What it remembers for one key; `()` if nothing. It must be exact when encoded and decoded.
    type State: Default + Serialize + DeserializeOwned + Send + 'static;

    /// Comes before any record. A copy that only keeps state warm is never opened.
    fn open(&mut self, _opening: &Opening<'_>) -> Result<(), StageError> {
        Ok(())
    }

    /// For one that [`OperatorDefinition::waits_for_outside`]: ready once it can process `next` without waiting,
    /// which then follows at once. Until then the batch counts as not taken, so a checkpoint or a move may come
    /// between, and another batch may take its place. It must change no state.
    fn poll_ready(
        &mut self,
        _task: &mut task::Context<'_>,
        _next: &Batch,
        _state: &KeyedState<Self::State>,
    ) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>);

    /// The watermark has reached `time`, which this key asked for with [`Entry::wake_at`]. Timers fire in the
    /// order of their times, then of their keys. What it emits must not be older than `time - 1`.
    fn on_timer(&mut self, _time: i64, _entry: Entry<'_, Self::State>, _output: &mut Output) {}

    /// Follows each run of timers, to emit what they gathered.
    fn after_timers(&mut self, _output: &mut Output) {}

    /// For one that keeps records: those asked for as JSON objects, the oldest first.
    fn query(&self, _query: &Query, _state: &KeyedState<Self::State>) -> Result<Vec<String>, String> {
        Err(Query::REFUSAL.to_owned())
    }

    /// What it waits for has failed, and may never come without a change of plan.
    fn is_stuck(&self) -> bool {
        false
    }

    /// Its connection or child process, and its last error, in a few words.
    fn status(&self) -> Option<String> {
        None
    }

    /// For an operator that can use a GPU.
    fn device(&self) -> Option<DeviceStatus> {
        None
    }

    /// It must not wait: the GPU takes over once it is ready, between two records.
    fn use_gpu(&mut self, _is_wanted: bool) {}
}

/// Which of the records that a stage keeps are asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    /// An SQL expression.
    pub condition: Option<String>,
    /// Of those that meet it, the latest so many.
    pub limit: usize,
}

impl Query {
    pub const REFUSAL: &str = "it keeps no records; only a `recent` stage does";
}

pub struct Context<'a, State> {
    pub state: &'a mut KeyedState<State>,
    pub output: &'a mut Output,
    /// All timers up to here have fired. It passes a record's read mark only if its input was idle.
    pub watermark: i64,
}

/// What an instance has emitted and rejected, until the runtime takes it.
pub struct Output {
    input: Schema,
    pub batches: Vec<Batch>,
    pub rejects: Vec<Reject>,
    /// How many of all the records rejected were late.
    pub late: u64,
    /// The inputs' watermark while timers fire. At [`END_OF_TIME`] it is their last.
    pub watermark: i64,
}

impl Output {
    /// `input` is the schema of the batches whose rows may be rejected.
    pub fn new(input: Schema) -> Self {
        Self { input, batches: Vec::new(), rejects: Vec::new(), late: 0, watermark: i64::MIN }
    }

    pub fn emit(&mut self, batch: Batch) {
        if !batch.is_empty() {
            self.batches.push(batch);
        }
    }

    /// Rejects a record of the input.
    pub fn reject(&mut self, batch: &Batch, row: usize, reason: impl Into<String>) {
        self.rejects.push(Self::rejection(&self.input, batch, row, reason));
    }

    pub fn reject_late(&mut self, batch: &Batch, row: usize, watermark: i64) {
        let (time, watermark) = (format_rfc3339(batch.times[row]), format_rfc3339(watermark));
        self.late += 1;
        self.reject(
            batch,
            row,
            format!("late: its time is {time}, and the watermark had reached {watermark}"),
        );
    }

    pub fn reject_failures(&mut self, batch: &Batch, failures: &Failures) {
        for (row, reason) in failures.iter() {
            self.reject(batch, row, reason);
        }
    }

    /// A record of any batch as a reject.
    pub fn rejection(schema: &Schema, batch: &Batch, row: usize, reason: impl Into<String>) -> Reject {
        let origin = match &batch.origin {
            Some(origin) => Origin::describe(&origin.partition, origin.lines[row]),
            None => format!("a result for {}", format_rfc3339(batch.times[row])),
        };
        Reject::new(&record_json(schema, &batch.columns, row), origin, reason)
    }
}

pub struct OperatorDefinition {
    pub schema: Schema,
    /// The input fields that its state is keyed by: `None` if it has no state, empty if one for all records.
    pub key: Option<Vec<usize>>,
    /// What its state means. An operator with state must set it, or any change of plan would keep that state.
    pub layout: StateLayout,
    /// Its results depend on the order in which a key's records arrive.
    pub needs_order: bool,
    /// It sets timers for event times, and so holds state until the watermark comes.
    pub waits_for_time: bool,
    /// The input fields that it may overwrite, or `None` if it makes new records.
    pub overwrites: Option<Vec<String>>,
    /// One of its expressions reads the clock.
    pub reads_clock: bool,
    /// Equal input may give other results, as on a GPU, or with a table that changes.
    pub varies: bool,
    /// It has an [`Operator::poll_ready`].
    pub waits_for_outside: bool,
    /// Why it can have only one instance, if so.
    pub single: Option<&'static str>,
    /// Each record rewrites all of its key's state, which is large. So a move copies nothing ahead, and checkpoints
    /// are paced by their cost.
    pub rewrites_state: bool,
    /// It is given no larger batch. Lower it where a record is much work, so that others get their turn.
    pub batch_records: usize,
    /// Two operators that together do the same: one turns some of the records into totals, and one merges those.
    /// The second keeps the state that this one would.
    pub halves: Option<Box<[Self; 2]>>,
    /// Only a first half has it: the earliest watermark that closes the same windows as the one given. Such an
    /// operator may be made to fire all its timers at any moment, and is then left with no state.
    pub round_watermark: Option<Box<dyn Fn(i64) -> i64 + Send + Sync>>,
    make: Box<dyn Fn() -> Box<dyn HostedOperator> + Send + Sync>,
}

impl OperatorDefinition {
    /// A stateless operator that changes no field. Set the other members where that is not so.
    pub fn new<O: Operator>(schema: Schema, make: impl Fn() -> O + Send + Sync + 'static) -> Self {
        Self {
            schema,
            key: None,
            layout: StateLayout::default(),
            needs_order: false,
            waits_for_time: false,
            overwrites: Some(Vec::new()),
            reads_clock: false,
            varies: false,
            waits_for_outside: false,
            single: None,
            rewrites_state: false,
            batch_records: BATCH_RECORDS,
            halves: None,
            round_watermark: None,
            make: Box::new(move || hosted::host(make())),
        }
    }

    /// Whether its operators can go on with the state of `earlier`, a stage of the same type, as that is in
    /// memory or saved. The error says what differs, as in "its `size` was 10s".
    pub fn can_inherit(&self, earlier: &Self) -> Result<(), String> {
        self.layout.can_read(&earlier.layout)
    }

    /// One that takes records and gives none.
    pub(crate) fn idle() -> Self {
        struct Idle;
        impl Operator for Idle {
            type State = ();

            fn process(&mut self, _: &Batch, _: &mut Context<'_, ()>) {}
        }
        Self::new(Schema::default(), || Idle)
    }

    pub fn instantiate(&self) -> Box<dyn HostedOperator> {
        (self.make)()
    }
}
