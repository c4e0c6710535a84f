//! The log, under the two stages, against a model of their checkpoints.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

use garua_record::encoding::decode;
use garua_record::{Batch, Column, Field, FieldType, Schema, Value};
use garua_stage::{MAY_REPEAT, ReadRequest, Resumption, Sink, Source, SourceEvent};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Log, Publisher, Start, Subscriber};
use crate::sink::StreamSink;
use crate::source::StreamSource;
use crate::{Allowance, Budget, Streams};

const SMALL: Budget = Budget { bytes: 1500, drops_oldest: false };

impl Allowance for AtomicU64 {
    fn add(&self, bytes: u64) {
        self.fetch_add(bytes, SeqCst);
    }

    fn subtract(&self, bytes: u64) {
        self.fetch_sub(bytes, SeqCst);
    }

    fn is_spent(&self) -> bool {
        false
    }
}

/// A node with the stream `s`. There is no runtime, so nothing is synced unless a test says so.
struct Home {
    folder: tempfile::TempDir,
    used: Arc<AtomicU64>,
    streams: Arc<Streams>,
}

impl Home {
    fn new() -> Self {
        let (folder, used) = (tempfile::tempdir().unwrap(), Arc::<AtomicU64>::default());
        Self { streams: Streams::open(folder.path(), used.clone()).unwrap(), folder, used }
    }

    fn restart(&mut self) {
        self.used = Arc::default();
        self.streams = Streams::open(self.folder.path(), self.used.clone()).unwrap();
    }

    fn log(&self) -> Arc<Log> {
        self.streams.log("s").unwrap()
    }

    fn segments(&self) -> Vec<PathBuf> {
        let all = fs::read_dir(self.folder.path().join("s.stream")).unwrap().map(|it| it.unwrap().path());
        let mut segments: Vec<_> =
            all.filter(|path| path.extension().is_some_and(|it| it == "log")).collect();
        segments.sort();
        segments
    }

    fn sink(&self, budget: Budget, fence: Option<&[u8]>, held_records: u64) -> StreamSink {
        let mut sink = StreamSink::new(Publisher::new(self.log(), schema(), budget).unwrap());
        let present = sink.fence().unwrap().unwrap().position;
        let how = Resumption { replays: true, is_elsewhere: false, held_records };
        sink.resume(fence.unwrap_or(&present), how).unwrap();
        sink
    }

    fn source(&self, name: &str, start: Start, position: Option<&[u8]>) -> StreamSource {
        let position = position.map(|bytes| decode(bytes).unwrap());
        StreamSource::new(Subscriber::new(self.log(), name, start, position).unwrap(), schema(), true)
    }
}

fn schema() -> Schema {
    Schema::new([Field::new("n", FieldType::Int)])
}

/// Each record's time is its value.
fn batch(values: std::ops::Range<i64>) -> Batch {
    Batch::new(
        vec![Column::from_values(FieldType::Int, values.clone().map(Value::Int))],
        Vec::from_iter(values),
    )
}

fn has_room(sink: &mut StreamSink) -> bool {
    sink.poll_flush(&mut Context::from_waker(Waker::noop())).map(Result::unwrap).is_ready()
}

fn read(source: &mut StreamSource, max_records: usize) -> Vec<i64> {
    let request = ReadRequest { max_records, partition: None, peek: false, due: 0, spacing: 0.0 };
    let event = source.poll_read(&mut Context::from_waker(Waker::noop()), &request).map(Result::unwrap);
    let Poll::Ready(SourceEvent::Records(records)) = event else { return Vec::new() };
    let times = source.take_stamps().unwrap().times.to_vec();
    assert_eq!(records.columns, [Column::from_values(FieldType::Int, times.iter().copied().map(Value::Int))]);
    times
}

fn read_all(source: &mut StreamSource) -> Vec<i64> {
    std::iter::repeat_with(|| read(source, 1000)).take_while(|values| !values.is_empty()).flatten().collect()
}

#[derive(Clone, Debug)]
enum Step {
    /// The publisher commits a checkpoint that holds this many more records.
    Hold(i64),
    Write(i64),
    Tend,
    Read(usize, usize),
    Commit(usize),
    /// The subscriber restarts from its latest checkpoint, or from the one before.
    Restart(usize, bool),
    /// Of the bytes that were not synced, this share in 256 stays. The rest is cut off, or else spoilt.
    PowerCut(u8, bool),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => (1..400_i64).prop_map(Step::Hold),
        8 => (1..60_i64).prop_map(Step::Write),
        2 => Just(Step::Tend),
        8 => (0..2_usize, 1..80_usize).prop_map(|(who, most)| Step::Read(who, most)),
        5 => (0..2_usize).prop_map(Step::Commit),
        1 => (0..2_usize, any::<bool>()).prop_map(|(who, falls_back)| Step::Restart(who, falls_back)),
        2 => (any::<u8>(), any::<bool>()).prop_map(|(share, spoils)| Step::PowerCut(share, spoils)),
    ];
    proptest::collection::vec(step, 1..120)
}

