//! The leader's conversation with each node that it directs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::{Chain, Epoch, InstanceId};

use crate::effect::Context;
use crate::message::{Body, Directive, Hosting, Life, Origin, Status};
use crate::segment_set::SegmentSet;
use crate::{Locations, Manifest, NodeName, Term};

/// Nodes that only need to know where instances are get one ping in so many.
const IDLE_PINGS: i64 = 8;

#[derive(Default)]
pub(super) struct Members {
    all: BTreeMap<NodeName, Member>,
    /// The number of the latest ping.
    pings: u64,
    /// No directive has had a greater one. A member that was dropped and is back remembers those of before.
    greatest_serial: u64,
}

#[derive(Default)]
struct Member {
    /// Its process, and the ping that this answered.
    boot: Option<(u64, u64)>,
    status: Option<(u64, Status)>,
    sent: Option<Wishes>,
    serial: u64,
    /// An answer to this ping or an earlier one says nothing of the last directive.
    sent_after_ping: u64,
    pinged_at: Option<i64>,
    last_ping: u64,
    is_watched: bool,
    /// It was told of a life, and has yet to confirm a directive that ends that.
    may_host: bool,
}

/// All that the leader wants of one member.
pub(super) struct Wishes {
    pub(super) term: Term,
    pub(super) hold: Option<Arc<Manifest>>,
    pub(super) locations: Arc<Locations>,
    pub(super) lost: SegmentSet,
    pub(super) wants_offer: bool,
    pub(super) life: Option<Life>,
    pub(super) is_taking_over: bool,
    pub(super) spares: Vec<(InstanceId, Chain)>,
}

impl Members {
    /// Those that are no longer needed stay until they have ended their instances.
    pub(super) fn choose(&mut self, watched: &BTreeSet<NodeName>, informed: BTreeSet<NodeName>) {
        let may_host = |member: &Member| {
            member.may_host || member.status.as_ref().is_some_and(|(_, status)| status.hosting.is_some())
        };
        self.all.retain(|node, member| informed.contains(node) || watched.contains(node) || may_host(member));
        for node in informed.into_iter().chain(watched.iter().cloned()) {
            self.all
                .entry(node)
                .or_insert_with(|| Member { serial: self.greatest_serial, ..Member::default() });
        }
        self.all.iter_mut().for_each(|(node, member)| member.is_watched = watched.contains(node));
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.all.keys()
    }

    pub(super) fn watched(&self) -> impl Iterator<Item = &NodeName> {
        self.all.iter().filter(|(_, member)| member.is_watched).map(|(node, _)| node)
    }

    pub(super) fn boot(&self, node: &NodeName) -> Option<u64> {
        Some(self.all.get(node)?.boot?.0)
    }

    pub(super) fn status(&self, node: &NodeName) -> Option<&Status> {
        Some(&self.all.get(node)?.status.as_ref()?.1)
    }

    pub(super) fn hosting(&self, node: &NodeName, epoch: Epoch) -> Option<&Hosting> {
        self.status(node)?.hosting.as_ref().filter(|hosting| hosting.epoch == epoch)
    }

    /// `serials` are those of its last directive and status. With `lacks_parts` something else of it was lost.
    pub(super) fn hear_pong(
        &mut self,
        node: &NodeName,
        ping: u64,
        boot: u64,
        serials: (u64, u64),
        lacks_parts: bool,
    ) {
        let Some(member) = self.all.get_mut(node) else { return };
        match member.boot {
            Some((_, latest)) if ping <= latest => return,
            Some((known, _)) if known != boot => (member.status, member.sent) = (None, None),
            _ => {}
        }
        member.boot = Some((boot, ping));
        member.may_host &= serials.0 != member.serial
            || member.sent.as_ref().is_none_or(|sent| sent.life.is_some() || sent.is_taking_over);
        let known = (member.serial, member.status.as_ref().map_or(0, |(serial, _)| *serial));
        member.sent.take_if(|_| {
            ping > member.sent_after_ping && (lacks_parts || serials.0 < known.0 || serials.1 > known.1)
        });
    }

