//! What a node does between being told to stop and stopping.

use std::time::Duration;

use garua_transport::COORDINATOR;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::member::Member;

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const CHECKPOINT_POLL: Duration = Duration::from_millis(20);
/// A coordinator that does not answer for this long is not going to move anything.
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(3);
/// Of the deadline, a quarter but at most this much is kept for the last checkpoint.
const MOST_RESERVE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Leaving {
    /// When its drain must be over.
    drain_ends_at: Mutex<Option<Instant>>,
    /// From the coordinator's latest answer.
    is_drained: watch::Sender<bool>,
}

impl Leaving {
    pub(crate) fn drain_within(&self) -> Option<Duration> {
        self.drain_ends_at.lock().map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn hear(&self, is_drained: bool) {
        self.is_drained.send_replace(is_drained);
    }
}

pub(crate) async fn leave(member: &Member, within: Duration) {
    if within.is_zero() || member.all_runs().is_empty() {
        return;
    }
    let deadline = Instant::now() + within;
    let reserve = MOST_RESERVE.min(within / 4);
    *member.leaving.drain_ends_at.lock() = Some(deadline - reserve);
    // The coordinator ends the drain by itself, and is given a little longer to say so.
    match timeout_at(deadline - reserve / 2, await_drain(member)).await {
        Ok(true) => tracing::info!("its drain has ended"),
        Ok(false) => tracing::warn!("no coordinator answers, so its work stays here"),
        Err(_) => tracing::warn!("its work has not moved within --drain-deadline"),
    }
    if timeout_at(deadline, rest(member)).await.is_err() {
        tracing::warn!("its last checkpoint has not committed within --drain-deadline");
    }
}

/// Gives whether the coordinator saw it through.
async fn await_drain(member: &Member) -> bool {
    let (mut answers, mut answered_at) = (member.leaving.is_drained.subscribe(), Instant::now());
    while member.transport().is_connected(COORDINATOR) && answered_at.elapsed() < COORDINATOR_PATIENCE {
        member.news.notify_one();
        sleep(REPORT_INTERVAL).await;
        let answer = answers.borrow_and_update();
        if *answer {
            return true;
        }
        if answer.has_changed() {
            answered_at = Instant::now();
        }
    }
    false
}

/// Brings the regions of what is left on the node to rest. It runs after the moves, and is dropped at the deadline.
async fn rest(member: &Member) {
    for deployed in member.all_runs() {
        deployed.driver.tell(|share, _| share.begin_leaving());
    }
    for deployed in member.all_runs() {
        while deployed.driver.ask(|share| share.may_leave()).await == Some(false) {
            sleep(CHECKPOINT_POLL).await;
        }
    }
}
