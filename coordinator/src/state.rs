//! All that the coordinator knows, how that is loaded, and which runs it has. Nothing here waits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use garua_node::protocol::RunId;
use garua_plan::split_share_name;
use garua_record::suggest::{fix_for, quote};

use crate::access::{Access, Audit};
use crate::events::Events;
use crate::fleets::Fleets;
use crate::history::History;
use crate::nodes::names::Names;
use crate::nodes::revocations::Revocations;
use crate::nodes::sites::SiteRecord;
use crate::nodes::{Node, NodeRecord, Nodes, Referrals, unknown};
use crate::operations::Operations;
use crate::plans::arrangement::Arrangement;
use crate::plans::placement::Loads;
use crate::refusal::Refusal;
use crate::restored::Restore;
use crate::run::Run;
use crate::run::definition::{self, Definition};
use crate::run::steps::RunMut;
use crate::saved::Library;
use crate::store::{Shelf, Store, StoreError, damaged};
use crate::streams::Catalog;

const MAX_PLANS: usize = 256;
const LAST_RUN: &str = "last-run";

/// Revisions that a node saw just before a crash may not have been saved. A restart leaps over them.
const REVISION_LEAP: u64 = 1 << 32;

pub(crate) struct State {
    pub(crate) store: Store,
    pub(crate) records: BTreeMap<String, NodeRecord>,
    pub(crate) nodes: Nodes,
    pub(crate) referrals: Referrals,
    /// The latest run of each plan, by the plan's name.
    pub(crate) runs: BTreeMap<String, Run>,
    /// The runs being opened, with their plans' names. A crash forgets them, and so their nodes stop them.
    pub(crate) opening: BTreeMap<RunId, String>,
    last_run: RunId,
    /// Runs below this were applied before the latest restore.
    pub(crate) first_id: u64,
    pub(crate) loaded_at: Instant,
    pub(crate) aged_at: Instant,
    pub(crate) operations: Operations,
    pub(crate) events: Events,
    pub(crate) revocations: Revocations,
    pub(crate) streams: Catalog,
    pub(crate) fleets: Fleets,
    pub(crate) site_records: BTreeMap<String, SiteRecord>,
    pub(crate) library: Library,
    pub(crate) access: Access,
    pub(crate) audit: Audit,
    pub(crate) history: History,
}

impl State {
    pub(crate) fn load(store: &Store, now: Instant) -> Result<Self, StoreError> {
        let records: BTreeMap<String, NodeRecord> = store.load(Shelf::Nodes)?.into_iter().collect();
        let nodes = records.iter().filter_map(|(name, record)| {
            let node = Node::remembered(record.info.clone()?, record.address, now);
            Some((
                name.as_str().into(),
                Node { drain: record.drain, availability: record.availability, ..node },
            ))
        });
        let counters: BTreeMap<String, u64> = store.load(Shelf::Counters)?.into_iter().collect();
        let restore = Restore::of(&counters);
        let first_id = restore.first_id;
        let mut state = Self {
            store: store.clone(),
            nodes: nodes.collect(),
            referrals: Referrals::default(),
            records,
            runs: load_runs(store)?,
            opening: BTreeMap::new(),
            last_run: counters.get(LAST_RUN).copied().unwrap_or(0).max(first_id),
            first_id,
            loaded_at: now,
            aged_at: now,
            operations: Operations::load(store, first_id)?,
            events: Events::load(store, first_id)?,
            revocations: Revocations::load(store)?,
            streams: Catalog::load(store)?,
            fleets: Fleets::load(store)?,
            site_records: store.load(Shelf::Sites)?.into_iter().collect(),
            library: Library::load(store)?,
            access: Access::load(store, &counters)?,
            audit: Audit::load(store, first_id)?,
            history: History::default(),
        };
        restore.complete(store, &mut state.runs, &mut state.events);
        state.fail_orphaned_operations();
        state.label_nodes();
        Ok(state)
    }

