//! The checkpoints of one plan.
//!
//! | path | holds |
//! | --- | --- |
//! | `plan` | the plan and the facts that it was checked with |
//! | `checkpoints/N.flow` | every instance's positions and records in flight, and which state files it needs |
//! | `checkpoints/N-STAGE-INDEX.state` | what checkpoint N added to one instance's keyed state |
//! | `index` | which checkpoints are committed |

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use garua_instance::{Chunk, Instance, InstanceId, Part, Snapshot};
use garua_plan::PlanText;
use garua_stage::{Facts, Graph, Host, StageError};
use serde::{Deserialize, Serialize};

use super::{Folder, StoreError, frames};

const COMMITTED: &[u8] = b"committed/";

/// All that a plan's graph is built from, so that it is the same after a restart.
#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    pub text: PlanText,
    pub facts: Vec<Facts>,
    pub readers: u32,
}

pub struct CheckpointStore {
    folder: Folder,
    /// The checkpoint that the running instances build on, with the state files of each.
    latest: Option<(u64, Segments)>,
}

/// For each instance, the checkpoints whose state files it needs, oldest first.
type Segments = BTreeMap<InstanceId, Vec<u64>>;

#[derive(Serialize, Deserialize)]
struct SavedInstance {
    id: InstanceId,
    flow: Vec<Chunk>,
    bases: Vec<u64>,
    segments: Vec<u64>,
}

