//! One instance on its host: opening it, and passing the leader's wishes on.

use std::collections::BTreeMap;

use garua_instance::{Instance, InstanceId, Order, Part, Segment, SegmentId, Snapshot};

use super::Work;
use super::building::{self, Base, Recipe};
use crate::Location;
use crate::disk::read_segment;
use crate::effect::{Context, Effect};
use crate::message::{Life, Origin};
use crate::segment_set::SegmentSet;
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
}

#[derive(PartialEq, Eq)]
enum State {
    Fetching,
    Building,
    Up,
}

#[derive(Default)]
struct Told {
    taken: u64,
    committed: u64,
    is_started: bool,
    lacks_room: bool,
    rate: Option<Option<f64>>,
}

impl Slot {
    pub(super) fn new(id: InstanceId, location: Location, origin: &Origin) -> Option<Self> {
        let base = match origin {
            Origin::Nothing => None,
            &Origin::Checkpoint { number, has_fallen_back, ref parts } => {
                let (node, part) = parts.get(&id)?.clone();
                Some(Base { number, part, is_elsewhere: node != location.node, has_fallen_back })
            }
        };
        Some(Self::from_base(id, location, base))
    }

    pub(super) fn from_base(id: InstanceId, location: Location, base: Option<Base>) -> Self {
        let number = base.as_ref().map_or(0, |base| base.number);
        let told = Told { taken: number, committed: number, ..Told::default() };
        Self {
            id,
            location,
            state: State::Fetching,
            base,
            told,
            saved: None,
            wish: None,
            needs: BTreeMap::new(),
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.state == State::Up
    }

    pub(super) fn is_building(&self) -> bool {
        self.state == State::Building
    }

    /// Says whether it has begun to, or else names a segment without which it cannot.
    pub(super) fn try_building(
        &mut self,
        may: bool,
        stock: &Stock,
        context: &mut Context<'_>,
    ) -> Result<bool, SegmentId> {
        if self.state != State::Fetching {
            return Ok(false);
        }
        let wanted = self.starting_segments();
        if let Some(lost) = stock.lacks(&wanted).find(|id| stock.is_lost(*id)) {
            return Err(lost);
        }
        let begins = may && stock.lacks(&wanted).next().is_none();
        if begins {
            self.state = State::Building;
            building::build(
                self.id,
                &self.location,
                self.base.clone().map_or(Recipe::Begin, Recipe::Recover),
                context,
            );
        }
        Ok(begins)
    }

    pub(super) fn build_again(&mut self) {
        self.state = State::Fetching;
    }

    pub(super) fn adopt(&mut self, instance: Box<Instance>, context: &mut Context<'_>) {
        (self.state, self.base) = (State::Up, None);
        context.locate(self.id, &self.location);
        context.effects.push(Effect::Adopt(instance, self.location.clone()));
    }

    pub(super) fn follow(&mut self, life: &Life, stock: &Stock, context: &mut Context<'_>) {
        if !self.is_up() {
            return;
        }
        let rate = context.charter.rates.get(&self.id.stage).copied();
        let Told { taken, committed, is_started, lacks_room, .. } = self.told;
        let orders = [
            rate.filter(|_| rate != self.told.rate).map(Order::SetRate),
            (lacks_room == life.has_room).then_some(Order::Room(life.has_room)),
            (committed < life.committed).then_some(Order::Commit(life.committed)),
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
        self.needs.retain(|other, _| other.series.kind != segment.series.kind || *other == segment);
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
