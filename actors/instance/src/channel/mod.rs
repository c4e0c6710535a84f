//! Channels: ordered, exact and bounded delivery from one instance to another, over links that promise nothing.
//!
//! The sender numbers its messages and keeps each until the receiver has *handled* it. That acknowledgement
//! is also the credit: only a window of bytes may be unacknowledged. The receiver puts messages in order and
//! drops repeats. A sender that hears nothing sends a probe behind its messages, and the receiver answers
//! with what it lacks. So a broken connection and a move of either end are one and the same case.
//!
//! Between regions, either end may roll back alone. The sender then keeps each message, in its `journal`,
//! until the receiver has *kept* it in a checkpoint.
//!
//! A channel belongs to one edition of the run. Its sender *closes* it when it turns to the next.

mod appetite;
mod inlet;
mod journal;
mod outlet;
mod position;
mod spooling;

use garua_record::Batch;
use garua_stage::Graph;
use serde::{Deserialize, Serialize};

pub(crate) use inlet::Inlet;
pub(crate) use outlet::Outlet;
pub(crate) use position::Position;

use crate::frontier::Frontier;
use crate::latency::Due;
use crate::{Epoch, InstanceId, Notice, Ration};

/// The credit of a channel within a node: enough to keep two threads busy.
const LOCAL_WINDOW_BYTES: usize = 1 << 20;

/// The credit of a channel between nodes: 40 MB/s over a round trip of 100 ms.
const REMOTE_WINDOW_BYTES: usize = 4 << 20;

/// A checkpoint is asked for when half of this waits for a commit on one instance's channels, and at all of it
/// the instance waits.
pub(crate) const MAX_UNCOMMITTED_BYTES: usize = 32 << 20;

/// What a message costs beyond its records, which bounds the number of small ones.
const MESSAGE_OVERHEAD_BYTES: usize = 256;

/// How an instance reaches the others of its plan, and its node.
pub trait Links: Send + Sync {
    /// Never waits, and may drop the frame.
    fn send(&self, to: InstanceId, frame: Frame);

    fn is_remote(&self, instance: InstanceId) -> bool;

    /// Some of the plan's frames cross a link on which bytes cost money.
    fn is_metered(&self) -> bool {
        false
    }

    fn notify(&self, notice: Notice);

    /// What it shares with its run's other instances on the node. Without one, no limit holds.
    fn ration(&self) -> Option<&Ration> {
        None
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub(crate) channel: ChannelId,
    /// Its sender's, and the latest checkpoint that its sender had taken part in.
    pub(crate) epoch: Epoch,
    pub(crate) checkpoint: u64,
    pub(crate) body: Body,
}

/// What the ends of an instance's channels send with.
pub(crate) struct Post<'a> {
    pub(crate) links: &'a dyn Links,
    pub(crate) epoch: Epoch,
    pub(crate) checkpoint: u64,
    /// On the steady clock.
    pub(crate) now: i64,
    /// The instance is about to turn to another edition.
    pub(crate) is_turning: bool,
    /// The edition that it works by, and whether all its outlets of that are [level](Outlet::is_level).
    pub(crate) edition: u32,
    pub(crate) is_level: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ChannelId {
    pub(crate) edition: u32,
    pub(crate) edge: u32,
    pub(crate) sender: u32,
    pub(crate) receiver: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Data(Message),
    /// From the sender: "I have sent all up to `sent`, and no longer have what lies before `oldest`." If that
    /// is all that it has sent, it adds its frontier, and whether it has closed the channel.
    Probe {
        sent: Position,
        oldest: Position,
        end: Option<(Frontier, bool)>,
        round: u64,
    },
    /// From the receiver: "I have handled all up to `handled`, and will never ask for what lies before `kept`."
    /// Before a turn it may add: "I am level, and have nothing beyond this position of your lives before this epoch."
    Ack {
        handled: Position,
        kept: Position,
        level: Option<(Epoch, Position)>,
    },
    /// From the receiver: "I lack what follows `from`." It answers the probe of `round`, or none if it has
    /// just been restored.
    Resend {
        from: Position,
        round: Option<u64>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Message {
    /// Where the message before it ended, and where it ends itself.
    pub(crate) after: Position,
    pub(crate) end: Position,
    pub(crate) batch: Option<Batch>,
    /// The sender's frontier after this batch.
    pub(crate) frontier: Frontier,
    pub(crate) due: Due,
    /// It closes the channel.
    pub(crate) is_last: bool,
    /// When it reached its receiver's node, by the steady clock.
    #[serde(skip)]
    pub(crate) arrived_at: Option<i64>,
}

impl Post<'_> {
    fn send(&self, to: InstanceId, channel: ChannelId, body: Body) {
        self.links.send(to, Frame { channel, epoch: self.epoch, checkpoint: self.checkpoint, body });
    }
}

impl Frame {
    pub(crate) fn arrived(mut self, at: i64) -> Self {
        if let Body::Data(message) = &mut self.body {
            message.arrived_at = Some(at);
        }
        self
    }

    /// Frames that travel with the records must stay in order behind them, on a lane of their channel's own.
    /// `None` is for the small ones that travel back, which should wait behind nothing.
    pub fn lane(&self) -> Option<u64> {
        let ChannelId { edge, sender, receiver, .. } = self.channel;
        matches!(self.body, Body::Data(_) | Body::Probe { .. })
            .then(|| u64::from(edge) << 16 | u64::from(sender) << 8 | u64::from(receiver))
    }
}

impl ChannelId {
    /// Every channel of the edges that pass `filter`, in order.
    fn all<'g>(
        graph: &'g Graph,
        filter: impl Fn(&garua_stage::Edge) -> bool + 'g,
    ) -> impl Iterator<Item = Self> + 'g {
        let edges = graph.edges.iter().zip(0..).filter(move |(edge, _)| filter(edge));
        edges.flat_map(move |(edge, number)| {
            (0..graph.stages[edge.from].instances).flat_map(move |sender| {
                graph.receivers(edge, sender).map(move |receiver| Self {
                    edition: graph.edition,
                    edge: number,
                    sender,
                    receiver,
                })
            })
        })
    }

    pub(crate) fn entering(graph: &Graph, id: InstanceId) -> impl Iterator<Item = Self> {
        Self::all(graph, move |edge| edge.to == id.stage as usize)
            .filter(move |channel| channel.receiver == id.index)
    }

    pub(crate) fn leaving(graph: &Graph, id: InstanceId) -> impl Iterator<Item = Self> {
        Self::all(graph, move |edge| edge.from == id.stage as usize)
            .filter(move |channel| channel.sender == id.index)
    }

    pub(crate) fn sender_id(self, graph: &Graph) -> InstanceId {
        InstanceId { stage: graph.edges[self.edge as usize].from as u32, index: self.sender }
    }

    pub(crate) fn receiver_id(self, graph: &Graph) -> InstanceId {
        InstanceId { stage: graph.edges[self.edge as usize].to as u32, index: self.receiver }
    }
}

impl Message {
    /// Copying it costs less than handling it by itself.
    fn is_small(&self) -> bool {
        self.batch.as_ref().is_none_or(|batch| batch.len() <= 32 && batch.size_bytes() <= 4096)
    }

    fn records(&self) -> usize {
        self.batch.as_ref().map_or(0, Batch::len)
    }

    fn cost_bytes(&self) -> usize {
        MESSAGE_OVERHEAD_BYTES + self.batch.as_ref().map_or(0, Batch::size_bytes)
    }
}
