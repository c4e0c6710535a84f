//! The actor that drives an [`Instance`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFuture, Addr, ArbiterHandle, AsyncContext, Context, Handler, Message};
use bytes::Bytes;
use garua_record::encoding::decode;
use garua_record::{Reject, time};
use garua_stage::StageError;
use tokio::sync::oneshot;
use tokio::time::Sleep;

use crate::{Chunk, Clock, Frame, Instance, InstanceId, InstanceStatus, Links, Phase, Snapshot, Step};

/// An actor lets the others on its arbiter run after this long.
const TURN: Duration = Duration::from_micros(300);

/// How stale a published status may be, in microseconds.
const STATUS_AGE: i64 = 50 * time::MILLISECOND;

pub struct InstanceActor {
    /// Gone once it has failed: after a panic its state cannot be trusted.
    instance: Option<Instance>,
    mode: Mode,
    links: Arc<dyn Links>,
    status: Arc<Mutex<InstanceStatus>>,
    published_at: i64,
    has_finished: bool,
    last_rejects: Vec<Reject>,
}

enum Mode {
    Starting,
    Running,
    Freezing(oneshot::Sender<Vec<Chunk>>),
    Frozen,
}

/// The mailbox has no bound of its own: credit bounds the frames, and the rest are few.
enum Order {
    Frame(Frame),
    EncodedFrame(Bytes),
    Start(oneshot::Sender<()>),
    Thaw,
    EndSource,
    PauseSource,
    Checkpoint(u64, oneshot::Sender<Snapshot>),
    Commit(u64),
    Freeze(oneshot::Sender<Vec<Chunk>>),
    DoubtLinks(Arc<dyn Fn(InstanceId) -> bool + Send + Sync>),
    SetRate(Option<f64>),
    Rejects(oneshot::Sender<Vec<Reject>>),
    Stop(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct InstanceHandle {
    address: Addr<InstanceActor>,
    status: Arc<Mutex<InstanceStatus>>,
}

impl InstanceHandle {
    /// Puts `instance` on `arbiter`, where it takes frames in but does nothing until [`InstanceHandle::start`].
    pub fn spawn(instance: Instance, links: Arc<dyn Links>, arbiter: &ArbiterHandle) -> Self {
        let status = Arc::new(Mutex::new(InstanceStatus { phase: Phase::Starting, ..instance.status() }));
        let actor = InstanceActor {
            instance: Some(instance),
            mode: Mode::Starting,
            links,
            status: status.clone(),
            published_at: 0,
            has_finished: false,
            last_rejects: Vec::new(),
        };
        Self { address: InstanceActor::start_in_arbiter(arbiter, |_| actor), status }
    }

    pub fn deliver(&self, frame: Frame) {
        self.address.do_send(Order::Frame(frame));
    }

    /// The frame is decoded on the instance's arbiter, which keeps that work off the thread that runs the network.
    pub fn deliver_encoded(&self, frame: Bytes) {
        self.address.do_send(Order::EncodedFrame(frame));
    }

    /// See [`Instance::end_source`].
    pub fn end_source(&self) {
        self.address.do_send(Order::EndSource);
    }

    /// See [`Instance::pause_source`].
    pub fn pause_source(&self) {
        self.address.do_send(Order::PauseSource);
    }

    /// See [`Instance::checkpoint`]. `None` if it has failed.
    pub fn checkpoint(&self, number: u64) -> impl Future<Output = Option<Snapshot>> + use<> {
        let (reply, answer) = oneshot::channel();
        self.address.do_send(Order::Checkpoint(number, reply));
        async { answer.await.ok() }
    }

    /// See [`Instance::commit`].
    pub fn commit(&self, number: u64) {
        self.address.do_send(Order::Commit(number));
    }

    /// Starts it, unless it has started before.
    pub fn start(&self) -> impl Future<Output = Option<()>> + use<> {
        self.ask(Order::Start)
    }

    /// Takes back a freeze. No copy of the instance may have gone on elsewhere.
    pub fn thaw(&self) {
        self.address.do_send(Order::Thaw);
    }

    /// Stops it between two batches and gives its chunks; `None` if it has failed or was thawed meanwhile.
    pub fn freeze(&self) -> impl Future<Output = Option<Vec<Chunk>>> + use<> {
        self.ask(Order::Freeze)
    }

    /// See [`Instance::doubt_links`].
    pub fn doubt_links(&self, affected: Arc<dyn Fn(InstanceId) -> bool + Send + Sync>) {
        self.address.do_send(Order::DoubtLinks(affected));
    }

    pub fn set_rate(&self, rate: Option<f64>) {
        self.address.do_send(Order::SetRate(rate));
    }

    pub async fn kept_rejects(&self) -> Vec<Reject> {
        self.ask(Order::Rejects).await.unwrap_or_default()
    }

    /// Ends the actor. The future only waits until its files and sockets are closed.
    pub fn stop(&self) -> impl Future<Output = Option<()>> + use<> {
        self.ask(Order::Stop)
    }

    pub fn status(&self) -> InstanceStatus {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn ask<T>(&self, order: fn(oneshot::Sender<T>) -> Order) -> impl Future<Output = Option<T>> + use<T> {
        let (reply, answer) = oneshot::channel();
        self.address.do_send(order(reply));
        async { answer.await.ok() }
    }
}

impl Actor for InstanceActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(Pump { alarm: Box::pin(tokio::time::sleep(Duration::ZERO)) });
    }
}

impl Message for Order {
    type Result = ();
}

impl Handler<Order> for InstanceActor {
    type Result = ();

