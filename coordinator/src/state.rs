//! All that the coordinator knows, and how joins, reports and silence change it. Nothing here waits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_node::protocol::{Directions, NodeReport, Repute, RunId};
use garua_placement::Coordinate;
use garua_plan::split_share_name;
use garua_record::suggest::{fix_for, quote};
use garua_record::time;
use garua_transport::{LinkStats, PeerName};
use serde_json::json;

use crate::access::{Access, Audit};
use crate::api::NodeStatus;
use crate::events::{About, Events};
use crate::fleets::Fleets;
use crate::history::History;
use crate::nodes::names::Names;
use crate::nodes::revocations::Revocations;
use crate::nodes::sites::{SiteRecord, labels_of};
use crate::nodes::uplinks::HeardUplink;
use crate::nodes::{Heard, Node, NodeRecord, Nodes, address_of, unknown};
use crate::operations::Operations;
use crate::plans::arrangement::Arrangement;
use crate::plans::placement::Loads;
use crate::refusal::Refusal;
use crate::restored::{self, CONFIRM_WITHIN, Restore};
use crate::run::Run;
use crate::run::definition::{self, Definition};
use crate::run::steps::RunMut;
use crate::run::{bottlenecks, deeds, switches};
use crate::saved::Library;
use crate::store::{Shelf, Store, StoreError, damaged};
use crate::streams::Catalog;

const MAX_PLANS: usize = 256;
const LAST_RUN: &str = "last-run";

/// A deployment holds its plan's text, so that many would not fit one reply.
const MAX_UPDATES_IN_REPLY: usize = 4;

/// Revisions that a node saw just before a crash may not have been saved. A restart leaps over them.
const REVISION_LEAP: u64 = 1 << 32;

/// A longer wait between two looks at the nodes means that the coordinator stood still, and not they.
const OWN_STALL: Duration = Duration::from_secs(1);

pub(crate) struct State {
    pub(crate) store: Store,
    pub(crate) records: BTreeMap<String, NodeRecord>,
    pub(crate) nodes: Nodes,
    /// The latest run of each plan, by the plan's name.
    pub(crate) runs: BTreeMap<String, Run>,
    /// The runs being opened, with their plans' names. A crash forgets them, and so their nodes stop them.
    opening: BTreeMap<RunId, String>,
    last_run: RunId,
    /// Runs below this were applied before the latest restore.
    first_id: u64,
    loaded_at: Instant,
    aged_at: Instant,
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

    /// What a node that sent this report has to catch up on.
    pub(crate) fn directions(&self, name: &PeerName, report: &NodeReport) -> Directions {
        let revoked = self.revocations.news_after(report.revoked_digest);
        let others =
            self.nodes.iter().filter(|(other, node)| *other != name && node.is_up() && !node.is_metered());
        let contacts = Vec::from_iter(others.filter_map(|(other, node)| Some((other, node.address?))));
        let contact =
            contacts.get(report.boot.wrapping_add(report.sequence) as usize % contacts.len().max(1));
        let repute = self.nodes.get(name).map(|node| Repute {
            address: node.address,
            is_draining: node.is_draining(),
            unavailability: node.availability.away_share() as f32,
        });
        let contact = contact.map(|(other, address)| ((*other).clone(), *address));
        let mut directions = Directions { revoked, contact, repute, ..Directions::default() };
        let reported = report.runs.iter().map(|reported| (reported.run, reported.revision));
        let all = reported.chain(report.dormant.iter().map(|run| (*run, u64::MAX)));
        for (id, revision) in all.filter(|(id, _)| !self.opening.contains_key(id)) {
            match self.live_runs().find(|run| run.id == id).map(|run| &run.live.published) {
                None => directions.stop.push(id),
                Some(Some(latest))
                    if latest.revision > revision && directions.updates.len() < MAX_UPDATES_IN_REPLY =>
                {
                    directions.updates.push((**latest).clone());
                }
                Some(_) => {}
            }
        }
        directions
    }

