//! The thread that drives a model in real time.
//!
//! It sleeps in `ppoll` until a packet comes or one is due. That wait is precise to microseconds, where
//! tokio's timers round up to a millisecond, and an idle network costs nothing.

use std::{
    num::NonZeroU64,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use crate::error::{Error, Result};

/// Read from one descriptor at most this often before due packets get their turn.
const MAX_READS_IN_A_ROW: usize = 32;
/// A real network does not wait for its nodes' processors, so this one goes first where it may.
const NICENESS: i32 = -15;

/// Moves packets between non-blocking descriptors and a model.
pub(crate) trait Switch: Send + 'static {
    /// Takes one packet from the descriptor with this index; `false` if there was none.
    /// The packet's time is read from `start` only once it is in hand, so no delay is undercut.
    fn receive(&mut self, index: usize, start: Instant) -> bool;

    /// Delivers what is due, and says when more will be.
    fn deliver(&mut self, now: Duration) -> Option<Duration>;
}

pub(crate) struct Pump<S> {
    switch: Arc<Mutex<S>>,
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl<S: Switch> Pump<S> {
    pub(crate) fn start(switch: S, descriptors: Vec<OwnedFd>) -> Result<Self> {
        let switch = Arc::new(Mutex::new(switch));
        let (stop, stopped) = UnixStream::pair().map_err(Error::system("start the network's thread"))?;
        let shared = Arc::clone(&switch);
        let thread = thread::Builder::new()
            .name("netem".to_owned())
            .spawn(move || run(&shared, &descriptors, &stopped))
            .map_err(Error::system("start the network's thread"))?;
        Ok(Self { switch, stop, thread: Some(thread) })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, S> {
        self.switch.lock()
    }
}

impl<S> Drop for Pump<S> {
    fn drop(&mut self) {
        _ = self.stop.shutdown(std::net::Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(switch: &Mutex<impl Switch>, descriptors: &[OwnedFd], stopped: &UnixStream) {
    // Both concern this thread alone, and the first needs privileges.
    _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    _ = rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN));
    let start = Instant::now();
    let mut watched: Vec<PollFd> = descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    watched.push(PollFd::new(stopped, PollFlags::IN));
    let mut deadline: Option<Duration> = None;
    loop {
        let timeout = deadline.and_then(|at| Timespec::try_from(at.saturating_sub(start.elapsed())).ok());
        match poll(&mut watched, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return tracing::error!("the emulated network has stopped: {cause}"),
        }
        let mut switch = switch.lock();
        for (index, _) in watched.iter().enumerate().filter(|(_, fd)| !fd.revents().is_empty()) {
            if index == descriptors.len() {
                return;
            }
            _ = (0..MAX_READS_IN_A_ROW).all(|_| switch.receive(index, start));
        }
        deadline = switch.deliver(start.elapsed());
    }
}
