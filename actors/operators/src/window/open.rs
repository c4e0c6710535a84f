//! One key's open windows, in the order of their starts.
//!
//! A key usually has a few, and they lie with their totals in one flat *run*. A run that is full splits in
//! two, so no step moves more than a run, however many windows are open and in whatever order they come.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;
use std::iter::{once, repeat_n};

use garua_record::encoding::MAX_ENCODED_BYTES;
use garua_stage::{Entry, Output, prefetch};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::closed::ClosedWindows;
use super::{Span, Summary};
use crate::aggregate::{Room, Shape, Slot, Totals, TotalsMut};

const RUN_WINDOWS: usize = 32;

/// A window's start and end come before its totals.
const BOUND_WORDS: usize = 2;

/// Two windows of a few aggregates need no allocation, which is what most of very many keys have.
const INLINE_WORDS: usize = 16;

/// A key moves between nodes as one encoded value, so its windows must stay well within the limit on those.
const MAX_KEY_BYTES: usize = MAX_ENCODED_BYTES / 2;

/// How many emptied collections are kept for the next keys that open a window.
const MAX_SPARES: usize = 4096;

/// No two have the same start, and one that starts later does not end earlier.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OpenWindows {
    /// Empty only if there is no window at all.
    first: Run,
    /// None is empty. Each is listed under a time that is after every start in the runs before it, and not
    /// after any of its own.
    later: BTreeMap<i64, Run>,
    len: usize,
    #[serde(skip)]
    room: Room,
}

#[derive(Default, Serialize, Deserialize)]
struct Run {
    len: usize,
    words: SmallVec<[u64; INLINE_WORDS]>,
    texts: Vec<Slot>,
}

impl OpenWindows {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn fetch(&self) {
        if self.first.words.spilled() {
            prefetch(self.first.words.as_slice());
        }
    }

    pub(super) fn sketch_bytes(&self) -> usize {
        once(&self.first).chain(self.later.values()).flat_map(|run| &run.texts).map(Slot::sketch_bytes).sum()
    }

    /// Refuses to let the sketches of all these windows grow by `bytes`, if that would pass their limit.
    pub(super) fn make_room(&mut self, bytes: usize) -> Result<(), String> {
        let mut room = self.room;
        room.take(bytes, || self.sketch_bytes())?;
        self.room = room;
        Ok(())
    }

    /// The totals of just this window, if it is open.
    pub(super) fn find(&self, span: Span, shape: Shape) -> Option<Totals<'_>> {
        self.last_before(span.start + 1, shape).filter(|(found, _)| *found == span).map(|(_, totals)| totals)
    }

    /// The last window that starts before `limit`.
    pub(super) fn last_before(&self, limit: i64, shape: Shape) -> Option<(Span, Totals<'_>)> {
        let mut runs = self.later.range(..limit).rev().map(|(_, run)| run).chain(once(&self.first));
        runs.find_map(|run| Some(run.window(run.count_before(limit, shape).checked_sub(1)?, shape)))
    }

    /// The totals of the window that starts with `span`. It is opened if need be, and lengthened to its end.
    #[inline(always)]
    pub(super) fn open(&mut self, span: Span, shape: Shape) -> TotalsMut<'_> {
        if !self.later.is_empty() || self.first.len >= RUN_WINDOWS {
            return self.open_among_many(span, shape);
        }
        self.first.open(span, shape, &mut self.len)
    }

    #[inline(never)]
    fn open_among_many(&mut self, span: Span, shape: Shape) -> TotalsMut<'_> {
        let run = run_for(&mut self.first, &mut self.later, span.start);
        if run.len >= RUN_WINDOWS {
            let half = run.split_off(run.len / 2, shape);
            self.later.insert(half.start(0, shape), half);
        }
        run_for(&mut self.first, &mut self.later, span.start).open(span, shape, &mut self.len)
    }

    /// Removes the window that has this start.
    pub(super) fn remove(&mut self, start: i64, shape: Shape) {
        self.len -= 1;
        let Some((&listed, run)) = self.later.range_mut(..=start).next_back() else {
            self.first.remove(self.first.count_before(start, shape), shape);
            return self.refill_first();
        };
        run.remove(run.count_before(start, shape), shape);
        if run.len == 0 {
            self.later.remove(&listed);
        }
    }

    #[inline]
    pub(super) fn earliest(&self, shape: Shape) -> Option<(Span, Totals<'_>)> {
        (self.first.len > 0).then(|| self.first.window(0, shape))
    }

    #[inline]
    pub(super) fn remove_earliest(&mut self, shape: Shape) {
        self.len -= 1;
        self.first.remove(0, shape);
        self.refill_first();
    }

    #[inline]
    fn refill_first(&mut self) {
        if self.first.len == 0
            && let Some((_, next)) = self.later.pop_first()
        {
            self.first = next;
        }
    }
}

fn run_for<'a>(first: &'a mut Run, later: &'a mut BTreeMap<i64, Run>, start: i64) -> &'a mut Run {
    later.range_mut(..=start).next_back().map_or(first, |(_, run)| run)
}

#[inline]
fn stride(shape: Shape) -> usize {
    BOUND_WORDS + shape.words
}

