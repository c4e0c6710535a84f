//! The target's side of a move. It loads each checkpoint of the instance, which runs on meanwhile, and at the
//! handover adds what has changed since the last.

use std::collections::BTreeMap;

use garua_instance::{Chunk, Instance, InstanceId, Standby};
use garua_record::time::SECOND;

use super::building::{self, Base, Recipe, Trouble};
use super::slot::Slot;
use crate::Location;
use crate::effect::Context;
use crate::message::{MoveProgress, Moving};
use crate::segment_set::SegmentSet;
use crate::stock::Stock;

/// How long it waits for a connection to the host, and for those to the instance's neighbours.
const HOST_TIMEOUT: i64 = 10 * SECOND;
const NEIGHBOURS_TIMEOUT: i64 = 2 * SECOND;

/// If nobody has a segment for this long, that is not just because a later checkpoint has replaced it.
const LOST_TIMEOUT: i64 = 5 * SECOND;

pub(super) struct Arrival {
    instance: InstanceId,
    pub(super) location: Location,
    began_at: i64,
    is_connected: bool,
    /// The latest checkpoint, and since when.
    latest: Option<(Base, i64)>,
    /// The one in memory, or on its way there while `standby` is away.
    loaded: Option<Base>,
    standby: Option<Standby>,
    is_busy: bool,
    parcels: BTreeMap<u32, Vec<Chunk>>,
    parcel_count: Option<u32>,
    state_bytes: u64,
    end: Option<MoveProgress>,
}

impl Arrival {
    pub(super) fn begin(moving: &Moving, context: &Context<'_>) -> Self {
        Self {
            instance: moving.instance,
            location: moving.to.clone(),
            began_at: context.now,
            is_connected: false,
            latest: None,
            loaded: None,
            standby: None,
            is_busy: false,
            parcels: BTreeMap::new(),
            parcel_count: None,
            state_bytes: 0,
            end: None,
        }
    }

    /// Says whether it has begun to build the instance.
    pub(super) fn poll(
        &mut self,
        moving: &Moving,
        committed: u64,
        may_open: bool,
        stock: &Stock,
        context: &mut Context<'_>,
    ) -> bool {
        if self.end.is_some() {
            return false;
        }
        if let Some(part) =
            moving.part.as_ref().filter(|_| self.latest.as_ref().is_none_or(|(it, _)| it.number != committed))
        {
            let base =
                Base { number: committed, part: part.clone(), is_elsewhere: false, has_fallen_back: false };
            self.latest = Some((base, context.now));
        }
        self.warm_up(moving, context);
        let Some((latest, since)) = self.latest.as_ref().filter(|_| !self.is_busy) else { return false };
        if self.loaded.as_ref().is_none_or(|loaded| loaded.number != latest.number) {
            let wanted = SegmentSet::of([latest.part.state()]);
            if stock.lacks(&wanted).next().is_none() {
                (self.loaded, self.is_busy) = (Some(latest.clone()), true);
                building::preload(
                    self.instance,
                    &self.location,
                    self.standby.take(),
                    latest.part.clone(),
                    context,
                );
            } else if let Some(problem) = stock.problem() {
                self.refuse(format!("cannot store the state: {problem}"));
            } else if context.now > since + LOST_TIMEOUT && stock.lacks(&wanted).any(|id| stock.is_lost(id)) {
                self.refuse("a file of the checkpoint is damaged on every holder".to_owned());
            }
            return false;
        }
        // The host departs only once this checkpoint is reported as loaded, and none follows it.
        let is_complete = self.parcel_count == Some(self.parcels.len() as u32);
        let Some(standby) = self.standby.take_if(|_| is_complete && may_open) else { return false };
        let chunks: Vec<Chunk> = std::mem::take(&mut self.parcels).into_values().flatten().collect();
        self.state_bytes += chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum::<u64>();
        self.is_busy = true;
        building::build(
            self.instance,
            &self.location,
            Recipe::Arrive(latest.clone(), standby, chunks),
            context,
        );
        true
    }

    fn warm_up(&mut self, moving: &Moving, context: &Context<'_>) {
        let waited = context.now - self.began_at;
        let is_linked = |node| node == context.me() || context.links.contains(node);
        let mut neighbours =
            self.instance.neighbours(&context.setting.graph).filter_map(|id| context.locations.get(&id));
        self.is_connected = self.is_connected
            || is_linked(&moving.from)
                && (waited > NEIGHBOURS_TIMEOUT || neighbours.all(|at| is_linked(&at.node)));
        if !self.is_connected && waited > HOST_TIMEOUT {
            self.refuse(format!("it cannot reach node `{}`", moving.from));
        }
    }

    fn refuse(&mut self, cause: String) {
        self.end = Some(MoveProgress::Refused(format!("node `{}`: {cause}", self.location.node)));
    }

    pub(super) fn preload(&mut self, loaded: Result<(Standby, u64), Trouble>) {
        self.is_busy = false;
        match loaded {
            Ok((standby, bytes)) => {
                (self.standby, self.state_bytes) = (Some(standby), self.state_bytes + bytes)
            }
            Err(Trouble::Damaged(_)) => self.loaded = None,
            Err(Trouble::Other(cause)) => self.refuse(cause),
        }
    }

    pub(super) fn take_parcel(&mut self, index: u32, count: u32, chunks: Vec<Chunk>) {
        if self.standby.is_some() && index < count {
            self.parcel_count = Some(count);
            self.parcels.insert(index, chunks);
        }
    }

    pub(super) fn arrive(
        &mut self,
        built: Result<Box<Instance>, Trouble>,
        context: &mut Context<'_>,
    ) -> Option<Slot> {
        match built {
            Ok(instance) => {
                let mut slot = Slot::from_base(self.instance, self.location.clone(), self.loaded.take());
                slot.adopt(instance, context);
                (self.latest, self.end) =
                    (None, Some(MoveProgress::Arrived { state_bytes: self.state_bytes }));
                return Some(slot);
            }
            Err(Trouble::Other(cause)) => self.refuse(cause),
            Err(Trouble::Damaged(_)) => self.refuse("the state is damaged".to_owned()),
        }
        None
    }

    pub(super) fn add_wanted(&self, wanted: &mut SegmentSet) {
        let loading = self.loaded.iter().filter(|_| self.is_busy);
        wanted.add(&SegmentSet::of(
            self.latest.iter().map(|(base, _)| base).chain(loading).map(|base| base.part.state()),
        ));
    }

    pub(super) fn progress(&self) -> Option<(u32, MoveProgress)> {
        let loaded = self.loaded.as_ref().filter(|_| self.is_connected && !self.is_busy);
        Some((
            self.location.moves,
            self.end.clone().or(loaded.map(|base| MoveProgress::Loaded(base.number)))?,
        ))
    }
}
