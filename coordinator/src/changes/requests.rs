//! Asking for a stage to be scaled, or for key groups to change hands.

use std::time::Instant;

use garua_plan::MAX_PARALLELISM;
use garua_stage::KEY_GROUPS;

use super::Wish;
use super::carry::Base;
use crate::api::{Operation, OperationKind, Regroup, Scale};
use crate::cluster::Cluster;
use crate::refusal::Refusal;
use crate::run::moves::no_instance;
use crate::run::queue::Request;

impl Cluster {
    pub(crate) async fn scale(
        &self,
        plan: &str,
        stage: String,
        request: Scale,
    ) -> Result<Operation, Refusal> {
        self.state().refuse_without_site(plan, &stage)?;
        let Scale { parallelism, force } = request;
        let wish = Wish::Scale { stage: stage.clone(), instances: parallelism };
        let describe =
            |operation| Operation { stage: Some(stage), parallelism: Some(parallelism), ..operation };
        self.request_change(plan, OperationKind::Scale, wish, force, describe).await
    }

    pub(crate) async fn regroup(
        &self,
        plan: &str,
        stage: String,
        request: Regroup,
    ) -> Result<Operation, Refusal> {
        self.state().refuse_without_site(plan, &stage)?;
        let Regroup { key_groups, instance, force } = request;
        if key_groups.is_empty() || key_groups.iter().any(|group| *group >= KEY_GROUPS) {
            let last = KEY_GROUPS - 1;
            return Err(Refusal::invalid(format!("`key_groups` needs one or more numbers from 0 to {last}")));
        }
        let groups = key_groups.into_iter().collect();
        let wish = Wish::Regroup { stage: stage.clone(), groups, instance };
        let (stage, instance, key_groups) = (Some(stage), Some(instance), Some(groups.iter().collect()));
        let describe = |operation| Operation { stage, instance, key_groups, ..operation };
        self.request_change(plan, OperationKind::Regroup, wish, force, describe).await
    }

    async fn request_change(
        &self,
        plan: &str,
        kind: OperationKind,
        wish: Wish,
        is_forced: bool,
        describe: impl FnOnce(Operation) -> Operation,
    ) -> Result<Operation, Refusal> {
        self.await_known_nodes().await;
        let (definition, is_idle) = {
            let state = self.state();
            let run = state.plan(plan)?;
            run.check_can_change(&state.nodes)?;
            (run.definitions().last().unwrap_or(&run.definition).clone(), run.operations().next().is_none())
        };
        if is_idle {
            self.draft(plan, wish.clone(), None).await?;
        } else if let Wish::Scale { stage, .. } | Wish::Regroup { stage, .. } = &wish {
            // The rest depends on what the operations before it do.
            definition.outline.find(stage)?;
            check_count(&wish)?;
        }
        let operation = {
            let mut state = self.state();
            let mut it = state.plan_mut(plan)?;
            it.run.check_can_change(it.nodes)?;
            let operation =
                it.enqueue(describe(it.new_operation(kind)), Some(Request::Change { wish, is_forced }))?;
            operation
                .stage
                .iter()
                .for_each(|stage| it.run.live.elasticity.defer_to_user(stage, Instant::now()));
            operation
        };
        self.store.flush().await?;
        Ok(operation)
    }
}

fn check_count(wish: &Wish) -> Result<(), Refusal> {
    match wish {
        Wish::Scale { instances, .. } if !(1..=MAX_PARALLELISM).contains(instances) => {
            Err(Refusal::invalid(format!("a parallelism of {instances} is not from 1 to {MAX_PARALLELISM}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn check(base: &Base, wish: &Wish) -> Result<(), Refusal> {
    let (Wish::Scale { stage: name, .. } | Wish::Regroup { stage: name, .. }) = wish else { return Ok(()) };
    let number = base.definition.outline.find(name)?;
    let (outline, stage) = (base.definition.outline.stage(number), &base.graph.stages[number as usize]);
    check_count(wish)?;
    let cause = match (wish, stage.single(), outline.elastic) {
        (Wish::Scale { instances, .. }, ..) if *instances == stage.instances => return Ok(()),
        (Wish::Scale { .. }, Some(reason), _) => {
            format!("`{name}` can have only one instance, because {reason}")
        }
        (Wish::Scale { .. }, ..) if outline.is_source => {
            format!(
                "`{name}` is a source, and each of its instances has a position of its own; scale a later stage"
            )
        }
        (Wish::Scale { instances, .. }, _, Some(range)) if !(range.min..=range.max).contains(instances) => {
            format!("the `parallelism` of `{name}` is from {} to {}", range.min, range.max)
        }
        (Wish::Regroup { .. }, ..) if !stage.is_keyed() => {
            format!("`{name}` has no state, and so no key groups")
        }
        (Wish::Regroup { instance, .. }, ..) if *instance >= stage.instances => {
            return Err(no_instance(name, *instance, stage.instances));
        }
        _ => return Ok(()),
    };
    Err(Refusal::invalid(cause))
}
