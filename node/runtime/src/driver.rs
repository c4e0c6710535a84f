//! The task that drives a run's `Share`: it feeds it events and the time, and carries out its effects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use garua_instance::{InstanceId, Notice};
use garua_plan::OUTBOX_TYPE;
use garua_region::{Done, Effect, Location, Share, Standing};
use garua_transport::PeerName;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use crate::envelope::{Content, Envelope};
use crate::memory;
use crate::run::{OnNotice, Run};
use crate::store::RunFolder;

/// How often it looks for packets from the nodes that it watches, and at which nodes it needs.
const SURVEY_INTERVAL: Duration = Duration::from_millis(100);

/// With the time, in microseconds.
type Event = Box<dyn FnOnce(&mut Share, i64) + Send>;

/// Looks at a notice first, and says whether the share is to have it.
pub(crate) type Screen = Box<dyn Fn(InstanceId, &Notice) -> bool + Send + Sync>;

pub(crate) struct Driver {
    pub(crate) run: Arc<Run>,
    pub(crate) folder: Arc<RunFolder>,
    /// It needs no bound: peers' messages are taken on the thread that receives them, and the rest are answers.
    events: mpsc::UnboundedSender<Event>,
    pub(crate) outlook: watch::Receiver<Outlook>,
    task: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

/// What the share last showed of itself.
#[derive(Default)]
pub(crate) struct Outlook {
    pub(crate) standings: Vec<Option<Standing>>,
    pub(crate) peers: BTreeSet<PeerName>,
}

/// How a driver is tied to its node.
pub(crate) struct Wiring {
    /// Rung when a standing has news, and when the share needs other connections.
    pub(crate) news: Arc<Notify>,
    pub(crate) peers_changed: Arc<Notify>,
    /// The share does nothing until this is true.
    pub(crate) may_act: watch::Receiver<bool>,
    pub(crate) screen: Screen,
    pub(crate) is_node_metered: bool,
}

struct Task {
    share: Share,
    run: Arc<Run>,
    folder: Arc<RunFolder>,
    on_notice: OnNotice,
    outlook: watch::Sender<Outlook>,
    news: Arc<Notify>,
    peers_changed: Arc<Notify>,
    is_node_metered: bool,
    jobs: JoinSet<Done>,
    began: Instant,
    next_survey: Instant,
    received_bytes: BTreeMap<PeerName, u64>,
}

impl Driver {
    pub(crate) fn start(mut share: Share, run: Arc<Run>, folder: Arc<RunFolder>, wiring: Wiring) -> Self {
        let Wiring { news, peers_changed, may_act, screen, is_node_metered } = wiring;
        let (events, inbox) = mpsc::unbounded_channel::<Event>();
        let (sender, outlook) =
            watch::channel(Outlook { standings: share.standings(), ..Outlook::default() });
        let notices = events.clone();
        let on_notice = Arc::new(move |id, location: &Location, notice| {
            let location = location.clone();
            if screen(id, &notice) {
                let _ = notices.send(Box::new(move |share, _| share.notice(id, &location, notice)));
            }
        });
        let task = Task {
            share,
            run: run.clone(),
            folder: folder.clone(),
            on_notice,
            outlook: sender,
            news,
            peers_changed,
            is_node_metered,
            jobs: JoinSet::new(),
            began: Instant::now(),
            next_survey: Instant::now(),
            received_bytes: BTreeMap::new(),
        };
        let (stop, stopped) = oneshot::channel();
        let task = Mutex::new(Some((stop, tokio::spawn(task.run(inbox, may_act, stopped)))));
        Self { run, folder, events, outlook, task }
    }

    pub(crate) fn tell(&self, event: impl FnOnce(&mut Share, i64) + Send + 'static) {
        let _ = self.events.send(Box::new(event));
    }

    /// `None` once it has stopped.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Share) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(move |share, _| drop(reply.send(question(share))));
        answer.await.ok()
    }

    /// Ends its instances and its jobs. The files stay as a crash would leave them.
    pub(crate) async fn stop(&self) {
        let Some((stop, task)) = self.task.lock().take() else { return };
        drop(stop);
        let _ = task.await;
    }
}

