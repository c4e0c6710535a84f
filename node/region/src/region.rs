//! One node's roles in one region, and its side of the conversation with the leader.

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::Epoch;

use crate::effect::{Context, Outcome};
use crate::holder::Holder;
use crate::host::Host;
use crate::leader::Leader;
use crate::message::{Body, Directive, Handover, Status};
use crate::segment_set::SegmentSet;
use crate::spares::Spares;
use crate::stock::Stock;
use crate::{CheckpointId, NodeName, Standing, Term};

pub(crate) struct Region {
    pub(crate) holder: Holder,
    pub(crate) stock: Stock,
    pub(crate) host: Host,
    pub(crate) leader: Option<Leader>,
    spares: Spares,
    following: Option<Following>,
    /// The node that it has just taken the lead from, and a handover on its way in or out.
    predecessor: Option<NodeName>,
    handover: Option<Box<Handover>>,
    /// Segments that callers are reading, by the callers' numbers.
    pub(crate) pinned: BTreeMap<u64, SegmentSet>,
}

/// The reign whose directives it takes.
struct Following {
    leader: NodeName,
    reign: Epoch,
    directive: u64,
    wants_offer: bool,
    /// What it has sent last.
    status: (u64, Option<Status>),
    parts: Option<CheckpointId>,
}

impl Region {
    pub(crate) fn new(holder: Holder, stock: Stock) -> Self {
        let (host, leader, spares, following, predecessor, handover, pinned) = Default::default();
        Self { holder, stock, host, leader, spares, following, predecessor, handover, pinned }
    }

    pub(crate) fn term(&self) -> &Term {
        &self.holder.ledger.term
    }

    /// From here on it answers no earlier leader.
    pub(crate) fn accept(&mut self, term: &Term) {
        let before = self.term().clone();
        self.holder.accept(term);
        let leader = &self.holder.ledger.term.leader;
        if before.leader != *leader {
            // In a term between, another may have led.
            let is_next = before.number + 1 == term.number;
            self.handover = self.leader.take().filter(|_| is_next).and_then(|leader| leader.hand_over(term));
            self.predecessor = Some(before.leader).filter(|_| is_next);
        }
        if self.following.take_if(|following| following.leader != *leader).is_some() {
            self.holder.aim_at(None);
        }
    }

    pub(crate) fn receive(&mut self, from: &NodeName, body: Body, context: &mut Context<'_>) {
        match body {
            Body::NewTerm(term) => self.accept(&term),
            Body::Ping { term, .. } if term < self.term().number => {
                context.send(from, Body::NewTerm(self.term().clone()))
            }
            Body::Ping { reign, number, .. } => {
                let following = self.following.as_ref().filter(|following| following.reign == reign);
                let (directive, status) = following.map_or((0, 0), |it| (it.directive, it.status.0));
                context
                    .send(from, Body::Pong { reign, number, boot: context.setting.boot, directive, status });
            }
            Body::Directive(directive) => self.follow(from, *directive, context),
            Body::Fetch(id) => self.stock.answer(from, id, self.term(), context),
            Body::Supply(segment) => self.stock.take_in(from, segment, context),
            Body::Denial(id, term) => {
                self.accept(&term);
                self.stock.note_denial(from, id);
            }
            Body::Parcel { .. } | Body::Receipt(..) | Body::Relay(..) => {
                self.host.receive(from, body, context)
            }
            Body::Handover(handover) => {
                self.accept(&handover.term);
                if handover.term.leader == *context.me() && self.term().leader == *context.me() {
                    self.handover = Some(handover);
                }
            }
            body => {
                if let Some(leader) = &mut self.leader {
                    leader.receive(from, body);
                }
            }
        }
    }

    fn follow(&mut self, from: &NodeName, directive: Directive, context: &mut Context<'_>) {
        let Directive {
            boot,
            term,
            reign,
            serial,
            is_whole,
            hold,
            locations,
            origin,
            lost,
            wants_offer,
            life,
            is_taking_over,
            spares,
        } = directive;
        self.accept(&term);
        if boot != context.setting.boot || *from != self.term().leader {
            return;
        }
        let last = self.following.as_ref().map(|following| (following.reign, following.directive));
        let is_next = if is_whole {
            last < Some((reign, serial))
        } else {
            last == Some((reign, serial.wrapping_sub(1)))
        };
        // A node that has led since is no longer the leader of its earlier term.
        if !is_next || term.number < self.term().number && self.following.is_none() {
            return;
        }
        let mut before = self.following.take().filter(|following| following.reign == reign);
        if before.is_none() || hold.is_some() {
            self.holder.aim_at(hold);
        }
        self.holder.excused = lost;
        let serial_of_status = before.as_ref().map_or(0, |before| before.status.0);
        let (status, parts) =
            before.take_if(|_| !is_whole).map_or((None, None), |before| (before.status.1, before.parts));
        let status = (serial_of_status, status);
        self.following =
            Some(Following { leader: from.clone(), reign, directive: serial, wants_offer, status, parts });
        locations.iter().flat_map(|all| all.iter()).for_each(|(id, location)| context.locate(*id, location));
        self.spares.aim_at(spares);
        if !is_taking_over {
            self.host.direct(life, origin, &mut self.stock, context);
        }
    }

    pub(crate) fn finish(&mut self, outcome: Outcome, context: &mut Context<'_>) {
        match outcome {
            Outcome::Holder(outcome) => self.holder.finish(outcome, context.now),
            Outcome::Stock(outcome) => self.stock.finish(outcome, &self.holder.ledger.term, context),
            Outcome::Host(outcome) => self.host.finish(outcome, &mut self.stock, context),
            Outcome::Spares(outcome) => self.spares.finish(outcome, &mut self.stock, context),
        }
    }