struct Reader {
    source: StreamSource,
    /// The value that it must get next, unless it is told of a loss.
    next: i64,
    /// The latest last.
    checkpoints: [(Vec<u8>, i64); 2],
}

struct World {
    home: Home,
    budget: Budget,
    sink: StreamSink,
    /// The publisher's checkpoint, and how far it has written what that holds.
    fence: Vec<u8>,
    held: std::ops::Range<i64>,
    written: i64,
    readers: Vec<Reader>,
    /// The last segment, and its length when it was last synced.
    synced: Option<(PathBuf, u64)>,
}

impl World {
    fn new(budget: Budget) -> Self {
        let home = Home::new();
        let mut sink = home.sink(budget, None, 0);
        let reader = |who: usize| {
            let source = home.source(&who.to_string(), Start::Oldest, None);
            Reader { checkpoints: [(source.position(), 0), (source.position(), 0)], source, next: 0 }
        };
        let (readers, fence) = ((0..2).map(reader).collect(), sink.fence().unwrap().unwrap().position);
        Self { home, budget, sink, fence, held: 0..0, written: 0, readers, synced: None }
    }

    fn tail(&self) -> Option<(PathBuf, u64)> {
        self.home.segments().pop().map(|path| (path.clone(), path.metadata().unwrap().len()))
    }

    fn take(&mut self, step: &Step) {
        match *step {
            Step::Hold(more) => {
                let fence = self.sink.fence().unwrap().unwrap();
                (fence.settle)().unwrap();
                (self.fence, self.held) = (fence.position, self.written..self.held.end + more);
            }
            Step::Write(most) if has_room(&mut self.sink) => {
                let end = self.held.end.min(self.written + most);
                self.sink.write(&batch(self.written..end)).unwrap();
                self.sink.advance(end);
                self.written = end;
            }
            Step::Write(_) => {}
            Step::Tend => self.home.streams.tend(),
            Step::Read(who, most) => {
                let Reader { source, next, .. } = &mut self.readers[who];
                let (values, missed) = (read(source, most), source.take_missed());
                assert!(missed == 0 || self.budget.drops_oldest);
                *next += missed as i64;
                assert_eq!(values, Vec::from_iter(*next..*next + values.len() as i64));
                *next += values.len() as i64;
                assert!(source.watermark() <= Some(*next));
            }
            Step::Commit(who) => {
                let Reader { source, next, checkpoints } = &mut self.readers[who];
                source.checkpoint();
                source.commit();
                *checkpoints = [checkpoints[1].clone(), (source.position(), *next)];
            }
            Step::Restart(who, falls_back) => self.restart(who, falls_back),
            Step::PowerCut(share, spoils) => self.cut_power(share, spoils),
        }
        let log = self.home.log();
        if matches!(&*log.head.lock(), head if head.synced_end == head.state.end) {
            self.synced = self.tail();
        }
        let on_disk: u64 = self.home.segments().iter().map(|path| path.metadata().unwrap().len()).sum();
        assert_eq!(self.home.used.load(SeqCst), on_disk);
        assert!(on_disk < 2 * self.budget.bytes);
    }

    fn restart(&mut self, who: usize, falls_back: bool) {
        let reader = &mut self.readers[who];
        let (position, next) = reader.checkpoints[usize::from(!falls_back)].clone();
        reader.source = self.home.source(&who.to_string(), Start::Oldest, Some(&position));
        reader.source.commit();
        (reader.checkpoints[1], reader.next) = ((position, next), next);
    }

