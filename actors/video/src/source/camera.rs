//! A live camera. A thread reads it at its own pace, and connects again whenever it is lost.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use garua_record::Image;
use garua_record::suggest::printable;
use garua_record::time::{self, SECOND, format_rfc3339};
use garua_stage::{Host, StageError};
use parking_lot::Mutex;

use super::address::{Address, Connection};
use super::ffmpeg::{Decoder, Stop};
use super::thinning::Thinning;
use super::timing::Timing;
use super::{Frames, Next};

/// As many frames may wait as fit in so many bytes, within these bounds.
const WAITING_BYTES: usize = 64 << 20;
const WAITING_FRAMES: [usize; 2] = [4, 12];
/// Further news of its going and coming is only logged, while none is read.
const WAITING_NOTICES: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const GLANCE: Duration = Duration::from_millis(100);
const MAX_CAUSE_CHARS: usize = 300;

pub(super) struct Camera {
    /// Until the first read.
    watcher: Option<Watcher>,
    shared: Arc<Mutex<Shared>>,
    stop: Stop,
    /// Of the frame given last, and how many were left out before it.
    time: i64,
    missed: u64,
}

#[derive(Default)]
struct Shared {
    /// Each with when it came, and how many were left out just before it.
    frames: VecDeque<(Result<Image, String>, i64, u64)>,
    notices: VecDeque<String>,
    status: String,
    waker: Option<Waker>,
}

struct Watcher {
    name: Arc<str>,
    address: Address,
    host: Host,
    /// The least time from one frame to the next, in microseconds.
    spacing: i64,
    shared: Arc<Mutex<Shared>>,
    stop: Stop,
    /// Its last frame's, or when it began. Times rise even where the clock does not.
    last_time: i64,
    /// Since that frame.
    missed: u64,
    is_away: bool,
}

impl Camera {
    pub(super) fn new(name: &Arc<str>, address: &Address, host: &Host, most_fps: Option<f64>) -> Self {
        let status = format!("connecting to {}", address.label());
        let (shared, stop) = (Arc::new(Mutex::new(Shared { status, ..Shared::default() })), Stop::default());
        let watcher = Watcher {
            name: name.clone(),
            address: address.clone(),
            host: host.clone(),
            spacing: most_fps.map_or(0, |fps| (SECOND as f64 / fps) as i64),
            shared: shared.clone(),
            stop: stop.clone(),
            last_time: time::now(),
            missed: 0,
            is_away: false,
        };
        Self { watcher: Some(watcher), shared, stop, time: 0, missed: 0 }
    }
}

impl Frames for Camera {
    fn poll_read(&mut self, task: &mut Context<'_>, _: &mut u64) -> Next {
        if let Some(watcher) = self.watcher.take() {
            (std::thread::Builder::new().name("camera".into()).spawn(|| watcher.watch()))
                .map_err(|error| StageError(format!("cannot start a thread: {error}")))?;
        }
        let mut shared = self.shared.lock();
        if let Some(notice) = shared.notices.pop_front() {
            return Poll::Ready(Ok(Some(Err(notice))));
        }
        let Some((frame, time, missed)) = shared.frames.pop_front() else {
            shared.waker = Some(task.waker().clone());
            return Poll::Pending;
        };
        (self.time, self.missed) = (time, missed);
        Poll::Ready(Ok(Some(frame)))
    }

    fn length(&self) -> Option<u64> {
        None
    }

    fn time(&self) -> Option<i64> {
        Some(self.time)
    }

    fn take_missed(&mut self) -> u64 {
        std::mem::take(&mut self.missed)
    }

    fn status(&self) -> Option<String> {
        Some(self.shared.lock().status.clone())
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

impl Watcher {
    fn watch(mut self) {
        let mut pause = FIRST_PAUSE;
        while !self.is_stopped() {
            let cause = match self.address.resolve(&self.host) {
                Ok(connection) => {
                    let error = self.read(&connection).err();
                    error.map_or("its stream has ended".to_owned(), |error| {
                        connection.conceal(&error.to_string())
                    })
                }
                Err(cause) => cause,
            };
            if self.is_stopped() {
                return;
            }
            let cause = printable(&String::from_iter(cause.chars().take(MAX_CAUSE_CHARS)));
            let words = format!(
                "no frames from {} since {}: {cause}",
                self.address.label(),
                format_rfc3339(self.last_time)
            );
            let is_news = !std::mem::replace(&mut self.is_away, true);
            pause = if is_news { FIRST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
            self.tell(format!("{words}; it keeps trying"), is_news.then_some(words));
            (0..pause.div_duration_f32(GLANCE) as u32)
                .take_while(|_| !self.is_stopped())
                .for_each(|_| std::thread::sleep(GLANCE));
        }
    }

    fn read(&mut self, connection: &Connection) -> io::Result<()> {
        let mut decoder = Decoder::start(&connection.arguments, self.address.patience, &self.stop)?;
        let (from, to) = (format_rfc3339(self.last_time), format_rfc3339(time::now()));
        let gap = std::mem::take(&mut self.is_away)
            .then(|| format!("the camera is back, after a gap from {from} to {to}"));
        self.tell(format!("connected to {}: {}", self.address.label(), decoder.header.shape), gap);
        let (mut thinning, mut timing, mut due) = (Thinning::default(), Timing::default(), 0);
        let room = (WAITING_BYTES / decoder.header.shape.bytes()).clamp(WAITING_FRAMES[0], WAITING_FRAMES[1]);
        while decoder.advance()? {
            let now = timing.of(time::now());
            self.last_time = now.max(self.last_time + 1);
            // A clock that was set back must not hold frames up.
            if (due - 2 * self.spacing..due).contains(&now) {
                continue;
            }
            due = (due + self.spacing).clamp(now + self.spacing / 2, now + self.spacing);
            if !thinning.keeps(self.shared.lock().frames.len(), room) {
                self.missed += 1;
                continue;
            }
            let (frame, mut shared) = (decoder.frame(), self.shared.lock());
            shared.frames.push_back((frame, self.last_time, std::mem::take(&mut self.missed)));
            if shared.frames.len() > room
                && let Some((.., missed)) = shared.frames.pop_front()
            {
                shared.frames[0].2 += missed + 1;
            }
            shared.waker.take().into_iter().for_each(Waker::wake);
        }
        Ok(())
    }

    fn tell(&self, status: String, notice: Option<String>) {
        let mut shared = self.shared.lock();
        notice.iter().for_each(|notice| tracing::warn!("camera `{}`: {notice}", self.name));
        let has_room = shared.notices.len() < WAITING_NOTICES;
        shared.notices.extend(notice.filter(|_| has_room));
        shared.status = status;
        shared.waker.take().into_iter().for_each(Waker::wake);
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
