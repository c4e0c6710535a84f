//! The `multilang` operator.

use std::collections::{BTreeMap, HashMap};
use std::task::{self, Poll, ready};

use futures_util::future::BoxFuture;
use garua_formats::record_json;
use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Field, Schema};
use garua_stage::{
    Context, Define, Emitter, Key, KeyedState, Keys, Opening, Operator, OperatorDefinition, StageError,
    StageType, StateLayout, fields,
};

use crate::child::Launcher;
use crate::program::{self, Program};
use crate::runner::{Job, Runner};

pub(crate) const TYPE: StageType = StageType {
    name: "multilang",
    summary: "Runs a bolt in any language, by Storm's multilang protocol.",
    keys: &[
        program::KEYS,
        &[
            optional(
                "fields",
                Kind::Fields,
                "[\"sensor\"]",
                "The values of the tuples that it gets; by default all named fields.",
            ),
            optional("key", Kind::Fields, "[\"sensor\"]", "Records with one key go to one child, in order."),
            optional("state", Kind::Bool, "true", "Whether each tuple comes with its key's state.")
                .by_default("false"),
            optional("retries", Kind::Integer, "5", "How often a tuple is tried again, up to 100.")
                .by_default("2"),
        ],
    ],
    define: Define::Operator(define),
    inspect: Some(program::inspect),
};

/// A batch is taken only once the child is through with it, and a move repeats that work.
const BATCH_TUPLES: usize = 256;

const MAX_RETRIES: u64 = 100;

/// pystorm makes a named tuple of the fields, and dies of a name that Python does not allow.
const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";

#[derive(Clone)]
struct Recipe {
    program: Program,
    input: Schema,
    /// The positions of a tuple's values.
    fields: Vec<usize>,
    key: Vec<usize>,
    has_state: bool,
    retries: u64,
}

struct Bolt {
    recipe: Recipe,
    launcher: Option<Launcher>,
    /// Absent while it works.
    runner: Option<Runner>,
    work: Option<Work>,
    emitter: Emitter,
}

struct Work {
    batch: Batch,
    /// Those of the job's states.
    keys: Vec<Vec<u8>>,
    running: BoxFuture<'static, Result<(Runner, Job), StageError>>,
    done: Option<Job>,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let listed = fields::list(settings, "fields", input)?;
    let recipe = Recipe {
        program: Program::read(settings)?,
        input: input.clone(),
        fields: if settings.has("fields") { listed } else { (0..input.names().count()).collect() },
        key: fields::key(settings, input)?,
        has_state: settings.get("state")?.unwrap_or(false),
        retries: settings.get("retries")?.unwrap_or(2),
    };
    if recipe.fields.is_empty() {
        return Err(settings
            .error_at("fields", "a tuple would have no value")
            .with_fix("list the fields to send"));
    }
    if recipe.retries > MAX_RETRIES {
        return Err(settings.error_at("retries", format!("the limit is {MAX_RETRIES}")));
    }
    let key = (recipe.has_state || settings.has("key")).then(|| recipe.key.clone());
    let mut definition = OperatorDefinition::new(recipe.program.schema.clone(), move || Bolt {
        emitter: Emitter::new(&recipe.program.schema),
        recipe: recipe.clone(),
        launcher: None,
        runner: None,
        work: None,
    });
    definition.layout = key.as_ref().map(|key| StateLayout::keyed(input, key)).unwrap_or_default();
    (definition.needs_order, definition.key, definition.overwrites) = (key.is_some(), key, None);
    (definition.waits_for_outside, definition.varies, definition.batch_records) = (true, true, BATCH_TUPLES);
    Ok(definition)
}

impl Recipe {
    fn names(&self) -> Option<Vec<String>> {
        let names = self.fields.iter().map(|at| self.input.fields()[*at].name.clone());
        let names = Vec::from_iter(names.chain(self.has_state.then(|| "state".to_owned())));
        let is_plain = |(at, name): (usize, &String)| {
            name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && !PYTHON_KEYWORDS.split_whitespace().any(|keyword| keyword == name)
                && !names[..at].contains(name)
        };
        names.iter().enumerate().all(is_plain).then_some(names)
    }

    /// With the keys of its states.
    fn job(&self, batch: &Batch, state: &KeyedState<String>) -> (Job, Vec<Vec<u8>>) {
        let (keys, mut slots) = (Keys::of_fields(&batch.columns, &self.key, batch.len()), HashMap::new());
        let (mut job, mut listed) =
            (Job { tuples: Vec::new(), states: Vec::new(), outcomes: BTreeMap::new() }, Vec::new());
        let alone = Vec::from_iter(
            self.fields.iter().map(|at| (Schema::new([Field::new("", batch.columns[*at].kind())]), *at)),
        );
        for row in 0..batch.len() {
            let values = alone.iter().map(|(schema, at)| {
                let object = record_json(schema, &batch.columns[*at..=*at], row);
                String::from_utf8_lossy(&object[br#"{"":"#.len()..object.len() - 1]).into_owned()
            });
            let key = keys.get(row);
            let slot = self.has_state.then(|| {
                *slots.entry(key.bytes).or_insert_with(|| {
                    job.states.push(state.get(key).cloned());
                    listed.push(key.bytes.to_vec());
                    listed.len() - 1
                })
            });
            job.tuples.push((Vec::from_iter(values).join(","), slot));
        }
        (job, listed)
    }
}

impl Operator for Bolt {
    /// As JSON.
    type State = String;

    fn open(&mut self, opening: &Opening<'_>) -> Result<(), StageError> {
        self.launcher = Some(Launcher::new(&self.recipe.program, opening));
        Ok(())
    }

    fn poll_ready(
        &mut self,
        task: &mut task::Context<'_>,
        next: &Batch,
        state: &KeyedState<String>,
    ) -> Poll<Result<(), StageError>> {
        let Self { recipe, launcher: Some(launcher), runner, work, .. } = self else { return Poll::Pending };
        work.take_if(|work| work.batch != *next);
        let work = work.get_or_insert_with(|| {
            let mut runner = runner
                .take()
                .unwrap_or_else(|| Runner::new(launcher.clone(), recipe.names(), recipe.retries));
            let (mut job, keys) = recipe.job(next, state);
            let running = Box::pin(async move { runner.run(&mut job).await.map(|()| (runner, job)) });
            Work { batch: next.clone(), keys, running, done: None }
        });
        if work.done.is_none() {
            let (free, job) = ready!(work.running.as_mut().poll(task))?;
            (*runner, work.done) = (Some(free), Some(job));
        }
        Poll::Ready(Ok(()))
    }

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, String>) {
        let Some(Work { keys, done: Some(job), .. }) = self.work.take() else { return };
        for (key, state) in keys.iter().zip(job.states) {
            let mut entry = context.state.entry(Key::new(key));
            match state {
                Some(state) => *entry = state,
                None => entry.remove(),
            }
        }
        for (row, outcome) in job.outcomes {
            match outcome {
                Ok(objects) => objects.iter().for_each(|object| self.emitter.push(row, object.as_bytes())),
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
        self.emitter.emit(batch, context.output);
    }

    fn is_stuck(&self) -> bool {
        self.work.is_some() && self.launcher.as_ref().is_some_and(|launcher| launcher.link.is_broken())
    }

    fn status(&self) -> Option<String> {
        self.launcher.as_ref().map(|launcher| launcher.link.status())
    }
}
