//! Getting a batch's tuples through a bolt, whatever it does.
//!
//! What a tuple emits counts only once that tuple is acknowledged, so a retry repeats nothing. A child that dies with
//! several tuples in hand leaves open which was the cause, so the rest of the batch then goes one at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use garua_record::limits::MAX_RECORD_BYTES;
use garua_services::Fault;
use garua_stage::StageError;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::child::{Child, Death, Emit, Launcher, Role, Said};

/// Of all that one tuple emits.
const MAX_EMITTED_BYTES: usize = MAX_RECORD_BYTES;

pub(crate) struct Runner {
    pub(crate) launcher: Launcher,
    /// The names of a tuple's values, if the child can be told them.
    fields: Option<Vec<String>>,
    retries: u64,
    child: Option<Child>,
    /// Makes each try's id one of its own.
    sent: u64,
}

pub(crate) struct Job {
    /// Each one's values as JSON, separated by commas, and the position of its state if it has one.
    pub(crate) tuples: Vec<(String, Option<usize>)>,
    /// As JSON.
    pub(crate) states: Vec<Option<String>>,
    /// By tuple: the objects that it has emitted, or why it is rejected.
    pub(crate) outcomes: BTreeMap<usize, Result<Vec<String>, String>>,
}

/// A tuple that the child has.
#[derive(Default)]
struct Try {
    row: usize,
    objects: Vec<String>,
    bytes: usize,
    state: Option<Option<String>>,
    /// What it emitted cannot be used.
    flaw: Option<String>,
}

#[derive(Default)]
struct Progress {
    waiting: BTreeSet<usize>,
    /// By id.
    in_hand: BTreeMap<u64, Try>,
    failures: BTreeMap<usize, u64>,
    is_cautious: bool,
    /// It has failed a tuple and taken none since. Many bolts then exit, which is not the next tuple's fault.
    may_be_leaving: bool,
}

impl Runner {
    pub(crate) fn new(launcher: Launcher, fields: Option<Vec<String>>, retries: u64) -> Self {
        Self { launcher, fields, retries, child: None, sent: 0 }
    }

    pub(crate) async fn run(&mut self, job: &mut Job) -> Result<(), StageError> {
        let mut progress = Progress { waiting: (0..job.tuples.len()).collect(), ..Progress::default() };
        while job.outcomes.len() < job.tuples.len() {
            // One that has waited between two batches may have died meanwhile.
            progress.may_be_leaving = self.child.is_some();
            let started = match self.child.take() {
                Some(child) => Ok(child),
                None => self.launcher.start(Role::Bolt { fields: self.fields.as_deref() }).await,
            };
            let fault = match started {
                Err(death) => Fault::refusal(death.cause),
                Ok(mut child) => match self.converse(&mut child, job, &mut progress).await {
                    Ok(()) => {
                        self.child = Some(child);
                        break;
                    }
                    Err(Death { cause, .. }) => {
                        self.mourn(&cause, job, &mut progress);
                        Fault::passing(cause)
                    }
                },
            };
            tokio::time::sleep(self.launcher.link.fails(&fault)?).await;
        }
        Ok(())
    }

    async fn converse(
        &mut self,
        child: &mut Child,
        job: &mut Job,
        progress: &mut Progress,
    ) -> Result<(), Death> {
        self.launcher.link.works_as("its child is running".to_owned());
        let mut deadline = Instant::now() + self.launcher.program.timeout;
        self.send_more(child, job, progress);
        while !progress.in_hand.is_empty() {
            let (id, is_done) = match child.hear(deadline).await? {
                Said::Emit(emit) => {
                    self.note(emit, progress);
                    continue;
                }
                Said::Sync => continue,
                Said::Ack(id) => (id, true),
                Said::Fail(id) => (id, false),
            };
            let Some(tried) = number(id.as_deref()).and_then(|id| progress.in_hand.remove(&id)) else {
                continue;
            };
            let slot = job.tuples[tried.row].1;
            match (is_done, tried.flaw) {
                (true, None) => {
                    slot.zip(tried.state).into_iter().for_each(|(slot, state)| job.states[slot] = state);
                    job.outcomes.insert(tried.row, Ok(tried.objects));
                }
                (true, Some(flaw)) => _ = job.outcomes.insert(tried.row, Err(flaw)),
                (false, _) => {
                    let cause = child.complaint.clone().unwrap_or_else(|| "the bolt failed it".to_owned());
                    self.blame(tried.row, &cause, job, progress);
                }
            }
            child.complaint.take_if(|_| is_done);
            (progress.may_be_leaving, deadline) = (!is_done, Instant::now() + self.launcher.program.timeout);
            if !is_done || progress.in_hand.is_empty() {
                self.send_more(child, job, progress);
            }
        }
        Ok(())
    }

