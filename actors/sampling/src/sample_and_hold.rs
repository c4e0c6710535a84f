//! `sample_and_hold`, by Estan and Varghese: frequent values soon get a counter, and most rare ones never do.

use std::collections::BTreeMap;

use garua_plan::form::{Kind, required};
use garua_plan::{PlanError, Settings};
use garua_record::{FieldType, Schema, Value};
use garua_sketches::hash;
use garua_stage::{Define, OperatorDefinition, StageType};
use serde::{Deserialize, Serialize};

use crate::counting::{self, Counter};
use crate::generator::Generator;
use crate::settings::share;

pub(crate) const TYPE: StageType = StageType {
    name: "sample_and_hold",
    summary: "Counts the values of a field that come often, by sample and hold.",
    keys: &[
        &[required(
            "probability",
            Kind::Number,
            "0.01",
            "The chance of a value without a counter to get one.",
        )],
        counting::KEYS,
    ],
    define: Define::Operator(define),
    inspect: None,
};

/// What a counter takes in memory, and about what a table with none does.
const COUNTER_BYTES: usize = 32;

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let probability = share(&settings.require("probability", "0.01")?, 1e-9..=1.0)?;
    counting::define(
        settings,
        input,
        Admission { probability },
        vec![("probability", probability.to_string())],
    )
}

#[derive(Clone)]
struct Admission {
    probability: f64,
}

#[derive(Serialize, Deserialize)]
struct Table {
    generator: Generator,
    /// By the hashes of the values.
    counts: BTreeMap<u64, u64>,
}

impl Counter for Admission {
    type Table = Table;

    const FIELDS: &[(&str, FieldType)] = &[("estimate", FieldType::Float)];
    const FIX: &str = "lower `probability`, or set a shorter `size`";

    fn table(&self, generator: Generator) -> Table {
        Table { generator, counts: BTreeMap::new() }
    }

    fn count(&self, table: &mut Table, value: &[u8]) -> Option<impl IntoIterator<Item = Value<'static>>> {
        let value = hash(value, 0);
        if !table.counts.contains_key(&value) && table.generator.fraction() > self.probability {
            return None;
        }
        let count = table.counts.entry(value).or_default();
        *count += 1;
        // On average this many went by before the value was admitted.
        Some([Value::Float(*count as f64 + (1.0 / self.probability - 1.0))])
    }

    fn may_grow(table: &Table, value: &[u8]) -> bool {
        !table.counts.contains_key(&hash(value, 0))
    }

    fn size_bytes(table: &Table) -> usize {
        (table.counts.len() + 1) * COUNTER_BYTES
    }
}
