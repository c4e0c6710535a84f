//! One instance on its host: opening it, and passing the leader's wishes on.

use std::collections::BTreeMap;

use garua_instance::{Instance, InstanceId, Order, Part, Rest, Segment, SegmentId, Snapshot, Transfer};

use super::Work;
use super::building::{self, Base, Recipe};
use crate::Location;
use crate::disk::read_segment;
use crate::effect::{Context, Effect};
use crate::manifest::is_in_force;
use crate::message::{Consignment, Failure, FailureKind, Life, Origin};
use crate::segment_set::SegmentSet;
use crate::spares::Spares;
use crate::stock::Stock;

pub(super) struct Slot {
    id: InstanceId,
    pub(super) location: Location,
    state: State,
    /// What it starts from, until it has.
    base: Option<Base>,
    told: Told,
    /// Its part of a checkpoint, with that one's number and whether its sink's output is settled.
    saved: Option<(u64, Part, bool)>,
    pub(super) wish: Option<(u64, bool)>,
    /// The journal segments that it waits for, and whether each is being read.
    needs: BTreeMap<SegmentId, bool>,
    /// The next edition, and the instances whose key groups it gets in that.
    donors: Option<(u32, Vec<InstanceId>)>,
    pub(super) failure: Option<Failure>,
}

#[derive(PartialEq, Eq)]
enum State {
    Fetching,
    Building,
    Up,
}

#[derive(Clone, Copy, Default)]
struct Told {
    taken: u64,
    committed: u64,
    is_started: bool,
    lacks_room: bool,
    rate: Option<Option<f64>>,
    rest: Rest,
    serial: Option<u32>,
}

impl Slot {
    pub(super) fn from_origin(id: InstanceId, location: Location, origin: &Origin) -> Self {
        let &Origin::Checkpoint { number, has_fallen_back, ref parts } = origin else {
            return Self::new(id, location, 0, None);
        };
        let base = parts.get(&id).cloned();
        let base =
            base.map(|(node, part)| Base { part, is_elsewhere: node != location.node, has_fallen_back });
        Self::new(id, location, number, base)
    }

    pub(super) fn new(id: InstanceId, location: Location, committed: u64, base: Option<Base>) -> Self {
        let told = Told { taken: committed, committed, ..Told::default() };
        let (saved, wish, needs, donors, failure) = Default::default();
        Self { id, location, state: State::Fetching, base, told, saved, wish, needs, donors, failure }
    }

    pub(super) fn has_come_by(&self, of: Consignment) -> bool {
        self.is_up() && (self.location.epoch, Transfer::Move(self.location.moves)) == (of.epoch, of.transfer)
    }

    pub(super) fn fail(&mut self, kind: FailureKind, cause: String) {
        self.failure.get_or_insert(Failure { instance: self.id, kind, cause });
    }

    /// The transfers of the key groups that it is to get, each with its own id.
    pub(super) fn gifts(&self) -> impl Iterator<Item = (Consignment, InstanceId)> {
        self.donors.iter().flat_map(move |(edition, donors)| {
            let (epoch, transfer) =
                (self.location.epoch, Transfer::Gift { edition: *edition, heir: self.id.index });
            donors.iter().map(move |from| (Consignment { epoch, from: *from, transfer }, self.id))
        })
    }

    pub(super) fn is_up(&self) -> bool {
        self.state == State::Up
    }

    pub(super) fn is_building(&self) -> bool {
        self.state == State::Building
    }

    /// Says whether it has begun to.
    pub(super) fn try_building(
        &mut self,
        may: bool,
        stock: &Stock,
        spares: &mut Spares,
        context: &mut Context<'_>,
    ) -> bool {
        if self.state != State::Fetching || !context.editions.all().any(|graph| self.id.is_in(graph)) {
            return false;
        }
        self.base.take_if(|base| !is_in_force(self.id, &base.part, context.editions));
        let wanted = self.starting_segments();
        if let Some(lost) = stock.lacks(&wanted).find(|id| stock.is_lost(*id)) {
            let cause = "no checkpoint can be read: a file of it is missing or damaged on every holder";
            self.fail(FailureKind::Lost(lost), cause.to_owned());
        }
        let begins = may && stock.lacks(&wanted).next().is_none() && !spares.is_loading(self.id);
        if begins {
            let spare = spares.take(self.id);
            if spare.is_some() {
                tracing::info!(plan = %context.graph().name, "{} goes on from its standby", context.describe(self.id));
            }
            let recipe =
                self.base.clone().map_or(Recipe::Begin, |base| Recipe::Recover(Box::new(base), spare));
            building::build(self.id, &self.location, self.told.committed, recipe, context);
            self.state = State::Building;
        }
        begins
    }

