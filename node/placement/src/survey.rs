//! Collects what a node's planners want to know from the nodes that can tell. Planners share the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::advert::{Advert, NodeId, Strain};
use crate::probes::Reading;
use crate::view::View;

const REPEAT: Duration = Duration::from_millis(500);
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// What a metered node has answered counts for this long, since asking costs its owner money.
const METERED_FRESH_FOR: Duration = Duration::from_secs(600);

/// The lower node first.
pub(crate) type Pair = (NodeId, NodeId);

pub(crate) fn pair(a: NodeId, b: NodeId) -> Pair {
    (a.min(b), a.max(b))
}

#[derive(Clone, Debug, Default)]
pub struct Questions {
    /// Older answers do not count.
    pub(crate) since: Duration,
    pub(crate) nodes: BTreeSet<NodeId>,
    /// The first of each is asked, if it can tell.
    pub(crate) pairs: Vec<(NodeId, NodeId)>,
    pub(crate) wants_view: bool,
}

/// As far as they have come.
#[derive(Debug, Default)]
pub struct Answers {
    pub(crate) nodes: BTreeMap<NodeId, (Advert, Vec<Strain>)>,
    pub(crate) readings: BTreeMap<Pair, Reading>,
    /// Every node that lives, by gossip.
    pub(crate) view: Vec<Advert>,
    /// How many of those take work.
    pub(crate) open_nodes: usize,
    /// The node's coordinate has had time to find its place.
    pub(crate) has_bearings: bool,
}

struct Question {
    asked_at: Duration,
    /// The ends that may probe no more peers.
    spent: Vec<NodeId>,
    /// With when it came.
    reading: Option<(Reading, Duration)>,
}

#[derive(Default)]
pub(crate) struct Survey {
    pairs: BTreeMap<Pair, Question>,
    /// With when they came.
    strains: BTreeMap<NodeId, (Vec<Strain>, Duration)>,
    /// The latest adverts of the metered among them, which gossip does not keep fresh.
    metered: BTreeMap<NodeId, Advert>,
    /// The nodes that are to be asked next, each with its targets.
    open: BTreeMap<NodeId, BTreeSet<NodeId>>,
    ask_at: Duration,
}

impl Survey {
    /// What is missing will be asked for.
    pub(crate) fn answer(&mut self, questions: &Questions, view: &View, now: Duration) -> Answers {
        let mut answers = Answers::default();
        let advert = |node| view.get(node).or(self.metered.get(&node));
        let since = |node| match self.metered.contains_key(&node) {
            true => questions.since.saturating_sub(METERED_FRESH_FOR),
            false => questions.since,
        };
        for &node in &questions.nodes {
            match self.strains.get(&node).filter(|(_, at)| *at >= since(node)).zip(advert(node)) {
                Some(((strains, _), advert)) => drop(answers.nodes.insert(node, (*advert, strains.clone()))),
                None => drop(self.open.entry(node).or_default()),
            }
        }
        let dials_only = |node| advert(node).is_some_and(|advert| advert.offer.dials_only);
        for &(a, b) in &questions.pairs {
            let unasked = || Question { asked_at: now, spent: Vec::new(), reading: None };
            let question = self.pairs.entry(pair(a, b)).or_insert_with(unasked);
            question.asked_at = now;
            // A node that only dials out has to make the connection.
            let ways = if dials_only(b) { [(b, a), (a, b)] } else { [(a, b), (b, a)] };
            let way = ways.into_iter().find(|(asked, _)| !question.spent.contains(asked));
            let is_fresh = |(reading, at): &(Reading, Duration)| match reading {
                Reading::RoundTrip(_) => *at >= since(a).min(since(b)),
                _ => *at >= questions.since,
            };
            let reading = match (question.reading.filter(is_fresh), way) {
                (Some((reading, _)), _) => reading,
                (None, None) => Reading::OverBudget,
                (None, Some((asked, target))) => {
                    self.open.entry(asked).or_default().insert(target);
                    Reading::Pending
                }
            };
            answers.readings.insert(pair(a, b), reading);
        }
        answers
    }

    /// Whom to ask now, and about which others.
    pub(crate) fn due(&mut self, now: Duration) -> BTreeMap<NodeId, BTreeSet<NodeId>> {
        if self.open.is_empty() || now < self.ask_at {
            return BTreeMap::new();
        }
        self.ask_at = now + REPEAT;
        let memory = |node| if self.metered.contains_key(&node) { METERED_FRESH_FOR } else { FORGET_AFTER };
        self.pairs.retain(|(a, b), question| now < question.asked_at + memory(*a).max(memory(*b)));
        self.strains.retain(|node, (_, at)| now < *at + memory(*node));
        self.metered.retain(|node, _| self.strains.contains_key(node));
        std::mem::take(&mut self.open)
    }

    pub(crate) fn note_terms(&mut self, from: NodeId, advert: Advert) {
        match advert.offer.is_metered && advert.node == from && advert.is_valid() {
            true => self.metered.insert(from, advert),
            false => self.metered.remove(&from),
        };
    }

    pub(crate) fn record(
        &mut self,
        from: NodeId,
        strains: Vec<Strain>,
        readings: &[(NodeId, Reading)],
        now: Duration,
    ) {
        self.strains.insert(from, (strains, now));
        for &(target, reading) in readings {
            let Some(question) = self.pairs.get_mut(&pair(from, target)) else { continue };
            match reading {
                Reading::Pending => {}
                Reading::OverBudget if question.spent.contains(&from) => {}
                Reading::OverBudget => question.spent.push(from),
                reading => question.reading = Some((reading, now)),
            }
        }
    }
}
