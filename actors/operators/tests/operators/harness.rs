//! Defines an operator from its settings, feeds it, and writes down what comes out.

use garua_formats::record_json;
use garua_plan::{Plan, PlanError, PlanText};
use garua_record::time::TimeFormat;
use garua_record::{Batch, Column, Field, FieldType, Origin, Schema, Value};
use garua_stage::{
    Define, END_OF_TIME, Export, HostedOperator, JoinInput, KEY_GROUPS, KeyGroups, OperatorDefinition,
    Output, Registry, StageType,
};

/// A schema written as `name:type name:type`.
pub(crate) fn schema(fields: &str) -> Schema {
    Schema::new(fields.split_whitespace().map(|field| {
        let (name, kind) = field.split_once(':').unwrap();
        Field::new(name, FieldType::ALL.into_iter().find(|known| known.name() == kind).unwrap())
    }))
}

pub(crate) fn stage_types() -> Vec<StageType> {
    [garua_operators::STAGE_TYPES, garua_sampling::STAGE_TYPES].concat()
}

/// A join's `fields` are written as `left fields / right fields`, and its inputs are named `a` and `b`.
pub(crate) fn define(kind: &str, settings: &str, fields: &str) -> Result<OperatorDefinition, PlanError> {
    define_with_input(kind, settings, fields).map(|(definition, _)| definition)
}

fn define_with_input(
    kind: &str,
    settings: &str,
    fields: &str,
) -> Result<(OperatorDefinition, Schema), PlanError> {
    let text = format!(
        "[operators.op]\ntype = '{kind}'\ninputs = ['in']\n{settings}\n\
         [sources.in]\ntype = 'file'\n[sinks.out]\ntype = 'stdout'\ninputs = ['op']"
    );
    let plan = Plan::parse(&PlanText::toml(text), Some("test"))?;
    let stage = &plan.stages[plan.position("op").unwrap()];
    match Registry::new(stage_types()).type_of(stage)?.define {
        Define::Operator(define) | Define::Stateless(define) | Define::Mergeable(define, _) => {
            Ok((define(&stage.settings, &schema(fields))?, schema(fields)))
        }
        Define::Join(define) => {
            let (left, right) = fields.split_once('/').unwrap();
            let input = JoinInput::new(&stage.settings, [("a", &schema(left)), ("b", &schema(right))])?;
            Ok((define(&stage.settings, &input)?, input.schema))
        }
        _ => panic!("{kind} is no operator"),
    }
}

/// Microseconds, from whole seconds or RFC 3339.
pub(crate) fn instant(text: &str) -> i64 {
    text.parse::<i64>()
        .map_or_else(|_| TimeFormat::default().parse(text).unwrap(), |seconds| seconds * 1_000_000)
}

/// Records written as `time|value|value`, or as `time@mark|...`. An empty value is null.
pub(crate) fn batch(schema: &Schema, records: &[impl AsRef<str>]) -> Batch {
    let records: Vec<Vec<&str>> = records.iter().map(|record| record.as_ref().split('|').collect()).collect();
    let column = |(position, field): (usize, &Field)| {
        Column::from_values(field.kind, records.iter().map(|record| value(record[position + 1], field.kind)))
    };
    let times: Vec<i64> =
        records.iter().map(|record| instant(record[0].split('@').next().unwrap())).collect();
    let marks: Vec<i64> =
        records.iter().map(|record| instant(record[0].rsplit('@').next().unwrap())).collect();
    Batch {
        columns: schema.fields().iter().enumerate().map(column).collect(),
        read_marks: (marks != times).then(|| marks.into()),
        times: times.into(),
        origin: Some(Origin { partition: "in".into(), lines: (1..=records.len() as i64).collect() }),
    }
}

fn value(text: &str, kind: FieldType) -> Value<'_> {
    match kind {
        _ if text.is_empty() => Value::Null,
        FieldType::Bool => Value::Bool(text.parse().unwrap()),
        FieldType::Int => Value::Int(text.parse().unwrap()),
        FieldType::Float => Value::Float(text.parse().unwrap()),
        FieldType::Text => Value::Text(text),
        FieldType::Timestamp => Value::Timestamp(instant(text)),
        FieldType::Json => Value::Json(text),
        FieldType::Image => unreachable!("no text is an image"),
    }
}

pub(crate) struct Instance {
    pub(crate) definition: OperatorDefinition,
    pub(crate) operator: Box<dyn HostedOperator>,
    pub(crate) input: Schema,
    pub(crate) emitted: Vec<Batch>,
    /// Its rejects and its count of late records stay here.
    pub(crate) output: Output,
    watermark: i64,
}

impl Instance {
    pub(crate) fn new(kind: &str, settings: &str, fields: &str) -> Self {
        let (definition, input) =
            define_with_input(kind, settings, fields).unwrap_or_else(|error| panic!("{error}"));
        Self::of(definition, input)
    }

