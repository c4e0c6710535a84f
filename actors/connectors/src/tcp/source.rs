//! The `tcp` source, which serves its connections in turn.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use garua_formats::{Decoder, Format, ReadOptions};
use garua_plan::PlanError;
use garua_plan::form::{Kind, alternative, optional};
use garua_record::Schema;
use garua_stage::{
    Define, PartitionId, ReadRequest, Source, SourceDefinition, SourceEvent, SourceSetup, StageError,
    StageType, running,
};
use tokio::net::TcpStream;

use super::address::Address;
use super::endpoint::Endpoint;
use crate::format_keys::{READING_KEYS, declared_format, read_options, read_schema, require_names};
use crate::inlet::Inlet;
use crate::records;

pub(crate) const TYPE: StageType = StageType {
    name: "tcp",
    summary: "Reads lines from TCP connections.",
    keys: &[
        &[
            alternative("listen", Kind::Text, "\"0.0.0.0:9000\"", "HOST:PORT to accept senders on."),
            alternative(
                "connect",
                Kind::Text,
                "\"sensors.example.org:9000\"",
                "HOST:PORT of a server to read from.",
            ),
            optional(
                "until_closed",
                Kind::Bool,
                "true",
                "Whether it ends once there has been a connection and all have closed.",
            )
            .by_default("false"),
        ],
        READING_KEYS,
    ],
    define: Define::Source(define),
    inspect: None,
};

struct TcpSource {
    endpoint: Endpoint,
    listens: bool,
    until_closed: bool,
    options: ReadOptions,
    schema: Schema,
    /// The one whose turn it is comes first, and the one that was read last comes last.
    inlets: VecDeque<Inlet<TcpStream>>,
    /// How many connections there have been.
    next_id: PartitionId,
    ended: bool,
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let settings = setup.settings;
    let address = Address::read(settings)?;
    let until_closed = settings.get("until_closed")?.unwrap_or(false);
    let format = declared_format(settings)?.unwrap_or(Format::Json);
    let options = read_options(settings, format, false, &setup.timing.format)?;
    require_names(settings, &options)?;
    let schema = read_schema(setup, &options)?;
    let (new_options, new_schema) = (options.clone(), schema.clone());
    Ok(SourceDefinition {
        schema: schema.clone(),
        replayable: false,
        is_fleeting: false,
        rereads: false,
        acknowledges: false,
        caveat: Some(
            "cannot read a record again: what its sender has in flight when a connection breaks is lost, and so is its last moment of reading if its own node crashes",
        ),
        repeats: false,
        single: Some("it has one address"),
        tied: Some("what its senders have in flight would be lost"),
        origin: address.to_string(),
        endpoint: Some(address.to_string()),
        adapt: Some(Box::new(move |source| {
            let source: &mut TcpSource = running(source)?;
            source.inlets.iter_mut().for_each(|inlet| inlet.adapt(&new_options, &new_schema));
            (source.options, source.schema) = (new_options.clone(), new_schema.clone());
            source.until_closed = until_closed;
            Ok(())
        })),
        open: Box::new(move |_| {
            Ok(Box::new(TcpSource {
                endpoint: Endpoint::open(&address)?,
                listens: matches!(address, Address::Listen(_)),
                until_closed,
                options: options.clone(),
                schema: schema.clone(),
                inlets: VecDeque::new(),
                next_id: 0,
                ended: false,
            }))
        }),
    })
}

impl TcpSource {
    fn all_have_closed(&self) -> bool {
        self.until_closed && self.next_id > 0 && self.inlets.is_empty()
    }

    fn take_connections(&mut self, task: &mut Context<'_>) -> Result<(), StageError> {
        while let Poll::Ready(connection) = self.endpoint.poll_connection(task, self.inlets.len())? {
            let decoder = Decoder::new(&self.options, &self.schema);
            self.inlets.push_back(Inlet::new(self.next_id, connection.peer, connection.stream, decoder));
            self.next_id += 1;
        }
        Ok(())
    }

    fn close(&mut self, inlet: Inlet<TcpStream>) -> Option<SourceEvent> {
        // A sender that comes, sends and goes is no fault, but a server that hangs up is.
        let hung_up = (!self.listens && !self.until_closed).then(|| "closed by the peer".to_owned());
        if let Some(error) = inlet.error.or(hung_up) {
            self.endpoint.report(format!("connection with {}: {error}", inlet.peer));
        }
        inlet.has_begun.then_some(SourceEvent::PartitionEnded(inlet.id))
    }
}

impl Source for TcpSource {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        if request.peek {
            return Poll::Ready(Ok(records::empty_peek(request, &self.schema)));
        }
        // A sender that waits to be accepted has connected, and counts.
        if !self.ended && (self.listens || !self.all_have_closed()) {
            self.take_connections(task)?;
        }
        if self.all_have_closed() {
            self.ended = true;
            return Poll::Ready(Ok(SourceEvent::Ended));
        }
        for _ in 0..self.inlets.len() {
            let Some(mut inlet) = self.inlets.pop_front() else { break };
            match inlet.poll_records(task, request.max_records.max(1), &self.schema) {
                Poll::Pending => self.inlets.push_back(inlet),
                Poll::Ready(Some(records)) => {
                    self.inlets.push_back(inlet);
                    return Poll::Ready(Ok(SourceEvent::Records(records)));
                }
                Poll::Ready(None) => match self.close(inlet) {
                    Some(ended) => return Poll::Ready(Ok(ended)),
                    // There is now room for another connection, or the source has ended.
                    None => task.waker().wake_by_ref(),
                },
            }
        }
        Poll::Pending
    }

    fn raw(&self, row: usize) -> Option<&[u8]> {
        self.inlets.back()?.raw(row)
    }

    fn status(&self) -> Option<String> {
        Some(if self.ended { "closed".to_owned() } else { self.endpoint.status(self.inlets.len()) })
    }
}
