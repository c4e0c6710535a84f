//! Running a region's instances on one node, as the leader directs.

mod building;
mod dispatch;
mod intake;
mod pacing;
mod slot;
mod transfers;

use std::collections::BTreeMap;

use garua_instance::{
    Epoch, Instance, InstanceId, Notice, Parcel, Part, Segment, SegmentId, Standby, Transfer,
};

use crate::effect::{Context, Effect};
use crate::message::{Body, Consignment, FailureKind, Hosting, Life, Origin};
use crate::segment_set::SegmentSet;
use crate::spares::Spares;
use crate::stock::Stock;
use crate::{CheckpointId, Location, NodeName, ReadError};
pub(crate) use building::{Trouble, reading};
use slot::Slot;
use transfers::Transfers;

/// How many instances are opened at a time.
const MAX_BUILDING: usize = 4;

#[derive(Default)]
pub(crate) struct Host {
    life: Option<Life>,
    slots: BTreeMap<InstanceId, Slot>,
    /// Instances that may still have files or ports open: being built, or told to stop. No other is opened while
    /// any of them is of the past.
    building: usize,
    stopping: usize,
    transfers: Transfers,
}

pub(crate) enum Outcome {
    /// Of a job for the instance at this location.
    Of(InstanceId, Location, Work),
    Loaded(Consignment, Result<Standby, String>),
}

pub(crate) enum Work {
    Built(Result<Box<Instance>, Trouble>),
    Settled(Result<(), String>),
    /// A sink's output is settled, so that its last parcel may go.
    Departed(Transfer, Result<Parcel, String>),
    Read(SegmentId, Result<Segment, ReadError>),
}

impl Host {
    pub(crate) fn direct(
        &mut self,
        life: Option<Life>,
        origin: Option<Origin>,
        stock: &mut Stock,
        context: &mut Context<'_>,
    ) {
        let is_current =
            |life: &Life| context.own_locations().all(|(_, location)| location.epoch <= life.epoch);
        let Some(life) = life.filter(is_current) else { return self.end_life(stock, context) };
        // A node that has yet to hear of an instance takes the leader's word.
        let is_at = |id: &InstanceId, at: &Location| {
            context.locations.get(id).is_none_or(|known| !known.is_later_than(at))
        };
        let first = Location { node: context.me().clone(), epoch: life.epoch, moves: 0 };
        let is_new = |id: &InstanceId| life.newcomers.iter().any(|(newcomer, _)| newcomer == id);
        let founders = life.instances.iter().filter(|id| is_at(id, &first) && !is_new(id));
        let founders: Vec<InstanceId> = founders.copied().collect();
        let newcomers: Vec<_> = life.newcomers.iter().filter(|(id, at)| is_at(id, at)).cloned().collect();
        if self.epoch() != Some(life.epoch) {
            self.end_life(stock, context);
            let slot = |id| Some((id, Slot::from_origin(id, first.clone(), origin.as_ref()?)));
            self.slots = founders.into_iter().filter_map(slot).collect();
        }
        stock.drop_fresh(life.committed);
        // One that has left may be on its way back already.
        let is_arrival = |slot: &Slot| life.moving.as_ref().is_some_and(|moving| moving.to == slot.location);
        let is_replaced = |id: &InstanceId, slot: &Slot| {
            newcomers.iter().any(|(other, at)| other == id && at.is_later_than(&slot.location))
        };
        let is_gone = |(id, slot): &(&InstanceId, &Slot)| {
            !life.instances.contains(id) && !is_arrival(slot) || is_replaced(id, slot)
        };
        for id in Vec::from_iter(self.slots.iter().filter(is_gone).map(|(id, _)| *id)) {
            self.stop(id, context);
        }
        for (id, location) in newcomers {
            self.slots.entry(id).or_insert_with(|| Slot::new(id, location, life.committed, None));
        }
        self.life = Some(life);
    }