    fn handle(&mut self, order: Order, context: &mut Context<Self>) {
        match order {
            Order::Frame(frame) => drop(self.guarded(|instance, _| instance.receive(frame))),
            Order::EncodedFrame(bytes) => drop(self.guarded(|instance, _| {
                instance.receive(decode(&bytes).map_err(|error| StageError(format!("a peer sent {error}")))?)
            })),
            Order::EndSource => self.instance.iter_mut().for_each(Instance::end_source),
            Order::PauseSource => self.instance.iter_mut().for_each(Instance::pause_source),
            Order::Checkpoint(number, reply) => {
                if let Some(snapshot) = self.guarded(|instance, _| instance.checkpoint(number)) {
                    let _ = reply.send(snapshot);
                }
            }
            Order::Commit(number) => self.instance.iter_mut().for_each(|instance| instance.commit(number)),
            Order::Start(reply) => {
                if let Mode::Starting = self.mode {
                    self.enter(Mode::Running);
                }
                let _ = reply.send(());
            }
            Order::Thaw => self.enter(Mode::Running),
            Order::Freeze(reply) if self.instance.is_some() => self.enter(Mode::Freezing(reply)),
            Order::Freeze(_) => {}
            Order::DoubtLinks(affected) => {
                self.instance.iter_mut().for_each(|instance| instance.doubt_links(&*affected))
            }
            Order::SetRate(rate) => self.instance.iter_mut().for_each(|instance| instance.set_rate(rate)),
            Order::Rejects(reply) => {
                let _ = reply.send(
                    self.instance.as_ref().map_or_else(|| self.last_rejects.clone(), Instance::kept_rejects),
                );
            }
            Order::Stop(reply) => {
                self.publish(0);
                self.instance = None;
                context.stop();
                let _ = reply.send(());
            }
        }
    }
}

impl InstanceActor {
    fn enter(&mut self, mode: Mode) {
        self.mode = mode;
        self.publish(0);
    }

