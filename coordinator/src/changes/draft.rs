//! Working out a run's next edition, and beginning the change to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_node::protocol::RunId;
use garua_plan::{Part, Plan, PlanError, PlanText, Role};
use garua_stage::check::Seat;
use garua_stage::{Behaviour, Owners, Stage};
use garua_transport::PeerName;

use super::carry::{Base, Fates};
use super::{Terms, Wish, difference, requests};
use crate::api::{Difference, OperationState};
use crate::cluster::Cluster;
use crate::plans::arrangement::{Arrangement, Groundwork, Past};
use crate::plans::launch::OPEN_TIMEOUT;
use crate::plans::prepare::{Findings, keep_nodes_with, off_thread};
use crate::refusal::Refusal;
use crate::run::queue::{Queued, Request};
use crate::run::{Peer, Run};
use crate::state::State;

const INVITATION_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Draft {
    base: Base,
    pub(crate) next: Arrangement,
    pub(crate) difference: Difference,
}

impl Cluster {
    /// It changes nothing. `text` is given with [`Wish::Text`]. Out of its turn, another change may outdate it.
    pub(crate) async fn draft(
        &self,
        name: &str,
        wish: Wish,
        text: Option<PlanText>,
    ) -> Result<Draft, Refusal> {
        let base = self.base(name).await?;
        let version = base.definition.blueprint.version + u32::from(text.is_some());
        let text = text.unwrap_or_else(|| base.definition.blueprint.text.clone());
        let mut plan = self.parse(name, &text).await?;

        let (nodes, prospects, mut past, mut fates, known) = {
            let mut state = self.state();
            let prospects = state.prospects(name);
            let run = state.plan(name)?;
            requests::check(&base, &wish)?;
            let fates = base.fates(&plan, &self.registry, &state.nodes);
            let kept = plan.stages.iter().filter(|stage| matches!(fates.get(&stage.name), Some(Ok(()))));
            let known =
                kept.filter_map(|it| Some((it.name.clone(), base.known_findings(it, run, &state.nodes)?)));
            let known: BTreeMap<String, Findings> = known.collect();
            (state.nodes.clone(), prospects, past_of(run), fates, known)
        };
        for stage in plan.stages.iter_mut().filter(|stage| matches!(fates.get(&stage.name), Some(Ok(())))) {
            stage.start_on = None;
        }
        let mut findings = self.inspect_all(&plan, &text, &nodes, known).await;
        carry_facts(&base, &plan, &fates, &wish, &mut findings);
        self.state().pin_to_streams(&plan, &mut findings)?;
        self.state().place_core(&plan, &mut findings);

        let groundwork =
            Groundwork::new(plan, text, version, self.registry.clone(), findings, nodes, prospects);
        let draft = off_thread(move || {
            let fresh = groundwork.check(None)?;
            base.judge_state(&mut fates, &fresh);
            past.kept = base.kept(&fates, &groundwork.plan, &fresh);
            grant(&wish, &mut past);
            let next = groundwork.arrange(Some(&past))?;
            base.refuse_clashes(&next)?;
            Ok(Draft { difference: difference::between(&base, &next, &fates), base, next })
        });
        let draft = draft.await?;
        self.state().check_draft(&draft).map(|()| draft)
    }

    async fn base(&self, name: &str) -> Result<Base, Refusal> {
        let (definition, hosts) = {
            let state = self.state();
            let run = state.plan(name)?;
            (run.definition.clone(), hosts_of(run))
        };
        let (plan, graph) = self.rebuild(definition.clone()).await?;
        Ok(Base { definition, plan, graph: Arc::new(graph), hosts })
    }

    /// The run's `is_drafting` is set, and `queued` at the head of its queue.
    pub(crate) async fn begin_change(self: Arc<Self>, plan: String, id: RunId, queued: Queued) {
        let Queued { operation, request: Request::Change { wish, is_forced } } = queued else { return };
        let drafted = self.draft_in_turn(&plan, id, wish.clone()).await;
        let mut state = self.state();
        let drafted = drafted.and_then(|draft| state.check_draft(&draft).map(|()| draft));
        let Some(mut it) = state.live(&plan, id) else { return };
        it.run.live.is_drafting = false;
        it.run.live.wake.notify_one();
        if it.run.queue.front().is_none_or(|head| head.operation != operation) {
            return;
        }
        let begun = drafted.map(|draft| {
            if draft.changes_nothing() {
                return it.operations.end(operation, OperationState::Done, None);
            }
            let terms = Terms { subject: draft.subject(&wish), is_forced, repaced: draft.repaced() };
            it.operations.update(operation, |operation| operation.state = OperationState::Running);
            it.run.queue.pop_front();
            it.enter_change(operation, draft.next.definition, &draft.next.placement, terms);
            it.run.give_reasons(draft.next.reasons);
            it.record_change("change-started", "began");
        });
        it.dequeue(operation, begun);
    }

    async fn draft_in_turn(&self, plan: &str, id: RunId, wish: Wish) -> Result<Draft, Refusal> {
        let (text, may_discard) = match wish {
            Wish::Text { may_discard } => {
                let version = self.state().plan(plan)?.version() + 1;
                (Some(self.text_of(plan, version).await?), may_discard)
            }
            _ => (None, false),
        };
        let draft = self.draft(plan, wish, text).await?;
        refuse_to_discard(&draft.difference, may_discard)?;
        self.invite(plan, id, draft.next.placement.values().cloned().collect()).await?;
        self.admit_to_streams(id, &draft.next).await?;
        Ok(draft)
    }

