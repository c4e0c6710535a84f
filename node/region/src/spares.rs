//! A standby: it keeps the state of instances that run elsewhere loaded, checkpoint by checkpoint.

use std::collections::BTreeMap;

use garua_instance::{Chain, InstanceId, Standby};

use crate::effect::{self, Context};
use crate::host::{Trouble, reading};
use crate::segment_set::SegmentSet;
use crate::stock::Stock;

#[derive(Default)]
pub(crate) struct Spares(BTreeMap<InstanceId, Spare>);

#[derive(Default)]
struct Spare {
    latest: Option<Chain>,
    /// What `state` has, or will have when the job that it is away on ends.
    loaded: Option<Chain>,
    state: Option<Standby>,
    is_loading: bool,
    /// It lacks about one checkpoint at most.
    keeps_up: bool,
}

pub(crate) struct Outcome(InstanceId, Result<Standby, Trouble>);

impl Spares {
    pub(crate) fn aim_at(&mut self, chains: Vec<(InstanceId, Chain)>) {
        chains.into_iter().for_each(|(id, chain)| self.0.entry(id).or_default().latest = Some(chain));
    }

    /// An instance that is located here is about to take its state, unless it `is_up` already.
    pub(crate) fn poll(
        &mut self,
        is_up: impl Fn(InstanceId) -> bool,
        stock: &Stock,
        context: &mut Context<'_>,
    ) {
        let me = context.me().clone();
        let is_here = |id: &InstanceId, context: &Context<'_>| {
            context.locations.get(id).is_some_and(|at| at.node == me)
        };
        self.0.retain(|id, spare| {
            let is_wanted = is_here(id, context) || context.charter.standbys.get(id) == Some(&me);
            spare.is_loading || is_wanted && !is_up(*id)
        });
        for (&id, spare) in &mut self.0 {
            if spare.is_loading || is_here(&id, context) {
                continue;
            }
            let is_at_hand = |chain: &Chain| stock.lacks(&SegmentSet::of(chain.logs())).next().is_none();
            let Some(chain) =
                spare.latest.clone().filter(|_| spare.latest != spare.loaded).filter(is_at_hand)
            else {
                continue;
            };
            let Some(graph) = context.editions.all().find(|graph| id.is_in(graph)).cloned() else { continue };
            let state = spare.state.take();
            (spare.loaded, spare.is_loading) = (Some(chain.clone()), true);
            spare.keeps_up = state.is_some();
            context.run(move |disk| {
                let loaded = reading(disk, |read| {
                    let mut state = state.unwrap_or_else(|| Standby::new(&graph, id));
                    state.catch_up(&chain, read).map(|()| state)
                });
                effect::Outcome::Spares(Outcome(id, loaded))
            });
        }
    }

    pub(crate) fn finish(
        &mut self,
        Outcome(id, loaded): Outcome,
        stock: &mut Stock,
        context: &mut Context<'_>,
    ) {
        let Some(spare) = self.0.get_mut(&id) else { return };
        spare.is_loading = false;
        match loaded {
            Ok(state) => {
                (spare.state, spare.keeps_up) = (Some(state), spare.keeps_up || spare.loaded == spare.latest)
            }
            Err(Trouble::Damaged(segment)) => {
                stock.note_damage(segment, context);
                (spare.loaded, spare.keeps_up) = (None, false);
            }
            // It is tried again with the next checkpoint.
            Err(Trouble::Other(cause)) => {
                tracing::warn!(plan = %context.graph().name, "cannot stand by for {}: {cause}", context.describe(id));
                spare.keeps_up = false;
            }
        }
    }

    pub(crate) fn is_loading(&self, id: InstanceId) -> bool {
        self.0.get(&id).is_some_and(|spare| spare.is_loading)
    }

    pub(crate) fn take(&mut self, id: InstanceId) -> Option<Standby> {
        self.0.remove(&id)?.state
    }

    pub(crate) fn add_wanted(&self, wanted: &mut SegmentSet) {
        let chains =
            self.0.values().flat_map(|it| it.latest.iter().chain(it.loaded.iter().filter(|_| it.is_loading)));
        wanted.add(&SegmentSet::of(chains.flat_map(Chain::logs)));
    }

    pub(crate) fn ready(&self) -> Vec<InstanceId> {
        self.0.iter().filter(|(_, spare)| spare.keeps_up).map(|(id, _)| *id).collect()
    }
}
