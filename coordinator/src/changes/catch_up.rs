//! A coordinator that was restored from a backup takes on the editions that its nodes have had since.

use std::sync::Arc;
use std::time::Duration;

use garua_node::protocol::{Blueprint, Command, Deployment, Reply, RunId};
use garua_region::Charter;
use garua_transport::PeerName;
use serde_json::json;

use super::{Change, Terms};
use crate::api::{Operation, OperationKind, OperationState};
use crate::cluster::{CALL_TIMEOUT, Cluster};
use crate::events::About;
use crate::plans::prepare::off_thread;
use crate::run::definition::{self, Definition, Folders};
use crate::run::steps::RunMut;
use crate::run::{Instance, Region};
use crate::store::Shelf;

const RETRY: Duration = Duration::from_secs(1);

impl Cluster {
    /// The run's `is_drafting` is set. If this fails, the next report of a node that is ahead brings it here again.
    pub(crate) async fn catch_up(self: Arc<Self>, plan: String, id: RunId, node: PeerName) {
        let fetched = self.fetch_editions(&plan, id, &node).await;
        if fetched.is_none() {
            tokio::time::sleep(RETRY).await;
        }
        if let Some(mut it) = self.state().live(&plan, id) {
            if let Some((deployment, current, next)) =
                fetched.filter(|(found, ..)| found.blueprints.serial > it.run.serial)
            {
                it.adopt(deployment, current, next);
                let message = format!(
                    "plan `{plan}` has changed since the backup, and is taken as node `{node}` has it"
                );
                it.events.record(
                    "plan-adopted",
                    About::plan(&plan),
                    &message,
                    json!({ "version": it.run.version() }),
                );
            }
            (it.run.live.is_drafting, it.run.live.ahead) = (false, None);
            it.run.live.wake.notify_one();
        }
    }

    async fn fetch_editions(
        &self,
        plan: &str,
        id: RunId,
        node: &PeerName,
    ) -> Option<(Deployment, Definition, Option<Definition>)> {
        let Ok(Reply::Deployment(deployment)) = self.ask(node, Command::Recite(id), CALL_TIMEOUT).await
        else {
            return None;
        };
        let (name, registry) = (plan.to_owned(), self.registry.clone());
        let define = move |blueprint: Blueprint| {
            let (plan, graph) = blueprint.build(&name, &registry)?;
            // The nodes are then asked about these anew.
            let inspected =
                plan.stages.iter().filter(|it| registry.type_of(it).is_ok_and(|it| it.inspect.is_some()));
            let inspected = inspected.map(|stage| (stage.name.clone(), Folders::new())).collect();
            Ok(Definition::new(blueprint, inspected, &plan, &graph))
        };
        let built = off_thread(move || {
            let current = define(deployment.blueprints.current.clone())?;
            let next = deployment.blueprints.next.clone().map(&define).transpose()?;
            Ok((*deployment, current, next))
        });
        built.await.ok().filter(|(Deployment { charter, .. }, current, next)| {
            let joint = next
                .as_ref()
                .map_or(current.outline.clone(), |next| current.outline.joined_by(&next.outline));
            joint.instances().eq(charter.locations.keys().copied())
                && joint.homes.len() <= charter.terms.len()
        })
    }
}

impl RunMut<'_> {
    fn adopt(&mut self, deployment: Deployment, current: Definition, next: Option<Definition>) {
        let Deployment {
            blueprints,
            charter: Charter { terms, locations, allowed, rates, is_paused, .. },
            ..
        } = deployment;
        let outdated = Vec::from_iter(self.run.definitions().map(|definition| definition.edition()));
        self.run
            .operations()
            .for_each(|id| self.operations.fail(id, "the plan has changed since the backup"));
        let change = next.map(|next| {
            let operation = self.new_operation(OperationKind::Change);
            let (id, version) = (operation.id, Some(next.blueprint.version));
            self.operations.add(Operation { state: OperationState::Running, version, ..operation });
            let terms = Terms { subject: "a change from before the restore".to_owned(), ..Terms::default() };
            let (edition, definition) = (next.edition(), Arc::new(next));
            Change { operation: id, definition, edition, is_due: blueprints.is_due, terms }
        });

        let run = &mut *self.run;
        run.live.joint_outline =
            change.as_ref().map(|change| current.outline.joined_by(&change.definition.outline));
        (run.edition, run.definition, run.change) = (current.edition(), Arc::new(current), change);
        (run.rates, run.is_paused, run.moving) = (rates, is_paused, None);
        run.queue.clear();
        run.findings.clear();
        run.instances = locations.into_iter().map(|(id, location)| Instance::new(id, location)).collect();
        run.regions.extend(terms.into_iter().skip(run.regions.len()).map(Region::new));
        run.allowed = allowed;
        run.add_version(self.store);
        for definition in run.definitions() {
            self.store.put(Shelf::Definitions, definition::key(run.id, definition.edition()), definition);
        }
        self.take_step(blueprints.serial);
        let outdated =
            outdated.into_iter().filter(|old| self.run.definitions().all(|it| it.edition() != *old));
        outdated
            .for_each(|edition| self.store.remove(Shelf::Definitions, definition::key(self.run.id, edition)));
    }
}
