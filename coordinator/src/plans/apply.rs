//! Applying a plan's text: it starts a run, changes the one that there is, or does nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_plan::PlanText;
use garua_stage::Graph;

use crate::api::{self, Difference, Operation, OperationKind, OperationState, PlanState};
use crate::changes::{self, Wish};
use crate::cluster::Cluster;
use crate::fleets::Pace;
use crate::plans::editors::Editor;
use crate::plans::launch::{FIRST_POLL, back_off};
use crate::refusal::Refusal;
use crate::run::queue::Request;
use crate::savepoints::Origin;
use crate::state::State;

/// The answer waits this long to show a new run as running, and this long for a change to be made.
const START_WAIT: Duration = Duration::from_secs(2);
pub(crate) const CHANGE_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Application {
    pub(crate) savepoint: Option<String>,
    pub(crate) may_discard: bool,
    pub(crate) is_forced: bool,
    /// Only for a plan with `each`.
    pub(crate) pace: Option<Pace>,
    pub(crate) editor: Editor,
}

pub(crate) enum Applied {
    Created,
    InForce,
    UnderWay,
}

pub(crate) enum Course {
    Start,
    /// A failed run commits nothing, and so cannot take part in a change.
    StartOver(String),
    Change,
    Nothing,
}

impl Cluster {
    pub(crate) async fn apply(
        self: Arc<Self>,
        name: String,
        text: PlanText,
        application: Application,
    ) -> Result<(Applied, api::Plan), Refusal> {
        if let Some(fleet) = self.parse_fleet(&name, &text).await? {
            return self.apply_fleet(name, (text, fleet), application).await;
        } else if application.pace.is_some() {
            return Err(Refusal::invalid("only a plan with `each` can be rolled out"));
        }
        // Not the plan's own turn, or it could not be deleted while a change is waited for.
        let _applying = self.turn(&format!("{name}/apply")).await;
        let is_new = self.state().plan(&name).is_err();
        let applied = match self.begin_applying(&name, text, application).await? {
            Some(change) => self.await_change(&name, change).await?,
            None if is_new => Applied::Created,
            None => Applied::InForce,
        };
        let (deadline, mut pause) = (Instant::now() + START_WAIT, FIRST_POLL);
        loop {
            let status = self.status(&name, false).await?;
            if status.state != PlanState::Starting || Instant::now() > deadline {
                return Ok((applied, status));
            }
            back_off(&mut pause).await;
        }
    }

    /// What [`Self::apply`] would do.
    pub(crate) async fn difference(&self, name: &str, text: PlanText) -> Result<Difference, Refusal> {
        match self.parse_fleet(name, &text).await? {
            Some(fleet) => self.fleet_difference(name, text, fleet).await,
            None => Ok(self.preview(name, text).await?.1),
        }
    }

    /// What the text of one run would come to.
    pub(crate) async fn preview(
        &self,
        name: &str,
        text: PlanText,
    ) -> Result<(Arc<Graph>, Difference), Refusal> {
        self.await_known_nodes().await;
        match self.course(name, &text) {
            Course::Nothing => {
                let definition = self.state().plan(name)?.definition.clone();
                let difference =
                    Difference { version: definition.blueprint.version, ..Difference::default() };
                Ok((Arc::new(self.rebuild(definition).await?.1), difference))
            }
            Course::Change => {
                let draft = self.draft(name, Wish::Text { may_discard: true }, Some(text)).await?;
                Ok((draft.next.graph, draft.difference))
            }
            Course::Start | Course::StartOver(_) => {
                let version = self.state().version_of_new_run(name, &text);
                let plan = self.parse(name, &text).await?;
                let arranged = self.prepare(name, (text, plan), version, None).await?;
                self.state().refuse_used_files(&arranged)?;
                self.state().check_streams(&arranged)?;
                Ok((arranged.graph.clone(), changes::of_new_run(&arranged)))
            }
        }
    }

    pub(crate) fn course(&self, name: &str, text: &PlanText) -> Course {
        match self.state().runs.get(name).filter(|run| !run.has_ended()) {
            None => Course::Start,
            Some(run) if run.definition.blueprint.text.means_the_same(text) => Course::Nothing,
            Some(run) if run.state == PlanState::Failed => {
                Course::StartOver(run.reason.clone().unwrap_or_default())
            }
            Some(_) => Course::Change,
        }
    }

