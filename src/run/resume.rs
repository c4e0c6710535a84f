//! `garua run --data`: tying a plan to the checkpoints in a folder.

use std::path::Path;

use garua_node::{CheckpointStore, SavedPlan};
use garua_stage::{Graph, Registry, check};

use crate::failure::Failure;
use crate::plan_file::{self, LocalPlan};

/// The store in `folder`. If it has checkpoints of this plan, the graph becomes the one that they were taken
/// of, whatever files and cores there are now.
pub(super) fn open_store(
    folder: &Path,
    path: &Path,
    local: &mut LocalPlan,
    registry: &Registry,
) -> Result<CheckpointStore, Failure> {
    let unusable =
        |error| Failure::running(format!("cannot use the data folder {}: {error}", folder.display()));
    let store = CheckpointStore::open(folder).map_err(unusable)?;
    match store.plan().map_err(unusable)? {
        None => {
            local.refuse_obstacles(path)?;
            let saved =
                SavedPlan { text: local.text.clone(), facts: local.facts.clone(), readers: local.readers };
            store.begin(&saved).map_err(unusable)?;
        }
        Some(saved) if saved.text.means_the_same(&local.text) => {
            local.graph = rebuild(&saved, local, path, registry)?
        }
        Some(_) => {
            return Err(Failure::usage(format!(
                "{} has the checkpoints of another plan than {}; undo the change, or use another --data to start anew",
                folder.display(),
                path.display()
            )));
        }
    }
    Ok(store)
}

fn rebuild(saved: &SavedPlan, local: &LocalPlan, path: &Path, registry: &Registry) -> Result<Graph, Failure> {
    check::check(&local.plan, registry, &saved.facts, saved.readers)
        .map_err(|error| plan_file::invalid(path, &error))
}