    /// Works for one turn.
    fn turn(&mut self, task: &mut task::Context<'_>) -> Step {
        let started = Instant::now();
        let mut step = Step::Wait(None);
        match self.mode {
            Mode::Starting | Mode::Frozen => return step,
            Mode::Freezing(_) => {
                if let Some(Poll::Ready(chunks)) = self.guarded(|instance, _| Ok(instance.freeze(task)?))
                    && let Mode::Freezing(reply) = std::mem::replace(&mut self.mode, Mode::Frozen)
                {
                    let _ = reply.send(chunks);
                }
                return step;
            }
            Mode::Running => {}
        }
        let mut clock = clock_at(started);
        while let Some(next) = self.guarded(|instance, links| instance.step(task, clock, links)) {
            step = next;
            let now = Instant::now();
            if step != Step::Again || now - started >= TURN {
                break;
            }
            clock = clock_at(now);
        }
        if self.instance.as_ref().is_some_and(Instance::wants_checkpoint) {
            self.links.want_checkpoint();
        }
        self.publish_after(step, clock.steady)
    }

    /// Publishes the status now and then, and at once when the instance finishes.
    fn publish_after(&mut self, step: Step, now: i64) -> Step {
        let Some(instance) = &self.instance else { return Step::Wait(None) };
        let just_finished = !self.has_finished && instance.is_finished();
        let stale = !just_finished && now < self.published_at + STATUS_AGE;
        if !stale {
            self.publish(now);
        }
        if just_finished {
            self.has_finished = true;
            self.links.phase_changed();
        }
        match step {
            Step::Wait(deadline) if stale => {
                Step::Wait(deadline.into_iter().chain([self.published_at + STATUS_AGE]).min())
            }
            _ => step,
        }
    }

    fn publish(&mut self, now: i64) {
        let Some(mut status) = self.instance.as_ref().map(Instance::status) else { return };
        match self.mode {
            Mode::Starting => status.phase = Phase::Starting,
            Mode::Freezing(_) | Mode::Frozen => status.phase = Phase::Moving,
            Mode::Running => {}
        }
        self.published_at = now;
        *self.status.lock().unwrap_or_else(PoisonError::into_inner) = status;
    }

    /// Runs `work` on the instance. An error or a panic in it fails this instance, and nothing else.
    fn guarded<T>(
        &mut self,
        work: impl FnOnce(&mut Instance, &dyn Links) -> Result<T, StageError>,
    ) -> Option<T> {
        let instance = self.instance.as_mut()?;
        let cause = match catch_unwind(AssertUnwindSafe(|| work(instance, &*self.links))) {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(error)) => error.0,
            Err(panic) => {
                let text = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                format!("panicked: {}", text.unwrap_or("no message"))
            }
        };
        self.last_rejects = instance.kept_rejects();
        let _ = catch_unwind(AssertUnwindSafe(|| {
            self.publish(0);
            self.instance = None;
        }));
        (self.instance, self.mode) = (None, Mode::Frozen);
        self.status.lock().unwrap_or_else(PoisonError::into_inner).phase = Phase::Failed(cause);
        self.links.phase_changed();
        None
    }
}

/// Gives the actor a turn whenever its task wakes: after messages, at its deadline, or when its source or
/// sink is ready. Working here and not in the handler means that a full mailbox starves no other actor.
struct Pump {
    alarm: Pin<Box<Sleep>>,
}

impl ActorFuture<InstanceActor> for Pump {
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut InstanceActor,
        _: &mut Context<InstanceActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let is_due = match actor.turn(task) {
            Step::Again => true,
            Step::Wait(None) => false,
            Step::Wait(Some(steady)) => {
                let deadline = (EPOCH.0
                    + Duration::from_micros(steady.saturating_sub(EPOCH.1).max(0).unsigned_abs()))
                .into();
                // An alarm that is set too early only costs an empty turn, which is cheaper than resetting it.
                if self.alarm.is_elapsed() || deadline < self.alarm.deadline() {
                    self.alarm.as_mut().reset(deadline);
                }
                self.alarm.as_mut().poll(task).is_ready()
            }
        };
        if is_due {
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

/// One moment on both clocks.
static EPOCH: LazyLock<(Instant, i64)> = LazyLock::new(|| (Instant::now(), time::now()));

fn clock_at(now: Instant) -> Clock {
    Clock { steady: EPOCH.1 + now.saturating_duration_since(EPOCH.0).as_micros() as i64, wall: time::now() }
}