    /// A crash may fall between saving an operation and saving its run.
    fn fail_orphaned_operations(&mut self) {
        let mut held: BTreeSet<u64> = self.runs.values().flat_map(Run::operations).collect();
        held.extend(self.nodes.values().filter_map(|node| Some(node.drain?.operation)));
        let unended: BTreeSet<u64> = self.operations.unended().map(|operation| operation.id).collect();
        for id in unended.difference(&held) {
            self.operations.fail(*id, "the coordinator restarted; see the plan for what has become of it");
        }
    }

    pub(crate) fn node(&self, name: &str) -> Result<&Node, Refusal> {
        self.nodes.get(name).ok_or_else(|| Refusal::not_found(unknown(name, &self.nodes)))
    }

    pub(crate) fn plan(&self, name: &str) -> Result<&Run, Refusal> {
        self.runs.get(name).ok_or_else(|| {
            Refusal::not_found(match split_share_name(name) {
                (plan, _) if self.fleets.get(plan).is_none() => {
                    format!("there is no plan {}; {}", quote(plan), fix_for(plan, self.plan_names()))
                }
                (plan, Some(site)) => format!("site {} runs no share of plan `{plan}`", quote(site)),
                (plan, None) => {
                    format!("all of plan `{plan}` runs at each site; name one, as in `{plan}@SITE`")
                }
            })
        })
    }

    /// Those that users have given.
    pub(crate) fn plan_names(&self) -> BTreeSet<&str> {
        let runs = self.runs.keys().filter(|name| split_share_name(name).1.is_none());
        runs.chain(self.fleets.names()).map(String::as_str).collect()
    }