    fn cut_power(&mut self, share: u8, spoils: bool) {
        if let Some((path, length)) = self.tail() {
            let safe = self.synced.as_ref().filter(|(synced, _)| *synced == path).map_or(0, |it| it.1);
            let kept = safe + (length - safe) * u64::from(share) / 255;
            let file = File::options().write(true).open(path).unwrap();
            match spoils {
                true => file.write_all_at(&vec![0xA5; (length - kept).min(9) as usize], kept).unwrap(),
                false => file.set_len(kept).unwrap(),
            }
        }
        self.home.restart();
        self.sink = self.home.sink(self.budget, Some(&self.fence), (self.held.end - self.held.start) as u64);
        assert_eq!(self.sink.status(), None);
        self.written = self.held.start;
        (0..2).for_each(|who| self.restart(who, false));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn each_record_is_read_once_or_counted_whatever_crashes(steps in steps(), drops_oldest: bool) {
        let mut world = World::new(Budget { drops_oldest, ..SMALL });
        steps.iter().for_each(|step| world.take(step));
        for _ in 0..world.held.end + 1 {
            if world.readers.iter().all(|reader| reader.next == world.held.end) {
                break;
            }
            [Step::Write(60), Step::Tend].iter().for_each(|step| world.take(step));
            for who in 0..2 {
                [Step::Read(who, 80), Step::Commit(who)].iter().for_each(|step| world.take(step));
            }
        }
        for who in 0..2 {
            prop_assert_eq!(world.readers[who].next, world.held.end);
            world.take(&Step::Commit(who));
            world.take(&Step::Commit(who));
            prop_assert!(!world.readers[who].source.awaits_checkpoint());
        }
        world.take(&Step::Tend);
        prop_assert!(world.home.segments().is_empty());
    }
}

#[test]
fn all_is_kept_for_the_first_subscription_and_seen_only_once_synced() {
    let home = Home::new();
    let mut sink = home.sink(SMALL, None, 0);
    sink.write(&batch(0..5)).unwrap();
    home.streams.tend();
    let (mut old, mut new) =
        (home.source("old", Start::Oldest, None), home.source("new", Start::Latest, None));
    sink.advance(7);
    sink.write(&batch(5..9)).unwrap();
    assert_eq!((read_all(&mut old), read_all(&mut new)), (Vec::from_iter(0..5), vec![]));
    assert_eq!(old.watermark(), Some(i64::MIN));
    home.streams.tend();
    assert_eq!((read_all(&mut new), new.watermark()), (Vec::from_iter(5..9), Some(7)));
}

#[test]
fn records_stay_until_no_checkpoint_can_fall_back_on_them() {
    let home = Home::new();
    home.sink(SMALL, None, 0).write(&batch(0..5)).unwrap();
    let mut source = home.source("a", Start::Oldest, None);
    source.commit();
    assert_eq!(read_all(&mut source).len(), 5);
    for is_kept in [true, false] {
        source.checkpoint();
        source.commit();
        home.streams.tend();
        assert_eq!([!home.segments().is_empty(), source.awaits_checkpoint()], [is_kept; 2]);
    }
}

#[test]
fn damaged_records_are_passed_over_and_counted_and_their_numbers_stay_used() {
    let mut home = Home::new();
    let mut sink = home.sink(Budget::default(), None, 0);
    let mut ends = Vec::new();
    for start in [0, 10, 20, 30] {
        sink.write(&batch(start..start + 10)).unwrap();
        ends.push(home.used.load(SeqCst));
    }
    sink.advance(40);
    home.streams.tend();
    let file = File::options().write(true).open(&home.segments()[0]).unwrap();
    // The payload of the second batch, and the header of the last.
    file.write_all_at(&[0xFF], ends[1] - 1).and_then(|()| file.write_all_at(&[0xFF], ends[2])).unwrap();
    home.restart();
    home.sink(Budget::default(), None, 0).write(&batch(40..45)).unwrap();
    let mut source = home.source("a", Start::Oldest, None);
    assert_eq!(read_all(&mut source), Vec::from_iter((0..10).chain(20..30).chain(40..45)));
    assert_eq!(source.take_missed(), 20);
}

#[test]
fn a_publisher_that_falls_back_says_so_and_one_that_is_replaced_can_write_no_more() {
    let home = Home::new();
    let mut old = home.sink(SMALL, None, 0);
    let fence = old.fence().unwrap().unwrap().position;
    old.write(&batch(0..5)).unwrap();
    let mut new = home.sink(SMALL, Some(&fence), 3);
    assert!(old.write(&batch(5..6)).unwrap_err().0.contains("another sink"));
    new.write(&batch(0..6)).unwrap();
    assert!(new.status().unwrap().starts_with(MAY_REPEAT));
    assert_eq!(read_all(&mut home.source("a", Start::Oldest, None)), [0, 1, 2, 3, 4, 3, 4, 5]);
}

#[test]
fn a_stream_with_a_damaged_state_says_so_and_can_be_deleted() {
    let mut home = Home::new();
    home.sink(SMALL, None, 0).write(&batch(0..5)).unwrap();
    fs::write(home.folder.path().join("s.stream/state"), [7; 80]).unwrap();
    home.restart();
    assert!(home.streams.survey()["s"].as_ref().unwrap_err().contains("`state` is damaged"));
    assert_eq!([home.streams.delete("s"), home.streams.delete("s")], [Ok(true), Ok(false)]);
    assert!(home.streams.delete("../s").unwrap_err().contains("letters"));
}
