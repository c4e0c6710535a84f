//! A generator's settings, and the records that they give for a run of numbers.

use std::sync::Arc;

use arrow_array::UInt32Array;
use garua_expr::{Expr, Failures};
use garua_plan::{Micros, PlanError, Settings};
use garua_record::limits::{MAX_FIELDS, MAX_RECORD_BYTES};
use garua_record::time::{RANGE, SECOND, TimeFormat};
use garua_record::{Column, Field, FieldType, OTHER_FIELDS, Origin, Reject, Schema};
use garua_stage::{ReadRequest, Records, StageError, fields};

use super::{PARTITION, noise};

/// 2025-01-01T00:00:00Z.
const DEFAULT_START: i64 = 1_735_689_600 * SECOND;

const TIME_POSITION: usize = 1;
const NOISE_FIELD: &str = "noise";

pub(super) struct Recipe {
    pub(super) count: Option<u64>,
    /// 0 if there is no such field.
    pub(super) noise_bytes: usize,
    /// Without it, a record's time is when it is due.
    timeline: Option<Timeline>,
    /// Each expression, with the position of the field that it replaces or adds.
    set: Vec<(usize, Expr)>,
    kept: Vec<usize>,
    partition_name: Arc<str>,
}

struct Timeline {
    start: i64,
    interval: i64,
}

impl Timeline {
    fn read(settings: &Settings) -> Result<Option<Self>, PlanError> {
        let start = settings.get::<String>("start")?.map(|text| TimeFormat::default().parse(&text));
        let start = start.transpose().map_err(|cause| settings.error_at("start", cause))?;
        match (settings.get::<Micros>("interval")?, start) {
            (Some(Micros(interval)), _) => Ok(Some(Self { start: start.unwrap_or(DEFAULT_START), interval })),
            (None, None) => Ok(None),
            (None, Some(_)) => Err(settings
                .error_at("start", "without `interval`, records take their times from the clock")
                .with_fix("add `interval = \"1s\"` or the like")),
        }
    }

    fn time_of(&self, number: i64) -> Result<i64, String> {
        let time = number.checked_mul(self.interval).and_then(|offset| offset.checked_add(self.start));
        time.filter(|time| RANGE.contains(time))
            .ok_or_else(|| format!("the time of record {number} lies beyond the year 9998"))
    }
}

impl Recipe {
    /// The recipe, and the schema of its records.
    pub(super) fn read(settings: &Settings) -> Result<(Self, Schema), PlanError> {
        let count: Option<u64> = settings.get("count")?;
        let timeline = Timeline::read(settings)?;
        if let (Some(timeline), Some(count @ 1..)) = (&timeline, count) {
            let too_late = |cause| settings.error_at("count", cause).with_fix("lower it, or `interval`");
            timeline.time_of((count - 1) as i64).map_err(too_late)?;
        }
        let mut schema =
            Schema::new([Field::new("n", FieldType::Int), Field::new("ts", FieldType::Timestamp)]);
        let noise_bytes = read_noise_bytes(settings)?;
        if noise_bytes > 0 {
            schema.set(Field::new(NOISE_FIELD, FieldType::Text));
        }
        let set = read_set(settings, &mut schema)?;

        let noise = schema.index_of(NOISE_FIELD).filter(|_| noise_bytes > 0);
        let mut kept = match settings.has("keep") {
            true => fields::list(settings, "keep", &schema)?,
            false => (0..schema.fields().len()).filter(|at| Some(*at) != noise).collect(),
        };
        kept.extend(noise.filter(|at| !kept.contains(at)));
        if kept.is_empty() {
            return Err(settings.error_at("keep", "no field is kept").with_fix("list at least one"));
        }
        let output = Schema::new(kept.iter().map(|at| schema.fields()[*at].clone()));
        Ok((Self { count, noise_bytes, timeline, set, kept, partition_name: "generator".into() }, output))
    }