impl Task {
    async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Event>,
        mut may_act: watch::Receiver<bool>,
        mut stopped: oneshot::Receiver<()>,
    ) {
        tokio::select! {
            _ = may_act.wait_for(|may| *may) => {}
            _ = &mut stopped => return,
        }
        loop {
            while let Ok(event) = inbox.try_recv() {
                let now = self.now();
                event(&mut self.share, now);
            }
            let deadline = self.turn();
            tokio::select! {
                Some(event) = inbox.recv() => {
                    let now = self.now();
                    event(&mut self.share, now);
                }
                Some(done) = self.jobs.join_next() => match done {
                    Ok(done) => self.share.finish(done),
                    Err(error) => tracing::error!(plan = %self.run.graph().name, "a job broke off: {error}"),
                },
                () = tokio::time::sleep_until(deadline) => {}
                _ = &mut stopped => break,
            }
        }
        self.run.stop().await;
        while self.jobs.join_next().await.is_some() {}
    }

    fn now(&self) -> i64 {
        self.began.elapsed().as_micros() as i64
    }

    /// Gives when the next is due.
    fn turn(&mut self) -> Instant {
        let is_surveying = self.next_survey <= Instant::now();
        if is_surveying {
            self.listen_for_packets();
        }
        self.share.set_room(self.folder.has_room());
        let (effects, deadline) = self.share.poll(self.now());
        let has_relocated =
            effects.iter().any(|effect| matches!(effect, Effect::Locate(..) | Effect::Follow(..)));
        effects.into_iter().for_each(|effect| self.carry_out(effect));

        let standings = self.share.standings();
        let is_news = |(now, before): (&Option<Standing>, &Option<Standing>)| match (now, before) {
            (Some(now), Some(before)) => now.is_news_after(before),
            _ => now.is_some() != before.is_some(),
        };
        self.outlook.send_if_modified(|outlook| {
            if standings.iter().zip(&outlook.standings).any(is_news) {
                self.news.notify_one();
            }
            std::mem::replace(&mut outlook.standings, standings) != outlook.standings
        });
        if is_surveying || has_relocated {
            self.survey_peers();
        }
        self.began + Duration::from_micros(deadline.max(0).unsigned_abs())
    }

    fn listen_for_packets(&mut self) {
        let Some(transport) = &self.run.transport else { return };
        let links: Vec<_> =
            self.share.watched().filter_map(|node| Some((node.clone(), transport.link(node)?))).collect();
        let before = std::mem::take(&mut self.received_bytes);
        for (node, link) in links {
            if before.get(&node).is_some_and(|bytes| *bytes != link.received_bytes) {
                self.share.hear(&node, link.rtt.as_micros() as i64, self.now());
            }
            self.received_bytes.insert(node, link.received_bytes);
        }
    }

    fn survey_peers(&mut self) {
        let (began, peers) = (Instant::now(), self.share.peers());
        let has_outbox = || self.run.graph().stages.iter().any(|stage| stage.type_name == OUTBOX_TYPE);
        let has_metered_peer = peers.iter().any(|peer| self.share.is_metered(peer));
        self.run.set_metered(has_metered_peer || self.is_node_metered && has_outbox());
        if self.outlook.borrow().peers != peers {
            self.outlook.send_modify(|outlook| outlook.peers = peers);
            self.peers_changed.notify_one();
        }
        // It takes long for a very large plan.
        self.next_survey = began + SURVEY_INTERVAL.max(20 * began.elapsed()).min(5 * SURVEY_INTERVAL);
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send(peer, message) => {
                let envelope = Envelope {
                    run: self.run.id,
                    content: Content::Region { bulk_lane: message.bulk_lane() },
                };
                if let Some(transport) = &self.run.transport {
                    transport.send(&peer, envelope.lane(), envelope.wrap(&message));
                }
            }
            Effect::Run(job) => {
                let folder = self.folder.clone();
                self.jobs.spawn_blocking(move || job.run(&*folder));
            }
            Effect::Adopt(instance, location) => self.run.adopt(*instance, location, self.on_notice.clone()),
            Effect::Order(id, order) => self.run.order(id, order),
            Effect::Stop(id) => {
                drop(self.run.release(id).map(|stopped| tokio::spawn(memory::release_after(stopped))))
            }
            Effect::Locate(id, location) => self.run.learn(id, location),
            Effect::Follow(editions, locations) => {
                // At the end of a change, instances drop the key groups that they have given away.
                if editions.next.is_none() {
                    tokio::spawn(memory::release_after(async {}));
                }
                self.run.follow(editions, &locations)
            }
        }
    }
}