    /// Gives the operation of a change.
    async fn begin_applying(
        self: &Arc<Self>,
        name: &str,
        text: PlanText,
        application: Application,
    ) -> Result<Option<u64>, Refusal> {
        let _turn = self.turn(name).await;
        application.editor.check(self.state().known(name), Some(&text))?;
        self.apply_in_turn(name, text, application).await
    }

    /// It does not check the editor.
    pub(crate) async fn apply_in_turn(
        self: &Arc<Self>,
        name: &str,
        text: PlanText,
        Application { savepoint, may_discard, is_forced, editor, .. }: Application,
    ) -> Result<Option<u64>, Refusal> {
        let sign = |()| {
            self.state().sign_version(name, &editor.name);
            None
        };
        if let Some(savepoint) = savepoint {
            let origin = Origin::open(&self.savepoints, savepoint).await?;
            return self.start_run(name, text, Some(&origin)).await.map(sign);
        }
        self.await_known_nodes().await;
        let course = self.course(name, &text);
        if let (Course::Change | Course::Nothing, Some((id, version))) = (&course, self.pending_change(name))
        {
            return match self.text_of(name, version).await?.means_the_same(&text) {
                true => Ok(Some(id)),
                false => Err(Refusal::conflict(format!(
                    "the plan is still changing to version {version}, as operation {id}; wait for that, or cancel it"
                ))),
            };
        }
        match course {
            Course::Nothing => Ok(None),
            Course::StartOver(reason) if !may_discard => {
                self.parse(name, &text).await?;
                Err(Refusal::needs_discard(&format!(
                    "the plan has failed ({reason}), so it cannot change as it runs, and would start from scratch"
                )))
            }
            Course::Start | Course::StartOver(_) => self.start_run(name, text, None).await.map(sign),
            Course::Change => {
                self.request_text(name, text, &editor.name, may_discard, is_forced).await.map(Some)
            }
        }
    }

    /// Its operation and version.
    fn pending_change(&self, name: &str) -> Option<(u64, u32)> {
        let state = self.state();
        let mut operations = state.runs.get(name)?.operations();
        operations.find_map(|id| Some((id, state.operations.get(id)?.version?)))
    }

    async fn request_text(
        &self,
        name: &str,
        text: PlanText,
        by: &str,
        may_discard: bool,
        is_forced: bool,
    ) -> Result<u64, Refusal> {
        self.probe_nodes(name).await;
        let wish = Wish::Text { may_discard };
        let draft = self.draft(name, wish.clone(), Some(text.clone())).await?;
        changes::refuse_to_discard(&draft.difference, may_discard)?;
        let operation = {
            let mut state = self.state();
            let mut it = state.plan_mut(name)?;
            it.run.check_can_change(it.nodes)?;
            it.run.propose_version(&text, by, it.store);
            let version = Some(it.run.version() + 1);
            let operation = Operation { version, ..it.new_operation(OperationKind::Change) };
            it.enqueue(operation, Some(Request::Change { wish, is_forced }))?
        };
        self.store.flush().await?;
        Ok(operation.id)
    }

    /// And for the moves that follow from it.
    pub(crate) async fn await_change(&self, plan: &str, id: u64) -> Result<Applied, Refusal> {
        let (deadline, mut pause) = (Instant::now() + CHANGE_WAIT, FIRST_POLL);
        while Instant::now() < deadline {
            if self.state().is_in_force(plan, id)? {
                return Ok(Applied::InForce);
            }
            back_off(&mut pause).await;
        }
        Ok(Applied::UnderWay)
    }
}

impl State {
    fn is_in_force(&self, plan: &str, change: u64) -> Result<bool, Refusal> {
        let change = self.operations.find(change)?;
        if let Some(error) = &change.error {
            return Err(Refusal::conflict(format!("the plan was not changed: {error}")));
        }
        let run = self.plan(plan)?;
        match (run.strays(&self.nodes).next().filter(|_| !run.has_ended()), &run.live.herding.failure) {
            _ if change.state != OperationState::Done => Ok(false),
            (Some(stray), Some((cause, _))) => Err(Refusal::conflict(format!(
                "version {} is in force, but {} is outside its `place` until it can move: {cause}",
                run.version(),
                run.outline().describe(stray.id)
            ))),
            (stray, _) => {
                Ok(stray.is_none() && self.operations.parts_of(change.id).all(|it| it.state.has_ended()))
            }
        }
    }
}
