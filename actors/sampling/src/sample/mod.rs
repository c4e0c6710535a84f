//! `sample`: passes on some of the records, chosen by one of several methods.
//!
//! Some methods decide on each record as it comes. The others keep a *pool* of each window's records, and emit it when
//! the window closes.

mod bernoulli;
mod hashed;
mod pool;
mod pooled;
mod streaming;

use garua_plan::form::{Kind, alternative, names, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::Schema;
use garua_stage::{Define, OperatorDefinition, StageType};

use crate::settings::{positive, share};
use pool::Rule;
use streaming::Pick;

pub(crate) const TYPE: StageType = StageType {
    name: "sample",
    summary: "Passes a sample of the records.",
    keys: &[&[
        required("method", Kind::Choice, "\"systematic\"", "How records are chosen.").among(&[
            "systematic",
            "stratified",
            "hash",
            "k-sample",
            "reservoir",
            "priority",
            "cluster",
            "binary-bernoulli",
        ]),
        required("every", Kind::Integer, "10", "One record in so many passes.")
            .only_with("method", &["systematic", "k-sample"]),
        required("share", Kind::Number, "0.1", "The share that passes.")
            .only_with("method", &["stratified", "hash"]),
        required(
            "take",
            Kind::Integer,
            "100",
            "How many records, or for cluster values, of each window pass.",
        )
        .only_with("method", &["reservoir", "priority", "cluster", "binary-bernoulli"]),
        required("field", Kind::Field, "\"sensor\"", "The field whose values decide.")
            .only_with("method", &["hash", "priority", "cluster"]),
        optional(
            "key",
            Kind::Fields,
            "[\"sensor\"]",
            "Each key has a sample of its own; stratified needs one.",
        )
        .only_with(
            "method",
            &["systematic", "stratified", "k-sample", "reservoir", "priority", "cluster", "binary-bernoulli"],
        ),
        alternative("size", Kind::Duration, "\"1m\"", "The length of tumbling windows.")
            .only_with("method", &["reservoir", "priority", "cluster", "binary-bernoulli"]),
        alternative("count", Kind::Integer, "1000", "The number of records in a window.")
            .only_with("method", &["reservoir", "priority", "cluster"]),
        garua_operators::ZONE,
        garua_operators::SPLIT.only_with("method", &[BINARY_BERNOULLI]),
        crate::settings::SEED,
    ]],
    define: Define::Mergeable(define, |settings| {
        settings.get::<String>("method").is_ok_and(|method| method.as_deref() == Some(BINARY_BERNOULLI))
    }),
    inspect: None,
};

const BINARY_BERNOULLI: &str = "binary-bernoulli";

type DefineMethod = fn(&Settings, &Schema) -> Result<OperatorDefinition, PlanError>;

/// Each method, with the keys that it takes beside `method` and `seed`.
const METHODS: [(&str, (&[&str], DefineMethod)); 8] = [
    (
        "systematic",
        (&["key", "every"], |settings, input| {
            streaming::define(settings, input, Pick::Systematic { every: every(settings)? })
        }),
    ),
    ("stratified", (&["key", "share"], stratified)),
    ("hash", (&["field", "share"], hashed::define)),
    (
        "k-sample",
        (&["key", "every"], |settings, input| pooled::define_blocks(settings, input, every(settings)?)),
    ),
    (
        "reservoir",
        (&["key", "take", "count", "size", "zone"], |settings, input| {
            pooled::define(settings, input, Rule::Reservoir)
        }),
    ),
    (
        "priority",
        (&["key", "take", "field", "count", "size", "zone"], |settings, input| {
            pooled::define(settings, input, Rule::Priority)
        }),
    ),
    (
        "cluster",
        (&["key", "take", "field", "count", "size", "zone"], |settings, input| {
            pooled::define(settings, input, Rule::Cluster)
        }),
    ),
    (BINARY_BERNOULLI, (&["key", "take", "size", "zone", "split"], bernoulli::define)),
];

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let setting: Setting = settings.require("method", "\"reservoir\"")?;
    let (method, (own, define)) = (setting.read::<String>()?, setting.choose(&METHODS)?);
    let is_foreign =
        |key: &&&str| !["method", "seed"].contains(key) && !own.contains(key) && settings.has(key);
    if let Some(key) = names(TYPE.own_keys()).iter().find(is_foreign) {
        let error = settings.error_at(key, format!("the method `{method}` has no use for it"));
        return Err(error.with_fix(format!("it takes `{}` and `seed`", own.join("`, `"))));
    }
    let mut definition = define(settings, input)?;
    definition.layout.settings.insert(0, ("method", method));
    if let Some([_, second]) = definition.halves.as_deref_mut() {
        second.layout = definition.layout.clone();
    }
    Ok(definition)
}

fn every(settings: &Settings) -> Result<u64, PlanError> {
    positive(&settings.require("every", "10")?)
}

fn required_share(settings: &Settings) -> Result<f64, PlanError> {
    share(&settings.require("share", "0.1")?, 1e-9..=1.0)
}

fn stratified(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    settings.require::<Setting>("key", "[\"region\"]")?;
    streaming::define(settings, input, Pick::stratified(required_share(settings)?))
}
