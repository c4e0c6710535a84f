//! The transfers that a host takes part in: for the move in hand, and for key groups that change hands.

use std::collections::BTreeMap;

use garua_instance::{Frame, Instance, InstanceId, Order, Transfer};
use garua_record::time::SECOND;

use super::building::{self, Recipe, Trouble};
use super::dispatch::{DEPARTURE_TIMEOUT, Dispatch};
use super::intake::Intake;
use super::slot::Slot;
use crate::effect::Context;
use crate::message::{Body, Consignment, FailureKind, Life, MoveProgress, Moving};
use crate::{Copying, Location, NodeName};

/// How long a target waits for a connection to the host, and for those to the instance's neighbours.
const HOST_TIMEOUT: i64 = 10 * SECOND;
const NEIGHBOURS_TIMEOUT: i64 = 2 * SECOND;

/// Further frames are dropped while an instance is being opened, and their senders send them again.
const MAX_RELAYED_FRAMES: usize = 4096;

#[derive(Default)]
pub(super) struct Transfers {
    pub(super) dispatches: BTreeMap<Consignment, Dispatch>,
    pub(super) intakes: BTreeMap<Consignment, Intake>,
    /// The transfers that others have asked for since the last poll.
    requests: BTreeMap<Consignment, NodeName>,
    arrival: Option<Arrival>,
}

/// The target's side of a move.
struct Arrival {
    of: Consignment,
    location: Location,
    began_at: i64,
    is_connected: bool,
    relayed: Vec<Frame>,
    end: Option<MoveProgress>,
}

type Slots = BTreeMap<InstanceId, Slot>;

impl Moving {
    fn consignment(&self) -> Consignment {
        Consignment { epoch: self.to.epoch, from: self.instance, transfer: Transfer::Move(self.to.moves) }
    }
}

impl Transfers {
    pub(super) fn receive(&mut self, from: &NodeName, body: Body, slots: &Slots, context: &mut Context<'_>) {
        match body {
            Body::Parcel { of, number, parcel, is_last } => {
                if let Some(intake) = self.intakes.get_mut(&of) {
                    intake.receive(number, parcel, is_last);
                }
            }
            Body::Receipt(of, taken) => match self.dispatches.get_mut(&of) {
                Some(dispatch) => dispatch.hear_receipt(taken, context.now),
                None => self.requests.extend((taken == 0).then(|| (of, from.clone()))),
            },
            Body::Relay(of, frame) => {
                match self.arrival.as_mut().filter(|it| it.of == of && it.end.is_none()) {
                    Some(arrival) => {
                        arrival.relayed.extend((arrival.relayed.len() < MAX_RELAYED_FRAMES).then_some(frame))
                    }
                    None if slots.get(&of.from).is_some_and(|slot| slot.has_come_by(of)) => {
                        context.order(of.from, Order::Take(frame))
                    }
                    None => {}
                }
            }
            _ => {}
        }
    }

    pub(super) fn relay(&self, id: InstanceId, frame: Frame, context: &mut Context<'_>) {
        let is_move = |of: &Consignment| of.from == id && matches!(of.transfer, Transfer::Move(_));
        if let Some((of, dispatch)) = self.dispatches.iter().find(|(of, _)| is_move(of)) {
            context.send(&dispatch.to, Body::Relay(*of, frame));
        }
    }

    pub(super) fn doubt(&mut self, peer: &NodeName) {
        self.dispatches.values_mut().for_each(|dispatch| dispatch.doubt(peer));
        self.intakes.values_mut().for_each(|intake| intake.doubt(peer));
    }

    pub(super) fn send(&mut self, life: &Life, slots: &Slots, context: &mut Context<'_>) {
        let leaving = life.moving.as_ref().filter(|moving| moving.from == *context.me());
        let next = context.editions.next.as_ref().map(|next| next.edition);
        let is_here =
            |of: &Consignment| of.epoch == life.epoch && slots.get(&of.from).is_some_and(Slot::is_up);
        let is_wanted = |of: &Consignment| match of.transfer {
            Transfer::Move(_) => is_here(of) && leaving.is_some_and(|moving| moving.consignment() == *of),
            Transfer::Gift { edition, .. } => is_here(of) && life.moving.is_none() && Some(edition) == next,
        };
        for (of, _) in self.dispatches.extract_if(.., |of, _| !is_wanted(of)).filter(|(of, _)| is_here(of)) {
            context.order(of.from, Order::Recall(of.transfer));
        }
        for (of, to) in std::mem::take(&mut self.requests).into_iter().filter(|(of, _)| is_wanted(of)) {
            self.dispatches.insert(of, Dispatch::new(of, to, context.now));
        }
        self.dispatches.values_mut().for_each(|dispatch| dispatch.poll(context));
        if let Some(moving) = leaving.filter(|moving| moving.is_handing_over)
            && let Some(dispatch) = self.dispatches.get_mut(&moving.consignment())
        {
            let stage = context.editions.current.stages.get(moving.instance.stage as usize);
            dispatch.depart(stage.is_some_and(|stage| stage.output().is_none()), context);
        }
    }

