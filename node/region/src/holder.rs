//! What a node has on its disk of one region, beside segments: its ledger, and the manifests that it holds.

use std::io;
use std::sync::Arc;

use garua_instance::{Epoch, SegmentId};
use garua_record::time::SECOND;
use serde::{Deserialize, Serialize};

use crate::disk::{self, seal};
use crate::effect::{self, Context};
use crate::message::Offer;
use crate::segment_set::SegmentSet;
use crate::stock::Stock;
use crate::{CheckpointId, Disk, FileName, Manifest, ReadError, Term};

/// More steps than a leader can have taken since its latest checkpoint.
const STEPS_LEFT_OUT: u32 = 1 << 16;

const RETRY_AFTER: i64 = SECOND;

/// What a node must not forget, even if it holds nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(crate) term: Term,
    /// As a leader, it has used no later step.
    pub(crate) step: u32,
    /// As this term's leader, it commits nothing without the candidate.
    pub(crate) needs_candidate: bool,
}

pub(crate) struct Holder {
    pub(crate) ledger: Ledger,
    saved: Option<Ledger>,
    /// What the leader wants held.
    target: Option<Held>,
    /// The segments that the leader lets it do without.
    pub(crate) excused: SegmentSet,
    latest: Option<Held>,
    /// The parent of the latest, in case that cannot be read.
    before: Option<Held>,
    /// The serials of all its manifest files, rising, and of those that are damaged.
    files: Vec<u64>,
    damaged: Vec<u64>,
    /// It does one job at a time. This has the manifest that the job writes, if any.
    job: Option<Option<Held>>,
    problem: Option<(String, i64)>,
}

#[derive(Clone)]
struct Held {
    manifest: Arc<Manifest>,
    segments: Arc<SegmentSet>,
    serial: u64,
}

pub(crate) enum Outcome {
    Ledger(Ledger),
    /// Its files are now just the one that the job wrote, if any, and that one's parent.
    Manifests,
    Failed(String),
}

impl Held {
    fn new(manifest: Arc<Manifest>, serial: u64) -> Self {
        Self { segments: Arc::new(manifest.segments()), manifest, serial }
    }
}

impl Holder {
    /// `files` are the serials of the region's manifests.
    pub(crate) fn open(
        disk: &dyn Disk,
        region: u32,
        term: &Term,
        has_ledger: bool,
        mut files: Vec<u64>,
    ) -> io::Result<Self> {
        files.sort_unstable();
        let (mut whole, mut damaged) = (Vec::new(), Vec::new());
        for &serial in &files {
            match read_if_whole(disk, FileName::Manifest { region, serial })? {
                Some(manifest) => whole.push(Held::new(Arc::new(manifest), serial)),
                None => damaged.push(serial),
            }
        }
        let latest = whole.pop();
        let parent = latest.as_ref().and_then(|latest| latest.manifest.parent);
        let before =
            whole.iter().rposition(|held| Some(held.manifest.id) == parent).map(|at| whole.remove(at));
        // A crash has kept these from being removed.
        for Held { serial, .. } in whole {
            if disk.remove(FileName::Manifest { region, serial }).is_ok() {
                files.retain(|other| *other != serial);
            }
        }

        let saved: Option<Ledger> = read_if_whole(disk, FileName::Ledger { region })?;
        if has_ledger && saved.is_none() {
            tracing::warn!("the ledger of region {region} is damaged, and is written anew");
        }
        let ledger = saved.clone().unwrap_or_else(|| {
            let is_lost = has_ledger || !files.is_empty();
            let step = latest.as_ref().map_or(0, |latest| latest.manifest.id.epoch.step);
            Ledger {
                term: term.clone(),
                step: step.saturating_add(u32::from(is_lost) * STEPS_LEFT_OUT),
                needs_candidate: is_lost,
            }
        });
        let mut holder = Self { ledger, saved, latest, before, files, damaged, ..Self::new(term) };
        holder.accept(term);
        Ok(holder)
    }

