//! The source with which a core begins. Each site's outbox is a partition of it.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use garua_expr::Failures;
use garua_plan::form::{Kind, optional, required};
use garua_plan::{INBOX_TYPE, PlanError};
use garua_record::encoding::{decode, encode};
use garua_record::{Batch, Column, Field, FieldType, Origin, Schema};
use garua_stage::{
    Define, Opening, ReadRequest, Records, Source, SourceDefinition, SourceEvent, SourceSetup, StageError,
    StageType, Stamps,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Sleep;

use super::notes::{Body, Note, Ticket};
use super::supplier::{Patience, Progress, Supplier};
use super::{Duties, Exchange, Mailbox};
use crate::conform::{self, Conformer, keep_unknown_fields};
use crate::random;

/// Its durations are microseconds.
pub(crate) const TYPE: StageType = StageType {
    name: INBOX_TYPE,
    summary: "Reads the outboxes of all sites.",
    keys: &[&[
        required("crossing", Kind::Integer, "1", "Which of each site's outboxes it reads."),
        required("fields", Kind::Schema, "{}", "Those that it gives."),
        optional("open", Kind::Bool, "true", "Whether records may have others."),
        optional("sampled", Kind::Bool, "true", "Set if the plan may not name those."),
        optional("idle_after", Kind::Integer, "1000000", "How long a quiet site holds time back."),
        optional("absent_after", Kind::Integer, "1000000", "How long one that does not answer does."),
        optional("longest_wait", Kind::Integer, "1000000", "How far time goes on once all have ended."),
    ]],
    define: Define::Source(define),
    inspect: None,
};

#[derive(Clone)]
struct Terms {
    crossing: u32,
    schema: Schema,
    patience: Patience,
    /// How far beyond a record the last timer that it can cause lies.
    longest_wait: i64,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    outboxes: BTreeMap<u64, Progress>,
    watermark: i64,
    latest: i64,
}

struct Inbox {
    terms: Terms,
    plan: String,
    exchange: Arc<Exchange>,
    mailbox: Arc<Mutex<Mailbox>>,
    /// That of the latest ask.
    ticket: Ticket,
    /// As last followed, if they had its roster.
    duties: Option<Arc<Duties>>,
    suppliers: BTreeMap<u64, Supplier>,
    /// The outbox that it gave records of last.
    turn: u64,
    watermark: i64,
    /// The latest event time of any record.
    latest: i64,
    conformer: Option<(Arc<Schema>, Result<Conformer, String>)>,
    stamps: Option<Stamps>,
    missed: u64,
    alarm: Option<Pin<Box<Sleep>>>,
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (settings, mut schema) = (setup.settings, Schema::default());
    let declared = settings.require::<garua_plan::Settings>("fields", "{}")?;
    for (name, kind) in declared.entries() {
        schema.set(Field::new(name, kind.choose(&FieldType::ALL.map(|kind| (kind.name(), kind)))?));
    }
    if settings.get("open")? == Some(true) {
        let demanded = setup.demanded.iter().filter(|name| !declared.has(name) && !settings.has("sampled"));
        demanded.for_each(|name| schema.set(Field::new(name, FieldType::Json)));
        schema = schema.opened();
    }
    let duration = |key| settings.get(key).map(|micros| micros.map(Duration::from_micros));
    let terms = Terms {
        crossing: settings.require::<u64>("crossing", "1")? as u32,
        schema: schema.clone(),
        patience: Patience { idle_after: duration("idle_after")?, absent_after: duration("absent_after")? },
        longest_wait: settings.get::<u64>("longest_wait")?.unwrap_or(0).cast_signed(),
    };
    let origin = format!("crossing {} from the sites", terms.crossing);
    let open = move |opening: &Opening<'_>| Ok(Box::new(Inbox::open(terms.clone(), opening)?) as _);
    Ok(SourceDefinition { rereads: true, ..SourceDefinition::live(schema, origin, open) })
}

impl Inbox {
    fn open(terms: Terms, opening: &Opening<'_>) -> Result<Self, StageError> {
        let fresh = Saved { outboxes: BTreeMap::new(), watermark: i64::MIN, latest: i64::MIN };
        let Saved { outboxes, watermark, latest } = opening.position.map_or(Ok(fresh), decode)?;
        let (exchange, now) = (Exchange::of(opening.host).map_err(StageError)?, Instant::now());
        let (mailbox, ticket) = (Arc::default(), Ticket { inbox: random(), number: 0 });
        exchange.mailboxes.lock().insert(ticket.inbox, Arc::clone(&mailbox));
        let supplier = |(outbox, progress)| (outbox, Supplier::new(Some(progress), now));
        Ok(Self {
            terms,
            plan: opening.plan.to_owned(),
            exchange,
            mailbox,
            ticket,
            duties: None,
            suppliers: outboxes.into_iter().map(supplier).collect(),
            turn: 0,
            watermark,
            latest,
            conformer: None,
            stamps: None,
            missed: 0,
            alarm: None,
        })
    }

    fn follow_roster(&mut self, now: Instant) {
        let duties = self.exchange.duties();
        let is_known = self.duties.as_ref().is_some_and(|known| Arc::ptr_eq(known, &duties));
        let Some(roster) = duties.rosters.get(&self.plan).filter(|_| !is_known) else { return };
        // The node that took the checkpoint may have had a later roster.
        self.suppliers.retain(|outbox, _| roster.contains_key(outbox) || *outbox > duties.horizon);
        self.mailbox.lock().slots.retain(|outbox, _| self.suppliers.contains_key(outbox));
        for (outbox, member) in roster.iter().filter(|(_, it)| it.crossing == self.terms.crossing) {
            let supplier = self.suppliers.entry(*outbox).or_insert_with(|| Supplier::new(None, now));
            if !supplier.counts() {
                *supplier = Supplier::new(None, now);
            }
            supplier.member.clone_from(member);
        }
        self.duties = Some(duties);
    }

    fn read_mail(&mut self, task: &Context<'_>, now: Instant) {
        let mut mailbox = self.mailbox.lock();
        mailbox.waker = Some(task.waker().clone());
        let renewed = std::mem::take(&mut mailbox.renewed);
        for (outbox, supplier) in &mut self.suppliers {
            let lost = supplier.lost();
            match mailbox.slots.get_mut(outbox).and_then(|(_, parcel)| parcel.take()).map(|it| it.content) {
                Some(Ok(content)) => supplier.accept(content, now),
                Some(Err(cause)) => supplier.fail(cause, now),
                None if supplier.member.node.as_ref().is_some_and(|node| renewed.contains(node)) => {
                    supplier.ask_again(now);
                    continue;
                }
                None => continue,
            }
            mailbox.slots.remove(outbox);
            self.missed += supplier.lost().saturating_sub(lost);
        }
    }

    fn ask(&mut self, now: Instant) {
        for (outbox, supplier) in &mut self.suppliers {
            let ticket = Ticket { number: self.ticket.number + 1, ..self.ticket };
            let Some(ask) = supplier.due_ask(ticket, self.terms.patience, now) else { continue };
            self.ticket = ticket;
            self.mailbox.lock().slots.insert(*outbox, (ticket.number, None));
            let node = supplier.member.node.as_deref().unwrap_or_default();
            if !self.exchange.wire.send(node, Note { outbox: *outbox, body: Body::Ask(ask) }) {
                supplier.fail(format!("there is no connection to node `{node}`"), now);
            }
        }
    }

    fn slowest(&self, now: Instant) -> Option<&Supplier> {
        let holding = self.suppliers.values().filter(|it| it.holds_time(self.terms.patience, now));
        holding.min_by_key(|it| it.progress.watermark)
    }

    /// Once all sites have ended, every open window closes. Time goes no further, since another site may join.
    fn advance(&mut self, now: Instant) {
        let greatest = self.suppliers.values().filter(|it| it.counts()).map(|it| it.progress.watermark).max();
        let reached = match self.slowest(now).map(|it| it.progress.watermark).or(greatest) {
            Some(watermark) => watermark,
            None if self.latest == i64::MIN => return,
            None => self.latest.saturating_add(self.terms.longest_wait),
        };
        if self.duties.is_some() {
            self.watermark = self.watermark.max(reached);
        }
    }

    /// The site that is furthest behind goes first, and equals take turns.
    fn next_records(&mut self, most: usize, now: Instant) -> Option<Records> {
        let ready = self.suppliers.iter_mut().filter(|(_, it)| it.has_records());
        let (outbox, supplier) =
            ready.min_by_key(|(outbox, it)| (it.progress.watermark, **outbox <= self.turn))?;
        let lost = supplier.lost();
        let (first, batch, stored) = supplier.take(most, now)?;
        (self.turn, self.missed) = (*outbox, self.missed + supplier.lost().saturating_sub(lost));
        let partition: Arc<str> = format!("site {}", supplier.member.site).into();
        let lines = (1..=batch.len() as u64).map(|row| first.wrapping_add(row).cast_signed()).collect();
        let batch = Batch { origin: Some(Origin { partition: partition.clone(), lines }), ..batch };

        let mut failures = Failures::default();
        let columns = self.conform(&batch, &stored, &mut failures);
        let (records, stamps) = conform::records(partition, &batch, &stored, columns, &failures);
        self.latest = stamps.times.iter().copied().fold(self.latest, i64::max);
        self.stamps = Some(stamps.raised_to(self.watermark));
        Some(records)
    }

    /// Records that do not fit are rejected, so that one site cannot stop the core.
    fn conform(&mut self, batch: &Batch, stored: &Arc<Schema>, failures: &mut Failures) -> Vec<Column> {
        self.conformer.take_if(|(known, _)| known != stored);
        let wanted = &self.terms.schema;
        match &self.conformer.get_or_insert_with(|| (stored.clone(), Conformer::new(stored, wanted))).1 {
            Ok(conformer) => {
                let mut columns = conformer.apply(batch, failures);
                keep_unknown_fields(batch, stored, wanted, &mut columns);
                columns
            }
            Err(cause) => {
                (0..batch.len()).for_each(|row| failures.add(row, cause.clone()));
                wanted.fields().iter().map(|field| Column::nulls(field.kind, batch.len())).collect()
            }
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.exchange.mailboxes.lock().remove(&self.ticket.inbox);
    }
}

impl Source for Inbox {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        let now = Instant::now();
        // Before the roster is looked at, so that a new one wakes it.
        self.read_mail(task, now);
        self.follow_roster(now);
        let records = self.next_records(request.max_records, now);
        self.ask(now);
        self.advance(now);
        if let Some(records) = records {
            return Poll::Ready(Ok(SourceEvent::Records(records)));
        }
        if let Some(at) = self.suppliers.values().filter_map(|it| it.deadline(self.terms.patience, now)).min()
        {
            let alarm = self.alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at.into())));
            alarm.as_mut().reset(at.into());
            if alarm.as_mut().poll(task).is_ready() {
                task.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }

    fn position(&self) -> Vec<u8> {
        let begun = self.suppliers.iter().filter(|(_, it)| it.progress.position.is_some());
        let outboxes = begun.map(|(outbox, it)| (*outbox, it.progress)).collect();
        encode(&Saved { outboxes, watermark: self.watermark, latest: self.latest })
    }

    fn take_stamps(&mut self) -> Option<Stamps> {
        self.stamps.take()
    }

    fn watermark(&self) -> Option<i64> {
        Some(self.watermark)
    }

    fn take_missed(&mut self) -> u64 {
        std::mem::take(&mut self.missed)
    }

    fn checkpoint(&mut self) {
        self.suppliers.values_mut().for_each(|it| it.taken = it.progress.position);
    }

    fn commit(&mut self) {
        for (outbox, supplier) in &mut self.suppliers {
            if let (Some(position), Some(node)) = (supplier.commit(), &supplier.member.node) {
                self.exchange.wire.send(node, Note { outbox: *outbox, body: Body::Keep(position) });
            }
        }
    }

    fn awaits_checkpoint(&self) -> bool {
        self.suppliers.values().any(|it| it.kept != it.taken)
    }

    fn status(&self) -> Option<String> {
        let sites = self.suppliers.values().filter(|it| it.counts()).count();
        let mut troubled =
            self.suppliers.values().filter_map(|it| Some((&it.member.site, it.problem.as_ref()?)));
        let trouble = troubled.next().map(|(site, problem)| match troubled.count() {
            0 => format!("; site `{site}`: {problem}"),
            more => format!("; site `{site}`: {problem}; and {more} more"),
        });
        let slowest = self.slowest(Instant::now()).filter(|_| self.terms.longest_wait > 0);
        let slowest = slowest.map(|it| format!("; site `{}` is furthest behind", it.member.site));
        Some(format!("sites: {sites}{}{}", slowest.unwrap_or_default(), trouble.unwrap_or_default()))
    }
}