    pub(crate) fn doubt(&mut self, peer: &NodeName) {
        self.stock.doubt(peer);
        self.host.doubt(peer);
        self.leader.iter_mut().for_each(|leader| leader.doubt(peer));
    }

    fn lead(&mut self, term: &Term, context: &mut Context<'_>) {
        let (predecessor, handover) = (self.predecessor.take(), self.handover.take());
        if term.leader != *context.me() {
            self.leader = None;
            return handover.map_or((), |handover| context.send(&term.leader, Body::Handover(handover)));
        }
        let used = context.own_locations().map(|(_, location)| location.epoch).max();
        if used.is_some_and(|used| self.holder.leap_past(used)) {
            self.leader = None;
        }
        let may_take_over = predecessor.is_some_and(|node| !context.pulses.is_silent(&node));
        let leader =
            self.leader.get_or_insert_with(|| Leader::new(&mut self.holder, may_take_over, context.now));
        handover.into_iter().for_each(|handover| leader.hear_handover(handover));
        leader.poll(&mut self.holder, &self.stock, context);
    }

    /// A change has removed its last stage.
    fn wind_up(&mut self, context: &mut Context<'_>) {
        (self.leader, self.following, self.spares) = (None, None, Spares::default());
        self.host.end_life(&mut self.stock, context);
        self.holder.aim_at(None);
        if self.holder.has_files() {
            self.holder.poll(&self.stock, context);
        }
        self.stock.drop_all_but(&SegmentSet::default(), context);
    }

    fn wanted_by_instances(&self) -> SegmentSet {
        let mut wanted = self.host.wanted();
        self.spares.add_wanted(&mut wanted);
        wanted
    }

    pub(crate) fn poll(&mut self, context: &mut Context<'_>) {
        if context.editions.is_vacant(context.region) {
            return self.wind_up(context);
        }
        let term = self.term().clone();
        self.lead(&term, context);
        let is_keeper = term.keepers().any(|keeper| keeper == context.me());
        if !is_keeper && self.holder.wanted().is_some() && term.deputy.is_some() {
            self.holder.aim_at(None);
        }
        let nothing = SegmentSet::default();
        let awaited = self.wanted_by_instances();
        self.stock.fetch(
            [&awaited, self.holder.wanted().unwrap_or(&nothing)],
            &self.holder.excused,
            self.holder.target(),
            &term,
            context,
        );
        self.host.poll(&mut self.stock, &mut self.spares, context);
        self.spares.poll(|id| self.host.is_up(id), &self.stock, context);
        // A node with no part in the region has nothing to promise, and so nothing to write.
        if is_keeper || self.holder.has_files() {
            self.holder.poll(&self.stock, context);
        }
        // What a candidate had fetched before a restart is of use once the leader has spoken.
        if let Some(mut kept) = self.holder.kept().filter(|_| self.following.is_some() || !is_keeper) {
            [&awaited, &self.wanted_by_instances()]
                .into_iter()
                .chain(self.pinned.values())
                .for_each(|set| kept.add(set));
            self.stock.drop_all_but(&kept, context);
        }
        self.report(context);
    }

    fn report(&mut self, context: &mut Context<'_>) {
        let Some(following) = &mut self.following else { return };
        if let Some((id, parts)) = self.host.parts().filter(|(id, _)| following.parts != Some(*id)) {
            following.parts = Some(id);
            context.send(
                &following.leader,
                Body::Parts(id, parts.map(|(id, part)| (id, part.clone())).collect()),
            );
        }
        let status = Status {
            holds: self.holder.holds(&self.stock),
            is_close: self.holder.ledger.term.candidate.as_ref() == Some(context.me())
                && self.holder.is_close(&self.stock),
            offer: (following.wants_offer && self.holder.is_settled()).then(|| self.holder.offer()),
            has_room: context.has_room,
            disk_problem: self.holder.problem().or(self.stock.problem()).cloned(),
            hosting: self.host.status(),
            is_leaving: context.is_leaving,
            spares: self.spares.ready(),
        };
        if following.status.1.as_ref() != Some(&status) {
            following.status = (following.status.0 + 1, Some(status.clone()));
            let (reign, boot, serial) = (following.reign, context.setting.boot, following.status.0);
            context.send(&following.leader, Body::Status { reign, boot, serial, status: Box::new(status) });
        }
    }

    /// The nodes that it expects to hear from all the time.
    pub(crate) fn watched(&self, me: &NodeName) -> Vec<NodeName> {
        match &self.leader {
            Some(leader) => leader.watched().cloned().collect(),
            None => self
                .term()
                .keepers()
                .filter(|keeper| *keeper == me)
                .map(|_| self.term().leader.clone())
                .collect(),
        }
    }

    pub(crate) fn standing(&self, context: &Context<'_>) -> Option<Standing> {
        let term = self.term();
        term.keepers()
            .find(|keeper| *keeper == context.me() && !context.editions.is_vacant(context.region))?;
        let keepers_that = |test: &dyn Fn(&NodeName) -> bool| -> BTreeSet<NodeName> {
            term.keepers().filter(|keeper| test(keeper)).cloned().collect()
        };
        Some(Standing {
            term: term.clone(),
            silent: keepers_that(&|node| context.pulses.is_silent(node)),
            long_silent: keepers_that(&|node| context.pulses.is_long_silent(node)),
            lead: self.leader.as_ref().map(|leader| leader.lead(&self.holder, context)),
        })
    }
}