    pub(super) fn reads_clock(&self) -> bool {
        let may_use_time = !self.set.is_empty() || self.kept.contains(&TIME_POSITION);
        self.timeline.is_none() && may_use_time || self.set.iter().any(|(_, value)| value.reads_clock())
    }

    /// `None` if the text of so many records does not fit a column.
    pub(super) fn make(
        &self,
        numbers: Vec<i64>,
        request: &ReadRequest,
    ) -> Result<Option<Records>, StageError> {
        let rows = numbers.len();
        let times: Vec<i64> = match &self.timeline {
            Some(timeline) => {
                // Times only rise, so the last one vouches for the others.
                let last = numbers.last().map(|last| timeline.time_of(*last)).transpose();
                last.map_err(|cause| StageError(format!("{cause}; set `count`, or lower `interval`")))?;
                numbers.iter().map(|number| timeline.start + number * timeline.interval).collect()
            }
            None => (0..rows)
                .map(|row| request.due.saturating_add((row as f64 * request.spacing) as i64))
                .map(|time| time.clamp(*RANGE.start(), *RANGE.end()))
                .collect(),
        };
        let mut lines: Vec<i64> = numbers.iter().map(|number| number + 1).collect();
        let noise = (self.noise_bytes > 0).then(|| noise::column(&numbers, self.noise_bytes));
        let mut columns = vec![Column::Int(numbers.into()), Column::Timestamp(times.into())];
        columns.extend(noise);

        let mut failures = Failures::default();
        for (at, expression) in &self.set {
            let column = expression.evaluate(&columns, rows, &mut failures);
            if failures.is_batch_too_large() {
                return Ok(None);
            }
            match columns.get_mut(*at) {
                Some(replaced) => *replaced = column,
                None => columns.push(column),
            }
        }
        let mut columns: Vec<Column> = self.kept.iter().map(|at| columns[*at].clone()).collect();
        let reject = |(row, reason): (usize, &str)| {
            let raw = format!("{{\"n\":{}}}", lines[row] - 1);
            Reject::new(raw.as_bytes(), Origin::describe(&self.partition_name, lines[row]), reason)
        };
        let rejects = failures.iter().map(reject).collect();
        if !failures.is_empty() {
            let survivors = UInt32Array::from(failures.survivors(rows));
            lines = survivors.values().iter().map(|row| lines[*row as usize]).collect();
            columns = columns.iter().map(|column| column.take(&survivors)).collect();
        }
        Ok(Some(Records {
            partition: PARTITION,
            partition_name: self.partition_name.clone(),
            columns,
            lines,
            rejects,
        }))
    }
}

fn read_noise_bytes(settings: &Settings) -> Result<usize, PlanError> {
    let bytes: u64 = settings.get("noise")?.unwrap_or(0);
    usize::try_from(bytes).ok().filter(|bytes| *bytes <= MAX_RECORD_BYTES).ok_or_else(|| {
        let cause = format!("{bytes} bytes are more than a record's limit of {MAX_RECORD_BYTES}");
        settings.error_at("noise", cause).with_fix("lower it")
    })
}

/// Adds the fields of the `set` key to `schema`. Each expression sees those before it.
fn read_set(settings: &Settings, schema: &mut Schema) -> Result<Vec<(usize, Expr)>, PlanError> {
    let Some(table) = settings.get::<Settings>("set")? else { return Ok(Vec::new()) };
    let mut set = Vec::new();
    for (name, setting) in table.entries() {
        if name == OTHER_FIELDS {
            return Err(setting.error(format!("no field may be named `{name}`")).with_fix("rename it"));
        }
        let at = schema.index_of(name).unwrap_or(schema.fields().len());
        if at == MAX_FIELDS {
            let error = setting.error(format!("a record has at most {MAX_FIELDS} fields"));
            return Err(error.with_fix("set fewer"));
        }
        let expression = fields::expression(&setting, schema)?;
        schema.set(Field::new(name, expression.kind()));
        set.push((at, expression));
    }
    Ok(set)
}