impl Run {
    #[inline]
    fn start(&self, position: usize, shape: Shape) -> i64 {
        self.words[position * stride(shape)] as i64
    }

    /// How many windows start before `limit`. Which one a record falls in is hard to predict, so the search
    /// does not branch on it.
    #[inline]
    fn count_before(&self, limit: i64, shape: Shape) -> usize {
        let (words, mut base, mut size) = (self.words.as_slice(), 0, self.len);
        let is_before = |position: usize| (words[position * stride(shape)] as i64) < limit;
        while size > 1 {
            let half = size / 2;
            base = select_unpredictable(is_before(base + half), base + half, base);
            size -= half;
        }
        if size == 0 { 0 } else { base + usize::from(is_before(base)) }
    }

    #[inline]
    fn window(&self, position: usize, shape: Shape) -> (Span, Totals<'_>) {
        let (bounds, words) = self.words[position * stride(shape)..][..stride(shape)].split_at(BOUND_WORDS);
        let texts = &self.texts[position * shape.texts..][..shape.texts];
        (Span { start: bounds[0] as i64, end: bounds[1] as i64 }, Totals { words, texts })
    }

    /// Counts a new window in `all_windows`.
    #[inline(always)]
    fn open(&mut self, span: Span, shape: Shape, all_windows: &mut usize) -> TotalsMut<'_> {
        let position = self.count_before(span.start, shape);
        let at = position * stride(shape);
        if self.words.get(at) != Some(&(span.start as u64)) {
            self.insert(position, span, shape);
            *all_windows += 1;
        }
        let (bounds, words) = self.words[at..].split_at_mut(BOUND_WORDS);
        bounds[1] = span.end.max(bounds[1] as i64) as u64;
        TotalsMut { words, texts: &mut self.texts[position * shape.texts..] }
    }

    #[inline(never)]
    fn insert(&mut self, position: usize, span: Span, shape: Shape) {
        let (at, old_len) = (position * stride(shape), self.words.len());
        self.words.extend(repeat_n(0, stride(shape)));
        if at < old_len {
            self.words.copy_within(at..old_len, at + stride(shape));
            self.words[at..][..stride(shape)].fill(0);
        }
        (self.words[at], self.words[at + 1]) = (span.start as u64, span.end as u64);
        if shape.texts > 0 {
            let at = position * shape.texts;
            self.texts.splice(at..at, repeat_n(Slot::default(), shape.texts));
        }
        self.len += 1;
    }

    #[inline]
    fn remove(&mut self, position: usize, shape: Shape) {
        self.words.copy_within((position + 1) * stride(shape).., position * stride(shape));
        self.words.truncate(self.words.len() - stride(shape));
        if shape.texts > 0 {
            self.texts.drain(position * shape.texts..(position + 1) * shape.texts);
        }
        self.len -= 1;
    }

    fn split_off(&mut self, position: usize, shape: Shape) -> Self {
        let words = self.words.drain(position * stride(shape)..).collect();
        let texts = self.texts.split_off(position * shape.texts);
        // Windows mostly open in order, and then this half never grows again.
        self.words.shrink_to_fit();
        self.texts.shrink_to_fit();
        Self { len: std::mem::replace(&mut self.len, position) - position, words, texts }
    }
}

/// What time windows and sessions do alike: they bound a key's open windows, and close them as they end.
pub(super) struct Lifecycle {
    pub(super) shape: Shape,
    pub(super) max_open: usize,
    pub(super) closed: ClosedWindows,
    /// A key whose windows have all closed often comes back, and should then need no allocation.
    spares: Vec<OpenWindows>,
}

impl Lifecycle {
    pub(super) fn new(summary: &Summary, closed: ClosedWindows) -> Self {
        let shape = summary.aggregates.shape();
        let window_bytes = stride(shape) * size_of::<u64>() + shape.texts * size_of::<Slot>();
        Self { shape, max_open: MAX_KEY_BYTES / window_bytes, closed, spares: Vec::new() }
    }

    pub(super) fn too_many_open(&self) -> String {
        let limit = self.max_open;
        format!("its key would pass the limit of {limit} open windows; lengthen them, or lower `lateness`")
    }

    /// Readies a key's windows for a record that is about to open one.
    #[inline]
    pub(super) fn prepare(&mut self, windows: &mut OpenWindows) {
        if windows.is_empty()
            && let Some(spare) = self.spares.pop()
        {
            *windows = OpenWindows { room: windows.room, ..spare };
        }
    }

    /// Closes the key's windows that end by `time`, and waits for the next or forgets the key.
    #[inline]
    pub(super) fn close(&mut self, time: i64, mut entry: Entry<'_, OpenWindows>, output: &mut Output) {
        while let Some((span, totals)) = entry.earliest(self.shape) {
            if span.end > time {
                return entry.wake_at(span.end);
            }
            self.closed.push(entry.key(), span, span.end - 1, totals, output);
            entry.remove_earliest(self.shape);
        }
        if self.spares.len() < MAX_SPARES && (entry.first.words.spilled() || self.shape.texts > 0) {
            self.spares.push(std::mem::take(&mut *entry));
        }
        entry.remove();
    }
}
