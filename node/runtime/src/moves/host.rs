//! Driving a move from the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use garua_instance::{Chunk, InstanceHandle};
use garua_record::encoding::{decode, encode};
use garua_transport::Transport;

use super::departure::{Action, Answer};
use super::target::WARM_UP_TIMEOUT;
use super::{Ask, MoveRequest};
use crate::lock;
use crate::member::{Member, Share};
use crate::protocol::{Location, MoveOrder, MoveOutcome, MoveReport, Reply, Request};
use crate::store::CopyId;

/// How long a sink may take to write what it holds.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(20);

/// A dead connection ends a request much sooner; this is for a live but very slow one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

const HANDOVER_RETRY: Duration = Duration::from_millis(200);

/// Chunks travel in parcels of about this size, so many at a time.
const PARCEL_BYTES: usize = 1 << 20;
const PARCELS_IN_FLIGHT: usize = 8;

/// Starts the move in the background, unless it has been started before.
pub(crate) fn begin(member: &Arc<Member>, share: Arc<Share>, order: MoveOrder) -> Result<(), String> {
    let mut last_move = lock(&share.last_move);
    match &*last_move {
        Some(last) if last.order == order => return Ok(()),
        Some(last) if last.outcome == MoveOutcome::Copying => {
            return Err("another move is under way".to_owned());
        }
        _ => {}
    }
    let (instance, from) = (share.run.instance(order.instance), share.run.location(order.instance));
    let (Some(instance), Some(from)) = (instance, from) else {
        return Err("the instance is not here".to_owned());
    };
    if order.step <= from.step || order.to == from.node {
        return Err("the order is out of date".to_owned());
    }
    if let Some(reason) = share.run.graph.stages[order.instance.stage as usize].tied() {
        return Err(reason.to_owned());
    }
    *last_move = Some(MoveReport { order: order.clone(), outcome: MoveOutcome::Copying });
    drop(last_move);
    let transport = member.transport().clone();
    tokio::spawn(
        Move { member: member.clone(), transport, share, order, instance, from_step: from.step }.drive(),
    );
    Ok(())
}

struct Move {
    member: Arc<Member>,
    transport: Transport,
    share: Arc<Share>,
    order: MoveOrder,
    instance: InstanceHandle,
    from_step: u64,
}

impl Move {
    async fn drive(self) {
        let mut action = Action::Prepare;
        let (mut chunks, mut state_bytes, mut frozen_at) = (Vec::new(), 0, Instant::now());
        while !self.share.run.is_stopped() {
            let answer = match &action {
                Action::Prepare => match self.transport.connected(&self.order.to, WARM_UP_TIMEOUT).await {
                    Ok(()) => self.ask(Ask::Prepare).await,
                    Err(error) => Answer::Silence(error.to_string()),
                },
                Action::Freeze => {
                    frozen_at = Instant::now();
                    self.freeze(&mut chunks).await
                }
                Action::Copy => {
                    state_bytes = chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum();
                    self.copy(std::mem::take(&mut chunks)).await
                }
                Action::HandOver => self.hand_over().await,
                Action::Finish => {
                    self.report(MoveOutcome::Moved {
                        state_bytes,
                        pause_micros: frozen_at.elapsed().as_micros() as u64,
                    });
                    self.instance.stop().await;
                    let old = CopyId {
                        run: self.share.run.id,
                        instance: self.order.instance,
                        step: self.from_step,
                    };
                    return self.member.clean_up(move |store| store.remove_copy(old)).await;
                }
                Action::Cancel(cause) => {
                    self.instance.thaw();
                    self.report(MoveOutcome::Cancelled(cause.clone()));
                    // If this is lost too, the target forgets the copy at the next move or the end of the run.
                    self.ask(Ask::Cancel).await;
                    return;
                }
                Action::Mourn(cause) => return self.report(MoveOutcome::Lost(cause.clone())),
            };
            action = action.next(answer);
        }
    }

    async fn freeze(&self, chunks: &mut Vec<Chunk>) -> Answer {
        match tokio::time::timeout(FREEZE_TIMEOUT, self.instance.freeze()).await {
            Ok(Some(frozen)) => {
                *chunks = frozen;
                Answer::Done
            }
            Ok(None) => Answer::Refused("the instance has failed".to_owned()),
            Err(_) => {
                Answer::Refused(format!("the sink could not write what it holds within {FREEZE_TIMEOUT:?}"))
            }
        }
    }

    async fn copy(&self, chunks: Vec<Chunk>) -> Answer {
        let count = chunks.len() as u32;
        let mut answers =
            stream::iter(parcels(chunks)).map(|parcel| self.ask(parcel)).buffer_unordered(PARCELS_IN_FLIGHT);
        while let Some(answer) = answers.next().await {
            if answer != Answer::Done {
                return answer;
            }
        }
        self.ask(Ask::Load { count }).await
    }

    async fn hand_over(&self) -> Answer {
        let MoveOrder { instance, to, step } = &self.order;
        if self.share.run.location(*instance).is_some_and(|location| location.step < *step) {
            self.share.run.release(*instance, Location { node: to.clone(), step: *step });
            self.report(MoveOutcome::HandingOver);
        }
        let answer = self.ask(Ask::HandOver).await;
        if let Answer::Silence(_) = answer {
            tokio::time::sleep(HANDOVER_RETRY).await;
        }
        answer
    }

    async fn ask(&self, ask: Ask) -> Answer {
        let (target, is_bulk) = (&self.order.to, matches!(ask, Ask::Store { .. }));
        let request =
            encode(&Request::Move(MoveRequest { run: self.share.run.id, order: self.order.clone(), ask }))
                .into();
        let reply = match is_bulk {
            true => self.transport.call_bulk(target, request, REQUEST_TIMEOUT).await,
            false => self.transport.call(target, request, REQUEST_TIMEOUT).await,
        };
        match reply.map(|bytes| decode(&bytes)) {
            Ok(Ok(Reply::Done)) => Answer::Done,
            Ok(Ok(Reply::Refused(cause))) => Answer::Refused(format!("node `{target}`: {cause}")),
            Ok(_) => Answer::Silence(format!("node `{target}` gave an answer that makes no sense")),
            Err(error) => Answer::Silence(error.to_string()),
        }
    }

    fn report(&self, outcome: MoveOutcome) {
        let (plan, instance) =
            (&self.share.run.graph.name, self.order.instance.describe(&self.share.run.graph));
        match &outcome {
            MoveOutcome::Moved { state_bytes, .. } => {
                tracing::info!(%plan, state_bytes, "moved {instance} to {}", self.order.to)
            }
            MoveOutcome::Cancelled(cause) | MoveOutcome::Lost(cause) => {
                tracing::warn!(%plan, "could not move {instance}: {cause}")
            }
            MoveOutcome::Copying | MoveOutcome::HandingOver => {}
        }
        if let Some(last) = lock(&self.share.last_move).as_mut().filter(|last| last.order == self.order) {
            last.outcome = outcome;
        }
        self.member.changed.notify_one();
    }
}

fn parcels(chunks: Vec<Chunk>) -> Vec<Ask> {
    let mut parcels = Vec::new();
    let mut room = 0;
    for (chunk, number) in chunks.into_iter().zip(0..) {
        let length = chunk.bytes.len();
        match parcels.last_mut() {
            Some(Ask::Store { chunks, .. }) if length <= room => chunks.push(chunk),
            _ => {
                parcels.push(Ask::Store { first: number, chunks: vec![chunk] });
                room = PARCEL_BYTES;
            }
        }
        room = room.saturating_sub(length);
    }
    parcels
}