    fn epoch(&self) -> Option<Epoch> {
        self.life.as_ref().map(|life| life.epoch)
    }

    pub(crate) fn end_life(&mut self, stock: &mut Stock, context: &mut Context<'_>) {
        Vec::from_iter(self.slots.keys().copied()).into_iter().for_each(|id| self.stop(id, context));
        (self.life, self.transfers) = (None, Transfers::default());
        stock.drop_fresh(u64::MAX);
    }

    fn stop(&mut self, id: InstanceId, context: &mut Context<'_>) {
        if self.slots.remove(&id).is_some_and(|slot| slot.is_up()) {
            self.stopping += 1;
            context.effects.push(Effect::Stop(id));
        }
    }

    pub(crate) fn notice(
        &mut self,
        id: InstanceId,
        at: &Location,
        notice: Notice,
        stock: &mut Stock,
        context: &mut Context<'_>,
    ) {
        match (notice, self.slots.get_mut(&id).filter(|slot| slot.location == *at)) {
            (Notice::Stopped, _) => self.stopping = self.stopping.saturating_sub(1),
            (Notice::Failed(cause), Some(slot)) => slot.fail(FailureKind::Running, cause),
            (Notice::Saved(snapshot), Some(slot)) => slot.save(*snapshot, stock, context),
            (Notice::Changed { since, is_urgent }, Some(slot)) => slot.wish = Some((since, is_urgent)),
            (Notice::Needs(segment), Some(slot)) => slot.need(segment),
            (Notice::Parcel(transfer, parcel, None), Some(_)) => {
                self.send_off(id, at, transfer, parcel, context)
            }
            (Notice::Parcel(transfer, parcel, Some(settle)), Some(_)) => {
                building::run(id, at, context, move |_| {
                    Work::Departed(transfer, settle().map(|()| parcel).map_err(|error| error.0))
                });
            }
            (Notice::Relay(frame), Some(_)) => self.transfers.relay(id, frame, context),
            _ => {}
        }
    }

    fn send_off(
        &mut self,
        from: InstanceId,
        at: &Location,
        transfer: Transfer,
        parcel: Parcel,
        context: &mut Context<'_>,
    ) {
        if let Some(dispatch) =
            self.transfers.dispatches.get_mut(&Consignment { epoch: at.epoch, from, transfer })
        {
            dispatch.send(parcel, context);
        }
    }

    /// A message about a transfer.
    pub(crate) fn receive(&mut self, from: &NodeName, body: Body, context: &mut Context<'_>) {
        if self.life.is_some() {
            self.transfers.receive(from, body, &self.slots, context);
        }
    }

    pub(crate) fn doubt(&mut self, peer: &NodeName) {
        self.transfers.doubt(peer);
    }

    pub(crate) fn finish(&mut self, outcome: Outcome, stock: &mut Stock, context: &mut Context<'_>) {
        let (id, location, work) = match outcome {
            Outcome::Of(id, location, work) => (id, location, work),
            Outcome::Loaded(of, loaded) => {
                return self.transfers.intakes.get_mut(&of).map_or((), |intake| intake.finish(loaded));
            }
        };
        self.building -= usize::from(matches!(work, Work::Built(_)));
        if let Work::Built(Err(Trouble::Damaged(segment))) | Work::Read(segment, Err(ReadError::Damaged)) =
            work
        {
            stock.note_damage(segment, context);
        }
        match (work, self.slots.get_mut(&id).filter(|slot| slot.location == location)) {
            (Work::Built(Ok(instance)), Some(slot)) => slot.adopt(instance, context),
            (Work::Built(Err(Trouble::Damaged(_))), Some(slot)) => slot.build_again(),
            (Work::Built(Err(Trouble::Other(cause))), Some(slot)) => slot.fail(FailureKind::Opening, cause),
            (Work::Settled(Ok(())), Some(slot)) => slot.settle(),
            (Work::Departed(transfer, Ok(parcel)), Some(_)) => {
                self.send_off(id, &location, transfer, parcel, context)
            }
            (
                Work::Settled(Err(cause))
                | Work::Departed(_, Err(cause))
                | Work::Read(_, Err(ReadError::Io(cause))),
                Some(slot),
            ) => slot.fail(FailureKind::Running, cause),
            (Work::Read(segment, read), Some(slot)) => slot.supply(segment, read.ok(), context),
            (Work::Built(built), None) => {
                let committed = self.life.as_ref().map_or(0, |life| life.committed);
                let slot = self.transfers.arrive(&location, built, committed, context);
                self.slots.extend(slot.map(|slot| (id, slot)));
            }
            _ => {}
        }
    }