    /// For a region of which the disk has nothing.
    pub(crate) fn new(term: &Term) -> Self {
        Self {
            ledger: Ledger { term: term.clone(), step: 0, needs_candidate: false },
            saved: None,
            target: None,
            excused: SegmentSet::default(),
            latest: None,
            before: None,
            files: Vec::new(),
            damaged: Vec::new(),
            job: None,
            problem: None,
        }
    }

    /// Whether one of its manifests names the segment.
    pub(crate) fn names(&self, id: SegmentId) -> bool {
        self.latest.iter().chain(&self.before).any(|held| held.segments.contains(id))
    }

    /// Takes a later term on.
    pub(crate) fn accept(&mut self, term: &Term) {
        if term.number > self.ledger.term.number {
            self.target.take_if(|_| term.leader != self.ledger.term.leader);
            (self.ledger.term, self.ledger.needs_candidate) = (term.clone(), false);
        }
    }

    /// Says whether the ledger was behind `used`, as it can be after it and the manifests were damaged.
    pub(crate) fn leap_past(&mut self, used: Epoch) -> bool {
        let is_behind = used.term == self.ledger.term.number && used.step >= self.ledger.step;
        let step = used.step.checked_add(STEPS_LEFT_OUT).filter(|_| is_behind);
        step.inspect(|step| self.ledger.step = *step).is_some()
    }

    pub(crate) fn saved_ledger(&self) -> Option<&Ledger> {
        self.saved.as_ref()
    }

    pub(crate) fn has_files(&self) -> bool {
        self.saved.is_some() || !self.files.is_empty()
    }

    /// Its disk is as it seems.
    pub(crate) fn is_settled(&self) -> bool {
        self.job.is_none() && self.saved.as_ref() == Some(&self.ledger)
    }

    pub(crate) fn aim_at(&mut self, manifest: Option<Arc<Manifest>>) {
        self.target = manifest.map(|manifest| Held::new(manifest, 0));
    }

    pub(crate) fn offer(&self) -> Offer {
        let is_second_best = self.damaged.last() > self.latest.as_ref().map(|latest| &latest.serial);
        Offer { manifest: self.latest.as_ref().map(|latest| latest.manifest.clone()), is_second_best }
    }

    /// The parent of `manifest`, if it has it and that does without `lost`.
    pub(crate) fn parent_without(&self, manifest: &Manifest, lost: SegmentId) -> Option<&Manifest> {
        let mut held = self.latest.iter().chain(&self.before);
        let parent =
            held.find(|held| Some(held.manifest.id) == manifest.parent && !held.segments.contains(lost));
        parent.map(|held| &*held.manifest)
    }

    pub(crate) fn problem(&self) -> Option<&String> {
        self.problem.as_ref().map(|(cause, _)| cause)
    }

    pub(crate) fn target(&self) -> Option<&Manifest> {
        self.target.as_ref().map(|target| &*target.manifest)
    }

    pub(crate) fn wanted(&self) -> Option<&SegmentSet> {
        self.target.as_ref().map(|target| &*target.segments)
    }

    /// `None` while it does not know, because its latest manifest is damaged.
    pub(crate) fn kept(&self) -> Option<SegmentSet> {
        let mut kept = SegmentSet::default();
        let held = [&self.target, &self.latest, &self.before].into_iter().chain(&self.job);
        held.flatten().for_each(|held| kept.add(&held.segments));
        (!self.offer().is_second_best).then_some(kept)
    }

    /// The checkpoint that it was told to hold, if it does.
    pub(crate) fn holds(&self, stock: &Stock) -> Option<CheckpointId> {
        let id = self.target.as_ref()?.manifest.id;
        let has_term = self.saved.as_ref().is_some_and(|saved| saved.term.leader == self.ledger.term.leader);
        let is_replacing = self.job.as_ref().is_some_and(Option::is_some);
        (has_term && !is_replacing && self.is_latest(id) && self.has_all_segments(stock)).then_some(id)
    }