    /// Says whether it has begun to build an instance that arrives.
    pub(super) fn take_in(
        &mut self,
        life: &Life,
        slots: &mut Slots,
        may_open: bool,
        context: &mut Context<'_>,
    ) -> bool {
        let is_coming =
            |it: &&Moving| it.to.node == *context.me() && it.instance.is_in(&context.editions.current);
        let coming =
            life.moving.as_ref().filter(is_coming).filter(|_| life.serial <= context.editions.serial);
        let mut wanted: BTreeMap<_, _> =
            coming.map(|it| (it.consignment(), it.from.clone())).into_iter().collect();
        for (of, _) in slots.values().flat_map(Slot::gifts) {
            let at = context.locations.get(&of.from).filter(|at| at.epoch == life.epoch);
            // A donor that has moved since had not begun.
            wanted.extend(at.map(|at| (of, at.node.clone())));
        }
        self.intakes.retain(|of, intake| wanted.get(of) == Some(&intake.from));
        for (of, from) in wanted {
            self.intakes.entry(of).or_insert_with(|| Intake::new(of, from, context)).poll(context);
        }
        for slot in slots.values_mut() {
            for (of, heir) in Vec::from_iter(slot.gifts()) {
                let Some(intake) = self.intakes.get_mut(&of) else { continue };
                if let Some((state, chunks)) = intake.take_whole() {
                    context.order(heir, Order::Inherit(Box::new(state), chunks));
                }
                intake.failure.take().into_iter().for_each(|cause| slot.fail(FailureKind::Running, cause));
            }
        }

        self.arrival.take_if(|arrival| coming.is_none_or(|moving| moving.to != arrival.location));
        let Some((moving, intake)) =
            coming.and_then(|it| Some((it, self.intakes.get_mut(&it.consignment())?)))
        else {
            return false;
        };
        let arrival = self.arrival.get_or_insert_with(|| Arrival::begin(moving, context.now));
        arrival.warm_up(moving, context);
        intake.failure.take().into_iter().for_each(|cause| arrival.refuse(cause));
        let whole = (may_open && arrival.end.is_none()).then(|| intake.take_whole()).flatten();
        let Some((state, chunks)) = whole else { return false };
        building::build(moving.instance, &moving.to, life.committed, Recipe::Arrive(state, chunks), context);
        true
    }

    /// The slot of an instance that was built at `location`, if that is the move's.
    pub(super) fn arrive(
        &mut self,
        location: &Location,
        built: Result<Box<Instance>, Trouble>,
        committed: u64,
        context: &mut Context<'_>,
    ) -> Option<Slot> {
        let arrival = self.arrival.as_mut().filter(|it| it.location == *location && it.end.is_none())?;
        let instance = built.map_err(|trouble| arrival.refuse(trouble.to_string())).ok()?;
        let mut slot = Slot::new(arrival.of.from, location.clone(), committed, None);
        slot.adopt(instance, context);
        arrival.relayed.drain(..).for_each(|frame| context.order(arrival.of.from, Order::Take(frame)));
        let state_bytes = self.intakes.get(&arrival.of).map_or(0, Intake::bytes);
        arrival.end = Some(MoveProgress::Arrived { state_bytes });
        Some(slot)
    }

    pub(super) fn move_progress(&self, moving: &Moving) -> Option<(u32, MoveProgress)> {
        let of = moving.consignment();
        if self.dispatches.get(&of).is_some_and(Dispatch::has_timed_out) {
            let cause =
                format!("the sink could not write what it holds within {} s", DEPARTURE_TIMEOUT / SECOND);
            return Some((moving.to.moves, MoveProgress::Refused(cause)));
        }
        let (arrival, copying) = (self.arrival.as_ref()?, self.intakes.get(&of)?.copying());
        let copying = Copying { is_pending: copying.is_pending || !arrival.is_connected, ..copying };
        Some((arrival.location.moves, arrival.end.clone().unwrap_or(MoveProgress::Copying(copying))))
    }

    pub(super) fn gift_progress(&self, slots: &Slots) -> Copying {
        let pending = Copying { is_pending: true, ..Copying::default() };
        let gifts = slots.values().flat_map(Slot::gifts);
        gifts
            .map(|(of, _)| self.intakes.get(&of).map_or(pending, Intake::copying))
            .fold(Copying::default(), Copying::and)
    }
}

impl Arrival {
    fn begin(moving: &Moving, began_at: i64) -> Self {
        let (of, location) = (moving.consignment(), moving.to.clone());
        Self { of, location, began_at, is_connected: false, relayed: Vec::new(), end: None }
    }

    fn warm_up(&mut self, moving: &Moving, context: &Context<'_>) {
        if self.is_connected {
            return;
        }
        let waited = context.now - self.began_at;
        let neighbours = moving.instance.neighbours(&context.editions.current);
        let mut nodes = neighbours.filter_map(|id| context.locations.get(&id)).map(|at| &at.node);
        self.is_connected = context.is_linked(&moving.from)
            && (waited > NEIGHBOURS_TIMEOUT || nodes.all(|node| context.is_linked(node)));
        if !self.is_connected && waited > HOST_TIMEOUT {
            self.refuse(format!("it cannot reach node `{}`", moving.from));
        }
    }

    fn refuse(&mut self, cause: String) {
        self.end.get_or_insert(MoveProgress::Refused(format!("node `{}`: {cause}", self.location.node)));
    }
}