    pub(super) fn hear_status(&mut self, node: &NodeName, boot: u64, serial: u64, status: Status) {
        let member =
            self.all.get_mut(node).filter(|member| member.boot.is_some_and(|(known, _)| known == boot));
        if let Some(member) =
            member.filter(|member| member.status.as_ref().is_none_or(|(known, _)| *known < serial))
        {
            member.status = Some((serial, status));
        }
    }

    /// A connection to it is new.
    pub(super) fn doubt(&mut self, node: &NodeName) {
        if let Some(member) = self.all.get_mut(node) {
            member.pinged_at = None;
        }
    }

    pub(super) fn ping(&mut self, term: u32, reign: Epoch, context: &mut Context<'_>) {
        for (node, member) in &mut self.all {
            // A node may have been pinged before it had the run, and must not wait long for the next.
            let has_answered = member.boot.is_some_and(|(_, answered)| answered >= member.last_ping);
            let tempo = if has_answered { context.pulses.tempo_with(node) } else { context.pulses.tempo };
            let interval = tempo.ping_interval * if member.is_watched { 1 } else { IDLE_PINGS };
            if member.pinged_at.is_none_or(|at| context.now >= at + interval) {
                (self.pings, member.pinged_at) = (self.pings + 1, Some(context.now));
                member.last_ping = self.pings;
                context.send(node, Body::Ping { term, reign, number: self.pings });
            }
        }
    }

    /// Sends a directive, if `wishes` are not those that the node has.
    pub(super) fn direct(
        &mut self,
        node: &NodeName,
        reign: Epoch,
        wishes: Wishes,
        origin: impl FnOnce() -> Option<Origin>,
        context: &mut Context<'_>,
    ) {
        let Some(member) = self.all.get_mut(node) else { return };
        let Some((boot, _)) = member.boot else { return };
        let sent = member.sent.as_ref();
        let held = |wishes: &Wishes| wishes.hold.as_ref().map(|manifest| manifest.id);
        let epoch = |wishes: &Wishes| wishes.life.as_ref().map(|life| life.epoch);
        let has_hold = sent.is_some_and(|sent| held(sent) == held(&wishes));
        let has_locations = sent.is_some_and(|sent| Arc::ptr_eq(&sent.locations, &wishes.locations));
        let has_origin = sent.is_some_and(|sent| epoch(sent) == epoch(&wishes));
        let has_the_rest = |sent: &Wishes| {
            (&sent.term, &sent.lost, sent.wants_offer, &sent.life)
                == (&wishes.term, &wishes.lost, wishes.wants_offer, &wishes.life)
                && (sent.is_taking_over, &sent.spares) == (wishes.is_taking_over, &wishes.spares)
        };
        if has_hold && has_locations && sent.is_some_and(has_the_rest) {
            return;
        }
        (member.serial, member.sent_after_ping) = (member.serial + 1, self.pings);
        self.greatest_serial = self.greatest_serial.max(member.serial);
        let directive = Directive {
            boot,
            term: wishes.term.clone(),
            reign,
            serial: member.serial,
            is_whole: sent.is_none(),
            hold: wishes.hold.clone().filter(|_| !has_hold),
            locations: (!has_locations).then(|| wishes.locations.clone()),
            origin: (!has_origin).then(origin).flatten(),
            lost: wishes.lost.clone(),
            wants_offer: wishes.wants_offer,
            life: wishes.life.clone(),
            is_taking_over: wishes.is_taking_over,
            spares: wishes.spares.clone(),
        };
        member.may_host |= wishes.life.is_some() || wishes.is_taking_over;
        member.sent = Some(wishes);
        context.send(node, Body::Directive(Box::new(directive)));
    }
}