    pub(crate) fn plan_mut(&mut self, name: &str) -> Result<RunMut<'_>, Refusal> {
        self.plan(name)?;
        self.run_mut(name).ok_or_else(|| Refusal::not_found("there is no such plan"))
    }

    /// The plan's run, provided that it is this one and has not ended.
    pub(crate) fn live(&mut self, name: &str, id: RunId) -> Option<RunMut<'_>> {
        self.run_mut(name).filter(|found| found.run.id == id && !found.run.has_ended())
    }

    fn run_mut(&mut self, name: &str) -> Option<RunMut<'_>> {
        let Self { store, nodes, runs, operations, events, .. } = self;
        Some(RunMut { run: runs.get_mut(name)?, nodes, operations, events, store })
    }

    pub(crate) fn live_runs(&self) -> impl Iterator<Item = &Run> + Clone {
        self.runs.values().filter(|run| !run.has_ended())
    }

    /// Leaves out the plan `except`.
    pub(crate) fn loads(&self, except: Option<&str>) -> Loads {
        let mut loads = Loads::new();
        for instance in
            self.live_runs().filter(|run| Some(run.name()) != except).flat_map(|run| &run.instances)
        {
            *loads.entry(instance.location.node.clone()).or_default() += 1;
        }
        loads
    }

    /// Numbers a run that is about to be opened. [`Self::opened`] must follow, however that goes.
    pub(crate) fn reserve_run(&mut self, name: &str) -> Result<RunId, Refusal> {
        self.check_room_for_plan(split_share_name(name).0)?;
        let id = self.next_run_number();
        self.opening.insert(id, name.to_owned());
        Ok(id)
    }

    pub(crate) fn check_room_for_plan(&self, name: &str) -> Result<(), Refusal> {
        let mut names = self.plan_names();
        names.extend(self.opening.values().map(|name| split_share_name(name).0));
        if !names.contains(name) && names.len() >= MAX_PLANS {
            return Err(Refusal::conflict(format!(
                "the cluster has its limit of {MAX_PLANS} plans; delete one"
            )));
        }
        Ok(())
    }

    /// It is never given out again, once the store is flushed.
    pub(crate) fn next_run_number(&mut self) -> u64 {
        self.last_run += 1;
        self.store.put(Shelf::Counters, LAST_RUN, &self.last_run);
        self.last_run
    }

    pub(crate) fn last_run_number(&self) -> u64 {
        self.last_run
    }

    pub(crate) fn is_opening_or_drafting(&self, id: RunId) -> bool {
        self.opening.contains_key(&id) || self.live_runs().any(|run| run.id == id && run.live.is_drafting)
    }

    pub(crate) fn opened(&mut self, id: RunId) {
        self.opening.remove(&id);
    }

    /// Takes the place of the plan's earlier run, which must have ended.
    pub(crate) fn insert_run(&mut self, mut run: Run) {
        run.versions = self.runs.get(run.name()).map(|earlier| earlier.versions.clone()).unwrap_or_default();
        run.add_version(&self.store);
        self.store.put(Shelf::Definitions, definition::key(run.id, run.edition), &run.definition);
        self.store.put(Shelf::Runs, run.name(), &run);
        if let Some(earlier) = self.runs.insert(run.name().to_owned(), run) {
            self.store.remove(Shelf::Definitions, definition::key(earlier.id, earlier.edition));
        }
        self.tally_reservations();
    }

    pub(crate) fn remove_plan(&mut self, name: &str) {
        if let Some(run) = self.runs.remove(name) {
            self.store.remove(Shelf::Runs, name);
            self.store.remove(Shelf::Definitions, definition::key(run.id, run.edition));
            run.remove_versions(&self.store);
        }
    }

    pub(crate) fn names(&mut self) -> Names<'_> {
        let Self { records, nodes, events, revocations, store, loaded_at, .. } = self;
        Names { records, nodes, events, revocations, store, loaded_at: *loaded_at }
    }

    /// A sink that commits tells what it has written by its file's length, so it must have the file to itself.
    pub(crate) fn refuse_used_file(&self, plan: &str, node: &str, file: &str) -> Result<(), Refusal> {
        let mut others = self.live_runs().filter(|other| other.name() != plan);
        match others
            .find(|other| other.written_files().any(|(at, theirs)| (&**at, &**theirs) == (node, file)))
        {
            None => Ok(()),
            Some(other) => Err(Refusal::conflict(format!(
                "the plan `{}` is writing {file} on node `{node}`; write to another file, or delete that plan",
                other.name()
            ))),
        }
    }

    pub(crate) fn refuse_used_files(
        &self,
        Arrangement { definition, placement, .. }: &Arrangement,
    ) -> Result<(), Refusal> {
        for (id, node) in placement.iter().filter(|(id, _)| definition.outline.stage(id.stage).commits) {
            let mut files = definition.facts_of(id.stage).into_iter().flat_map(|facts| &facts.files);
            files.try_for_each(|file| self.refuse_used_file(&definition.name, node, file))?;
        }
        Ok(())
    }
}

fn load_runs(store: &Store) -> Result<BTreeMap<String, Run>, StoreError> {
    let mut definitions: BTreeMap<String, Definition> = store.load(Shelf::Definitions)?.into_iter().collect();
    let mut runs = BTreeMap::new();
    for (name, mut run) in store.load::<Run>(Shelf::Runs)? {
        let unfit = || damaged(&name, "no plan fits it");
        let mut take =
            |edition| definitions.remove(&definition::key(run.id, edition)).map(Arc::new).ok_or_else(unfit);
        run.definition = take(run.edition)?;
        if let Some(change) = &mut run.change {
            change.definition = take(change.edition)?;
            run.live.joint_outline = Some(run.definition.outline.joined_by(&change.definition.outline));
        }
        let outline = run.outline();
        let fits = outline.instances().eq(run.instances.iter().map(|each| each.id))
            && outline.homes.len() <= run.regions.len()
            && outline.stages.len() <= run.allowed.len();
        if !fits {
            return Err(unfit());
        }
        if !run.has_ended() {
            run.revision += REVISION_LEAP;
            store.put(Shelf::Runs, &name, &run);
        }
        runs.insert(name, run);
    }
    definitions.keys().for_each(|unused| store.remove(Shelf::Definitions, unused));
    Ok(runs)
}
