//! `previous`: adds to every record some values of the record of its key that came before.

use garua_expr::Failures;
use garua_plan::form::{Kind, required};
use garua_plan::{PlanError, Settings};
use garua_record::limits::{MAX_FIELDS, MAX_RECORD_BYTES};
use garua_record::{Batch, Row, Rows, Schema};
use garua_stage::{
    Context, Define, Entry, Keys, Operator, OperatorDefinition, Output, StageType, StateLayout, StatePart,
    fields,
};

use crate::bisecting::{SWELLING_BATCH_RECORDS, process_bisected};
use crate::computed::{Arrangement, ComputedField, extended};
use crate::ttl::{Lapsing, TTL, Ttl};

pub(crate) const TYPE: StageType = StageType {
    name: "previous",
    summary: "Adds to each record values of its key's record before.",
    keys: &[&[
        required(
            "set",
            Kind::Computed,
            "{ last_temp = \"temp\" }",
            "The fields to add, computed from the record before.",
        ),
        fields::KEY,
        TTL,
    ]],
    define: Define::Operator(define),
    inspect: None,
};

const MAX_KEPT_BYTES: usize = 2 * MAX_RECORD_BYTES;

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let (key, ttl) = (fields::key(settings, input)?, Ttl::from_settings(settings)?);
    let table: Settings = settings.require("set", "{ last_temp = \"temp\" }")?;
    if !(1..=MAX_FIELDS).contains(&table.entries().count()) {
        return Err(table.error(format!("it must set from 1 to {MAX_FIELDS} fields")));
    }
    let (mut set, mut parts) = (Vec::new(), Vec::new());
    for (name, setting) in table.entries() {
        ComputedField::check_name(name, &setting)?;
        if input.index_of(name).is_some_and(|position| key.contains(&position)) {
            return Err(setting
                .error(format!("`{name}` is already the name of a key field"))
                .with_fix("choose another name"));
        }
        let expression = fields::expression(&setting, input)?;
        parts.push(StatePart { name: format!("{} of {}", setting.words(), expression.kind()), kind: None });
        set.push(ComputedField { name: name.to_owned(), expression });
    }
    let schema = extended(input, &set);
    let operator = Previous {
        key: key.clone(),
        arrangement: Arrangement::new(input, &set, &schema),
        kept: Schema::new(set.iter().map(ComputedField::field)),
        set: set.clone(),
        ttl,
    };
    let mut definition = OperatorDefinition::new(schema, move || operator.clone());
    definition.layout = StateLayout { parts, can_grow: true, ..StateLayout::keyed(input, &key) };
    definition.key = Some(key);
    definition.needs_order = true;
    definition.waits_for_time = ttl.sets_timers();
    definition.reads_clock = set.iter().any(|field| field.expression.reads_clock());
    if set.iter().any(|field| field.expression.swells()) {
        definition.batch_records = SWELLING_BATCH_RECORDS;
    }
    definition.overwrites = Some(set.into_iter().map(|field| field.name).collect());
    Ok(definition)
}

#[derive(Clone)]
struct Previous {
    key: Vec<usize>,
    set: Vec<ComputedField>,
    /// The fields of `set`.
    kept: Schema,
    arrangement: Arrangement,
    ttl: Ttl,
}

impl Operator for Previous {
    type State = Lapsing<Row>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let mut failures = Failures::default();
        let values = Vec::from_iter(
            self.set.iter().map(|field| field.evaluate(&batch.columns, batch.len(), &mut failures)),
        );
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        let (mut rows, mut earlier) = (Vec::new(), Rows::new(&self.kept));
        let emit = |rows: &mut Vec<u32>, earlier: &mut Rows, output: &mut Output| {
            let own = batch.take(std::mem::take(rows));
            output.emit(own.with_columns(self.arrangement.columns(&own.columns, &earlier.finish().columns)));
        };
        for row in failures.survivors(batch.len()) {
            let (own, mark) = (Row::of(&values, row as usize), batch.marks()[row as usize]);
            if own.size_bytes() > MAX_KEPT_BYTES {
                failures.add(row as usize, format!("its values pass the limit of {MAX_KEPT_BYTES} bytes"));
                continue;
            }
            let mut entry = context.state.entry(keys.get(row as usize));
            earlier
                .push(mark, std::mem::replace(self.ttl.renew(&mut entry, mark, Row::default), own).values());
            rows.push(row);
            if earlier.is_full() {
                emit(&mut rows, &mut earlier, context.output);
            }
        }
        emit(&mut rows, &mut earlier, context.output);
        context.output.reject_failures(batch, &failures);
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, Self::State>, _output: &mut Output) {
        self.ttl.on_timer(time, entry);
    }
}
