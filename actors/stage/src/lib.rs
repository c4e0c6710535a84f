//! What a stage is, and the checker that turns a plan into a graph of stages.
//!
//! A [`StageType`] reads a stage's settings once, when the plan is checked, and gives a *definition*: the
//! stage's output schema, and a way to make its instances. An instance is a [`Source`], an [`Operator`] or a
//! [`Sink`]. None of them knows of actors, networks or moves. An operator keeps what it must remember in the
//! [`KeyedState`] of its [`Context`], and that alone makes it movable.

pub mod check;
mod child;
mod device;
mod edition;
mod emitter;
pub mod fields;
mod graph;
mod host;
mod hosted;
mod join;
mod key_groups;
mod keys;
mod layout;
mod operator;
pub mod real_path;
mod region;
mod registry;
mod secret;
mod sink;
mod site_field;
mod source;
mod split;
mod state;
mod stream;
mod threads;
mod timing;

pub use child::tied_to_this_thread;
pub use device::{Device, DeviceStatus};
pub use edition::Editions;
pub use emitter::Emitter;
pub use graph::{Behaviour, Edge, Graph, Route, Stage};
pub use host::{Facts, Grants, Host, Opening, StageError, running};
pub use hosted::{HostedOperator, is_discarding};
pub use join::JoinInput;
pub use key_groups::{KeyGroups, Owners};
pub use keys::{KEY_GROUPS, Key, KeyColumns, Keys};
pub use layout::{StateLayout, StatePart};
pub use operator::{Context, END_OF_TIME, Operator, OperatorDefinition, Output, Query};
pub use region::{Journal, Region, Release, Spool};
pub use registry::{Define, Inspect, Painter, Registry, StageType};
pub use secret::Secret;
pub use sink::{Fence, MAY_REPEAT, Resumption, Sink, SinkDefinition};
pub use source::{
    PartitionId, ReadRequest, Records, Source, SourceDefinition, SourceEvent, SourceSetup, Stamps,
};
pub use split::written_name;
pub use state::{Entry, Export, KeyedState, Mirrored, Piece, prefetch};
pub use stream::{STREAM_TYPE, StreamUse};
pub use threads::map_on_threads;
pub use timing::{EventTime, Timing};
