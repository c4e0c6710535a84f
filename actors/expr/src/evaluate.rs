//! Walks a tree over one batch.
//!
//! A column of length one is a constant, and stays one until the end. A branch is computed under a mask of
//! the rows that take it: vector kernels compute the other rows too, but only masked rows can fail.

use arrow_array::UInt32Array;
use arrow_buffer::BooleanBuffer;
use garua_record::{Column, FieldType, Value, time};

use crate::Failures;
use crate::kernels::logic::{Truth, present};
use crate::node::{Node, Op};
use crate::rows::Rows;

pub(crate) fn evaluate(root: &Node, columns: &[Column], count: usize, failures: &mut Failures) -> Column {
    if count == 0 {
        return Column::nulls(root.kind, 0);
    }
    let mut walk = Walk { columns, count, subjects: Vec::new(), now: None, failures: Failures::default() };
    let mut column = walk.node(root, None);
    if column.len() != count {
        let value = column.value(0);
        column = walk.rows(root, None).gather(root.kind, |_| value);
    }
    if walk.failures.is_empty() {
        return column;
    }
    // `IS NULL` and the like turn the null of a failed row back into a value.
    let kept = (0..count).map(|row| (!walk.failures.contains(row)).then_some(row as u32));
    let column = column.take(&UInt32Array::from_iter(kept));
    failures.extend(&walk.failures, str::to_owned);
    column
}

type Mask<'a> = Option<&'a BooleanBuffer>;

struct Walk<'a> {
    columns: &'a [Column],
    count: usize,
    subjects: Vec<Column>,
    /// Read once, so that every `now()` of an expression agrees.
    now: Option<i64>,
    failures: Failures,
}

impl Walk<'_> {
    fn node(&mut self, node: &Node, wanted: Mask<'_>) -> Column {
        match &node.op {
            Op::Field(index) => self.columns[*index].clone(),
            Op::Constant(column) => column.clone(),
            Op::Null => Column::nulls(node.kind, 1),
            Op::Now => {
                let now = *self.now.get_or_insert_with(time::now);
                Column::from_values(FieldType::Timestamp, [Value::Timestamp(now)])
            }
            Op::With => self.with_subject(node, wanted),
            Op::Subject => self.subjects.last().expect("a subject lies inside its `With`").clone(),
            Op::And => self.connective(node, wanted, false),
            Op::Or => self.connective(node, wanted, true),
            Op::Case => self.case(node, wanted),
            Op::Coalesce => self.coalesce(node, wanted),
            Op::Kernel(kernel) => {
                let mut operands = Vec::with_capacity(node.operands.len());
                for operand in &node.operands {
                    operands.push(self.node(operand, wanted));
                }
                self.apply(node, wanted, &operands, kernel.as_ref())
            }
        }
    }

    fn rows<'r>(&'r mut self, node: &'r Node, wanted: Mask<'r>) -> Rows<'r> {
        Rows { count: self.count, wanted, failures: &mut self.failures, label: &node.label }
    }

    fn mask(&self, wanted: Mask<'_>) -> BooleanBuffer {
        wanted.cloned().unwrap_or_else(|| BooleanBuffer::new_set(self.count))
    }

    fn apply(
        &mut self,
        node: &Node,
        wanted: Mask<'_>,
        operands: &[Column],
        kernel: &dyn Fn(&[Column], &mut Rows<'_>) -> Column,
    ) -> Column {
        if operands.iter().any(|operand| operand.len() == self.count) {
            return kernel(operands, &mut self.rows(node, wanted));
        }
        let mut failures = Failures::default();
        let constant = kernel(
            operands,
            &mut Rows { count: 1, wanted: None, failures: &mut failures, label: &node.label },
        );
        for (_, reason) in failures.iter() {
            self.mask(wanted).set_indices().for_each(|row| self.failures.add(row, reason));
        }
        constant
    }

    fn with_subject(&mut self, node: &Node, wanted: Mask<'_>) -> Column {
        let subject = self.node(&node.operands[0], wanted);
        self.subjects.push(subject);
        let column = self.node(&node.operands[1], wanted);
        self.subjects.pop();
        column
    }

    /// `AND` or `OR`: the first operand that has the `deciding` value settles its row.
    fn connective(&mut self, node: &Node, wanted: Mask<'_>, deciding: bool) -> Column {
        let mut open = self.mask(wanted);
        let mut unanimous = BooleanBuffer::new_set(self.count);
        for operand in &node.operands {
            let truth = Truth::of(&self.node(operand, Some(&open)), self.count).negated_if(!deciding);
            open = &open & &!&truth.yes;
            unanimous = &unanimous & &truth.no;
            if open.count_set_bits() == 0 {
                break;
            }
        }
        Truth { yes: !&open, no: unanimous }.negated_if(!deciding).into_column()
    }

    fn case(&mut self, node: &Node, wanted: Mask<'_>) -> Column {
        let mut open = self.mask(wanted);
        let mut branches = Vec::new();
        for branch in node.operands.chunks(2) {
            let taken = match branch {
                [condition, _] => &open & &Truth::of(&self.node(condition, Some(&open)), self.count).yes,
                _ => open.clone(),
            };
            if taken.count_set_bits() > 0 {
                open = &open & &!&taken;
                branches.push((self.node(&branch[branch.len() - 1], Some(&taken)), taken));
            }
            if open.count_set_bits() == 0 {
                break;
            }
        }
        self.merge(node, wanted, &branches)
    }

    fn coalesce(&mut self, node: &Node, wanted: Mask<'_>) -> Column {
        let mut open = self.mask(wanted);
        let mut branches = Vec::new();
        for operand in &node.operands {
            let column = self.node(operand, Some(&open));
            let taken = &open & &present(&column, self.count);
            open = &open & &!&taken;
            branches.push((column, taken));
            if open.count_set_bits() == 0 {
                break;
            }
        }
        self.merge(node, wanted, &branches)
    }

    /// Takes each row from the branch whose mask has it.
    fn merge(&mut self, node: &Node, wanted: Mask<'_>, branches: &[(Column, BooleanBuffer)]) -> Column {
        if let [(only, _)] = branches {
            return only.clone();
        }
        let mut values = vec![Value::Null; self.count];
        for (column, taken) in branches {
            let step = usize::from(column.len() > 1);
            taken.set_indices().for_each(|row| values[row] = column.value(row * step));
        }
        self.rows(node, wanted).gather(node.kind, |row| values[row])
    }
}