    /// A tuple waits for the one before it that has the same state.
    fn send_more(&mut self, child: &mut Child, job: &Job, progress: &mut Progress) {
        let mut busy: HashSet<usize> =
            progress.in_hand.values().filter_map(|it| job.tuples[it.row].1).collect();
        let Progress { waiting, in_hand, is_cautious, .. } = progress;
        waiting.retain(|row| {
            let (values, slot) = &job.tuples[*row];
            if *is_cautious && !in_hand.is_empty() || slot.is_some_and(|slot| !busy.insert(slot)) {
                return true;
            }
            let state = slot.map(|slot| format!(",{}", job.states[slot].as_deref().unwrap_or("null")));
            self.sent += 1;
            let (id, state) = (self.sent, state.unwrap_or_default());
            child.send(&format!(
                r#"{{"id":"{id}","comp":"input","stream":"default","task":0,"tuple":[{values}{state}]}}"#
            ));
            in_hand.insert(id, Try { row: *row, ..Try::default() });
            false
        });
    }

    /// An emit with no anchor belongs to the oldest tuple in hand.
    fn note(&self, emit: Emit, progress: &mut Progress) {
        let anchor = number(emit.anchor.as_deref());
        let Some((_, tried)) = progress.in_hand.iter_mut().find(|(id, _)| anchor.is_none_or(|it| it == **id))
        else {
            return self
                .launcher
                .link
                .report("it emits for a tuple that it has acknowledged or failed already, which is lost");
        };
        match (emit.is_state, &emit.tuple[..]) {
            (true, [state]) => {
                tried.state = Some(Some(state.get().to_owned()).filter(|state| state != "null"))
            }
            (true, _) => tried.flaw = Some("it emitted a state that is not one value".to_owned()),
            (false, tuple) => match self.launcher.program.object(tuple) {
                Ok(object) if tried.bytes + object.len() <= MAX_EMITTED_BYTES => {
                    tried.bytes += object.len();
                    tried.objects.push(object);
                }
                Ok(_) => {
                    tried.flaw = Some(format!("it emitted more than the limit of {MAX_EMITTED_BYTES} bytes"))
                }
                Err(flaw) => tried.flaw = Some(flaw),
            },
        }
    }

    fn mourn(&self, cause: &str, job: &mut Job, progress: &mut Progress) {
        let rows = Vec::from_iter(std::mem::take(&mut progress.in_hand).into_values().map(|tried| tried.row));
        match rows[..] {
            [only] if !progress.may_be_leaving => self.blame(only, cause, job, progress),
            _ => progress.waiting.extend(rows),
        }
        progress.is_cautious = true;
    }

    fn blame(&self, row: usize, cause: &str, job: &mut Job, progress: &mut Progress) {
        let failures = progress.failures.entry(row).and_modify(|count| *count += 1).or_insert(1);
        match *failures > self.retries {
            true => _ = job.outcomes.insert(row, Err(format!("after {failures} tries: {cause}"))),
            false => _ = progress.waiting.insert(row),
        }
    }
}

fn number(id: Option<&RawValue>) -> Option<u64> {
    id?.get().trim_matches('"').parse().ok()
}
