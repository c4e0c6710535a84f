//! The jobs that make instances. They run stages' own code, which may fail or panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use garua_instance::{Chunk, Instance, InstanceId, Part, ReadSegment, Recovery, SegmentId, Standby};
use garua_stage::StageError;

use super::{Outcome, Work};
use crate::disk::read_segment;
use crate::effect::{self, Context};
use crate::{Disk, Location, ReadError};

pub(super) enum Trouble {
    /// It may be whole on another node.
    Damaged(SegmentId),
    Other(String),
}

/// An instance's part of a committed checkpoint.
#[derive(Clone)]
pub(super) struct Base {
    pub(super) number: u64,
    pub(super) part: Part,
    pub(super) is_elsewhere: bool,
    pub(super) has_fallen_back: bool,
}

pub(super) enum Recipe {
    Begin,
    Recover(Base),
    Arrive(Base, Standby, Vec<Chunk>),
}

pub(super) fn run(
    id: InstanceId,
    at: &Location,
    context: &mut Context<'_>,
    work: impl FnOnce(&dyn Disk) -> Work + Send + 'static,
) {
    let at = at.clone();
    context.run(move |disk| effect::Outcome::Host(Outcome(id, at, work(disk))));
}

pub(super) fn build(id: InstanceId, at: &Location, recipe: Recipe, context: &mut Context<'_>) {
    let (graph, host, epoch) = (context.setting.graph.clone(), context.setting.host.clone(), at.epoch);
    run(id, at, context, move |disk| {
        let from = |base| {
            let &Base { number, ref part, is_elsewhere, has_fallen_back } = base;
            Recovery { graph: graph.clone(), host: &host, epoch, number, part, is_elsewhere, has_fallen_back }
        };
        let (base, arrived) = match recipe {
            Recipe::Begin => (None, None),
            Recipe::Recover(base) => (Some(base), None),
            Recipe::Arrive(base, standby, chunks) => (Some(base), Some((standby, chunks))),
        };
        let built = reading(disk, |read| match (&base, arrived) {
            (None, _) => Instance::begin(graph.clone(), id, &host, epoch),
            (Some(base), None) => Instance::recover(Standby::new(&graph, id), &from(base), read),
            (Some(base), Some((standby, chunks))) => Instance::arrive(standby, &from(base), chunks),
        });
        Work::Built(built.map(|(instance, _)| Box::new(instance)))
    });
}

pub(super) fn preload(
    id: InstanceId,
    at: &Location,
    standby: Option<Standby>,
    part: Part,
    context: &mut Context<'_>,
) {
    let graph = context.setting.graph.clone();
    run(id, at, context, move |disk| {
        Work::Preloaded(reading(disk, |read| {
            let mut standby = standby.unwrap_or_else(|| Standby::new(&graph, id));
            standby.catch_up(&part, read).map(|()| standby)
        }))
    });
}

/// Gives how many bytes `work` has read too.
fn reading<T>(
    disk: &dyn Disk,
    work: impl FnOnce(ReadSegment<'_>) -> Result<T, StageError>,
) -> Result<(T, u64), Trouble> {
    let (mut damaged, mut bytes) = (None, 0);
    let mut read = |id| {
        let segment = read_segment(disk, id).inspect(|segment| bytes += segment.size_bytes() as u64);
        damaged = matches!(segment, Err(ReadError::Damaged)).then_some(id);
        segment.map_err(|error| StageError(error.to_string()))
    };
    match (catch_unwind(AssertUnwindSafe(|| work(&mut read))), damaged) {
        (Ok(Ok(made)), _) => Ok((made, bytes)),
        (_, Some(id)) => Err(Trouble::Damaged(id)),
        (Ok(Err(error)), None) => Err(Trouble::Other(error.0)),
        (Err(_), None) => Err(Trouble::Other("it panicked".to_owned())),
    }
}
