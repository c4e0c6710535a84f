//! The actor that drives an [`Instance`].

mod handle;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context, Handler, Message};
use bytes::Bytes;
use garua_plan::Limits;
use garua_record::encoding::decode;
use garua_record::{Batch, Reject, Schema, time};
use garua_stage::{Query, StageError};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Sleep;

pub use self::handle::InstanceHandle;
use crate::meter::{Activity, Meter};
use crate::tap::{Sampled, Side};
use crate::{Clock, Frame, Instance, InstanceStatus, Links, Notice, Order, Phase, Step};

/// An actor lets the others on its arbiter run after this long.
const TURN: Duration = Duration::from_micros(300);

/// How stale a published status may be, in microseconds.
const STATUS_AGE: i64 = 50 * time::MILLISECOND;

/// How often an instance that is held by a limit looks whether others have made room.
const HELD_POLL: i64 = 250 * time::MILLISECOND;

/// Weighing its state takes at most one part in so many of an instance's time.
const WEIGHING_SPACING: i64 = 50;
/// A connection's words may hold a count, and so change all the time.
const CONNECTION_LOG_PAUSE: i64 = 5 * time::SECOND;

struct InstanceActor {
    /// Gone once it has failed: after a panic its state cannot be trusted.
    instance: Option<Instance>,
    links: Arc<dyn Links>,
    status: Arc<Mutex<InstanceStatus>>,
    meter: Arc<Mutex<Meter>>,
    published_at: i64,
    has_finished: bool,
    /// By its plan's limit on memory.
    is_held: bool,
    /// When its state is next weighed against that.
    weigh_at: i64,
    last_rejects: Vec<Reject>,
    span: tracing::Span,
    /// What its log has last said of it, and when.
    told: (Option<Phase>, Option<String>, i64),
}

/// The mailbox has no bound of its own: credit bounds the frames, and the rest are few.
enum Mail {
    Frame(Frame),
    /// With when it arrived.
    EncodedFrame(Bytes, i64),
    Order(Order),
    Rejects(oneshot::Sender<Vec<Reject>>),
    Query(Query, oneshot::Sender<Result<Vec<String>, String>>),
    Sample(Side, oneshot::Sender<Vec<Sampled>>),
    Picture(Side, oneshot::Sender<Option<(Schema, Batch)>>),
    Stop(oneshot::Sender<()>),
}

impl Actor for InstanceActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(Pump { alarm: Box::pin(tokio::time::sleep(Duration::ZERO)) });
    }
}

impl Message for Mail {
    type Result = ();
}

impl Handler<Mail> for InstanceActor {
    type Result = ();

    fn handle(&mut self, mail: Mail, context: &mut Context<Self>) {
        match mail {
            Mail::Frame(frame) => drop(self.guarded(|instance, _| instance.receive(frame))),
            Mail::EncodedFrame(bytes, arrived_at) => {
                let watch = self.meter.lock().begin_work();
                self.guarded(|instance, _| {
                    let frame: Frame =
                        decode(&bytes).map_err(|error| StageError(format!("a peer sent {error}")))?;
                    instance.receive(frame.arrived(arrived_at))
                });
                self.meter.lock().end_work(watch, Activity::Ready);
            }
            Mail::Order(order) => {
                let changes_phase = matches!(order, Order::Start | Order::Recall(_) | Order::UseGpu(_));
                self.guarded(|instance, _| instance.obey(order));
                if changes_phase {
                    self.publish(0);
                }
            }
            Mail::Rejects(reply) => {
                let _ = reply.send(
                    self.instance.as_ref().map_or_else(|| self.last_rejects.clone(), Instance::kept_rejects),
                );
            }
            Mail::Query(query, reply) => {
                if let Some(instance) = &self.instance {
                    let _ = reply.send(instance.query(&query));
                }
            }
            Mail::Sample(side, reply) => {
                let _ =
                    reply.send(self.instance.as_mut().map(|it| it.tap(side).sample()).unwrap_or_default());
            }
            Mail::Picture(side, reply) => {
                let now = steady_at(Instant::now());
                let _ = reply.send(self.instance.as_mut().and_then(|it| it.tap(side).frame(now)));
            }
            Mail::Stop(reply) => {
                tracing::debug!(parent: &self.span, "it is closed on this node");
                self.publish(0);
                self.give_up_ration();
                self.instance = None;
                context.stop();
                self.links.notify(Notice::Stopped);
                let _ = reply.send(());
            }
        }
    }
}

impl InstanceActor {
    fn new(mut instance: Instance, links: Arc<dyn Links>) -> Self {
        instance.tap(Side::Output);
        Self {
            status: Arc::new(Mutex::new(instance.status())),
            meter: Arc::new(Mutex::new(Meter::new())),
            span: instance.span.clone(),
            told: (None, None, 0),
            instance: Some(instance),
            links,
            published_at: 0,
            has_finished: false,
            is_held: false,
            weigh_at: 0,
            last_rejects: Vec::new(),
        }
    }

