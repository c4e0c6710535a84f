//! Snapshots of a cluster at a steady pace. They are taken on a thread of their own, because asking a frozen
//! node takes time, and the timeline must not wait for that.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use garua_coordinator::api;
use garua_coordinator::client::Client;
use garua_record::time::{self, TimeFormat};

use crate::cluster::Presence;
use crate::error::{Error, Result};
use crate::recording::Recording;

const MAX_WAITING_SNAPSHOTS: usize = 64;

/// Counts seconds from when the plans started.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    made: Instant,
    made_at_s: f64,
    wall_start_micros: i64,
}

pub(super) struct Snapshot {
    begun_s: f64,
    nodes: Vec<api::Node>,
    /// Each with the time that it shows.
    plans: Vec<(f64, api::Plan)>,
}

impl Clock {
    pub(super) fn starting_with(plans: &[api::Plan]) -> Self {
        let now = time::now();
        let started =
            plans.iter().filter_map(|plan| TimeFormat::default().parse(plan.started_at.as_ref()?).ok()).min();
        let wall_start_micros = started.unwrap_or(now).min(now);
        Self { made: Instant::now(), made_at_s: (now - wall_start_micros) as f64 / 1e6, wall_start_micros }
    }

    pub(super) fn now_s(self) -> f64 {
        self.made_at_s + self.made.elapsed().as_secs_f64()
    }

    /// For a time that the API gave.
    pub(super) fn seconds_at(self, time: &str) -> Option<f64> {
        Some((TimeFormat::default().parse(time).ok()? - self.wall_start_micros) as f64 / 1e6)
    }
}

impl Snapshot {
    pub(super) fn take(client: &Client, plans: &[String], clock: Clock) -> Result<Self> {
        let ask = |name: &String| {
            let asked_s = clock.now_s();
            let plan = client.plan_with_histograms(name)?;
            Ok((plan.ended_at.as_ref().and_then(|time| clock.seconds_at(time)).unwrap_or(asked_s), plan))
        };
        let begun_s = clock.now_s();
        Ok(Self { begun_s, nodes: client.nodes()?, plans: plans.iter().map(ask).collect::<Result<_>>()? })
    }

    pub(super) fn add_to(self, recording: &mut Recording) {
        (recording.seen_s, recording.nodes) = (self.begun_s, self.nodes);
        self.plans.into_iter().for_each(|(at_s, plan)| recording.add_plan(at_s, plan));
    }
}

/// The thread ends after the receiver is dropped. It gives `None` if the coordinator was away at any moment.
pub(super) fn start(
    client: Client,
    presence: Presence,
    plans: Vec<String>,
    clock: Clock,
    every: Duration,
) -> Result<Receiver<Option<Result<Snapshot>>>> {
    let (sender, receiver) = sync_channel(MAX_WAITING_SNAPSHOTS);
    let sample = move || {
        let mut last = Instant::now();
        loop {
            thread::sleep(every.saturating_sub(last.elapsed()));
            last = Instant::now();
            let stay = presence.stay();
            let snapshot = stay.map(|_| Snapshot::take(&client, &plans, clock));
            if sender.send(snapshot.filter(|_| presence.stay() == stay)).is_err() {
                return;
            }
        }
    };
    let spawned = thread::Builder::new().name("sampler".to_owned()).spawn(sample);
    spawned.map(|_| receiver).map_err(|cause| Error::Failed(format!("cannot start a thread: {cause}")))
}
