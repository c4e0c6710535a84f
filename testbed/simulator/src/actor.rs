//! An instance with its mailbox.

use std::collections::VecDeque;
use std::task::{Context, Waker};

use garua_instance::{Clock, Frame, Instance, InstanceId, Links, Notice, Order, Step};
use garua_region::{Location, Locations, NodeName};
use garua_stage::StageError;
use parking_lot::Mutex;

use crate::agenda::Agenda;

pub(crate) struct Actor {
    pub(crate) id: InstanceId,
    pub(crate) location: Location,
    /// Gone once it has failed.
    pub(crate) instance: Option<Box<Instance>>,
    pub(crate) mailbox: VecDeque<Mail>,
    pub(crate) turn_at: i64,
    pub(crate) has_spooled: bool,
}

pub(crate) enum Mail {
    Frame(Frame),
    Order(Order),
    Wake,
    Fail,
    Stop,
}

pub(crate) enum Sent {
    Frame(InstanceId, Frame),
    Notice(Notice),
}

struct Outbox<'a> {
    here: &'a NodeName,
    locations: &'a Locations,
    sent: Mutex<Vec<Sent>>,
}

impl Links for Outbox<'_> {
    fn send(&self, to: InstanceId, frame: Frame) {
        self.sent.lock().push(Sent::Frame(to, frame));
    }

    fn is_remote(&self, instance: InstanceId) -> bool {
        self.locations.get(&instance).is_none_or(|location| location.node != *self.here)
    }

    fn notify(&self, notice: Notice) {
        self.sent.lock().push(Sent::Notice(notice));
    }
}

impl Actor {
    pub(crate) fn new(instance: Box<Instance>, location: Location) -> Self {
        let (id, instance) = (instance.id(), Some(instance));
        Self { id, location, instance, mailbox: VecDeque::new(), turn_at: i64::MAX, has_spooled: false }
    }

    /// Reads its mail and takes some steps. Gives what it sent, and the steady time of its next turn.
    pub(crate) fn turn(
        &mut self,
        clock: Clock,
        node: usize,
        locations: &Locations,
        agenda: &mut Agenda<'_>,
    ) -> (Vec<Sent>, Option<i64>) {
        let outbox = Outbox { here: &agenda.scenario.machines[node].name, locations, sent: Mutex::default() };
        // A sink whose stage changes is opened anew in its own turn.
        agenda.outside.lock().enter(node, self.id.stage as usize, self.location.epoch);
        let deadline = self.work(clock, node, &outbox, agenda).unwrap_or_else(|StageError(cause)| {
            if cause.contains("fallen back behind") {
                agenda.stragglers.push(self.id);
            } else if !cause.contains("simulated") {
                agenda.violate(format!("{} failed: {cause}", self.id.describe(&agenda.graph)));
            }
            self.instance = None;
            outbox.notify(Notice::Failed(cause));
            Some(clock.steady)
        });
        (outbox.sent.into_inner(), deadline)
    }

    fn work(
        &mut self,
        clock: Clock,
        node: usize,
        outbox: &Outbox<'_>,
        agenda: &mut Agenda<'_>,
    ) -> Result<Option<i64>, StageError> {
        while let Some(mail) = self.mailbox.pop_front() {
            match (mail, &mut self.instance) {
                (Mail::Stop, _) => {
                    self.instance = None;
                    outbox.notify(Notice::Stopped);
                }
                (Mail::Frame(frame), Some(instance)) => {
                    if agenda.traces {
                        let name = self.id.describe(&agenda.graph);
                        agenda.trace(node, format_args!("{name} gets {frame:?}"));
                    }
                    instance.receive(frame)?;
                }
                (Mail::Order(order), Some(instance)) => instance.obey(order)?,
                (Mail::Fail, Some(_)) => return Err(StageError("a simulated failure".to_owned())),
                (Mail::Wake, _) | (_, None) => {}
            }
        }
        let Some(instance) = &mut self.instance else { return Ok(None) };
        for _ in 0..agenda.dice.pick(&[1, 3, 50, 50]) {
            if let Step::Wait(deadline) =
                instance.step(&mut Context::from_waker(Waker::noop()), clock, outbox)?
            {
                return Ok(deadline);
            }
        }
        Ok(Some(clock.steady))
    }
}
