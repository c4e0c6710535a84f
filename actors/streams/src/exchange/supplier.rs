//! One outbox, as an inbox follows it. Nothing here waits or sends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_record::{Batch, Column, Schema};
use serde::{Deserialize, Serialize};

use super::Member;
use super::dispatch::MAX_PATIENCE;
use super::notes::{Ask, Content, Piece, Ticket};
use crate::log::Position;

const RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// Beyond the patience of an ask. An answer is lost only with its connection, which has it asked again sooner.
const ANSWER_TIME: Duration = Duration::from_secs(60);

/// When a site stops holding event time back.
#[derive(Clone, Copy, Default)]
pub(super) struct Patience {
    /// It answers, but has had nothing new for so long.
    pub(super) idle_after: Option<Duration>,
    /// It has not answered for so long, or its share has not run.
    pub(super) absent_after: Option<Duration>,
}

/// What a checkpoint holds of it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) position: Option<Position>,
    pub(super) watermark: i64,
}

pub(super) struct Supplier {
    pub(super) member: Member,
    pub(super) progress: Progress,
    /// Its position in the latest checkpoint taken, in the latest committed, and in the one before.
    pub(super) taken: Option<Position>,
    committed: Option<Position>,
    pub(super) kept: Option<Position>,
    pub(super) problem: Option<String>,
    in_hand: VecDeque<(Piece, Arc<Schema>)>,
    /// Its progress once those are given.
    then: Option<Progress>,
    /// When to ask next, if nothing is in hand.
    ask_at: Instant,
    retry: Duration,
    heard_at: Instant,
    news_at: Instant,
}

impl Supplier {
    pub(super) fn new(progress: Option<Progress>, now: Instant) -> Self {
        let progress = progress.unwrap_or(Progress { position: None, watermark: i64::MIN });
        Self {
            member: Member::default(),
            progress,
            taken: progress.position,
            committed: None,
            kept: None,
            problem: None,
            in_hand: VecDeque::new(),
            then: None,
            ask_at: now,
            retry: RETRY,
            heard_at: now,
            news_at: now,
        }
    }

    pub(super) fn has_records(&self) -> bool {
        !self.in_hand.is_empty()
    }

    /// Its share has started, or is about to.
    pub(super) fn counts(&self) -> bool {
        self.member.node.is_some() || self.member.is_awaited || self.progress.position.is_some()
    }

    pub(super) fn holds_time(&self, patience: Patience, now: Instant) -> bool {
        let is_idle = patience.idle_after.is_some_and(|quiet| self.heard_at >= self.news_at + quiet);
        let is_absent = self.absent_at(patience).is_some_and(|at| now >= at);
        self.has_records() || self.counts() && !is_idle && !is_absent
    }

    fn absent_at(&self, patience: Patience) -> Option<Instant> {
        Some(self.heard_at + patience.absent_after?)
    }

    /// When it next has to be looked at, if nothing comes.
    pub(super) fn deadline(&self, patience: Patience, now: Instant) -> Option<Instant> {
        let ask_at = self.member.node.as_ref().map(|_| self.ask_at);
        ask_at.into_iter().chain(self.absent_at(patience).filter(|at| *at > now)).min()
    }

    pub(super) fn ask_again(&mut self, now: Instant) {
        (self.ask_at, self.retry) = (now, RETRY);
    }

    pub(super) fn due_ask(&mut self, ticket: Ticket, patience: Patience, now: Instant) -> Option<Ask> {
        if self.has_records() || now < self.ask_at || self.member.node.is_none() {
            return None;
        }
        let until_idle = patience.idle_after.and_then(|it| (self.news_at + it).checked_duration_since(now));
        let limits = [until_idle, patience.absent_after.map(|wait| wait / 3)];
        let patience = limits.into_iter().flatten().fold(MAX_PATIENCE, Duration::min);
        self.ask_at = now + patience + ANSWER_TIME;
        let Progress { position: from, watermark } = self.progress;
        Some(Ask { ticket, from, watermark, patience, keep: self.kept })
    }

    pub(super) fn fail(&mut self, cause: String, now: Instant) {
        (self.problem, self.ask_at) = (Some(cause), now + self.retry);
        self.retry = SLOWEST_RETRY.min(2 * self.retry);
    }

    pub(super) fn accept(&mut self, content: Content, now: Instant) {
        let Content { schemas, pieces, end, watermark, is_fed, .. } = content;
        let with_schema = |piece: Piece| {
            let schema = schemas.get(piece.schema)?.clone();
            let kinds = schema.fields().iter().map(|field| field.kind);
            piece.batch.columns.iter().map(Column::kind).eq(kinds).then_some((piece, schema))
        };
        let Some(in_hand) = pieces.into_iter().map(with_schema).collect() else {
            return self.fail("its records do not fit their schema".to_owned(), now);
        };
        self.in_hand = in_hand;
        if self.has_records() || watermark > self.progress.watermark || self.progress.position.is_none() {
            (self.news_at, self.heard_at) = (now, now);
        } else if is_fed {
            self.heard_at = now;
        }
        (self.problem, self.then) = (None, Some(Progress { position: Some(end), watermark }));
        self.ask_again(now);
        self.settle();
    }

    /// With the number of the first.
    pub(super) fn take(&mut self, most: usize, now: Instant) -> Option<(u64, Batch, Arc<Schema>)> {
        let (piece, schema) = self.in_hand.front_mut()?;
        let (first, count, schema) = (piece.start.cursor.next, most.min(piece.batch.len()), schema.clone());
        let taken = piece.batch.slice(0, count);
        piece.batch = piece.batch.slice(count, piece.batch.len() - count);
        piece.start = piece.start.at(first.saturating_add(count as u64));
        let watermark = self.progress.watermark.max(piece.watermark);
        self.progress = Progress { position: Some(piece.start), watermark };
        // The time that its records have waited here is neither quiet nor absence.
        (self.news_at, self.heard_at) = (now, now);
        self.in_hand.pop_front_if(|(piece, _)| piece.batch.is_empty());
        self.settle();
        Some((first, taken, schema))
    }

    fn settle(&mut self) {
        if let Some(then) = self.then.take_if(|_| self.in_hand.is_empty()) {
            self.progress = Progress { watermark: self.progress.watermark.max(then.watermark), ..then };
        }
    }

    /// Gives the position before which nothing is needed any more, if that is news.
    pub(super) fn commit(&mut self) -> Option<Position> {
        let before = std::mem::replace(&mut self.committed, self.taken).filter(|it| Some(*it) != self.kept);
        self.kept = before.or(self.kept);
        before
    }

    pub(super) fn lost(&self) -> u64 {
        self.progress.position.map_or(0, |position| position.cursor.lost)
    }
}
