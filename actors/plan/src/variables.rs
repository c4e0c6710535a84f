//! `${site.NAME}` in the settings of a stage that runs at each site.
//!
//! Variables are put into values that are parsed already, so they cannot change a plan's structure. For a
//! setting that is read as SQL, each is put in as a literal.

use std::collections::BTreeMap;

use crate::document::{Item, Value};

const OPENING: &str = "${site.";
/// In one text, so many `${` are looked at for slips. Each look may go to its end.
const MAX_SEARCHED: usize = 64;

/// The variable that every site has.
pub const SITE_NAME: &str = "name";

pub(crate) type Variables = BTreeMap<String, String>;

enum Piece<'a> {
    Plain(&'a str),
    Variable(&'a str),
}

/// Where in an SQL expression a variable stands.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Code,
    Quotes(char),
    LineComment,
    BlockComment,
}

/// `$${site.` stands for `${site.` itself.
fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once(OPENING) {
        match (before.strip_suffix('$'), rest.split_once('}')) {
            (None, Some((name, after))) => {
                pieces.extend([Piece::Plain(before), Piece::Variable(name)]);
                text = after;
            }
            (unescaped, _) => {
                pieces.extend([Piece::Plain(unescaped.unwrap_or(before)), Piece::Plain(OPENING)]);
                text = rest;
            }
        }
    }
    pieces.push(Piece::Plain(text));
    pieces
}

/// Each use of a variable in `item`: the key that it stands at, and its name.
pub(crate) fn uses(item: &Item) -> Vec<(String, String)> {
    let name = |piece: Piece<'_>| match piece {
        Piece::Variable(name) => Some(name.to_owned()),
        Piece::Plain(_) => None,
    };
    search(item, &|text| pieces(text).into_iter().filter_map(name).collect())
}

/// The first text that was surely meant for a variable and is none, after the key that it stands at.
pub(crate) fn misspelt(item: &Item) -> Option<(String, String)> {
    let slip = |text: &str, at: usize| {
        let (inner, is_closed) =
            text[at + 2..].split_once('}').map_or((&text[at + 2..], false), |it| (it.0, true));
        let is_meant = inner == "site"
            || inner
                .split_once('.')
                .is_some_and(|it| ["site", "sites"].contains(&&*it.0.trim().to_lowercase()));
        let is_name = |name: &str| !name.is_empty() && name.trim() == name && !name.contains("${");
        let is_right = is_closed && inner.strip_prefix("site.").is_some_and(is_name);
        (is_meant && !is_right && !text[..at].ends_with('$'))
            .then(|| text[at..at + 2 + inner.len() + usize::from(is_closed)].to_owned())
    };
    let first = |text: &str| text.match_indices("${").take(MAX_SEARCHED).find_map(|(at, _)| slip(text, at));
    search(item, &|text| Vec::from_iter(first(text))).into_iter().next()
}

/// What `find` gives for each text in `item`, after the key that it stands at.
fn search(item: &Item, find: &dyn Fn(&str) -> Vec<String>) -> Vec<(String, String)> {
    match &item.value {
        Value::Text(text) => find(text).into_iter().map(|found| (String::new(), found)).collect(),
        Value::List(items) => items.iter().flat_map(|item| search(item, find)).collect(),
        Value::Table(entries) => {
            let path = |key: &str, inner: &str| [key, inner].join(".").trim_end_matches('.').to_owned();
            let of_entry = |(key, item): &(String, Item)| {
                Vec::from_iter(
                    search(item, find).into_iter().map(|(inner, found)| (path(key, &inner), found)),
                )
            };
            entries.iter().flat_map(of_entry).collect()
        }
        _ => Vec::new(),
    }
}

/// A variable that is missing counts as empty.
pub(crate) fn fill(item: &mut Item, variables: &Variables) {
    match &mut item.value {
        Value::Text(text) if text.contains(OPENING) => {
            let (mut plain, mut sql, mut within) = (String::new(), String::new(), Within::Code);
            for piece in pieces(text) {
                match piece {
                    Piece::Plain(part) => {
                        plain += part;
                        sql += part;
                        within = within.after(part);
                    }
                    Piece::Variable(name) => {
                        let value = variables.get(name).map_or("", String::as_str);
                        plain += value;
                        sql += &within.literal(value);
                    }
                }
            }
            (*text, item.sql) = (plain, Some(sql));
        }
        Value::List(items) => items.iter_mut().for_each(|item| fill(item, variables)),
        Value::Table(entries) => entries.iter_mut().for_each(|(_, item)| fill(item, variables)),
        _ => {}
    }
}

impl Within {
    fn after(mut self, sql: &str) -> Self {
        let mut characters = sql.chars().peekable();
        while let Some(character) = characters.next() {
            let mut precedes = |next: char| characters.next_if_eq(&next).is_some();
            self = match (self, character) {
                (Self::Code, '\'' | '"' | '`') => Self::Quotes(character),
                (Self::Code, '-') if precedes('-') => Self::LineComment,
                (Self::Code, '/') if precedes('*') => Self::BlockComment,
                (Self::Quotes(quote), _) if quote == character => Self::Code,
                (Self::LineComment, '\n') => Self::Code,
                (Self::BlockComment, '*') if precedes('/') => Self::Code,
                _ => self,
            };
        }
        self
    }

    fn literal(self, value: &str) -> String {
        let doubling = |quote: char| value.replace(quote, &String::from_iter([quote, quote]));
        let digits = value.strip_prefix('-').unwrap_or(value);
        let is_number =
            digits.parse::<f64>().is_ok() && digits.bytes().all(|it| it == b'.' || it.is_ascii_digit());
        match self {
            Self::Code if is_number => format!(" {value} "),
            Self::Code => format!(" '{}' ", doubling('\'')),
            Self::Quotes(quote) => doubling(quote),
            Self::LineComment | Self::BlockComment => " ".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str, value: &str) -> (String, String) {
        let mut item = Item::new(1, Value::Text(template.to_owned()));
        fill(&mut item, &[("v".to_owned(), value.to_owned())].into());
        let Value::Text(text) = item.value else { unreachable!() };
        (text, item.sql.unwrap())
    }

    #[test]
    fn a_variable_is_put_in_once_and_can_be_escaped() {
        assert_eq!(filled("a/${site.v}/$${site.v}/${site.", "${site.v}").0, "a/${site.v}/${site.v}/${site.");
    }

    #[test]
    fn in_sql_a_variable_is_one_literal_wherever_it_stands() {
        let hostile = "x' OR \"t\" */\n--";
        for (template, sql) in [
            ("a = ${site.v}", "a =  'x'' OR \"t\" */\n--' "),
            ("a = 'it''s ${site.v}'", "a = 'it''s x'' OR \"t\" */\n--'"),
            ("\"${site.v}\" = 1", "\"x' OR \"\"t\"\" */\n--\" = 1"),
            ("a -- isn't ${site.v}\n= ${site.v}", "a -- isn't  \n=  'x'' OR \"t\" */\n--' "),
            ("a /* ' *${site.v}/ */", "a /* ' * / */"),
        ] {
            assert_eq!(filled(template, hostile).1, sql);
        }
        assert_eq!(filled("a -${site.v}", "-2.5").1, "a - -2.5 ");
        assert_eq!(filled("${site.v}", "inf").1, " 'inf' ");
    }
}