    pub(super) fn build_again(&mut self) {
        self.state = State::Fetching;
    }

    pub(super) fn adopt(&mut self, instance: Box<Instance>, context: &mut Context<'_>) {
        tracing::debug!(plan = %context.graph().name, "{} is open", context.describe(self.id));
        (self.state, self.base) = (State::Up, None);
        self.donors = instance.awaited_donors();
        context.locate(self.id, &self.location);
        context.effects.push(Effect::Adopt(instance, self.location.clone()));
    }

    pub(super) fn follow(&mut self, life: &Life, stock: &Stock, context: &mut Context<'_>) {
        if !self.is_up() {
            return;
        }
        let rate = context.charter.rates.get(&self.id.stage).copied();
        let Told { taken, committed, is_started, lacks_room, rest, serial, .. } = self.told;
        // An instance that may be departing must stay as its copy is.
        let is_moving =
            life.moving.as_ref().is_some_and(|it| it.instance == self.id && it.to != self.location);
        let editions = Some(context.editions).filter(|it| serial != Some(it.serial) && !is_moving);
        if let Some(editions) = editions {
            let next = editions.next.as_ref().map(|next| next.edition);
            if self.donors.as_ref().map(|(edition, _)| *edition) != next {
                self.donors = next.map(|next| (next, self.id.donors(editions).collect()));
            }
        }
        let orders = [
            rate.filter(|_| rate != self.told.rate).map(Order::SetRate),
            (lacks_room == life.has_room).then_some(Order::Room(life.has_room)),
            (committed < life.committed).then_some(Order::Commit(life.committed)),
            editions.cloned().map(Order::Follow),
            (rest != life.rest).then_some(Order::Rest(life.rest)),
            (taken < life.taken).then_some(Order::Checkpoint(life.taken)),
            (life.may_run && !is_started).then_some(Order::Start),
        ];
        orders.into_iter().flatten().for_each(|order| context.order(self.id, order));
        let is_started = is_started || life.may_run;
        self.told = Told {
            taken: life.taken,
            committed: life.committed,
            is_started,
            lacks_room: !life.has_room,
            rate,
            rest: life.rest,
            serial: editions.map(|editions| editions.serial).or(serial),
        };

        self.needs.retain(|&segment, is_reading| {
            if stock.is_lost(segment) {
                context.order(self.id, Order::Segment(segment, None));
            } else if stock.has(segment) && !std::mem::replace(is_reading, true) {
                building::run(self.id, &self.location, context, move |disk| {
                    Work::Read(segment, read_segment(disk, segment))
                });
            }
            !stock.is_lost(segment)
        });
    }

    pub(super) fn need(&mut self, segment: SegmentId) {
        // The outlet has given up whatever it asked for before, and the holders may have dropped that.
        let outlet = |id: &SegmentId| (id.series.edition, id.series.kind);
        self.needs.retain(|other, _| outlet(other) != outlet(&segment) || *other == segment);
        self.needs.entry(segment).or_default();
    }

    /// With `None` the file was damaged, and is to be fetched again.
    pub(super) fn supply(&mut self, id: SegmentId, segment: Option<Segment>, context: &mut Context<'_>) {
        if segment.is_none() {
            self.needs.entry(id).and_modify(|is_reading| *is_reading = false);
        } else if self.needs.remove(&id).is_some() {
            context.order(self.id, Order::Segment(id, segment));
        }
    }

    pub(super) fn save(&mut self, snapshot: Snapshot, stock: &mut Stock, context: &mut Context<'_>) {
        let Snapshot { number, part, segments, settle } = snapshot;
        stock.add_fresh(number, segments);
        self.saved = Some((number, part, settle.is_none()));
        if let Some(settle) = settle {
            building::run(self.id, &self.location, context, |_| {
                Work::Settled(settle().map_err(|error| error.0))
            });
        }
    }

    pub(super) fn settle(&mut self) {
        self.saved.iter_mut().for_each(|(_, _, is_settled)| *is_settled = true);
    }

    pub(super) fn part(&self, number: u64) -> Option<&Part> {
        self.saved.as_ref().filter(|saved| saved.0 == number && saved.2).map(|(_, part, _)| part)
    }

    pub(super) fn add_wanted(&self, wanted: &mut SegmentSet) {
        wanted.add(&self.starting_segments());
        self.needs.keys().for_each(|id| wanted.insert(*id));
    }

    fn starting_segments(&self) -> SegmentSet {
        SegmentSet::of(self.base.iter().flat_map(|base| base.part.starting_logs()))
    }
}
