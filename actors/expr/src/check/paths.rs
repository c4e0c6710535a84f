//! Fields, and paths into json values.

use garua_record::suggest::fix_for;
use garua_record::{FieldType, Schema, Value};
use sqlparser::ast::{AccessExpr, Expr as Ast, Ident, Subscript};

use super::{Checked, Checker, unsupported};
use crate::kernels::cast;
use crate::node::{Node, shortened};
use crate::{ExprError, functions, json};

impl Checker<'_, '_> {
    pub(super) fn path(&mut self, root: &Ast, chain: &[AccessExpr]) -> Checked {
        let mut names: Vec<&Ident> = match root {
            Ast::Identifier(name) => vec![name],
            Ast::CompoundIdentifier(names) => names.iter().collect(),
            _ => Vec::new(),
        };
        let mut chain = chain;
        while let [AccessExpr::Dot(Ast::Identifier(name)), rest @ ..] = chain
            && !names.is_empty()
        {
            names.push(name);
            chain = rest;
        }
        let levels = names.len().saturating_sub(1) + chain.len();
        self.descend(levels)?;
        let mut node = if names.is_empty() { self.check(root)? } else { self.named(&names)? };
        for access in chain {
            node = match access {
                AccessExpr::Dot(Ast::Identifier(name)) => member(node, name),
                AccessExpr::Subscript(Subscript::Index { index }) => subscript(node, self.check(index)?),
                _ => Err(unsupported()),
            }?;
        }
        self.depth -= levels;
        Ok(node)
    }

    /// `a.b.c`: the longest start that names a field, and then members of it.
    fn named(&self, names: &[&Ident]) -> Checked {
        let first = names[0];
        let found = find_field(self.schema, names);
        let is_bare = names.len() == 1 && first.quote_style.is_none();
        if found.is_none() && is_bare && first.value.eq_ignore_ascii_case("current_timestamp") {
            return functions::call("now", Vec::new());
        }
        if self.aggregates.is_some() && !self.is_inside_aggregate {
            let name = shortened(&first.value);
            let message = format!("the field `{name}` is outside any aggregate function");
            return Err(ExprError::new(message).with_fix(format!("put it inside one, as in `last({name})`")));
        }
        let (index, used) = found.ok_or_else(|| unknown_field(self.schema, first))?;
        let field = &self.schema.fields()[index];
        if field.kind == FieldType::Image {
            let message =
                format!("the field `{}` is an image, which no expression takes", shortened(&field.name));
            return Err(ExprError::new(message).with_fix("give it to a video stage"));
        }
        names[used..]
            .iter()
            .try_fold(Node::field(index, field.kind, &field.name), |node, name| member(node, name))
    }
}

/// The field's index, and how many of `names` make up its name.
fn find_field(schema: &Schema, names: &[&Ident]) -> Option<(usize, usize)> {
    let parts: Vec<&str> = names.iter().map(|name| name.value.as_str()).collect();
    let starts = || (1..=parts.len()).rev().map(|used| (parts[..used].join("."), used));
    let exact =
        starts().find_map(|(name, used)| Some((schema.names().position(|known| known == name)?, used)));
    // An open schema may yet gain the name as it is written, and quotes ask for just that.
    if exact.is_some() || (schema.is_open() && names[0].quote_style.is_some()) {
        return exact;
    }
    let known: Vec<String> = schema.names().map(str::to_lowercase).collect();
    starts().find_map(|(name, used)| {
        let name = name.to_lowercase();
        let mut matches = (0..known.len()).filter(|index| known[*index] == name);
        matches.next().filter(|_| matches.next().is_none()).map(|index| (index, used))
    })
}

fn unknown_field(schema: &Schema, name: &Ident) -> ExprError {
    let shown = shortened(&name.value);
    let mut fix = fix_for(&name.value, schema.names());
    if name.quote_style == Some('"') {
        fix = format!("text goes in single quotes, as in '{shown}'; if it is a field, {fix}");
    }
    let error = ExprError::new(format!("there is no field `{shown}`")).with_fix(fix);
    ExprError { unknown_field: Some(name.value.clone()), ..error }
}

fn member(object: Node, name: &Ident) -> Checked {
    let label = format!("{}.{}", object.label, name.value);
    step(object, Node::literal(FieldType::Text, Value::Text(&name.value), &name.value), &label)
}

fn subscript(container: Node, key: Node) -> Checked {
    let label = format!("{}[{}]", container.label, key.label);
    step(container, key, &label)
}

/// One step into a json value, by key or by index.
pub(super) fn step(container: Node, key: Node, label: &str) -> Checked {
    if container.kind != FieldType::Json && !container.is_null() {
        let (name, kind) = (&container.label, container.kind);
        let fix = match kind {
            FieldType::Text => format!("if it holds JSON, write CAST({name} AS json)"),
            _ => "only json values have them".to_owned(),
        };
        return Err(
            ExprError::new(format!("`{name}` is {kind}, so it has no members or elements")).with_fix(fix)
        );
    }
    if !matches!(key.kind, FieldType::Text | FieldType::Int | FieldType::Json) {
        let message = format!("`{}` is {}, which is neither a key nor an index", key.label, key.kind);
        return Err(ExprError::new(message).with_fix("use text or an int"));
    }
    Ok(Node::each_row(vec![cast::to_json(container), key], FieldType::Json, label, |row, _| {
        Ok(json::get(row.text(0), row.value(1))?.map_or(Value::Null, Value::Json))
    }))
}
