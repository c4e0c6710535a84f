//! `garua run --data`: tying a plan to the checkpoints in a folder.

use std::path::Path;

use garua_node::{CheckpointFolder, SavedPlan};
use garua_stage::{Graph, Registry, check};

use crate::failure::Failure;
use crate::plan_file::{self, LocalPlan};

/// The folder, and the plan if it is new to the folder. Otherwise the graph becomes the one that the checkpoints
/// were taken of, whatever files and cores there are now.
pub(super) fn open_folder(
    folder: &Path,
    path: &Path,
    local: &mut LocalPlan,
    registry: &Registry,
) -> Result<(CheckpointFolder, Option<SavedPlan>), Failure> {
    let unusable =
        |error| Failure::running(format!("cannot use the data folder {}: {error}", folder.display()));
    let opened = CheckpointFolder::open(folder).map_err(unusable)?;
    let new_plan = match opened.plan().map_err(unusable)? {
        None => {
            local.refuse_obstacles(path)?;
            Some(SavedPlan { text: local.text.clone(), facts: local.facts.clone(), readers: local.readers })
        }
        Some(saved) if saved.text.means_the_same(&local.text) => {
            local.graph = rebuild(&saved, local, path, registry)?;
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
    check::cut(&mut local.graph, &[]);
    Ok((opened, new_plan))
}

fn rebuild(saved: &SavedPlan, local: &LocalPlan, path: &Path, registry: &Registry) -> Result<Graph, Failure> {
    check::check(&local.plan, registry, &saved.facts, saved.readers)
        .map_err(|error| plan_file::invalid(path, &error))
}
