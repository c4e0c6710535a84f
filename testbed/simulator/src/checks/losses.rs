//! Whether a region has an excuse for losing a checkpoint: at some time, no holder of its had a whole copy.

use std::collections::BTreeSet;

use garua_region::Term;

use crate::scenario::Scenario;

#[derive(Default)]
pub(crate) struct Hurt {
    /// Nodes, each with a region of which it has had a file damaged.
    damaged: BTreeSet<(usize, usize)>,
    /// Nodes, until the coordinator knows.
    wiped: BTreeSet<usize>,
    pub(crate) excused: BTreeSet<usize>,
}

impl Hurt {
    pub(crate) fn damage(&mut self, node: usize, region: usize) {
        self.damaged.insert((node, region));
    }

    pub(crate) fn has_damage(&self, region: usize) -> bool {
        self.damaged.iter().any(|(_, damaged)| *damaged == region)
    }

    pub(crate) fn wipe(&mut self, node: usize) {
        self.wiped.insert(node);
    }

    /// It has been given the run again.
    pub(crate) fn readmit(&mut self, node: usize) {
        self.wiped.remove(&node);
    }

    pub(crate) fn look(&mut self, terms: &[Term], scenario: &Scenario) {
        for (region, term) in terms.iter().enumerate() {
            let is_hurt = |node| self.wiped.contains(&node) || self.damaged.contains(&(node, region));
            if term.holders().all(|holder| is_hurt(scenario.index(holder))) {
                self.excused.insert(region);
            }
        }
    }
}
