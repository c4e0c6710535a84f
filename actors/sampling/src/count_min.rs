//! `count_min`: adds to every record how often its value has come, from a table of bounded size.

use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{FieldType, Schema, Value};
use garua_sketches::CountMin;
use garua_stage::{Define, OperatorDefinition, StageType};

use crate::counting::{self, Counter};
use crate::generator::Generator;
use crate::settings::optional_share;

pub(crate) const TYPE: StageType = StageType {
    name: "count_min",
    summary: "Adds an estimate of how often a field's value has come, by a count-min sketch.",
    keys: &[
        counting::KEYS,
        &[
            optional(
                "error",
                Kind::Number,
                "0.01",
                "The most that an estimate is too high, as a share of all records.",
            )
            .by_default("0.001"),
            optional("confidence", Kind::Number, "0.9", "The probability that it is within that.")
                .by_default("0.99"),
        ],
    ],
    define: Define::Operator(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    // At the ends of both ranges a table takes 21 MiB.
    let error = optional_share(settings, "error", 0.001, 0.00001..=0.5)?;
    let confidence = optional_share(settings, "confidence", 0.99, 0.5..=0.9999)?;
    let own = vec![("error", error.to_string()), ("confidence", confidence.to_string())];
    counting::define(settings, input, Accuracy { error, confidence }, own)
}

#[derive(Clone)]
struct Accuracy {
    error: f64,
    confidence: f64,
}

impl Counter for Accuracy {
    type Table = CountMin;

    const FIELDS: &[(&str, FieldType)] = &[("estimate", FieldType::Int), ("estimate_error", FieldType::Int)];
    const FIX: &str = "raise `error`, lengthen `size`, or lower `lateness`";

    fn table(&self, mut generator: Generator) -> CountMin {
        CountMin::new(self.error, self.confidence, generator.next())
    }

    fn count(&self, table: &mut CountMin, value: &[u8]) -> Option<impl IntoIterator<Item = Value<'static>>> {
        Some([table.add(value), table.error()].map(|count| Value::Int(count as i64)))
    }

    fn may_grow(table: &CountMin, _value: &[u8]) -> bool {
        table.is_sparse()
    }

    fn size_bytes(table: &CountMin) -> usize {
        table.size_bytes()
    }
}