    /// Takes in a node's report, which came over `link`.
    pub(crate) fn hear(
        &mut self,
        name: &PeerName,
        report: NodeReport,
        link: Option<LinkStats>,
        now: Instant,
    ) {
        // It was under way when its node was removed.
        if !self.records.contains_key(&**name) {
            return;
        }
        self.end_drain_of_earlier_boot(name, report.boot);
        let seen = link.map(|link| link.remote.ip());
        let before = self.nodes.get(name);
        let heard = before.and_then(|node| node.heard.as_ref());
        if heard.is_some_and(|heard| heard.boot == report.boot && heard.sequence >= report.sequence) {
            return;
        }
        let news = match before {
            None => Some(("node-joined", format!("joined at site `{}`", report.info.site))),
            Some(_) if heard.is_some_and(|heard| heard.boot != report.boot) => {
                Some(("node-up", "restarted".into()))
            }
            Some(node) if node.is_troubled() => Some(("node-up", "is up again".into())),
            Some(_) => None,
        };
        let was_awaited = before.is_some_and(|node| node.awaited);
        let known_address = before.and_then(|node| node.address);
        let address = report.info.listen.and_then(|listen| address_of(listen, seen).or(known_address));
        let is_changed = news.is_some() || was_awaited || address != known_address;
        if let Some((kind, what)) = news {
            let details = json!({ "site": report.info.site, "address": address });
            self.events.record(kind, About::node(name), &format!("node `{name}` {what}"), details);
        }
        let told =
            heard.filter(|heard| heard.boot == report.boot).map_or(0, |heard| heard.disk.files_set_aside);
        if let files @ 1.. = report.disk.files_set_aside.saturating_sub(told) {
            let message = format!(
                "node `{name}` has set aside damaged or unfinished checkpoint files: {files}; see store/damaged in its data folder"
            );
            self.events.record("files-damaged", About::node(name), &message, json!({ "files": files }));
        }
        for reported in report.runs.iter().filter(|reported| reported.run < self.first_id) {
            let is_news = heard.is_none_or(|heard| !heard.runs.contains(&reported.run));
            if is_news && self.runs.get(&reported.plan).is_none_or(|run| run.id != reported.run) {
                restored::record_unknown(&mut self.events, name, reported);
            }
        }
        let record = self.records.entry(name.to_string()).or_default();
        let (availability, reserved) =
            before.map(|node| (node.availability, node.reserved)).unwrap_or_default();
        if is_changed || record.info.as_ref() != Some(&report.info) {
            (record.info, record.address, record.availability) =
                (Some(report.info.clone()), address, availability);
            record.last_heard_at = None;
            self.store.put(Shelf::Nodes, name, record);
        }
        let runs = report.runs.iter().map(|reported| reported.run).collect();
        let earlier = heard.filter(|heard| heard.boot == report.boot);
        let told_deed = earlier.map_or(0, |heard| heard.told_deed);
        let spell = |holds: bool, since: Option<Instant>| holds.then(|| since.unwrap_or(now));
        let heard = Some(Heard {
            uplink: HeardUplink::of(&report, link),
            coordinate: Some(report.coordinate).filter(Coordinate::is_valid).unwrap_or_default(),
            scouting: report.scouting,
            told_deed: report.deeds.last().map_or(told_deed, |deed| deed.number),
            busy_since: spell(report.load.is_overloaded(), earlier.and_then(|heard| heard.busy_since)),
            slow_disk_since: spell(
                report.load.has_slow_disk(),
                earlier.and_then(|heard| heard.slow_disk_since),
            ),
            boot: report.boot,
            sequence: report.sequence,
            runs,
            disk: report.disk,
            filling: (earlier.map(|heard| heard.filling).unwrap_or_default()).after(
                report.disk.room_bytes,
                report.exchange.written_bytes,
                now,
            ),
            exchange: report.exchange,
            load: report.load,
            round_trip: link.map_or(Duration::MAX, |link| link.rtt),
        });
        let node = Node {
            labels: labels_of(&report.info, &self.site_records),
            info: report.info,
            address,
            status: NodeStatus::Up,
            drain: record.drain,
            silent_since: now,
            heard,
            awaited: false,
            availability,
            reserved,
        };
        self.nodes.insert(name.clone(), node);

        let mut reports: BTreeMap<RunId, _> = report.runs.into_iter().map(|run| (run.run, run)).collect();
        for run in self.runs.values_mut().filter(|run| !run.has_ended()) {
            let mut changed = is_changed && run.review_crew(&self.nodes);
            run.revision += u64::from(changed);
            match reports.remove(&run.id) {
                Some(reported) => {
                    changed |= run.absorb(name, reported, &self.nodes);
                    bottlenecks::review(run, name, &self.nodes, &mut self.events);
                    switches::review(run, name, &mut self.events);
                    let id = run.id;
                    for deed in report.deeds.iter().filter(|deed| deed.run == id && deed.number > told_deed) {
                        deeds::record(run, deed.clone(), &mut self.events);
                        changed = true;
                    }
                }
                None => drop((run.live.standings.remove(name), run.live.unreachable.remove(name))),
            }
            if changed {
                self.store.put(Shelf::Runs, run.name(), run);
            }
            if is_changed || run.peers.contains_key(name) {
                run.live.wake.notify_one();
            }
        }
        self.tally_reservations();
    }

    /// Until its next report.
    pub(crate) fn suspect(&mut self, name: &PeerName) {
        if let Some(node) = self.nodes.get_mut(name).filter(|node| node.is_up()) {
            node.status = NodeStatus::Suspect;
            let message = format!("node `{name}` is suspect: it does not answer");
            self.events.record("node-suspect", About::node(name), &message, json!({}));
        }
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

    /// Marks the nodes that have been silent for too long, and stops waiting for news of restored runs.
    pub(crate) fn age_nodes(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.aged_at, now));
        let mut has_news = false;
        for (name, node) in &mut self.nodes {
            if elapsed > OWN_STALL {
                node.silent_since = now.min(node.silent_since + elapsed);
            } else if !node.awaited && !node.is_draining() {
                node.availability.note(elapsed, node.is_troubled());
            }
            let Some(status) = node.age(now) else { continue };
            let silence = now.saturating_duration_since(node.silent_since);
            if let Some(record) =
                self.records.get_mut(&**name).filter(|_| node.is_down() && node.heard.is_some())
            {
                record.last_heard_at = Some(time::now() - silence.as_micros() as i64);
                self.store.put(Shelf::Nodes, name, record);
            }
            let silent_s = silence.as_secs();
            let message = format!("node `{name}` is {status}: it has not reported for {silent_s} s");
            self.events.record(
                &format!("node-{status}"),
                About::node(name),
                &message,
                json!({ "silent_s": silent_s }),
            );
            has_news = true;
        }
        let may_confirm = now.saturating_duration_since(self.loaded_at) >= CONFIRM_WITHIN;
        for run in self.runs.values_mut().filter(|run| !run.has_ended()) {
            run.revision += u64::from(has_news && run.review_crew(&self.nodes));
            let is_confirming = run.unconfirmed && may_confirm;
            if is_confirming {
                restored::confirm(run, &self.nodes);
            }
            // A holder's complaint may be waiting for the coordinator's own patience to run out.
            let has_complaint =
                run.live.standings.values().flatten().flatten().any(|standing| !standing.silent.is_empty());
            if has_news || is_confirming || has_complaint {
                run.live.wake.notify_one();
            }
        }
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