    /// Waits until the nodes have the run. One that got it only with a region to lead would seem to have lost that.
    async fn invite(&self, plan: &str, id: RunId, names: BTreeSet<PeerName>) -> Result<(), Refusal> {
        let deadline = Instant::now() + OPEN_TIMEOUT;
        loop {
            {
                let mut state = self.state();
                let it = state.live(plan, id).ok_or_else(|| Refusal::conflict("the plan ended first"))?;
                let known = names.iter().filter_map(|name| it.nodes.get_key_value(name));
                let Some((name, node)) = known.into_iter().find(|(_, node)| node.has_run(id) != Some(true))
                else {
                    return Ok(());
                };
                if node.is_down() || Instant::now() > deadline {
                    return Err(Refusal::conflict(format!("node `{name}` did not take the plan on")));
                }
                if it.run.peers.insert(name.clone(), Peer::of(node)).is_none() {
                    it.run.revise(it.nodes);
                    it.run.live.wake.notify_one();
                }
            }
            tokio::time::sleep(INVITATION_POLL).await;
        }
    }
}

fn hosts_of(run: &Run) -> BTreeMap<String, Vec<PeerName>> {
    let outline = &run.definition.outline;
    let host = |id| Some(run.instance(id)?.location.node.clone());
    let hosts = |number| outline.instances_of(number).filter_map(host).collect();
    outline.numbered().map(|(number, stage)| (stage.name.clone(), hosts(number))).collect()
}

fn past_of(run: &Run) -> Past {
    let mut seating = run.definition.blueprint.seating.clone();
    // The numbers that withdrawn changes have used are not given out again.
    let unused = Seat { name: String::new(), region: 0, instances: 0, owners: Owners::even(1) };
    seating.seats.resize(run.allowed.len(), unused);
    seating.homes.resize(run.regions.len(), None);
    Past { seating, edition: run.serial + 1, kept: BTreeMap::new(), is_running: true }
}

/// A source that goes on keeps its files and fields. A subscriber gains those that its stream has gained.
fn carry_facts(
    base: &Base,
    plan: &Plan,
    fates: &Fates,
    wish: &Wish,
    findings: &mut [Result<Findings, PlanError>],
) {
    for (stage, found) in plan.stages.iter().zip(findings).filter(|(stage, _)| stage.role == Role::Source) {
        if let (Some(Ok(())), Some(facts), Ok(nodes)) =
            (fates.get(&stage.name), base.facts(&stage.name), &mut *found)
        {
            let mut facts = facts.clone();
            facts.sampled.take_if(|_| facts.stream.is_some() && matches!(wish, Wish::Text { .. }));
            if let Err(error) = keep_nodes_with(&facts, "the running plan", stage, nodes) {
                *found = Err(error);
            }
        }
    }
}

fn grant(wish: &Wish, past: &mut Past) {
    match wish {
        Wish::Text { .. } => {}
        Wish::Scale { stage, instances } => {
            past.kept.get_mut(stage).into_iter().for_each(|kept| kept.instances = Some(*instances))
        }
        Wish::Regroup { stage, groups, instance } => past
            .seating
            .number(stage)
            .into_iter()
            .for_each(|at| past.seating.seats[at].owners.give(*groups, *instance)),
    }
}

impl State {
    /// Against other plans.
    fn check_draft(&self, Draft { next, .. }: &Draft) -> Result<(), Refusal> {
        self.plan(&next.plan.name)?;
        self.check_streams(next)?;
        self.refuse_used_files(next)
    }
}

pub(crate) fn refuse_to_discard(difference: &Difference, may_discard: bool) -> Result<(), Refusal> {
    let losses = difference.stages.iter().filter(|_| !may_discard);
    let losses = losses.filter_map(|it| Some(format!("`{}` would lose {}", it.stage, it.discards.as_ref()?)));
    match Vec::from_iter(losses).join("; ") {
        losses if losses.is_empty() => Ok(()),
        losses => Err(Refusal::needs_discard(&losses)),
    }
}

impl Draft {
    fn changes_nothing(&self) -> bool {
        let [old, new] = [&*self.base.definition, &self.next.definition].map(|it| &it.blueprint);
        old.version == new.version && new.seating.seats.starts_with(&old.seating.seats)
    }

    fn subject(&self, wish: &Wish) -> String {
        match wish {
            Wish::Text { .. } => match self.base.plan.part {
                // Its run counts its own texts, and not the versions of the plan.
                Some(Part::Core(_)) => "the change of the core".to_owned(),
                Some(_) => "the change of the share".to_owned(),
                None => format!("the change to version {}", self.difference.version),
            },
            Wish::Scale { stage, instances } => {
                let before = self.base.stage(stage).map_or(0, |stage| stage.instances);
                format!("the scaling of `{stage}` from {before} to {instances}")
            }
            Wish::Regroup { stage, groups, instance } => {
                format!(
                    "the move of key groups to instance {instance} of `{stage}` ({})",
                    groups.iter().count()
                )
            }
        }
    }

    fn repaced(&self) -> Vec<u32> {
        let rate = |stage: &Stage| {
            if let Behaviour::Source(_, timing) = &stage.behaviour { timing.rate } else { None }
        };
        let pairs = self.base.graph.stages.iter().zip(&self.next.graph.stages).zip(0..);
        pairs.filter(|((old, new), _)| rate(old) != rate(new)).map(|(_, number)| number).collect()
    }
}
