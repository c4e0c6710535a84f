//! Starting a run from a savepoint.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use garua_instance::Epoch;
use garua_node::protocol::SavepointStep;
use garua_plan::{Guarantee, Plan, PlanError, Role, StagePlan};
use garua_region::{CheckpointId, Manifest};
use garua_stage::{Behaviour, Facts, Graph, Registry};

use super::file::{Head, read_frame, read_label, read_segment};
use super::folder::unreadable;
use super::shape::{Shape, compare};
use super::{SEGMENTS_IN_FLIGHT, SavepointError, Savepoints, on_disk};
use crate::cluster::Cluster;
use crate::plans::arrangement::{Arrangement, Kept, Past};
use crate::plans::prepare::{Findings, keep_nodes_with};
use crate::refusal::Refusal;
use crate::run::Run;
use crate::run::definition::Definition;

/// The pace at which a deputy and the hosts are trusted to fetch the state from their leader.
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;

pub(crate) struct Origin {
    pub(crate) name: String,
    head: Head,
    /// Read up to its first segment.
    file: Arc<File>,
    bytes: u64,
}

impl Origin {
    pub(crate) async fn open(folder: &Arc<Savepoints>, name: String) -> Result<Self, Refusal> {
        let folder = folder.clone();
        on_disk(move || {
            let (mut file, bytes) = folder.file(&name)?;
            let head = read_label(&mut file).and_then(|_| read_frame(&mut file));
            Ok(Self {
                head: head.map_err(|error| unreadable(&name, &error))?,
                name,
                file: Arc::new(file),
                bytes,
            })
        })
        .await
    }

    /// Gives each source the files that it had, on those nodes that have them all.
    pub(crate) fn impose_facts(&self, plan: &Plan, findings: &mut [Result<Findings, PlanError>]) {
        for (stage, found) in plan.stages.iter().zip(findings).filter(|(stage, _)| stage.role == Role::Source)
        {
            if let (Some(saved), Ok(nodes)) = (self.facts_of(&stage.name), &mut *found)
                && let Err(error) = keep_nodes_with(saved, "the savepoint", stage, nodes)
            {
                *found = Err(error);
            }
        }
    }

    /// Its stages keep their numbers, regions and key groups, and their instances unless `plan` asks for others.
    pub(crate) fn past(&self, plan: &Plan, registry: &Registry) -> Past {
        let seating = self.head.seating.clone();
        let saved = Plan::parse(&self.head.text, Some(&plan.name)).ok().map(|saved| registry.split(saved));
        let kept = |stage: &StagePlan| {
            let before = saved.as_ref().and_then(|saved| saved.stages.get(saved.position(&stage.name)?))?;
            let instances =
                seating.instances(&stage.name).filter(|_| before.parallelism == stage.parallelism);
            Some((stage.name.clone(), Kept { instances, hosts: Vec::new() }))
        };
        Past {
            kept: plan.stages.iter().filter_map(kept).collect(),
            edition: seating.edition,
            seating,
            is_running: false,
        }
    }

    /// Checks that the state fits the plan, and adds to its notes.
    pub(crate) fn check(
        &self,
        Arrangement { definition, plan, graph, .. }: &mut Arrangement,
    ) -> Result<(), Refusal> {
        let saved: Vec<&Shape> = self.head.stages.iter().map(|(shape, _)| shape).collect();
        compare(plan, &Shape::all(plan, graph, &definition.blueprint.facts), &saved, self.head.has_overlap)?;
        let notes = self.notes(graph, definition);
        definition.notes.extend(notes);
        Ok(())
    }

