//! Naming an instance, and finding its place in a graph.

use std::collections::BTreeSet;

use garua_stage::{Edge, Editions, Graph, KeyGroups, Route};
use serde::{Deserialize, Serialize};

use crate::channel::ChannelId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstanceId {
    /// The stage's position in its graph.
    pub stage: u32,
    pub index: u32,
}

impl InstanceId {
    /// Every instance of a graph.
    pub fn all(graph: &Graph) -> impl Iterator<Item = Self> {
        let stages = graph.stages.iter().zip(0..);
        stages.flat_map(|(stage, position)| {
            (0..stage.instances).map(move |index| Self { stage: position, index })
        })
    }

    pub fn all_in(editions: &Editions) -> BTreeSet<Self> {
        editions.all().flat_map(|graph| Self::all(graph)).collect()
    }

    pub fn is_in(self, graph: &Graph) -> bool {
        graph.stages.get(self.stage as usize).is_some_and(|stage| self.index < stage.instances)
    }

    /// The position of its region.
    pub fn region(self, graph: &Graph) -> usize {
        graph.stages[self.stage as usize].region
    }

    /// The instances that it has a channel to or from.
    pub fn neighbours(self, graph: &Graph) -> impl Iterator<Item = Self> {
        let senders = ChannelId::entering(graph, self).map(|channel| channel.sender_id(graph));
        senders.chain(ChannelId::leaving(graph, self).map(|channel| channel.receiver_id(graph)))
    }

    /// The receivers among which it may choose.
    pub fn shuffles_to(self, graph: &Graph) -> impl Iterator<Item = Self> {
        let is_shuffle =
            |edge: &&Edge| matches!(edge.route, Route::Shuffle) && graph.stages[edge.to].instances > 1;
        let edges =
            graph.edges.iter().filter(move |edge| edge.from == self.stage as usize).filter(is_shuffle);
        edges.flat_map(|edge| {
            (0..graph.stages[edge.to].instances).map(|index| Self { stage: edge.to as u32, index })
        })
    }

    /// Those of either edition, and those that it gives key groups to or gets some from.
    pub fn partners(self, editions: &Editions) -> impl Iterator<Item = Self> {
        let heirs = self.siblings(editions).filter(move |other| !self.gift_to(*other, editions).is_empty());
        editions.all().flat_map(move |graph| self.neighbours(graph)).chain(heirs).chain(self.donors(editions))
    }

    /// The instances that it gets key groups from in the next edition.
    pub fn donors(self, editions: &Editions) -> impl Iterator<Item = Self> {
        self.siblings(editions).filter(move |other| !other.gift_to(self, editions).is_empty())
    }

    fn siblings(self, editions: &Editions) -> impl Iterator<Item = Self> {
        let changing = editions.all().filter(|_| editions.next.is_some());
        let counts = changing.filter_map(move |graph| Some(graph.stages.get(self.stage as usize)?.instances));
        (0..counts.max().unwrap_or(0)).map(move |index| Self { index, ..self })
    }

    /// The key groups whose state goes from it to `heir` in the next edition.
    pub(crate) fn gift_to(self, heir: Self, editions: &Editions) -> KeyGroups {
        match &editions.next {
            Some(next) if heir != self && heir.stage == self.stage => {
                self.key_groups(&editions.current) & heir.key_groups(next)
            }
            _ => KeyGroups::default(),
        }
    }

    /// Those that it keeps state for.
    pub fn key_groups(self, graph: &Graph) -> KeyGroups {
        let stage = graph.stages.get(self.stage as usize).filter(|stage| stage.is_keyed());
        stage.map(|stage| stage.owners.groups_of(self.index)).unwrap_or_default()
    }

    /// As users see it: `stats[1]`.
    pub fn describe(self, graph: &Graph) -> String {
        format!("{}[{}]", graph.stages.get(self.stage as usize).map_or("?", |stage| &stage.name), self.index)
    }
}
