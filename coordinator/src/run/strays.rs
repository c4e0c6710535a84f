//! Moving the instances that are outside their `place`, as after that has changed.

use std::time::{Duration, Instant};

use garua_transport::PeerName;

use crate::api::{Migrate, PlanState};
use crate::nodes::Nodes;
use crate::refusal::Refusal;
use crate::run::steps::RunMut;
use crate::run::{Instance, Run};
use crate::run::{inspection, moves};

/// After a move that failed, or could not be asked for.
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Herding {
    /// The change that the moves count as parts of.
    pub(crate) change: Option<u64>,
    last_move: Option<u64>,
    /// Why the latest try failed, and when.
    pub(crate) failure: Option<(String, Instant)>,
}

impl Herding {
    pub(crate) fn after(change: u64) -> Self {
        Self { change: Some(change), ..Self::default() }
    }
}

impl Run {
    pub(crate) fn strays<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = &'a Instance> {
        self.instances.iter().filter(|instance| {
            let (stage, host) =
                (self.definition.outline.find_number(instance.id.stage), &instance.location.node);
            stage.zip(nodes.get(host)).is_some_and(|(stage, node)| {
                !node.satisfies(host, stage.place.as_ref()) || node.lacks_gpu_for(stage.needs)
            })
        })
    }

    /// The node with the fewest of its instances, among those that can take the stray.
    fn target_for(&self, stray: &Instance, nodes: &Nodes) -> Result<PeerName, Refusal> {
        let stage = self.outline().stage(stray.id.stage);
        let mut admitted = Vec::from_iter(nodes.satisfying(stage.place.as_ref()).map(|(name, _)| name));
        admitted.sort_by_key(|name| self.instances.iter().filter(|it| it.location.node == **name).count());
        let check = |name: &&PeerName| match inspection::has_files(self, stray.id.stage, name) {
            true => moves::check(self, stray.id, name, nodes).map(|_| (*name).clone()),
            false => Err(Refusal::conflict(format!("node `{name}` is not known to have its files"))),
        };
        let first = admitted.first().ok_or_else(|| Refusal::conflict("no node satisfies it"))?;
        admitted.iter().find_map(|name| check(name).ok()).map_or_else(|| check(first), Ok)
    }
}

impl RunMut<'_> {
    /// One at a time, while the plan has nothing else to do.
    pub(crate) fn herd_strays(&mut self, now: Instant) {
        let is_free = self.run.operations().next().is_none() && !self.run.unconfirmed;
        if !is_free || matches!(self.run.state, PlanState::Starting | PlanState::Failed) {
            return;
        }
        let herding = &mut self.run.live.herding;
        if let Some(last) = herding.last_move.take().and_then(|id| self.operations.get(id)) {
            herding.failure = last.error.clone().map(|error| (error, now));
        }
        if herding.failure.as_ref().is_some_and(|(_, at)| now < *at + RETRY_AFTER) {
            return;
        }
        let mut targets = self.run.strays(self.nodes).map(|it| (it.id, self.run.target_for(it, self.nodes)));
        let first = targets.next();
        let next = if first.as_ref().is_some_and(|it| it.1.is_err()) {
            targets.find(|it| it.1.is_ok())
        } else {
            None
        };
        drop(targets);
        let Some((id, target)) = next.or(first) else { return self.run.live.herding = Herding::default() };
        let stage = self.run.outline().stage(id.stage).name.clone();
        let request = |to: PeerName| Migrate { instance: id.index, to: to.to_string(), force: false };
        match target.and_then(|to| self.request_move(&stage, request(to))) {
            Ok(operation) => {
                self.operations.update(operation.id, |it| it.part_of = self.run.live.herding.change);
                self.run.live.herding.last_move = Some(operation.id);
            }
            Err(refusal) => self.run.live.herding.failure = Some((refusal.0.detail, now)),
        }
    }
}
