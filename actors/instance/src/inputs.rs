//! All the channels into an instance: which to take from next, and how far they have come together.

use std::collections::VecDeque;

use garua_stage::Graph;
use serde::{Deserialize, Serialize};

use crate::InstanceId;
use crate::channel::{ChannelId, Inlet, Message};
use crate::frontier::{Flow, Frontier};

/// With aligned inputs, a channel waits once this many of its records lie ahead of the watermark. That bounds
/// the windows that it can open. The channel that holds the watermark has no lead, so it never waits.
const MAX_LEAD_RECORDS: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// In the order of their channels.
    pub(crate) inlets: Vec<Inlet>,
    pub(crate) frontier: Frontier,
    /// One for each inlet if they are aligned, or else none.
    leads: Vec<Lead>,
    /// The inlet taken from last. They take turns, except that of aligned ones the furthest behind goes first.
    turn: usize,
    /// The largest batch that the instance takes.
    most_records: usize,
}

/// The watermark and size of each message taken that is still ahead of the instance's watermark.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Lead {
    messages: VecDeque<(i64, usize)>,
    records: usize,
}

impl Inputs {
    pub(crate) fn new(graph: &Graph, id: InstanceId) -> Self {
        let inlets: Vec<Inlet> = ChannelId::entering(graph, id)
            .map(|channel| {
                let has_journal = graph.edges[channel.edge as usize].journal.is_some();
                Inlet::new(channel, channel.sender_id(graph), has_journal)
            })
            .collect();
        let stage = &graph.stages[id.stage as usize];
        let aligned = stage.aligns_inputs && inlets.len() > 1;
        let leads = vec![Lead::default(); if aligned { inlets.len() } else { 0 }];
        let mut inputs = Self {
            inlets,
            frontier: Frontier::default(),
            leads,
            turn: 0,
            most_records: stage.batch_records(),
        };
        inputs.advance();
        inputs
    }

    pub(crate) fn inlet(&mut self, channel: ChannelId) -> Option<&mut Inlet> {
        let position = self.inlets.binary_search_by_key(&channel, |inlet| inlet.channel).ok()?;
        Some(&mut self.inlets[position])
    }

    /// The next message to handle. [`Inputs::frontier`] then says how things stand after it.
    pub(crate) fn take(&mut self, now: i64) -> Option<Message> {
        let count = self.inlets.len();
        let may_go = |at: &usize| {
            self.inlets[*at].has_next()
                && self.leads.get(*at).is_none_or(|lead| lead.records < MAX_LEAD_RECORDS)
        };
        let mut ready = (1..=count).map(|offset| (self.turn + offset) % count).filter(may_go);
        self.turn = match self.leads.is_empty() {
            true => ready.next()?,
            false => ready.min_by_key(|at| self.inlets[*at].frontier.watermark)?,
        };
        let message = self.inlets[self.turn].take(now, self.most_records)?;
        if let (Some(lead), Some(batch)) = (self.leads.get_mut(self.turn), &message.batch) {
            lead.messages.push_back((message.frontier.watermark, batch.len()));
            lead.records += batch.len();
        }
        self.advance();
        Some(message)
    }

    /// Counts as idle each input from another region that has said nothing for `patience`. Gives when to look again.
    pub(crate) fn stop_waiting(&mut self, patience: i64, now: i64) -> Option<i64> {
        let is_awaited = |inlet: &&mut Inlet| {
            inlet.keeping.is_some() && inlet.frontier.flow == Flow::Active && !inlet.has_next()
        };
        let mut next = None;
        for inlet in self.inlets.iter_mut().filter(is_awaited) {
            match *inlet.heard_at.get_or_insert(now) + patience {
                until if until <= now => inlet.frontier.flow = Flow::Idle,
                until => next = next.into_iter().chain([until]).min(),
            }
        }
        self.advance();
        next
    }

    /// The position of the inlet.
    pub(crate) fn last_taken(&self) -> usize {
        self.turn
    }

    /// The sender that holds the watermark back.
    pub(crate) fn slowest(&self) -> Option<InstanceId> {
        let active = self.inlets.iter().filter(|inlet| inlet.frontier.flow == Flow::Active);
        active.min_by_key(|inlet| inlet.frontier.watermark).map(|inlet| inlet.sender)
    }

    pub(crate) fn advance(&mut self) {
        self.frontier.follow(self.inlets.iter().map(|inlet| inlet.frontier));
        for lead in &mut self.leads {
            while let Some((_, records)) =
                lead.messages.pop_front_if(|(mark, _)| *mark <= self.frontier.watermark)
            {
                lead.records -= records;
            }
        }
    }
}
