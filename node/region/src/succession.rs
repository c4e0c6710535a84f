//! When the coordinator names a new leader or holder.
//!
//! Every committed checkpoint is on all of a term's holders, so any one of them can lead the next term. It first
//! records that term on its disk, after which the old leader can commit nothing.

use garua_record::time::MILLISECOND;

use crate::{NodeName, Standing, Term};

/// A node reports every second. If a holder misses it too, this much silence at the coordinator confirms it.
pub const CONFIRMING_SILENCE: i64 = 1150 * MILLISECOND;

/// What the coordinator knows of one region's nodes.
pub struct Circumstances<'a> {
    /// From the node's latest report.
    pub standing: &'a dyn Fn(&NodeName) -> Option<&'a Standing>,
    /// It has not reported for [`CONFIRMING_SILENCE`].
    pub is_silent: &'a dyn Fn(&NodeName) -> bool,
    /// One of the region's instances can run only there. The region has to wait for it anyway, and so may as
    /// well keep both copies.
    pub is_irreplaceable: &'a dyn Fn(&NodeName) -> bool,
    /// The nodes that could be holders beside the leader, best first.
    pub eligible: &'a [NodeName],
}

impl Term {
    /// The term that should follow this one now, if any. It must be saved before any node hears of it.
    pub fn successor(&self, of: &Circumstances<'_>) -> Option<Self> {
        let witness = |node| (of.standing)(node).filter(|it| it.term == *self && !(of.is_silent)(node));
        let number = self.number.checked_add(1)?;
        let Some(standing) = witness(&self.leader) else {
            let deputy = self.deputy.as_ref()?;
            let is_gone = (of.is_silent)(&self.leader) && witness(deputy)?.silent.contains(&self.leader);
            return (is_gone && !(of.is_irreplaceable)(&self.leader))
                .then(|| Self::alone(number, deputy.clone()));
        };
        // If only the link between them is broken, the leader has the last word.
        let is_gone = |node| {
            standing.long_silent.contains(node) || standing.silent.contains(node) && (of.is_silent)(node)
        };
        let (lead, alone) = (standing.lead.as_ref()?, Self::alone(number, self.leader.clone()));
        let others = || of.eligible.iter().filter(|node| **node != self.leader && !(of.is_silent)(node));
        match (&self.deputy, &self.candidate) {
            (Some(deputy), _) => (is_gone(deputy) && !(of.is_irreplaceable)(deputy)).then_some(alone),
            (None, Some(candidate)) if is_gone(candidate) => {
                let next = others().skip_while(|node| *node != candidate).nth(1).or(others().next());
                (next != Some(candidate) || lead.needs_candidate)
                    .then(|| Self { candidate: next.cloned(), ..alone })
            }
            (None, Some(candidate)) => {
                lead.has_candidate_joined.then(|| Self { deputy: Some(candidate.clone()), ..alone })
            }
            (None, None) => others().next().map(|node| Self { candidate: Some(node.clone()), ..alone }),
        }
    }

    /// The term that must be saved before `node`, which has lost its files of the run, is given the run again.
    pub fn after_loss_at(&self, node: &NodeName) -> Option<Self> {
        let leader = self.holders().find(|holder| *holder != node).unwrap_or(node);
        self.keepers()
            .any(|keeper| keeper == node)
            .then(|| Self::alone(self.number.saturating_add(1), leader.clone()))
    }
}
