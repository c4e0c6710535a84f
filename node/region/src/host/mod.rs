//! Running a region's instances on one node, as the leader directs.

mod arrival;
mod building;
mod departure;
mod slot;

use std::collections::BTreeMap;

use garua_instance::{Chunk, Epoch, Instance, InstanceId, Notice, Part, Segment, SegmentId, Standby};

use crate::effect::{Context, Effect};
use crate::message::{Failure, FailureKind, Hosting, Life, Origin};
use crate::segment_set::SegmentSet;
use crate::stock::Stock;
use crate::{CheckpointId, Location, NodeName, ReadError};
use arrival::Arrival;
use building::Trouble;
use departure::Departure;
use slot::Slot;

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
    failure: Option<Failure>,
    departure: Option<Departure>,
    arrival: Option<Arrival>,
}

/// Of a job for the instance at this location.
pub(crate) struct Outcome(InstanceId, Location, Work);

enum Work {
    Built(Result<Box<Instance>, Trouble>),
    /// With the bytes read.
    Preloaded(Result<(Standby, u64), Trouble>),
    Settled(Result<(), String>),
    /// A sink's output is settled for the move of this number.
    Departed(u32, Result<Vec<Chunk>, String>),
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
        if self.epoch() != Some(life.epoch) {
            self.end_life(stock, context);
            let location = Location { node: context.me().clone(), epoch: life.epoch, moves: 0 };
            let known = life.instances.iter().filter(|id| context.locations.get(id) == Some(&location));
            self.slots = known
                .filter_map(|id| Some((*id, Slot::new(*id, location.clone(), origin.as_ref()?)?)))
                .collect();
        }
        stock.drop_fresh(life.committed);
        // One that has left may be on its way back already.
        let is_arrival = |slot: &Slot| life.moving.as_ref().is_some_and(|moving| moving.to == slot.location);
        let gone = self.slots.iter().filter(|(id, slot)| !life.instances.contains(id) && !is_arrival(slot));
        for id in Vec::from_iter(gone.map(|(id, _)| *id)) {
            self.stop(id, context);
        }
        self.life = Some(life);
    }

    fn epoch(&self) -> Option<Epoch> {
        self.life.as_ref().map(|life| life.epoch)
    }

    fn end_life(&mut self, stock: &mut Stock, context: &mut Context<'_>) {
        Vec::from_iter(self.slots.keys().copied()).into_iter().for_each(|id| self.stop(id, context));
        (self.life, self.failure, self.departure, self.arrival) = (None, None, None, None);
        stock.drop_fresh(u64::MAX);
    }

    fn stop(&mut self, id: InstanceId, context: &mut Context<'_>) {
        if self.slots.remove(&id).is_some_and(|slot| slot.is_up()) {
            self.stopping += 1;
            context.effects.push(Effect::Stop(id));
        }
    }

    fn fail(&mut self, instance: InstanceId, kind: FailureKind, cause: String) {
        self.failure.get_or_insert(Failure { instance, kind, cause });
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
            (Notice::Failed(cause), Some(_)) => self.fail(id, FailureKind::Running, cause),
            (Notice::Saved(snapshot), Some(slot)) => slot.save(*snapshot, stock, context),
            (Notice::Changed { since, is_urgent }, Some(slot)) => slot.wish = Some((since, is_urgent)),
            (Notice::Needs(segment), Some(slot)) => slot.need(segment),
            (Notice::Departed(number, chunks, None), Some(_)) => self.send_off(number, chunks),
            (Notice::Departed(number, chunks, Some(settle)), Some(_)) => {
                building::run(id, at, context, move |_| {
                    Work::Departed(number, settle().map(|()| chunks).map_err(|error| error.0))
                });
            }
            _ => {}
        }
    }

    fn send_off(&mut self, number: u32, chunks: Vec<Chunk>) {
        if let Some(departure) = self.departure.as_mut().filter(|it| it.number() == number) {
            departure.pack(chunks);
        }
    }

    pub(crate) fn take_parcel(&mut self, to: &Location, index: u32, count: u32, chunks: Vec<Chunk>) {
        if let Some(arrival) = self.arrival.as_mut().filter(|arrival| arrival.location == *to) {
            arrival.take_parcel(index, count, chunks);
        }
    }

    pub(crate) fn doubt(&mut self, peer: &NodeName) {
        self.departure.iter_mut().for_each(|departure| departure.doubt(peer));
    }

    pub(crate) fn finish(
        &mut self,
        Outcome(id, location, work): Outcome,
        stock: &mut Stock,
        context: &mut Context<'_>,
    ) {
        self.building -= usize::from(matches!(work, Work::Built(_)));
        if let Work::Built(Err(Trouble::Damaged(segment)))
        | Work::Preloaded(Err(Trouble::Damaged(segment)))
        | Work::Read(segment, Err(ReadError::Damaged)) = work
        {
            stock.note_damage(segment, context);
        }
        let slot = self.slots.get_mut(&id).filter(|slot| slot.location == location);
        match (work, slot, self.arrival.as_mut().filter(|arrival| arrival.location == location)) {
            (Work::Built(Ok(instance)), Some(slot), _) => slot.adopt(instance, context),
            (Work::Built(Err(Trouble::Damaged(_))), Some(slot), _) => slot.build_again(),
            (Work::Built(Err(Trouble::Other(cause))), Some(_), _) => {
                self.fail(id, FailureKind::Opening, cause)
            }
            (Work::Settled(Ok(())), Some(slot), _) => slot.settle(),
            (Work::Departed(number, Ok(chunks)), Some(_), _) => self.send_off(number, chunks),
            (
                Work::Settled(Err(cause))
                | Work::Departed(_, Err(cause))
                | Work::Read(_, Err(ReadError::Io(cause))),
                Some(_),
                _,
            ) => self.fail(id, FailureKind::Running, cause),
            (Work::Read(segment, read), Some(slot), _) => slot.supply(segment, read.ok(), context),
            (Work::Built(built), None, Some(arrival)) => {
                self.slots.extend(arrival.arrive(built, context).map(|slot| (id, slot)))
            }
            (Work::Preloaded(loaded), _, Some(arrival)) => arrival.preload(loaded),
            _ => {}
        }
    }

    pub(crate) fn poll(&mut self, stock: &mut Stock, context: &mut Context<'_>) {
        // A node that comes back learns so, even if the leader does not know that it has instances.
        if self
            .epoch()
            .is_some_and(|epoch| context.own_locations().any(|(_, location)| location.epoch > epoch))
        {
            self.end_life(stock, context);
        }
        let Some(life) = &self.life else { return };
        let own_builds = self.slots.values().filter(|slot| slot.is_building()).count();
        let may_open = self.stopping == 0 && self.building <= own_builds && self.failure.is_none();
        for (id, slot) in &mut self.slots {
            match slot.try_building(may_open && self.building < MAX_BUILDING, stock, context) {
                Ok(has_begun) => self.building += usize::from(has_begun),
                Err(lost) => {
                    let (kind, cause) = (
                        FailureKind::Lost(lost),
                        "no checkpoint can be read: a file of it is missing or damaged on every holder",
                    );
                    self.failure.get_or_insert_with(|| Failure {
                        instance: *id,
                        kind,
                        cause: cause.to_owned(),
                    });
                }
            }
            slot.follow(life, stock, context);
        }

        let me = context.me().clone();
        let leaving = life.moving.as_ref().filter(|moving| moving.from == me && moving.is_handing_over);
        if let Some(ended) =
            self.departure.take_if(|it| leaving.is_none_or(|moving| moving.to.moves != it.number()))
        {
            ended.thaw_if(|id| self.slots.contains_key(id), context);
        }
        if let Some(moving) = leaving.filter(|moving| self.slots.contains_key(&moving.instance)) {
            self.departure.get_or_insert_with(|| Departure::begin(moving, context)).poll(context);
        }
        let coming = life
            .moving
            .as_ref()
            .filter(|it| it.to.node == me && context.locations.contains_key(&it.instance));
        self.arrival.take_if(|arrival| coming.is_none_or(|moving| moving.to != arrival.location));
        if let Some(moving) = coming {
            let arrival = self.arrival.get_or_insert_with(|| Arrival::begin(moving, context));
            self.building +=
                usize::from(arrival.poll(moving, life.committed, self.stopping == 0, stock, context));
        }
    }

    /// Both ends of the move that it takes part in.
    pub(crate) fn movers(&self) -> impl Iterator<Item = &NodeName> {
        self.life.iter().flat_map(|life| &life.moving).flat_map(|moving| [&moving.from, &moving.to.node])
    }

    /// The segments that its instances wait for.
    pub(crate) fn wanted(&self) -> SegmentSet {
        let mut wanted = SegmentSet::default();
        self.slots.values().for_each(|slot| slot.add_wanted(&mut wanted));
        self.arrival.iter().for_each(|arrival| arrival.add_wanted(&mut wanted));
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
        let departure = self.departure.as_ref().and_then(Departure::progress);
        Some(Hosting {
            epoch: life.epoch,
            is_up: life.instances.iter().all(|id| self.slots.get(id).is_some_and(Slot::is_up)),
            failure: self.failure.clone(),
            taken: self.parts().map_or(life.committed, |(id, _)| id.number),
            wish: self.slots.values().filter_map(|slot| slot.wish).max(),
            moving: departure.or(self.arrival.as_ref().and_then(Arrival::progress)),
        })
    }
}
