//! The parts of a plan that checkpoint and roll back alone, and the journals between them.

use garua_plan::{Guarantee, Place, WhenFull};

use crate::{Edge, Graph, Stage};

/// Connected stages.
pub struct Region {
    /// The site or node that it belongs to; `None` if it is shared.
    pub home: Option<Place>,
    /// Their positions, rising.
    pub stages: Vec<usize>,
}

/// An edge between regions keeps its records on disk until the receiving region has committed them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Journal {
    pub release: Release,
    pub spool: Spool,
}

/// When a journal's records may leave their region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// At once. After a crash the same records come again, and the receiver drops them by their numbers.
    Replayed,
    /// When a checkpoint that has them commits.
    Committed,
    /// At once. After a crash the numbers leap, so what comes again is repeated.
    Renumbered,
}

/// When the sender goes on, and lets a journal grow, although the receiver takes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spool {
    /// While the receiver cannot be reached.
    WhenCutOff,
    /// Also while it is reached but stands still, since the sender has others to serve.
    WhenStalled,
    Always,
}

impl Graph {
    /// What a plan with checkpoints really gives the sink `stage`.
    pub fn guarantee_of(&self, stage: &Stage) -> Guarantee {
        match self.guarantee {
            Guarantee::ExactlyOnce if !stage.commits() => Guarantee::AtLeastOnce,
            Guarantee::ExactlyOnce if stage.when_full == Some(WhenFull::Drop) => Guarantee::AtMostOnce,
            asked => asked,
        }
    }

    /// As users see it, with shedding taken into account.
    pub fn describe_guarantee(&self, stage: &Stage) -> String {
        let drops = stage.when_full == Some(WhenFull::Drop) || self.sheds && self.regions.len() > 1;
        match self.guarantee_of(stage) {
            Guarantee::AtLeastOnce if drops => "best-effort".to_owned(),
            _ if drops => Guarantee::AtMostOnce.to_string(),
            guarantee => guarantee.to_string(),
        }
    }

    /// Whether the sink `stage` holds its records back until a checkpoint commits.
    pub fn writes_at_commits(&self, stage: &Stage) -> bool {
        match self.guarantee {
            Guarantee::ExactlyOnce => stage.commits(),
            Guarantee::AtLeastOnce => false,
            Guarantee::AtMostOnce => !stage.has_steady_inputs,
        }
    }

    /// Its own, and those that follow from how it is cut.
    pub fn all_notes(&self) -> Vec<String> {
        let journalled =
            self.edges.iter().filter(|it| it.journal.is_some() && self.stages[it.to].takes_images());
        let note = |edge: &Edge| {
            let [from, to] = [edge.from, edge.to].map(|end| &self.stages[end].name);
            format!(
                "images from `{from}` to `{to}` go through a journal on disk, since the two are in different regions; place them alike, or set `compress`"
            )
        };
        self.notes.iter().cloned().chain(journalled.map(note)).collect()
    }

    /// As users see it: `site `milan` (readings, hot)`.
    pub fn describe_region(&self, region: usize) -> String {
        let Region { home, stages } = &self.regions[region];
        let names: Vec<&str> = stages.iter().map(|stage| self.stages[*stage].name.as_str()).collect();
        format!("{} ({})", home.as_ref().map_or("shared".to_owned(), Place::to_string), names.join(", "))
    }
}
