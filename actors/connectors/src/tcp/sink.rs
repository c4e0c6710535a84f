//! The `tcp` sink. It holds one batch, until every connection has taken it and there has been at least one.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use garua_plan::form::{Kind, alternative};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{Define, Sink, SinkDefinition, StageError, StageType, running};
use tokio::time::{Sleep, sleep};

use super::address::Address;
use super::endpoint::Endpoint;
use super::outlet::Outlet;
use crate::adapting::require_flushed;
use crate::format_keys::{ESCAPE_FORMULAS, LINE_FORMAT};
use crate::lines::{LineEncoder, LineFormat};

/// How long a sink that has closed its side waits for its peers to close theirs.
const LINGER: Duration = Duration::from_secs(1);

/// So that clients that come and go without end cannot hold the thread.
const MAX_ROUNDS_A_TURN: usize = 16;

pub(crate) const TYPE: StageType = StageType {
    name: "tcp",
    summary: "Writes lines to TCP connections.",
    keys: &[&[
        alternative(
            "connect",
            Kind::Text,
            "\"archive.example.org:9001\"",
            "HOST:PORT of a server to write to.",
        ),
        alternative(
            "listen",
            Kind::Text,
            "\"0.0.0.0:9001\"",
            "HOST:PORT to accept clients on; each gets every record.",
        ),
        LINE_FORMAT,
        ESCAPE_FORMULAS,
    ]],
    define: Define::Sink(define),
    inspect: None,
};

struct TcpSink {
    endpoint: Endpoint,
    outlets: Vec<Outlet>,
    encoder: LineEncoder,
    header: Vec<u8>,
    /// The batch being sent.
    lines: Vec<u8>,
    /// Where in `lines` a new connection starts: after the last record that a broken one took whole.
    resume_at: usize,
    phase: Phase,
}

enum Phase {
    Open,
    /// Waiting for the peers to close.
    Closing(Pin<Box<Sleep>>),
    /// It takes no connection until it is written to again.
    Closed,
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let address = Address::read(settings)?;
    let format = LineFormat::read(settings, input, None)?;
    let listens = matches!(address, Address::Listen(_));
    let new_format = format.clone();
    Ok(SinkDefinition {
        commits: false,
        is_remote: false,
        single: listens.then_some("it listens on one port"),
        tied: listens.then_some("its clients connect to this node"),
        endpoint: Some(address.to_string()),
        header: Vec::new(),
        adapt: Some(Box::new(move |sink| running::<TcpSink>(sink)?.adapt(new_format.encoder()?))),
        open: Box::new(move |_| {
            let encoder = format.encoder()?;
            Ok(Box::new(TcpSink {
                endpoint: Endpoint::open(&address)?,
                outlets: Vec::new(),
                header: encoder.header(),
                encoder,
                lines: Vec::new(),
                resume_at: 0,
                phase: Phase::Open,
            }))
        }),
    })
}

impl TcpSink {
    fn adapt(&mut self, encoder: LineEncoder) -> Result<(), StageError> {
        require_flushed(self.lines.is_empty())?;
        let header = encoder.header();
        if header != self.header {
            self.outlets.iter_mut().for_each(|outlet| outlet.announce(&header));
        }
        (self.encoder, self.header) = (encoder, header);
        Ok(())
    }

    /// Sends what each connection takes. Returns whether any broke, which makes room for another.
    fn send(&mut self, task: &mut Context<'_>) -> bool {
        let before = self.outlets.len();
        self.outlets.retain_mut(|outlet| {
            let Poll::Ready(Err(error)) = outlet.poll_send(task, &self.lines) else {
                return true;
            };
            self.resume_at = self.resume_at.max(self.encoder.whole_bytes(&self.lines[..outlet.sent]));
            self.endpoint.report(format!("connection with {}: {error}", outlet.connection.peer));
            false
        });
        self.outlets.len() < before
    }

    fn is_sent(&self) -> bool {
        match self.outlets.iter().map(|outlet| outlet.sent).min() {
            Some(slowest) => slowest == self.lines.len(),
            None => self.resume_at == self.lines.len(),
        }
    }

    /// Ready unless it is waiting for its peers to close.
    fn poll_closing(&mut self, task: &mut Context<'_>) -> Poll<()> {
        if let Phase::Closing(deadline) = &mut self.phase {
            self.outlets.retain_mut(|outlet| outlet.poll_finish(task).is_pending());
            if !self.outlets.is_empty() {
                ready!(deadline.as_mut().poll(task));
            }
            self.outlets.clear();
            self.phase = Phase::Closed;
        }
        Poll::Ready(())
    }
}

impl Sink for TcpSink {
    fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        ready!(self.poll_closing(task));
        if matches!(self.phase, Phase::Closed) {
            return Poll::Ready(Ok(()));
        }
        for round in 1.. {
            while let Poll::Ready(connection) = self.endpoint.poll_connection(task, self.outlets.len())? {
                self.outlets.push(Outlet::new(connection, self.header.clone(), self.resume_at));
            }
            if !self.send(task) {
                break;
            }
            if round == MAX_ROUNDS_A_TURN {
                task.waker().wake_by_ref();
                break;
            }
        }
        if !self.is_sent() {
            return Poll::Pending;
        }
        self.lines.clear();
        self.resume_at = 0;
        self.outlets.iter_mut().for_each(|outlet| outlet.sent = 0);
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        if matches!(self.phase, Phase::Closing(_)) {
            self.outlets.clear();
        }
        self.phase = Phase::Open;
        Ok(self.encoder.encode(batch, &mut self.lines))
    }

    fn poll_close(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        if matches!(self.phase, Phase::Open) {
            ready!(self.poll_flush(task))?;
            self.endpoint.hang_up();
            self.phase = Phase::Closing(Box::pin(sleep(LINGER)));
        }
        self.poll_closing(task).map(Ok)
    }

    fn status(&self) -> Option<String> {
        Some(match self.phase {
            Phase::Open => self.endpoint.status(self.outlets.len()),
            Phase::Closing(_) | Phase::Closed => "closed".to_owned(),
        })
    }
}
