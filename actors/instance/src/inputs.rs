//! All the channels into an instance: which to take from next, and how far they have come together.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Poll;

use garua_record::Batch;
use garua_stage::{Graph, StageError};
use serde::{Deserialize, Serialize};

use crate::InstanceId;
use crate::channel::{ChannelId, Inlet, Message};
use crate::frontier::{Flow, Frontier};

/// With aligned inputs, a channel waits once this many of its records lie ahead of the watermark. That bounds
/// the windows that it can open. The channel that holds the watermark has no lead, so it never waits.
const MAX_LEAD_RECORDS: usize = 4 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// In the order of their channels. During a change they are of two editions.
    pub(crate) inlets: Vec<Inlet>,
    /// The one that the instance works by.
    pub(crate) edition: u32,
    pub(crate) frontier: Frontier,
    /// One for each of that edition's inlets if they are aligned, or else none.
    leads: Vec<Lead>,
    /// The inlet taken from last. They take turns, except that of aligned ones the furthest behind goes first.
    turn: usize,
    /// The largest batch that the instance takes.
    most_records: usize,
    /// It takes nothing from other regions.
    #[serde(skip)]
    pub(crate) is_shut: bool,
    /// Of the message taken last.
    #[serde(skip)]
    pub(crate) last_arrival: Option<i64>,
    /// While it is `Some`, the records taken last are left in it, for the instance's tap.
    #[serde(skip)]
    pub(crate) tapped: Option<Option<Batch>>,
    /// The inlet whose next records the operator is getting ready for.
    #[serde(skip)]
    offered: Option<usize>,
}

/// The watermark and size of each message taken that is still ahead of the instance's watermark.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Lead {
    messages: VecDeque<(i64, usize)>,
    records: usize,
}

impl Inputs {
    pub(crate) fn new(graph: &Graph, id: InstanceId) -> Self {
        let (inlets, frontier, leads, is_shut, last_arrival, offered) = Default::default();
        let mut inputs = Self {
            inlets,
            edition: 0,
            frontier,
            leads,
            turn: 0,
            most_records: 0,
            is_shut,
            last_arrival,
            tapped: None,
            offered,
        };
        inputs.add(graph, id);
        inputs.work_by(graph, id);
        inputs
    }

    /// The channels of a later edition.
    pub(crate) fn add(&mut self, graph: &Graph, id: InstanceId) {
        self.inlets.extend(ChannelId::entering(graph, id).map(|channel| {
            let has_journal = graph.edges[channel.edge as usize].journal.is_some();
            Inlet::new(channel, channel.sender_id(graph), has_journal)
        }));
    }

    /// The watermark stays where it is.
    pub(crate) fn work_by(&mut self, graph: &Graph, id: InstanceId) {
        let stage = &graph.stages[id.stage as usize];
        (self.edition, self.turn, self.most_records) = (graph.edition, 0, stage.batch_records());
        let count = self.active().len();
        self.leads = vec![Lead::default(); if stage.aligns_inputs && count > 1 { count } else { 0 }];
        self.advance();
    }

    /// The positions of the inlets of its edition.
    fn span(&self) -> Range<usize> {
        let before =
            |edition| self.inlets.partition_point(|inlet| u64::from(inlet.channel.edition) < edition);
        before(self.edition.into())..before(u64::from(self.edition) + 1)
    }

    pub(crate) fn active(&self) -> &[Inlet] {
        &self.inlets[self.span()]
    }

    /// All that its edition will ever bring is handled.
    pub(crate) fn are_closed(&self) -> bool {
        self.active().iter().all(|inlet| inlet.is_closed)
    }

    pub(crate) fn inlet(&mut self, channel: ChannelId) -> Option<&mut Inlet> {
        let position = self.inlets.binary_search_by_key(&channel, |inlet| inlet.channel).ok()?;
        Some(&mut self.inlets[position])
    }

    /// The next message to handle. [`Inputs::frontier`] then says how things stand after it.
    pub(crate) fn take(&mut self, now: i64) -> Option<Message> {
        self.take_from(self.choose()?, now, self.most_records)
    }

    /// The same, once `poll_ready` accepts its records. Until then the same message stays next.
    pub(crate) fn take_if(
        &mut self,
        now: i64,
        poll_ready: impl FnOnce(&Batch) -> Poll<Result<(), StageError>>,
    ) -> Result<Option<Message>, StageError> {
        self.offered = self.choose();
        let Some(inlet) = self.offered else { return Ok(None) };
        if let Some(batch) = self.active()[inlet].next_records()
            && poll_ready(&batch)?.is_pending()
        {
            return Ok(None);
        }
        self.offered = None;
        Ok(self.take_from(inlet, now, 0))
    }

    fn choose(&self) -> Option<usize> {
        let inlets = self.active();
        let count = inlets.len();
        // The watermark of a closed channel never catches up.
        let may_lead = |lead: &Lead| lead.records < MAX_LEAD_RECORDS || inlets.iter().any(|it| it.is_closed);
        let may_go = |at: &usize| {
            inlets[*at].has_next()
                && !(self.is_shut && inlets[*at].keeping.is_some())
                && self.leads.get(*at).is_none_or(may_lead)
        };
        if let Some(offered) = self.offered.filter(|at| *at < count).filter(may_go) {
            return Some(offered);
        }
        let mut ready = (1..=count).map(|offset| (self.turn + offset) % count).filter(may_go);
        match self.leads.is_empty() {
            true => ready.next(),
            false => ready.min_by_key(|at| inlets[*at].frontier.watermark),
        }
    }

    fn take_from(&mut self, inlet: usize, now: i64, most_records: usize) -> Option<Message> {
        let span = self.span();
        self.turn = inlet;
        let message = self.inlets[span][inlet].take(now, most_records)?;
        self.last_arrival = message.arrived_at;
        if let Some(tapped) = self.tapped.as_mut().filter(|_| message.batch.is_some()) {
            tapped.clone_from(&message.batch);
        }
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
        let (mut next, span) = (None, self.span());
        for inlet in self.inlets[span].iter_mut().filter(is_awaited) {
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
        let active = self.active().iter().filter(|inlet| inlet.frontier.flow == Flow::Active);
        active.min_by_key(|inlet| inlet.frontier.watermark).map(|inlet| inlet.sender)
    }

    pub(crate) fn advance(&mut self) {
        let span = self.span();
        self.frontier.follow(self.inlets[span].iter().map(|inlet| inlet.frontier));
        for lead in &mut self.leads {
            while let Some((_, records)) =
                lead.messages.pop_front_if(|(mark, _)| *mark <= self.frontier.watermark)
            {
                lead.records -= records;
            }
        }
    }
}
