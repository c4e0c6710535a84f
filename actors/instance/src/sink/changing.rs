//! A sink whose stage changes, or is removed.

use std::task::Context;

use garua_plan::{Guarantee, WhenFull};
use garua_record::time::SECOND;
use garua_stage::{Behaviour, Fence, Opening, Stage, StageError};

use super::SinkWork;
use crate::Clock;
use crate::held_watermark::HeldWatermark;
use crate::lease::Lease;

/// A sink that takes nothing holds a change of its own stage up for this long.
const PATIENCE: i64 = 5 * SECOND;

impl SinkWork {
    /// The change may be what ends the stall: it names another peer, or gives a stream another budget. A sink that
    /// writes exactly once cannot leave early, since after a rollback its fence would belong to the other place.
    /// That of a remote one says which place it belongs to.
    fn can_go_ahead(&self, old: &Stage, new: &Stage) -> bool {
        let helps = if new.keeps_endpoint_of(old) { new.publishes() } else { !self.is_fenced_locally() };
        new.input == old.input && !new.works_like(old) && helps
    }

    /// The turn has to pass through it, and a change that is due cannot be given up.
    pub(crate) fn objection(&self, old: &Stage, new: Option<&Stage>) -> Option<String> {
        let holds_up = self.is_stuck && !self.drops && new.is_some_and(|new| !self.can_go_ahead(old, new));
        let status = || self.sink.status().map(|status| format!(" ({status})")).unwrap_or_default();
        holds_up.then(|| {
            format!(
                "it takes no records{}; mend that first, or change only where it writes, or remove it",
                status()
            )
        })
    }

    /// A peer that is gone is a common reason to remove a sink or to point it elsewhere. One that is removed
    /// then drops its records, and the other takes them to its new peer. Gives when to call again.
    pub(crate) fn get_past_a_stall(
        &mut self,
        old: &Stage,
        new: Option<&Stage>,
        opening: &Opening<'_>,
        clock: Clock,
    ) -> Result<Option<i64>, StageError> {
        let Some(at) = self.stalled_since.map(|since| since + PATIENCE).filter(|_| !self.has_gone_ahead)
        else {
            return Ok(None);
        };
        if clock.steady < at {
            return Ok(Some(at));
        }
        match new.map(|new| (new, &new.behaviour)) {
            None => self.drops = true,
            Some((new, _)) if !self.can_go_ahead(old, new) => return Ok(None),
            Some((new, Behaviour::Sink(sink))) if new.keeps_endpoint_of(old) => {
                sink.adapt.as_ref().map_or(Ok(()), |adapt| adapt(&mut *self.sink))?
            }
            Some((_, Behaviour::Sink(sink))) => {
                let fence = self.sink.is_remote().then(|| self.sink.fence()).transpose()?.flatten();
                self.sink = (sink.open)(opening)?;
                fence.map_or(Ok(()), |fence| self.resume(&fence.position, false))?;
                self.unflushed.iter().try_for_each(|held| self.sink.write(&held.batch).map(drop))?;
            }
            Some(_) => return Ok(None),
        }
        self.has_gone_ahead = true;
        Ok(Some(clock.steady))
    }

    /// Whether all that it has taken is out, and if `closes`, its connection closed.
    pub(crate) fn poll_empty(&mut self, task: &mut Context<'_>, closes: bool) -> Result<bool, StageError> {
        let has_given_up = closes && self.has_gone_ahead;
        Ok(has_given_up || self.holds_nothing() && (!closes || self.sink.poll_close(task)?.is_ready()))
    }

    pub(crate) fn change(
        &mut self,
        old: &Stage,
        new: &Stage,
        guarantee: Guarantee,
        opening: &Opening<'_>,
    ) -> Result<(), StageError> {
        let Behaviour::Sink(definition) = &new.behaviour else { return Ok(()) };
        let is_changed = !std::mem::take(&mut self.has_gone_ahead) && !new.works_like(old);
        match definition.adapt.as_ref().filter(|_| new.keeps_endpoint_of(old)) {
            _ if !is_changed => {}
            Some(adapt) => adapt(&mut *self.sink)?,
            None => {
                self.unsettled.extend(self.sink.fence()?.map(|fence| fence.settle));
                self.sink = (definition.open)(opening)?;
                self.await_fence()?;
            }
        }

        self.watermark = new.publishes().then(|| self.watermark.take().unwrap_or_else(HeldWatermark::new));
        (self.drops, self.has_steady_inputs) = (new.when_full == Some(WhenFull::Drop), new.has_steady_inputs);
        let (release, present) = self.choose_release(guarantee)?;
        let is_new = std::mem::replace(&mut self.release, release) != release || is_changed;
        present.filter(|_| is_new).map_or(Ok(()), |fence| self.resume(&fence, false))
    }

    /// Leases count the records of the old channels. What an earlier life may have written beyond the turn now
    /// comes by any of the new `inlets`.
    pub(crate) fn end_leases(&mut self, inlets: usize) {
        let own: u64 = std::mem::take(&mut self.leases).values().map(Lease::doubtful).sum();
        self.doubtful = vec![own + self.doubtful.iter().max().unwrap_or(&0); inlets];
    }

    /// Its sink's, which also settles the files that it wrote before.
    pub(crate) fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        Ok(self.sink.fence()?.map(|Fence { position, settle }| {
            let earlier = std::mem::take(&mut self.unsettled);
            Fence {
                position,
                settle: Box::new(|| earlier.into_iter().chain([settle]).try_for_each(|settle| settle())),
            }
        }))
    }
}