    pub(crate) fn poll(&mut self, stock: &mut Stock, spares: &mut Spares, context: &mut Context<'_>) {
        // A node that comes back learns so, even if the leader does not know that it has instances.
        if self
            .epoch()
            .is_some_and(|epoch| context.own_locations().any(|(_, location)| location.epoch > epoch))
        {
            self.end_life(stock, context);
        }
        let Some(life) = &self.life else { return };
        let own_builds = self.slots.values().filter(|slot| slot.is_building()).count();
        let has_failure = self.slots.values().any(|slot| slot.failure.is_some());
        let may_open = self.stopping == 0 && self.building <= own_builds && !has_failure;
        for slot in self.slots.values_mut() {
            if life.serial <= context.editions.serial {
                let may = may_open && self.building < MAX_BUILDING;
                self.building += usize::from(slot.try_building(may, stock, spares, context));
            }
            slot.follow(life, stock, context);
        }
        self.transfers.send(life, &self.slots, context);
        self.building +=
            usize::from(self.transfers.take_in(life, &mut self.slots, self.stopping == 0, context));
    }

    pub(crate) fn is_up(&self, id: InstanceId) -> bool {
        self.slots.get(&id).is_some_and(Slot::is_up)
    }

    pub(crate) fn may_leave(&self) -> bool {
        self.slots.is_empty() || self.life.as_ref().is_some_and(|life| life.may_leave)
    }

    /// Both ends of the move that it takes part in.
    pub(crate) fn movers(&self) -> impl Iterator<Item = &NodeName> {
        self.life.iter().flat_map(|life| &life.moving).flat_map(|moving| [&moving.from, &moving.to.node])
    }

    /// The segments that its instances wait for.
    pub(crate) fn wanted(&self) -> SegmentSet {
        let mut wanted = SegmentSet::default();
        self.slots.values().for_each(|slot| slot.add_wanted(&mut wanted));
        wanted
    }

    /// Its parts of the checkpoint in hand, once it has them all.
    pub(crate) fn parts(&self) -> Option<(CheckpointId, impl Iterator<Item = (InstanceId, &Part)>)> {
        let Life { epoch, taken: number, .. } =
            *self.life.as_ref().filter(|life| life.taken > life.committed)?;
        let parts = || self.slots.iter().map(move |(id, slot)| Some((*id, slot.part(number)?)));
        parts().all(|part| part.is_some()).then(|| (CheckpointId { epoch, number }, parts().flatten()))
    }

    pub(crate) fn status(&self) -> Option<Hosting> {
        let life = self.life.as_ref()?;
        Some(Hosting {
            epoch: life.epoch,
            is_up: life.instances.iter().all(|id| self.slots.get(id).is_some_and(Slot::is_up)),
            failure: self.slots.values().find_map(|slot| slot.failure.clone()),
            taken: self.parts().map_or(life.committed, |(id, _)| id.number),
            wish: self.slots.values().filter_map(|slot| slot.wish).max(),
            moving: life.moving.as_ref().and_then(|moving| self.transfers.move_progress(moving)),
            gifts: self.transfers.gift_progress(&self.slots),
        })
    }
}
