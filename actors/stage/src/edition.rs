//! The graphs that one run goes through. Each change to its plan, its parallelism or its key groups makes a new
//! *edition*, and for a moment two are in force.

use std::fmt;
use std::sync::Arc;

use crate::Graph;

#[derive(Clone)]
pub struct Editions {
    /// Rises whenever anything below changes.
    pub serial: u32,
    pub current: Arc<Graph>,
    /// Instances prepare for it, and it may yet be withdrawn.
    pub next: Option<Arc<Graph>>,
    /// It can no longer be, and they turn to it.
    pub is_due: bool,
}

impl Editions {
    /// With no change under way.
    pub fn only(current: Arc<Graph>) -> Self {
        Self { serial: 0, current, next: None, is_due: false }
    }

    /// The current one first.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Graph>> {
        [&self.current].into_iter().chain(&self.next)
    }

    pub fn get(&self, edition: u32) -> Option<&Arc<Graph>> {
        self.all().find(|graph| graph.edition == edition)
    }

    /// It has a place for every stage and region of the current one.
    pub fn latest(&self) -> &Arc<Graph> {
        self.next.as_ref().unwrap_or(&self.current)
    }

    pub fn region_of(&self, stage: u32) -> Option<usize> {
        Some(self.latest().stages.get(stage as usize)?.region)
    }

    /// It has no stage any more.
    pub fn is_vacant(&self, region: usize) -> bool {
        self.all().all(|graph| graph.regions.get(region).is_none_or(|region| region.stages.is_empty()))
    }
}

impl fmt::Debug for Editions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = Vec::from_iter(self.all().map(|graph| graph.edition));
        write!(formatter, "editions {numbers:?} of serial {}, due: {}", self.serial, self.is_due)
    }
}