    /// Puts the state on the disks of the run's leaders. If this fails, they are told to drop it in answer to their
    /// next reports.
    pub(crate) async fn seed(&self, cluster: &Cluster, run: &mut Run, graph: &Graph) -> Result<(), Refusal> {
        let fits = |(region, manifest): (&usize, &Manifest)| {
            run.instances_in(*region).map(|instance| instance.id).eq(manifest.parts.keys().copied())
        };
        let (regions, manifests) = (run.outline().regions(), &self.head.manifests);
        let term = (self.head.last_term.checked_add(1))
            .filter(|_| manifests.len() == regions.len() && regions.iter().zip(manifests).all(fits))
            .ok_or_else(|| unreadable(&self.name, &SavepointError::Damaged))?;

        run.serial = self.head.serial;
        run.regions.iter_mut().for_each(|region| region.term.number = term);
        for (stage, position) in graph.stages.iter().zip(0..) {
            // A source's saved state has the pace that it had.
            if let Behaviour::Source(_, timing) = &stage.behaviour {
                run.rates.insert(position, timing.rate);
            }
        }
        for (region, manifest) in regions.into_iter().zip(manifests) {
            self.seed_region(cluster, run, region, manifest).await?;
        }
        Ok(())
    }

    async fn seed_region(
        &self,
        cluster: &Cluster,
        run: &Run,
        region: usize,
        saved: &Manifest,
    ) -> Result<(), Refusal> {
        let send = |step| async move {
            let reply = cluster.ask_step(&run.regions[region].term.leader, run.id, step).await;
            let region = run.outline().describe_region(region);
            reply
                .map(drop)
                .map_err(|cause| Refusal::conflict(format!("cannot give {region} its state: {cause}")))
        };
        let read = |id| {
            let (file, name) = (self.file.clone(), self.name.clone());
            on_disk(move || read_segment(&mut &*file, id).map_err(|error| unreadable(&name, &error)))
        };
        let steps = stream::iter(saved.segment_ids()).then(read).map_ok(SavepointStep::SeedSegment);
        steps.try_for_each_concurrent(SEGMENTS_IN_FLIGHT, send).await?;

        let nodes = run.instances_in(region).map(|instance| instance.location.node.clone());
        let manifest = Manifest {
            id: CheckpointId { epoch: Epoch::default(), number: saved.id.number },
            parent: None,
            parts: saved
                .parts
                .iter()
                .zip(nodes)
                .map(|((id, (_, part)), node)| (*id, (node, part.clone())))
                .collect(),
            has_fallen_back: saved.has_fallen_back,
            loss: None,
        };
        send(SavepointStep::SeedManifest { region: region as u32, manifest }).await
    }

    /// How much longer than usual the run may take to open.
    pub(crate) fn time_to_spread(&self) -> Duration {
        Duration::from_secs(self.bytes / SLOWEST_BYTES_PER_SECOND)
    }

    /// The run must not start before there is none. The savepoint has each sink's place in its old file, so a
    /// rollback to it would repeat what a new file has gained.
    pub(crate) fn region_without_own_checkpoint(&self, run: &Run) -> Option<usize> {
        let is_past = |(region, saved): &(usize, &Manifest)| {
            run.lead(*region).is_some_and(|lead| lead.checkpoint > Some(saved.id.number))
        };
        run.outline()
            .regions()
            .into_iter()
            .zip(&self.head.manifests)
            .find(|pair| !is_past(pair))
            .map(|it| it.0)
    }

    fn notes(&self, graph: &Graph, definition: &Definition) -> Vec<String> {
        let mut notes = vec![format!("it started from savepoint `{}`", self.name)];
        for (sink, number) in graph.stages.iter().zip(0..).filter(|(stage, _)| stage.commits()) {
            let is_old =
                |file: &&String| self.facts_of(&sink.name).is_some_and(|saved| saved.files.contains(file));
            let Some(file) = definition.facts_of(number).and_then(|facts| facts.files.iter().find(is_old))
            else {
                continue;
            };
            let fate = match graph.guarantee {
                Guarantee::AtLeastOnce => "come again",
                _ => {
                    "are skipped while they come again in the same order; otherwise they repeat, and its status says so"
                }
            };
            notes.push(format!(
                "`{}` goes on in {file}. Records written there since the savepoint {fate}",
                sink.name
            ));
        }
        notes
    }

    fn facts_of(&self, stage: &str) -> Option<&Facts> {
        self.head.stages.iter().find(|(shape, _)| shape.name == stage).map(|(_, facts)| facts)
    }
}
