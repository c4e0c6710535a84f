//! Timing the regions' checkpoints so that they fit together.
//!
//! A sender's checkpoint must follow its receiver's, or it lacks records that the receiver has handled. It must
//! not follow by two of the receiver's checkpoints, or it has forgotten records that the receiver's lacks. So
//! each round asks senders a little later than their receivers, and the next corrects how much.

use std::time::Duration;

use garua_instance::Part;
use garua_region::Manifest;
use garua_stage::{Graph, Release};

const FIRST_STAGGER: Duration = Duration::from_millis(4);
const MOST_STAGGER: Duration = Duration::from_secs(1);

/// Regions in a cycle cannot each follow the other, so after these an overlap will do.
const STRICT_ROUNDS: u32 = 10;
pub(super) const MAX_ROUNDS: u32 = 50;

pub(super) struct Rounds {
    graph: Graph,
    /// For each region, the longest way through others to a sink. Those in a cycle have the same.
    heights: Vec<u32>,
    stagger: Duration,
    failed: u32,
}

pub(super) enum Verdict {
    Fit { has_overlap: bool },
    Again,
    GiveUp,
}

impl Rounds {
    pub(super) fn new(graph: Graph) -> Self {
        let (mut heights, most) = (vec![0; graph.regions.len()], graph.regions.len() as u32 - 1);
        for _ in 0..most {
            for edge in graph.edges.iter().filter(|edge| edge.journal.is_some()) {
                let [from, to] = [edge.from, edge.to].map(|stage| graph.stages[stage].region);
                heights[from] = most.min(heights[to] + 1).max(heights[from]);
            }
        }
        Self { graph, heights, stagger: FIRST_STAGGER, failed: 0 }
    }

    /// From the start of a round until the region is to begin its checkpoint.
    pub(super) fn delay(&self, region: usize) -> Duration {
        self.stagger * self.heights[region]
    }

    pub(super) fn judge(&mut self, manifests: &[Manifest]) -> Verdict {
        if self.fit(manifests, Some(Release::Committed)) {
            return Verdict::Fit { has_overlap: false };
        }
        if self.failed + 1 >= STRICT_ROUNDS && self.fit(manifests, None) {
            return Verdict::Fit { has_overlap: true };
        }
        let were_senders_early = self.fit(manifests, Some(Release::Replayed));
        self.stagger = if were_senders_early {
            MOST_STAGGER.min(self.stagger * 3 / 2 + FIRST_STAGGER)
        } else {
            self.stagger / 2
        };
        self.pass()
    }

    /// Counts a round that was of no use.
    pub(super) fn pass(&mut self) -> Verdict {
        self.failed += 1;
        if self.failed < MAX_ROUNDS { Verdict::Again } else { Verdict::GiveUp }
    }

    /// As if every journal had this `release`. Only a committed one lets no receiver be ahead of its sender.
    fn fit(&self, manifests: &[Manifest], release: Option<Release>) -> bool {
        let real = |edge: usize| Some(self.graph.edges.get(edge)?.journal?.release);
        let parts = manifests.iter().flat_map(|manifest| manifest.parts.values().map(|(_, part)| part));
        Part::fit_together(parts, |edge| release.or(real(edge)) != Some(Release::Committed))
    }
}
