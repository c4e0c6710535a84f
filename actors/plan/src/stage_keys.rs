//! The keys that a stage takes whatever its type.

use crate::Role;
use crate::form::{Key, Kind, alternative, optional, required};

const STAGE_KEYS: &[Key] = &[
    required("type", Kind::Text, "\"file\"", "The stage's type."),
    optional(
        "parallelism",
        Kind::Integer,
        "2",
        "How many instances it has, up to 128; with min and max it is elastic.",
    )
    .with_keys(PARALLELISM_KEYS),
    optional(
        "place",
        Kind::Table,
        "{ site = \"milan\" }",
        "A constraint on where it runs, which no move may break.",
    )
    .with_keys(PLACE_KEYS),
    optional(
        "each",
        Kind::Table,
        "{ label = \"shop\" }",
        "In place of place: it runs at every site with a label.",
    )
    .with_keys(EACH_KEYS),
    optional("stay_on_site", Kind::Bool, "true", "Whether its records and state must stay at their site.")
        .by_default("false"),
    optional("start_on", Kind::Text, "\"edge-1\"", "The node on which its instances begin."),
    optional("needs", Kind::Table, "{ cpu = 0.5 }", "What each instance takes of a node.")
        .with_keys(crate::needs::KEYS),
];

pub(crate) const INPUT_KEYS: &[Key] = &[
    required(
        "inputs",
        Kind::Any,
        "[\"readings\"]",
        "The stages that it reads; NAME.rejected is what one of them rejects.",
    ),
    optional(
        "grouping",
        Kind::Choice,
        "\"shuffle\"",
        "Which instance gets a record, if the stage has no state.",
    )
    .among(&["shuffle", "all", "global"])
    .with_keys(GROUPING_KEYS),
];

pub(crate) const PARALLELISM_KEYS: &[Key] = &[
    optional("min", Kind::Integer, "2", "The fewest instances, with which it begins.").by_default("1"),
    required("max", Kind::Integer, "8", "The most instances."),
];

pub(crate) const PLACE_KEYS: &[Key] = &[
    alternative("node", Kind::Text, "\"edge-1\"", "This node."),
    alternative("site", Kind::Text, "\"milan\"", "Any node of this site."),
    alternative("label", Kind::Text, "\"gpu\"", "Any node with this label."),
];

pub(crate) const EACH_KEYS: &[Key] = &[required(
    "label",
    Kind::Text,
    "\"shop\"",
    "The sites' label. Settings may use their variables, as ${site.NAME}.",
)];

pub(crate) const GROUPING_KEYS: &[Key] = &[
    alternative("fields", Kind::Fields, "[\"sensor\"]", "Records with the same values go to one instance."),
    alternative("direct", Kind::Expression, "\"n % 2\"", "The number of the instance."),
    alternative(
        "custom",
        Kind::Expression,
        "\"lower(sensor)\"",
        "Records for which it has the same value go to one instance.",
    ),
];

const SOURCE_KEYS: &[Key] = &[
    optional(
        "time",
        Kind::Table,
        "{ field = \"ts\" }",
        "Where records have their event time; by default it is their arrival.",
    )
    .with_keys(TIME_KEYS),
    optional(
        "rate",
        Kind::Number,
        "100",
        "Records a second over all instances; by default as fast as it can.",
    ),
];

/// The keys of a source's `time`.
pub const TIME_KEYS: &[Key] = &[
    required("field", Kind::Field, "\"ts\"", "The field with each record's event time."),
    optional("lateness", Kind::Duration, "\"2s\"", "How far the watermark trails the latest time seen.")
        .by_default("\"0s\""),
    optional("unit", Kind::Choice, "\"s\"", "What a number counts since 1970.")
        .by_default("\"ms\"")
        .among(&["s", "ms", "us", "ns"]),
    optional("zone", Kind::Text, "\"Europe/Rome\"", "The zone of times that name none; by default UTC."),
    optional("format", Kind::Text, "\"%d/%m/%Y %H:%M\"", "A strptime pattern, which is tried first."),
    optional(
        "idle_after",
        Kind::Duration,
        "\"1m\"",
        "How long a partition may be quiet before it stops holding time back.",
    ),
    optional("max_skew", Kind::Duration, "\"1h\"", "A record further ahead of its arrival is rejected.")
        .by_default("\"1d\""),
];

const OPERATOR_KEYS: &[Key] = &[optional(
    "recover_within",
    Kind::Duration,
    "\"2s\"",
    "Gives an operator with state standbys, to go on this soon after a crash.",
)];

const SINK_KEYS: &[Key] = &[optional(
    "when_full",
    Kind::Choice,
    "\"spool\"",
    "What becomes of records that it cannot take for now.",
)
.among(&["block", "spool", "drop"])];

impl Role {
    /// The keys that all stages of this role take.
    pub fn keys(self) -> impl Iterator<Item = &'static Key> {
        let own = match self {
            Self::Source => [SOURCE_KEYS, &[]],
            Self::Operator => [INPUT_KEYS, OPERATOR_KEYS],
            Self::Sink => [INPUT_KEYS, SINK_KEYS],
        };
        own.into_iter().chain([STAGE_KEYS]).flatten()
    }
}

/// Whether a key says what a stage is, where it runs or what it reads, rather than what it does.
pub fn is_structural(key: &str) -> bool {
    STAGE_KEYS.iter().chain(INPUT_KEYS).any(|known| known.name == key)
}
