//! The `aggregate` table of `running` and `window`.
//!
//! Each field of the table is an expression around *calls* such as `avg(temp)`. What the calls have seen of
//! one group of records is its *totals*: a few plain words for each call, side by side, so that a group needs
//! no allocation of its own. A text or a sketch lies in a *slot* beside the words. [`Arguments`] adds a batch's
//! records to totals, and [`Results`] turns totals into columns.

mod arguments;
mod functions;
mod json_numbers;
mod results;
mod room;
mod sketching;
mod slot;
mod totals;
mod widening;

use garua_expr::{AggregateCall, AggregateExpr, Expr};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::limits::MAX_FIELDS;
use garua_record::{Column, FieldType, Schema};
use garua_stage::StatePart;
use garua_stage::fields::expression_error;

pub(crate) use arguments::{Arguments, Order};
use functions::{FUNCTIONS, Fold, MAX_WORDS, Takes};
pub(crate) use results::Results;
pub(crate) use room::Room;
use sketching::Sketching;
pub(crate) use slot::Slot;
pub(crate) use totals::{OwnedTotals, Shape, Totals, TotalsMut};

use crate::computed::{ComputedField, failure_of};

/// The most calls in one stage.
const MAX_CALLS: usize = MAX_FIELDS;

/// The order of the calls in totals, which decides what a changed plan can do with those that it finds.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    /// By their text, so the fields may be reordered.
    Sorted,
    /// By their first field and then their text, so fields may be appended.
    ByField,
}

#[derive(Default)]
pub(crate) struct Aggregates {
    /// Each one's expression is over the results of its own calls.
    fields: Vec<ComputedField>,
    /// For each field, the positions of its calls.
    uses: Vec<Vec<usize>>,
    /// In the order of their fields. One that is written several times is here once.
    calls: Vec<Call>,
    shape: Shape,
    /// The most bytes that one record adds to the sketches of totals.
    sketch_growth: usize,
}

struct Call {
    /// The position of the first field that uses it.
    field: usize,
    sql: String,
    part: StatePart,
    fold: Fold,
    /// Exactly if its fold is [`Fold::Sketch`].
    sketching: Option<Sketching>,
    /// `None` for `count(*)`.
    argument: Option<Expr>,
    filter: Option<Expr>,
    result: FieldType,
    /// The words and texts of the calls that are packed before it.
    offset: Shape,
}

impl Aggregates {
    /// `key` is the input fields whose names no aggregate may take.
    pub(crate) fn compile(
        table: Option<&Settings>,
        input: &Schema,
        key: &[usize],
        packing: Packing,
    ) -> Result<Self, PlanError> {
        let mut aggregates = Self::default();
        for (name, setting) in table.into_iter().flat_map(Settings::entries) {
            ComputedField::check_name(name, &setting)?;
            if input.index_of(name).is_some_and(|position| key.contains(&position)) {
                let error = setting.error(format!("`{name}` is already the name of a key field"));
                return Err(error.with_fix("choose another name"));
            }
            aggregates.add_field(name, &setting, input)?;
        }
        aggregates.pack(packing);
        Ok(aggregates)
    }

    fn pack(&mut self, packing: Packing) {
        let mut calls: Vec<&mut Call> = self.calls.iter_mut().collect();
        calls.sort_by(|a, b| a.part.name.cmp(&b.part.name));
        if let Packing::ByField = packing {
            calls.sort_by_key(|call| call.field);
        }
        for call in calls {
            call.offset = self.shape;
            self.shape.words += call.fold.shape().words;
            self.shape.texts += call.fold.shape().texts;
            self.sketch_growth += call.sketching.map_or(0, Sketching::growth_bytes);
        }
    }

    fn add_field(&mut self, name: &str, setting: &Setting, input: &Schema) -> Result<(), PlanError> {
        let sql = setting.sql()?;
        let known: Vec<&str> =
            FUNCTIONS.iter().map(|function| function.name).chain(Sketching::names()).collect();
        let parsed =
            AggregateExpr::compile(&sql, input, &known).map_err(|error| expression_error(setting, error))?;
        let written: usize = self.uses.iter().map(Vec::len).sum();
        if written + parsed.calls.len() > MAX_CALLS || self.fields.len() == MAX_FIELDS {
            let error = setting.error(format!("the stage has more than the limit of {MAX_CALLS} aggregates"));
            return Err(error.with_fix("split it into two stages"));
        }
        let mut uses = Vec::new();
        for call in &parsed.calls {
            let known = self.calls.iter().position(|known| known.sql == call.sql);
            uses.push(known.unwrap_or(self.calls.len()));
            if known.is_none() {
                self.calls.push(Call::compile(call, self.fields.len(), setting)?);
            }
        }
        let results: Vec<FieldType> = uses.iter().map(|call| self.calls[*call].result).collect();
        self.uses.push(uses);
        let expression = parsed.outer(&results).map_err(|error| expression_error(setting, error))?;
        self.fields.push(ComputedField { name: name.to_owned(), expression });
        Ok(())
    }