    /// It lacks about what one checkpoint adds, or less.
    pub(crate) fn is_close(&self, stock: &Stock) -> bool {
        let is_close =
            |target: &Held| stock.lacks(&target.segments).nth(2 + 2 * target.manifest.parts.len()).is_none();
        self.target.as_ref().is_some_and(is_close)
    }

    fn is_latest(&self, id: CheckpointId) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.manifest.id == id) && !self.offer().is_second_best
    }

    fn has_all_segments(&self, stock: &Stock) -> bool {
        let is_excused = |id| self.excused.contains(id);
        self.target.as_ref().is_some_and(|target| stock.lacks(&target.segments).all(is_excused))
    }

    pub(crate) fn poll(&mut self, stock: &Stock, context: &mut Context<'_>) {
        if self.job.is_some() || self.problem.as_ref().is_some_and(|(_, at)| context.now < at + RETRY_AFTER) {
            return;
        }
        let region = context.region as u32;
        if !self.is_settled() {
            let ledger = self.ledger.clone();
            self.job = Some(None);
            return run(context, move |disk| {
                disk.write(FileName::Ledger { region }, &seal(&ledger)).map(|()| Outcome::Ledger(ledger))
            });
        }
        let next = self
            .target
            .as_ref()
            .filter(|target| !self.is_latest(target.manifest.id) && self.has_all_segments(stock));
        let next = next
            .map(|target| Held { serial: self.files.last().map_or(0, |last| last + 1), ..target.clone() });
        if next.is_none() && (self.files.is_empty() || !self.is_relieved(context)) {
            return;
        }
        let parent = next.as_ref().and_then(|next| self.parent_of(next)).map(|parent| parent.serial);
        let obsolete: Vec<u64> =
            self.files.iter().copied().filter(|serial| Some(*serial) != parent).collect();
        let (written, damaged) = (next.clone(), self.damaged.clone());
        self.job = Some(next);
        run(context, move |disk| {
            if let Some(Held { manifest, serial, .. }) = written {
                disk.write(FileName::Manifest { region, serial }, &seal(&manifest))?;
            }
            for serial in obsolete {
                let name = FileName::Manifest { region, serial };
                if let Err(error) =
                    if damaged.contains(&serial) { disk.set_aside(name) } else { disk.remove(name) }
                {
                    tracing::warn!("cannot remove an old checkpoint: {error}");
                }
            }
            Ok(Outcome::Manifests)
        });
    }

    /// Two other nodes hold the region, or it has no stage any more.
    fn is_relieved(&self, context: &Context<'_>) -> bool {
        let term = &self.ledger.term;
        term.deputy.is_some() && term.keepers().all(|keeper| keeper != context.me())
            || context.editions.is_vacant(context.region)
    }

    fn parent_of(&self, child: &Held) -> Option<&Held> {
        self.latest.iter().chain(&self.before).find(|held| Some(held.manifest.id) == child.manifest.parent)
    }

    pub(crate) fn finish(&mut self, outcome: Outcome, now: i64) {
        let written = self.job.take().flatten();
        self.problem = None;
        match outcome {
            Outcome::Ledger(ledger) => self.saved = Some(ledger),
            Outcome::Manifests => {
                self.before = written.as_ref().and_then(|written| self.parent_of(written)).cloned();
                self.latest = written;
                self.files = self.before.iter().chain(&self.latest).map(|held| held.serial).collect();
                self.damaged.clear();
            }
            Outcome::Failed(cause) => self.problem = Some((cause, now)),
        }
    }
}

fn run(context: &mut Context<'_>, work: impl FnOnce(&dyn Disk) -> io::Result<Outcome> + Send + 'static) {
    context.run(|disk| {
        effect::Outcome::Holder(work(disk).unwrap_or_else(|error| Outcome::Failed(error.to_string())))
    });
}

fn read_if_whole<T: serde::de::DeserializeOwned>(disk: &dyn Disk, name: FileName) -> io::Result<Option<T>> {
    match disk::read(disk, name) {
        Ok(value) => Ok(Some(value)),
        Err(ReadError::Damaged) => Ok(None),
        Err(error) => Err(io::Error::other(error)),
    }
}