    pub(crate) fn of(definition: OperatorDefinition, input: Schema) -> Self {
        let operator = definition.instantiate();
        let output = Output::new(input.clone());
        Self { definition, operator, input, emitted: Vec::new(), output, watermark: i64::MIN }
    }

    pub(crate) fn process(&mut self, batch: &Batch) {
        self.operator.process(batch, self.watermark, &mut self.output);
        self.emitted.append(&mut self.output.batches);
    }

    pub(crate) fn feed(mut self, records: &[impl AsRef<str>]) -> Self {
        self.process(&batch(&self.input, records));
        self
    }

    pub(crate) fn advance(&mut self, watermark: i64) {
        self.watermark = self.watermark.max(watermark);
        if watermark != END_OF_TIME {
            self.output.watermark = self.watermark;
        }
        loop {
            let more = self.operator.fire_timers(self.watermark, &mut self.output);
            self.emitted.append(&mut self.output.batches);
            if more.is_none() {
                return;
            }
        }
    }

    pub(crate) fn finish(mut self) -> Self {
        self.advance(END_OF_TIME);
        self
    }

    /// Carries the state over to a fresh operator as a move does: it is copied, and then what `meanwhile` changes.
    pub(crate) fn relocate(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        let mut arrived = self.definition.instantiate();
        let mut copy = |from: &mut Self| {
            let (pieces, mirrored) = from.operator.mirror(KeyGroups::ALL, usize::MAX);
            pieces.iter().for_each(|piece| arrived.reflect(piece).unwrap());
            assert!(mirrored.is_whole());
        };
        copy(self);
        meanwhile(self);
        copy(self);
        self.operator = arrived;
    }

    /// Saves a checkpoint, and goes on as a fresh operator that has read it.
    pub(crate) fn restart(&mut self) {
        let mut chunks = Vec::new();
        self.operator.begin_export(&[true; KEY_GROUPS]);
        loop {
            match self.operator.export_more() {
                Export::Chunk { key_group, bytes } => chunks.push((key_group, bytes)),
                Export::Pending => {}
                Export::Done => break,
            }
        }
        self.operator = self.definition.instantiate();
        self.operator
            .import_saved(&Vec::from_iter(chunks.iter().map(|(group, bytes)| (*group, &bytes[..]))))
            .unwrap();
    }

    /// An instance of a changed definition, with this one's exported state and nothing emitted.
    pub(crate) fn changed(mut self, kind: &str, settings: &str, fields: &str) -> Self {
        let mut heir = Self::new(kind, settings, fields);
        heir.definition.can_inherit(&self.definition).unwrap();
        std::mem::swap(&mut self.definition, &mut heir.definition);
        self.relocate(|_| {});
        Self { definition: self.definition, operator: self.operator, watermark: self.watermark, ..heir }
    }

    fn each_row<T>(&self, describe: impl Fn(&Batch, usize) -> T) -> Vec<T> {
        let rows = self.emitted.iter().flat_map(|batch| (0..batch.len()).map(move |row| (batch, row)));
        rows.map(|(batch, row)| describe(batch, row)).collect()
    }

    pub(crate) fn json(&self) -> Vec<String> {
        let schema = &self.definition.schema;
        self.each_row(|batch, row| String::from_utf8(record_json(schema, &batch.columns, row)).unwrap())
    }

    /// The records emitted, written as `value|value` with timestamps in seconds.
    pub(crate) fn rows(&self) -> Vec<String> {
        let kinds: Vec<FieldType> = self.definition.schema.fields().iter().map(|field| field.kind).collect();
        for batch in &self.emitted {
            assert_eq!(batch.columns.iter().map(Column::kind).collect::<Vec<_>>(), kinds);
            assert!(batch.columns.iter().all(|column| column.len() == batch.len()));
        }
        self.each_row(|batch, row| {
            batch.columns.iter().map(|column| written(column.value(row))).collect::<Vec<_>>().join("|")
        })
    }

    /// Each emitted record's time, read mark and line.
    pub(crate) fn sidecars(&self) -> Vec<(i64, i64, Option<i64>)> {
        self.each_row(|batch, row| {
            (batch.times[row], batch.marks()[row], batch.origin.as_ref().map(|origin| origin.lines[row]))
        })
    }

    pub(crate) fn rejected_origins(&self) -> Vec<&str> {
        self.output.rejects.iter().map(|reject| reject.origin.as_str()).collect()
    }

    pub(crate) fn reasons(&self) -> Vec<&str> {
        self.output.rejects.iter().map(|reject| reject.reason.as_str()).collect()
    }
}

fn written(value: Value<'_>) -> String {
    match value {
        Value::Null => String::new(),
        Value::Image(image) => format!("{image:?}"),
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Timestamp(micros) => (micros as f64 / 1e6).to_string(),
        Value::Text(text) | Value::Json(text) => text.to_owned(),
    }
}
