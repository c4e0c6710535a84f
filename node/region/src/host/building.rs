//! The jobs that make instances. They run stages' own code, which may fail or panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use garua_instance::{
    Chunk, Instance, InstanceId, Part, ReadSegment, Recovery, SegmentId, Standby, Surroundings,
};
use garua_stage::StageError;

use super::{Outcome, Work};
use crate::disk::read_segment;
use crate::effect::{self, Context};
use crate::{Disk, Location, ReadError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    /// It may be whole on another node.
    #[error("the state is damaged")]
    Damaged(SegmentId),
    #[error("{0}")]
    Other(String),
}

/// An instance's part of a committed checkpoint.
#[derive(Clone)]
pub(super) struct Base {
    pub(super) part: Part,
    pub(super) is_elsewhere: bool,
    pub(super) has_fallen_back: bool,
}

pub(super) enum Recipe {
    Begin,
    /// With what a standby has loaded of it.
    Recover(Box<Base>, Option<Standby>),
    Arrive(Standby, Vec<Chunk>),
}

pub(super) fn run(
    id: InstanceId,
    at: &Location,
    context: &mut Context<'_>,
    work: impl FnOnce(&dyn Disk) -> Work + Send + 'static,
) {
    let at = at.clone();
    context.run(move |disk| effect::Outcome::Host(Outcome::Of(id, at, work(disk))));
}

pub(super) fn build(
    id: InstanceId,
    at: &Location,
    committed: u64,
    recipe: Recipe,
    context: &mut Context<'_>,
) {
    let (editions, host, epoch) = (context.editions.clone(), context.setting.host.clone(), at.epoch);
    run(id, at, context, move |disk| {
        let surroundings = Surroundings { editions: &editions, host: &host, epoch, committed };
        let built = reading(disk, |read| match recipe {
            Recipe::Begin => Instance::begin(id, surroundings),
            Recipe::Recover(base, spare) => {
                let Base { ref part, is_elsewhere, has_fallen_back } = *base;
                let graph = editions.get(part.stance.edition).unwrap_or(&editions.current);
                let state = spare.unwrap_or_else(|| Standby::new(graph, id));
                Instance::recover(state, surroundings, Recovery { part, is_elsewhere, has_fallen_back }, read)
            }
            Recipe::Arrive(state, chunks) => Instance::arrive(state, surroundings, chunks),
        });
        Work::Built(built.map(Box::new))
    });
}

pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T, StageError>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work))
        .map_or(Err("it panicked".to_owned()), |made| made.map_err(|error| error.0))
}

pub(crate) fn reading<T>(
    disk: &dyn Disk,
    work: impl FnOnce(ReadSegment<'_>) -> Result<T, StageError>,
) -> Result<T, Trouble> {
    let mut damaged = None;
    let mut read = |id| {
        let segment = read_segment(disk, id);
        damaged = matches!(segment, Err(ReadError::Damaged)).then_some(id);
        segment.map_err(|error| StageError(error.to_string()))
    };
    guarded(|| work(&mut read)).map_err(|cause| damaged.map_or(Trouble::Other(cause), Trouble::Damaged))
}