impl CheckpointStore {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let folder = Folder::open(path)?;
        fs::create_dir_all(path.join("checkpoints"))?;
        Ok(Self { folder, latest: None })
    }

    /// The plan that the checkpoints belong to; `None` if there is none yet.
    pub fn plan(&self) -> Result<Option<SavedPlan>, StoreError> {
        match self.committed()?.is_empty() {
            true => Ok(None),
            false => frames::read(&self.folder.path.join("plan")).next().transpose(),
        }
    }

    /// Starts the store for a plan, if it has no checkpoint.
    pub fn begin(&self, plan: &SavedPlan) -> Result<(), StoreError> {
        frames::write(&self.folder.path.join("plan"), [plan])?;
        Ok(File::open(&self.folder.path)?.sync_all()?)
    }

    /// The newest checkpoint that can be read, and its instances; `None` if there is no checkpoint at all.
    pub(crate) fn recover(
        &mut self,
        graph: &Arc<Graph>,
        host: &Host,
    ) -> Result<Option<(u64, Vec<Instance>)>, String> {
        let mut damage: Option<StoreError> = None;
        for number in self.committed().map_err(|error| error.to_string())?.into_iter().rev() {
            match self.load(number, graph, host) {
                Ok(instances) => {
                    if let Some(damage) = damage {
                        tracing::warn!("{damage}, so the plan goes on from the checkpoint before");
                        self.set_aside_after(number).map_err(|error| error.to_string())?;
                    }
                    return instances.map(|instances| Some((number, instances)));
                }
                Err(error @ StoreError::Damaged(_)) => damage = damage.or(Some(error)),
                Err(error) => return Err(format!("cannot read checkpoint {number}: {error}")),
            }
        }
        let lost = |damage| {
            format!(
                "no checkpoint can be read: {damage}; restore {}, or remove it to start anew",
                self.folder.path.display()
            )
        };
        damage.map_or(Ok(None), |damage| Err(lost(damage)))
    }

    /// Stores checkpoint `number`, and then drops what neither it nor the one before it needs.
    pub(crate) fn commit(
        &mut self,
        number: u64,
        snapshots: Vec<(InstanceId, Snapshot)>,
    ) -> Result<(), StoreError> {
        let mut saved = Vec::new();
        for (id, Snapshot { flow, state, bases, .. }) in snapshots {
            let mut segments =
                self.latest.as_ref().and_then(|(_, all)| all.get(&id)).cloned().unwrap_or_default();
            if !state.is_empty() {
                frames::write(&self.state_file(number, id), state)?;
                segments.push(number);
            }
            let oldest = bases.iter().min().copied().unwrap_or(0);
            segments.retain(|segment| *segment >= oldest);
            saved.push(SavedInstance { id, flow, bases, segments });
        }
        frames::write(&self.flow_file(number), &saved)?;
        File::open(self.folder.path.join("checkpoints"))?.sync_all()?;

        let segments: Segments = saved.into_iter().map(|instance| (instance.id, instance.segments)).collect();
        let before = self.latest.replace((number, segments));
        let kept: Vec<&(u64, Segments)> = before.iter().chain(&self.latest).collect();
        let mut entries = sled::Batch::default();
        for older in self.committed()?.into_iter().filter(|older| *older < kept[0].0) {
            entries.remove(key(older));
        }
        entries.insert(key(number), &[]);
        self.folder.index.apply_batch(entries)?;
        self.folder.sync_index()?;
        self.remove_all_but(&kept)
    }

    /// The outer error is the store's, and the inner one an instance's that cannot open.
    fn load(
        &mut self,
        number: u64,
        graph: &Arc<Graph>,
        host: &Host,
    ) -> Result<Result<Vec<Instance>, String>, StoreError> {
        let saved: Vec<SavedInstance> = frames::read(&self.flow_file(number)).collect::<Result<_, _>>()?;
        if !saved.iter().map(|instance| instance.id).eq(InstanceId::all(graph)) {
            return Err(StoreError::Damaged(self.flow_file(number).display().to_string()));
        }
        let (mut instances, mut all_segments) = (Vec::new(), Segments::new());
        for SavedInstance { id, flow, bases, segments } in saved {
            let is_needed = |segment: u64, chunk: &Chunk| matches!(chunk.part, Part::KeyGroup(group) if bases.get(usize::from(group)).is_some_and(|base| *base <= segment));
            let mut unreadable = None;
            let state = segments.iter().flat_map(|segment| {
                let chunks = frames::read::<Chunk>(&self.state_file(*segment, id));
                chunks.filter(|chunk| chunk.as_ref().map_or(true, |chunk| is_needed(*segment, chunk)))
            });
            let state =
                state.map(|chunk| chunk.map_err(|error| StageError(unreadable.insert(error).to_string())));
            let recovered =
                Instance::recover(graph.clone(), id, host, number, flow.into_iter().map(Ok).chain(state));
            match (recovered, unreadable) {
                (_, Some(error)) => return Err(error),
                (Err(error), None) => {
                    return Ok(Err(format!("stage `{}`: {error}", graph.stages[id.stage as usize].name)));
                }
                (Ok(instance), None) => instances.push(instance),
            }
            all_segments.insert(id, segments);
        }
        self.latest = Some((number, all_segments));
        Ok(Ok(instances))
    }

    /// Later checkpoints are damaged. Their files replace whatever lay in `damaged/`.
    fn set_aside_after(&self, number: u64) -> Result<(), StoreError> {
        for later in self.committed()?.into_iter().filter(|later| *later > number) {
            self.folder.index.remove(key(later))?;
        }
        self.folder.sync_index()?;
        let aside = self.folder.path.join("damaged");
        let _ = fs::remove_dir_all(&aside);
        fs::create_dir_all(&aside)?;
        for file in self.unneeded_files(&Vec::from_iter(&self.latest))? {
            fs::rename(&file, aside.join(file.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn remove_all_but(&self, kept: &[&(u64, Segments)]) -> Result<(), StoreError> {
        Ok(self.unneeded_files(kept)?.iter().try_for_each(fs::remove_file)?)
    }

    fn unneeded_files(&self, kept: &[&(u64, Segments)]) -> Result<Vec<PathBuf>, StoreError> {
        let mut needed = BTreeSet::new();
        for (number, segments) in kept {
            needed.insert(self.flow_file(*number));
            for (id, segments) in segments {
                needed.extend(segments.iter().map(|segment| self.state_file(*segment, *id)));
            }
        }
        let mut files = Vec::new();
        for entry in fs::read_dir(self.folder.path.join("checkpoints"))? {
            let path = entry?.path();
            let is_ours =
                path.extension().is_some_and(|extension| extension == "flow" || extension == "state");
            files.extend((is_ours && !needed.contains(&path)).then_some(path));
        }
        Ok(files)
    }

    /// Oldest first.
    fn committed(&self) -> Result<Vec<u64>, StoreError> {
        let keys: Vec<sled::IVec> =
            self.folder.index.scan_prefix(COMMITTED).keys().collect::<Result<_, _>>()?;
        Ok(keys.iter().filter_map(|key| key.last_chunk().copied().map(u64::from_be_bytes)).collect())
    }

    fn flow_file(&self, number: u64) -> PathBuf {
        self.folder.path.join(format!("checkpoints/{number}.flow"))
    }

    fn state_file(&self, number: u64, id: InstanceId) -> PathBuf {
        self.folder.path.join(format!("checkpoints/{number}-{}-{}.state", id.stage, id.index))
    }
}

fn key(number: u64) -> Vec<u8> {
    [COMMITTED, &number.to_be_bytes()].concat()
}
