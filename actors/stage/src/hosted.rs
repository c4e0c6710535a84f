//! An operator together with its state, as the runtime sees it.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{self, Poll};

use garua_record::Batch;
use garua_record::limits::BATCH_RECORDS;

use crate::{
    Context, DeviceStatus, Export, KeyGroups, KeyedState, Mirrored, Opening, Operator, Output, Piece, Query,
    StageError,
};

/// Freeing more keys than this would hold up the other instances on the thread.
const MAX_KEYS_FREED_IN_PLACE: usize = 2000;

static DISCARDING: AtomicUsize = AtomicUsize::new(0);

pub trait HostedOperator: Send {
    fn open(&mut self, opening: &Opening<'_>) -> Result<(), StageError>;

    fn poll_ready(&mut self, task: &mut task::Context<'_>, next: &Batch) -> Poll<Result<(), StageError>>;

    fn query(&self, query: &Query) -> Result<Vec<String>, String>;

    fn is_stuck(&self) -> bool;

    fn status(&self) -> Option<String>;

    fn process(&mut self, batch: &Batch, watermark: i64, output: &mut Output);

    /// Fires up to a batch's worth of the timers due by `watermark`. Gives the time of the next if it is due too.
    fn fire_timers(&mut self, watermark: i64, output: &mut Output) -> Option<i64>;

    /// How many keys have state in the groups that it works on, and roughly how many bytes each takes when saved.
    fn keys(&self) -> (usize, usize);

    /// An estimate for all its state, from a sample of the keys.
    fn memory_bytes(&self) -> u64;

    /// How many of a key group's keys have changed since the last cut, and how many it has.
    fn changes(&self, key_group: usize) -> (usize, usize);

    /// Fixes a cut of the state as it is now: all of each group where `whole[group]`, and of the others what
    /// changed since the last cut. Its cost does not depend on the number of keys. The export of the last cut
    /// must be done.
    fn begin_export(&mut self, whole: &[bool]);

    /// A fraction of a millisecond's work on the cut. Chunks come in rising order of key group, and a group with
    /// nothing to say gives none. They show the state as of the cut, whatever is processed between the calls.
    fn export_more(&mut self) -> Export;

    /// Imports chunks that a checkpoint has, so they do not count as changes. One group's chunks are in order.
    fn import_saved(&mut self, chunks: &[(usize, &[u8])]) -> Result<(), StageError>;

    /// Forgets a group's keys and timers, before all of it is imported anew. This is not a change.
    fn clear(&mut self, key_group: usize);

    /// About `bytes` more of what a copy of `groups` lacks: at first all their keys, and then what has changed.
    fn mirror(&mut self, groups: KeyGroups, bytes: usize) -> (Vec<Piece>, Mirrored);

    /// The next [`Self::mirror`] of these groups begins a new copy.
    fn stop_mirroring(&mut self, groups: KeyGroups);

    /// Takes in what the original's [`Self::mirror`] gave, in order.
    fn reflect(&mut self, piece: &Piece) -> Result<(), StageError>;

    /// The timers of all other groups never fire here again.
    fn work_on(&mut self, groups: KeyGroups);

    /// Takes over `groups` of an operator of the same type, in a time that does not depend on their keys. If
    /// that is all groups, so is a cut that is being exported; otherwise neither may have one.
    fn take_over(&mut self, other: &mut dyn HostedOperator, groups: KeyGroups) -> Result<(), StageError>;

    /// Gives `groups` up, with no cut being exported. This is not a change.
    fn discard(&mut self, groups: KeyGroups);

    fn state(&mut self) -> &mut dyn Any;

    fn device(&self) -> Option<DeviceStatus>;

    fn use_gpu(&mut self, is_wanted: bool);
}

struct Hosted<O: Operator> {
    operator: O,
    state: KeyedState<O::State>,
}

pub(crate) fn host<O: Operator>(operator: O) -> Box<dyn HostedOperator> {
    Box::new(Hosted { operator, state: KeyedState::default() })
}

/// Whether some state that was given up is still being freed.
pub fn is_discarding() -> bool {
    DISCARDING.load(Ordering::Relaxed) > 0
}

fn free<V: Send + 'static>(state: KeyedState<V>) {
    if state.len(KeyGroups::ALL) > MAX_KEYS_FREED_IN_PLACE {
        DISCARDING.fetch_add(1, Ordering::Relaxed);
        let work = move || {
            state.free_gently();
            DISCARDING.fetch_sub(1, Ordering::Relaxed);
        };
        if std::thread::Builder::new().name("discard".into()).spawn(work).is_err() {
            DISCARDING.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl<O: Operator> Drop for Hosted<O> {
    fn drop(&mut self) {
        free(std::mem::take(&mut self.state));
    }
}

impl<O: Operator> HostedOperator for Hosted<O> {
    fn open(&mut self, opening: &Opening<'_>) -> Result<(), StageError> {
        self.operator.open(opening)
    }

    fn poll_ready(&mut self, task: &mut task::Context<'_>, next: &Batch) -> Poll<Result<(), StageError>> {
        self.operator.poll_ready(task, next, &self.state)
    }

    fn query(&self, query: &Query) -> Result<Vec<String>, String> {
        self.operator.query(query, &self.state)
    }

    fn is_stuck(&self) -> bool {
        self.operator.is_stuck()
    }

    fn status(&self) -> Option<String> {
        self.operator.status()
    }

    fn process(&mut self, batch: &Batch, watermark: i64, output: &mut Output) {
        self.operator.process(batch, &mut Context { state: &mut self.state, output, watermark });
    }

    fn fire_timers(&mut self, watermark: i64, output: &mut Output) -> Option<i64> {
        let mut fired = 0;
        while fired < BATCH_RECORDS
            && output.batches.is_empty()
            && let Some((time, entry)) = self.state.pop_timer(watermark)
        {
            self.operator.on_timer(time, entry, output);
            fired += 1;
        }
        if fired > 0 {
            self.operator.after_timers(output);
        }
        self.state.next_timer().filter(|time| *time <= watermark)
    }

    fn keys(&self) -> (usize, usize) {
        (self.state.len(!self.state.frozen), self.state.entry_bytes())
    }

    fn memory_bytes(&self) -> u64 {
        self.state.memory_bytes()
    }

    fn changes(&self, key_group: usize) -> (usize, usize) {
        self.state.changes(key_group)
    }

    fn begin_export(&mut self, whole: &[bool]) {
        self.state.begin_export(whole);
    }

    fn export_more(&mut self) -> Export {
        self.state.export_more()
    }

    fn import_saved(&mut self, chunks: &[(usize, &[u8])]) -> Result<(), StageError> {
        self.state.import_saved(chunks)
    }

    fn clear(&mut self, key_group: usize) {
        self.state.clear(key_group);
    }

    fn mirror(&mut self, groups: KeyGroups, bytes: usize) -> (Vec<Piece>, Mirrored) {
        self.state.mirror(groups, bytes)
    }

    fn stop_mirroring(&mut self, groups: KeyGroups) {
        self.state.stop_mirroring(groups);
    }

    fn reflect(&mut self, piece: &Piece) -> Result<(), StageError> {
        self.state.reflect(piece)
    }

    fn work_on(&mut self, groups: KeyGroups) {
        self.state.frozen = !groups;
    }

    fn take_over(&mut self, other: &mut dyn HostedOperator, groups: KeyGroups) -> Result<(), StageError> {
        let other: &mut KeyedState<O::State> = (other.state().downcast_mut())
            .ok_or_else(|| StageError("the state is that of another type of stage".to_owned()))?;
        match groups {
            KeyGroups::ALL => std::mem::swap(&mut self.state, other),
            _ => self.state.graft(other, groups),
        }
        Ok(())
    }

    fn discard(&mut self, groups: KeyGroups) {
        free(self.state.split_off(groups));
    }

    fn state(&mut self) -> &mut dyn Any {
        &mut self.state
    }

    fn device(&self) -> Option<DeviceStatus> {
        self.operator.device()
    }

    fn use_gpu(&mut self, is_wanted: bool) {
        self.operator.use_gpu(is_wanted);
    }
}