    pub(crate) fn fields(&self) -> &[ComputedField] {
        &self.fields
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    #[inline]
    pub(crate) fn has_sketches(&self) -> bool {
        self.sketch_growth > 0
    }

    pub(crate) fn sketch_growth(&self) -> usize {
        self.sketch_growth
    }

    /// Makes `totals` those at `row` of the columns in which they travel.
    pub(crate) fn read_totals(
        &self,
        columns: &[Column],
        row: usize,
        totals: &mut OwnedTotals,
    ) -> Result<(), String> {
        totals.read(columns, row);
        let mut sketched = self.calls.iter().filter(|call| call.sketching.is_some());
        sketched.try_for_each(|call| totals.view_mut().texts[call.offset.texts].unpack_sketch())
    }

    /// The calls, as they lie in totals.
    pub(crate) fn parts(&self) -> Vec<StatePart> {
        let mut calls: Vec<&Call> = self.calls.iter().collect();
        calls.sort_by_key(|call| call.offset.words);
        calls.into_iter().map(|call| call.part.clone()).collect()
    }

    pub(crate) fn reads_clock(&self) -> bool {
        let inner = self.calls.iter().flat_map(|call| call.argument.iter().chain(&call.filter));
        inner.chain(self.fields.iter().map(|field| &field.expression)).any(Expr::reads_clock)
    }

    pub(crate) fn results_swell(&self) -> bool {
        self.fields.iter().any(|field| field.expression.swells())
    }

    /// Whether some field is more than a bare call.
    pub(crate) fn results_can_fail(&self) -> bool {
        self.fields.iter().any(|field| field.expression.as_field().is_none())
    }

    /// Refuses a merge that would take a sum out of range.
    pub(crate) fn check_merge(&self, parts: [Totals<'_>; 2]) -> Result<(), String> {
        for call in self.calls.iter().filter(|call| call.fold.is_bounded()) {
            let mut trial = TotalsMut { words: &mut [0; MAX_WORDS], texts: &mut [] };
            for part in parts {
                call.fold.merge(trial.after(Shape::default()), part.after(call.offset));
            }
            if let Some(reason) = call.fold.overflow(trial.words) {
                return Err(failure_of(&self.fields[call.field].name, reason));
            }
        }
        Ok(())
    }

    /// Makes `totals` cover the records of `other` too, which count as having arrived later.
    pub(crate) fn merge(&self, mut totals: TotalsMut<'_>, other: Totals<'_>) {
        for call in &self.calls {
            call.fold.merge(totals.after(call.offset), other.after(call.offset));
        }
    }
}

impl Call {
    fn compile(call: &AggregateCall, field: usize, setting: &Setting) -> Result<Self, PlanError> {
        let name = &call.function;
        let refuse = |cause: String, fix: &str| Err(setting.error(cause).with_fix(fix));
        let coerce =
            |value: &Expr, kind| value.clone().coerce(kind).map_err(|error| expression_error(setting, error));
        if call.distinct && name != "count" {
            let fix = "remove it, or add the field to `key` and aggregate the results in a second stage";
            return refuse(format!("`{name}` does not support DISTINCT"), fix);
        }
        let filter = call.filter.as_ref().map(|filter| coerce(filter, FieldType::Bool)).transpose()?;
        let (sql, offset) = (call.sql.clone(), Shape::default());
        if let Some((sketching, argument, part)) = Sketching::compile(call, setting)? {
            let (fold, result, argument) = (Fold::Sketch, sketching.result_kind(), Some(argument));
            return Ok(Self {
                field,
                sql,
                part,
                fold,
                sketching: Some(sketching),
                argument,
                filter,
                result,
                offset,
            });
        }
        let Some(function) = FUNCTIONS.iter().find(|function| function.name == name) else {
            return refuse(format!("unknown aggregate `{name}`"), "use `count`, `sum`, `avg` or the like");
        };
        let argument = match (&call.arguments[..], function.takes) {
            ([], Takes::AnyOrNothing) => None,
            ([argument], takes) => match takes.conversion(argument.kind()) {
                Some(kind) => Some(coerce(argument, kind)?),
                None => {
                    let cause = format!("`{name}` needs a number, but its argument is {}", argument.kind());
                    return refuse(cause, "cast it, as in `CAST(x AS float)`");
                }
            },
            _ => return refuse(format!("`{name}` takes one argument"), &format!("write it as `{name}(x)`")),
        };
        let kind = argument.as_ref().map_or(FieldType::Int, Expr::kind);
        let fold = (function.fold)(kind);
        let part = StatePart { name: call.sql.clone(), kind: (!matches!(fold, Fold::Count)).then_some(kind) };
        Ok(Self {
            field,
            sql,
            part,
            fold,
            sketching: None,
            argument,
            filter,
            result: fold.result_kind(kind),
            offset,
        })
    }
}
