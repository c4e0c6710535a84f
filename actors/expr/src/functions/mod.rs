//! The functions that an expression can call. Adding one means one entry in a module's table.

mod general;
mod math;
mod text;
mod time;

use std::ops::RangeInclusive;

use garua_record::FieldType;
use garua_record::suggest::fix_for;

pub(crate) use text::join;

use crate::ExprError;
use crate::kernels::{arithmetic, cast};
use crate::node::{Node, joined, shortened};
use crate::rows::{Arguments, Outcome};

/// Names that deserve a better hint than the nearest spelling when they are called outside an aggregate.
const USUAL_AGGREGATES: [&str; 8] = ["count", "sum", "min", "max", "avg", "stddev", "first", "last"];

type Built = Result<Node, ExprError>;
type RowBody = for<'a> fn(Arguments<'a>, &'a mut String) -> Outcome<'a>;

struct Function {
    /// Its names, with spaces between them.
    names: &'static str,
    /// Its parameters as an error shows them.
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    body: Body,
}

enum Body {
    /// Takes arguments of these types, gives that type, and is null if an argument is.
    Rows(&'static [FieldType], FieldType, RowBody),
    /// From floats to a float. With one argument, that is passed twice.
    Floats(fn(f64, f64) -> f64),
    /// Has typing rules of its own, or prepares its constants.
    Custom(fn(Call) -> Built),
}

/// A call with a fitting number of arguments.
struct Call {
    name: String,
    arguments: Vec<Node>,
    label: String,
}

const fn function(
    names: &'static str,
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    body: Body,
) -> Function {
    Function { names, usage, arguments, body }
}

fn all() -> impl Iterator<Item = &'static Function> {
    [general::FUNCTIONS, math::FUNCTIONS, text::FUNCTIONS, time::FUNCTIONS].into_iter().flatten()
}

fn find(name: &str, aggregates: &[String]) -> Result<&'static Function, ExprError> {
    all().find(|function| function.names.split(' ').any(|known| known == name)).ok_or_else(|| {
        if aggregates.is_empty() && USUAL_AGGREGATES.contains(&name) {
            let fix = "use it in the `aggregate` of a window or running stage; within a record, use least or greatest";
            return ExprError::new(format!("`{name}` is an aggregate function, which cannot be used here")).with_fix(fix);
        }
        let known = aggregates.iter().map(String::as_str).chain(all().flat_map(|function| function.names.split(' ')));
        ExprError::new(format!("there is no function `{}`", shortened(name))).with_fix(fix_for(name, known))
    })
}

/// Checks that the function exists. `aggregates` are further names that the user may have meant.
pub(crate) fn check_name(name: &str, aggregates: &[String]) -> Result<(), ExprError> {
    find(name, aggregates).map(|_| ())
}

pub(crate) fn call(name: &str, arguments: Vec<Node>) -> Built {
    let function = find(name, &[])?;
    let label = format!("{name}({})", joined(&arguments, ", "));
    if !function.arguments.contains(&arguments.len()) {
        let amount = if arguments.len() < *function.arguments.start() { "few" } else { "many" };
        let message = format!("`{}` has too {amount} arguments", shortened(&label));
        return Err(ExprError::new(message).with_fix(format!("write {name}({})", function.usage)));
    }
    let call = Call { name: name.to_owned(), arguments, label: shortened(&label) };
    match function.body {
        Body::Rows(parameters, kind, body) => call.rows(parameters, kind, body),
        Body::Floats(body) => call.floats(body),
        Body::Custom(build) => build(call),
    }
}

impl Call {
    /// Takes the arguments, converted to these types.
    fn typed(&mut self, parameters: &[FieldType]) -> Result<Vec<Node>, ExprError> {
        let fitted =
            self.arguments.drain(..).zip(parameters).map(|(argument, kind)| cast::fit(argument, *kind));
        let in_call = |error: ExprError| ExprError {
            message: format!("in `{}`, {}", self.label, error.message),
            ..error
        };
        fitted.collect::<Result<_, _>>().map_err(in_call)
    }

    fn rows(mut self, parameters: &[FieldType], kind: FieldType, body: RowBody) -> Built {
        Ok(Node::each_row(self.typed(parameters)?, kind, &self.label, body))
    }

    fn floats(mut self, body: fn(f64, f64) -> f64) -> Built {
        Ok(Node::kernel(
            self.typed(&[FieldType::Float; 2])?,
            FieldType::Float,
            &self.label,
            move |columns, rows| arithmetic::float_function(body, columns, rows),
        ))
    }
}
