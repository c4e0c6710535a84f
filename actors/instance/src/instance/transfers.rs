//! Sending an instance's state elsewhere while it runs, as parcels: for a move, or to the heirs of key groups.
//!
//! The parcels mirror the keyed state, so that next to nothing is left when the instance departs or turns. The
//! last has its [`crate::Chain`], so the state need not be saved anew where it goes on.

use std::task::{Context, Poll};

use garua_record::encoding::encode;
use garua_record::time::MILLISECOND;
use garua_stage::{KeyGroups, Mirrored, Piece, StageError};

use super::{Clock, Instance, Mode, Step};
use crate::channel::{Inlet, Outlet};
use crate::work::Work;
use crate::{Chunk, Content, InstanceId, Links, Notice, Parcel, Settle, Transfer};

/// A copy that has caught up gets the changes this often.
const PARCEL_INTERVAL: i64 = 2 * MILLISECOND;

/// A parcel counts as at least this much, which bounds how many are on their way.
pub const LEAST_PARCEL_BYTES: usize = 64;

/// The chunks of the last parcel, and what must be settled before that is sent.
type Ending = (Vec<Chunk>, Option<Settle>);

pub(super) struct Sending {
    transfer: Transfer,
    groups: KeyGroups,
    credit_bytes: i64,
    parcel_bytes: usize,
    /// The state has had a cut since the last parcel.
    pub(super) has_cut: bool,
    /// When a parcel last left the copy whole.
    whole_at: Option<i64>,
    is_over: bool,
}

impl Instance {
    pub(super) fn allow_parcels(&mut self, transfer: Transfer, credit_bytes: usize, parcel_bytes: usize) {
        if let Some(sending) = self.transfers.iter_mut().find(|sending| sending.transfer == transfer) {
            (sending.credit_bytes, sending.parcel_bytes) =
                (sending.credit_bytes + credit_bytes as i64, parcel_bytes);
            return;
        }
        let groups = match transfer {
            Transfer::Move(_) => KeyGroups::ALL,
            Transfer::Gift { heir, .. } => {
                self.id.gift_to(InstanceId { index: heir, ..self.id }, &self.editions)
            }
        };
        let credit_bytes = credit_bytes as i64;
        let (has_cut, whole_at, is_over) = Default::default();
        self.transfers.push(Sending {
            transfer,
            groups,
            credit_bytes,
            parcel_bytes,
            has_cut,
            whole_at,
            is_over,
        });
    }

    pub(super) fn recall(&mut self, transfer: Transfer) {
        for sending in self.transfers.extract_if(.., |sending| sending.transfer == transfer) {
            if let Work::Operator(operator) = &mut self.work {
                operator.stop_mirroring(sending.groups);
            }
        }
        if [Mode::Departing(transfer), Mode::Departed(transfer)].contains(&self.mode) {
            (self.mode, self.relayed) = (Mode::Running, Vec::new());
            self.core.inputs.inlets.iter_mut().for_each(Inlet::ask_for_all);
            self.outputs.outlets.iter_mut().for_each(Outlet::doubt);
        }
    }

    /// Sends a parcel of each transfer that has one due.
    pub(super) fn send_parcels(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        links: &dyn Links,
    ) -> Result<Step, StageError> {
        self.relayed.drain(..).for_each(|frame| links.notify(Notice::Relay(frame)));
        let mut step = Step::Wait(None);
        for position in 0..self.transfers.len() {
            step = step.sooner(self.send_parcel(position, task, clock, links)?);
        }
        Ok(step)
    }

    fn send_parcel(
        &mut self,
        position: usize,
        task: &mut Context<'_>,
        clock: Clock,
        links: &dyn Links,
    ) -> Result<Step, StageError> {
        let transfer = self.transfers[position].transfer;
        let is_ending = self.is_saved()
            && match transfer {
                Transfer::Move(_) => self.mode == Mode::Departing(transfer),
                Transfer::Gift { .. } => self.core.turn.as_ref().is_some_and(|turn| turn.is_made),
            };
        // What was copied ahead would all be outdated by the next record.
        let is_worth_copying = is_ending || !self.stage().rewrites_state();
        let sending = &mut self.transfers[position];
        // The last changes do not wait for credit, if the copy has kept up.
        if sending.is_over || sending.credit_bytes <= 0 && !(is_ending && sending.whole_at.is_some()) {
            return Ok(Step::Wait(None));
        }
        let due_at =
            sending.whole_at.map(|at| at + PARCEL_INTERVAL).filter(|at| !is_ending && *at > clock.steady);
        let (mut pieces, mirrored) = match &mut self.work {
            Work::Operator(operator) if is_worth_copying => {
                operator.mirror(sending.groups, due_at.map_or(sending.parcel_bytes, |_| 0))
            }
            _ => (Vec::new(), Mirrored::default()),
        };
        let has_news = !pieces.is_empty() || sending.whole_at.is_none();
        let mut ending = None;
        if is_ending
            && mirrored.is_whole()
            && let Poll::Ready(ended) = self.end_transfer(transfer, task, clock)?
        {
            ending = Some(ended);
        } else if !has_news {
            return Ok(Step::Wait(due_at.filter(|_| !mirrored.is_whole())));
        }
        let sending = &mut self.transfers[position];
        pieces.splice(..0, std::mem::take(&mut sending.has_cut).then_some(Piece::Cut));
        let (last, settle) = ending.unzip();
        let parcel = Parcel { pieces, mirrored, last };
        sending.credit_bytes -= parcel.size_bytes().max(LEAST_PARCEL_BYTES) as i64;
        (sending.whole_at, sending.is_over) =
            (mirrored.is_whole().then_some(clock.steady), parcel.last.is_some());
        links.notify(Notice::Parcel(transfer, parcel, settle.flatten()));
        Ok(Step::Again)
    }

    fn end_transfer(
        &mut self,
        transfer: Transfer,
        task: &mut Context<'_>,
        clock: Clock,
    ) -> Poll<Result<Ending, StageError>> {
        let core = |bytes: Vec<u8>| Chunk { content: Content::Core, bytes: bytes.into() };
        if let Transfer::Gift { .. } = transfer {
            return Poll::Ready(Ok((Vec::from_iter(self.will().map(|will| core(encode(&will)))), None)));
        }
        let mut settle = None;
        if let Work::Sink(sink) = &mut self.work {
            let left = sink.poll_leave(task, clock, &mut self.core.progress, &mut self.output)?;
            settle = if left.is_ready() { sink.fence()?.map(|fence| fence.settle) } else { None };
            self.pass_on(clock, 1);
            std::task::ready!(left);
        }
        self.mode = Mode::Departed(transfer);
        self.relayed.extend(self.core.inputs.inlets.iter().flat_map(Inlet::waiting_frames));
        let logs = self.checkpoints.as_ref().map(|it| core(encode(&(it.number, (&it.flow_log, &it.chain)))));
        Poll::Ready(Ok((self.departing_chunks().into_iter().chain(logs).collect(), settle)))
    }
}
