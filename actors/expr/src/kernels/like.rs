//! `LIKE` and `ILIKE`.
//!
//! A pattern is split at each `%`. The first piece must start the text and the last must end it. Each piece
//! between is taken at its earliest match, which leaves the most for the rest, so nothing is tried twice.

use garua_record::suggest::quote;
use garua_record::{FieldType, Value};

use super::cast;
use crate::ExprError;
use crate::limits::MAX_PATTERN_BYTES;
use crate::node::Node;

pub(crate) fn like(
    subject: Node,
    pattern: Node,
    escape: Option<Node>,
    ignores_case: bool,
) -> Result<Node, ExprError> {
    let label =
        format!("{} {} {}", subject.label, if ignores_case { "ILIKE" } else { "LIKE" }, pattern.label);
    let escape = match escape.as_ref().map(Node::constant_text) {
        None => Some('\\'),
        Some(Some(text)) if text.chars().count() <= 1 => text.chars().next(),
        Some(_) => {
            let message = format!("the ESCAPE of `{label}` is not one character");
            return Err(
                ExprError::new(message).with_fix("write one such as ESCAPE '!', or ESCAPE '' for none")
            );
        }
    };
    let (subject, pattern) =
        (cast::coerce(subject, FieldType::Text)?, cast::coerce(pattern, FieldType::Text)?);
    let Some(constant) = pattern.constant_text() else {
        return Ok(Node::each_row(vec![subject, pattern], FieldType::Bool, &label, move |row, scratch| {
            Ok(Value::Bool(Pattern::new(row.text(1), escape, ignores_case)?.matches(row.text(0), scratch)))
        }));
    };
    let pattern = Pattern::new(constant, escape, ignores_case).map_err(ExprError::new)?;
    Ok(Node::each_row(vec![subject], FieldType::Bool, &label, move |row, scratch| {
        Ok(Value::Bool(pattern.matches(row.text(0), scratch)))
    }))
}

struct Pattern {
    first: Piece,
    /// What follows each `%`.
    others: Vec<Piece>,
    ignores_case: bool,
}

/// Literal text, and then more of it after each `_`.
#[derive(Default)]
struct Piece {
    head: String,
    tails: Vec<String>,
    chars: usize,
}

/// Lower case that keeps one character one, as `_` counts them.
fn folded(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

impl Pattern {
    fn new(text: &str, escape: Option<char>, ignores_case: bool) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!(
                "the pattern {} is longer than the limit of {MAX_PATTERN_BYTES} bytes",
                quote(text)
            ));
        }
        let mut pattern = Self { first: Piece::default(), others: Vec::new(), ignores_case };
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            let piece = pattern.others.last_mut().unwrap_or(&mut pattern.first);
            let literal = match character {
                _ if Some(character) == escape => characters
                    .next()
                    .ok_or_else(|| format!("the pattern {} ends with its escape character", quote(text)))?,
                '%' => {
                    pattern.others.push(Piece::default());
                    continue;
                }
                '_' => {
                    piece.tails.push(String::new());
                    piece.chars += 1;
                    continue;
                }
                _ => character,
            };
            piece.tails.last_mut().unwrap_or(&mut piece.head).push(if ignores_case {
                folded(literal)
            } else {
                literal
            });
            piece.chars += 1;
        }
        Ok(pattern)
    }

    fn matches(&self, text: &str, scratch: &mut String) -> bool {
        if self.ignores_case {
            scratch.extend(text.chars().map(folded));
        }
        let Some(rest) = self.first.strip(if self.ignores_case { scratch } else { text }) else {
            return false;
        };
        let Some((last, between)) = self.others.split_last() else { return rest.is_empty() };
        between.iter().try_fold(rest, |rest, piece| piece.skip_past(rest)).is_some_and(|rest| last.ends(rest))
    }
}

impl Piece {
    /// What follows this piece, if it starts the text.
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        let rest = text.strip_prefix(&self.head)?;
        self.tails.iter().try_fold(rest, |rest, tail| without_first(rest)?.strip_prefix(tail))
    }

    /// What follows this piece's earliest match.
    fn skip_past<'a>(&self, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = &text[text.find(&self.head)?..];
            match self.strip(text) {
                Some(rest) => return Some(rest),
                None => text = without_first(text)?,
            }
        }
    }

    fn ends(&self, text: &str) -> bool {
        let Some(others) = self.chars.checked_sub(1) else { return true };
        text.char_indices().nth_back(others).is_some_and(|(start, _)| self.strip(&text[start..]).is_some())
    }
}

fn without_first(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    characters.next().map(|_| characters.as_str())
}