    /// As far as its plan's `limits` allow.
    fn rationed_turn(&mut self, task: &mut task::Context<'_>) -> Step {
        let limits = self.instance.as_ref().map(Instance::limits).unwrap_or_default();
        if limits == Limits::default() && !self.is_held {
            return self.turn(task);
        }
        let (links, now) = (self.links.clone(), steady_at(Instant::now()));
        let Some(ration) = links.ration() else { return self.turn(task) };
        if let Some(until) = limits.cpu_cores.and(ration.rests_until(now)) {
            // Not `Ready`, which would say that the node lacks processors.
            self.meter.lock().turn_to(Activity::Blocked);
            return Step::Wait(Some(until));
        }
        if now >= self.weigh_at {
            self.is_held = self.guarded(|instance, _| instance.mind_memory(ration)) == Some(true);
            self.weigh_at = now + WEIGHING_SPACING * (steady_at(Instant::now()) - now);
        }
        let cpu_before = self.meter.lock().readings.times.cpu;
        let step = self.turn(task);
        if let Some(cores) = limits.cpu_cores {
            let cpu = self.meter.lock().readings.times.cpu.saturating_sub(cpu_before);
            ration.charge(cpu, cores, steady_at(Instant::now()));
        }
        match step {
            Step::Wait(until) if self.is_held => {
                Step::Wait(until.into_iter().chain([self.weigh_at.max(now + HELD_POLL)]).min())
            }
            step => step,
        }
    }

    /// Its state no longer counts against its plan's limit.
    fn give_up_ration(&self) {
        if let Some((ration, instance)) = self.links.ration().zip(self.instance.as_ref()) {
            ration.forget_state(instance.id());
        }
    }

    /// Works for one turn.
    fn turn(&mut self, task: &mut task::Context<'_>) -> Step {
        let watch = self.meter.lock().begin_work();
        let mut step = Step::Wait(None);
        let mut clock = clock_at(watch.started);
        let mut records_in = self.instance.as_ref().map_or(0, |instance| instance.in_hand().records_in);
        while let Some((next, in_hand)) =
            self.guarded(|instance, links| Ok((instance.step(task, clock, links)?, instance.in_hand())))
        {
            let now = Instant::now();
            let began = std::mem::replace(&mut clock, clock_at(now)).steady;
            let records = in_hand.records_in.saturating_sub(records_in);
            if records > 0 {
                let (waited, age) = (
                    clock.steady - in_hand.arrived_at.unwrap_or(began),
                    clock.wall.saturating_sub(in_hand.due),
                );
                self.meter.lock().count_batch(records, clock.steady - began, waited, age);
            }
            (step, records_in) = (next, in_hand.records_in);
            if step != Step::Again || now - watch.started >= TURN {
                break;
            }
        }
        let pause = self.instance.as_ref().map_or(Activity::Idle, |instance| match step {
            Step::Again => Activity::Ready,
            Step::Wait(_) => instance.pause(),
        });
        self.meter.lock().end_work(watch, pause);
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
            self.links.notify(Notice::Finished);
        }
        match step {
            Step::Wait(deadline) if stale => {
                Step::Wait(deadline.into_iter().chain([self.published_at + STATUS_AGE]).min())
            }
            _ => step,
        }
    }

    fn publish(&mut self, now: i64) {
        let Some(instance) = &self.instance else { return };
        let (status, tallies, levels) = (instance.status(), instance.tallies(), instance.levels());
        self.published_at = now;
        self.log_changes(&status, now);
        *self.status.lock() = status;
        let readings = &mut self.meter.lock().readings;
        (readings.tallies, readings.levels) = (tallies, levels);
    }

    fn log_changes(&mut self, status: &InstanceStatus, now: i64) {
        let Self { told: (phase, connection, told_at), span, .. } = self;
        let span = &*span;
        if phase.as_ref() != Some(&status.phase) {
            *phase = Some(status.phase.clone());
            let words = match status.phase {
                Phase::Starting => "it is open on this node",
                Phase::Running => "it runs",
                Phase::Moving => "it is being handed over to another node",
                Phase::Finished => "it has finished",
                Phase::Failed(_) => "it has failed",
            };
            tracing::debug!(parent: span, records_in = status.counts.records_in, "{words}");
        }
        if *connection != status.connection && now >= *told_at + CONNECTION_LOG_PAUSE {
            (*connection, *told_at) = (status.connection.clone(), now);
            connection.iter().for_each(|words| tracing::debug!(parent: span, "{words}"));
        }
    }

    /// Runs `work` on the instance. An error or a panic in it fails this instance, and nothing else.
    fn guarded<T>(
        &mut self,
        work: impl FnOnce(&mut Instance, &dyn Links) -> Result<T, StageError>,
    ) -> Option<T> {
        let instance = self.instance.as_mut()?;
        let cause =
            match catch_unwind(AssertUnwindSafe(|| self.span.in_scope(|| work(instance, &*self.links)))) {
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
        self.give_up_ration();
        tracing::debug!(parent: &self.span, "it has failed: {cause}");
        let _ = catch_unwind(AssertUnwindSafe(|| {
            self.publish(0);
            self.instance = None;
        }));
        self.instance = None;
        self.status.lock().phase = Phase::Failed(cause.clone());
        self.links.notify(Notice::Failed(cause));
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
        let is_due = match actor.rationed_turn(task) {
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

fn steady_at(now: Instant) -> i64 {
    EPOCH.1 + now.saturating_duration_since(EPOCH.0).as_micros() as i64
}

fn clock_at(now: Instant) -> Clock {
    Clock { steady: steady_at(now), wall: time::now() }
}
