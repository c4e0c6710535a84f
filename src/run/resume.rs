//! `garua run --data`: tying a plan to the checkpoints in a folder.

use std::path::Path;

use garua_node::{CheckpointFolder, SavedPlan};
use garua_stage::{Graph, Registry, check};

use crate::failure::Failure;
use crate::plan_file::{self, CheckedPlan};

/// The folder, and the plan if it is new to the folder. Otherwise the graph becomes the one that the checkpoints
/// were taken of, whatever files and cores there are now.
pub(super) fn open_folder(
    folder: &Path,
    path: &Path,
    checked: &mut CheckedPlan,
    registry: &Registry,
) -> Result<(CheckpointFolder, Option<SavedPlan>), Failure> {
    let unusable =
        |error| Failure::running(format!("cannot use the data folder {}: {error}", folder.display()));
    let opened = CheckpointFolder::open(folder).map_err(unusable)?;
    let new_plan = match opened.plan().map_err(unusable)? {
        None => {
            checked.refuse_obstacles(path)?;
            Some(SavedPlan {
                text: checked.text.clone(),
                facts: checked.facts.clone(),
                readers: checked.readers,
            })
        }
        Some(saved) if saved.text.means_the_same(&checked.text) => {
            checked.graph = rebuild(&saved, checked, path, registry)?;
            None
        }
        Some(_) => {
            return Err(Failure::usage(format!(
                "{} has the checkpoints of another plan than {}; undo the change, or use another --data to start anew",
                folder.display(),
                path.display()
            )));
        }
    };
    check::cut(&mut checked.graph, &[]);
    Ok((opened, new_plan))
}

fn rebuild(
    saved: &SavedPlan,
    checked: &CheckedPlan,
    path: &Path,
    registry: &Registry,
) -> Result<Graph, Failure> {
    check::check(&checked.plan, registry, &saved.facts, saved.readers)
        .map_err(|error| plan_file::invalid(path, &error))
}
